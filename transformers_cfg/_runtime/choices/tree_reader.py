"""Runs the model over a tree of continuations of a prompt, and reads each shared prefix once."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise, takewhile

import numpy as np

from transformers_cfg._runtime.backend import Backend, Prompt, Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._runtime.scores import log_softmax
from transformers_cfg._runtime.stepper import Logits, Path, Stepper

from .catalogue import Catalogue

_TREE_NODES = 256  # in one pass, since each has logits as wide as the vocabulary
_FORKED_TOKENS = 16384  # in all rows together, since an engine may copy the prompt for each
_MOST_ROWS = 64


class TreeReader:
    """A model that reads one of `prompts` at a time, and then paths of the `catalogue`.

    What all prompts begin with is read only once, if the engine can cut its cache back to there.
    """

    def __init__(self, backend: Backend, prompts: Sequence[Prompt], catalogue: Catalogue) -> None:
        longest = max(len(prompt.ids) for prompt in prompts)
        room = backend.room_after(longest)
        most_tokens = catalogue.most_bytes + 1  # the first may be a space that the decoder strips
        self._depth = most_tokens if room is None else min(most_tokens, room - 1)  # and the end
        self._check_room(0)
        self._backend, self._length = backend, longest + self._depth + 1
        self._rows = max(2, min(_MOST_ROWS, len(catalogue.texts), _FORKED_TOKENS // self._length))
        self._shared = 0 if backend.has_encoder else _shared_length(prompts)
        self._stepper: Stepper | None = None
        self._extra = 0  # how many tokens the cache has after those that the stepper started with
        for prompt in prompts:
            if reason := backend.why_not_step(self._request(prompt)):
                raise ValueError(f"cannot score the choices: {reason}; use generate with beams")

    def read(self, prompt: Prompt) -> None:
        """Makes this the prompt that continuations follow."""
        kept = self._shared - 1  # so that each prompt has a token left to read, for its logits
        stepper, self._prompt = self._stepper, prompt
        if stepper and stepper.can_cut and kept > 0:
            stepper.cut([self._extra])
        else:
            self.close()
            kept = kept if kept > 0 else len(prompt.ids)
            request = self._request(Prompt(prompt.ids[:kept]))
            self._stepper = stepper = self._backend.stepper(request, self._rows)
            stepper.start(request.outputs)
        rest = prompt.ids[kept:]
        self._extra = len(rest)
        self._root = _logprobs(stepper.append([rest], [1])[0][0])
        self.width = len(self._root)  # the tokenizer may have more tokens
        self._is_at_prompt = True

    def after_prefixes(self, paths: Iterable[Path]) -> Iterator[tuple[Path, Logits]]:
        """Each prefix of the paths, with the log-probabilities of the token after it.

        A prefix comes after its own prefixes, and may come more than once.
        """
        ordered = sorted(paths)
        leaves = [a for a, b in pairwise([*ordered, None]) if a and (not b or b[: len(a)] != a)]
        self._check_room(max(map(len, leaves), default=0))
        yield (), self._root
        assert self._stepper
        if self._stepper.takes_trees:
            for nodes in subtrees(leaves):
                yield from zip(nodes, map(_logprobs, self._stepper.read_tree(nodes)), strict=True)
        else:
            for first in range(0, len(leaves), self._rows):
                yield from self._level_by_level(leaves[first : first + self._rows])

    def end_logprob(self, logprobs: Logits) -> float:
        """The log-probability that the text ends here, with any end token."""
        ends = [end for end in self._backend.vocabulary.eos_token_ids if end < len(logprobs)]
        return float(np.logaddexp.reduce(logprobs[ends]))

    def close(self) -> None:
        if self._stepper:
            self._stepper.close()
        self._stepper = None

    def _level_by_level(self, leaves: list[Path]) -> Iterator[tuple[Path, Logits]]:
        """A pass for each depth, with a forked row for each prefix of that length."""
        if not self._is_at_prompt:
            self.read(self._prompt)
        stepper, depth = self._stepper, max(map(len, leaves))
        assert stepper
        level: list[Path] = [()]
        for length in range(1, depth + 1):
            parents, level = level, sorted({p[:length] for p in leaves if len(p) >= length})
            stepper.select([parents.index(node[:-1]) for node in level])
            logits = stepper.append([[node[-1]] for node in level], [1] * len(level))
            yield from zip(level, (_logprobs(row[0]) for row in logits), strict=True)
        self._is_at_prompt = stepper.can_cut
        if stepper.can_cut:
            stepper.select([0])
            stepper.cut([depth])

    def _check_room(self, depth: int) -> None:
        if depth > self._depth:
            raise ValueError(
                "the prompt and the longest choice do not fit the model's context; shorten one "
                f"by at least {depth - self._depth} tokens"
            )

    def _request(self, prompt: Prompt) -> Request:
        """A request for free text after the prompt, with room for all that we may append."""
        limit, vocabulary = self._length - len(prompt.ids), self._backend.vocabulary
        output = Output(0, prompt, None, vocabulary, max_new_tokens=limit)
        return Request([output], Sampling.take_from({}), limit, only_scores=True)


def _logprobs(logits: Logits) -> Logits:
    if not np.isfinite(logits.max()):
        raise RuntimeError("the model's logits are not finite; load it with a wider floating type")
    return log_softmax(logits)


def _shared_length(prompts: Sequence[Prompt]) -> int:
    columns = zip(*(prompt.ids for prompt in prompts), strict=False)
    return sum(1 for _ in takewhile(lambda column: len(set(column)) == 1, columns))


def subtrees(leaves: list[Path]) -> Iterator[list[Path]]:
    """The prefixes of sorted paths, in parts that each have all their own prefixes."""
    nodes: dict[Path, None] = {}
    for leaf in leaves:
        if len(nodes) >= _TREE_NODES + len(leaf):  # a new part would read all of the leaf
            yield list(nodes)
            nodes = {}
        nodes |= dict.fromkeys(leaf[:length] for length in range(1, len(leaf) + 1))
    if nodes:
        yield list(nodes)
