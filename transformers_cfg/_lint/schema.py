"""Likely mistakes in a JSON Schema, each at its place in the text."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from transformers_cfg._definition import Definition
from transformers_cfg._readers.files import is_yaml
from transformers_cfg._readers.guards import refusing_deep_nesting
from transformers_cfg._readers.json_schema import read_json_schema
from transformers_cfg._readers.json_schema.document import references
from transformers_cfg._readers.json_schema.document.fields import Fields
from transformers_cfg._readers.json_schema.document.keywords import Reader
from transformers_cfg._readers.json_schema.document.references import Documents, Site, Unresolved
from transformers_cfg._readers.json_schema.document.source import parse_document
from transformers_cfg._readers.json_schema.report import ROOT, Place, Report
from transformers_cfg._readers.yaml_files import YamlFile

from .linter import Finding, Linter
from .outline import Outline
from .schema_keywords import ineffective_keywords, missing_type
from .schema_values import impossible_parts

_REPEATS = 100  # the most repeated keys to report, since each takes a pass over the text

_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
_FOR_THE_SAME_VALUE = {
    *("allOf", "anyOf", "oneOf", "not", "if", "then", "else"),
    *("dependencies", "dependentSchemas"),
}
_FOR_ITS_PARTS = {
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems", "additionalItems", "unevaluatedItems"),
}
_CONDITIONS = {"contains", "propertyNames"}


class FormatLinter(Linter):
    _document: Any = None

    def read(self) -> Definition:
        with refusing_deep_nesting("the schema"):
            self._document = parse_document(self.source)
        # The reader would take a string for JSON text, and a list for a Python type.
        given = self._document if isinstance(self._document, dict) else self.source
        expression, recipe = read_json_schema(given, **self.options)
        return Definition(expression, self.source.name, self.source, "schema", recipe)

    def mistakes(self) -> Iterator[Finding]:
        if self._document is None:
            return
        report = Report(strict=False)  # what the reader refuses, it has reported
        dialect = self.options.get("dialect", "standard")
        others = self.options.get("references", {})
        documents = Documents(self._document, others, dialect, report)
        outline: Outline | YamlFile
        if is_yaml(self.source.name):
            outline = YamlFile(self.source)
        else:
            outline = Outline(self.source.text)
            for later, earlier, key in sorted(outline.repeated)[:_REPEATS]:
                line, _ = self.source.position(earlier)
                yield later, f"this {key!r} replaces the one on line {line}"
        for place, message in _Schema(documents, report, outline).mistakes():
            yield outline.path_to(place.path())[-1], message


class _Schema:
    def __init__(self, documents: Documents, report: Report, outline: Outline | YamlFile) -> None:
        self._documents, self._report, self._outline = documents, report, outline
        self._formula_at = Reader(documents).formula_at
        self._targets: list[Place] = []

    def mistakes(self) -> Iterator[tuple[Place, str]]:
        reached: dict[int, Fields] = {}
        # Each schema comes with whether it is the only one that describes its value.
        waiting = [(self._documents.root, True)]
        for site, is_alone in waiting:  # the loop appends to this list
            if isinstance(site.schema, dict) and id(site.schema) not in reached:
                reached[id(site.schema)] = fields = Fields(site, self._formula_at)
                yield from ineffective_keywords(fields)
                is_alone = is_alone and fields.keywords.isdisjoint(_FOR_THE_SAME_VALUE)
                if fields.keywords & _REFERENCES:
                    is_alone_there = is_alone and len(fields.keywords) == 1
                    waiting += [(target, is_alone_there) for target in self._referred(fields)]
                    is_alone = False
                if is_alone:
                    yield from missing_type(fields)
                for keyword, inner in _subschemas(fields):
                    waiting.append((inner, is_alone and keyword in _FOR_ITS_PARTS))
        yield from self._unused_definitions(list(reached.values()))
        yield from impossible_parts(list(reached.values()), self._formula_at, self._report)

    def _referred(self, fields: Fields) -> Iterator[Site]:
        for keyword in fields.keywords & _REFERENCES:
            with suppress(Unresolved):
                if (reference := fields.get(keyword, str, "a string")) is not None:
                    target = self._documents.resolve(reference, fields.site.resource, keyword)
                    if target.place.root() is ROOT:  # another document has its own text
                        self._targets.append(target.place)
                        yield target

    def _unused_definitions(self, reached: list[Fields]) -> Iterator[tuple[Place, str]]:
        path_to = self._outline.path_to
        used = {offset for target in self._targets for offset in path_to(target.path())}
        for fields in reached:
            for keyword in ("$defs", "definitions"):
                definitions = fields.schema.get(keyword)
                for name in definitions if isinstance(definitions, dict) else ():
                    place = fields.site.place.child(keyword, name)
                    if path_to(place.path())[-1] not in used:
                        yield place, f"the definition {name!r} is unreachable: no $ref leads to it"


def _subschemas(fields: Fields) -> Iterator[tuple[str, Site]]:
    read = fields.keywords | ({"then", "else"} if "if" in fields.keywords else set())
    read &= _FOR_THE_SAME_VALUE | _FOR_ITS_PARTS | _CONDITIONS
    if used := {keyword: value for keyword, value in fields.schema.items() if keyword in read}:
        yield from references.children(fields.site._replace(schema=used))
