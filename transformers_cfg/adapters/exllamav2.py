"""The adapter for ExLlamaV2: a filter that works both as a mask and as a list of tokens."""

from __future__ import annotations

from collections.abc import Iterable
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import word_count
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.logits import mask_or_overrule
from transformers_cfg._masks.row_masks import as_constraint
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.backend import Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._tokens.vocabulary import Vocabulary, token_ids, variant
from transformers_cfg.adapters._shared import TokenizerBackend, importing, loading

with importing("exllamav2", "exllamav2"):
    import exllamav2
    from exllamav2.generator import ExLlamaV2DynamicGenerator, ExLlamaV2DynamicJob, ExLlamaV2Sampler
    from exllamav2.generator.filters import ExLlamaV2Filter

__all__ = ["GrammarFilter"]

_PAGE = 256  # a cache holds whole pages of this many tokens
_CONTEXT = 8192  # when we load a model; its whole context can take many gigabytes


class GrammarFilter(ExLlamaV2Filter):  # type: ignore[misc]
    """A filter that makes one job at a time follow a `grammar`, or a `TokenConstraint` class.

    `model` and `tokenizer` are ExLlamaV2's. Put `eos_token_ids` among the job's `stop_conditions`,
    and leave token healing off: it writes text that no filter sees. With `max_new_tokens`, the
    sentence is completed within that many. It raises a `GrammarError` if no sentence fits.
    docs/engines.md has an example.
    """

    _keeps_leading_space = True  # as ExLlamaV2's generators do

    def __init__(
        self,
        model: Any,
        tokenizer: Any,
        grammar: Grammar | ConstraintFactory,
        *,
        eos_token_ids: int | Iterable[int] | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        super().__init__(model, tokenizer)
        vocabulary = _vocabulary_of(tokenizer, eos_token_ids)
        self._vocabulary = variant(
            vocabulary, width=model.config.vocab_size, leading_space=self._keeps_leading_space
        )
        self._grammar, self._max_new_tokens = as_constraint(grammar), max_new_tokens
        self.eos_token_ids = list(vocabulary.eos_token_ids)
        self.begin("")

    def clone(self, c: Any = None) -> GrammarFilter:
        twin: GrammarFilter = object.__new__(type(self)) if c is None else c
        twin.__dict__ = {**vars(self), "background_result": None}
        twin.begin("")
        for token in self._output:  # a replay, since a user's constraint may not allow a copy
            twin.feed(token)
        return twin

    def begin(self, prefix_str: Any) -> None:
        if prefix_str:
            raise ValueError("a grammar cannot follow token healing; pass token_healing=False")
        self._output: list[int] = []
        self._state = SequenceState.start(self._grammar, self._vocabulary, self._max_new_tokens)

    def feed(self, token: Any) -> None:
        self._output.append(int(token))
        self._state.read(int(token))

    def use_background_worker(self) -> bool:
        return True

    def can_mask_logits(self) -> bool:
        return True

    def prepare_logit_mask(self) -> bool:
        self._masks = np.empty((1, word_count(len(self._vocabulary))), np.int32)
        self._state.fill_bitmask(self._masks[0])
        return True

    def mask_logits(self, logits: torch.Tensor) -> torch.Tensor:
        return mask_or_overrule(logits[None], self._masks)[0]

    def next(self) -> tuple[list[int], list[int]]:
        """The allowed tokens, which the sampler needs in order, and the end tokens."""
        return self._state.allowed_tokens(), self.eos_token_ids


class _TokenFilter(GrammarFilter):
    """The filter of `generate`, which takes the tokens and decodes them itself."""

    _keeps_leading_space = False


def _vocabulary_of(tokenizer: Any, ends: int | Iterable[int] | None = None) -> Vocabulary:
    if not isinstance(tokenizer, exllamav2.ExLlamaV2Tokenizer):
        raise TypeError(f"expected an ExLlamaV2Tokenizer, not a {type(tokenizer).__name__}")
    if ends is None:
        more = (getattr(tokenizer.config, "generation_config", None) or {}).get("eos_token_id")
        ends = (*token_ids(tokenizer.eos_token_id), *token_ids(more))
    # Its own list of pieces loses the tokens that hold part of a character.
    return Vocabulary.from_tokenizer(tokenizer.tokenizer_model.hf_tokenizer, ends)


class _Backend(TokenizerBackend):
    """The backend for a dynamic generator, or a loaded model, which gets a cache for a call."""

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, (ExLlamaV2DynamicGenerator, exllamav2.ExLlamaV2))

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(
                "expected an ExLlamaV2DynamicGenerator or an ExLlamaV2, not a "
                f"{type(model).__name__}; give other generators a GrammarFilter"
            )
        self._generator = model if isinstance(model, ExLlamaV2DynamicGenerator) else None
        self._model = model.model if self._generator else model
        if tokenizer is None:
            tokenizer = model.tokenizer if self._generator else _own_tokenizer(model.config)
        self._own_tokenizer = tokenizer
        self.vocabulary = _vocabulary_of(tokenizer)
        self.tokenizer = _chat_tokenizer(self._model.config.model_dir)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        if device not in ("auto", "cuda"):
            raise ValueError("ExLlamaV2 runs on every visible GPU; use CUDA_VISIBLE_DEVICES")
        with loading(name, "Give the folder of a model that ExLlamaV2 can load on a GPU."):
            config = exllamav2.ExLlamaV2Config(name)
            length = options.pop("max_seq_len", min(config.max_seq_len, _CONTEXT))
            model = exllamav2.ExLlamaV2(config)
            pages = exllamav2.ExLlamaV2Cache(model, max_seq_len=_whole_pages(length), lazy=True)
            model.load_autosplit(pages)
            return _new_generator(model, pages, _own_tokenizer(config), **options), None

    def room_after(self, prompt_length: int) -> int:
        if not (generator := self._generator):
            return int(self._model.config.max_seq_len) - prompt_length
        length = min(generator.max_seq_len, generator.max_total_tokens)
        return int(length - generator.num_draft_tokens) - prompt_length

    def run(self, request: Request) -> None:
        generator = self._generator
        if generator is None:
            longest = max(len(output.prompt) for output in request.outputs)
            length = _whole_pages(longest + request.max_new_tokens)
            pages = exllamav2.ExLlamaV2Cache(self._model, max_seq_len=length)
            generator = _new_generator(self._model, pages, self._own_tokenizer)
        if generator.num_remaining_jobs():
            raise ValueError("this generator is busy; finish or close its other jobs first")
        jobs = {self._job(request, output, generator): output for output in request.outputs}
        try:
            generator.enqueue(list(jobs))
            while generator.num_remaining_jobs():
                for result in generator.iterate():
                    output = jobs[result["job"]]
                    for part in (result, result.get("held", {})):
                        if "token_ids" in part:
                            output.add(part["token_ids"][0].tolist())
                    if output.finished:
                        generator.cancel(result["job"])
        finally:
            for job in jobs:
                generator.cancel(job)

    def _job(self, request: Request, output: Output, generator: Any) -> Any:
        sampling, filters = request.sampling, []
        if output.constraint is not None:
            arguments = self._model, self._own_tokenizer, output.constraint
            filters.append(_TokenFilter(*arguments, max_new_tokens=output.budget))
        settings = ExLlamaV2Sampler.Settings(
            **{"token_repetition_penalty": 1.0, **request.options},
            temperature=sampling.temperature,
            top_k=sampling.top_k if sampling.do_sample else 1,
            top_p=sampling.top_p,
        )
        return ExLlamaV2DynamicJob(
            torch.tensor([output.prompt]),
            # It stops early by the length of a draft.
            max_new_tokens=request.max_new_tokens + generator.num_draft_tokens,
            gen_settings=settings,
            seed=sampling.seed_for(output.index),
            stop_conditions=self.vocabulary.eos_token_ids,
            filters=filters,
        )


def _new_generator(model: Any, pages: Any, tokenizer: Any, **options: Any) -> Any:
    paged = exllamav2.attn.has_flash_attn_with_paged and not model.config.no_flash_attn
    defaults = {} if paged else {"paged": False, "max_batch_size": 1}
    return ExLlamaV2DynamicGenerator(model, pages, tokenizer, **defaults | options)


def _whole_pages(length: int) -> int:
    return -(-length // _PAGE) * _PAGE


@lru_cache(4)
def _own_tokenizer(config: Any) -> Any:
    return exllamav2.ExLlamaV2Tokenizer(config)


@lru_cache(4)
def _chat_tokenizer(folder: str) -> Any:
    """The model's transformers tokenizer. ExLlamaV2's own knows no chat template or BOS rule."""
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder)
