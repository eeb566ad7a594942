"""The options for a JSON Schema, which `check`, `sample` and `generate` share."""

import json
import re
from pathlib import Path

import pytest

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._cli.main import main

PAIR = {"type": "object", "properties": {"a": {"type": "integer"}, "b": {"type": "integer"}}}


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Saves a schema as s.json, and gives a command's exit status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(schema, *words):
        Path("s.json").write_text(json.dumps(schema))
        return main(words), "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    ("schema", "text", "option", "before", "after"),
    [
        (PAIR, '{"a": 1}', "--whitespace=compact", 0, 1),
        (PAIR, '{"a":   1}', "--whitespace=any", 1, 0),
        (PAIR, '{"b":1,"a":1}', "--key-order=any", 1, 0),
        (PAIR, '{"b":1,"a":1}', "--key-order=required", 1, 0),
        (PAIR, '{"c":1}', "--no-additional-properties", 0, 1),
        ({"type": "integer", "nullable": True}, "null", "--dialect=openapi", 1, 0),
        ({"type": "string", "pattern": r"^(a)\1$"}, '"b"', "--no-strict", 2, 0),
    ],
)
def test_each_option_changes_the_verdict(run, schema, text, option, before, after):
    assert run(schema, "check", "s.json", "--text", text)[0] == before
    assert run(schema, "check", "s.json", option, "--text", text)[0] == after


@pytest.mark.parametrize("command", ["check", "sample"])
def test_references_come_from_files(run, command):
    Path("one.yaml").write_text("const: 1\nmaximun: 3")
    schema = {"allOf": [{"$ref": "one.yaml"}, {"$ref": "https://example.com/n?v=1"}]}
    words = [command, "s.json", *["--text", "1"] * (command == "check"), "--reference=one.yaml"]
    status, output = run(schema, *words)
    assert (status, "--reference" in output) == (2, True)
    status, output = run(schema, *words, "--reference=https://example.com/n?v=1=one.yaml")
    assert (status, "warning" in output) == (0, False)


@pytest.mark.parametrize("name", ["whitespace", "key_order", "dialect"])
def test_the_choices_are_those_that_the_reader_takes(run, capsys, name):
    with pytest.raises(ValueError, match="must be one of") as caught:
        Grammar.from_json_schema({}, **{name: "?"})
    choices = re.findall(r"'(\w+)'", str(caught.value))
    with pytest.raises(SystemExit):
        main(["sample", "--help"])
    assert f"--{name.replace('_', '-')} {{{','.join(choices)}}}" in capsys.readouterr().out


def test_the_linter_reads_the_dialect(run):
    schema = {"type": "string", "nullable": True, "enum": ["a", None]}
    assert "warning" not in run(schema, "check", "s.json", "--dialect=openapi", "--text=null")[1]
    assert run(schema, "check", "s.json", "--text=null")[1].count("'nullable' is not a") == 1


@pytest.mark.parametrize(
    "words",
    [
        ["check", "json"],
        ["sample", "--regex", "a"],
        ["generate", "--choice", "a", "--model", "none", "--prompt", "Hi"],
    ],
)
def test_another_grammar_refuses_them(run, words):
    status, output = run({}, *words, "--whitespace=compact")
    assert (status, "--whitespace is only for a schema" in output) == (2, True)


def test_from_file_refuses_them_for_another_grammar(tmp_path):
    (tmp_path / "g.gbnf").write_text('root ::= "a"')
    with pytest.raises(GrammarError, match="takes no schema options"):
        Grammar.from_file(tmp_path / "g.gbnf", strict=False)
