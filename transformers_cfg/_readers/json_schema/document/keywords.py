"""Reads a schema object into a formula."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from transformers_cfg._limits import limits, over_limit

from ..logic.constants import TYPES, NotJson, any_of_values
from ..logic.formulas import (
    FALSE,
    TRUE,
    UNKNOWN,
    AllOf,
    AnyOf,
    Conditional,
    Formula,
    OneOf,
    Subschema,
)
from ..logic.shapes import Local, Object, requiring
from ..text.formats import FORMATS
from .drafts import LOCAL_KEYWORDS
from .fields import Fields, plain_formula
from .local import read_local
from .nullable import why_nullable_is_ignored
from .references import Documents, Site, Unresolved, children
from .unevaluated import Evaluation

_COMBINATIONS = {"allOf": AllOf, "anyOf": AnyOf, "oneOf": OneOf}
_BRANCHING = {"anyOf", "oneOf", "not", "if", "dependencies", "dependentSchemas"}


class Reader:
    """A lazy reader that turns each subschema into a formula, once."""

    def __init__(self, documents: Documents) -> None:
        self._documents = documents
        self._report = documents.report
        self._subschemas: dict[tuple[int, str], Subschema] = {}
        self._targets: dict[tuple[object, str, str], Formula] = {}
        self._sites: dict[Formula, Site] = {}
        self._formatless: set[int] = set()  # the ids of schemas that reach no format
        self._nesting = limits().nesting
        self._evaluation = Evaluation(self._open, self._report)

    def root(self) -> Formula:
        return self.formula_at(self._documents.root)

    def close(self) -> None:
        """Breaks the reference cycles, so that the formulas need no garbage collection."""
        for subschema in self._subschemas.values():
            subschema.close()
        del self._evaluation

    def formula_at(self, site: Site) -> Formula:
        schema = site.schema
        if not isinstance(schema, dict):
            if isinstance(schema, bool):
                return TRUE if schema else FALSE
            self._report.refuse(site.place, "a schema must be an object, true or false")
            return UNKNOWN
        if (plain := plain_formula(schema, site.resource.draft)) is not None:
            return plain
        key = (id(schema), site.resource.uri)
        if key not in self._subschemas:
            if site.place.depth > self._nesting:
                error = over_limit("nesting", f"{str(site.place)[:80]}...: the schema is too deep")
                error.pointer = str(site.place)
                raise error
            self._report.spend(1)
            self._subschemas[key] = subschema = Subschema(partial(self._read, site), site.place)
            self._sites[subschema] = site
        return self._subschemas[key]

    def _read(self, site: Site) -> Formula:
        fields = Fields(site, self.formula_at)
        if reason := why_nullable_is_ignored(fields):
            self._documents.ignored_nullables.append((fields.place("nullable"), reason))
        if fields.keywords <= LOCAL_KEYWORDS:
            parts: list[Formula] = [read_local(fields)]
        else:
            parts = list(self._parts(fields))
            if "unevaluatedItems" in fields.keywords or "unevaluatedProperties" in fields.keywords:
                parts += self._evaluation.conditions(fields, parts)
            if fields.always_allows_null():
                parts = [AnyOf(AllOf(*parts), Local(TYPES["null"]))]
        if not fields.is_complete:
            parts.append(UNKNOWN)
        return parts[0] if len(parts) == 1 else AllOf(*parts)

    def _open(self, formula: Formula) -> tuple[Fields, list[Formula]] | None:
        """Returns a subschema's keywords, and the formulas that they apply to the same value."""
        if formula not in self._sites:
            return None
        fields = Fields(self._sites[formula], self.formula_at)
        return fields, list(self._parts(fields))

    def _parts(self, fields: Fields) -> Iterator[Formula]:
        """Yields a schema's formulas in the order of their keys: unconditional ones first."""
        keywords = [keyword for keyword in fields.schema if keyword in fields.keywords]
        if "properties" not in keywords and not LOCAL_KEYWORDS.isdisjoint(keywords):
            yield read_local(fields)
        for keyword in sorted(keywords, key=_BRANCHING.__contains__):
            if keyword == "properties":
                yield read_local(fields)
            elif keyword in ("$ref", "$dynamicRef", "$recursiveRef"):
                yield self._reference(fields, keyword)
            elif keyword in ("enum", "const"):
                yield self._values(fields, keyword)
            elif keyword in _COMBINATIONS:
                if (parts := fields.each(keyword)) is not None:
                    yield _COMBINATIONS[keyword](*parts)
            elif keyword == "not":
                # The AnyOf keeps a double negation from cancelling, since a `not` marks no item or
                # property as evaluated.
                yield ~AnyOf(fields.subschema(fields.schema[keyword], keyword))
            elif keyword == "if":
                test = fields.site.child(fields.schema[keyword], keyword)
                branches = (fields.subschema(*schema) for schema in fields.conditional())
                yield Conditional(*branches, tests_format=self._reaches_format(test))
            elif keyword.startswith("depend"):
                yield from _dependencies(fields, keyword)

    def _reaches_format(self, start: Site) -> bool:
        """Tells whether this schema, or one that it refers to, has a format that we assert."""
        sites, seen = [start], set()
        for site in sites:  # the loop appends to this list
            schema = site.schema
            if not isinstance(schema, dict) or id(schema) in seen or id(schema) in self._formatless:
                continue
            seen.add(id(schema))
            if isinstance(name := schema.get("format"), str) and name in FORMATS:
                return True
            sites += (child for _, child in children(site))
            if isinstance(reference := schema.get("$ref"), str):
                with suppress(Unresolved):
                    sites.append(self._documents.resolve(reference, site.resource))
        self._formatless |= seen
        return False

    def _reference(self, fields: Fields, keyword: str) -> Formula:
        reference, resource = fields.get(keyword, str, "a string"), fields.site.resource
        if reference is None:
            return TRUE
        if (key := (resource, keyword, reference)) not in self._targets:
            try:
                self._targets[key] = self.formula_at(
                    self._documents.resolve(reference, resource, keyword)
                )
            except Unresolved as error:
                fields.refuse(str(error).removesuffix("?"), keyword)
                return TRUE
        return self._targets[key]

    def _values(self, fields: Fields, keyword: str) -> Formula:
        if keyword == "const":
            values = [fields.schema[keyword]]
        elif (values := fields.get(keyword, (list, tuple), "a list")) is None:
            return TRUE
        try:
            return any_of_values(values, self._report)
        except NotJson:
            fields.refuse("this holds a value that JSON cannot write", keyword)
            return TRUE


def _dependencies(fields: Fields, keyword: str) -> Iterator[Formula]:
    for name, needed in fields.mapping(keyword).items():
        present = Local(Object(required=(name,)))
        if keyword != "dependentRequired" and not isinstance(needed, (list, tuple)):
            yield Conditional(present, fields.subschema(needed, keyword, name), TRUE)
            continue
        names = fields.names(needed, keyword, name)
        yield from (AnyOf(~present, requiring(other)) for other in names)
