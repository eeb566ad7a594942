"""Translates a Python type to a JSON Schema, all of whose texts `validate_json` accepts.

The JSON Schema that pydantic prints leaves out much of what it checks, so this package reads its
core schema. `translator` walks that schema, and hands each kind of node to the module for that
kind. Where exactness is out of reach, valid text is left out.
"""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import pydantic

from transformers_cfg._errors import GrammarError

from .adapters import adapter_for
from .context import Core, Document, NoValue
from .translator import Translator

__all__ = ["adapter_for", "find_contradiction", "schema_of_type"]


def schema_of_type(given: Any, strict: bool = True) -> Document:
    """Returns the schema. Without `strict`, what cannot be enforced is left out with a warning."""
    schema, config = _core_of(given)
    # Constants that pydantic cannot read are the last resort, since a union does without them.
    for is_last_resort in (False,) if strict else (False, True):
        translator = Translator(config, strict, writes_unreadable_constants=is_last_resort)
        try:
            document = translator.translate(schema)
        except NoValue as error:
            reason = str(error)
        else:
            translator.warn()
            return document
    raise GrammarError(reason)


def find_contradiction(given: Any) -> GrammarError | None:
    """Returns an error with the path of a field that leaves a type without any value."""
    schema, config = _core_of(given)
    try:
        with suppress(GrammarError):  # a part is too large to be tested
            Translator(config, strict=False, tests_emptiness=True).translate(schema)
    except NoValue as error:
        return GrammarError(str(error))
    return None


def _core_of(given: Any) -> tuple[Core, Mapping[str, Any]]:
    """Returns the core schema of a type, and its configuration."""
    try:
        adapter = adapter_for(given)
        schema = dict(adapter.core_schema)  # this completes a schema that was deferred
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        reason = error.message.splitlines()[0]
        raise GrammarError(f"pydantic cannot describe {given!r} as JSON: {reason}") from error
    # `TypeAdapter` has no public name for either of these.
    return schema, adapter._config or getattr(adapter._type, "model_config", {})
