"""Reads the patterns of Rust's `regex` crate, which pydantic runs by default.

pydantic has compiled the pattern, so it is well formed. Only its structure is parsed here. The
characters of each class are found by asking pydantic's engine, whose Unicode tables may differ
from Python's.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from itertools import pairwise

from pydantic_core import SchemaValidator

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._work_meter import WorkMeter

from ..regex import tree
from ..regex.builder import build
from ..regex.costs import charge_pattern
from ..regex.tree import AHEAD, BEHIND, CharClass, Node
from ..regex.unicode import every_character

_ESCAPE = r"\\(?:[xuUpP]\{[^}]*\}|b\{[a-z-]+\}|x..|u.{4}|U.{8}|[pP].|.)"
_TOKEN = re.compile(
    r"\(\?(?P<on>[a-zA-Z]*)(?:-(?P<off>[a-zA-Z]*))?[:)]|\((?:\?P?<[^>]*>)?"
    r"|(?P<count>[*+?]|\{\s*(?P<least>\d*)\s*(?P<comma>,?)\s*(?P<most>\d*)\s*\})\??"
    rf"|{_ESCAPE}|.",
    re.DOTALL,
)
_IN_CLASS = re.compile(rf"\[:\^?[a-z]+:\]|(?P<open>\[\^?\]?)|{_ESCAPE}|.", re.DOTALL)
_IGNORED = re.compile(r"(?:\s|#.*)*")
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_BEYOND_ASCII = re.compile(r"[^\0-\x7f]|\\[dDsSwWpPxuU]")
_FOLD_TO_ASCII = (0x17F, 0x212A)  # the long s and the Kelvin sign
_IN_LINE = CharClass(_ranges.complement(_ranges.of_characters("\n")))


def read_rust_search(pattern: str) -> Expression:
    """Makes the expression for the texts that contain a match."""
    meter = WorkMeter("the pattern")
    charge_pattern(meter, pattern)
    return build(_Parser(pattern).read_group(frozenset("u")), meter, search=True, rules=False)


class _Parser:
    def __init__(self, text: str) -> None:
        self.text, self.offset = text, 0

    def read_group(self, flags: frozenset[str]) -> Node:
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
                    items.append(self.read_group(inner))
            elif token["count"]:
                items[-1] = tree.repetition(items[-1], *_counts(token))
            elif token[0] == "[":
                items.append(_class(self.read_class(token.start()), flags))
            else:
                items.append(_assertion(token[0], flags) or _class(token[0], flags))
        return tree.alternation(map(tree.concat, options))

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


def _counts(token: re.Match[str]) -> tuple[int, int | None]:
    if token["count"] in _OPERATORS:
        return _OPERATORS[token["count"]]
    least = int(token["least"] or 0)
    return least, int(token["most"]) if token["most"] else None if token["comma"] else least


def _assertion(token: str, flags: frozenset[str]) -> Node | None:
    if token in ("^", "$"):
        if {"m", "R"} <= flags:
            raise GrammarError("the flags m and R are not supported together")
        side = BEHIND if token == "^" else AHEAD
        return tree.look(side, _IN_LINE if "m" in flags else tree.ANY, negated=True)
    if token in (r"\A", r"\z"):
        return tree.START if token == r"\A" else tree.END
    if not token.startswith((r"\b", r"\B", r"\<", r"\>")):
        return None
    word = _class(r"\w", flags)
    if token in (r"\b", r"\B"):
        return tree.word_boundary(word.ranges, negated=token == r"\B")
    outside, inside = (BEHIND, AHEAD) if "start" in token or "<" in token else (AHEAD, BEHIND)
    half = tree.look(outside, word, negated=True)
    return half if "half" in token else tree.concat([half, tree.look(inside, word)])


def _class(source: str, flags: frozenset[str]) -> CharClass:
    if len(source) == 1 and source != "." and "i" not in flags:
        return tree.literal(ord(source))
    on, off = "".join(sorted(flags)), "" if "u" in flags else "-u"
    return CharClass(_members(f"(?{on}{off}:{source})"))


@lru_cache(maxsize=1024)
def _members(source: str) -> _ranges.Ranges:
    """Returns the characters that a class matches, by bisection on blocks of code points."""
    has_any = SchemaValidator({"type": "str", "pattern": source}).isinstance_python
    if not _BEYOND_ASCII.search(source):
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
