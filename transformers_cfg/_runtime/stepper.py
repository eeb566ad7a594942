"""The stepping interface: the few operations on an engine's cache that the decoding loops need."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from itertools import takewhile
from operator import eq
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from .outputs import Output

Logits = NDArray[np.float32]
Path = tuple[int, ...]  # tokens that continue a row

# Rough values for `Stepper.pass_cost`.
CPU_PASS_COST = 16
GPU_PASS_COST = 256


class EngineSettings:
    """What an engine adds to the choice of a token. By default, it adds nothing."""

    width: int  # of the model's logits
    has_cutoffs = False  # whether `cut_off` does anything

    def penalize(self, output: Output, tokens: Sequence[int], scores: Logits) -> Logits:
        """The scores for the token after `tokens`, with the options that come before the mask."""
        return scores

    def cut_off(self, output: Output, tokens: Sequence[int], scores: Logits) -> Logits:
        """The same for the options after the mask, which drop unlikely scores, as min-p does."""
        return scores

    def should_stop(self, output: Output, tokens: Sequence[int]) -> bool:
        """Whether one of the engine's own options ends a text after these tokens."""
        return False

    def draw_seed(self) -> int | None:
        """A seed from the engine's global generator, if it has one, for a call that gave none."""
        return None


class Stepper(EngineSettings, ABC):
    """A model with a cache of rows, for one call of `generate`. A row is one sequence of tokens."""

    max_rows: int | None = None  # at one time, but a search always gets the rows it asked for
    can_cut = True
    takes_trees = False  # whether it has `read_tree`
    is_ragged = True  # whether the rows of one pass may take different numbers of tokens
    is_padded = False  # whether each row then costs as much as the longest
    pass_cost = CPU_PASS_COST  # the fixed cost of a forward pass, in the time that a token adds
    shortest_draft = 1  # more where a pass of a few tokens is no faster than a pass for each

    @abstractmethod
    def start(self, outputs: Sequence[Output]) -> None:
        """Replaces all rows with one for each output's prompt.

        The next call is `append`, so the prompts can be read in the same forward pass.
        """

    @abstractmethod
    def append(self, tokens: Sequence[list[int]], counts: Sequence[int]) -> Sequence[Logits]:
        """Appends tokens to each row, and returns the model's logits after its last `count` ones.

        A row's array has the shape (count, any width), and is only read until the next `append`.
        Each row takes at least one token, and its count is from 0 to that number. In the first
        call after `start`, the last token of the prompt counts as one of them.
        """

    @abstractmethod
    def select(self, rows: Sequence[int]) -> None:
        """Makes row `i` a copy of the present row `rows[i]`. This forks, reorders and drops."""

    def cut(self, counts: Sequence[int]) -> None:
        """Removes the last `count` tokens of each row. None of them is from the prompt."""
        raise NotImplementedError

    def read_tree(self, paths: Sequence[Path]) -> Logits:
        """The logits after each continuation of the only row, from one pass. The row is unchanged.

        Every prefix of a path is among the paths before it.
        """
        raise NotImplementedError

    def close(self) -> None:
        """Frees the cache."""


def shared_length(one: Sequence[int], other: Sequence[int]) -> int:
    """The length of the prefix that two sequences have in common."""
    return sum(takewhile(bool, map(eq, one, other)))
