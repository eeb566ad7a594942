"""The adapter for vLLM: a logits processor that reads a grammar from each request.

`_plugin/` is the structured-output backend, which vLLM loads by itself.

vLLM itself is imported on first use, since a client needs only `grammar_args`.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from ._requests import grammar_args

__all__ = ["GrammarLogitsProcessor", "grammar_args", "refuse_beam_search"]

if TYPE_CHECKING:
    from ._processor import GrammarLogitsProcessor, refuse_beam_search
else:

    def __getattr__(name: str) -> object:
        if name not in (*__all__, "_Backend"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        module = "._backend" if name == "_Backend" else "._processor"
        return getattr(import_module(module, __name__), name)
