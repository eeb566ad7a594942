"""Applies what the user says about a type's JSON Schema, as with `WithJsonSchema`.

A hint narrows the type. It replaces the type only where a function of the user's gets the input
first, since then the user alone knows what is valid.
"""

import inspect
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial
from typing import Any

from pydantic_core import PydanticOmit, to_jsonable_python

from transformers_cfg._errors import GrammarError

from ..json_schema.document.drafts import KEYWORDS, UNSTATED
from .context import Context, Core, Document, NoValue, Skipped, all_of, any_of
from .functions import is_users

_Hint = Callable[[Document], Document]

_RESTS = ("additionalProperties", "unevaluatedProperties", "items", "unevaluatedItems")
_NEIGHBORS = ("properties", "patternProperties", "prefixItems")


def with_hints(schema: Core, at: Context, read: Callable[[], Document]) -> Document:
    """Returns the result of `read`, with the hints that this node or field carries."""
    if not (hints := list(_hints(schema, at))):
        return read()
    is_converted = at.is_converted or _converts(schema)
    failure, plain = None, {}
    try:
        plain = read()
    except NoValue as error:
        if not is_converted:
            raise
        failure = error
    if failure:
        hinted = _apply(hints, plain, at)
        if not _changes(plain, hinted):
            raise failure
        return hinted
    layouts = plain["anyOf"] if plain.keys() == {"anyOf"} else [plain]
    if all("properties" in each for each in layouts):
        return any_of([_hinted_object(hints, each, at, is_converted) for each in layouts])
    return _merged(plain, _apply(hints, plain, at), at, is_converted)


def _apply(hints: list[_Hint], document: Document, at: Context) -> Document:
    for hint in hints:
        try:
            document = hint(deepcopy(document))
        except PydanticOmit:
            if not at.ignores_skip:
                raise Skipped(f"{at.path}: SkipJsonSchema leaves it out") from None
        except (NoValue, GrammarError):
            raise
        except Exception:
            continue  # the hint expects a part that only pydantic's own schema has
    return document


def _changes(plain: Document, hinted: Document) -> Document:
    return {k: v for k, v in hinted.items() if k in KEYWORDS[UNSTATED] and plain.get(k) != v}


def _merged(plain: Document, hinted: Document, at: Context, is_converted: bool) -> Document:
    changes = _changes(plain, hinted)
    if not changes or (at.is_key and "string" not in at.translator.types_of(hinted)):
        return plain
    if not at.translator.may_overlap(plain, hinted):
        return hinted if is_converted else plain
    if "format" in plain:
        if is_converted and plain["type"] == "string" and {"format", "pattern"} & changes.keys():
            return hinted
        changes.pop("format", None)
    # Each of these keywords applies to what its neighbors leave over.
    if not changes.keys().isdisjoint(_RESTS):
        changes |= {key: hinted[key] for key in _NEIGHBORS if key in hinted}
    return all_of([plain, changes])


def _hinted_object(
    hints: list[_Hint], plain: Document, at: Context, is_converted: bool
) -> Document:
    """Shows the hints only the keys that may be written, and forbids those that they remove."""
    shown = {key: value for key, value in plain["properties"].items() if value is not False}
    hinted = _apply(hints, {**plain, "properties": shown}, at)
    if isinstance(kept := hinted.get("properties"), dict):
        removed = shown.keys() - kept.keys() - set(plain.get("required", ()))
        properties = {k: False if k in removed else v for k, v in plain["properties"].items()}
        plain = {**plain, "properties": properties}
        hinted = {**hinted, "properties": properties | kept}
    return _merged(plain, hinted, at, is_converted)


def _converts(schema: Core) -> bool:
    """Tells whether a function of the user's gets the input of this node first."""
    is_first = schema.get("type") in ("function-before", "function-wrap", "function-plain")
    if is_first and is_users(schema["function"]["function"]):
        return True
    return "schema" in schema and _converts(schema["schema"])


def _hints(schema: Core, at: Context) -> Iterator[_Hint]:
    metadata = schema.get("metadata") or {}
    if schema.get("type") in ("model", "dataclass", "typed-dict"):
        cls = schema.get("cls")
        config = getattr(cls, "model_config", None) or getattr(cls, "__pydantic_config__", {})
        if extra := config.get("json_schema_extra"):
            yield partial(_with_extra, extra, cls)
    for key in ("pydantic_js_functions", "pydantic_js_annotation_functions"):
        for function in metadata.get(key, ()):
            if is_users(function) or function.__module__ == "pydantic.json_schema":
                yield partial(_through, function, schema, at)
    if extra := metadata.get("pydantic_js_extra"):
        yield partial(_with_extra, extra, None)


def _with_extra(extra: Any, cls: Any, document: Document) -> Document:
    if isinstance(extra, dict):
        keywords = {key: value for key, value in extra.items() if key in KEYWORDS[UNSTATED]}
        return {**document, **to_jsonable_python(keywords)}
    function = getattr(extra, "__func__", extra) if isinstance(extra, staticmethod) else extra
    function(*(document, cls)[: len(inspect.signature(function).parameters)])
    return document


def _through(function: Any, schema: Core, at: Context, document: Document) -> Document:
    return dict(function(schema, _Handler(schema, at, document)))


class _Handler:
    """What a `__get_pydantic_json_schema__` is given, to ask for the schemas that it edits."""

    mode = "validation"

    def __init__(self, schema: Core, at: Context, document: Document) -> None:
        self._schema, self._at, self._document = schema, at, document

    def __call__(self, schema: Core) -> Document:
        if schema is self._schema:
            return self._document
        return deepcopy(self._at._replace(checks=()).read(schema))

    def resolve_ref_schema(self, document: Document) -> Document:
        return document
