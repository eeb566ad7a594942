"""Masks for mamba-ssm's own `generate`. It has no hook, so a proxy of the model applies them."""

from __future__ import annotations

from collections.abc import Sequence
from types import SimpleNamespace
from typing import Any

import torch

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import Bitmask
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._masks.typed import as_grammars, is_factory_for_adapter
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._tokens.vocabulary import Vocabulary, as_vocabulary
from transformers_cfg.adapters._shared import importing
from transformers_cfg.adapters.transformers._processors import MaskingProcessor

with importing("mamba_ssm", "mamba-ssm"):
    from mamba_ssm.utils import generation


def constrain(
    model: Any,
    grammar: Grammar | Sequence[Grammar | None] | ConstraintFactory,
    tokenizer: Any,
    *,
    budget: bool = True,
) -> Constrained:
    """An object with the model's own `generate`, which follows the grammar.

    `grammar` may be a list with one for each row, or a `TokenConstraint` class. With `budget`, a
    grammar's sentence is completed within `max_length`. `model` itself stays unconstrained.
    """
    check_model(model)
    constraint = grammar if is_factory_for_adapter(grammar) else as_grammars(grammar)
    RowMasks(constraint, as_vocabulary(tokenizer))  # a grammar that it cannot follow raises now
    return Constrained(model, constraint, tokenizer, budget and not callable(constraint))


class Constrained:
    """A model and its grammar, as `constrain` returns them."""

    def __init__(self, model: Any, grammar: Any, tokenizer: Any, uses_budget: bool) -> None:
        self._model, self._tokenizer = model, tokenizer
        self._grammar, self._uses_budget = grammar, uses_budget

    def generate(self, input_ids: torch.Tensor, max_length: int, **options: Any) -> Any:
        """The model's own `generate`. `max_length` counts the prompt, and end tokens pad a row."""
        vocabulary = as_vocabulary(self._tokenizer, options.pop("eos_token_id", None))
        length = input_ids.shape[1]
        budget = max(0, max_length - length) if self._uses_budget else None
        rows = RowMasks(self._grammar, vocabulary, prompt_length=length, max_new_tokens=budget)
        return generate_masked(
            self._model, Masker(rows, vocabulary), input_ids, max_length, options
        )


def check_model(model: Any) -> None:
    if not isinstance(model, generation.GenerationMixin):
        raise TypeError(f"expected a MambaLMHeadModel of mamba-ssm, not a {type(model).__name__}")


class Masker(MaskingProcessor):
    """A masking processor that drops the logits' padding, and shows them to any `outputs`."""

    def __init__(
        self, rows: RowMasks, vocabulary: Vocabulary, outputs: Sequence[Output] = ()
    ) -> None:
        super().__init__(rows, [output.judge for output in outputs] or None)
        self.vocabulary, self.temperature = vocabulary, 0.0
        self._scored = [output for output in outputs if output.logprobs is not None]

    def _temperature(self) -> float:
        return self.temperature

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        self._logits = scores
        return super().__call__(input_ids, scores[:, : len(self.vocabulary)])

    def _masks(self, ids: Any, width: int) -> Bitmask:
        masks = super()._masks(ids, width)
        if self._scored:
            logits = self._logits.cpu().float().numpy()
            for output, row, mask in zip(self._scored, logits, masks, strict=True):
                output.observe(row, mask)
        return masks


def generate_masked(
    model: Any, masker: Masker, input_ids: torch.Tensor, max_length: int, options: dict[str, Any]
) -> Any:
    """The model's own `generate`, with `masker` between the model and the sampler."""
    if options.get("teacher_outputs") is not None:
        raise ValueError("teacher_outputs would overrule the constraint; leave it out")
    if options.get("cg"):  # graphs are captured from the model, so that no mask gets into one
        graphs = getattr(model, "_decoding_cache", None)
        size = (*input_ids.shape, max_length)
        model._decoding_cache = generation.update_graph_cache(model, graphs, *size)
    if options.get("top_k", 1) != 1:
        masker.temperature = options.get("temperature", 1.0)
    proxy, end = _Proxy(model, masker), masker.vocabulary.eos_token_ids[0]
    return type(model).generate(proxy, input_ids, max_length, eos_token_id=end, **options)


class _Proxy:
    """A stand-in for the model during one call, which learns the tokens from its inputs."""

    def __init__(self, model: Any, masker: Masker) -> None:
        self._model, self._masker = model, masker
        self._ids: torch.Tensor | None = None
        self._graphs = getattr(model, "_decoding_cache", None)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def __call__(self, input_ids: torch.Tensor, **arguments: Any) -> Any:
        logits = self._model(input_ids, **arguments).logits
        return SimpleNamespace(logits=self._process(input_ids, logits))

    @property
    def _decoding_cache(self) -> Any:
        """The CUDA graphs, which the loop runs in place of the model with `cg=True`."""
        return self._graphs

    @_decoding_cache.setter
    def _decoding_cache(self, graphs: Any) -> None:
        def run(input_ids: torch.Tensor, *arguments: Any) -> torch.Tensor:
            return self._process(input_ids, graphs.run(input_ids, *arguments))

        self._graphs = SimpleNamespace(inference_params=graphs.inference_params, run=run)

    def _process(self, new_ids: torch.Tensor, logits: torch.Tensor) -> torch.Tensor:
        self._ids = new_ids.cpu() if self._ids is None else torch.cat([self._ids, new_ids.cpu()], 1)
        scores: torch.Tensor = self._masker(self._ids, logits[:, -1])
        return scores[:, None]
