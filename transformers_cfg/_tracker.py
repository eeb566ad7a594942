"""Keeps one state for each row of a batch, from token ids alone.

Hosts reorder, duplicate and rewind rows and never say so. Each row is therefore matched by its
tokens to a row of the previous call, whose state it takes over and moves on by what is new.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

Ids = NDArray[np.integer]
S = TypeVar("S", bound="State")


class State(Protocol):
    def advance(self, token_id: int, /) -> bool:
        """False, and no change, for a token that is not allowed."""

    def fork(self: S) -> S: ...


@dataclass(slots=True)
class _Beam(Generic[S]):
    state: S
    read: int = 0  # tokens; fewer than the row has, once it holds one that was not allowed
    saved: tuple[S, int] | None = None  # `state` and `read` at the last rewind; never advanced

    def fork(self) -> _Beam[S]:
        return _Beam(self.state.fork(), self.read, self.saved)

    def read_on(self, tokens: Ids, end: int) -> None:
        for token in tokens[self.read : end].tolist():
            if not self.state.advance(token):
                break
            self.read += 1


class BeamTracker(Generic[S]):
    """`new_state(prompt)` starts a row. Rows come in `prompts` equal runs, one for each prompt.

    Without `prompt_length`, the first ids seen are the prompt, as are any later ids that neither a
    step nor a rewind could have led to.
    """

    def __init__(
        self, new_state: Callable[[int], S], prompts: int = 1, prompt_length: int | None = None
    ) -> None:
        self._new_state = new_state
        self._prompt_count = prompts
        self.reset(prompt_length)

    def reset(self, prompt_length: int | None = None) -> None:
        self._prompt_length = prompt_length
        self._prompts: Ids = np.empty((0, 0), np.int64)
        self._generated: Ids = self._prompts
        self._origins: list[int] = []  # equal for rows that may take over each other's state
        self._beams: list[_Beam[S]] = []

    @property
    def generated_length(self) -> int:
        return int(self._generated.shape[1])

    def follow(self, ids: Ids) -> list[S | None]:
        """The state of each row, or None for a row that holds a token that was not allowed."""
        try:
            width = self._prompts.shape[1]
            if not (_equal(ids[:, :width], self._prompts) and self._move(ids[:, width:])):
                self._begin(ids)
        except BaseException:
            self._restart_beams()  # some rows have moved and others not
            raise
        length = self.generated_length
        return [beam.state if beam.read == length else None for beam in self._beams]

    def _begin(self, ids: Ids) -> None:
        rows, length = ids.shape
        width = length if self._prompt_length is None else self._prompt_length
        if width > length:
            raise ValueError(f"prompt_length is {width}, but the input has only {length} tokens")
        if rows % self._prompt_count:
            raise ValueError(
                f"there are {self._prompt_count} grammars, but {rows} rows; give one grammar for "
                "each prompt, or a single grammar for all"
            )
        self._prompts = ids[:, :width].copy()
        first_rows: dict[tuple[int, bytes], int] = {}
        self._origins = [
            first_rows.setdefault((self._prompt_of(row), prompt.tobytes()), row)
            for row, prompt in enumerate(self._prompts)
        ]
        self._restart_beams()
        self._move(ids[:, width:])

    def _restart_beams(self) -> None:
        self._generated = self._prompts[:, :0]
        self._beams = []

    def _prompt_of(self, row: int) -> int:
        return row * self._prompt_count // len(self._prompts)

    def _move(self, generated: Ids) -> bool:
        """Brings the beams to these tokens. False if they must belong to a new prompt."""
        rows, length = generated.shape
        if not self._beams:
            self._beams = [_Beam(self._new_state(self._prompt_of(row))) for row in range(rows)]
        guessing = self._prompt_length is None
        is_step = length == self.generated_length + 1

        if is_step and _equal(generated[:, :-1], self._generated):
            shared = [length - 1] * rows
        else:
            parents, shared = self._find_parents(generated)
            if guessing and min(shared) < length - 1:
                return False
            heirs = {parent: row for row, parent in enumerate(parents)}
            heirs.update((row, row) for row, parent in enumerate(parents) if row == parent)
            self._beams = [
                self._beams[parent] if heirs[parent] == row else self._beams[parent].fork()
                for row, parent in enumerate(parents)
            ]

        self._generated = generated.copy()
        for row, beam in enumerate(self._beams):
            if beam.read > shared[row]:
                self._rewind(row, shared[row])
            if beam.read == shared[row]:
                beam.read_on(generated[row], length)
                # After a rewind a host takes a token that we allowed.
                if guessing and not is_step and beam.read < length:
                    return False
        return True

    def _find_parents(self, generated: Ids) -> tuple[list[int], list[int]]:
        """For each row, the previous row that shares the most tokens with it, and how many."""
        known = min(generated.shape[1], self.generated_length)
        old, new = self._generated[:, :known], generated[:, :known]
        keys = [(origin, row.tobytes()) for origin, row in zip(self._origins, old, strict=True)]
        rows_by_key = {key: row for row, key in enumerate(keys)}
        parents, shared = [], []
        for row, origin in enumerate(self._origins):
            key = origin, new[row].tobytes()
            parent, count = row if keys[row] == key else rows_by_key.get(key), known
            if parent is None:
                kin = [row, *(other for other, o in enumerate(self._origins) if o == origin)]
                counts = (old[kin] != new[row]).argmax(axis=1)
                parent, count = kin[counts.argmax()], int(counts.max())
            parents.append(parent)
            shared.append(count)
        return parents, shared

    def _rewind(self, row: int, length: int) -> None:
        """States only go forward. Drafts rewind to ever later places, so the replay stays short."""
        beam = self._beams[row]
        if beam.saved and beam.saved[1] <= length:
            beam.state, beam.read = beam.saved[0].fork(), beam.saved[1]
        else:
            beam.state, beam.read = self._new_state(self._prompt_of(row)), 0
        beam.read_on(self._generated[row], length)
        beam.saved = beam.state.fork(), beam.read


def _equal(a: Ids, b: Ids) -> bool:
    # Several times quicker than `np.array_equal` on rows of a usual length.
    return a.shape == b.shape and a.tobytes() == b.tobytes()
