"""Moves through the text of a grammar, and reads its smallest parts."""

import json
import re
from typing import Any

from lark import Token

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._work_meter import LOOP, SCAN, WorkMeter

from ..syntax import Extension, syntax_error

_BLANKS = re.compile(r"(?:[ \t]+|(?://|#)[^\n]*|\\ *\r?\n|\A\ufeff)*")
_BLANK_LINES = re.compile(r"(?:\s+|(?://|#)[^\n]*|\A\ufeff)*")
_WORD = re.compile(r"%?\w+|.", re.DOTALL)
_HEX = "[0-9a-fA-F]"
_ESCAPE = re.compile(
    rf"\\u(?P<high>[dD][89abAB]{_HEX}{{2}})\\u(?P<low>[dD][c-fC-F]{_HEX}{{2}})"
    rf"|\\(?P<hex>x{_HEX}{{2}}|u{_HEX}{{4}}|U00(?:0{_HEX}|10){_HEX}{{4}})|\\."
)
_ESCAPED = dict(zip('"\\/bfnrt', '"\\/\b\f\n\r\t', strict=True))


class Scanner:
    """A position in a source. It always stands after any blanks and comments of its line."""

    def __init__(self, source: Source, meter: WorkMeter) -> None:
        self.source, self.text, self.meter = source, source.text, meter
        self.extension: Extension | None = None  # the first one
        self.offset = 0

    def note(self, offset: int | None, name: str) -> None:
        self.extension = self.extension or Extension(offset or 0, name)

    def move_to(self, offset: int, blanks: re.Pattern[str] = _BLANKS) -> None:
        skipped = blanks.match(self.text, offset)
        assert skipped
        self.meter.spend(1 + (skipped.end() - self.offset) * SCAN)
        self.offset = skipped.end()

    def skip_lines(self) -> None:
        self.move_to(self.offset, _BLANK_LINES)

    def is_at(self, *marks: str) -> bool:
        return self.text.startswith(marks, self.offset)

    def take(self, mark: str) -> bool:
        """Moves past a mark, if it comes next."""
        if found := self.is_at(mark):
            self.move_to(self.offset + len(mark))
        return found

    def token(self, pattern: re.Pattern[str], kind: str = "") -> Token | None:
        """Moves past a match, if one comes next. By default, its group's name is its type."""
        if not (found := pattern.match(self.text, self.offset)):
            return None
        self.move_to(found.end())
        return Token(kind or found.lastgroup or "", found[0], found.start())

    def require(self, mark: str, wanted: str = "") -> None:
        if not self.take(mark):
            raise self.unexpected(wanted or f"a {mark}")

    def required(self, pattern: re.Pattern[str], wanted: str) -> Token:
        if (token := self.token(pattern)) is None:
            raise self.unexpected(wanted)
        return token

    def json(self) -> tuple[str, Any]:
        """Reads a JSON value, which may run over lines, and returns its text too."""
        self.skip_lines()
        start = self.offset
        try:
            value, end = json.JSONDecoder().raw_decode(self.text, start)
        except json.JSONDecodeError as error:
            raise self.source.error(error.pos, f"this is not JSON: {error.msg}") from None
        except ValueError:
            raise self.source.error(start, "a number in this JSON has too many digits") from None
        self.move_to(end)
        return self.text[start:end], value

    def unexpected(self, wanted: str) -> GrammarError:
        word = _WORD.match(self.text, self.offset)
        found = repr(word[0][:20]) if word and word[0] not in "\r\n" else "end of the line"
        return syntax_error(self.source, self.offset, f"unexpected {found}; expected {wanted}")


def text_of(literal: Token, source: Source, meter: WorkMeter) -> str:
    """The text of a literal in quotes, whose escapes are JSON's and those of code points."""

    def decode(escape: re.Match[str]) -> str:
        meter.spend(LOOP)
        if escape["high"]:
            return bytes.fromhex(escape["high"] + escape["low"]).decode("utf-16-be")
        if escape["hex"]:
            return chr(int(escape["hex"][1:], 16))
        if escape[0][1] not in _ESCAPED:
            offset = (literal.start_pos or 0) + 1 + escape.start()
            raise source.error(offset, r"this is not an escape of JSON; write \\ for a backslash")
        return _ESCAPED[escape[0][1]]

    return _ESCAPE.sub(decode, literal[1 : literal.rindex('"')])
