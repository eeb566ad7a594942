"""Runs a request in `model.generate`, for the models and options that the stepper cannot serve."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import torch
from transformers import LogitsProcessorList, StoppingCriteria, StoppingCriteriaList

from transformers_cfg._masks.bitmasks import Bitmask
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.decoding.beam_search import BeamSearch
from transformers_cfg._runtime.decoding.choosing import Chooser
from transformers_cfg._runtime.devices import seeded
from transformers_cfg._runtime.outputs import Output, Streamer

from ._callers import generate_logits
from ._processors import MaskingProcessor
from ._settings import LEFT_TO_US, ResolvedSettings
from ._support import unwrapped

# The settings that act after the mask or end a text. Our beam search applies them by itself.
_AFTER_THE_MASK = dict.fromkeys(
    [
        *("min_p", "typical_p", "epsilon_cutoff", "eta_cutoff", "renormalize_logits"),
        *("watermarking_config", "max_time"),
    ]
)


def run_in_generate(
    model: Any,
    request: Request,
    encode: Callable[[str], list[int]],
    inputs: Mapping[str, Any],
    options: dict[str, Any],
) -> None:
    """`inputs` and `options` are the arguments for `model.generate`."""
    sampling, firsts = request.sampling, [group[0] for group in request.groups]
    start = inputs.get("decoder_input_ids", inputs["input_ids"]).shape[1]
    processors = LogitsProcessorList(options.pop("logits_processor", None) or ())
    has_beams = sampling.num_beams > 1
    if has_beams and not options.get("trust_remote_code"):  # which may bring another search
        # Only the real call may make a cache, since the model keeps a static one for later calls.
        uncached = options | {"use_cache": False, "cache_implementation": None}
        settings = ResolvedSettings(model, inputs, uncached, request.groups, penalizes=False)
        chooser = Chooser(sampling, settings)
        searches = [BeamSearch(group, request, chooser, encode) for group in request.groups]
        beams = _DictatedBeams(model, request, searches, start)
        options |= LEFT_TO_US | _AFTER_THE_MASK
        options |= {"do_sample": False, "num_beams": sampling.beam_rows}
        options["stopping_criteria"] = StoppingCriteriaList([beams.are_over])
        model.generate(
            **inputs, **options, logits_processor=LogitsProcessorList([*processors, beams])
        )
        beams.finish()
        return

    constraints = [output.constraint for output in firsts]
    constraint: Any = constraints[0] if callable(constraints[0]) else constraints
    budget = None if callable(constraint) else request.budget
    rows = RowMasks(constraint, firsts[0].vocabulary, prompt_length=start, max_new_tokens=budget)
    if request.logprobs is not None:
        processors.append(_ScoringProcessor(rows, model, request.outputs))
    elif any(constraints):
        # The rows of a beam search are not the outputs, which then assume the worst.
        judges = [] if has_beams else [output.judge for output in request.outputs]
        processors.append(MaskingProcessor(rows, judges))  # last, so that nothing undoes its masks
    if not has_beams:
        options["streamer"] = listener = _Listener(request.outputs)
        criteria = options.get("stopping_criteria") or ()
        options["stopping_criteria"] = StoppingCriteriaList([*criteria, listener])
    with seeded(sampling, inputs["input_ids"].device, firsts[0].index):
        sequences = model.generate(**inputs, **options, logits_processor=processors)
    if has_beams:
        found = sequences[:, start:].tolist()
        chosen = rows.replace_unfinished_beams(found, sampling.num_return_sequences)
        for output, row in zip(request.outputs, chosen, strict=True):
            output.add(found[row])


class _Listener(Streamer, StoppingCriteria):
    """A streamer that feeds the outputs, and a stopping criterion for those that are finished."""

    def __call__(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        return torch.tensor([output.finished for output in self.outputs], device=input_ids.device)


class _ScoringProcessor(MaskingProcessor):
    """A masking processor that also shows each output the model's own logits."""

    def __init__(self, rows: RowMasks, model: Any, outputs: list[Output]) -> None:
        super().__init__(rows, [output.judge for output in outputs])
        self._model, self._outputs = unwrapped(model), outputs

    def _masks(self, ids: Any, width: int) -> Bitmask:
        logits = generate_logits(self._model, "_sample").numpy(force=True)
        masks = super()._masks(ids, width)
        for output, row, mask in zip(self._outputs, logits, masks, strict=True):
            output.observe(row, mask)
        return masks


class _DictatedBeams:
    """A logits processor that makes the beam search of transformers follow ours.

    It bans all but the continuations that our search keeps. transformers then has no choice, and
    only runs the model and reorders its cache, which it can do for any model.
    """

    def __init__(
        self, model: Any, request: Request, searches: list[BeamSearch], start: int
    ) -> None:
        self._model, self._request, self._start = unwrapped(model), request, start
        self._searches = searches

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> torch.Tensor:
        self._request.on_step()
        adjusted = logits = scores.numpy(force=True)
        if self._request.logprobs is not None:
            logits = generate_logits(self._model, "_beam_search").numpy(force=True)
        generated = [tuple(row) for row in input_ids[:, self._start :].tolist()]
        dictated = torch.full_like(scores, -torch.inf)
        size = self._request.sampling.beam_rows
        for first, search in zip(range(0, len(scores), size), self._searches, strict=True):
            # The rows that we did not dictate have a score of -inf, and so come last.
            rows = [generated.index(beam.tokens, first, first + size) for beam in search.beams]
            if rows:
                search.step(logits[rows], adjusted[rows])
            for beam in search.beams:
                dictated[rows[beam.parent], beam.tokens[-1]] = 0
            if not search.beams:
                dictated[first : first + size] = 0  # it must go on beside the other prompts
        return dictated

    def are_over(self, input_ids: torch.Tensor, scores: Any, **_: Any) -> Any:
        is_over = not any(search.beams for search in self._searches)
        return torch.full((len(input_ids),), is_over, device=input_ids.device)

    def finish(self) -> None:
        for search in self._searches:
            if search.beams:
                search.finish()
