"""Typed access to the keywords of one schema object."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from transformers_cfg._errors import did_you_mean
from transformers_cfg._work_meter import SUBSCHEMA

from ..logic.constants import TYPES, is_number
from ..logic.formulas import TRUE, Formula
from ..logic.shapes import Local
from ..report import Place
from ..text.extensions import Language, read_language
from ..text.formats import FORMATS, read_format
from ..text.patterns import Pattern, read_pattern
from .dialects import is_unset, standard_types
from .drafts import KEYWORDS
from .references import Site

_LARGE = 100  # a schema with more keys is scanned once, not for each reference to it
_PLAIN = {name: Local(shape) for name, shape in TYPES.items()}


def plain_formula(schema: dict[str, Any], draft: int) -> Formula | None:
    """Returns a shared formula if the schema has no keyword but `type`, or else None."""
    if len(schema) > _LARGE or schema.get("nullable"):
        return None
    count = len(KEYWORDS[draft].intersection(schema))
    if count == 1 and type(name := schema.get("type")) is str:
        return _PLAIN.get(name)
    return None if count else TRUE


class Fields:
    """The keywords of one schema object. An absent or invalid one reads as None or as empty."""

    def __init__(self, site: Site, formula_at: Callable[[Site], Formula]) -> None:
        self.site = site
        self.schema: dict[str, Any] = site.schema
        self.draft = site.resource.draft
        self.dialect = site.resource.dialect
        self.is_nullable = self.schema.get("nullable") is True and self.dialect != "standard"
        self.keywords = site.keywords()
        site.open(self.keywords, SUBSCHEMA)
        self.report = site.resource.report
        self.is_complete = True  # no keyword is left out
        self._formula_at = formula_at

    def place(self, keyword: str) -> Place:
        return self.site.place.child(keyword)

    def refuse(self, reason: str, *keys: str) -> None:
        self.report.refuse(self.site.place.child(*keys), reason)
        self.is_complete = False

    def get(self, keyword: str, kind: type | tuple[type, ...], described: str) -> Any:
        if keyword not in self.keywords:
            return None
        if isinstance(value := self.schema[keyword], kind):
            return value
        self.refuse(f"this must be {described}", keyword)
        return None

    def types(self) -> list[str] | None:
        """Returns the standard names of the types that `type` allows."""
        if "type" not in self.keywords:
            return None
        if (names := standard_types(given := self.schema["type"])) is None:
            listed = given if isinstance(given, (list, tuple)) else [given]
            unknown = next(name for name in listed if standard_types([name]) is None)
            self.refuse(_why_no_type(unknown), "type")
        elif self.is_nullable and "null" not in names:
            names.append("null")
        return names

    def always_allows_null(self) -> bool:
        """Tells whether `nullable` overrides all other keywords, as it does for `Optional[...]`."""
        return self.is_nullable and self.dialect == "tool"

    def number(self, keyword: str) -> float | None:
        if keyword not in self.keywords:
            return None
        if is_number(value := self.schema[keyword]):
            return +value  # type: ignore[no-any-return]
        self.refuse("this must be a finite number, of at most 600 digits", keyword)
        return None

    def count(self, keyword: str) -> int | None:
        if keyword not in self.keywords:
            return None
        if is_number(value := self.schema[keyword]) and value >= 0 and not value % 1:
            return int(value)
        self.refuse("this must be a whole number from 0 up", keyword)
        return None

    def names(self, value: Any, *keys: str) -> tuple[str, ...]:
        if isinstance(value, (list, tuple)) and _are_strings(value):
            return tuple(dict.fromkeys(value))
        self.refuse("this must be a list of property names", *keys)
        return ()

    def pattern(self, source: str, *keys: str) -> Pattern | None:
        place = self.site.place.child(*keys)
        if isinstance(source, Language):
            found = self.report.once(read_language, source.call, place)
        else:
            found = self.report.once(read_pattern, source, place)
        self.is_complete &= found is not None
        return found

    def format(self) -> Pattern | None:
        """Returns the pattern of the format, unless that is absent or only an annotation."""
        name = self.get("format", str, "a string")
        if isinstance(name, Language):
            return self.pattern(name, "format")
        return (
            self.report.once(read_format, name, self.place("format")) if name in FORMATS else None
        )

    def mapping(self, keyword: str) -> dict[str, Any]:
        found: dict[str, Any] = self.get(keyword, dict, "an object") or {}
        if _are_strings(found):
            return found
        self.refuse("its keys must be strings", keyword)
        return {}

    def subschema(self, schema: Any, *keys: str | int) -> Formula:
        has_our_draft = type(schema) is dict and "$schema" not in schema
        if has_our_draft and (plain := plain_formula(schema, self.draft)) is not None:
            return plain
        return self._formula_at(self.site.child(schema, *keys))

    def one(self, keyword: str) -> Formula | None:
        return self.subschema(self.schema[keyword], keyword) if keyword in self.keywords else None

    def conditional(self) -> list[tuple[Any, str]]:
        """Returns the schemas of `if`, `then` and `else`, each with its keyword."""
        keys = ("if", "then", "else")
        return [(is_unset(self.schema, key) or self.schema[key], key) for key in keys]

    def each(self, keyword: str) -> list[Formula] | None:
        schemas = self.get(keyword, (list, tuple), "a list of schemas")
        if schemas is None:
            return None
        return [self.subschema(schema, keyword, index) for index, schema in enumerate(schemas)]


def _why_no_type(name: object) -> str:
    if name is None:
        return 'null is not the name of a type; for the type of null, write "null" in quotes'
    if not isinstance(name, str):
        return "this must be a type's name, or a list of them"
    hint = did_you_mean(name, TYPES) or f"; there are: {', '.join(TYPES)}"
    return f"there is no type {name!r}{hint}".removesuffix("?")


def _are_strings(values: Iterable[object]) -> bool:
    return all(map(str.__instancecheck__, values))
