"""Greedy decoding and sampling, with as few forward passes as the grammar allows.

Forced text is appended without asking the model (jump-forward decoding). Text that is only likely
goes into the same pass as a draft, which yields the logits after each of its tokens. Tokens are
then chosen one at a time as always, and a draft is used only as far as it equals them. So a draft
changes neither the greedy text nor the sample that a seed gives.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from itertools import takewhile

from transformers_cfg._grammar import Grammar
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Stepper

from .choosing import Chooser
from .drafts import Drafter
from .whole_choices import ChoiceScorer

_MOST_LOGITS = 32  # positions of one row in one pass, since each is as wide as the vocabulary
_BOLD_DRAFT_COST = 32  # such a draft has about 8 tokens, and is right about one time in 4


class Row:
    """One text while it is decoded. Without `encode`, nothing is forced or drafted.

    With a `scorer`, the tokens that it gives for a finite choice count as forced.
    """

    def __init__(
        self,
        output: Output,
        chooser: Chooser,
        encode: Callable[[str], list[int]] | None,
        scorer: ChoiceScorer | None = None,
    ) -> None:
        self.output = output
        self.read = 0  # how many of its tokens the cache has
        self._chooser, self._encode, self._scorer = chooser, encode, scorer
        self._settings = chooser.settings
        self._generator = chooser.generator(output)
        self._state = output.start(self._settings.width)
        self._forced: deque[int] = deque()
        self._drafter = None
        if encode and isinstance(output.constraint, Grammar):
            self._drafter = Drafter(output.constraint, output.vocabulary, encode)

    def jump(self) -> None:
        """Appends the forced tokens. If they are to be scored, they wait for their logits."""
        while not self.output.finished and self._next_forced() and self.output.logprobs is None:
            self._take(self._forced.popleft())

    def plan(self, may_draft: bool, is_bold: bool, shortest_draft: int) -> list[int]:
        """The tokens for the next pass: those that the cache lacks, then those that may follow."""
        tokens, ahead = self.output.tokens, list(self._forced)
        if may_draft and self._drafter:
            draft = self._drafter.draft([*tokens, *ahead], is_bold)
            ahead += draft if len(draft) >= shortest_draft else []
        ahead = list(takewhile(self._can_be_read, ahead))
        room = self.output.max_new_tokens - len(tokens)
        return tokens[self.read :] + ahead[: min(room, _MOST_LOGITS) - 1]

    def logits_needed(self, appended: list[int]) -> int:
        """How many of these tokens come before a token that is still to be chosen."""
        return max(0, self.read + len(appended) + 1 - len(self.output.tokens))

    def verify(self, appended: list[int], logits: Logits) -> int:
        """Chooses tokens while they equal those appended. Returns how many of those were wrong."""
        self.read += len(appended)
        ahead = deque(appended[len(appended) - len(logits) + 1 :])
        for row in logits:
            token = self._choose(row)
            self._take(token)
            if self.output.finished or not ahead or token != ahead[0]:
                break
            ahead.popleft()
        self.read -= len(ahead)
        return len(ahead)

    def _next_forced(self) -> bool:
        encode = None if self._forced else self._encode
        if encode and (forced := self.output.forced_tokens(encode)):
            # The output's matcher also knows tokens for which the model has no logits.
            self._forced.extend(takewhile(self._state.fork().advance, forced))
        return bool(self._forced)

    def _can_be_read(self, token: int) -> bool:
        return token < self._settings.width and token not in self.output.vocabulary.eos_token_ids

    def _choose(self, logits: Logits) -> int:
        output, chooser = self.output, self._chooser
        position = chooser.position(output, output.tokens, self._state, logits)
        output.observe(logits, position.mask)
        if not self._next_forced():
            token, wanted = position.choose(self._generator)
            output.judge(output.tokens, None if token == wanted else wanted)
            if self._scorer:
                self._forced.extend(
                    self._scorer.decide(self._state, token, wanted, logits, self._generator)
                )
            if not self._forced:
                return token
        token, ends = self._forced.popleft(), output.vocabulary.eos_token_ids
        if token in ends:  # the likeliest of them gives the fairest score
            return max((end for end in ends if end < len(logits)), key=logits.__getitem__)
        return token

    def _take(self, token: int) -> None:
        self._state.advance(token)
        self.output.verdicts.setdefault(len(self.output.tokens), None)  # for a forced token
        self.output.add([token])
        if not self.output.finished and self._settings.should_stop(self.output, self.output.tokens):
            self.output.close()


def run_rows(stepper: Stepper, rows: Sequence[Row]) -> None:
    """Decodes the rows together until all are finished."""
    rows = [rows[place] for place in _unfinished_after_jump(rows)]
    if rows:
        stepper.start([row.output for row in rows])
    while rows:
        may_draft = stepper.can_cut and (stepper.is_ragged or len(rows) == 1)
        is_bold = len(rows) * _BOLD_DRAFT_COST <= stepper.pass_cost
        plans = [row.plan(may_draft, is_bold, stepper.shortest_draft) for row in rows]
        width = _width(stepper, rows, [len(plan) for plan in plans])
        plans = [plan[:width] for plan in plans]
        logits = stepper.append(plans, list(map(Row.logits_needed, rows, plans)))
        wrong = list(map(Row.verify, rows, plans, logits))
        kept = _unfinished_after_jump(rows)
        if kept and len(kept) < len(rows):
            stepper.select(kept)
        if any(wrong[place] for place in kept):
            stepper.cut([wrong[place] for place in kept])
        rows = [rows[place] for place in kept]


def _unfinished_after_jump(rows: Sequence[Row]) -> list[int]:
    for row in rows:
        row.jump()
    return [place for place, row in enumerate(rows) if not row.output.finished]


def _width(stepper: Stepper, rows: Sequence[Row], lengths: list[int]) -> int:
    """The most tokens that a row gets in the next pass. The rest wait for a later one."""
    if not stepper.is_ragged:
        return min(lengths)
    # A length of 0 means the first pass, where the prompts need padding anyway.
    if not stepper.is_padded or len(rows) == 1 or not all(lengths):
        return max(lengths)
    # A row's padding takes up positions, which must not go beyond the model's context.
    most = min(_MOST_LOGITS, *(row.output.max_new_tokens - row.read for row in rows))

    def speed(width: int) -> float:
        useful = sum(min(length, width) for length in lengths)
        return useful / (stepper.pass_cost + width * len(rows))

    return max({min(length, most) for length in lengths}, key=speed)
