"""Finds the characters of a Unicode class by asking a regex engine, so that no table goes stale."""

from collections import defaultdict
from functools import cache, lru_cache
from importlib import import_module
from typing import Any

import numpy as np

from transformers_cfg._expression import ranges as _ranges


def matched_by(run: Any) -> _ranges.Ranges:
    """The characters of a class, from a compiled pattern for one or more of them."""
    return tuple((match.start(), match.end() - 1) for match in run.finditer(every_character()))


@lru_cache(maxsize=256)
def with_property(name: str) -> _ranges.Ranges | None:
    """The characters of `\\p{name}`, or None if there is no such property."""
    regex = import_module("regex")
    try:
        return matched_by(regex.compile(rf"\p{{{name}}}+"))
    except regex.error:
        return None


@cache
def cased_characters() -> str:
    """Every character that ignoring case can affect."""
    text = every_character()
    blocks = (text[start : start + 256] for start in range(0, len(text), 256))
    return "".join(filter(_has_case, "".join(filter(_has_case, blocks))))


@cache
def cased_ranges() -> _ranges.Ranges:
    return _ranges.of_characters(cased_characters())


@lru_cache(maxsize=1024)
def in_any_case(ranges: _ranges.Ranges) -> _ranges.Ranges:
    """These characters, and all that have the same simple case folding as one of them."""
    cased = _ranges.intersection(ranges, cased_ranges())
    codes = (code for low, high in cased for code in range(low, high + 1))
    variants = "".join(_by_folding()[chr(code).casefold()] for code in codes)
    return _ranges.union(ranges + _ranges.of_characters(variants))


@cache
def _by_folding() -> dict[str, str]:
    groups: dict[str, str] = defaultdict(str)
    for character in cased_characters():
        groups[character.casefold()] += character
    return groups


def _has_case(text: str) -> bool:
    return text.lower() != text or text.upper() != text


@cache
def every_character() -> str:
    codes = np.arange(_ranges.LAST_CODE_POINT + 1, dtype="<u4")
    codes[0xD800:0xE000] = 0xD7FF  # surrogates decode slowly, and never match anyway
    return codes.tobytes().decode("utf-32-le")
