"""Translates a Python type to a JSON Schema, all of whose texts `validate_json` accepts.

The JSON Schema that pydantic prints leaves out much of what it checks, so this package reads its
core schema. `translator` walks that schema, and hands each kind of node to the module for that
kind. Where exactness is out of reach, valid text is left out.
"""

from typing import Any

import pydantic

from transformers_cfg._errors import GrammarError

from .adapters import adapter_for
from .context import Document
from .translator import Translator

__all__ = ["adapter_for", "schema_of_type"]


def schema_of_type(given: Any, strict: bool = True) -> Document:
    """Returns the schema. Without `strict`, what cannot be enforced is left out with a warning."""
    try:
        adapter = adapter_for(given)
        schema = dict(adapter.core_schema)  # this completes a schema that was deferred
    except (pydantic.PydanticUserError, pydantic.PydanticUndefinedAnnotation) as error:
        reason = error.message.splitlines()[0]
        raise GrammarError(f"pydantic cannot describe {given!r} as JSON: {reason}") from error
    # `TypeAdapter` has no public name for either of these.
    config = adapter._config or getattr(adapter._type, "model_config", {})
    return Translator(config, strict).translate(schema)
