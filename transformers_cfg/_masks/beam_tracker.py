"""Keeps one state for each row of a batch, from token ids alone.

Hosts reorder, duplicate and rewind rows and never say so. Each row is therefore matched by its
tokens to a row of the previous call, whose state it takes over and moves on by what is new.
Rows are compared as blocks of bytes, so the work in Python does not grow with their length.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from .sequence import SequenceState

Ids = NDArray[np.integer]


@dataclass(slots=True)
class _Beam:
    state: SequenceState
    read: int = 0  # tokens; fewer than the row has, once it holds one that was not allowed
    saved: tuple[SequenceState, int] | None = None  # a copy of the two, from the last rewind

    def fork(self) -> _Beam:
        return _Beam(self.state.fork(), self.read, self.saved)


class BeamTracker:
    """The state of each row of a batch, which follows rows that are reordered or rewound.

    `new_state(prompt)` starts a row. Rows come in `prompts` equal runs, one for each prompt.
    Unless `reset` gives a `prompt_length`, the first ids seen are the prompt, as are any later ids
    that neither a step nor a rewind could have led to.
    """

    def __init__(self, new_state: Callable[[int], SequenceState], prompts: int) -> None:
        self._new_state = new_state
        self._prompt_count = prompts
        self.reset()

    def reset(self, prompt_length: int | None = None) -> None:
        self.prompt_length = prompt_length
        self.forced_token: int | None = None  # no state sees it, where it opens the output
        self.began = False  # whether the last ids had new prompts
        self._width = 0  # of the prompts
        self._prompts = b""
        # For each row, the first row with its prompt. Rows of one origin may share their states.
        self._origins: list[int] = []
        self._origin_of: dict[tuple[int, bytes], int] = {}
        self.length = 0  # of the output
        self._generated = b""
        self.drop_states()

    def drop_states(self) -> None:
        """Forgets all states, so that the next call reads each row's whole output again."""
        self._beams: list[_Beam] = []

    def follow(self, ids: Ids) -> list[SequenceState | None]:
        """The state of each row, or None for a row that holds a token that was not allowed."""
        if ids.itemsize != 8:
            ids = ids.astype(np.int64)
        try:
            self.began = not (self._step(ids) or self._move(ids))
            if self.began:
                self._begin(ids)
        except BaseException:
            self.reset(self.prompt_length)  # some rows have moved and others not
            raise
        length = self.length
        return [beam.state if beam.read == length else None for beam in self._beams]

    def _step(self, ids: Ids) -> bool:
        """Follows the usual call, in which each row has stayed in its place and gained a token."""
        width, length = self._width, self.length
        if (
            ids.shape != (len(self._beams), width + length + 1)
            or ids[:, width:-1].tobytes() != self._generated
            or ids[:, :width].tobytes() != self._prompts
            or (length == 0 and self.forced_token is not None)
        ):
            return False
        for beam, token in zip(self._beams, ids[:, -1].tolist(), strict=True):
            if beam.read == length and beam.state.advance(token):
                beam.read += 1
        self._generated, self.length = ids[:, width:].tobytes(), length + 1
        return True

    def _begin(self, ids: Ids) -> None:
        rows, length = ids.shape
        width = length if self.prompt_length is None else self.prompt_length
        if width > length:
            raise ValueError(f"prompt_length is {width}, but the input has only {length} tokens")
        if rows % self._prompt_count:
            raise ValueError(
                f"there are {self._prompt_count} grammars, but {rows} rows; give one grammar for "
                "each prompt, or a single grammar for all"
            )
        self._width, self._prompts = width, ids[:, :width].tobytes()
        self._origin_of = {}
        self._origins = [
            self._origin_of.setdefault(key, row) for row, key in enumerate(self._prompt_keys(ids))
        ]
        self._start_rows(ids[:, width:])

    def _start_rows(self, generated: Ids) -> None:
        rows, self.length = generated.shape
        self._generated = generated.tobytes()
        self._beams = [_Beam(self._new_state(self.prompt_of(row, rows))) for row in range(rows)]
        for beam, tokens in zip(self._beams, generated, strict=True):
            self._read(beam, tokens)

    def _move(self, ids: Ids) -> bool:
        """Follows rows that were reordered or rewound. False if they must have new prompts."""
        origins = self._find_origins(ids)
        if origins is None:
            return False
        generated = ids[:, self._width :]
        rows, length = generated.shape
        guessing = self.prompt_length is None
        parents, shared = self._find_parents(generated, origins)
        if guessing and min(shared) < length - 1:
            return False
        if not self._beams or length == 0 < self.length:
            self._start_rows(generated)
        else:
            # One row takes over each parent's state, and the others fork it.
            owners = {parent: row for row, parent in enumerate(parents)}
            owners.update((row, row) for row, parent in enumerate(parents) if row == parent)
            self._beams = [
                self._beams[parent] if owners[parent] == row else self._beams[parent].fork()
                for row, parent in enumerate(parents)
            ]
            for row, beam in enumerate(self._beams):
                if beam.read > shared[row]:
                    self._rewind(beam, generated[row, : shared[row]], self.prompt_of(row, rows))
                if beam.read == shared[row]:
                    self._read(beam, generated[row])
            # After a rewind a host takes a token that we allowed, in some row at least.
            if guessing and length <= self.length and self._all_refuse(shared, length):
                return False
            self._generated, self.length = generated.tobytes(), length
        if origins is not self._origins:
            self._origins, self._prompts = origins, ids[:, : self._width].tobytes()
        return True

    def _all_refuse(self, shared: list[int], length: int) -> bool:
        return min(shared) < length and all(beam.read < length for beam in self._beams)

    def _find_origins(self, ids: Ids) -> list[int] | None:
        """For each row, the first earlier row with its prompt; or None if some prompt is new."""
        if not self._origins or ids.shape[1] < self._width or len(ids) % self._prompt_count:
            return None
        if len(ids) == len(self._origins) and ids[:, : self._width].tobytes() == self._prompts:
            return self._origins
        origins = [self._origin_of.get(key, -1) for key in self._prompt_keys(ids)]
        return origins if set(origins) <= set(self._origins) else None

    def _find_parents(self, generated: Ids, origins: list[int]) -> tuple[list[int], list[int]]:
        """For each row, the previous row that shares the most tokens with it, and how many."""
        known = min(generated.shape[1], self.length)
        previous = np.frombuffer(self._generated, np.int64)
        previous = previous.reshape(len(self._origins), self.length)
        old, new = previous[:, :known], generated[:, :known]
        keys = [(origin, row.tobytes()) for origin, row in zip(self._origins, old, strict=True)]
        rows_by_key = {key: row for row, key in enumerate(keys)}
        parents, shared = [], []
        for row, origin in enumerate(origins):
            key = origin, new[row].tobytes()
            parent, count = row if keys[row : row + 1] == [key] else rows_by_key.get(key), known
            if parent is None:
                kin = [other for other, o in enumerate(self._origins) if o == origin]
                counts = (old[kin] != new[row]).argmax(axis=1)
                parent, count = kin[counts.argmax()], int(counts.max())
            parents.append(parent)
            shared.append(count)
        return parents, shared

    def _rewind(self, beam: _Beam, kept: Ids, prompt: int) -> None:
        """Takes a beam back to the `kept` tokens, by replaying them from its last saved state.

        A user's constraint cannot roll back. Drafts rewind to ever later places, so the replay is
        short.
        """
        if beam.saved and beam.saved[1] <= len(kept):
            beam.state, beam.read = beam.saved[0].fork(), beam.saved[1]
        else:
            beam.state, beam.read = self._new_state(prompt), 0
        self._read(beam, kept)
        beam.saved = beam.state.fork(), beam.read

    def _read(self, beam: _Beam, tokens: Ids) -> None:
        for token in tokens[beam.read :].tolist():
            is_forced = beam.read == 0 and token == self.forced_token
            if not (is_forced or beam.state.advance(token)):
                break
            beam.read += 1

    def _prompt_keys(self, ids: Ids) -> list[tuple[int, bytes]]:
        prompts = enumerate(ids[:, : self._width])
        return [(self.prompt_of(row, len(ids)), prompt.tobytes()) for row, prompt in prompts]

    def prompt_of(self, row: int, rows: int) -> int:
        return row * self._prompt_count // rows
