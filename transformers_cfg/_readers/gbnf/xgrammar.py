"""Reads XGrammar's EBNF, which is GBNF with macros, rule options and a few more escapes."""

import re
from typing import Any

from transformers_cfg._expression.free_text import shortest
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    NOTHING,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Text,
    walk,
)
from transformers_cfg._expression.regularity import why_not_regular
from transformers_cfg._work_meter import LOOP

from .macros import MACROS, Macro
from .reader import BLANKS, BLANKS_AND_LINES, Reader
from .terminals import read_literal, scan

_NAME = r"[-\w]+(?:\.[-\w]+)*"
_OPTIONS = r'\[(?:[^"\]\r\n]|"[^"\r\n]*")*\]'
_HEAD = re.compile(rf"{_NAME}(?:{_OPTIONS})?\s*::=")
_OPTION = re.compile(r'[ \t]*(\w+)[ \t]*(?:=[ \t]*("[^"\r\n]*"|[-+.\w]+)[ \t]*)?([,\]])')
_MACRO = re.compile(rf"({'|'.join(MACROS)})\s*\(")
_ARGUMENT_NAME = re.compile(r"(\w+)\s*=")
_INTEGER = re.compile(r"[0-9]{1,20}(?![-\w])")
_NO_MAXIMUM = re.compile(r"\{\s*([0-9]{1,9})\s*,\s*-1\s*\}")
_LONG_HEX = re.compile(r"\\x([0-9A-Fa-f]{3,})")
_ESCAPES = {"0": "\0", "a": "\a", "b": "\b", "e": "\x1b", "f": "\f", "v": "\v"}
_EMPTY_CLASSES: dict[str, Expression] = {"[^]": ANY_CHARACTER, "[]": NOTHING}
_REFUSED_OPTIONS = {
    "temperature": "a grammar sets no temperature here; give one to generate",
    "max_tokens": "a rule has no limit in tokens here; write max_chars",
}


