"""For programs written for the older transformers-cfg package. See docs/migration.md."""

from typing import Any

import numpy as np
import torch

from transformers_cfg._errors import warn
from transformers_cfg.adapters.transformers._processors import GrammarLogitsProcessor
from transformers_cfg.grammar_utils import IncrementalGrammarConstraint, grammar_and_vocabulary

__all__ = ["GrammarConstrainedLogitsProcessor"]


class GrammarConstrainedLogitsProcessor(GrammarLogitsProcessor):
    """The older package's logits processor. Both execution modes give the full mask."""

    def __init__(
        self,
        grammar_constraint: IncrementalGrammarConstraint,
        valid_token_start_idx: int | None = None,
        execution_mode: str = "full_mask",
        device: object = None,
        adapter: str = "transformers",
    ) -> None:
        _check_choice("execution_mode", execution_mode, ("full_mask", "speculation"))
        _check_choice("adapter", adapter, ("transformers", "llama-cpp-python"))
        self.grammar_constraint = grammar_constraint
        self._takes_arrays = adapter == "llama-cpp-python"
        super().__init__(
            *grammar_and_vocabulary(grammar_constraint),
            prompt_length=valid_token_start_idx,
        )

    def __call__(self, input_ids: Any, scores: Any) -> Any:
        if not self._takes_arrays:
            return super().__call__(input_ids, scores)
        try:
            ids, logits = torch.tensor(np.array(input_ids)), torch.tensor(np.array(scores))
            masked = super().__call__(ids.reshape(1, -1), logits.reshape(1, -1))
            return masked.reshape(logits.shape).numpy()
        except Exception as error:  # llama-cpp-python would swallow it, and go on unconstrained
            warn(f"generation ends here, unfinished: {error}")
            is_end = np.isin(np.arange(len(scores)), self._rows.ends)
            return np.where(is_end, 0, -np.inf).astype(np.float32)


def _check_choice(name: str, value: str, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; give {' or '.join(map(repr, choices))}")
