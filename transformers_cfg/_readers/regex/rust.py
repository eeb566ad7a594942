"""Reads the patterns of Rust's `regex` crate, which pydantic and llguidance use.

Only the structure of a pattern is parsed here. The characters of each class are found by asking
pydantic's engine, whose Unicode tables may differ from Python's.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from pydantic_core import SchemaError, SchemaValidator

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._work_meter import WorkMeter

from . import tree
from .builder import build
from .costs import charge_pattern
from .python import PatternError
from .tree import AHEAD, BEHIND, CharClass, Node
from .unicode import every_character

_ESCAPE = r"\\(?:[xuUpP]\{[^}]{,99}\}|b\{[a-z-]+\}|x..|u.{4}|U.{8}|[pP].|.)"
_TOKEN = re.compile(
    r"\(\?(?P<on>[imsRUux]*)(?:-(?P<off>[imsRUux]*))?[:)]|\((?:\?(?P<look><?[=!])|\?P?<[^>]*>)?"
    r"|(?P<count>[*+?]|\{[0-9,\s]*\})(?P<lazy>\?)?"
    rf"|{_ESCAPE}|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(rf"\[:\^?[a-z]+:\]|(?P<open>\[\^?\]?)|{_ESCAPE}|.", re.DOTALL)
_IGNORED = re.compile(r"(?:\s|#.*)*")
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_COUNT = re.compile(r"\{(?=,?[0-9])([0-9]{,20})(,?)([0-9]{,20})\}")
BEYOND_ASCII = re.compile(r"[^\0-\x7f]|\\[dDsSwWpPuU]|\\x[^0-7]")
_FOLD_TO_ASCII = (0x17F, 0x212A)  # the long s and the Kelvin sign
_IN_LINE = CharClass(_ranges.complement(_ranges.of_characters("\n")))


def read_rust_search(pattern: str) -> Expression:
    """Makes the expression for the texts that contain a match. pydantic has checked the pattern."""
    meter = WorkMeter("the pattern")
    charge_pattern(meter, pattern)
    try:
        parsed = Parser(pattern).read_group(frozenset("u"))
    except PatternError as error:
        raise GrammarError(str(error)) from None
    return build(parsed, meter, search=True, rules=False)


class Parser:
    """A parser of one pattern. It raises `PatternError` for one that is not well formed."""

    def __init__(self, text: str) -> None:
        self.text, self.offset = text, 0
        self.lazy_at: int | None = None  # the offset of a lazy quantifier, which is read as greedy

    def read_group(self, flags: frozenset[str], depth: int = 0) -> Node:
        return tree.alternation(map(tree.concat, self.read_options(flags, depth)))

    def read_options(self, flags: frozenset[str], depth: int = 0) -> list[list[Node]]:
        """Reads the items of each alternative, up to the end of the group or of the pattern."""
        start = self.offset
        options: list[list[Node]] = [[]]
        while (token := self.next_token(flags)) and token[0] != ")":
            items = options[-1]
            if token[0] == "|":
                options.append([])
            elif token[0].startswith("("):
                inner = flags.union(token["on"] or "").difference(token["off"] or "")
                if token[0].endswith(")"):
                    flags = inner
                else:
                    items.append(_looking(token["look"], self.read_group(inner, depth + 1)))
            elif token["count"]:
                if not items:
                    raise PatternError("there is nothing to repeat", token.start())
                items[-1] = tree.repetition(items[-1], *_counts(token))
                self.lazy_at = token.start() if token["lazy"] else self.lazy_at
            elif token[0] == "[":
                items.append(self.characters(self.read_class(token.start()), flags))
            else:
                items.append(self.assertion(token[0], flags) or self.characters(token[0], flags))
        if token and not depth:
            raise PatternError("this ) closes no group", token.start())
        if depth and not token:
            raise PatternError("expected a ) to close this group", start - 1)
        return options

    def next_token(self, flags: frozenset[str]) -> re.Match[str] | None:
        if "x" in flags and (ignored := _IGNORED.match(self.text, self.offset)):
            self.offset = ignored.end()
        if token := _TOKEN.match(self.text, self.offset):
            self.offset = token.end()
        return token

    def read_class(self, start: int) -> str:
        depth = 1
        self.offset = start + 1 + self.text.startswith("^", start + 1)
        self.offset += self.text.startswith("]", self.offset)
        while depth and (member := _IN_CLASS.match(self.text, self.offset)):
            depth += bool(member["open"]) - (member[0] == "]")
            self.offset = member.end()
        return self.text[start : self.offset]

    def assertion(self, token: str, flags: frozenset[str]) -> Node | None:
        if token in ("^", "$"):
            if {"m", "R"} <= flags:
                raise PatternError("the flags m and R are not supported together", self.offset - 1)
            side = BEHIND if token == "^" else AHEAD
            if "m" in flags:
                return tree.look(side, _IN_LINE, negated=True)
        if token in ("^", "$", r"\A", r"\z"):
            return tree.START if token in ("^", r"\A") else tree.END
        if not token.startswith((r"\b", r"\B", r"\<", r"\>")):
            return None
        word = self.characters(r"\w", flags)
        if token in (r"\b", r"\B"):
            return tree.word_boundary(word.ranges, negated=token == r"\B")
        outside, inside = (BEHIND, AHEAD) if "start" in token or "<" in token else (AHEAD, BEHIND)
        half = tree.look(outside, word, negated=True)
        return half if "half" in token else tree.concat([half, tree.look(inside, word)])

    def characters(self, source: str, flags: frozenset[str]) -> CharClass:
        """Reads the character, escape or class that has just been passed."""
        if len(source) == 1 and source not in ".[\\" and "i" not in flags:
            return tree.literal(ord(source))
        on, off = "".join(sorted(flags)), "" if "u" in flags else "-u"
        try:
            return CharClass(_members(f"(?{on}{off}:{source})"))
        except SchemaError as error:
            reason = str(error).rpartition("\n")[2].strip().removeprefix("error: ")
            raise PatternError(reason[:100], self.offset - len(source)) from None


def _looking(kind: str | None, body: Node) -> Node:
    """Rust has no lookarounds, but a Lark grammar keeps its own when it takes Rust's patterns."""
    return tree.look(BEHIND if "<" in kind else AHEAD, body, "!" in kind) if kind else body


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["count"] in _OPERATORS:
        return _OPERATORS[token["count"]]
    if count := _COUNT.fullmatch("".join(token["count"].split())):
        least = int(count[1] or 0)
        most = int(count[3]) if count[3] else None if count[2] else least
        if least <= (MAX_COUNT if most is None else most) <= MAX_COUNT:
            return least, most
    message = f"expected counts up to the limit of {MAX_COUNT:,}, and the smaller one first"
    raise PatternError(message, token.start())


@lru_cache(maxsize=1024)
def _members(source: str) -> _ranges.Ranges:
    """Returns the characters that a class matches, by bisection on blocks of code points."""
    has_any = SchemaValidator({"type": "str", "pattern": source}).isinstance_python
    if not BEYOND_ASCII.search(source):
        # Such a class treats all other characters alike, so one of each block is enough.
        cuts = [*range(129), *(code + n for code in _FOLD_TO_ASCII for n in (0, 1)), 0x110000]
        return _ranges.union((low, end - 1) for low, end in pairwise(cuts) if has_any(chr(low)))
    has_all = SchemaValidator({"type": "str", "pattern": rf"\A{source}*\z"}).isinstance_python

    def within(low: int, end: int) -> Iterator[tuple[int, int]]:
        block = every_character()[low:end]
        if has_all(block):
            yield low, end - 1
        elif has_any(block):
            yield from within(low, (low + end) // 2)
            yield from within((low + end) // 2, end)

    planes = range(0, _ranges.LAST_CODE_POINT, 0x4000)
    return _ranges.union(found for low in planes for found in within(low, low + 0x4000))
