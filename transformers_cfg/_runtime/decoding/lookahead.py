"""A stepper for one row that can also look ahead, along texts that the row may never take."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from transformers_cfg._runtime.choices.tree_reader import subtrees
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Path, Stepper, shared_length


class Lookahead(Stepper):
    """A wrapper of an engine's stepper. What was read ahead stays in the cache, with its logits.

    So if the row then takes those tokens, they cost no second pass. To go back, an engine that
    cannot cut its cache reads the prompt again.
    """

    max_rows = 1

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self.can_cut, self.takes_trees = stepper.can_cut, stepper.takes_trees
        self.pass_cost, self.shortest_draft = stepper.pass_cost, stepper.shortest_draft

    def start(self, outputs: Sequence[Output]) -> None:
        [self._output] = outputs
        self._row: Path = ()
        self._cached: Path | None = None  # the tokens after the prompt that the engine has
        self._logits: dict[int, Logits] = {}  # after so many of those

    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        self._row += tuple(tokens[0])
        return [np.array(self.logits_along(self._row, counts[0]))]

    def select(self, rows: Sequence[int]) -> None:
        raise NotImplementedError("there is only one row")

    def cut(self, counts: Sequence[int]) -> None:
        self._row = self._row[: len(self._row) - counts[0]]

    def logits_along(self, tokens: Path, count: int) -> list[Logits]:
        """The logits after each of the last `count` of these tokens, which follow the prompt."""
        lengths = range(len(tokens) + 1 - count, len(tokens) + 1)
        shared = self._shared_length(tokens)
        missing = [n for n in lengths if n > shared or n not in self._logits]
        if missing:
            self._logits = {n: self._logits[n] for n in range(lengths[0], missing[0])}
            self._read(tokens, min(shared, missing[0] - 1), missing[0])
        return [self._logits[n] for n in lengths]

    def logits_over(self, base: Path, paths: Sequence[Path]) -> Iterator[tuple[Path, Logits]]:
        """The logits after `base` and each prefix of the paths, from a tree-shaped mask."""
        if self._shared_length(base) < len(base):
            self.logits_along(base, 1)
        self._cut_to(len(base))
        for nodes in subtrees(sorted(paths)):
            yield from zip(nodes, self._stepper.read_tree(nodes), strict=True)

    def _read(self, tokens: Path, kept: int, first_wanted: int) -> None:
        """Makes the cache hold `tokens`, of which it may keep the first `kept`."""
        if kept < 0 or (kept < len(self._cached or ()) and not self.can_cut):
            self._stepper.start([self._output])
            self._cached, kept = (), 0
        self._cut_to(kept)
        [logits] = self._stepper.append([list(tokens[kept:])], [len(tokens) + 1 - first_wanted])
        self._cached = tokens
        self._logits.update(enumerate(logits.copy(), first_wanted))

    def _cut_to(self, length: int) -> None:
        assert self._cached is not None
        if len(self._cached) > length:
            self._stepper.cut([len(self._cached) - length])
            self._cached = self._cached[:length]

    def _shared_length(self, tokens: Path) -> int:
        """How many of these tokens the cache has; -1 if it does not even have the prompt."""
        if self._cached is None:
            return -1
        return shared_length(tokens, self._cached)
