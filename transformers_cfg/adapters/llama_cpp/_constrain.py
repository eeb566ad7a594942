"""Masks in llama.cpp's own generation loop.

A plain logits processor is not safe there: its exceptions are swallowed, `logit_bias` drops it, and
the ids that it sees can hold unverified drafts. So the constraint goes around `Llama.generate`,
through which every completion passes.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from functools import cache
from typing import Any

import llama_cpp
import numpy as np

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import Bitmask, mask_scores, word_count
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.overruling import Alarm, Judge, removed_token
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._masks.typed import as_constraint
from transformers_cfg._runtime.stepper import Logits
from transformers_cfg._tokens.vocabulary import table_of

from ._vocabulary import piece_of, vocabulary_of

Processor = Callable[[Any, Logits], Logits]
Observer = Callable[[Logits, Bitmask], None]

_TEMPERATURE = 0.8  # the default of `Llama.generate`


def constrain(llama: Any, grammar: Grammar | ConstraintFactory, *, budget: bool = True) -> Any:
    """A view of a `Llama`, whose completions, chats and streams all follow the grammar.

    `grammar` may also be a `TokenConstraint` class. With `budget`, a grammar's sentence is
    completed within each call's `max_tokens`. `llama` itself stays unconstrained.
    """
    if not is_plain_llama(llama):
        raise TypeError(f"expected a plain llama_cpp.Llama, not a {type(llama).__name__}")
    grammar = as_constraint(grammar)
    if not callable(grammar):  # a grammar that it cannot follow raises now
        SequenceState.start(grammar, vocabulary_of(llama))
    return _view(llama, grammar, budget, None)


def is_plain_llama(model: Any) -> bool:
    return isinstance(model, llama_cpp.Llama) and not isinstance(model, _View)


class _View:
    """A mixin for the class of a `Llama`, whose object shares that `Llama`'s attributes."""

    __slots__ = ()

    _llama: Any
    _constraint: Grammar | ConstraintFactory
    _uses_budget: bool
    _max_tokens: int | None

    def create_completion(self, *args: Any, **kwargs: Any) -> Any:
        create = type(self._llama).create_completion
        call = inspect.signature(llama_cpp.Llama.create_completion).bind(self, *args, **kwargs)
        call.apply_defaults()
        # A stream starts later, so each call keeps its limit in a view of its own.
        view = _view(self._llama, self._constraint, self._uses_budget, call.arguments["max_tokens"])
        return create(view, *args, **kwargs)

    def generate(self, tokens: Sequence[int], **options: Any) -> Generator[int, Any, None]:
        if options.pop("grammar", None) is not None:
            raise ValueError(
                "llama.cpp cannot follow two grammars; leave out grammar, response_format and "
                "tool_choice, or call the plain Llama"
            )
        room = self._llama.n_ctx() - len(tokens)
        limit = min(self._max_tokens, room) if self._max_tokens and self._max_tokens > 0 else room
        budget = limit if self._uses_budget and not callable(self._constraint) else None
        alarm = Alarm(vocabulary_of(self._llama))
        return masked_tokens(self._llama, tokens, self._constraint, budget, options, alarm)

    def detokenize(
        self, tokens: list[int], prev_tokens: Any = None, special: bool = False
    ) -> bytes:
        """The bytes of the tokens. `Llama.detokenize` loses every token of more than 32 bytes."""
        if special:
            return b"".join(piece_of(self._llama._model.vocab, token, True) for token in tokens)
        spellings = table_of(vocabulary_of(self._llama)).token_bytes
        return b"".join([spellings[token] or b"" for token in tokens])

    def __del__(self) -> None:
        """Does nothing, since `Llama.__del__` would close the shared model."""


@cache
def _view_class(cls: type) -> type:
    slots = tuple(_View.__annotations__)
    return type(f"Constrained{cls.__name__}", (_View, cls), {"__slots__": slots})


def _view(llama: Any, constraint: Any, uses_budget: bool, max_tokens: int | None) -> Any:
    cls: type = type(llama)
    view: Any = object.__new__(_view_class(cls))
    view.__dict__ = llama.__dict__
    view._llama, view._constraint = llama, constraint
    view._uses_budget, view._max_tokens = uses_budget, max_tokens
    return view


def masked_tokens(
    llama: Any,
    prompt: Sequence[int],
    constraint: Grammar | ConstraintFactory | None,
    budget: int | None,
    options: dict[str, Any],
    judge: Judge,
    observe: Observer | None = None,
) -> Generator[int, Any, None]:
    """`Llama.generate` with masks. They are made outside its callback, which would drop errors."""
    vocabulary = vocabulary_of(llama)
    state = SequenceState.start(constraint, vocabulary, budget)
    hook = _Hook(options.pop("logits_processor", None) or (), len(vocabulary), observe)
    written: list[int] = []
    with closing(llama.generate(prompt, logits_processor=[hook], **options)) as tokens:
        for _ in range(llama.n_ctx() + 1):
            state.fill_bitmask(hook.mask)
            token = next(tokens, None)
            if hook.error is not None:
                raise hook.error
            if token is None:
                return
            temperature = options.get("temp", _TEMPERATURE)
            judge(
                written,
                removed_token(state, hook.scores, temperature) if state.is_narrowed else None,
            )
            written.append(token)
            if not state.advance(token):  # as after a Ctrl-C that llama.cpp swallowed
                raise RuntimeError(f"llama.cpp chose token {token}, which was masked")
            if (yield token) is not None:
                raise ValueError("tokens cannot be sent into a constrained generation")


class _Hook:
    """A logits processor that runs the user's and then the mask, and keeps any exception.

    llama.cpp calls it from C, which would drop the exception.
    """

    def __init__(
        self, processors: Iterable[Processor], width: int, observe: Observer | None
    ) -> None:
        self.mask = np.empty(word_count(width), np.int32)
        self.scores: Logits = np.zeros(width, np.float32)  # the last ones, before the mask
        self._processors, self._observe = list(processors), observe
        self.error: BaseException | None = None

    def __call__(self, input_ids: Any, scores: Logits) -> Logits:
        try:
            if self._observe:
                self._observe(scores, self.mask)
            for processor in self._processors:
                scores = processor(input_ids, scores)
            self.scores = scores.copy()
            scores, _ = mask_scores(scores, self.mask)
        except BaseException as error:
            self.error = error
        return scores
