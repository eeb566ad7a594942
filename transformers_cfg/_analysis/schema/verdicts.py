"""What is known about a value under a schema, when the value may be unfinished."""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple

from transformers_cfg._readers.json_schema.report import Place

from .instance import Value


class Fault(NamedTuple):
    """A keyword that a value fails, with the message and the range of text to blame."""

    keyword: Place
    message: str
    first: int  # the positions in the text between which a grammar would notice it
    last: int
    causes: tuple[Fault, ...] = ()  # the faults of its branches

    def rank(self, caret: int) -> tuple[int, int]:
        """Returns a sort key: faults before the caret, the narrowest around it, then later ones."""
        if self.last < caret:
            return 0, self.last
        return (1, self.last - self.first) if self.first <= caret else (2, self.first)


class Verdict(NamedTuple):
    """The result of validating a value. With a fault, the grammar rejects every continuation."""

    fault: Fault | None = None
    fails: bool = False  # all validators reject it too, which they need not for a format
    is_final: bool = True  # neither more text, nor a keyword that was skipped, could add a fault
    evaluated: frozenset[int] = frozenset()  # the items or members that may count as evaluated

    @property
    def holds(self) -> bool:
        return self.is_final and not self.fault

    @property
    def is_disputed(self) -> bool:
        """Whether the value is valid for some validators and invalid for others."""
        return self.is_final and bool(self.fault) and not self.fails


HOLDS, UNDECIDED = Verdict(), Verdict(is_final=False)


def fault_in(keyword: Place, value: Value, predicate: str, cause: Fault | None = None) -> Fault:
    """Returns the fault of a whole value, whose message has the value as its subject."""
    return Fault(
        keyword, f"{value} {predicate}", value.start, value.last, (cause,) if cause else ()
    )


def all_of(verdicts: Iterable[Verdict], caret: int) -> Verdict:
    parts = list(verdicts)
    faults = (part.fault for part in parts if part.fault)
    return Verdict(
        min(faults, key=lambda fault: fault.rank(caret), default=None),
        any(part.fails for part in parts),
        all(part.is_final for part in parts),
        evaluated_by(parts),
    )


def evaluated_by(verdicts: Iterable[Verdict]) -> frozenset[int]:
    return frozenset().union(*(verdict.evaluated for verdict in verdicts))
