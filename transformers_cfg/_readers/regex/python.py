"""Reads the patterns of Python's `re`, using the parser and the character classes of `re`."""

import re
import sys
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import WorkMeter

from ..guards import check_size, refusing_deep_nesting, too_deep
from . import spans, tree, unicode
from .builder import build
from .costs import charge_class, charge_pattern
from .placeholders import Placeholders
from .posix import POSIX_MEMBERS
from .properties import Properties, unknown_property
from .tree import AHEAD, BEHIND, CharClass, Node

# `re` has no public parser. tests/readers/test_private_names.py checks what is used of this one.
_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_DOT = CharClass(_ranges.complement(_ranges.of_characters("\n")))
_LAST_LINE_END = tree.look(AHEAD, tree.concat([tree.repetition(tree.literal(10), 0, 1), tree.END]))
_ALPHABETS = (re.ASCII | re.UNICODE).value
_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*(\\[1-9]|\(\?P=|\(\?\()")
_HUGE_COUNT = re.compile(r"[{,][0-9]{11}")

# Hints for the syntax of other dialects, by the text at the place of the error.
_HINTS = {
    **dict.fromkeys((r"\p", r"\P"), r"; a Unicode property is written as in \p{L} or \p{Greek}"),
    r"\z": r"; write \Z",
    "(?<": "; a named group is (?P<name>...)",
    "(?R": "; for recursion, write a GBNF or Lark grammar",
}


class PatternError(Exception):
    """A fault in a pattern. The caller gives it a place, since the pattern may be in a grammar."""

    def __init__(self, message: str, offset: int | None = None) -> None:
        super().__init__(message)
        self.offset = offset


def read_regex(source: Source, flags: int = 0) -> Expression:
    """Makes the expression for the texts that `re.fullmatch` accepts."""
    return PatternReader(WorkMeter(source.name)).expression(source, flags)


class PatternReader:
    """A reader of one or more patterns, which share their character classes and a work meter."""

    def __init__(self, meter: WorkMeter) -> None:
        self.meter = meter
        self.classes: dict[tuple[Any, ...], CharClass] = {}
        self.properties = Properties(meter)

    def expression(self, source: Source, flags: int = 0) -> Expression:
        """Reads a source that is one whole pattern."""
        try:
            with refusing_deep_nesting(source.name):
                return build(self.read(source, flags), self.meter)
        except PatternError as error:
            if error.offset is None:
                raise GrammarError(f"{source.name}: {error}") from None
            raise source.error(error.offset, str(error)) from None

    def read(self, source: Source, flags: int = 0) -> Node:
        """Makes the syntax tree of a pattern, or raises `PatternError`."""
        check_size(source)
        charge_pattern(self.meter, source.text, flags)
        _refuse_posix_classes(source.text)
        placeholders = Placeholders(source.text)
        try:
            parsed = _parser.parse(placeholders.text, flags)
        except re.error as error:
            at = placeholders.original_offset(error.pos or 0)
            found = source.text[at : at + 2]
            # `re` points past the bracket of a group. In (?(...), that bracket opens a condition.
            if source.text.endswith("(?", 0, at + 1) and not source.text.endswith("(?(", 0, at):
                found = "(" + found
            raise PatternError(
                placeholders.restored(error.msg) + _HINTS.get(found, ""), at
            ) from None
        except (OverflowError, ValueError) as error:  # `int` refuses thousands of digits
            if isinstance(error, OverflowError) or _HUGE_COUNT.search(source.text):
                most = _parser.MAXREPEAT - 1
                raise PatternError(f"a count is over the limit of {most:,}") from None
            raise PatternError(str(error)) from None
        self.escapes = placeholders.escapes
        self.source, self.verbose = source, bool(parsed.state.flags & re.VERBOSE)
        self.repetitions: list[Node | None] = []  # None for one that has a maximum
        return self.read_items(parsed, parsed.state.flags, 0)

    def unbounded_repetitions(self) -> list[tuple[range, Node]]:
        """Lists the last pattern's repetitions that have no maximum, with spans, inner first."""
        found = list(spans.repetitions(self.source.text, self.verbose))
        if len(found) != len(self.repetitions):  # the scanner does not follow (?x:...)
            return []
        return [(span, node) for span, node in zip(found, self.repetitions, strict=True) if node]

    def read_items(self, items: Any, flags: int, depth: int) -> Node:
        if depth > limits().nesting:
            raise too_deep(self.source.name)
        parts: list[Node] = []
        keeps_case = not flags & re.IGNORECASE.value
        for operation, value in items.data:
            kind = operation.name
            if kind == "LITERAL" and keeps_case and value not in self.escapes:
                parts.append(tree.literal(value))
            elif kind == "SUBPATTERN":
                _, on, off, body = value
                kept = flags & ~_ALPHABETS if on & _ALPHABETS else flags
                parts.append(self.read_items(body, (kept | on) & ~off, depth + 1))
            elif kind == "BRANCH":
                parts.append(tree.alternation([self.read_items(o, flags, depth) for o in value[1]]))
            elif kind.endswith("_REPEAT"):
                parts.append(_repeat(kind, self.read_items(value[2], flags, depth), *value[:2]))
                self.repetitions.append(parts[-1] if value[1] == _parser.MAXREPEAT else None)
            elif kind in ("ASSERT", "ASSERT_NOT"):
                body = self.read_items(value[1], flags, depth + 1)
                parts.append(tree.look(AHEAD if value[0] > 0 else BEHIND, body, kind != "ASSERT"))
            elif kind == "ATOMIC_GROUP":
                parts.append(tree.atomic(self.read_items(value, flags, depth + 1)))
            else:
                parts.append(self.read_leaf(kind, value, flags))
        return tree.concat(parts)

    def read_leaf(self, kind: str, value: Any, flags: int) -> Node:
        if kind in ("LITERAL", "NOT_LITERAL", "IN"):
            members = value if kind == "IN" else [(_parser.LITERAL, value)]
            if kind == "NOT_LITERAL":
                members.append((_parser.NEGATE, None))
            key = (tuple(self.member(operation.name, value) for operation, value in members), flags)
            if key not in self.classes:
                self.classes[key] = CharClass(self.read_class(*key))
            return self.classes[key]
        if kind == "ANY":
            return tree.ANY if flags & re.DOTALL.value else _DOT
        if kind == "AT":
            return _anchor(value.name, flags)
        if kind == "FAILURE":
            return tree.NOTHING
        place = _REFERENCE.search(self.source.text)
        raise PatternError(
            "a back-reference, or a condition on a group, is not regular; "
            "write out the alternatives, or use a GBNF or Lark grammar",
            place.start(1) if place else 0,
        )

    def member(self, kind: str, value: Any) -> tuple[str, Any]:
        """Returns a member of a class, with a Unicode property in place of its placeholder."""
        if kind == "LITERAL" and value in self.escapes:
            return "PROPERTY", self.escapes[value][0]
        if kind == "RANGE" and (ends := [self.escapes[e] for e in value if e in self.escapes]):
            raise PatternError(
                r"a Unicode property cannot end a range; write \- for a dash", ends[0][1]
            )
        return kind, value

    def read_property(self, escape: str) -> _ranges.Ranges:
        if (ranges := self.properties.read(escape)) is None:
            raise PatternError(unknown_property(escape), dict(self.escapes.values())[escape])
        return ranges

    def read_class(self, members: tuple[tuple[str, Any], ...], flags: int) -> _ranges.Ranges:
        listed: list[tuple[int, int]] = []
        written = ""
        named = (self.read_property(value) for kind, value in members if kind == "PROPERTY")
        members += tuple(("RANGE", each) for ranges in named for each in ranges)
        for kind, value in dict.fromkeys(members):
            if kind == "CATEGORY":
                letter = _CATEGORIES[value.name.rpartition("_")[2]]
                escape = "\\" + (letter.upper() if "NOT" in value.name else letter)
                listed += _category(escape, flags & re.ASCII)
                written += escape
            elif kind == "RANGE":
                listed.append(value)
                written += rf"\U{value[0]:08x}-\U{value[1]:08x}"
            elif kind == "LITERAL":
                listed.append((value, value))
                written += rf"\U{value:08x}"
        size, folds = len(listed), bool(flags & re.IGNORECASE)
        if folds:  # `re` visits each character of a range up to U+FFFF
            size += sum(max(min(v[1], 0xFFFF) - v[0], 0) for kind, v in members if kind == "RANGE")
        charge_class(self.meter, size, folds=folds)
        ranges = _ranges.union(listed)
        if folds:
            ranges = _ignoring_case(ranges, f"[{written}]", flags & re.ASCII)
        return _ranges.complement(ranges) if ("NEGATE", None) in members else ranges


def _refuse_posix_classes(pattern: str) -> None:
    """Refuses `[[:alpha:]]`, since no reading of it suits both `re` and the other engines."""
    for found in spans.posix_classes(pattern) if "[:" in pattern else ():
        if members := POSIX_MEMBERS.get(found["name"].lower()):
            hint = f"a class without {members}" if found["negated"] else members
            raise PatternError(
                f"Python's re has no POSIX classes; write {hint} for {found[0]}", found.start()
            )


def _repeat(kind: str, body: Node, least: int, most: int) -> Node:
    limit = None if most == _parser.MAXREPEAT else most
    if kind == "POSSESSIVE_REPEAT":  # `re` does not backtrack into earlier iterations
        return tree.atomic(tree.repetition(tree.atomic(body) if least > 1 else body, least, limit))
    return tree.repetition(body, least, limit, lazy=kind == "MIN_REPEAT")


@cache
def _anchor(name: str, flags: int) -> Node:
    if name.endswith("BOUNDARY"):
        boundary = tree.word_boundary(_category(r"\w", flags & re.ASCII), negated="NON" in name)
        if "NON" in name and not re.match(r"\B", ""):  # true before Python 3.14
            some_text = tree.alternation(tree.look(side, tree.ANY) for side in (AHEAD, BEHIND))
            return tree.concat([boundary, some_text])
        return boundary
    if flags & re.MULTILINE and not name.endswith("STRING"):
        return tree.look(BEHIND if name == "AT_BEGINNING" else AHEAD, _DOT, negated=True)
    return {"AT_END": _LAST_LINE_END, "AT_END_STRING": tree.END}.get(name, tree.START)


@cache
def _category(escape: str, flags: int) -> _ranges.Ranges:
    return unicode.matched_by(re.compile(escape + "+", flags))


@lru_cache(maxsize=1024)
def _ignoring_case(ranges: _ranges.Ranges, written: str, flags: int) -> _ranges.Ranges:
    matched = re.findall(written, unicode.cased_characters(), flags | re.IGNORECASE)
    caseless = _ranges.intersection(ranges, _ranges.complement(unicode.cased_ranges()))
    return _ranges.union(caseless + _ranges.of_characters(matched))
