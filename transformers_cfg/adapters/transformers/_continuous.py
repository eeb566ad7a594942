"""Lets a manager of transformers' continuous batching take a grammar with each request."""

from __future__ import annotations

import inspect
import logging
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

import transformers

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.overruling import Alarm
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._masks.typed import as_grammars
from transformers_cfg._tokens.vocabulary import as_vocabulary, end_tokens, token_ids, variant

from ._callers import VERSION
from ._generate_call import NO_PROCESSORS
from ._request_masks import KEY, MaskingProcessors, RequestText

_OLDEST = (5, 17)


def why_no_hook() -> str | None:
    """Why this release's continuous batching is not one that we know; None if it is."""
    if VERSION >= _OLDEST:
        from transformers.generation import continuous_batching

        module = getattr(continuous_batching, "cb_logits_processors", None)
        hooks = getattr(module, "ContinuousBatchingLogitsProcessorList", None)
        if hasattr(hooks, "prepare_tensor_args") and hasattr(hooks, "check_kwargs"):
            return None
    return (
        f"we do not know the continuous batching of transformers {transformers.__version__}, "
        "only that of 5.17 to 5.27"
    )


class Prompt(list[int]):
    """Token ids with their grammar, which so follows them through transformers' sorting."""

    grammar: Grammar | None = None
    is_added = False  # to a manager, with its grammar
    error: Exception | None = None  # of its grammar, which `generate_batch` would only log


def as_prompts(inputs: Sequence[Iterable[int]], grammar: Any) -> list[Prompt]:
    """The inputs, each with its grammar."""
    grammars = [None] if grammar is None else as_grammars(grammar)
    if len(grammars) not in (1, len(inputs)):
        raise ValueError(
            f"there are {len(grammars)} grammars for {len(inputs)} prompts; give one grammar for "
            "each prompt, or a single grammar for all"
        )
    prompts = list(map(Prompt, inputs))
    for place, prompt in enumerate(prompts):
        prompt.grammar = grammars[place % len(grammars)]
    return prompts


def refuse_unknown_hook(method: str) -> None:
    if reason := why_no_hook():
        raise ValueError(
            f"{method} would ignore the constraint, since {reason}. Install one of those, or call "
            "generate() on a padded batch"
        )


class GrammarRequests:
    """Gives a manager an `add_request` and an `add_requests` that take `grammar=`.

    `config` is the `GenerationConfig` that the caller gave, if any. A kept manager ignores it.
    """

    def __init__(self, manager: Any, config: Any, tokenizer: Any, budget: bool) -> None:
        self._manager, self._tokenizer, self._budget = manager, tokenizer, budget
        self._configs = config, manager.generation_config, manager.model.generation_config
        self._width = manager.model.config.get_text_config().vocab_size
        self._add_request = partial(type(manager).add_request, manager)
        self._add_requests = partial(type(manager).add_requests, manager)
        manager.add_request, manager.add_requests = self.add_request, self.add_requests

    def install_masks(self) -> None:
        manager = self._manager
        # A manager that has run has handed out its processors, and may have captured them.
        if why_no_hook() or manager.batch_processor is not None or self._has_masks():
            return
        # Asynchronous batching prepares a step before the last one's tokens are known.
        manager.continuous_batching_config.use_async_batching = False
        manager.logit_processor = MaskingProcessors(manager, self._width)
        router = manager.output_router
        router.deliver_batch = partial(_deliver_with_failures, router.deliver_batch)

    def add_request(self, input_ids: Any, *args: Any, grammar: Any = ..., **kwargs: Any) -> Any:
        """The manager's own `add_request`, with a grammar, a type or a schema dict."""
        is_of_many = isinstance(input_ids, Prompt)
        prompt = input_ids if is_of_many else self._prompts([input_ids], grammar)[0]
        call = inspect.signature(self._add_request).bind(input_ids, *args, **kwargs)
        if prompt.grammar is None:
            return self._add_request(*call.args, **call.kwargs)
        # `add_requests` passes on the configuration's end tokens, which may not be all of them.
        ends = None if is_of_many else call.arguments.get("eos_token_id")
        text = self._text(prompt, call.arguments.get("max_new_tokens"), ends)
        call.arguments["eos_token_id"] = list(text.ends)
        prompt.is_added = True
        return self._add_request(*call.args, **call.kwargs, **{KEY: text})

    def add_requests(self, inputs: Any, *args: Any, grammar: Any = ..., **kwargs: Any) -> Any:
        """The manager's own `add_requests`, with one grammar for all, or a list of them."""
        if not all(isinstance(each, Prompt) for each in inputs):
            inputs = self._prompts(inputs, grammar)
        limit = args[0] if args else kwargs.get("max_new_tokens")
        for prompt in inputs:
            if prompt.grammar is not None:
                try:
                    self._text(prompt, limit, None)  # so that a bad grammar adds no request
                except Exception as error:
                    prompt.error = error
                    raise
        return self._add_requests(inputs, *args, **kwargs)

    def _prompts(self, inputs: Sequence[Iterable[int]], grammar: Any) -> list[Prompt]:
        if self._setting("prefix_allowed_tokens_cls") is not None:
            raise ValueError(NO_PROCESSORS.format("add_request"))
        return as_prompts(inputs, self._setting("grammar") if grammar is ... else grammar)

    def _setting(self, name: str) -> Any:
        values = (getattr(config, name, None) for config in self._configs)
        return next((value for value in values if value is not None), None)

    def _text(self, prompt: Prompt, limit: int | None, given_ends: Any) -> RequestText:
        self._check_masks()
        config = self._manager.generation_config
        limit = config.max_new_tokens if limit is None else limit
        ends = _real(given_ends) or end_tokens(self._tokenizer, _real(config.eos_token_id))
        vocabulary = variant(as_vocabulary(self._tokenizer, ends or None), width=self._width)
        state = SequenceState.start(prompt.grammar, vocabulary, limit if self._budget else None)
        alarm = Alarm(vocabulary, logging.getLogger("transformers_cfg").warning)
        return RequestText(state, len(prompt), vocabulary.eos_token_ids, alarm)

    def _has_masks(self) -> bool:
        return isinstance(self._manager.logit_processor, MaskingProcessors)

    def _check_masks(self) -> None:
        refuse_unknown_hook("add_request")
        if self._manager.distributed_helper.tp_size > 1:
            raise ValueError(
                "continuous batching cannot send a grammar to the other ranks of tensor "
                "parallelism; call generate() on a padded batch"
            )
        if self._manager.continuous_batching_config.use_async_batching or not self._has_masks():
            raise ValueError(
                "this manager cannot apply a grammar, since it has use_async_batching=True or "
                "was kept from before attach(); leave that setting out, and drop a kept manager "
                "with model.destroy_cached_continuous_batching_manager()"
            )


def _real(ends: Any) -> tuple[int, ...]:
    """Continuous batching writes -1 for no end token."""
    return tuple(token for token in token_ids(ends) if token >= 0)


def _deliver_with_failures(deliver: Any, outputs: list[Any]) -> None:
    """A request whose mask failed was stopped by an end token, and must not pass for finished."""
    for output in outputs:
        if output.error is not None:
            output.status = type(output.status).FAILED
    deliver(outputs)
