"""Exact grammar-constrained decoding for language models."""

from importlib import import_module as _import_module
from importlib.util import find_spec as _find_spec
from typing import TYPE_CHECKING as _TYPE_CHECKING

if _find_spec("transformers_cfg._kernel") is None:
    raise ImportError(
        f"{__path__[0]} is the source of transformers_cfg, without its compiled kernel. Start "
        "Python in another folder to use an installed copy, or build this one: pip install -e ."
    )

from ._errors import BudgetWarning, GrammarError
from ._grammar import Grammar
from ._limits import set_limits
from ._masks.batch import fill_bitmasks
from ._masks.matcher import Matcher
from ._tokens.vocabulary import Vocabulary

__all__ = [
    "Attachment",
    "Backend",
    "BudgetError",
    "BudgetWarning",
    "ChatFormat",
    "Choice",
    "Completion",
    "Grammar",
    "GrammarError",
    "GrammarLogitsProcessor",
    "InvalidOutput",
    "Matcher",
    "Message",
    "StatefulLogitsProcessor",
    "TaggedSpan",
    "TokenConstraint",
    "ToolCall",
    "Vocabulary",
    "after_thinking",
    "agenerate",
    "all_of",
    "any_of",
    "apply_bitmask",
    "astream",
    "attach",
    "choose",
    "describe",
    "fill_bitmasks",
    "generate",
    "parse_tool_calls",
    "register_backend",
    "set_limits",
    "stream",
    "tagged_spans",
    "tool_grammar",
]

# These load when they are first used: some import torch, which takes seconds.
_LAZY = {
    "Attachment": ".adapters.transformers._attach",
    "Backend": "._runtime.backend",
    "BudgetError": "._runtime.on_budget",
    "ChatFormat": "._chat.format",
    "Choice": "._runtime.choices.choose",
    "Completion": "._runtime.outputs",
    "GrammarLogitsProcessor": ".adapters.transformers._processors",
    "InvalidOutput": "._runtime.parsing",
    "Message": "._chat.message",
    "StatefulLogitsProcessor": ".adapters.transformers._processors",
    "TaggedSpan": "._readers.tagging",
    "TokenConstraint": "._masks.constraints",
    "ToolCall": "._chat.message",
    "after_thinking": "._chat.thinking",
    "agenerate": "._runtime.asynchronous",
    "all_of": "._masks.constraints",
    "any_of": "._masks.constraints",
    "apply_bitmask": "._masks.apply",
    "astream": "._runtime.asynchronous",
    "attach": ".adapters.transformers._attach",
    "choose": "._runtime.choices.choose",
    "describe": "._analysis.describe",
    "generate": "._runtime.generate",
    "parse_tool_calls": "._chat.tools",
    "register_backend": "._runtime.registry",
    "stream": "._runtime.generate",
    "tagged_spans": "._readers.tagging",
    "tool_grammar": "._chat.tools",
}

if _TYPE_CHECKING:
    from ._analysis.describe import describe
    from ._chat.format import ChatFormat
    from ._chat.message import Message, ToolCall
    from ._chat.thinking import after_thinking
    from ._chat.tools import parse_tool_calls, tool_grammar
    from ._masks.apply import apply_bitmask
    from ._masks.constraints import TokenConstraint, all_of, any_of
    from ._readers.tagging import TaggedSpan, tagged_spans
    from ._runtime.asynchronous import agenerate, astream
    from ._runtime.backend import Backend
    from ._runtime.choices.choose import Choice, choose
    from ._runtime.generate import generate, stream
    from ._runtime.on_budget import BudgetError
    from ._runtime.outputs import Completion
    from ._runtime.parsing import InvalidOutput
    from ._runtime.registry import register_backend
    from .adapters.transformers._attach import Attachment, attach
    from .adapters.transformers._processors import GrammarLogitsProcessor, StatefulLogitsProcessor
else:

    def __getattr__(name: str) -> object:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(_import_module(_LAZY[name], __name__), name)


def __dir__() -> list[str]:
    return __all__
