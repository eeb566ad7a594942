"""Parses one file with lark's own parser, after checking for what would stall that parser."""

import re
from functools import cache, partial
from importlib import import_module
from typing import Any, NamedTuple

from lark import Token, UnexpectedCharacters, UnexpectedToken
from lark.common import LexerConf

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import LOOP, WorkMeter

from ..guards import check_size, too_deep
from ..typos import unexpected

Tree = Any  # a `lark.Tree`, whose children are trees and tokens

# The stage of lark that reads grammars has no public interface short of a whole parser.
# tests/readers/test_private_names.py checks what is used of it.
load_grammar: Any = import_module("lark.load_grammar")

# lark's parser takes most of its time per token, and little per character. Its lexer backtracks
# over a run of blanks once for each line end in the run.
_TOKEN_WORK = 2.5
CHARACTER_WORK = 1 / 64
_BACKTRACK_WORK = 1 / 200

DIRECTIVE = re.compile(r"%(?:json|regex|lark|llguidance|grammar_options|if|int_ranges)\b")

_PIECES = re.compile(
    r'(?://|#).*|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|/[^/\\]*(?:\\[\s\S][^/\\]*)*/'
    r'|(?P<unclosed>["/])|(?P<open>[(\[{])|(?P<close>[)\]}])|(?P<blanks>\s{20,})'
    r"|[a-z][_a-z0-9]*|[A-Z][_A-Z0-9]*|\d+|\S"
)
# A syntax error gets the hint of the first of these kinds of token that lark expected.
_WANTED = {
    "_IMPORT": "; expected a definition, such as `name: ...`",
    "_COLON": "; expected a colon after the name",
    "REGEXP": '; expected a "literal", a /pattern/, a name or a bracket',
    "NUMBER": "; expected a number",
    "RULE": "; expected a name",
}
_HINTS = {
    "'": "a literal has double quotes",
    "=": "a definition is `name: ...`; if this is GBNF, read it as GBNF",
    ";": "a definition ends with its line, without a semicolon",
    "%": "lark knows %import, %ignore, %declare, %override and %extend, and llguidance knows "
    "%json, %regex, %lark, %llguidance and %if",
    "-": "a name has letters, digits and underscores; write a class as /[a-z]/",
}


class Extension(NamedTuple):
    """A use of something that llguidance has and lark lacks."""

    offset: int
    name: str  # such as "%json" or "a count in braces"


def parse(source: Source, meter: WorkMeter) -> list[Tree]:
    """Returns the statements of a file. Each token in them has its offset in the source."""
    check_size(source)
    unclosed = _check_shape(source, meter)
    # A byte-order mark becomes a blank, so that offsets stay as they are.
    text = re.sub(r"\A\ufeff", " ", source.text) + "\n"
    try:
        return list(_parser().parse(text, "start").children)
    except UnexpectedCharacters as error:
        raise syntax_error(source, error.pos_in_stream, f"unexpected {error.char!r}") from None
    except UnexpectedToken as error:
        if unclosed and error.token.type == "_NL" and unclosed[0] < error.token.start_pos:
            raise source.error(unclosed[0], "expected this bracket to be closed") from None
        found = "end of the line" if error.token.type == "_NL" else repr(error.token[:20])
        wanted = next((_WANTED[kind] for kind in _WANTED if kind in error.expected), "")
        raise syntax_error(source, error.token.start_pos, f"unexpected {found}{wanted}") from None


def has_directive(source: Source, meter: WorkMeter) -> bool:
    """Whether one of llguidance's directives stands where lark is sure to refuse it."""
    for piece in _PIECES.finditer(source.text) if DIRECTIVE.search(source.text) else ():
        meter.spend(LOOP)
        if piece.lastgroup == "unclosed":
            break
        if DIRECTIVE.match(source.text, piece.start()):
            return True
    return False


def first_token(part: Tree) -> Token:
    return next(part.scan_values(lambda value: isinstance(value, Token)), Token("", ""))


@cache
def _parser() -> Any:
    """Builds lark's parser without checking its terminals, which would double our start-up time."""
    # Only `_get_parser` reads `load_grammar.LexerConf`, so other grammars are still checked.
    load_grammar.LexerConf = partial(LexerConf, skip_validation=True)
    try:
        return load_grammar._get_parser()
    finally:
        load_grammar.LexerConf = LexerConf


def syntax_error(source: Source, offset: int | None, message: str) -> GrammarError:
    offset = min(offset or 0, len(source.text))
    found = "=" if source.text.startswith(":=", offset) else source.text[offset : offset + 1]
    if found in _HINTS:
        return source.error(offset, f"{message}: {_HINTS[found]}")
    return unexpected(source, offset, message)


def _check_shape(source: Source, meter: WorkMeter) -> list[int]:
    """Charges for parsing, and returns the offsets of the brackets that stay open.

    lark's lexer is exponential on an unclosed literal, and quadratic on blank lines.
    """
    brackets: list[int] = []
    for piece in _PIECES.finditer(source.text):
        size, fault = len(piece[0]), "is too large"
        work = _TOKEN_WORK + size * CHARACTER_WORK
        if piece.lastgroup == "blanks":
            work += piece[0].count("\n") * size * _BACKTRACK_WORK
            fault = "has too many blank lines in a row"
        meter.spend(work, fault)
        if piece.lastgroup == "unclosed":
            raise unexpected(source, piece.start(), f"expected a {piece[0]} to close this literal")
        if piece.lastgroup == "open":
            brackets.append(piece.start())
            if len(brackets) > limits().nesting:
                raise too_deep(source.name)
        elif piece.lastgroup == "close":
            del brackets[-1:]
    return brackets
