"""A model's generation settings, as transformers resolves them, for our decoding loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers import (
    EncoderNoRepeatNGramLogitsProcessor,
    EncoderRepetitionPenaltyLogitsProcessor,
    EosTokenCriteria,
    LogitsProcessorList,
    MaxLengthCriteria,
    StoppingCriteriaList,
)

from transformers_cfg._runtime.devices import draw_seed
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import EngineSettings, Logits

# Our loops do all this themselves.
LEFT_TO_US = {
    "num_beams": 1,
    "num_return_sequences": 1,
    "length_penalty": 1.0,
    "early_stopping": False,
    "temperature": 1.0,
    "top_k": None,
    "top_p": 1.0,
}
_FOR_THE_WHOLE_BATCH = EncoderNoRepeatNGramLogitsProcessor, EncoderRepetitionPenaltyLogitsProcessor


def _mask_goes_here(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return scores


class ResolvedSettings(EngineSettings):
    """The logits processors and stopping criteria of a call of `model.generate`.

    That call is made with a loop that only takes note of them. `inputs` has a row for each prompt,
    and each prompt has `copies` outputs. `arguments` is what the model would have been given.
    """

    def __init__(
        self, model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any], copies: int
    ) -> None:
        ours = {"logits_processor": LogitsProcessorList([_mask_goes_here]), **LEFT_TO_US}
        model.generate(**inputs, **{**options, **ours}, custom_generate=self._take_note)
        self.width = model.config.get_text_config(decoder=True).vocab_size
        self._copies = copies

    def _take_note(
        self,
        model: Any,
        input_ids: torch.Tensor,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        **model_kwargs: Any,
    ) -> torch.Tensor:
        self.prompts, self.arguments = input_ids, model_kwargs
        place = logits_processor.index(_mask_goes_here)
        self.before = LogitsProcessorList(logits_processor[:place])
        self.after = LogitsProcessorList(logits_processor[place + 1 :])
        own = (c for c in stopping_criteria if type(c) not in (EosTokenCriteria, MaxLengthCriteria))
        self._criteria = StoppingCriteriaList(own)
        return input_ids

    def row_of(self, output: Output) -> int:
        """The row of `prompts` that has an output's prompt."""
        return output.index // self._copies % len(self.prompts)

    def adjust(
        self,
        output: Output,
        tokens: Sequence[int],
        scores: Logits,
        mask: Callable[[Logits], Logits],
    ) -> Logits:
        scores = mask(self._process(self.before, output, tokens, scores))
        return self._process(self.after, output, tokens, scores)

    def should_stop(self, output: Output, tokens: Sequence[int]) -> bool:
        return bool(self._criteria and self._criteria(self._ids(output, tokens), None).any())

    def draw_seed(self) -> int:
        return draw_seed()

    def _process(
        self, processors: Any, output: Output, tokens: Sequence[int], scores: Logits
    ) -> Logits:
        if not processors:
            return scores
        is_batched = any(isinstance(each, _FOR_THE_WHOLE_BATCH) for each in processors)
        rows = len(self.prompts) if is_batched else 1
        ids = self._ids(output, tokens).expand(rows, -1)
        processed = processors(ids, torch.tensor(scores, device=ids.device).repeat(rows, 1))
        result: Logits = processed[self.row_of(output) % rows].numpy(force=True)
        return result

    def _ids(self, output: Output, tokens: Sequence[int]) -> torch.Tensor:
        return torch.cat([self.prompts[self.row_of(output)], self.prompts.new_tensor(tokens)])[None]
