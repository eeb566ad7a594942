"""A model's generation settings, as transformers resolves them, for our decoding loops."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from transformers import (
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

    `inputs` has a row for each prompt, and `groups` has its outputs. Without `penalizes`,
    the processors that come before the mask are left to the caller.
    """

    def __init__(
        self,
        model: Any,
        inputs: Mapping[str, Any],
        options: Mapping[str, Any],
        groups: Sequence[Sequence[Output]],
        penalizes: bool = True,
    ) -> None:
        call = _Call(model, inputs, options)
        self.prompts, self.arguments = call.prompts, call.arguments
        self.width = model.config.get_text_config(decoder=True).vocab_size
        self._after, self._criteria = call.after, call.criteria
        self._rows = {output: row for row, group in enumerate(groups) for output in group}
        self.has_cutoffs = bool(call.after)
        rows = range(len(self.prompts))
        self._before = [(call.before if penalizes else [], self.prompts[row]) for row in rows]
        if penalizes and call.before and len(rows) > 1:
            # Each prompt gets the penalties that it would get alone, which never see any padding.
            calls = (_Call(model, self._inputs_of(row, inputs), options) for row in rows)
            self._before = [(each.before, each.prompts[0]) for each in calls]

    def row_of(self, output: Output) -> int:
        """The row of `prompts` that has an output's prompt."""
        return self._rows[output]

    def penalize(self, output: Output, tokens: Sequence[int], scores: Logits) -> Logits:
        before, prompt = self._before[self.row_of(output)]
        return _process(before, prompt, tokens, scores)

    def cut_off(self, output: Output, tokens: Sequence[int], scores: Logits) -> Logits:
        _, prompt = self._before[self.row_of(output)]
        return _process(self._after, prompt, tokens, scores)

    def should_stop(self, output: Output, tokens: Sequence[int]) -> bool:
        if not self._criteria:
            return False
        return bool(self._criteria(_ids(self.prompts[self.row_of(output)], tokens), None).any())

    def draw_seed(self) -> int | None:
        return draw_seed()

    def encoded(self, rows: list[int]) -> Any:
        """The encoder's output for these rows of `prompts`, in the class that the model expects."""
        whole = self.arguments["encoder_outputs"]
        return type(whole)(**{**whole, "last_hidden_state": whole[0][rows]})

    def _inputs_of(self, row: int, inputs: Mapping[str, Any]) -> dict[str, Any]:
        own = {name: tensor[row : row + 1] for name, tensor in inputs.items()}
        columns = inputs["attention_mask"][row].bool()
        own |= {name: own[name][:, columns] for name in ("input_ids", "attention_mask")}
        if "encoder_outputs" in self.arguments:  # so that the encoder does not run again
            own["encoder_outputs"] = self.encoded([row])
        return own


def _process(
    processors: Any, prompt: torch.Tensor, tokens: Sequence[int], scores: Logits
) -> Logits:
    if processors:
        row = torch.tensor(scores[None], device=prompt.device)
        scores = processors(_ids(prompt, tokens), row)[0].numpy(force=True)
    return scores


def _ids(prompt: torch.Tensor, tokens: Sequence[int]) -> torch.Tensor:
    return torch.cat([prompt, prompt.new_tensor(tokens)])[None]
