"""`describe`: a type as text for a prompt."""

import json

import pytest
from pydantic import BaseModel, Field

from transformers_cfg import describe


class Line(BaseModel):
    """One thing that was sold."""

    due_days: int = Field(alias="dueDays", ge=0, description="Jours après la vente")


def test_a_type_shows_each_field_with_its_description():
    instruction, shown = describe(list[Line]).splitlines()
    line = json.loads(shown)["$defs"]["Line"]
    assert "JSON" in instruction and "après" in shown
    assert line["description"] == "One thing that was sold."
    assert line["properties"] == {
        "dueDays": {"type": "integer", "minimum": 0, "description": "Jours après la vente"}
    }


@pytest.mark.parametrize("schema", [{"type": "null"}, '{\n"type":"null"}'])
def test_a_schema_is_shown_in_one_line(schema):
    assert describe(schema).splitlines()[1:] == ['{"type": "null"}']
