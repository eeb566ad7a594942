"""Reads the patterns of Python's `re`, with its own parser and its own idea of each character."""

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
from . import tree, unicode
from .builder import build
from .costs import copying_cost, reading_cost
from .tree import AHEAD, BEHIND, Node, OneOf

_parser = import_module("re._parser" if sys.version_info >= (3, 11) else "sre_parse")

_DOT = OneOf(_ranges.complement(_ranges.of_characters("\n")))
_LAST_LINE_END = tree.look(AHEAD, tree.concat([tree.loop(tree.literal(10), 0, 1), tree.END]))
_ALPHABETS = (re.ASCII | re.UNICODE).value
_CATEGORIES = {"DIGIT": "d", "SPACE": "s", "WORD": "w"}
_LARGE_PATTERNS = "has too much in its patterns"
_LARGE_CLASSES = "has too many large classes"
_REFERENCE = re.compile(r"(?<!\\)(?:\\\\)*(\\[1-9]|\(\?P=|\(\?\()")

# What to write for the syntax of other dialects, by how `re` complains of it.
_CURES = {
    r"bad escape \p": r"; Python has no \p{...}, so write a class such as [^\W\d_] for letters",
    r"bad escape \z": r"; write \Z",
    "unknown extension ?<": "; a named group is (?P<name>...)",
    "unknown extension ?R": "; for recursion, write a GBNF or Lark grammar",
}


def read_regex(source: Source, flags: int = 0) -> Expression:
    """The texts that `re.fullmatch` accepts."""
    with refusing_deep_nesting(source.name):
        budget = WorkMeter(source.name)
        return build(PatternReader(budget).read(source, flags), budget)


class PatternReader:
    """The patterns that one reader reads share their classes, and one budget."""

    def __init__(self, budget: WorkMeter) -> None:
        self.budget = budget
        self.classes: dict[tuple[Any, ...], OneOf] = {}

    def read(self, source: Source, flags: int = 0) -> Node:
        check_size(source)
        self.pay_for(source.text, flags)
        self.source = source
        try:
            parsed = _parser.parse(source.text, flags)
        except re.error as error:
            hint = next((_CURES[key] for key in _CURES if error.msg.startswith(key)), "")
            raise source.error(error.pos or 0, error.msg + hint) from None
        except (OverflowError, ValueError) as error:
            is_count = isinstance(error, OverflowError) or "digits" in str(error)
            fault = f"a count is over the limit of {_parser.MAXREPEAT - 1:,}" if is_count else error
            raise GrammarError(f"{source.name}: {fault}") from None
        return self.read_items(parsed, parsed.state.flags, 0)

    def pay_for(self, pattern: str, flags: int = 0) -> None:
        self.budget.spend(reading_cost(pattern), _LARGE_PATTERNS)
        self.budget.spend(copying_cost(pattern, flags), _LARGE_PATTERNS)

    def read_items(self, items: Any, flags: int, depth: int) -> Node:
        if depth > limits().nesting:
            raise too_deep(self.source.name)
        parts: list[Node] = []
        keeps_case = not flags & re.IGNORECASE.value
        for operation, value in items.data:
            kind = operation.name
            if kind == "LITERAL" and keeps_case:
                parts.append(tree.literal(value))
            elif kind == "SUBPATTERN":
                _, on, off, body = value
                kept = flags & ~_ALPHABETS if on & _ALPHABETS else flags
                parts.append(self.read_items(body, (kept | on) & ~off, depth + 1))
            elif kind == "BRANCH":
                parts.append(tree.either([self.read_items(o, flags, depth) for o in value[1]]))
            elif kind.endswith("_REPEAT"):
                parts.append(_repeat(kind, self.read_items(value[2], flags, depth), *value[:2]))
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
            key = (tuple((operation.name, value) for operation, value in members), flags)
            if key not in self.classes:
                self.classes[key] = OneOf(self.read_class(*key))
            return self.classes[key]
        if kind == "ANY":
            return tree.ANY if flags & re.DOTALL.value else _DOT
        if kind == "AT":
            return _anchor(value.name, flags)
        if kind == "FAILURE":
            return tree.NOTHING
        place = _REFERENCE.search(self.source.text)
        raise self.source.error(
            place.start(1) if place else 0,
            "a back-reference, or a condition on a group, is not regular; "
            "write out the alternatives, or use a GBNF or Lark grammar",
        )

    def read_class(self, members: tuple[tuple[str, Any], ...], flags: int) -> _ranges.Ranges:
        listed: list[tuple[int, int]] = []
        written = ""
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
        self.budget.spend(1 + len(listed) / 8, _LARGE_CLASSES)
        ranges = _ranges.union(listed)
        if flags & re.IGNORECASE:
            # `re` visits each character of a range when it ignores case.
            spans = (min(value[1], 0xFFFF) - value[0] for kind, value in members if kind == "RANGE")
            visits = sum(max(span, 0) for span in spans)
            self.budget.spend(30 + len(members) + visits / 6, _LARGE_CLASSES)
            ranges = _ignoring_case(ranges, f"[{written}]", flags & re.ASCII)
        return _ranges.complement(ranges) if ("NEGATE", None) in members else ranges


def _repeat(kind: str, body: Node, least: int, most: int) -> Node:
    limit = None if most == _parser.MAXREPEAT else most
    if kind == "POSSESSIVE_REPEAT":  # `re` never goes back into an earlier round either
        return tree.atomic(tree.loop(tree.atomic(body) if least > 1 else body, least, limit))
    return tree.loop(body, least, limit, lazy=kind == "MIN_REPEAT")


@cache
def _anchor(name: str, flags: int) -> Node:
    if name.endswith("BOUNDARY"):
        boundary = tree.word_boundary(_category(r"\w", flags & re.ASCII), negated="NON" in name)
        if "NON" in name and not re.match(r"\B", ""):  # true before Python 3.14
            some_text = tree.either(tree.look(side, tree.ANY) for side in (AHEAD, BEHIND))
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
