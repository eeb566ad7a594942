"""The adapter for ExLlamaV2."""

from ._backend import _Backend as _Backend
from ._filter import GrammarFilter

__all__ = ["GrammarFilter"]
