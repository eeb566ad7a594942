"""Finds the schema that a `$ref` names. Nothing is ever fetched."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple
from urllib.parse import unquote, urljoin

from transformers_cfg._errors import did_you_mean
from transformers_cfg._work_meter import LOOP, SCAN

from ..report import ROOT, Place, Report
from .dialects import Dialect, is_unset
from .drafts import KEYWORDS, UNSTATED, draft_of
from .source import parse_document

_NAMED = {
    *("properties", "patternProperties", "definitions", "$defs"),
    *("dependencies", "dependentSchemas"),
}
_INDEX = re.compile("0|[1-9][0-9]{0,17}")
_KNOWN = {*KEYWORDS[UNSTATED], *_NAMED, "then", "else", "contentSchema"}
_DATA = {"enum", "const", "default", "examples"}
# The work for each item of a keyword's list. Under any other keyword, an item is only looked at.
_ITEM_WORK = dict.fromkeys(("allOf", "anyOf", "oneOf", "prefixItems", "items"), 1.0)
_ITEM_WORK |= dict.fromkeys(("type", "required", "enum", "const"), SCAN)
_DEPENDENCIES = {"dependencies", "dependentRequired"}
_CONTAINERS = (dict, list, tuple)

# The URI of a user's schema among the references, when the root is a wrapper of ours around it.
# Messages and pointers treat that schema as the root.
WRAPPED_URI = "(wrapped)"


class Unresolved(Exception):
    """The error for a reference that has no target. Its text is the reason."""


@dataclass(slots=True, eq=False)
class Resource:
    """A schema with a URI of its own, which the references inside it are relative to."""

    schema: Any
    place: Place
    uri: str
    draft: int
    dialect: Dialect
    report: Report

    def locate(self, reference: str) -> tuple[str, str]:
        """Splits a reference into an absolute URI, or "" if it has none, and a fragment."""
        characters = len(self.uri) + 2 * len(reference)  # a reference is also unquoted
        self.report.spend(1 + reference.count("/") + characters * SCAN)
        uri, _, fragment = reference.partition("#")
        return uri and _join(self.uri, uri), fragment


class Site(NamedTuple):
    """A subschema, with its JSON pointer and the resource that gives it a base URI."""

    schema: Any
    place: Place
    resource: Resource

    def child(self, schema: Any, *keys: str | int) -> Site:
        place, resource = self.place.child(*keys), self.resource
        if isinstance(schema, dict) and ("$id" in schema or "id" in schema):
            draft = draft_of(schema, place, resource.draft)
            if uri := resource.locate(_identifier(schema, draft))[0]:
                resource = Resource(schema, place, uri, draft, resource.dialect, resource.report)
        return Site(schema, place, resource)

    def keywords(self) -> set[str]:
        """Returns the keywords of this schema object that constrain a value in its draft."""
        schema, draft = self.schema, self.resource.draft
        found = KEYWORDS[draft].intersection(schema)
        found -= {key for key in found if schema[key] is None and is_unset(schema, key)}
        return {"$ref"} if draft <= 7 and "$ref" in found else found

    def open(self, keywords: Iterable[str], work: float = 1) -> None:
        """Charges `work` and one pass over these keywords. Whatever reads a schema calls this."""
        work += (len(self.schema) + len(self.resource.uri)) * SCAN
        for keyword in keywords:
            value = self.schema[keyword]
            if isinstance(value, dict):
                work += len(value) * LOOP
                if keyword in _DEPENDENCIES:  # each name in these lists becomes a clause
                    work += sum(len(v) for v in value.values() if isinstance(v, (list, tuple)))
            elif isinstance(value, (list, tuple)):
                work += len(value) * _ITEM_WORK.get(keyword, LOOP)
        self.resource.report.spend(work)


class Documents:
    """The root schema and the documents that it may refer to, with an index of their URIs."""

    def __init__(
        self, schema: Any, references: Mapping[str, Any], dialect: Dialect, report: Report
    ) -> None:
        self.root = _document(schema, ROOT, "", Resource(None, ROOT, "", UNSTATED, dialect, report))
        self.ignored_nullables: list[tuple[Place, str]] = []  # found by the reader, with reasons
        self._main = self.root  # the user's schema
        self._references = references
        self.report = report
        self._sites: dict[str, Site] = {}  # by URI, with an anchor or without
        # By anchor, which is "" for $recursiveAnchor: the ids of the schemas that have it, and the
        # first of them in each resource.
        self._dynamic: dict[str, set[int]] = {}
        self._first_dynamic: dict[tuple[str, Resource], Site] = {}
        self._hints_left = 3  # they are slow, and without `strict` there can be many errors

    def resolve(self, reference: str, base: Resource, keyword: str = "$ref") -> Site:
        """Returns a reference's target. A dynamic one must have the same target in every scope."""
        site = self._target(reference, base)
        if keyword == "$ref":
            return site
        self._index()
        anchor = reference.partition("#")[2]
        candidates = self._dynamic.get(anchor, set())
        if len(candidates) < 2 or id(site.schema) not in candidates:
            return site
        if outermost := self._first_dynamic.get((anchor, self._main.resource)):
            return outermost
        raise Unresolved("its target depends on the way that leads here. Use $ref")

    def _target(self, reference: str, base: Resource) -> Site:
        uri, fragment = base.locate(reference)
        fragment = unquote(fragment)
        site = Site(base.schema, base.place, base)
        if uri and uri != base.uri:
            if uri not in self._index():
                raise Unresolved(
                    f"{uri!r} is not in this document, and nothing is ever fetched. Give its "
                    f"schema with references={{{uri!r}: schema}} (--reference in a command)"
                )
            site = self._sites[uri]
        if not fragment or fragment.startswith("/"):
            try:
                return self._follow(site, fragment)
            except Unresolved:
                if uri or base is self._main.resource or base.place.root() is not ROOT:
                    raise
            # Many authors overlook that an inner `$id` moves the base of their pointers.
            return self._follow(self._main, fragment)
        if found := self._index().get(f"{site.resource.uri}#{fragment}"):
            return found
        raise Unresolved(f"there is no anchor {fragment!r}")

    def references_read(self) -> Mapping[str, Any]:
        """Returns the other documents, or none if no reference has needed them."""
        return self._references if self._sites else {}

    def _follow(self, site: Site, pointer: str) -> Site:
        for token in pointer.split("/")[1:]:
            key, parent = token.replace("~1", "/").replace("~0", "~"), site.schema
            if isinstance(parent, dict) and key in parent:
                site = site.child(parent[key], key)
            elif isinstance(parent, list) and _INDEX.fullmatch(key) and int(key) < len(parent):
                site = site.child(parent[int(key)], key)
            else:
                raise Unresolved(f"there is no {key!r} in {site.place}{self._hint(key, parent)}")
        return site

    def _hint(self, key: str, parent: object) -> str:
        if not isinstance(parent, dict) or not self._hints_left:
            return ""
        self._hints_left -= 1
        return did_you_mean(key, map(str, parent))

    def _index(self) -> dict[str, Site]:
        """Returns the subschemas by URI. It is built on demand, since plain pointers need none."""
        if not self._sites:
            self._add(self.root)
            for uri, given in self._references.items():
                uri = uri.removesuffix("#")
                place = ROOT if uri == WRAPPED_URI else Place(None, (uri,))
                site = _document(parse_document(given, uri), place, uri, self.root.resource)
                if uri == WRAPPED_URI:
                    self._main = site
                self._sites.setdefault(uri, site)
                self._add(site)
        return self._sites

    def _add(self, document: Site) -> None:
        self._sites.setdefault(document.resource.uri, document)
        # Objects under unknown keywords are indexed last, so that they cannot shadow a real
        # schema's URI.
        stack, seen = [document], set()
        unknown: list[Site] = []
        while stack or unknown:
            site = (stack or unknown).pop()
            schema, resource = site.schema, site.resource
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            if resource.schema is schema:
                self._sites.setdefault(resource.uri, site)
            dynamic = "" if schema.get("$recursiveAnchor") is True else schema.get("$dynamicAnchor")
            if isinstance(dynamic, str):
                self._dynamic.setdefault(dynamic, set()).add(id(schema))
                self._first_dynamic.setdefault((dynamic, resource), site)
            old_style = _identifier(schema, resource.draft).partition("#")[2]
            for anchor in (schema.get("$anchor"), dynamic, old_style):
                if anchor and isinstance(anchor, str):
                    self._sites.setdefault(f"{resource.uri}#{anchor}", site)
            for keyword, child in children(site):
                (stack if keyword in _KNOWN else unknown).append(child)


