"""Reads GBNF, the grammar format of llama.cpp. docs/gbnf.md describes the dialect."""

import re
import unicodedata
from collections.abc import Collection

from transformers_cfg._errors import GrammarError, Source, about, did_you_mean, reworded, warn
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Expression,
    Repeat,
    Rule,
    Tokens,
    choice,
    sequence,
    walk,
)
from transformers_cfg._work_meter import WorkMeter

from ..typos import HINTS, unknown_rule
from .terminals import (
    Lexeme,
    read_character,
    read_class,
    read_count,
    read_literal,
    read_tokens,
    scan,
)

BLANKS = re.compile(r"[ \t]*(?:#[^\r\n\0]*)?")
BLANKS_AND_LINES = re.compile(r"[ \t\r\n]*(?:#[^\r\n\0]*[ \t\r\n]*)*")
_HEAD = re.compile(r"[\r\n][ \t]*[-\w]+[ \t]*::=")
_LINE_END = re.compile(r"[\r\n]")
_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_MAX_WARNINGS = 10
_ITEM = 'a "literal", a [class], a rule name, a <token>, . or ('

# The work of each kind of lexeme follows the number of nodes that it makes. On top of that, each
# escape, class member, token id or combining mark in it takes one turn of a loop in Python.
_LEXEME_WORK = {
    **dict.fromkeys(["(", ")"], 0.2),
    "|": 0.4,
    **dict.fromkeys([".", "name", "literal", "repeat"], 0.5),
    **dict.fromkeys(["definition", "class", "tokens", "macro"], 1.2),
}
_TURN_WORK = 0.2

# Hints for characters that are not part of GBNF, but that people often write in it.
_HINTS = {
    **HINTS,
    ";": "a rule ends with its line, without a semicolon",
    "/": "a comment starts with #, and GBNF has no /regex/ terminals",
    "%": "this looks like a Lark grammar; read it as Lark",
    "\\": "an escape belongs inside quotes or a [class]",
    "]": r"the first ] closes a class; write \] for the character",
}


