"""Reads the patterns of ECMA-262, which JSON Schema uses.

The meanings are those of Unicode mode. What that mode refuses and Annex B allows, such as `\\-` or
a lone `]`, is read as Annex B reads it, since real schemas are full of it. The exceptions are
`[[:alpha:]]` and `\\pL`, which mean what they mean to the validators of pydantic and Go.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from transformers_cfg._errors import GrammarError, Source, did_you_mean
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import WorkMeter

from ..guards import check_size, refusing_deep_nesting, too_deep
from . import tree, unicode
from .builder import build
from .costs import charge_class, charge_pattern
from .posix import POSIX, POSIX_MEMBERS, posix_class
from .properties import PROPERTY, Properties, unknown_property
from .tree import AHEAD, BEHIND, CharClass, Node

_NAME = "the pattern"

_WORD = _ranges.union([(48, 57), (65, 90), (95, 95), (97, 122)])
_LINE_ENDS = _ranges.of_characters("\n\r\u2028\u2029")
_SPACES = _ranges.of_characters("\t\v\f \xa0\u1680\u202f\u205f\u3000\ufeff")
_CLASSES = {
    "d": ((48, 57),),
    "w": _WORD,
    "s": _ranges.union([*_SPACES, *_LINE_ENDS, (0x2000, 0x200A)]),
}
_CLASSES |= {name.upper(): _ranges.complement(ranges) for name, ranges in _CLASSES.items()}
_DOT = CharClass(_ranges.complement(_LINE_ENDS))
_CONTROLS = {"b": 8, "t": 9, "n": 10, "v": 11, "f": 12, "r": 13}
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}

# \A, \Z and \z are not ECMA's, but whoever writes them means the anchors and not the letters.
_ASSERTIONS = {
    "b": tree.word_boundary(_WORD, negated=False),
    "B": tree.word_boundary(_WORD, negated=True),
    "A": tree.START,
    "Z": tree.END,
    "z": tree.END,
}

_COUNT = re.compile(r"\{([0-9]+)(,([0-9]*))?\}")
_GROUP = re.compile(
    r"\?(?:(?P<look><?[=!])|P?<[^\s<>()]+>|(?P<on>[ims]*)(?:-(?P<off>[ims]*))?:|(?P<all>[ims]+)\))"
)
_ESCAPE = re.compile(
    r"u(?P<high>[dD][89abAB][0-9a-fA-F]{2})\\u(?P<low>[dD][c-fC-F][0-9a-fA-F]{2})"
    r"|(?P<hex>x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|u\{[0-9a-fA-F]+\})"
    r"|(?P<octal>[0-3][0-7]{0,2}|[4-7][0-7]?)"
    r"|c(?P<control>[a-zA-Z])"
    rf"|(?P<property>{PROPERTY})"
    r"|.",
    re.DOTALL,
)
_BACK_REFERENCE = re.compile(r"[1-9]|k<")


def read_ecma_search(pattern: str, meter: WorkMeter) -> Expression:
    """Makes the expression for the texts that contain a match. The expression has no `Rule`."""
    check_size(Source(pattern, _NAME))
    with refusing_deep_nesting(_NAME):
        return build(_Parser(pattern, meter).parse(), meter, search=True, rules=False)


@dataclass(slots=True)
class _Group:
    offset: int
    flags: str
    wrap: Callable[[Node], Node] | None = None
    options: list[Node] = field(default_factory=list)
    items: list[Node] = field(default_factory=list)  # of the alternative that is being read

    def close(self) -> Node:
        body = tree.alternation([*self.options, tree.concat(self.items)])
        return self.wrap(body) if self.wrap else body


class _Parser:
    def __init__(self, text: str, meter: WorkMeter) -> None:
        self.text = text
        self.offset = 0
        self.meter = meter
        self.folded: dict[_ranges.Ranges, _ranges.Ranges] = {}
        self.properties = Properties(meter)
        charge_pattern(meter, text)

    def parse(self) -> Node:
        text, group = self.text, _Group(0, "")
        outer: list[_Group] = []
        repeatable = False
        while (start := self.offset) < len(text):
            first = text[start]
            self.offset += 1
            if first in "*+?{" and (counts := self.read_counts(start)):
                if not repeatable:
                    raise self.error(start, f"there is nothing for {first} to repeat")
                group.items[-1] = tree.repetition(group.items[-1], *counts)
                self.skip("?")  # lazy or not, the same texts have a match
                repeatable = False
                continue
            repeatable = first not in "|("
            if first == "|":
                group.options.append(tree.concat(group.items))
                group.items = []
            elif first == "(":
                if inner := self.open_group(group):
                    outer.append(group)
                    group = inner
                if len(outer) > limits().nesting:
                    raise too_deep(_NAME)
            elif first == ")":
                if not outer:
                    raise self.error(start, "this ) closes nothing")
                outer[-1].items.append(group.close())
                group = outer.pop()
            else:
                group.items.append(self.read_item(first, group.flags))
        if outer:
            raise self.error(group.offset, "this ( is never closed")
        return group.close()

    def read_counts(self, start: int) -> tuple[int, int | None] | None:
        if self.text[start] != "{":
            return _OPERATORS[self.text[start]]
        if not (match := _COUNT.match(self.text, start)):
            return None
        self.offset = match.end()
        if len(match[0]) > 100:
            raise self.error(start, "this count is too large")
        least = int(match[1])
        most = int(match[3]) if match[3] else None if match[2] else least
        if most is not None and most < least:
            raise self.error(start, "this count's maximum is below its minimum")
        return least, most

    def open_group(self, outer: _Group) -> _Group | None:
        """Reads the start of a group. Flags such as `(?i)` change `outer`, and give None."""
        group = _Group(self.offset - 1, outer.flags)
        if not self.text.startswith("?", self.offset):
            return group
        if not (match := _GROUP.match(self.text, self.offset)):
            raise self.error(group.offset, "ECMA-262 has no group of this kind")
        self.offset = match.end()
        if match["all"]:
            outer.flags = "".join({*outer.flags, *match["all"]})
            return None
        if kind := match["look"]:
            group.wrap = partial(tree.look, BEHIND if "<" in kind else AHEAD, negated="!" in kind)
        group.flags = "".join({*group.flags, *(match["on"] or "")} - {*(match["off"] or "")})
        return group

    def read_item(self, first: str, flags: str) -> Node:
        found: int | _ranges.Ranges = ord(first)
        if first == "[":
            return self.read_class(flags)
        if first == ".":
            return tree.ANY if "s" in flags else _DOT
        if first in "^$":
            side = BEHIND if first == "^" else AHEAD
            return tree.look(side, _DOT if "m" in flags else tree.ANY, negated=True)
        if first == "\\":
            if assertion := _ASSERTIONS.get(self.text[self.offset : self.offset + 1]):
                self.offset += 1
                return assertion
            if _BACK_REFERENCE.match(self.text, self.offset):
                message = "a back-reference is not regular; write out the alternatives"
                raise self.error(self.offset - 1, message)
            found = self.read_escape()
        if "i" in flags:
            return CharClass(self.in_any_case(_as_ranges(found)))
        return tree.literal(found) if isinstance(found, int) else CharClass(found)

    def read_class(self, flags: str) -> Node:
        start, text = self.offset - 1, self.text
        negated = self.skip("^")
        members: list[tuple[int, int]] = []
        while not self.skip("]"):
            low = self.read_member(start)
            if text.startswith("-", self.offset) and not text.startswith("-]", self.offset):
                self.offset += 1
                high = self.read_member(start)
                if not isinstance(low, int) or not isinstance(high, int):
                    members += (*_as_ranges(low), *_as_ranges(ord("-")), *_as_ranges(high))
                elif low > high:
                    raise self.error(start, f"the range {chr(low)!r}-{chr(high)!r} is reversed")
                else:
                    members.append((low, high))
            else:
                members += _as_ranges(low)
        ranges = _ranges.union(members)
        if "i" in flags:
            ranges = self.in_any_case(ranges)
        return CharClass(_ranges.complement(ranges) if negated else ranges)

    def in_any_case(self, ranges: _ranges.Ranges) -> _ranges.Ranges:
        if ranges not in self.folded:
            width = min(sum(high - low for low, high in ranges), len(unicode.cased_characters()))
            charge_class(self.meter, 2 * len(ranges) + width, folds=True)
            self.folded[ranges] = unicode.in_any_case(ranges)
        return self.folded[ranges]

    def read_member(self, class_start: int) -> int | _ranges.Ranges:
        if self.offset == len(self.text):
            raise self.error(class_start, "this [ is never closed")
        if named := POSIX.match(self.text, self.offset):
            if named["name"] not in POSIX_MEMBERS:
                hint = did_you_mean(named["name"], POSIX_MEMBERS) or r"; write \[ for a bracket"
                raise self.error(self.offset, f"there is no such POSIX class{hint}".rstrip("?"))
            self.offset = named.end()
            ranges = posix_class(named["name"])
            return _ranges.complement(ranges) if named["negated"] else ranges
        self.offset += 1
        character = self.text[self.offset - 1]
        return self.read_escape() if character == "\\" else ord(character)

    def read_escape(self) -> int | _ranges.Ranges:
        start = self.offset - 1
        if not (match := _ESCAPE.match(self.text, self.offset)):
            raise self.error(start, "nothing follows this backslash")
        self.offset = match.end()
        if match.lastgroup is None:
            return _CLASSES.get(match[0]) or _CONTROLS.get(match[0]) or ord(match[0])
        if match["high"]:
            return 0x10000 + (int(match["high"], 16) % 0x400 << 10) + int(match["low"], 16) % 0x400
        if match["octal"]:
            return int(match["octal"], 8)
        if match["control"]:
            return ord(match["control"]) % 32
        if match["hex"]:
            if (code := int(match["hex"].strip("xu{}"), 16)) > _ranges.LAST_CODE_POINT:
                raise self.error(start, "there is no such code point")
            return code
        if (ranges := self.properties.read(match["property"])) is None:
            raise self.error(start, unknown_property(match["property"]))
        return ranges

    def skip(self, character: str) -> bool:
        found = self.text.startswith(character, self.offset)
        self.offset += found
        return found

    def error(self, offset: int, message: str) -> GrammarError:
        near = self.text[offset : offset + 20]
        return GrammarError(f"at character {offset + 1} of {_NAME} ({near!r}): {message}")


def _as_ranges(found: int | _ranges.Ranges) -> _ranges.Ranges:
    return ((found, found),) if isinstance(found, int) else found
