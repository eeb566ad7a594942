"""`describe`: a type as text for a prompt."""

from enum import Enum

import pytest
from pydantic import BaseModel, Field

from transformers_cfg import describe


class Status(Enum):
    OPEN = "open"
    PAID = "payé"


class Line(BaseModel):
    """One thing that was sold."""

    item: str = Field(description="Its name,\n  as printed", max_length=30)
    status: Status


class Bill(BaseModel):
    """A bill."""

    lines: list[Line]
    dearest: Line | None = None
    status: Status
    due_days: int = Field(30, alias="dueDays", ge=0)
    taxes: dict[str, float]
    place: tuple[float, float]
    earlier: list["Bill"]


def test_a_type_shows_each_field_with_its_description():
    assert describe(Bill).splitlines() == [
        "Answer with JSON of this type:",
        "// A bill.",
        "Bill {",
        '  "lines": [Line {  // each item: One thing that was sold.',
        '    "item": string,  // Its name, as printed; maxLength: 30',
        '    "status": "open" | "payé",',
        "  }, ...],",
        '  "dearest"?: Line | null,  // One thing that was sold.',
        '  "status": "open" | "payé",',
        '  "dueDays"?: integer,  // minimum: 0; default: 30',
        '  "taxes": {',
        "    [key]: number,",
        "  },",
        '  "place": [number, number],  // minItems: 2; maxItems: 2',
        '  "earlier": [Bill, ...],  // each item: A bill.',
        "}",
    ]


@pytest.mark.parametrize(
    ("schema", "outline"),
    [
        (True, "any"),
        ('{"type": ["string", "null"]}', "string | null"),
        ({"items": {"$ref": "#"}}, "[Answer, ...]"),
        ({"$ref": "https://example.org/Place"}, "Place (any)"),
        ({"allOf": [{"type": "number"}, {"enum": [1, 2]}]}, "number & 1 | 2"),
    ],
)
def test_a_schema(schema, outline):
    assert describe(schema) == f"Answer with JSON of this type:\n{outline}"
