"""Turns the tokens that an engine chooses into `Completion`s, in one way for all engines."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from transformers_cfg._chat.message import Message
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.bitmasks import Bitmask, pack, word_count
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.forced_text import forced_tokens
from transformers_cfg._masks.matcher import (
    fill_within_budget,
    is_complete_with,
    matcher_with_reserve,
    narrowed_lengths,
)
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._tokens.text import has_text, name_of, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary, variant

from .backend import Prompt
from .fields import Fields
from .output_text import OutputText
from .scores import Distribution, Score
from .stepper import Logits
from .verdicts import Overrules

FinishReason = Literal["stop", "budget", "length"]


@dataclass(frozen=True)
class Completion:
    """One generated `text`, or from `stream` the next piece of one.

    `token_ids` has neither the prompt nor the end token. `finish_reason` is "stop" for a natural
    end; "budget" for a whole sentence in which the token budget narrowed a mask; "length"
    for text that is cut short; and None for a piece that is not the last. `index` is the text's
    place in the list that `generate` returns, and `prompt_length` counts the prompt's tokens.

    The scores are None unless `logprobs=k` was given. They are the model's own, before any mask or
    temperature. For each of `token_ids`, `token_logprobs` has its log-probability, `top_logprobs`
    has the k likeliest tokens with theirs, and `allowed_probabilities` has the probability of all
    the tokens that the grammar allowed. `logprob` is the sum, with the end token's if any.

    `parsed` is the object that the text stands for, under a type or a JSON Schema. A piece that is
    not the last has what is known of it so far, in plain dicts and lists. With tools, or where a
    type waits for reasoning, `message` has the parts of the turn so far. It is also `parsed`,
    unless the model has answered with an object.

    `overruled_at` is the offset in the whole text at which the token budget first kept the model
    from the token that it wanted, or None. From there on, values may be cut short or made up. For
    JSON, `overruled_fields` has the pointers of those that were. Only a last piece has these two.

    >>> [completion] = generate(model, "Say hello.", Grammar.from_choices(["Hello"]))
    >>> completion.text, completion.finish_reason
    ('Hello', 'stop')
    """

    __module__ = "transformers_cfg"

    text: str
    token_ids: list[int]
    finish_reason: FinishReason | None
    index: int = 0
    prompt_length: int = 0
    token_logprobs: list[float] | None = None
    logprob: float | None = None
    top_logprobs: list[dict[int, float]] | None = None
    allowed_probabilities: list[float] | None = None
    parsed: Any = field(default=None, compare=False)
    overruled_at: int | None = None
    overruled_fields: tuple[str, ...] = ()
    message: Message | None = field(default=None, compare=False)


class Output:
    """One text while it is generated. A backend reads `prompt`, and calls `add` until `finished`.

    Every token is checked against the grammar once more here, so an engine that drops the
    constraint, in whatever process, gives an error and not invalid text.
    """

    def __init__(
        self,
        index: int,
        prompt: Prompt,
        constraint: Grammar | ConstraintFactory | None,
        vocabulary: Vocabulary,
        *,
        max_new_tokens: int,
        budget: int | None = None,
        fills_context: bool = False,
        stop: Sequence[str] = (),
        logprobs: int | None = None,
        deliver: Callable[[Completion, list[Score]], None] = lambda piece, scores: None,
    ) -> None:
        self.index = index
        self.prompt, self.inputs = prompt.ids, prompt.inputs
        self.is_healed, self._healed = prompt.healed is not None, (prompt.healed or "").encode()
        # A healed text continues the prompt, so a decoder strips no space from it.
        vocabulary = variant(vocabulary, leading_space=self.is_healed)
        self.constraint, self.vocabulary = constraint, vocabulary
        self.max_new_tokens, self.stop, self.logprobs = max_new_tokens, stop, logprobs
        self.budget = budget if isinstance(constraint, Grammar) else None
        self.fills_context = fills_context  # so the model cannot read the last of `max_new_tokens`
        self.tokens: list[int] = []
        self.verdicts: dict[int, bytes | None] = {}  # see `Verdicts`
        self.finished = False
        self._ends = vocabulary.eos_token_ids
        self._deliver = deliver
        self._observed: deque[Distribution] = deque()
        self._text = OutputText(stop)
        self._mask = np.empty(word_count(len(vocabulary)), np.int32)
        self._matcher = None
        if isinstance(constraint, Grammar):
            self._matcher = matcher_with_reserve(constraint, vocabulary, budget)

    def start(self, width: int = 0) -> SequenceState:
        """A new state at the start of this text, which gives the mask of each step.

        `width` is that of the logits, if they lack some of the vocabulary's tokens.
        """
        return SequenceState.start(
            self.constraint, variant(self.vocabulary, width=width), self.budget
        )

    def context(self, tokens: Sequence[int]) -> Sequence[int]:
        """What the text after these tokens is tokenized after: nothing, where the text opens."""
        if self.is_healed:
            return [*self.prompt, *tokens]
        return tokens if has_text(self.vocabulary, tokens) else []

    def spell(self, token: int, before: Sequence[int]) -> bytes:
        """What a token adds to the text, after the tokens `before` it."""
        vocabulary = self.vocabulary
        spelling = spelling_of(vocabulary, token, opens=not has_text(vocabulary, before))
        if spelling is None:
            return b"" if self.constraint is None else name_of(vocabulary, token).encode()
        return spelling[len(self._unhealed(before)) :]

    def written(self) -> bytes:
        """The text of the tokens so far."""
        return b"".join(self._text.spellings)

    def observe(self, logits: Logits, mask: Bitmask) -> None:
        """Takes the model's own logits and the mask for the next token, to score it if wanted."""
        if self.logprobs is not None and not self.finished:
            self._observed.append(Distribution(logits, mask, self.logprobs))

    def judge(self, tokens: Sequence[int], wanted: int | None) -> None:
        """Takes the token that the model wanted after these, if the budget removed it."""
        self.verdicts[len(tokens)] = None if wanted is None else self.spell(wanted, tokens)

    def add(self, tokens: Iterable[int], scores: Sequence[Score] = ()) -> None:
        """Takes the next tokens. Those after the text's end are padding, and are ignored.

        `scores` are for a loop that does not call `observe`.
        """
        taken: list[int] = []
        scored: list[Score] = []
        text = ""
        reason: FinishReason | None = None
        for place, token in enumerate(() if self.finished else tokens):
            if self.logprobs is not None:
                scored.append(scores[place] if scores else self._observed.popleft().score(token))
            allowed = self._matcher is None or self._matcher.advance(token)
            if token in self._ends:
                # An engine pads a text that it gave up with end tokens.
                reason = "stop" if allowed else "length"
                break
            if not allowed:
                raise RuntimeError(
                    f"the engine chose token {token}, which the grammar does not allow after "
                    f"{len(self.tokens)} tokens; remove any option that overrides its choice"
                )
            text += self._text.add(self.spell(token, self.tokens))
            taken.append(token)
            self.tokens.append(token)
            if self._text.stopped:
                reason = self._reason_at_stop_string()
                break
            if len(self.tokens) == self.max_new_tokens:
                reason = self._reason_at_limit()
                break
        if taken or reason:
            self._send(text, taken, scored, reason)

    def close(self) -> None:
        """Ends a text that the engine gave up for a reason of its own."""
        if not self.finished:
            self._send("", [], [], self._reason_at_limit())

    def forced_tokens(self, encode: Callable[[str], list[int]]) -> list[int]:
        """The next tokens that need no model: those of forced text, or the end."""
        if self._matcher is None:
            return []
        # If only the budget ends the text, the model must show whether it wanted to go on.
        if self._must_end() and not fill_within_budget(self._matcher, self._mask):
            return [self._ends[0]]
        return forced_tokens(self._matcher, self.context(self.tokens), encode)

    def _unhealed(self, tokens: Sequence[int]) -> bytes:
        """The part of the prompt's end that is still to be written after these tokens."""
        first = (spelling_of(self.vocabulary, token) for token in tokens[: len(self._healed)])
        return self._healed[sum(len(spelling or b"") for spelling in first) :]

    def _send(
        self, text: str, tokens: list[int], scores: list[Score], reason: FinishReason | None
    ) -> None:
        if reason:
            self.finished = True
            text += self._text.rest()
        piece = Completion(text, tokens, reason, self.index, len(self.prompt))
        if reason and self.budget:
            piece = self._with_budget(piece)
        if self.logprobs is not None:
            own = scores[: len(tokens)]  # without the end token's
            piece = replace(
                piece,
                token_logprobs=[score.logprob for score in own],
                logprob=math.fsum(score.logprob for score in scores),
                top_logprobs=[dict(score.likeliest) for score in own],
                allowed_probabilities=[score.allowed for score in own],
            )
        self._deliver(piece, scores)

    def _with_budget(self, last: Completion) -> Completion:
        """The last piece, with what the token budget has done to the text."""
        assert self._matcher and isinstance(self.constraint, Grammar)
        narrowed = narrowed_lengths(self._matcher)
        if narrowed and last.finish_reason == "stop":
            last = replace(last, finish_reason="budget")
        if self._text.stopped:  # so no token was chosen after the last one
            narrowed = [length for length in narrowed if length < len(self.tokens)]
        if not (overrules := Overrules(self._text.spellings, self.verdicts, narrowed)):
            return last
        text = self._text.whole()
        fields = Fields(text, definition_of(self.constraint), self._healed.decode())
        offset = min(overrules.offset(), len(text))
        return replace(last, overruled_at=offset, overruled_fields=overrules.fields(fields))

    def _reason_at_limit(self) -> FinishReason:
        """The finish reason at the limit.

        The text is whole only if an end token had to come next.
        """
        return "stop" if self._must_end() else "length"

    def _must_end(self) -> bool:
        if self._matcher is None or not self._matcher.is_complete:
            return False
        self._matcher.fill_bitmask(self._mask)
        ends = pack(self._ends)
        self._mask[: len(ends)] &= ~ends
        return not self._mask.any()

    def _reason_at_stop_string(self) -> FinishReason:
        """The finish reason at a stop string. The text is whole if it is a sentence up to there."""
        if self._matcher is None:
            return "stop"
        matcher = self._matcher.fork()
        count, rest = self._text.tokens_cut_by_stop()
        matcher.rollback(count)
        rest = self._unhealed(self.tokens[: len(self.tokens) - count]) + rest
        return "stop" if is_complete_with(matcher, rest) else "length"


class Streamer:
    """A streamer in transformers' protocol, which gets the prompts and then new tokens."""

    def __init__(self, outputs: list[Output]) -> None:
        self.outputs = outputs
        self._prompt_seen = False

    def put(self, ids: Any) -> None:
        if self._prompt_seen:
            rows = ids.reshape(len(self.outputs), -1).tolist()
            for output, tokens in zip(self.outputs, rows, strict=True):
                output.add(tokens)
        self._prompt_seen = True

    def end(self) -> None:
        pass
