"""Reads the patterns of a grammar as Rust's, under the work meter."""

import re

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import CASE_FOLDING, PROPERTY_SCAN, WorkMeter

from ...guards import too_deep
from ...regex import tree
from ...regex.costs import charge_pattern
from ...regex.python import PatternError
from ...regex.rust import BEYOND_ASCII, Parser
from ...regex.tree import CharClass, Node
from ...regex.unicode import in_any_case

_CODE_POINT = re.compile(r"\\[xuU](?:([0-9a-fA-F]{2,8})|\{([0-9a-fA-F]{1,8})\})")
_ENGINE_WORK = 30  # for Rust's engine to compile a class, and to try it on ASCII
_WIDE_WORK = 5  # to find one character of a class beyond ASCII
_MEMBER_WORK = 100  # to merge a named class into another, or to fold the case of a range


class Patterns(Parser):
    """A reader of any number of patterns, which share their classes."""

    def __init__(self, meter: WorkMeter) -> None:
        super().__init__("")
        self.meter = meter
        self.classes: dict[tuple[str, frozenset[str]], CharClass] = {}
        self.folded: dict[str, CharClass] = {}

    def read(self, pattern: str, flags: str = "") -> Node:
        """Makes the tree of a pattern, or raises `PatternError`."""
        if "l" in flags:
            raise PatternError("Rust's patterns have no flag l; remove it")
        charge_pattern(self.meter, pattern)
        self.text, self.offset, self.lazy_at = pattern, 0, None
        options = self.read_options(frozenset("u" + flags))
        # A pattern matches a whole terminal, so the anchors around it always hold.
        for items in options:
            del items[: items[:1] == [tree.START]]
            del items[len(items) - (items[-1:] == [tree.END]) :]
        return tree.alternation(map(tree.concat, options))

    def read_literal(self, literal: str) -> Node:
        """Reads a pattern that is written with its slashes and flags."""
        pattern, _, flags = literal[1:].rpartition("/")
        return self.read(pattern, flags)

    def can_read(self, literal: str) -> bool:
        try:
            self.read_literal(literal)
        except PatternError:
            return False
        return True

    def read_options(self, flags: frozenset[str], depth: int = 0) -> list[list[Node]]:
        if depth > limits().nesting:
            raise too_deep(self.meter.name)
        return super().read_options(flags, depth)

    def characters(self, source: str, flags: frozenset[str]) -> CharClass:
        if (escape := _CODE_POINT.fullmatch(source)) and "u" in flags:
            if (code := int(escape[1] or escape[2], 16)) <= _ranges.LAST_CODE_POINT:
                return self.character(chr(code), "i" in flags)
        elif len(source) == 1 and source not in ".[\\" and "u" in flags:
            return self.character(source, "i" in flags)
        if (source, flags) not in self.classes:
            wide = len(BEYOND_ASCII.findall(source))
            named = sum(map(source.lower().count, (r"\p", r"\w", "-" if "i" in flags else r"\d")))
            work = _ENGINE_WORK + wide * _WIDE_WORK
            work += bool(wide) * (2 * PROPERTY_SCAN + named * _MEMBER_WORK)
            self.meter.spend(work, "has too many large classes")
            self.classes[source, flags] = super().characters(source, flags)
        return self.classes[source, flags]

    def character(self, character: str, folds: bool) -> CharClass:
        if not folds:
            return tree.literal(ord(character))
        if character not in self.folded:
            self.meter.spend(CASE_FOLDING)
            self.folded[character] = CharClass(in_any_case(_ranges.of_characters(character)))
        return self.folded[character]
