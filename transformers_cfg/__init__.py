"""Exact grammar-constrained decoding for language models."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _find_spec("transformers_cfg._kernel") is None:
    raise ImportError(
        f"{__path__[0]} is the source of transformers_cfg, without its compiled kernel. Start "
        "Python in another folder to use an installed copy, or build this one: pip install -e ."
    )

from ._errors import GrammarError
from ._grammar import Grammar
from ._matcher import Matcher
from ._vocabulary import Vocabulary

__all__ = [
    "Grammar",
    "GrammarError",
    "GrammarLogitsProcessor",
    "Matcher",
    "Vocabulary",
]

# These import torch, which takes seconds, so they load when they are first used.
_LAZY = {
    "Completion": "._generate",
    "GrammarLogitsProcessor": "._processors",
    "StatefulLogitsProcessor": "._processors",
    "TokenConstraint": "._constraints",
    "all_of": "._constraints",
    "any_of": "._constraints",
    "attach": "._attach",
    "generate": "._generate",
    "stream": "._generate",
    "tagged_spans": "._tagging",
}

if _TYPE_CHECKING:
    from ._processors import GrammarLogitsProcessor
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
