"""The grammar of a tool's arguments: an object with only the keys that the tool's schema names."""

from collections.abc import Iterator, Mapping
from enum import Enum, auto
from itertools import chain
from typing import Any

from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError, reworded
from transformers_cfg._grammar import Grammar, grammar_of
from transformers_cfg._readers.guards import refusing_deep_nesting
from transformers_cfg._readers.json_schema import read_json_schema, read_value_types
from transformers_cfg._readers.json_schema.document.references import (
    WRAPPED_URI,
    Documents,
    Site,
    Unresolved,
)
from transformers_cfg._readers.json_schema.emit.value_types import ValueTypes
from transformers_cfg._readers.json_schema.notation import JSON, Notation
from transformers_cfg._readers.json_schema.report import Report

_MAX_CASES = 32  # combinations of branches that each get their own set of keys
_MAX_LISTED = 100  # keys from branches; listing them for all branches takes quadratic work

_REFERENCES = {"$ref", "$dynamicRef", "$recursiveRef"}
_DEPENDENCIES = {"dependencies", "dependentRequired", "dependentSchemas"}
_IN_PLACE = {"allOf", "anyOf", "oneOf", "if", "dependencies", "dependentSchemas", *_REFERENCES}
_OTHER_KEYS = {"additionalProperties", "unevaluatedProperties"}


def arguments_grammar(
    name: str,
    schema: Any,
    options: dict[str, Any],
    notation: Notation = JSON,
    tokens: frozenset[str] = frozenset(),
) -> Grammar:
    """Returns the grammar for a schema or a function, given options of `from_json_schema`.

    `tokens` are the names of the special tokens that may occur in the pieces of the `notation`.
    """
    try:
        schema, options = _for_a_tool(schema, options)
        if notation == JSON:
            return Grammar.from_json_schema(schema, **options)
        expression, _ = read_json_schema(schema, notation=notation, tokens=tokens, **options)
        return grammar_of(Definition(expression, "<schema>"))
    except GrammarError as error:
        raise reworded(error, f"the parameters of the tool {name!r}: {error}") from None


def argument_types(schema: Any, options: dict[str, Any]) -> ValueTypes:
    """Returns the types with which to read a text of `arguments_grammar`, given its options."""
    schema, options = _for_a_tool(schema, options)
    relevant = options.keys() & {"additional_properties", "references", "dialect"}
    return read_value_types(schema, **{name: options[name] for name in relevant})


