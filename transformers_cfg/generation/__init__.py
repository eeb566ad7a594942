"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from .logits_process import GrammarConstrainedLogitsProcessor

__all__ = ["GrammarConstrainedLogitsProcessor"]
