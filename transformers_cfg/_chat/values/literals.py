"""Reads values in brackets, as JSON, Python and Gemma write them, and keyword arguments."""

import re
from collections.abc import Callable, Iterable
from json.encoder import encode_basestring

from transformers_cfg._readers.json_schema.notation import (
    BLANKS,
    EITHER_WORDS,
    IN_NUMERAL,
    Keywords,
    Literals,
    Quote,
    Words,
)

from .cursor import Cursor, Steps

_IN_NUMERAL = re.compile(f"[{IN_NUMERAL}]*")
_NUMERAL = re.compile(r"-?(?:0|[1-9][0-9]*)(?P<rest>(?:\.[0-9]+)?(?:[eE][-+]?[0-9]+)?)")
_UNESCAPED = {quote: re.compile(rf"[^\\{quote}]*") for quote in "'\""}
_SHORT_ESCAPES = dict(zip("'\"\\/bfnrt", "'\"\\/\b\f\n\r\t", strict=True))
_DIGITS_AFTER = {"x": 2, "u": 4, "U": 8}
_HEXADECIMAL = re.compile("[0-9a-fA-F]+")


def read_keywords(cursor: Cursor, notation: Keywords) -> Steps[None]:
    def argument() -> Steps[None]:
        key = yield from read_bare_key(cursor, notation.after_key)
        write_key(cursor, key)
        yield from cursor.expect(notation.after_key)
        yield from cursor.skip_blanks()
        if not (yield from read_string(cursor, notation.quotes)):
            yield from read_value(cursor, notation.values)

    yield from cursor.skip_blanks()
    yield from cursor.expect(notation.opening.strip(BLANKS))
    separator, closing = notation.separator.strip(BLANKS), notation.closing.lstrip(BLANKS)
    yield from _read_elements(cursor, "{}", argument, separator, closing)


def read_object(cursor: Cursor, notation: Literals) -> Steps[None]:
    def member() -> Steps[None]:
        if notation.bare_keys:
            write_key(cursor, (yield from read_bare_key(cursor, ":")))
        elif (yield from read_string(cursor, notation.quotes)):
            cursor.write(": ")
        else:
            raise cursor.error("a key")
        yield from cursor.skip_blanks()
        yield from cursor.expect(":")
        yield from cursor.skip_blanks()
        yield from read_value(cursor, notation)

    yield from cursor.skip_blanks()
    yield from cursor.expect("{")
    yield from _read_elements(cursor, "{}", member, ",", "}")


def read_value(cursor: Cursor, notation: Literals) -> Steps[None]:
    if (yield from read_string(cursor, notation.quotes)):
        return
    if (yield from cursor.skip("[")):
        yield from _read_elements(cursor, "[]", lambda: read_value(cursor, notation), ",", "]")
    elif (yield from cursor.looks_at("{")):
        yield from read_object(cursor, notation)
    else:
        yield from read_scalar(cursor, EITHER_WORDS)


def read_scalar(cursor: Cursor, words: Words) -> Steps[str]:
    """Reads a constant or a number, and returns the name of its type."""
    for constant, type_name in (("null", "null"), ("true", "boolean"), ("false", "boolean")):
        for word in words.spellings(constant):
            if (yield from cursor.skip(word)):
                cursor.write(constant)
                return type_name
    numeral = _NUMERAL.fullmatch((yield from cursor.take_run(_IN_NUMERAL)))
    if not numeral:
        raise cursor.error("a value")
    cursor.write(numeral[0])
    return "number" if numeral["rest"] else "integer"


def read_string(cursor: Cursor, quotes: Iterable[Quote]) -> Steps[bool]:
    """Reads a string if one of these quotes is next, and tells whether it was."""
    for quote in quotes:
        if not (yield from cursor.skip(quote.opening)):
            continue
        cursor.write('"')
        if quote.escapes:
            yield from cursor.copy_run(_UNESCAPED[quote.closing])
            while (yield from cursor.skip("\\")):
                yield from _read_escape(cursor)
                yield from cursor.copy_run(_UNESCAPED[quote.closing])
        else:
            yield from cursor.copy_before(quote.closing)
        yield from cursor.expect(quote.closing)
        cursor.write('"')
        return True
    return False


def read_bare_key(cursor: Cursor, after_key: str) -> Steps[str]:
    key = yield from cursor.take_run(re.compile(f"[^{re.escape(after_key[0])}]*"))
    return key.strip(BLANKS)


def write_key(cursor: Cursor, key: str) -> None:
    cursor.write(f"{encode_basestring(key)}: ")


def _read_elements(
    cursor: Cursor, brackets: str, element: Callable[[], Steps[None]], separator: str, closing: str
) -> Steps[None]:
    """Reads the rest of a container. As in Python, a separator may follow its last element."""
    cursor.write(brackets[0])
    comma = ""
    yield from cursor.skip_blanks()
    while not (yield from cursor.skip(closing)):
        cursor.write(comma)
        comma = ", "
        yield from element()
        yield from cursor.skip_blanks()
        if not (yield from cursor.looks_at(closing)):
            yield from cursor.expect(separator)
            yield from cursor.skip_blanks()
    cursor.write(brackets[1])


def _read_escape(cursor: Cursor) -> Steps[None]:
    """Reads what follows a backslash. Before an unknown letter it stays, as in Python."""
    letter = yield from cursor.take(1)
    if letter not in _DIGITS_AFTER:
        cursor.write_characters(_SHORT_ESCAPES.get(letter, "\\" + letter))
        return
    digits = yield from cursor.take(_DIGITS_AFTER[letter])
    if not _HEXADECIMAL.fullmatch(digits) or (code := int(digits, 16)) > 0x10FFFF:
        raise cursor.error("the end of a valid escape")
    if 0xD800 <= code <= 0xDFFF:  # it stays an escape, which JSON joins with the other half
        cursor.write(f"\\u{code:04x}")
    else:
        cursor.write_characters(chr(code))