def _for_a_tool(schema: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    options = {"dialect": "tool", **options}
    if not isinstance(schema, dict):
        return schema, options
    with refusing_deep_nesting("the schema"):
        return _restricted(schema, options)


def _restricted(schema: dict[str, Any], options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Restricts a schema to objects with only listed keys, since a function rejects any other."""
    references = options.get("references") or {}
    closure: dict[str, Any] = {}
    if options.get("additional_properties") is None:
        found = _Keys(schema, references).closure()
        if found is None:
            # The reader closes each branch in linear time, but also every nested object.
            found, options = {"properties": {}}, {**options, "additional_properties": False}
        closure = found
    if _IN_PLACE.isdisjoint(schema) and not _may_refer_to_root(schema):
        restricted = {**closure, **schema, "type": "object", "nullable": False}
        if closure and isinstance(schema.get("properties"), dict):
            restricted["properties"] = closure["properties"] | schema["properties"]
        return restricted, options
    # Keywords that we added to the schema itself would also hold wherever it recurses, and up to
    # draft 7 they would be ignored beside a `$ref`. The closure is last, to keep the key order.
    wrapper = {"type": "object", "$ref": WRAPPED_URI, **closure}
    return wrapper, {**options, "references": {**references, WRAPPED_URI: schema}}


def _may_refer_to_root(schema: dict[str, Any]) -> bool:
    """Tells whether a reference may lead to the root. A false positive does no harm."""
    waiting: list[Any] = [schema]
    seen = set()
    while waiting:
        value = waiting.pop()
        if isinstance(value, (dict, list, tuple)) and id(value) not in seen:
            seen.add(id(value))
            if isinstance(value, dict):
                targets = (value.get(keyword) for keyword in _REFERENCES)
                if any(isinstance(uri, str) and "#/" not in uri for uri in targets):
                    return True
            waiting += value.values() if isinstance(value, dict) else value
    return False


class _Role(Enum):
    """The condition under which a subschema applies to the arguments."""

    ALWAYS = auto()
    BRANCH = auto()
    CONDITION = auto()  # of an `if`, whose keys are arguments also when it fails


class _Keys:
    """The keys that a schema mentions, together with all subschemas for the same object.

    Anything malformed is skipped here, because the reader reports it.
    """

    def __init__(self, schema: dict[str, Any], references: Mapping[str, Any]) -> None:
        self._documents = Documents(schema, references, "standard", Report(strict=False))
        self._names: dict[_Role, list[str]] = {role: [] for role in _Role}
        self._patterns: dict[_Role, list[str]] = {role: [] for role in _Role}
        self._mentioned: list[str] = []  # as by `required`, with no entry in `properties` beside it
        self._is_described = False
        self._sets_other_keys: set[_Role] = set()
        self._allows_other_keys = False
        self._cases = 1  # an upper bound on the combinations of branches

        seen = set()
        waiting = [(self._documents.root, _Role.ALWAYS)]
        for site, role in waiting:  # the loop appends to this list
            if isinstance(site.schema, dict) and (id(site.schema), role) not in seen:
                seen.add((id(site.schema), role))
                keywords = _keywords_in_force(site)
                site.open(keywords)
                self._read(keywords, role)
                waiting += self._subschemas(site, keywords, role)

    def closure(self) -> dict[str, Any] | None:
        """Returns the keywords that forbid all other keys, or None for too many branches."""
        if _Role.ALWAYS in self._sets_other_keys or not self._is_described:
            return {}
        names, patterns = self._names, self._patterns
        common = [*names[_Role.ALWAYS], *names[_Role.CONDITION], *self._mentioned]
        branches_differ = (
            self._allows_other_keys
            or patterns[_Role.BRANCH]
            or not set(names[_Role.BRANCH]) <= set(common)
        )
        if branches_differ and self._cases <= _MAX_CASES:
            return _listing(common, patterns[_Role.CONDITION]) | {"unevaluatedProperties": False}
        if self._allows_other_keys or len(set(names[_Role.BRANCH]) - set(common)) > _MAX_LISTED:
            return None
        listing = _listing(common + names[_Role.BRANCH], list(chain(*patterns.values())))
        return listing | {"additionalProperties": False}

    def _read(self, keywords: dict[str, Any], role: _Role) -> None:
        properties = _of_type(dict, keywords.get("properties"))
        self._names[role] += properties
        patterns = _of_type(dict, keywords.get("patternProperties"))
        self._patterns[role] += patterns
        allows_patterns = any(schema is not False for schema in patterns.values())
        self._is_described |= "properties" in keywords or allows_patterns
        for keyword in _OTHER_KEYS & keywords.keys():
            self._sets_other_keys.add(role)
            self._allows_other_keys |= keywords[keyword] is not False

        groups = [keywords.get("required"), keywords.get("const")]
        groups += [value for value in _of_type(list, keywords.get("enum")) if type(value) is dict]
        for keyword in _DEPENDENCIES:
            dependencies = _of_type(dict, keywords.get(keyword))
            groups += [dependencies, *(_of_type(list, each) for each in dependencies.values())]
        for group in groups:
            if isinstance(group, (dict, list, tuple)):
                self._mentioned += (n for n in group if type(n) is str and n not in properties)

    def _subschemas(
        self, site: Site, keywords: dict[str, Any], role: _Role
    ) -> Iterator[tuple[Site, _Role]]:
        branch = _Role.BRANCH if role is _Role.ALWAYS else role
        for keyword, value in keywords.items():
            if keyword in _REFERENCES and isinstance(value, str):
                try:
                    yield self._documents.resolve(value, site.resource, keyword), role
                except Unresolved:  # with strict=False it is left out, and may list any key
                    self._sets_other_keys.add(_Role.ALWAYS)
            elif keyword in ("allOf", "anyOf", "oneOf"):
                parts = _of_type(list, value)
                if keyword != "allOf":
                    self._cases *= 2 ** len(parts) if keyword == "anyOf" else len(parts)
                for index, part in enumerate(parts):
                    yield site.child(part, keyword, index), role if keyword == "allOf" else branch
            elif keyword == "if":
                self._cases *= 2
                yield site.child(value, keyword), _Role.CONDITION
                for key in ("then", "else"):
                    yield site.child(site.schema.get(key), key), branch
            elif keyword in _DEPENDENCIES:
                for name, part in _of_type(dict, value).items():
                    if isinstance(part, dict):
                        self._cases *= 2
                        yield site.child(part, keyword, name), branch


def _keywords_in_force(site: Site) -> dict[str, Any]:
    known = site.keywords()
    # An author who allows other keys means it, even where the draft ignores the keyword.
    return {
        keyword: value
        for keyword, value in site.schema.items()
        if keyword in known or (keyword in _OTHER_KEYS and value is True)
    }


def _listing(names: list[str], patterns: list[str]) -> dict[str, Any]:
    listing = {"properties": dict.fromkeys(names, True)}
    return listing | ({"patternProperties": dict.fromkeys(patterns, True)} if patterns else {})


def _of_type(kind: type[dict[str, Any] | list[Any]], value: Any) -> Any:
    """Returns the value, or an empty one if it has another type. A tuple counts as a list."""
    return value if isinstance(value, (list, tuple) if kind is list else kind) else kind()