class XGrammarReader(Reader):
    """A parser for XGrammar's EBNF. It notes in `extensions` where it reads what GBNF lacks."""

    word = re.compile(f"(?:{_NAME})?")

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.is_evident = False  # whether the text is surely meant to be in this dialect
        # For each option of a rule: its offset, and its maximum or None if it is lazy.
        self._limits: dict[Rule, list[tuple[int, int | None]]] = {}
        self._unindented: list[int] = []  # the lines that continue a rule, and look like a new one

    def read_rules(self) -> None:
        super().read_rules()
        for rule, limits in self._limits.items():
            if rule.name not in self.holes:
                for offset, most in limits:
                    self._limit(rule, offset, most)

    def check_defined(self) -> None:
        for offset in self._unindented:
            word = self.word.match(self.text, offset)
            if word and word[0] in self.rules and word[0] not in self.defined_at:
                self.offset = word.end()
                self.skip(BLANKS)
                raise self.unexpected(f"::= after the rule name {word[0]!r}")
        super().check_defined()

    def read_head(self) -> str:
        offset, name = self.offset, super().read_head()
        rule = self.rule(name, offset)
        self._limits[rule] = []  # a second definition replaces the options too
        if self.text.startswith("[", self.offset) and _HEAD.match(self.text, offset):
            self._note("XGrammar's options of a rule")
            self._read_options(rule)
        self.skip(BLANKS_AND_LINES)
        return name

    def read_name(self, kind: str) -> str:
        if "." in (name := super().read_name(kind)):
            self.extensions.setdefault("a dot in a name", self.offset - len(name))
        return name

    def skip_in_rule(self) -> str:
        end = self.skip(BLANKS)
        line_end, following = self.offset, self.skip(BLANKS_AND_LINES)
        if self.text.startswith("(=", self.offset):
            return self._skip_lookahead()
        if self.offset > line_end:
            if following in ("", "\0", "|") or _HEAD.match(self.text, self.offset):
                self.offset = line_end
                return end
            if self.text[self.offset - 1] in "\r\n":
                self._unindented.append(self.offset)
            self.extensions.setdefault(
                "a rule that runs on over a line end; put it in ( )", self.offset
            )
        return following

    def read_item(self, first: str) -> Expression:
        for written, node in _EMPTY_CLASSES.items():
            if self.text.startswith(written, self.offset):
                self.consume("class", self.offset + len(written)).node = node
                return node
        if call := _MACRO.match(self.text, self.offset):
            return self._read_macro(call)
        return super().read_item(first)

    def read_repeat(self, body: Expression) -> Expression:
        if not (count := _NO_MAXIMUM.match(self.text, self.offset)):
            return super().read_repeat(body)
        self._note("-1 as a maximum; leave it out")
        self.consume("repeat", count.end()).counts = int(count[1]), None
        return Repeat(body, int(count[1]), None)

    def read_character(self, offset: int) -> tuple[int, int]:
        if digits := _LONG_HEX.match(self.text, offset):
            code = int(digits[1], 16)
            if code >= 2**32:
                raise self.source.error(offset, r"too many hex digits; write \uHHHH or \UHHHHHHHH")
            hint = rf"write \U{code:08X} for that, or \u00{digits[1][:2]} for the first two alone"
            self.warn(offset, f"in XGrammar's EBNF, all these digits are one character; {hint}")
            return code, digits.end()
        if self.text[offset] == "\\" and (letter := self.text[offset + 1]) in _ESCAPES:
            code = ord(_ESCAPES[letter])
            self.extensions.setdefault(rf"the escape \{letter}; write \x{code:02X}", offset)
            return code, offset + 2
        return super().read_character(offset)

    def _skip_lookahead(self) -> str:
        """Moves past `(=...)`, which only tells XGrammar's compiler what follows the rule."""
        self._note("XGrammar's lookahead hint; remove it")
        start, depth = self.offset, 0
        while depth or self.offset == start:
            self.meter.spend(LOOP)
            if not (first := self.skip(BLANKS_AND_LINES)):
                raise self.unclosed(start)
            depth += (first == "(") - (first == ")")
            self.offset = (
                scan(self.source, self.offset)[1].end() if first in '"[' else self.offset + 1
            )
        if (end := self.skip(BLANKS)) not in ("", "\r", "\n"):
            raise self.unexpected("the end of the rule after its lookahead hint")
        return end

    def _read_options(self, rule: Rule) -> None:
        self.offset += len("[")
        while option := _OPTION.match(self.text, self.offset):
            self.meter.spend(1)
            offset, (name, value, after) = option.start(1), option.groups("")
            if name == "lazy" and not value:
                self._limits[rule].append((offset, None))
            elif name == "max_chars" and _INTEGER.fullmatch(value):
                self._limits[rule].append((offset, int(value)))
            elif not name.startswith(("capture", "stop_capture")):  # these change no text
                hint = _REFUSED_OPTIONS.get(name, "expected lazy, max_chars=N or capture")
                raise self.source.error(offset, f"the option {name} is not supported: {hint}")
            self.offset = option.end()
            if after == "]":
                return
        raise self.unexpected("an option, such as lazy or max_chars=9")

    def _limit(self, rule: Rule, offset: int, most: int | None) -> None:
        inside = set(walk(rule.body))
        self.meter.spend(len(inside))
        reason = why_not_regular(rule.body)
        if rule in inside:
            reason = "it uses itself; write that with * or +"
        elif not inside.isdisjoint(self.holes.values()):
            reason = "it uses a rule from rules="
        if reason:
            raise self.source.error(offset, f"this option needs a regular rule, but {reason}")
        if most is None:
            rule.body = shortest(rule.body)
        else:
            rule.body = Intersection(rule.body, Repeat(ANY_CHARACTER, 0, most))

    def _read_macro(self, call: re.Match[str]) -> Expression:
        self._note(f"XGrammar's macro {call[1]}")
        macro = Macro(call[1], self.source, self.offset, self.meter)
        self.consume("macro", call.end())
        while self._has_next_value():
            if named := _ARGUMENT_NAME.match(self.text, self.offset):
                if named[1] in macro.named:
                    raise self.source.error(self.offset, f"{named[1]} is given twice; keep one")
                self.offset = named.end()
                macro.named[named[1]] = self._read_value()
            else:
                macro.arguments.append(self._read_value())
        node = macro.expand()
        self.references += macro.references
        return node

    def _read_value(self, in_tuple: bool = False) -> Any:
        self.meter.spend(2)
        first, offset = self.skip(BLANKS_AND_LINES), self.offset
        value: Any
        if first == "(" and not in_tuple:
            self.offset += 1
            value = tuple(self._read_value(True) for _ in iter(self._has_next_value, False))
        elif first == '"':
            _, match = scan(self.source, offset)
            self.meter.spend(match[0].count("\\") * LOOP)
            if not isinstance(literal := read_literal(match, self.read_character), Text):
                raise self.source.error(offset, "expected code points up to U+10FFFF")
            value, self.offset = literal.value, match.end()
        elif number := _INTEGER.match(self.text, offset):
            value, self.offset = int(number[0]), number.end()
        else:
            self.skip(self.word)
            if not (name := self.text[offset : self.offset]):
                raise self.unexpected('a "literal", a number, true, false or a rule name')
            value = name == "true" if name in ("true", "false") else self.rule(name, offset)
        if (after := self.skip(BLANKS_AND_LINES)) not in (",", ")"):
            raise self.unexpected("a comma or a )")
        self.offset += after == ","
        return value

    def _has_next_value(self) -> bool:
        """Tells whether a list in brackets goes on, and moves past its ) if it does not."""
        has_ended = self.skip(BLANKS_AND_LINES) == ")"
        self.offset += has_ended
        return not has_ended

    def _note(self, extension: str) -> None:
        """Notes what only XGrammar's EBNF has, and no slip in GBNF would look like."""
        self.extensions.setdefault(extension, self.offset)
        self.is_evident = True
