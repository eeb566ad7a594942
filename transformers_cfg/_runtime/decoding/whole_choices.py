"""`score_choices`: decides a finite choice by the probabilities of its whole alternatives.

Each alternative is scored in the tokens that the tokenizer gives for it. Its last token may also
be any longer one, since a model writes `",` where an alternative ends with `"`.

No text is likelier than its first tokens, so the search is by branch and bound. Where the model
agrees with the grammar, it reads only the favourite, which it would have had to read anyway.
Sampling adds Gumbel noise to each score beforehand, and then searches in the same way.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass

import numpy as np

from transformers_cfg._errors import GrammarError
from transformers_cfg._masks.forced_text import tokenize_after
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import log_sum
from transformers_cfg._runtime.stepper import Logits, Path
from transformers_cfg._tokens.text import has_text, spelling_of

from .choosing import Chooser
from .lookahead import Lookahead

_MOST_ALTERNATIVES = 512


@dataclass
class _Alternative:
    path: Path  # all of its tokens but the last
    last: list[int]  # the tokens that finish it: end tokens, if it ends the text
    read: int = 0  # how many of its tokens `logprob` counts
    logprob: float = 0.0
    last_logprobs: Logits | None = None

    @property
    def is_scored(self) -> bool:
        return self.read > len(self.path)

    @property
    def next_tokens(self) -> list[int]:
        return list(self.path[self.read : self.read + 1]) or self.last

    def count_next(self, logprobs: Logits) -> None:
        self.last_logprobs = logprobs[self.next_tokens]
        self.logprob += log_sum(self.last_logprobs)
        self.read += 1


class ChoiceScorer:
    """The scorer for one output, whose row is in `lookahead`. `encode` is the model's tokenizer."""

    def __init__(
        self,
        output: Output,
        lookahead: Lookahead,
        chooser: Chooser,
        encode: Callable[[str], list[int]],
    ) -> None:
        self._output, self._lookahead = output, lookahead
        self._chooser, self._encode = chooser, encode

    def decide(
        self, state: SequenceState, wanted: int, logits: Logits, generator: np.random.Generator
    ) -> list[int]:
        """The tokens of the winning alternative, or none if there is no finite choice here.

        `logits` are those for the next token, and `wanted` is the token that masking would take.
        """
        alternatives = []
        # Alternatives may meet a limit on the kernel's work where the real text would not.
        with suppress(GrammarError):
            texts = state.alternatives(self._spelling(wanted, ()), _MOST_ALTERNATIVES)
            if len(texts) > 1:
                alternatives = [a for text in texts if (a := self._tokenize(state, *text))]
        if len(alternatives) < 2:
            return []
        self._count(alternatives, [((), logits)])
        winner = self._search(alternatives, generator)
        if winner.last_logprobs is None or winner.logprob == -np.inf:
            return []  # the engine's options ban them all, which masking overrules with a warning
        last = self._chooser.choose(self._chooser.truncate(winner.last_logprobs), generator)
        return [*winner.path, winner.last[last]]

    def _search(
        self, alternatives: list[_Alternative], generator: np.random.Generator
    ) -> _Alternative:
        sampling, noise = self._chooser.sampling, np.zeros(len(alternatives))
        if sampling.do_sample:
            noise = generator.gumbel(size=len(alternatives))
        if sampling.top_k or sampling.top_p < 1:
            self._read([each for each in alternatives if not each.is_scored], alternatives)
            logprobs = np.array([each.logprob for each in alternatives], np.float32)
            noise[self._chooser.truncate(logprobs) == -np.inf] = -np.inf
        while True:
            bounds = noise + [each.logprob for each in alternatives]
            ranked = [alternatives[int(place)] for place in np.argsort(-bounds, kind="stable")]
            scored = next((rank for rank, each in enumerate(ranked) if each.is_scored), None)
            if scored == 0:
                return ranked[0]
            # A tree reads all rivals of the best whole score in one pass.
            self._read(ranked[: scored if scored and self._lookahead.takes_trees else 1], ranked)

    def _read(self, wanted: list[_Alternative], alternatives: list[_Alternative]) -> None:
        """Scores the wanted alternatives, and the others as far as they have the same tokens."""
        base, lookahead = tuple(self._output.tokens), self._lookahead
        if len(wanted) > 1 and lookahead.takes_trees:
            self._count(alternatives, lookahead.logits_over(base, [each.path for each in wanted]))
            return
        for each in wanted:
            prefixes = [each.path[:length] for length in range(each.read, len(each.path) + 1)]
            logits = lookahead.logits_along(base + each.path, len(prefixes))
            self._count(alternatives, zip(prefixes, logits, strict=True))

    def _count(
        self, alternatives: list[_Alternative], nodes: Iterable[tuple[Path, Logits]]
    ) -> None:
        """Adds the next token after each path to the scores of the alternatives that wait there."""
        waiting: dict[Path, list[_Alternative]] = defaultdict(list)

        def wait(some: list[_Alternative]) -> None:
            for each in some:
                if not each.is_scored:
                    waiting[each.path[: each.read]].append(each)

        wait(alternatives)
        for path, logits in nodes:
            if here := waiting.pop(path, None):
                wanted = [token for each in here for token in each.next_tokens]
                tokens = [*self._output.tokens, *path]
                logprobs = self._chooser.logprobs_of(wanted, self._output, tokens, logits)
                for each in here:
                    each.count_next(logprobs)
                wait(here)

    def _tokenize(self, state: SequenceState, text: bytes, is_end: bool) -> _Alternative | None:
        """The alternative with this text, unless the budget or the vocabulary rules it out."""
        output, state, path = self._output, state.fork(), list[int]()
        usual = iter(tokenize_after(text, output.context, output.vocabulary, self._encode)[0])
        while text:
            token = next(usual, None)
            if token is None or not state.fork().advance(token):
                usual, token = iter(()), self._longest_token(state, path, text)
            if token is None or ((spelling := self._spelling(token, path)) == text and not is_end):
                break
            if len(output.tokens) + len(path) + 1 == output.max_new_tokens:
                return _Alternative(tuple(path), [token])
            state.advance(token)
            path.append(token)
            text = text[len(spelling) :]
        if not is_end:
            last = [t for t in state.allowed_tokens() if self._spelling(t, path).startswith(text)]
        else:
            last = [
                t for t in output.vocabulary.eos_token_ids if not text and state.fork().advance(t)
            ]
        return _Alternative(tuple(path), last) if last else None

    def _longest_token(self, state: SequenceState, path: list[int], text: bytes) -> int | None:
        """The longest allowed token that begins the text, for where the tokenizer's will not do."""
        spellings = ((self._spelling(token, path), token) for token in state.allowed_tokens())
        fitting = (pair for pair in spellings if pair[0] and text.startswith(pair[0]))
        return max(fitting, default=(b"", None))[1]

    def _spelling(self, token: int, path: Iterable[int]) -> bytes:
        """The bytes that the grammar sees for a token after this path."""
        vocabulary = self._output.vocabulary
        opens = not has_text(vocabulary, self._output.tokens) and not has_text(vocabulary, path)
        return spelling_of(vocabulary, token, opens=opens) or b""
