"""The alternatives that the kernel lists for a finite choice."""

import pytest
from helpers import BYTES

from transformers_cfg import Grammar, Matcher
from transformers_cfg._masks.matcher import alternatives

SCHEMA = {
    "type": "object",
    "properties": {"a": {"enum": ["x", "x y"]}, "b": {"type": "boolean"}, "c": {"type": "string"}},
    "additionalProperties": False,
}
SPACED = Grammar.from_json_schema(SCHEMA)
COMPACT = Grammar.from_json_schema(SCHEMA, whitespace="compact")


def listed(grammar, written="", wanted="", most=20):
    """The alternatives, with $ after each that ends the text."""
    matcher = Matcher(grammar, BYTES)
    assert all(matcher.advance(1 + byte) for byte in written.encode())
    found = alternatives(matcher, wanted.encode(), most)
    return sorted(text.decode() + "$" * is_end for text, is_end in found)


@pytest.mark.parametrize(
    ("grammar", "written", "wanted", "expected"),
    [
        (
            Grammar.from_choices(["a", "a\n", "a b", "b, c"]),
            "",
            " ",
            ["a\n$", "a b$", "a$", "b, c$"],
        ),
        (SPACED, '{"', "a", ['a"', 'b"', 'c"']),
        (SPACED, '{"a": "', "x", ['x y"', 'x"']),
        (SPACED, '{"b":', " t", [" false", " true"]),
        (SPACED, '{"b":', "t", ["false", "true"]),
        (SPACED, '{"b":', " ", []),
        (SPACED, '{"c": "', "a", [""]),
        (COMPACT, '{"a":"x"', ",", [',"', "}$"]),
        (COMPACT, '{"', "a", ['a":"x y"', 'a":"x"', 'b":', 'c":"']),
        (Grammar.from_regex("(yes|no) [0-9]+"), "", "y", ["no ", "yes "]),
        (Grammar.from_regex("(yes|no) *"), "", "y", ["no", "yes"]),
        (Grammar.from_choices(["yes", "no"]) + Grammar.token(1), "", "y", ["no", "yes"]),
    ],
)
def test_where_alternatives_end(grammar, written, wanted, expected):
    assert listed(grammar, written, wanted) == expected


def test_too_many_give_none():
    assert len(listed(Grammar.from_regex("[01]{4}"), most=16)) == 16
    assert listed(Grammar.from_regex("[01]{4}"), most=15) == []
    assert listed(Grammar.from_gbnf('root ::= "a" root "b" | "c"')) == []


def test_a_set_that_compares_its_items_lists_all_that_are_left():
    labels = [f"{letter}{number}" for letter in "abc" for number in range(400)]
    schema = {"type": "array", "items": {"enum": labels}, "uniqueItems": True, "maxItems": 2}
    grammar = Grammar.from_json_schema(schema, whitespace="compact")
    others = [f',"{label}"]$' for label in labels if label != "b7"]
    assert listed(grammar, '["b7"', most=2000) == sorted([*others, "]$"])
    assert listed(grammar, '["b7"') == [',"', "]$"]
