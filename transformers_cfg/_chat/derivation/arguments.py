"""Finds the notation in which a template writes the arguments of a call."""

import json
import re
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from transformers_cfg._errors import GrammarError
from transformers_cfg._readers.json_schema.notation import (
    EITHER_WORDS,
    JSON,
    JSON_WORDS,
    PYTHON_OR_JSON,
    Keywords,
    Literals,
    NestedTags,
    Notation,
    Quote,
    Tags,
    Words,
)

from ..markers import common_end, common_start
from .probes import KEY, OTHER_KEY, OTHER_VALUE, TYPED_ARGUMENTS, VALUE

# Renders one call with these arguments.
Write = Callable[[dict[str, Any]], str]

_AWKWARD = "Zq<&\\\nvalue"  # a string that a template may escape or wrap
# How a template may spell the value of each type in `TYPED_ARGUMENTS`.
_VALUES = {
    "number": "4242",
    "boolean": "[Tt]rue",
    "null": "null|None",
    "array": r"\[\s*4242\s*\]",
    "object": r"\{.*\}",
}


def find_notation(write: Write) -> tuple[Notation, str]:
    """Returns the notation, and its text for the arguments `{KEY: VALUE}`."""
    text = write({KEY: VALUE})
    if found := re.search(rf'\{{\s*"{KEY}"\s*:\s*"{VALUE}"\s*\}}', text):
        return JSON, found[0]
    if found := re.search(rf"\{{'{KEY}': '{VALUE}'\}}", text):
        return PYTHON_OR_JSON, found[0]
    if found := re.search(rf"\{{{KEY}:(\S+){VALUE}\1\}}", text):
        is_json = json.dumps(_AWKWARD) in write({KEY: _AWKWARD})
        quotes = JSON.quotes if is_json else (Quote(found[1], found[1]),)
        return Literals(quotes, _words(write), bare_keys=True), found[0]
    if found := re.search(rf"\({KEY}( ?= ?)(['\"]){VALUE}\2\)", text):
        return _keywords(write, found[1]), found[0]

    lead, after_key, tail = _split(text, KEY, VALUE)
    if KEY in tail:
        return _nested_tags(write, lead, after_key, tail)
    return _tags(write, lead, after_key, tail)


def _keywords(write: Write, after_key: str) -> Keywords:
    typed = write(dict(TYPED_ARGUMENTS.values()))
    values = PYTHON_OR_JSON if re.search("'|True|None", typed) else JSON
    is_raw = _AWKWARD in write({KEY: _AWKWARD})
    quotes = (Quote("'", "'"), Quote('"', '"')) if is_raw else ()
    return Keywords(values, quotes, after_key=after_key)


def _tags(write: Write, lead: str, after_key: str, tail: str) -> tuple[Tags, str]:
    _, between, _ = _split(write({KEY: VALUE, OTHER_KEY: OTHER_VALUE}), VALUE, OTHER_KEY)
    after_value = common_start(between, tail).removesuffix("<")
    rest = between[len(after_value) :]
    before_key = common_end(lead, rest)
    if not (before_key.strip() and after_key and after_value.strip()):
        raise GrammarError(f"its notation for arguments is not known: {lead + KEY!r:.200}")
    tags = Tags(before_key, after_key, after_value, rest.removesuffix(before_key))

    labels, spellings = {"string": after_key}, {}
    for kind, pattern in _VALUES.items():
        key, value = TYPED_ARGUMENTS[kind]
        text = write({key: value}).partition(key)[2].removesuffix(tail)
        if found := re.fullmatch(f"(.+?)({pattern})", text, re.DOTALL):
            labels[kind], spellings[kind] = found.groups()
    usual = labels.get("number", after_key)
    tags = replace(
        tags,
        after_key=usual,
        after_key_by_type=tuple((kind, text) for kind, text in labels.items() if text != usual),
        values=PYTHON_OR_JSON if "'" in spellings.get("object", "") else JSON,
        words=_words(write),
        quotes=_wrapping(write, after_key, tail),
    )
    return tags, before_key + KEY + after_key + VALUE + after_value


def _wrapping(write: Write, after_key: str, tail: str) -> tuple[Quote, ...]:
    """Returns the marks that a template puts around an awkward string in a tag, if any."""
    text = write({KEY: _AWKWARD}).partition(KEY + after_key)[2].removesuffix(tail)
    opening, found, closing = text.partition(_AWKWARD)
    if not found:
        raise GrammarError(f"it escapes the string {json.dumps(_AWKWARD)} in a tag as {text!r}")
    return (Quote(opening, closing),) if opening and closing else ()


def _nested_tags(write: Write, lead: str, after_key: str, tail: str) -> tuple[NestedTags, str]:
    before_end_key = tail.partition(KEY)[0]
    before_key = before_end_key.replace("/", "")
    tags = NestedTags(before_key, after_key, before_end_key, after_key, words=_words(write))
    key, value = TYPED_ARGUMENTS["array"]
    start = re.escape(key + after_key + before_key)
    if item := re.search(rf"{start}(\w+)", write({key: value})):
        tags = replace(tags, item=item[1])
    return tags, before_key + KEY + after_key + VALUE + before_end_key + KEY + after_key


def _words(write: Write) -> Words:
    """Returns the spellings of constants. Jinja prints Python's, but models also write JSON's."""
    text = write(dict(TYPED_ARGUMENTS[kind] for kind in ("boolean", "null")))
    if "True" in text:
        return EITHER_WORDS
    return replace(JSON_WORDS, null=EITHER_WORDS.null) if "None" in text else JSON_WORDS


def _split(text: str, first: str, second: str) -> tuple[str, str, str]:
    """Returns the texts before, between and after two texts of a probe."""
    lead, _, rest = text.partition(first)
    between, found, tail = rest.partition(second)
    if not found:
        raise GrammarError(f"it does not write each key and then its value: {text!r:.200}")
    return lead, between, tail
