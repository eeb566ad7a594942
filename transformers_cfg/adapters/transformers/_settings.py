"""A model's generation settings, as transformers resolves them, for our decoding loops."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from transformers import (
    EosTokenCriteria,
    LogitsProcessorList,
    MaxLengthCriteria,
    StoppingCriteriaList,
)
from transformers.modeling_outputs import BaseModelOutput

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


class _Call:
    """What `model.generate` prepares for its loop. We give it one that only takes note."""

    def __init__(self, model: Any, inputs: Mapping[str, Any], options: Mapping[str, Any]) -> None:
        ours = {"logits_processor": LogitsProcessorList([_mask_goes_here]), **LEFT_TO_US}
        model.generate(**inputs, **{**options, **ours}, custom_generate=self._take_note)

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
        self.criteria = StoppingCriteriaList(own)
        return input_ids


def _mask_goes_here(input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
    return scores


class ResolvedSettings(EngineSettings):
    """The logits processors and stopping criteria of a call of `model.generate`.

    `inputs` has a row for each prompt, and each prompt has `copies` outputs. Without `penalizes`,
    the processors that come before the mask are left to the caller.
    """

    def __init__(
        self,
        model: Any,
        inputs: Mapping[str, Any],
        options: Mapping[str, Any],
        copies: int,
        penalizes: bool = True,
    ) -> None:
        call = _Call(model, inputs, options)
        self.prompts, self.arguments = call.prompts, call.arguments
        self.width = model.config.get_text_config(decoder=True).vocab_size
        self._copies, self._after, self._criteria = copies, call.after, call.criteria
        self._before = [call.before if penalizes else []] * len(self.prompts)
        if self._before[0] and len(self.prompts) > 1:
            # Some penalties hold a value for each row of a batch, but we ask for one row at a time.
            rows = (self._inputs_of(row, inputs) for row in range(len(self.prompts)))
            self._before = [_Call(model, row, options).before for row in rows]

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
        scores = self._process(self._before[self.row_of(output)], output, tokens, scores)
        return self._process(self._after, output, tokens, mask(scores))

    def should_stop(self, output: Output, tokens: Sequence[int]) -> bool:
        return bool(self._criteria and self._criteria(self._ids(output, tokens), None).any())

    def draw_seed(self) -> int:
        return draw_seed()

    def _inputs_of(self, row: int, inputs: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: tensor[row : row + 1] for name, tensor in inputs.items()}
        if encoded := self.arguments.get("encoder_outputs"):  # so that it does not run again
            own["encoder_outputs"] = BaseModelOutput(encoded[0][row : row + 1])
        return own

    def _process(
        self, processors: Any, output: Output, tokens: Sequence[int], scores: Logits
    ) -> Logits:
        if processors:
            ids = self._ids(output, tokens)
            processed = processors(ids, torch.tensor(scores[None], device=ids.device))
            scores = processed[0].numpy(force=True)
        return scores

    def _ids(self, output: Output, tokens: Sequence[int]) -> torch.Tensor:
        return torch.cat([self.prompts[self.row_of(output)], self.prompts.new_tensor(tokens)])[None]
