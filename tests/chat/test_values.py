"""The reader of tool arguments, on its own. The tests of the notations pair it with grammars."""

import json

import pytest
from notations import FAMILIES, families

from transformers_cfg._chat.tool_arguments import argument_types
from transformers_cfg._chat.values import ArgumentsReader
from transformers_cfg._chat.values.cursor import Cursor

ARGUMENTS = {"s": "a\n<p \\ '\" <| 🦊", "n": -1.5, "b": True, "l": [1, {"k": "x"}], "z": None}


def read_arguments(text, notation, types=None):
    """Returns the arguments with which a text begins, and the offset of their end."""
    reader = ArgumentsReader(notation, types)
    reader.feed(text)
    reader.finish()
    return reader.arguments, len(text) - len(reader.rest)


@families()
def test_every_cut_gives_the_same_json(family):
    text = family.write(ARGUMENTS) + "\n</call>"
    assert read_arguments(text, family.notation) == (ARGUMENTS, len(text) - len("\n</call>"))
    for pieces in [text, *([text[:cut], text[cut:]] for cut in range(len(text)))]:
        reader = ArgumentsReader(family.notation)
        assert "".join(map(reader.feed, pieces)) == json.dumps(ARGUMENTS, ensure_ascii=False)
        assert (reader.is_done, reader.rest, reader.finish()) == (True, "\n</call>", "")


@families()
def test_a_string_streams_and_its_marker_does_not(family):
    text = family.write({"s": "hello world"})
    reader, end = ArgumentsReader(family.notation), text.index("world")
    assert reader.feed(text[:end]) == '{"s": "hello '
    assert "".join(map(reader.feed, text[end:])) + reader.finish() == 'world"}'


@families()
def test_arguments_that_are_cut_short_raise(family):
    text = family.write({"s": "hello", "l": [12345]})
    for end in (text.index("llo"), text.index("345")):
        reader = ArgumentsReader(family.notation)
        reader.feed(text[:end])
        for _ in range(2):
            with pytest.raises(ValueError, match=r"expected .* at offset \d+ of the arguments"):
                reader.finish()


@families()
def test_text_is_not_held_while_it_streams(family, monkeypatch):
    """Each piece is joined to the unread text, so that text must stay short for linear time."""
    held, extend = [], Cursor.extend
    monkeypatch.setattr(
        Cursor, "extend", lambda self, text: (held.append(len(self.unread())), extend(self, text))
    )
    arguments = {"s": "]\n<" * 300, "l": list(range(100)), "n": 10**300, "t": "1" * 300 + "x"}
    reader = ArgumentsReader(family.notation)
    for character in family.write(arguments):
        reader.feed(character)
    reader.finish()
    assert reader.arguments == arguments and max(held) < 40


@pytest.mark.parametrize(
    ("raw", "schema", "value"),
    [
        ("7", {"type": "string"}, "7"),
        (" 7\n", {"type": "integer"}, 7),
        ("7.5", {"type": ["integer", "string"]}, "7.5"),
        ("True", {"type": "boolean"}, True),
        ("None", {"type": ["string", "null"]}, "None"),
        ("null", {"type": "string", "nullable": True}, None),
        ("[1] and more", {}, "[1] and more"),
        ('{"a": [1]}', {}, {"a": [1]}),
        ("007", {}, "007"),
    ],
)
def test_the_schema_types_a_raw_value(raw, schema, value):
    family, types = FAMILIES["glm"], argument_types({"properties": {"v": schema}}, {})
    found, _ = read_arguments(family.write({"v": raw}), family.notation, types)
    assert json.dumps(found) == json.dumps({"v": value})


def test_the_end_tag_of_a_declared_key_must_match():
    types = argument_types({"properties": {"a": {}, "b": {}}}, {})
    with pytest.raises(ValueError, match="expected 'a'"):
        read_arguments("<a>x</b>", FAMILIES["nested"].notation, types)


@pytest.mark.parametrize(
    ("name", "text", "arguments"),
    [
        ("json", r' {"a" : "\ud83e\udd8a\/"}', {"a": "🦊/"}),
        ("python", r"""( a = '\x41\d\U0001f98a', b=["x",], )""", {"a": "A\\d🦊", "b": ["x"]}),
        ("gemma", "{a: 1, b c: None}", {"a": 1, "b c": None}),
        ("qwen", "<parameter=a>x</parameter> <parameter=b>\n1</parameter>", {"a": "x", "b": 1}),
        ("qwen", "", {}),
        ("nested", "<a>1</a>\n<b><item>x</item> </b>", {"a": 1, "b": ["x"]}),
    ],
)
def test_it_reads_what_a_model_writes_with_no_grammar(name, text, arguments):
    assert read_arguments(text, FAMILIES[name].notation) == (arguments, len(text))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("json", "[]"),
        ("json", '{"a": 01}'),
        ("json", '{"a": 1 "b": 2}'),
        ("json", r'{"a": "\u12g4"}'),
        ("json", '{"a": ' + "[" * 5000),
        ("python", r"(a='\U00110000')"),
        ("python", "(a=b)"),
        ("deepseek", '<｜DSML｜parameter name="a" string="false">x</｜DSML｜parameter>'),
        ("nested", "<a><item>x</b></a>"),
    ],
    ids=lambda text: text[:30],
)
def test_malformed_text_raises(name, text):
    with pytest.raises(ValueError, match="the arguments"):
        read_arguments(text, FAMILIES[name].notation)
