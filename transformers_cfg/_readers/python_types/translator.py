"""Walks a core schema, and keeps the definitions and the warnings of the JSON Schema."""

import re
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

from pydantic_core import SchemaValidator

from transformers_cfg._errors import GrammarError, warn

from ..json_schema.logic.constants import TYPES
from . import containers, decimals, numbers, objects, unions
from .addresses import read_url
from .binary import read_bytes
from .constants import read_constants
from .context import UNNAMED, Context, Core, Document, NoValue
from .durations import read_timedelta
from .functions import is_extra_type, read_chain, read_function
from .hints import with_hints
from .identifiers import read_uuid
from .languages import is_empty
from .strings import read_str
from .times import read_moment

_DEFINITIONS = "#/$defs/"


class Translator:
    """The state of one translation. A node with a name is translated once for each context."""

    with_hints = staticmethod(with_hints)

    def __init__(
        self,
        config: Mapping[str, Any],
        strict: bool,
        *,
        writes_unreadable_constants: bool = False,
        tests_emptiness: bool = False,
    ) -> None:
        """With `tests_emptiness`, each node is compiled to see if it has a value. That is slow."""
        self._config, self._strict, self._tests_emptiness = config, strict, tests_emptiness
        self.writes_unreadable_constants = writes_unreadable_constants
        self._named: dict[str, Core] = {}  # by pydantic's reference
        self._names: dict[tuple[str, str], str] = {}  # by that reference and the context
        self._definitions: dict[str, Document | NoValue | None] = {}  # None while it is being read
        self._refusals: dict[str, None] = {}

    def translate(self, schema: Core) -> Document:
        return self.standalone(self.read(schema, Context(self, UNNAMED, self._config)))

    def warn(self) -> None:
        if self._refusals:
            heading = "these constraints are not enforced, so output may not validate:"
            warn("\n  ".join([heading, *self._refusals]))

    def refuse(self, fault: str, fix: str) -> None:
        if self._strict:
            raise GrammarError(f"{fault}. {fix}, or pass strict=False")
        self._refusals[fault] = None

    def read(self, schema: Core, at: Context) -> Document:
        if schema["type"] == "definitions":
            self._named |= {each["ref"]: each for each in schema["definitions"]}
            return self.read(schema["schema"], at)
        if "ref" not in schema or at.is_key:
            return self._read_node(schema, at)
        if "config" in schema:  # a class does not inherit any, so all its uses share a definition
            at = at._replace(config={})
        elif schema is not containers.JSON_VALUE:
            # pydantic compiles a type alias with its model's configuration or the outermost one.
            at = at._replace(config={**self._config, **at.config})
        settings = {key: value for key, value in at.config.items() if key != "title"}
        key = schema["ref"], repr(at._replace(path="", config=settings))
        if key not in self._names:
            name = self._names[key] = self._new_name(schema)
            self._definitions[name] = None
            try:
                self._definitions[name] = self._read_node(schema, at)
            except NoValue as error:
                self._definitions[name] = error
        if isinstance(failure := self._definitions[self._names[key]], NoValue):
            raise failure
        return {"$ref": _DEFINITIONS + self._names[key]}

    def _read_node(self, schema: Core, at: Context) -> Document:
        reader = _READERS.get(schema["type"], _read_unknown)
        document = with_hints(schema, at, partial(reader, schema, at))
        lists_values = any("enum" in each for each in document.get("allOf", [document]))
        if is_extra_type(schema) and not lists_values:
            self._refusals[f"{at.path}: the validator of a type from pydantic-extra-types"] = None
        if self._tests_emptiness and is_empty(self.standalone(document, unfinished=True)):
            raise at.no_value()
        return document

    def _new_name(self, schema: Core) -> str:
        given = getattr(schema.get("cls"), "__name__", schema["ref"].partition(":")[0])
        name = re.sub(r"\W", "_", given.rpartition(".")[2])
        return f"{name}{len(self._definitions)}" if name in self._definitions else name

    def resolved(self, schema: Core) -> Core:
        return self._named[schema["schema_ref"]] if schema["type"] == "definition-ref" else schema

    def validator(self, schema: Core, at: Context) -> SchemaValidator:
        """Returns pydantic's validator for one node."""
        whole = {"type": "definitions", "schema": schema, "definitions": [*self._named.values()]}
        config: Any = dict(at.config)
        return SchemaValidator(whole if self._named else dict(schema), config)

    def standalone(self, document: Document, unfinished: bool = False) -> Document:
        """Returns a document with its definitions. `unfinished` replaces those still being read."""
        root = self.target(document) or document
        used: dict[str, Document | bool] = {}
        waiting = [root]
        for part in waiting:  # the loop appends to this list
            for name in _references(part):
                if name not in used and name in self._definitions:
                    target = self.target({"$ref": _DEFINITIONS + name})
                    used[name] = target or (unfinished and self._definitions[name] is None)
                    waiting.append(target or {})
        return {**root, "$defs": used} if used else root

    def target(self, document: Document) -> Document | None:
        """Returns the definition that a document refers to, if it is complete."""
        target = self._definitions.get(document.get("$ref", "").removeprefix(_DEFINITIONS))
        return target if isinstance(target, dict) else None

    def types_of(self, document: Document) -> set[str]:
        """Returns names of JSON types, which include those of all values of a document."""
        if target := self.target(document):
            return self.types_of(target)
        if given := document.get("type"):
            return {given} if isinstance(given, str) else set(given)
        if options := document.get("anyOf"):
            return set().union(*map(self.types_of, options))
        return self.types_of(document["allOf"][0]) if "allOf" in document else set(TYPES)

    def may_overlap(self, a: Document, b: Document) -> bool:
        left, right = ({t.replace("integer", "number") for t in self.types_of(d)} for d in (a, b))
        return not left.isdisjoint(right)


