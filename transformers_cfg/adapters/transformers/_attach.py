"""`attach`: teaches one model's `generate` to take a grammar."""

from __future__ import annotations

import logging
from collections.abc import Callable
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import torch

from transformers_cfg._masks.overruling import Alarm
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._masks.typed import as_grammars
from transformers_cfg._tokens.vocabulary import as_vocabulary, end_tokens

from ._continuous import GrammarRequests, Prompt, as_prompts, refuse_unknown_hook
from ._generate_call import NO_PROCESSORS, GenerateCall
from ._processors import MaskingProcessor, as_factory
from ._support import unwrapped

_INIT = "init_continuous_batching"
_NEEDS_MASKS = ContextVar("needs_masks", default=True)  # of the next manager of continuous batching


def attach(model: Any, tokenizer: Any, *, budget: bool = True) -> Attachment:
    """Lets the `generate` of a `model` take `grammar=` and `prefix_allowed_tokens_cls=`.

    A `GenerationConfig` can hold them too, and pipelines built on the model take them. For
    continuous batching, `generate_batch` and a manager's `add_request` take `grammar=`. `tokenizer`
    may also be a processor or a `Vocabulary`. With `budget`, a grammar's sentence is completed
    within the call's `max_new_tokens` or `max_length`. No other model or class is changed, and
    attaching again replaces the earlier attachment. A model that cannot generate raises a
    `TypeError`.

    >>> inputs = tokenizer("The sky is", return_tensors="pt")
    >>> with attach(model, tokenizer):
    ...     output = model.generate(**inputs, grammar=Grammar.from_choices([" blue"]))
    >>> tokenizer.decode(output[0], skip_special_tokens=True)
    'The sky is blue'
    """
    if not (hasattr(model, "generate") and hasattr(model, "generation_config")):
        raise TypeError(
            f"expected a transformers model that can generate, not {type(model).__name__}; "
            "for a pipeline, write attach(pipe.model, pipe.tokenizer)"
        )
    # A wrong kind of tokenizer raises now. A ValueError may depend on each call's arguments.
    with suppress(ValueError):
        as_vocabulary(tokenizer, end_tokens(tokenizer, model.generation_config.eos_token_id))
    model = getattr(model, "_orig_mod", model)  # torch.compile's wrapper hands `generate` on to it
    if isinstance(earlier := vars(model).get("generate"), _Method):
        earlier.attachment.detach()
    return Attachment(model, tokenizer, budget)


