"""The grammar expression, which every reader builds and the kernel compiles.

An expression is a graph. Nodes may be shared, also between grammars, and compare by identity; a
cycle must pass through a `Rule`. Graphs can be very deep, so nothing recurses over them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

from transformers_cfg._errors import Source

from . import ranges as _ranges


@dataclass(slots=True, eq=False, repr=False)
class Text:
    """Exactly this text. With a lone surrogate in it, which UTF-8 cannot write, it is nothing."""

    value: str


@dataclass(slots=True, eq=False, repr=False)
class Characters:
    """Any one of these code points, surrogates aside."""

    ranges: _ranges.Ranges


@dataclass(slots=True, eq=False, repr=False)
class Tokens:
    """One whole token: the one with this name, or any in these ranges of ids, or any other."""

    which: str | tuple[range, ...]
    negated: bool
    source: Source
    offset: int


@dataclass(slots=True, eq=False, repr=False)
class Sequence:
    parts: tuple[Expression, ...]


@dataclass(slots=True, eq=False, repr=False)
class Choice:
    parts: tuple[Expression, ...]


@dataclass(slots=True, eq=False, repr=False)
class Repeat:
    """Counts are never unrolled, so large ones cost nothing. `max` is None for no limit."""

    body: Expression
    min: int
    max: int | None


@dataclass(slots=True, eq=False, repr=False)
class Rule:
    """A name for an expression. A reader sets `body` once it is known, which allows cycles."""

    name: str
    body: Expression


@dataclass(slots=True, eq=False, repr=False)
class Intersection:
    """The sentences of both. Both must be regular, and have no `Tokens`."""

    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Difference:
    """The sentences of `left` that `right` lacks. Both must be regular, and have no `Tokens`."""

    left: Expression
    right: Expression


@dataclass(slots=True, eq=False, repr=False)
class Strings:
    """Any one of these strings. Unlike a `Choice` of `Text`s, it scales to millions."""

    values: tuple[str, ...]


@dataclass(slots=True, eq=False, repr=False)
class Span:
    """Any part of this text that is not empty."""

    text: str


@dataclass(slots=True, eq=False, repr=False)
class Tagged:
    """This text, with pairs of opening and closing tags around any of its parts.

    Tagged parts are not empty, and do not nest or overlap. No tag is empty.
    """

    text: str
    tags: tuple[tuple[str, str], ...]


Expression = (
    Text
    | Characters
    | Tokens
    | Sequence
    | Choice
    | Repeat
    | Rule
    | Intersection
    | Difference
    | Strings
    | Span
    | Tagged
)

EMPTY = Sequence(())
NOTHING = Choice(())
ANY_CHARACTER = Characters(_ranges.EVERYTHING)


def sequence(*parts: Expression) -> Expression:
    return parts[0] if len(parts) == 1 else Sequence(parts)


def choice(*parts: Expression) -> Expression:
    return parts[0] if len(parts) == 1 else Choice(parts)


def parts_of(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, (Sequence, Choice)):
        return node.parts
    if isinstance(node, (Repeat, Rule)):
        return (node.body,)
    if isinstance(node, (Intersection, Difference)):
        return (node.left, node.right)
    return ()


def walk(*roots: Expression) -> Iterator[Expression]:
    """Every node that the roots reach, once."""
    seen = set(roots)
    stack = list(dict.fromkeys(reversed(roots)))
    while stack:
        node = stack.pop()
        yield node
        for part in reversed(parts_of(node)):
            if part not in seen:
                seen.add(part)
                stack.append(part)
