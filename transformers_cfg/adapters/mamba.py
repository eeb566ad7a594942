"""The adapter for mamba-ssm. Its `generate` has no hook, so a proxy of the model masks logits."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager, suppress
from types import SimpleNamespace
from typing import Any

import torch

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.devices import check_device, seeded, thread_settings, watching
from transformers_cfg._runtime.outputs import Output, Streamer
from transformers_cfg._tokens.vocabulary import Vocabulary, as_vocabulary
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading
from transformers_cfg.adapters.transformers._processors import MaskingProcessor

with importing("mamba_ssm", "mamba-ssm"):
    from mamba_ssm import MambaLMHeadModel
    from mamba_ssm.utils import generation

__all__ = ["constrain"]

Processor = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]

_USUAL_TOKENIZER = "EleutherAI/gpt-neox-20b"  # the published checkpoints come with none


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
    _check_model(model)
    RowMasks(grammar, as_vocabulary(tokenizer))  # a grammar that it cannot follow raises now
    return Constrained(model, grammar, tokenizer, budget and not callable(grammar))


class Constrained:
    """A model and its grammar, as `constrain` returns them."""

    def __init__(self, model: Any, grammar: Any, tokenizer: Any, uses_budget: bool) -> None:
        self._model, self._grammar, self._tokenizer, self._uses_budget = (
            model,
            grammar,
            tokenizer,
            uses_budget,
        )

    def generate(self, input_ids: torch.Tensor, max_length: int, **options: Any) -> Any:
        """The model's own `generate`. `max_length` counts the prompt, and end tokens pad a row."""
        vocabulary = as_vocabulary(self._tokenizer, options.pop("eos_token_id", None))
        length = input_ids.shape[1]
        budget = max(0, max_length - length) if self._uses_budget else None
        rows = RowMasks(self._grammar, vocabulary, prompt_length=length, max_new_tokens=budget)
        processors = [MaskingProcessor(rows)]
        return _generate(self._model, processors, vocabulary, input_ids, max_length, options)


def _check_model(model: Any) -> None:
    if not _Backend.handles(model):
        raise TypeError(f"expected a MambaLMHeadModel of mamba-ssm, not a {type(model).__name__}")


def _generate(
    model: Any,
    processors: Iterable[Processor],
    vocabulary: Vocabulary,
    input_ids: torch.Tensor,
    max_length: int,
    options: dict[str, Any],
) -> Any:
    if options.get("teacher_outputs") is not None:
        raise ValueError("teacher_outputs would overrule the constraint; leave it out")
    if options.get("cg"):  # graphs are captured from the model, so that no mask gets into one
        graphs = getattr(model, "_decoding_cache", None)
        size = (*input_ids.shape, max_length)
        model._decoding_cache = generation.update_graph_cache(model, graphs, *size)
    proxy = _Proxy(model, processors, len(vocabulary))
    end = vocabulary.eos_token_ids[0]
    return type(model).generate(proxy, input_ids, max_length, eos_token_id=end, **options)


class _Proxy:
    """A stand-in for the model during one call, which learns the tokens from its inputs."""

    def __init__(self, model: Any, processors: Iterable[Processor], tokens: int) -> None:
        self._model, self._processors, self._tokens = model, list(processors), tokens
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
        scores = logits[:, -1, : self._tokens]  # the rest is padding
        for processor in self._processors:
            scores = processor(self._ids, scores)
        return scores[:, None]


class _Finished(Exception):
    """The exception that ends the loop, which by itself waits for all rows to end in one step."""


class _Stopper(Streamer):
    def put(self, ids: Any) -> None:
        super().put(ids)
        if all(output.finished for output in self.outputs):
            raise _Finished


class _Backend(TokenizerBackend):
    shows_logits = True
    refused_options = dict.fromkeys(
        ("output_scores", "return_dict_in_generate"), "it returns only texts, so use constrain"
    )

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, generation.GenerationMixin)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        _check_model(model)
        if tokenizer is None:
            raise ValueError(
                "a Mamba model does not know its tokenizer; pass it as tokenizer=. The published "
                f"ones use {_USUAL_TOKENIZER}"
            )
        self._model, self.tokenizer = model, tokenizer
        self.vocabulary = Vocabulary.from_tokenizer(tokenizer)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        from transformers import AutoTokenizer
        from transformers.utils.hub import has_file

        check_device(device)
        if device == "auto":
            device = "cuda" if torch.cuda.is_available() else "cpu"
        with loading(
            name, "Give a checkpoint of mamba-ssm, on the Hugging Face Hub or in a folder."
        ):
            source = options.pop("tokenizer", None)
            source = source or (
                name if has_file(name, "tokenizer_config.json") else _USUAL_TOKENIZER
            )
            if isinstance(options.get("dtype"), str):
                options["dtype"] = getattr(torch, options["dtype"])
            model = MambaLMHeadModel.from_pretrained(name, device=device, **options)
            return model.eval(), AutoTokenizer.from_pretrained(source)

    def thread_settings(self) -> AbstractContextManager[Any]:
        return thread_settings(next(self._model.parameters()).device)

    def run(self, request: Request) -> None:
        for group in request.groups:  # it has no attention mask, so prompts cannot share a batch
            self._write(group, request)

    def _write(self, group: list[Output], request: Request) -> None:
        first, sampling = group[0], request.sampling
        device = next(self._model.parameters()).device
        prompts = torch.tensor([first.prompt] * len(group), device=device)
        rows = RowMasks(
            first.constraint or [None],
            self.vocabulary,
            prompt_length=len(first.prompt),
            max_new_tokens=first.budget,
        )
        processors = [*watching(request.watch), MaskingProcessor(rows)]
        options = dict(
            **request.options,
            top_k=sampling.top_k if sampling.do_sample else 1,
            top_p=sampling.top_p,
            temperature=sampling.temperature,
            streamer=_Stopper(group),
        )
        length = len(first.prompt) + request.max_new_tokens
        with seeded(sampling, device, first.index), suppress(_Finished):
            _generate(self._model, processors, self.vocabulary, prompts, length, options)
