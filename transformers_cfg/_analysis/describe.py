"""`describe`: the fields of a type or a schema, as text for a prompt."""

import json
from typing import Any

from transformers_cfg._readers.guards import refusing_deep_nesting
from transformers_cfg._readers.json_schema.document.source import is_document, parse_document


def describe(schema_or_type: Any) -> str:
    """An instruction to answer in JSON, with the fields and descriptions of `schema_or_type`.

    The model never sees the grammar, so put this into the prompt. It takes what
    `Grammar.from_json_schema` takes.

    >>> print(describe(list[int]))
    Answer with JSON that is valid for this JSON Schema:
    {"items": {"type": "integer"}, "type": "array"}
    """
    with refusing_deep_nesting("the schema"):
        schema = (parse_document if is_document(schema_or_type) else shown_schema)(schema_or_type)
        text = json.dumps(schema, ensure_ascii=False, default=str)
    return f"Answer with JSON that is valid for this JSON Schema:\n{text}"


def shown_schema(given: Any) -> dict[str, Any]:
    """Returns the schema that pydantic prints for a type or a function, for a model to read."""
    from pydantic.json_schema import GenerateJsonSchema  # slow to import

    from transformers_cfg._readers.python_types import adapter_for

    class Generator(GenerateJsonSchema):
        def field_title_should_be_set(self, schema: Any) -> bool:
            return False  # it would only repeat the field's name

        def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
            return {}  # what the grammar allows here is for its reader to decide

    return adapter_for(given).json_schema(schema_generator=Generator)