def _references(value: Any) -> Iterator[str]:
    """Yields the name of each definition that a part of a document refers to."""
    if isinstance(value, dict) and isinstance(reference := value.get("$ref"), str):
        yield reference.removeprefix(_DEFINITIONS)
    for part in value.values() if isinstance(value, dict) else value:
        if isinstance(part, (dict, list)):
            yield from _references(part)


def _read_inner(schema: Core, at: Context) -> Document:
    return at.read(schema["schema"]) if "schema" in schema else _read_python_only(schema, at)


def _read_by_mode(schema: Core, at: Context) -> Document:
    return at.read(schema["strict_schema" if at.setting(schema, "strict") else "lax_schema"])


def _read_python_only(schema: Core, at: Context) -> Document:
    name = getattr(schema.get("cls"), "__name__", schema["type"])
    name = f"type[{name}]" if schema["type"] == "is-subclass" else name
    raise at.no_value(f"pydantic reads no {name} from JSON. Give it a default, or another type")


def _read_unknown(schema: Core, at: Context) -> Document:
    at.refuse(f"this kind of pydantic schema, {schema['type']!r}, is unknown", "Use another type")
    return at.read(containers.ANY)


_KINDS: dict[Callable[[Core, Context], Document], str] = {
    read_constants: "none bool literal enum",
    numbers.read_int: "int",
    numbers.read_float: "float",
    numbers.read_complex: "complex",
    decimals.read_decimal: "decimal",
    decimals.read_fraction: "fraction",
    read_str: "str",
    read_bytes: "bytes",
    read_moment: "date time datetime",
    read_timedelta: "timedelta",
    read_uuid: "uuid",
    read_url: "url multi-host-url",
    containers.read_any: "any",
    containers.read_json: "json",
    containers.read_list: "list deque generator",
    containers.read_tuple: "tuple",
    containers.read_set: "set frozenset",
    containers.read_dict: "dict frozendict ordered-dict counter",
    objects.read_class: "model dataclass",
    objects.read_fields: "model-fields dataclass-args",
    objects.read_typed_dict: "typed-dict",
    objects.read_named_tuple: "named-tuple",
    objects.read_call: "call",
    objects.read_arguments: "arguments",
    unions.read_nullable: "nullable",
    unions.read_union: "union",
    unions.read_tagged_union: "tagged-union",
    read_function: "function-before function-after function-wrap function-plain",
    read_chain: "chain",
    _read_inner: "default custom-error missing-sentinel",
    _read_by_mode: "lax-or-strict",
    _read_python_only: "is-instance is-subclass callable ellipsis invalid",
    lambda schema, at: at.read(schema["json_schema"]): "json-or-python",
    lambda schema, at: at.read(at.translator.resolved(schema)): "definition-ref",
}
_READERS = {kind: reader for reader, kinds in _KINDS.items() for kind in kinds.split()}