def _document(schema: Any, place: Place, uri: str, defaults: Resource) -> Site:
    draft = draft_of(schema, place, defaults.draft)
    if isinstance(schema, dict):
        uri = _join(uri, _identifier(schema, draft, is_root=True).partition("#")[0])
    return Site(schema, place, replace(defaults, schema=schema, place=place, uri=uri, draft=draft))


def _identifier(schema: dict[str, Any], draft: int, is_root: bool = False) -> str:
    found = schema.get("id" if draft == 4 else "$id")
    is_hidden = draft <= 7 and not is_unset(schema, "$ref") and not is_root
    return found if isinstance(found, str) and not is_hidden else ""


def _join(base: str, uri: str) -> str:
    try:
        return urljoin(base, uri)
    except ValueError:  # not a URI, but it can still serve as a name
        return uri


def children(site: Site) -> Iterator[tuple[str, Site]]:
    """Yields each object that may be a subschema, with its keyword."""
    keywords = [k for k, v in site.schema.items() if k not in _DATA and isinstance(v, _CONTAINERS)]
    site.open(keywords)
    for keyword in keywords:
        value = site.schema[keyword]
        if isinstance(value, dict) and keyword not in _NAMED:
            yield keyword, site.child(value, keyword)
            continue
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if isinstance(item, dict):
                yield keyword, site.child(item, keyword, key)
