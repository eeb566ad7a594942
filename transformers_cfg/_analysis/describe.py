"""`describe`: the fields of a type or a schema, as text for a prompt."""

import json
from typing import Any

from transformers_cfg._readers.guards import refusing_deep_nesting
from transformers_cfg._readers.json_schema.document.references import Documents, Unresolved
from transformers_cfg._readers.json_schema.document.source import is_document, parse_document
from transformers_cfg._readers.json_schema.report import Report

# The keywords that a comment repeats, since the outline has no notation for them.
_CONDITIONS = (
    *("format", "pattern", "minLength", "maxLength", "multipleOf"),
    *("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum"),
    *("minItems", "maxItems", "uniqueItems", "default", "examples"),
)


def describe(schema_or_type: Any) -> str:
    """An instruction to answer in JSON, with the fields and descriptions of `schema_or_type`.

    The model never sees the grammar, so put this into the prompt. It takes what
    `Grammar.from_json_schema` takes. The notation is close to TypeScript's.

    >>> age = {"type": "integer", "description": "In years"}
    >>> print(describe({"properties": {"age": age}, "required": ["age"]}))
    Answer with JSON of this type:
    {
      "age": integer,  // In years
    }
    """
    with refusing_deep_nesting("the schema"):
        if is_document(schema_or_type):
            schema = parse_document(schema_or_type)
        else:
            from transformers_cfg._readers.python_types import adapter_for

            schema = adapter_for(schema_or_type).json_schema()
        outline = _Outline(schema)
        comment = outline.comment(schema)
        lines = "Answer with JSON of this type:", comment and f"// {comment}", outline.type(schema)
        return "\n".join(filter(None, lines))


class _Outline:
    """The outline of a schema. A reference's target is shown once, and named from then on."""

    def __init__(self, schema: Any) -> None:
        self._documents = Documents(schema, {}, "standard", Report(strict=False))
        self._shown = {"#": "Answer"}  # by reference

    def comment(self, schema: Any) -> str:
        """The description and the conditions in one line, with those of options and items."""
        if not isinstance(schema, dict):
            return ""
        target = self._target(schema["$ref"]) if "$ref" in schema else None
        notes = _notes(schema) + (_notes(target) if isinstance(target, dict) else [])
        for keyword in ("allOf", "anyOf", "oneOf"):
            notes += map(self.comment, schema.get(keyword, ()))
        if of_items := self.comment(schema.get("items")):
            notes.append(f"each item: {of_items}")
        return "; ".join(dict.fromkeys(filter(None, notes)))

    def type(self, schema: Any) -> str:
        if not isinstance(schema, dict):
            return "never" if schema is False else "any"
        if "const" in schema or "enum" in schema:
            values = [schema["const"]] if "const" in schema else schema["enum"]
            return " | ".join(map(_json, values))
        parts = [self._referred(schema["$ref"])] if "$ref" in schema else []
        if kinds := _kinds(schema):
            parts.append(" | ".join(self._of_kind(kind, schema) for kind in kinds))
        parts += map(self.type, schema.get("allOf", ()))
        for keyword in ("anyOf", "oneOf"):
            if options := dict.fromkeys(map(self.type, schema.get(keyword, ()))):
                parts.append(" | ".join(options))
        return " & ".join(part for part in parts if part != "any") or "any"

    def _of_kind(self, kind: str, schema: dict[str, Any]) -> str:
        if kind == "object":
            return self._object(schema)
        if kind != "array":
            return kind
        items = schema.get("prefixItems", schema.get("items"))
        if isinstance(items, list):
            return f"[{', '.join(map(self.type, items))}]"
        return f"[{self.type(items)}, ...]"

    def _object(self, schema: dict[str, Any]) -> str:
        required = schema.get("required")
        members = [
            (_json(key) + ("" if isinstance(required, list) and key in required else "?"), value)
            for key, value in schema.get("properties", {}).items()
        ]
        others = [schema.get("additionalProperties"), *schema.get("patternProperties", {}).values()]
        members += [("[key]", value) for value in others if isinstance(value, dict)]
        lines = []
        for key, value in members:
            first, *rest = f"{key}: {self.type(value)},".split("\n")
            comment = self.comment(value)
            lines += [f"{first}  // {comment}" if comment else first, *rest]
        return "\n".join(["{", *(f"  {line}" for line in lines), "}"]) if lines else "object"

    def _referred(self, reference: str) -> str:
        if reference in self._shown:
            return self._shown[reference]
        self._shown[reference] = name = reference.rpartition("/")[2]
        target = self._target(reference)
        text = self.type(target)
        if isinstance(target, dict) and "enum" in target:  # its values say more than its name
            self._shown[reference] = text
            return text
        return f"{name} {text}" if text.startswith("{") else f"{name} ({text})"

    def _target(self, reference: str) -> Any:
        try:
            return self._documents.resolve(reference, self._documents.root.resource).schema
        except Unresolved:  # another document is known by its name alone
            return True


def _kinds(schema: dict[str, Any]) -> list[str]:
    implied = ["object"] if "properties" in schema else ["array"] if "items" in schema else []
    kinds = schema.get("type", implied)
    return [kinds] if isinstance(kinds, str) else list(kinds)


def _notes(schema: dict[str, Any]) -> list[str]:
    conditions = (key for key in _CONDITIONS if schema.get(key) is not None)
    description = " ".join(str(schema.get("description") or "").split())
    return [description, *(f"{key}: {_json(schema[key])}" for key in conditions)]


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False, default=str)