class Attachment:
    """The link that `attach` made. `detach()` undoes it, as does the end of a `with` block.

    >>> attachment = attach(model, tokenizer)
    >>> attachment.detach()
    """

    def __init__(self, model: Any, tokenizer: Any, budget: bool) -> None:
        self._model, self._tokenizer, self._budget = model, tokenizer, budget
        # Under PEFT's wrapper, `generate_batch` asks the inner model for its manager.
        owners = {"generate": model, "generate_batch": model, _INIT: unwrapped(model)}
        self._owners = {name: owner for name, owner in owners.items() if hasattr(owner, name)}
        self._originals = {name: getattr(owner, name) for name, owner in self._owners.items()}
        self._replaced = {name: vars(owner).get(name) for name, owner in self._owners.items()}
        for name, owner in self._owners.items():
            setattr(owner, name, _Method(self, name))

    def detach(self) -> None:
        """Gives the model its own `generate` back. A second call does nothing."""
        for name, replaced in self._replaced.items():
            owner = self._owners[name]
            current = vars(owner).get(name)
            if isinstance(current, _Method) and current.attachment is self:
                delattr(owner, name)
                if replaced is not None:
                    setattr(owner, name, replaced)

    def __enter__(self) -> Attachment:
        return self

    def __exit__(self, *exception: object) -> None:
        self.detach()

    def _generate(self, *args: Any, **kwargs: Any) -> Any:
        call = GenerateCall(self._model, self._originals["generate"], args, kwargs)
        grammar, prefix_allowed_tokens_cls = call.take_constraints()
        if grammar is None and prefix_allowed_tokens_cls is None:
            if _has_our_processor(call.options):
                call.refuse_paging()
            return call.run()
        if grammar is not None and prefix_allowed_tokens_cls is not None:
            raise ValueError(
                "give grammar= or prefix_allowed_tokens_cls=, not both; to enforce both, let the "
                "latter return all_of(Matcher(grammar, vocabulary), your_constraint)"
            )
        call.refuse_paging()
        call.refuse_other_tokenizer()
        ends = call.end_tokens(self._tokenizer)
        if prefix_allowed_tokens_cls is not None:
            factory = as_factory(prefix_allowed_tokens_cls)
            processor = _OneCall(lambda _: RowMasks(factory, None, eos_token_ids=ends))
        else:
            processor = self._for_grammar(grammar, call, ends)

        output = call.run(processor)
        if not processor.was_called:
            raise RuntimeError(
                "this way of generating ran no logits processors, so the output was not "
                "constrained; leave out custom_generate, or make it call logits_processor"
            )
        if grammar is not None and (copies := call.whole_beams_returned()) > 1:
            processor.fill_spare_beams(getattr(output, "sequences", output), copies)
        return output

    def _for_grammar(self, grammar: Any, call: GenerateCall, ends: tuple[int, ...]) -> _OneCall:
        grammars = as_grammars(grammar)
        call.check_prompt_count(len(grammars))
        vocabulary = as_vocabulary(self._tokenizer, ends or None)
        forces_end = call.setting("forced_eos_token_id") is not None

        def make_rows(prompt_length: int) -> RowMasks:
            budget = call.new_tokens(prompt_length) if self._budget else None
            return RowMasks(grammars, vocabulary, max_new_tokens=budget, reserved=forces_end)

        # These masks are never used. They make a bad grammar or budget fail before the model runs.
        limit = call.setting("max_new_tokens") if self._budget else None
        RowMasks(
            grammars, vocabulary, max_new_tokens=limit, reserved=forces_end + call.forces_start()
        )
        return _OneCall(make_rows)

    def _generate_batch(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        prompts: list[Prompt] = []  # filled once the grammars are known
        call = GenerateCall(
            self._model, self._originals["generate_batch"], (prompts, *args), kwargs
        )
        grammar, prefix_allowed_tokens_cls = call.take_constraints()
        if prefix_allowed_tokens_cls is not None or _has_our_processor(call.options):
            raise ValueError(NO_PROCESSORS.format("generate_batch"))
        if grammar is not None:
            refuse_unknown_hook("generate_batch")
        prompts += as_prompts(inputs, grammar)
        # A manager that will never see a grammar keeps its asynchronous batching.
        token = _NEEDS_MASKS.set(
            grammar is not None or call.options.get("persistent_manager", False)
        )
        try:
            results = call.run()
        finally:
            _NEEDS_MASKS.reset(token)
        for prompt in prompts:
            if prompt.error:
                raise prompt.error
        if any(prompt.grammar is not None and not prompt.is_added for prompt in prompts):
            raise RuntimeError(
                "generate_batch did not pass on the grammars, so no output was constrained; see "
                "transformers' log, or attach the model that this one wraps"
            )
        return results

    def _init_continuous_batching(self, *args: Any, **kwargs: Any) -> Any:
        manager = self._originals[_INIT](*args, **kwargs)
        config = args[0] if args else kwargs.get("generation_config")
        requests = GrammarRequests(manager, config, self._tokenizer, self._budget)
        deprecated = getattr(manager.generation_config, "continuous_batching_config", None)
        given = (*args, *kwargs.values(), deprecated)
        if _NEEDS_MASKS.get() and not any(getattr(x, "use_async_batching", None) for x in given):
            requests.install_masks()
        return manager


class _Method:
    """A patched method. It is no closure, so that a deep copy of the model uses its own weights."""

    def __init__(self, attachment: Attachment, name: str) -> None:
        self.attachment, self.__name__ = attachment, name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return getattr(self.attachment, f"_{self.__name__}")(*args, **kwargs)

    @property
    def __wrapped__(self) -> Any:
        """The original method, for libraries that read the signature of `generate`."""
        return self.attachment._originals[self.__name__]


class _OneCall(MaskingProcessor):
    """A processor for one call of `generate`, so the first ids that it sees are the prompt."""

    def __init__(self, make_rows: Callable[[int], RowMasks]) -> None:
        self._make_rows, self._judges = make_rows, None
        self._warned = self.was_called = False
        self._prompt_length: int | None = None  # stays unknown with Whisper, which cuts it off

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        if not self.was_called:
            self._prompt_length = input_ids.shape[1]
            self.set_begin_index(self._prompt_length)
        return super().__call__(input_ids, scores)

    def set_begin_index(self, begin_index: int) -> None:
        self._rows, self.was_called = self._make_rows(begin_index), True
        super().set_begin_index(begin_index)

    def _new_alarm(self) -> Alarm:
        assert self._rows.vocabulary
        return Alarm(self._rows.vocabulary, logging.getLogger("transformers_cfg").warning)

    def fill_spare_beams(self, sequences: torch.Tensor, copies: int) -> None:
        if self._prompt_length is not None:
            beams = sequences[:, self._prompt_length :].tolist()
            sequences[:] = sequences[self._rows.replace_unfinished_beams(beams, copies)]


def _has_our_processor(options: dict[str, Any]) -> bool:
    return any(isinstance(p, MaskingProcessor) for p in options.get("logits_processor") or ())