class Reader:
    """A GBNF parser. After `read_rules`, its fields give the linter every rule and its place.

    With `keep_lexemes`, `lexemes` also lists every token of the source. The rules named in `bound`
    get their bodies from the caller, and are left in `holes`.
    """

    word = re.compile(r"[-\w]*")

    def __init__(
        self, source: Source, meter: WorkMeter, *, keep_lexemes: bool, bound: Collection[str]
    ) -> None:
        self.source = source
        self.text = source.text
        self.meter = meter
        self.keep_lexemes = keep_lexemes
        self.lexemes: list[Lexeme] = []
        self.offset = 1 if self.text.startswith("\ufeff") else 0
        self.rules: dict[str, Rule] = {}
        self.bound = bound
        self.holes: dict[str, Rule] = {}
        self.first_seen: dict[str, int] = {}
        self.defined_at: dict[str, int] = {}
        self.references: list[Tokens] = []
        self.warnings: list[tuple[int, str]] = []
        # What a dialect has beyond GBNF, each with its first offset.
        self.extensions: dict[str, int] = {}
        self.has_empty_class = False
        self.is_parsed = False  # whether the syntax of every rule was right
        self.runaway: int | None = None  # where a literal or class first runs into the next rule

    def expression(self, start: str = "root") -> Expression:
        """Returns the language of a rule, and gives the warnings about the source."""
        language = self.language(start)
        for message in self.described_warnings():
            warn(message)
        return language

    def described_warnings(self) -> list[str]:
        return [self.source.describe(offset, message) for offset, message in self.warnings]

    def language(self, start: str) -> Expression:
        if start not in self.defined_at:
            hint = did_you_mean(start, self.defined_at) or f"; add a line `{start} ::= ...`"
            raise self.source.error(0, f"there is no start rule {start!r}{hint}")
        if not self.references:
            return self.rules[start]
        # A token that any rule names is special in the whole grammar, even if that rule is
        # unreachable. An alternative that never matches keeps every reference in the expression.
        return choice(self.rules[start], sequence(NOTHING, *self.references))

    def read_rules(self) -> None:
        # As in llama.cpp, a NUL ends the file.
        while self.skip(BLANKS_AND_LINES) not in ("", "\0"):
            try:
                self.read_rule()
            except GrammarError as error:
                raise self.with_likely_cause(error) from None
        self.is_parsed = True
        if self.text[self.offset :].strip("\0"):
            message = "a NUL character ends the grammar; the rest is ignored"
            self.warnings.append((self.offset, message))  # however many came before it
        for name in self.bound:
            if name not in self.rules:
                raise unknown_rule(self.source, name, self.rules)
            self.holes[name] = self.rules[name]
            self.holes[name].body = NOTHING
            self.defined_at.setdefault(name, self.first_seen[name])
        self.check_defined()

    def read_rule(self) -> None:
        offset = self.offset
        name = self.read_head()
        self.skip(BLANKS)
        if not self.text.startswith("::=", self.offset):
            raise self.unexpected(f"::= after the rule name {name!r}")
        self.offset += len("::=")
        if name in self.defined_at and len(self.warnings) < _MAX_WARNINGS:
            line, _ = self.source.position(self.defined_at[name])
            self.warn(offset, f"this definition of {name!r} replaces the one on line {line}")
        self.defined_at[name] = offset
        self.rule(name, offset).body = self.read_body()

    def read_head(self) -> str:
        if not (name := self.read_name("definition")):
            raise self.unexpected("a rule name")
        return name

    def read_body(self) -> Expression:
        # All open groups share two stacks, since a list for each makes deep nesting slow.
        items: list[Expression] = []  # of the alternatives that are being read
        options: list[Expression] = []
        first_item = first_option = 0  # of the innermost group
        outer: list[tuple[int, int, int]] = []  # each open (: its offset, and the outer two indexes
        next_character = self.skip(BLANKS_AND_LINES)
        while True:
            if next_character == "|":
                self.consume("|", self.offset + 1)
                options.append(sequence(*_take(items, first_item)))
                next_character = self.skip(BLANKS_AND_LINES)
                continue
            if next_character in ("", "\0", "\r", "\n"):
                if outer:
                    raise self.unclosed(outer[-1][0])
                next_character = self.skip(BLANKS_AND_LINES)
                if next_character == "|":
                    continue
                return choice(*options, sequence(*items))

            if next_character == "(":
                outer.append((self.offset, first_item, first_option))
                first_item, first_option = len(items), len(options)
                self.consume("(", self.offset + 1)
            elif next_character == ")" and outer:
                last = sequence(*_take(items, first_item))
                items.append(choice(*_take(options, first_option), last))
                _, first_item, first_option = outer.pop()
                self.consume(")", self.offset + 1)
            elif next_character in "*+?{" and len(items) > first_item:
                items[-1] = self.read_repeat(items[-1])
            elif next_character == ":" and self.text.startswith("::=", self.offset):
                raise self.unclosed(outer[-1][0]) if outer else self.ran_into_rule()
            else:
                items.append(self.read_item(next_character))
            next_character = self.skip(BLANKS_AND_LINES) if outer else self.skip_in_rule()

    def skip_in_rule(self) -> str:
        """Moves to the next character of a rule outside its groups, or to the rule's line end."""
        return self.skip(BLANKS)

    def read_item(self, first: str) -> Expression:
        offset = self.offset
        if first == ".":
            self.consume(".", offset + 1)
            return ANY_CHARACTER
        if first not in "\"'[<!":
            if name := self.read_name("name"):
                return self.rule(name, offset)
            raise self.unexpected(_ITEM)

        kind, match = scan(self.source, offset)
        if kind == "literal":
            lexeme = self.consume(kind, match.end(), turns=match[0].count("\\"))
            lexeme.node = read_literal(match, self.read_character)
        elif kind == "class":  # a member is one character, or a range of three
            lexeme = self.consume(kind, match.end(), turns=len(match[0]) // 2)
            lexeme.node = read_class(match, lexeme, self.read_character)
            self.has_empty_class |= match[0] == "[^]"
            if lexeme.node is EMPTY:
                hint = 'write . for any character, or "" for none'
                self.warn(offset, f"{match[0]} matches the empty text, not a character; {hint}")
        else:
            lexeme = self.consume(kind, match.end(), turns=match[0].count(","))
            lexeme.node = read_tokens(self.source, match)
            self.references.append(lexeme.node)
        if self.runaway is None and _HEAD.search(lexeme.text):
            self.runaway = offset
        return lexeme.node

    def read_character(self, offset: int) -> tuple[int, int]:
        return read_character(self.source, offset)

    def read_repeat(self, body: Expression) -> Expression:
        end = self.offset + 1
        if not (counts := _OPERATORS.get(self.text[self.offset])):
            _, match = scan(self.source, self.offset)
            counts, end = read_count(self.source, match), match.end()
        self.consume("repeat", end).counts = counts
        return EMPTY if counts[1] == 0 else Repeat(body, *counts)

    def read_name(self, kind: str) -> str:
        start = self.offset
        # Many scripts write vowels as combining marks, which \w leaves out.
        while (after := self.skip(self.word)) > "\x7f" and unicodedata.category(after)[0] == "M":
            self.meter.spend(_TURN_WORK)
            self.offset += 1
        end, self.offset = self.offset, start
        return self.consume(kind, end).text

    def consume(self, kind: str, end: int, turns: int = 0) -> Lexeme:
        """Moves past the lexeme that ends at `end`, and charges for it before it is decoded."""
        self.meter.spend(_LEXEME_WORK[kind] + turns * _TURN_WORK)
        lexeme = Lexeme(kind, self.text[self.offset : end], self.offset)
        if self.keep_lexemes:
            gap = self.lexemes[-1].offset + len(self.lexemes[-1].text) if self.lexemes else 0
            lexeme.opens_line = bool(_LINE_END.search(self.text, gap, self.offset))
            self.lexemes.append(lexeme)
        self.offset = end
        return lexeme

    def skip(self, pattern: re.Pattern[str]) -> str:
        """Moves past a match, and returns the next character, or "" at the end."""
        if match := pattern.match(self.text, self.offset):
            self.offset = match.end()
        return self.text[self.offset : self.offset + 1]

    def rule(self, name: str, offset: int) -> Rule:
        if name not in self.rules:
            self.rules[name] = Rule(name, NOTHING)
            self.first_seen[name] = offset
        return self.rules[name]

    def check_defined(self) -> None:
        undefined = [name for name in self.rules if name not in self.defined_at]
        if not undefined:
            return
        # llama.cpp can overlook a use that {0} or a second definition has erased.
        used = set(walk(*(self.rules[name] for name in self.defined_at)))
        for name in undefined:
            if self.rules[name] in used:
                hint = did_you_mean(name, self.defined_at) or "; define it, or quote it as text"
                message = f"the rule {name!r} is not defined{hint}"
                raise self.with_likely_cause(self.source.error(self.first_seen[name], message))

    def with_likely_cause(self, error: GrammarError) -> GrammarError:
        """Adds the place of an unclosed literal, which only causes an error in a later rule."""
        if self.runaway is None:
            return error
        cause = "this runs on into the next rule; is it closed where you meant it to be?"
        message = f"{self.source.describe(self.runaway, cause)}\n{error}"
        return about(self.source.name, reworded(error, message))

    def unexpected(self, expected: str) -> GrammarError:
        found = self.text[self.offset : self.offset + 1]
        what = {"": "the end of the grammar", "\r": "a line end", "\n": "a line end"}
        hint = f": {_HINTS[found]}" if found in _HINTS else ""
        if found == "<" and expected != _ITEM:
            hint = ": unlike in BNF, a name has no < > around it"
        message = f"expected {expected}, but found {what.get(found, repr(found))}{hint}"
        return self.source.error(self.offset, message)

    def unclosed(self, offset: int) -> GrammarError:
        return self.source.error(offset, "expected a ) to close this (")

    def ran_into_rule(self) -> GrammarError:
        return self.source.error(
            self.offset,
            "expected the previous rule to end before this one: give each rule its own line, and "
            'write "" for an empty body or after a last |',
        )

    def warn(self, offset: int, message: str) -> None:
        if len(self.warnings) < _MAX_WARNINGS:
            self.warnings.append((offset, message))


def _take(stack: list[Expression], start: int) -> list[Expression]:
    taken = stack[start:]
    del stack[start:]
    return taken
