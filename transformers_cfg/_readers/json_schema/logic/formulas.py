"""Formulas: conditions on shapes (`shapes.Local`), joined by and, or and not.

Formulas compare by identity, and each has at most one negation. A schema therefore gives rise to
finitely many of them, which is why the algebra terminates on recursive schemas.
"""

from __future__ import annotations

from collections.abc import Callable, Container

from transformers_cfg._limits import limits, over_limit

from ..report import Place


class Formula:
    __slots__ = ("_negation",)
    _negation: Formula

    def __invert__(self) -> Formula:
        if not hasattr(self, "_negation"):
            self._negation = Not(self)
        return self._negation


class Not(Formula):
    __slots__ = ()

    def __init__(self, part: Formula) -> None:
        self._negation = part


class Combination(Formula):
    __slots__ = ("parts",)

    def __init__(self, *parts: Formula) -> None:
        self.parts = parts


class AllOf(Combination):
    __slots__ = ()


class AnyOf(Combination):
    __slots__ = ()


class OneOf(Combination):
    __slots__ = ()


class Conditional(Combination):
    """A formula whose three parts are `if`, `then` and `else`."""

    __slots__ = ("tests_format",)

    def __init__(self, *parts: Formula, tests_format: bool = False) -> None:
        self.parts = parts
        self.tests_format = tests_format


class Subschema(Formula):
    """A formula that is read on first use, which allows cycles and skips unused definitions."""

    __slots__ = ("_formula", "_read", "place")

    def __init__(self, read: Callable[[], Formula], place: Place) -> None:
        self._read = read
        self._formula: Formula | None = None
        self.place = place

    def formula(self) -> Formula:
        if self._formula is None:
            self._formula = self._read()
        return self._formula

    def close(self) -> None:
        """Lets go of its reader and its formula. It cannot be used after that."""
        del self._read, self._formula


TRUE = AllOf()
FALSE = ~TRUE

# This stands for a keyword that is not enforced. Both it and its negation are true.
UNKNOWN = AllOf()
UNKNOWN._negation = UNKNOWN

# A conjunction of formulas about one value. Unlike an `AllOf`, it compares by content.
Schema = tuple[Formula, ...]


def both(a: Schema, b: Schema) -> Schema:
    known: Container[Formula] = a
    if len(a) + len(b) > 16:
        # Every use of a conjunction takes time in proportion to its length, and no caller charges
        # for that. So the length itself is limited.
        if 400 * (len(a) + len(b)) > limits().expansion:
            raise over_limit("expansion", "the schema puts too many conditions on one value")
        known = set(a)
    return a + tuple([part for part in b if part is not TRUE and part not in known])
