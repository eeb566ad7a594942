"""Translates `str`, with its lengths, patterns and the changes that pydantic makes to it."""

import re
from collections.abc import Iterator
from functools import cache

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Characters, Expression, Repeat, Sequence
from transformers_cfg._work_meter import WorkMeter

from ..json_schema.text.extensions import Language
from ..regex.builder import build
from ..regex.python import PatternError, PatternReader
from ..regex.rust import read_rust_search
from ..regex.unicode import cased_characters, every_character
from .context import LENGTHS, Check, Context, Core, Document, all_of, counts, lengths
from .languages import fault_in, regex

_CHANGES = ("strip_whitespace", "to_lower", "to_upper")
# In the order in which pydantic applies them.
_STEPS = ("strip_whitespace", "ascii_only", *LENGTHS, "pattern", "to_lower", "to_upper")
_PREDICATES = ("islower", "isupper", "isdigit")
STRING_CHECKS = (*_STEPS, *_PREDICATES, "format")

_SPACE = r"\t-\r \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"  # Rust's
_STRIPPED = f"(?:[^{_SPACE}](?:[^]*[^{_SPACE}])?)?"


def checks_of_str(schema: Core, at: Context) -> list[Check]:
    """Returns the steps of a `str` node, with those that the configuration adds."""
    checks = []
    for name in _STEPS:
        value = schema.get(name, at.config.get(f"str_{name}"))
        if value is not None and value is not False:
            if name == "pattern":
                value = _pattern(value, at.setting(schema, "regex_engine"))
            checks.append(Check(name, value))
    return checks


def read_str(schema: Core, at: Context) -> Document:
    others = {key: value for key, value in schema.items() if key not in _STEPS}
    checks = at.then(*checks_of_str(schema, at)).take_checks(others, *STRING_CHECKS)
    least, most = lengths(checks)
    if most is not None and least > most:
        raise at.no_value()
    conditions = []
    for keyword, language in _languages(checks, at.is_counted):
        if fault := fault_in(language):
            at.refuse(f"the pattern {str(language)!r} cannot be enforced: {fault}")
        else:
            conditions.append({keyword: language})
    document = {"type": "string", **counts("Length", least, most)}
    return document | all_of(conditions) if conditions else document


def _languages(checks: list[Check], is_counted: bool) -> Iterator[tuple[str, Language]]:
    """Yields the conditions on the text. Where a change matters, the text must not need it."""
    for index, (name, value, *_) in enumerate(checks):
        later = {check.name for check in checks[index + 1 :]}.difference(_CHANGES)
        if name in ("pattern", "format"):
            yield name, value
        elif name == "ascii_only":
            yield "format", Language("ASCII", regex, r"[\0-\x7f]*")
        elif name in _PREDICATES:
            yield "format", Language(f"str.{name}", _satisfying, name)
        elif name == "strip_whitespace" and (is_counted or later - {"max_length"}):
            yield "format", Language("no whitespace at either end", regex, _STRIPPED)
        elif name in ("to_lower", "to_upper") and (is_counted or later):
            only_length = not is_counted and later <= set(LENGTHS)
            yield "format", Language(f"unchanged by {name}", _unchanged, name[3:], only_length)


def _pattern(given: str | re.Pattern[str], engine: str | None) -> Language:
    if isinstance(given, re.Pattern):
        return Language(given.pattern, _read_python_search, given.pattern, given.flags)
    if engine == "python-re":
        return Language(given, _read_python_search, given, 0)
    return Language(given, read_rust_search, given)


def _read_python_search(pattern: str, flags: int) -> Expression:
    meter = WorkMeter("the pattern")
    try:
        parsed = PatternReader(meter).read(Source(pattern, meter.name), flags)
    except PatternError as error:
        raise GrammarError(str(error)) from None
    return build(parsed, meter, search=True, rules=False)


def _unchanged(method: str, only_length: bool) -> Expression:
    """Returns the texts that `str.lower` or `str.upper` leaves as they are, or as long."""
    pairs = ((each, getattr(each, method)()) for each in cased_characters())
    changed = (old for old, new in pairs if (len(new) > 1 if only_length else new != old))
    return Repeat(Characters(_ranges.complement(_ranges.of_characters(changed))), 0, None)


def _satisfying(predicate: str) -> Expression:
    """Returns the texts for which a method such as `str.islower` is true."""
    needed = allowed = _characters(predicate, "")
    if predicate != "isdigit":  # beside one letter of the case, there may be any without case
        allowed = _characters(predicate, "a" if predicate == "islower" else "A")
    others = Characters(_ranges.intersection(allowed, _ranges.complement(needed)))
    rest = Repeat(Characters(allowed), 0, None)
    return Sequence((Repeat(others, 0, None), Characters(needed), rest))


@cache
def _characters(predicate: str, prefix: str) -> _ranges.Ranges:
    """Returns the characters that satisfy a predicate when they follow `prefix`."""
    holds = bytes(map(getattr(str, predicate), map(prefix.__add__, every_character())))
    return tuple((run.start(), run.end() - 1) for run in re.finditer(b"\x01+", holds))
