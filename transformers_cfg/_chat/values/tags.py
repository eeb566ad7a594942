"""Reads the notations with a tag for each argument, whose strings are raw text.

Where a schema allows a string and another type, the text is that other value if it can be read as
one. The grammar leaves out the strings that this would misread.
"""

from transformers_cfg._readers.json_schema.emit.value_types import ValueTypes
from transformers_cfg._readers.json_schema.notation import (
    BLANKS,
    EITHER_WORDS,
    TYPE_NAMES,
    Literals,
    NestedTags,
    Tags,
    Words,
    slash_ends_tag,
    split_blanks,
)

from .cursor import Cursor, Steps
from .literals import read_bare_key, read_scalar, read_string, read_value, write_key

_ANY_TYPE = frozenset([*TYPE_NAMES, "integer"])
_EMPTY_VALUES = {"string": '""', "array": "[]", "object": "{}", "null": "null", None: "null"}


def read_tags(cursor: Cursor, notation: Tags, types: ValueTypes) -> Steps[None]:
    gap, marker, trailer = split_blanks(notation.after_value)
    cursor.write("{")
    comma = separator = ""
    while (yield from cursor.attempt(_open_tag(cursor, notation.before_key, separator))):
        key = yield from read_bare_key(cursor, notation.after_key)
        cursor.write(comma)
        write_key(cursor, key)
        comma, separator = ", ", notation.separator
        labelled = notation.types_after((yield from _read_label(cursor, notation)))
        allowed = labelled & types.under(key).names or labelled
        if "string" not in allowed:
            yield from cursor.skip_blanks()
            yield from read_value(cursor, notation.values)
        elif not (yield from read_string(cursor, notation.quotes)):
            words = notation.words or notation.values.words
            yield from _read_raw(cursor, notation.after_value, allowed, words, notation.values)
        yield from cursor.skip(gap)
        if not (yield from cursor.looks_at(marker)):
            yield from cursor.skip_blanks()
        yield from cursor.expect(marker)
        yield from cursor.skip(trailer)
    cursor.write("}")


def read_nested_tags(cursor: Cursor, notation: NestedTags, types: ValueTypes) -> Steps[None]:
    if (key := (yield from _next_key(cursor, notation))) is None:
        cursor.write("{}")
    else:
        yield from _read_children(cursor, notation, types.closed, key, is_array=False)


def _open_tag(cursor: Cursor, before_key: str, separator: str = "") -> Steps[bool]:
    """Reads up to the next key, and tells whether there is one."""
    for piece in (separator.strip(BLANKS), before_key.lstrip(BLANKS)):
        yield from cursor.skip_blanks()
        yield from cursor.expect(piece)
    return not (slash_ends_tag(before_key) and (yield from cursor.looks_at("/")))


def _read_label(cursor: Cursor, notation: Tags) -> Steps[str]:
    for label in notation.labels():
        gap, marker, trailer = split_blanks(label)
        if (yield from cursor.skip(gap + marker)):
            yield from cursor.skip(trailer)
            return label
    raise cursor.error(repr(notation.after_key))


def _read_raw(
    cursor: Cursor, closing: str, allowed: frozenset[str], words: Words, values: Literals | None
) -> Steps[None]:
    """Reads a value that may be a string. `values` is the notation of containers, if any."""
    gap, marker, _ = split_blanks(closing)

    def other_value() -> Steps[bool]:
        for type_name, bracket in (("array", "["), ("object", "{")):
            if values and type_name in allowed and (yield from cursor.looks_at(bracket)):
                yield from read_value(cursor, values)
                break
        else:
            if (yield from read_scalar(cursor, words)) not in allowed:
                return False
        return (yield from cursor.looks_at(gap + marker)) or (yield from cursor.looks_at(marker))

    if allowed == {"string"} or not (yield from cursor.attempt(other_value())):
        cursor.write('"')
        yield from cursor.copy_before(marker, gap)
        cursor.write('"')


def _next_key(cursor: Cursor, notation: NestedTags) -> Steps[str | None]:
    """Reads a start tag if one is next, and returns its key."""
    if (yield from cursor.looks_at(notation.before_end_key)):
        return None
    if not (yield from cursor.attempt(_open_tag(cursor, notation.before_key))):
        return None
    key = yield from read_bare_key(cursor, notation.after_key)
    yield from cursor.expect(notation.after_key)
    return key


def _read_children(
    cursor: Cursor, notation: NestedTags, types: ValueTypes, key: str | None, is_array: bool
) -> Steps[None]:
    """Reads the elements of a container, from just after the start tag of the first."""
    cursor.write("[" if is_array else "{")
    while key is not None:
        if not is_array:
            write_key(cursor, key)
        yield from _read_contents(cursor, notation, types.items if is_array else types.under(key))
        if not (yield from cursor.looks_at(notation.before_end_key)):
            yield from cursor.skip_blanks()
        yield from cursor.expect(notation.before_end_key)
        if is_array or not types.under(None).names:
            yield from cursor.expect(key)
        else:  # the grammar cannot make an end tag repeat an undeclared key
            yield from read_bare_key(cursor, notation.after_end_key)
        yield from cursor.expect(notation.after_end_key)
        if (key := (yield from _next_key(cursor, notation))) is not None:
            cursor.write(", ")
    cursor.write("]" if is_array else "}")


def _read_contents(cursor: Cursor, notation: NestedTags, types: ValueTypes) -> Steps[None]:
    allowed = types.names or _ANY_TYPE
    if "string" not in allowed:
        yield from cursor.skip_blanks()
    if (yield from cursor.looks_at(notation.before_end_key)):
        cursor.write(_EMPTY_VALUES[notation.type_of_empty(allowed)])
    elif allowed & {"array", "object"} and (yield from cursor.looks_at(notation.before_key)):
        if (key := (yield from _next_key(cursor, notation))) is None:
            raise cursor.error("a start tag")
        is_array = key == notation.item and "array" in allowed
        yield from _read_children(cursor, notation, types, key, is_array)
    elif "string" in allowed:
        yield from _read_raw(cursor, notation.before_end_key, allowed, notation.words, None)
    else:
        yield from read_scalar(cursor, EITHER_WORDS)
