"""Gets the schema document out of what the user gave: a dict, a text, a file or a type."""

import json
import os
from collections.abc import Callable, Mapping
from typing import Any

from transformers_cfg._errors import GrammarError, Source, warn, with_name

from ...files import is_yaml
from ...guards import check_size
from .drafts import KEYWORDS, UNSTATED


def is_document(given: object) -> bool:
    return isinstance(given, (dict, bool, str, bytes, Source, Mapping))


def parse_document(given: Any, name: str = "<schema>") -> Any:
    if isinstance(given, Source) and is_yaml(given.name):
        from ...yaml_files import YamlFile  # PyYAML is slow to import

        return _checked(YamlFile(given).value, given.name)
    if isinstance(given, bytes):
        given = given.decode(json.detect_encoding(given), "replace")
    if isinstance(given, str):
        given = Source(given.removeprefix("\ufeff"), name)
    if not isinstance(given, Source):
        return dict(given) if isinstance(given, Mapping) and type(given) is not dict else given
    check_size(given)
    try:
        return json.loads(given.text)
    except json.JSONDecodeError as error:
        is_path = given.text.lower().endswith(".json")
        hint = ". Grammar.from_file reads a path" if is_path else ""
        raise given.error(error.pos, f"this is not JSON: {error.msg}{hint}") from None
    except ValueError:
        raise with_name(given.name, GrammarError("a number has too many digits")) from None


def _checked(schema: Any, name: str) -> Any:
    """Warns of a file that is something else, since any mapping is a valid schema."""
    if isinstance(schema, dict) and schema and KEYWORDS[UNSTATED].isdisjoint(schema):
        hint = 'add "type", and list any keys under "properties"'
        if "openapi" in schema or "swagger" in schema:
            hint = "choose one of this API's schemas with a $ref at the top"
        warn(f"{name} has no keyword of JSON Schema at its top, so it allows any JSON; {hint}")
    return schema


def describe_type(given: Any, strict: bool = True) -> Any:
    if given is None or isinstance(given, (os.PathLike, list, tuple, int, float)):
        raise TypeError(
            f"expected a schema (a dict, a bool or JSON text) or a type, not {type(given).__name__}"
            + ("; Grammar.from_file reads a path" if isinstance(given, os.PathLike) else "")
        )
    from ...python_types import schema_of_type  # pydantic is slow to import

    return schema_of_type(given, strict)


def contradiction_in(given: Any) -> GrammarError | None:
    """Returns an error that names the field which leaves a type with no value, if there is one."""
    if is_document(given):
        return None
    from ...python_types import find_contradiction

    return find_contradiction(given)


def validator_for(given: Any) -> Callable[[str], object] | None:
    """Returns the function that makes a type's object from JSON text, or None for a schema."""
    if is_document(given):
        return None
    from ...python_types import adapter_for

    return adapter_for(given).validate_json
