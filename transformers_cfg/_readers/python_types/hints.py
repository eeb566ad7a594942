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

from ..json_schema.document.drafts import KEYWORDS, UNSTATED
from .context import Context, Core, Document, NoValue, all_of
from .functions import is_users

_Hint = Callable[[Document], Document]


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
    hinted = plain
    for hint in hints:
        try:
            hinted = hint(deepcopy(hinted))
        except PydanticOmit:
            raise at.no_value("SkipJsonSchema leaves it out") from None
        except (LookupError, TypeError, AttributeError):
            continue  # the hint edits a part that only pydantic's own schema has
    changes = {k: v for k, v in hinted.items() if k in KEYWORDS[UNSTATED] and plain.get(k) != v}
    if failure and not changes:
        raise failure
    if not changes or (at.is_key and "string" not in at.translator.types_of(hinted)):
        return plain
    if failure or (is_converted and not at.translator.may_overlap(plain, hinted)):
        return hinted
    if "format" in plain:
        if is_converted and plain["type"] == "string" and {"format", "pattern"} & changes.keys():
            return hinted
        changes.pop("format", None)
    return all_of([plain, changes]) if at.translator.may_overlap(plain, hinted) else plain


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
