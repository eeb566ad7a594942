"""The grammar expression, which every reader builds and the kernel compiles.

An expression is a graph. Nodes may be shared, also between grammars, and compare by identity; a
cycle must pass through a `Rule`. Graphs can be very deep, so nothing recurses over them.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from transformers_cfg._errors import Source

from . import ranges as _ranges


@dataclass(slots=True, eq=False, repr=False)
class Text:
    """A literal. It never matches if it has a lone surrogate, which UTF-8 cannot encode."""

    value: str


@dataclass(slots=True, eq=False, repr=False)
class Characters:
    """A character class, which matches any one of these code points except a surrogate."""

    ranges: _ranges.Ranges


@dataclass(slots=True, eq=False, repr=False)
class Tokens:
    """A token reference, by name or by ranges of ids. If negated, it matches any other token."""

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
    """A repetition, whose `max` is None for no limit. Counts are never unrolled."""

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
    """A set of literals. Unlike a `Choice` of `Text`s, it scales to millions."""

    values: tuple[str, ...]


@dataclass(slots=True, eq=False, repr=False)
class Span:
    """A node that matches any non-empty substring of this text."""

    text: str


@dataclass(slots=True, eq=False, repr=False)
class Tagged:
    """A node that matches this text, with opening and closing tags around any of its parts.

    Tagged parts are not empty, and do not nest or overlap. No tag is empty.
    """

    text: str
    tags: tuple[tuple[str, str], ...]


class Option(NamedTuple):
    """One way to fill a slot: `literal` or the slot's key, and then `rest`."""

    literal: str
    rest: Expression
    satisfies: tuple[int, ...] = ()  # the numbers of clauses


class Slot(NamedTuple):
    """The place of one member in an `Unordered`, such as a property of an object.

    A slot with a `key` is open: it holds any number of members, whose keys differ as JSON values.
    A key is one JSON value with no exponent in a numeral, unless its container has `is_python` or
    `delimiters`. It has no `Tokens`, and belongs to only one open slot.
    """

    options: tuple[Option, ...]
    key: Expression | None = None
    required: bool = False
    order: int = 0  # slots with a positive order are listed, and filled, in that order
    absence_satisfies: tuple[int, ...] = ()


@dataclass(slots=True, eq=False, repr=False)
class Unordered:
    """A container with from `min` to `max` members, which fill its slots in any order.

    Each of its clauses must be satisfied by a member or by an absence. Its opening, separator and
    closing are plain text or `Tokens`, and are not empty.
    """

    opening: Expression
    separator: Expression
    closing: Expression
    slots: tuple[Slot, ...]
    min: int = 0
    max: int | None = None
    clauses: int = 0
    # If false, an open slot's keys may repeat, and a member that satisfies a clause is its last.
    distinct: bool = True
    is_set: bool = False  # whether the keys are whole items, with no colon and value after them
    is_compared: bool = False  # whether it is an object inside an item of a set
    waiver: str = ""  # if set, an operator may let the keys repeat, and warns with this text
    is_python: bool = False  # whether keys may have Python's quotes, escapes and words too
    # If set, keys are bare text. They have no byte of these characters, and stand between two.
    delimiters: str = ""


@dataclass(slots=True, eq=False, repr=False)
class Indentation:
    """The blanks that indent a line of the innermost `Block`. Outside of any, it is empty."""


@dataclass(slots=True, eq=False, repr=False)
class Block:
    """Blanks that are wider than the current indentation, and `body` with their width as its own.

    With a `hang`, it begins within a line, so many columns after the current indentation. It then
    has at least one blank, and its indentation is the column after the last.
    """

    body: Expression
    hang: int = 0


@dataclass(slots=True, eq=False, repr=False)
class Document:
    """The scope of indentation, in which `body` begins with none. It cannot contain itself."""

    body: Expression
    unit: str = " "  # the blank that is one column wide
    tab_width: int = 0  # the columns of a tab, if tabs may stand among the spaces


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
    | Unordered
    | Indentation
    | Block
    | Document
)

IGNORED = "%ignore"  # the name of a rule for the text that a lexer ignores
MAY_END = "%end"  # the name of a rule that `may_end` makes

EMPTY = Sequence(())
NOTHING = Choice(())
ANY_CHARACTER = Characters(_ranges.EVERYTHING)


def sequence(*parts: Expression) -> Expression:
    return parts[0] if len(parts) == 1 else Sequence(parts)


def choice(*parts: Expression) -> Expression:
    return parts[0] if len(parts) == 1 else Choice(parts)


def may_end(reference: Tokens) -> Expression:
    """Marks a reference that ends the text if it names an end token. Others never match one."""
    return reference if reference.negated else Rule(MAY_END, reference)


def parts_of(node: Expression) -> tuple[Expression, ...]:
    if isinstance(node, (Sequence, Choice)):
        return node.parts
    if isinstance(node, (Repeat, Rule, Block, Document)):
        return (node.body,)
    if isinstance(node, (Intersection, Difference)):
        return (node.left, node.right)
    if isinstance(node, Unordered):
        parts = [node.opening, node.separator, node.closing]
        for slot in node.slots:
            parts += [slot.key] if slot.key else []
            parts += [option.rest for option in slot.options]
        return tuple(parts)
    return ()


def walk(*roots: Expression) -> Iterator[Expression]:
    """Yields each node that the roots reach, once."""
    seen = set(roots)
    stack = list(dict.fromkeys(reversed(roots)))
    while stack:
        node = stack.pop()
        yield node
        for part in reversed(parts_of(node)):
            if part not in seen:
                seen.add(part)
                stack.append(part)
