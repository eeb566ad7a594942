"""The mistakes that `check` finds in Lark, regexes and schemas. `§` marks each expected place."""

import json
import re
from pkgutil import resolve_name
from unittest import mock

import pytest
from schema_oracle import validator_for

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._cli.main import main
from transformers_cfg._errors import Source
from transformers_cfg._lint import review

LARK = [
    (
        'start: "a"\n§spare: OTHER\n§OTHER: "b"  // OTHER',
        "'spare' is unreach",
        "'OTHER' is unreach",
    ),
    ('start: "a" -> spare\n§spare: "b"', "'spare' is unreachable"),
    ('start: list{"a"}\nlist{item}: item+\n§item: "b"', "'item' is unreachable"),
    ('start: "a"\n%import common.§WS', "'WS' is imported, but"),
    ("start: INT\n%import common (INT, §WORD)", "'WORD' is imported, but"),
    ('start: "a"\n%import common.INT -> §N', "'N' is imported, but"),
    ('start: "a" | loop\n§loop: "(" loop ")"', "'loop' can never finish"),
    ('§start: list\n§list: "a" "," list', "'start' can never", "'list' can never .* needs 'list'"),
    ('start: "a" | none\n§none: /[^\\s\\S]/', "'none' can never finish: it matches no text"),
    ('start: §"z".."a"', 'from "z" to "a" is reversed.* swap its ends'),
    ("start: /[0-9§z-a]/", "is reversed"),
    ('start: §"\\x41".."z" /\\[[§A-z]/', "write A-Za-z", "write A-Za-z"),
    ('start: "a" | §"\\ud83d\\ude00"', "surrogate pair"),
    ('§start: "a" " "* "b"', "'start' allows unbounded whitespace.* ~0..20"),
    ('start: "a" WS\n%import common.§WS', "'WS' allows unbounded.* in place of the import"),
    ('start: "a" gap\n§gap: " "*\n%ignore /#.*/', "'gap' allows unbounded"),
    ('start: "a" "b"\n%ignore /#.*/\n§%ignore "\\t"\n  | " "', "%ignore allows unbounded"),
    ('start: X\nX: Y+\nY: "a"\n%extend Y: Z\nZ: "b"\nC: /#.*/\n%ignore C',),
    ('start: INT\n%import common (INT, DIGIT)\n%override DIGIT: ONE\nONE: "1"',),
    ('start: "[A-z]" /[A-Za-z+\\-\\/]/ "a".."z" " "~0..9 ""',),
]

REGEXES = [
    (r"a,§\s*b", "this repetition allows unbounded whitespace"),
    (r"(a§[ \t]+)+§(?: |\n){2,}", "this repetition", "this repetition"),
    (r"a(§ *)*", "this repetition"),
    (r"a§\x20*", "this repetition"),
    (r"(?#*)a{2}b??c{}[*]\*§ +?", "this repetition"),
    ("(?x) a+ # b*\n §\\s *", "this repetition"),
    ("§(?x:a # b*\n)\\s*", "the pattern allows unbounded"),
    ("[§A-z][§+-/]", "write A-Za-z", "if you meant a dash"),
    ("§[yes|no]", r"write \(...\) for a choice"),
    ("§[:digit:]+", "write its ranges"),
    ("[§9-0]", "is reversed"),
    (r"\[A-z\][]a-z|][\x41-z][+-][ -~]\s{0,9}[a-z ]*(a )+",),
]

SCHEMAS = [
    ('{"type": "string", §"maxlength": 3}', "did you mean 'maxLength'"),
    ('{§"tpye": "string"}', "did you mean 'type'"),
    ('{"type": "array", §"min_items": 3}', "did you mean 'minItems'"),
    ('{"type": "integer", §"max": 3}', "did you mean 'maximum'"),
    ('{"type": "string", §"nullable": true}', 'add "null"'),
    ('{"type": "object", §"age": {"type": "integer"}}', "move it into 'properties'"),
    ('{"type": "array", §"maxLength": 3}', "it is for strings"),
    ('{"type": "string", §"format": "datetime"}', "did you mean 'date-time'"),
    ('{"type": "string", §"pattern": "[a-z]+"}', "a pattern is a search"),
    ('{"type": "string", §"pattern": "^[A-z]$"}', "write A-Za-z"),
    ('{"type": "string", §"pattern": "^[:alpha:]$"}', "is only these characters"),
    ('{"type": "string", "pattern": "^[[:alpha:][:digit:]_]$"}',),
    ('{§"then": {"type": "string"}}', "without 'if'"),
    ('{"type": "array", §"additionalItems": false}', "unless 'items' is a list"),
    ('{"$schema": "http://json-schema.org/draft-04/schema#", §"const": 1}', "draft 4 lacks it"),
    (
        '{"$schema": "http://json-schema.org/draft-07/schema#", "$ref": "#/definitions/a", '
        '§"maxLength": 3, "definitions": {"a": {"type": "string"}}}',
        "ignored beside a \\$ref",
    ),
    ('{"type": "array", "items": {§"properties": {"a": true}}}', 'add "type": "object"'),
    ('{"type": "string",\n §"typ\\u0065": "null"}', "replaces the one on line 1"),
    (
        '{"$ref": "#/$defs/a", "$defs": {"a": {"$ref": "#/$defs/b/not"}, "b": {"not": true}, '
        '§"c": {"$ref": "#/$defs/d"}, §"d": {"$ref": "#/$defs/c"}}}',
        "'c' is unreachable",
        "'d' is unreachable",
    ),
    (
        '{"type": "object", "required": ["a"], "properties": {'
        '§"a": {"type": "integer", "minimum": 3, "maximum": 2}}}',
        "no value satisfies this schema",
    ),
    (
        '{"anyOf": [true, §{"type": "string", "pattern": "^a{5}$", "maxLength": 4}]}',
        "no value satisfies this schema",
    ),
    (
        '{"type": "object", "properties": {"next": {"$ref": "#"}}, "required": [§"next"]}',
        "'next' is required, but no finite value",
    ),
    (
        '{"type": "object", "properties": {"name": true}, "required": [§"nmae"], '
        '"additionalProperties": false}',
        "'nmae' is required, but forbidden.* did you mean 'name'",
    ),
    (
        '{"type": "object", "properties": {"name": true}, "required": [§"Name"]}',
        "is not among the properties; did you mean 'name'",
    ),
    ('{"type": "string", "anyOf": [§{"type": "null"}, {"minLength": 1}]}', "take this branch:"),
    ('{"oneOf": [§{"type": "integer"}, {"type": "number"}]}', "take this branch alone"),
    ('{"type": "string", "enum": ["a,]", §null, §[1, {}]]}', "never written", "never written"),
    ('{"type": "integer", "format": "int64", "example": 1, "x-type": 2, "note": "", "$id": "a"}',),
    ('{"type": "object", "properties": {"tpye": false, "b": {"not": {}}}, "default": {"min": 1}}',),
    ('{"type": "object", "anyOf": [{"required": ["a"]}, {"properties": {"b": {"minimum": 1}}}]}',),
    ('{"$ref": "#here", "$defs": {"a": {"$anchor": "here", "type": "null"}}}',),
    (
        '{"type": "object", "patternProperties": {"^a": true}, "required": ["ab"], '
        '"additionalProperties": false}',
    ),
    ('{"default": [NaN, -Infinity, "\\ud800"], §"tpye": "string"}', "did you mean 'type'"),
    ("true",),
]


def reviewed(format, text):
    return review(Source(text), format)


@pytest.mark.parametrize(
    ("format", "marked", "messages"),
    [
        (format, marked, messages)
        for format, cases in [("lark", LARK), ("regex", REGEXES), ("schema", SCHEMAS)]
        for marked, *messages in cases
    ],
)
def test_each_mistake_is_found_at_its_place_and_nothing_else_is(format, marked, messages):
    source = Source(marked.replace("§", ""))
    offsets = [mark.start() - n for n, mark in enumerate(re.finditer("§", marked))]
    found = reviewed(format, source.text)
    assert (len(found.warnings), found.notes) == (len(messages), [])
    for warning, offset, message in zip(found.warnings, offsets, messages, strict=True):
        line, column = source.position(offset)
        assert re.match(f"<grammar>:{line}:{column}: .*{message}", warning)


@pytest.mark.parametrize(
    "value",
    [None, True, -1, 1.5, "", "#", "#/a/b", [], [[]], [None, "a"], {}, {"a": 1, "type": []}],
)
def test_a_malformed_keyword_is_no_crash(value):
    names = (
        "type enum required properties items anyOf oneOf not $ref $defs pattern format $id other"
    )
    for name in [*names.split(), "dependencies", "additionalProperties", "then", "$schema"]:
        schema = {"type": "object", "required": ["a"], "enum": [{}], "if": True, name: value}
        found = reviewed("schema", json.dumps({"anyOf": [schema, True]}))
        assert isinstance(found.grammar, GrammarError) or not found.notes


def test_a_search_that_passes_a_limit_says_so(limits):
    for expansion in range(10, 5000, 10):  # up to what the reader alone needs
        limits(expansion=expansion)
        found = reviewed("schema", json.dumps({"type": "integer", "enum": list(range(150))}))
        if isinstance(found.grammar, Grammar):
            break
    assert "stopped early" in found.notes[0]


def test_only_a_file_imports_files(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    text = 'start: "a" GAP\n%import .gaps.GAP'
    (tmp_path / "gaps.lark").write_text('GAP: " "+')
    (tmp_path / "g.lark").write_text(text)
    assert main(["check", "g.lark", "--text", "a "]) == 0
    assert "g.lark:2:15: the rule 'GAP' allows unbounded" in capsys.readouterr().out
    assert reviewed("lark", text).warnings == []


def test_a_pattern_that_is_refused_gets_its_cure(capsys):
    assert main(["check", "--regex", "[9-0]"]) == 2
    assert "swap its ends" in capsys.readouterr().out


def test_a_listed_value_is_called_excluded_if_and_only_if_a_validator_refuses_it():
    values = [None, True, 0, 2, 2.5, "", "ab", [], [1, 1], ["a"], {}, {"a": 1}]
    for rest in [
        {"type": ["integer", "string"], "minimum": 1, "minLength": 1},
        {"type": ["array", "object"], "items": {"type": "string"}, "required": ["a"]},
        {"not": {"type": "number"}, "pattern": "^a"},
    ]:
        text = json.dumps(rest)[:-1] + ', "enum": [\n' + ",\n".join(map(json.dumps, values)) + "]}"
        lines = [int(w.split(":")[1]) for w in reviewed("schema", text).warnings]
        is_valid = validator_for(rest)
        assert lines == [line for line, value in enumerate(values, 2) if not is_valid(value)]


def test_a_part_that_a_negated_format_empties_is_blamed_on_the_format():
    address = {"type": "string", "oneOf": [{"format": "ipv4"}, {"format": "ipv6"}]}
    conflict = {"type": "integer", "minimum": 3, "maximum": 2}
    text = json.dumps({"type": "object", "properties": {"a": address, "b": conflict}}, indent=1)
    found = reviewed("schema", text).warnings
    [blamed] = [each for each in found if "has to fail this format" in each]
    assert '"format": "ipv6"' in blamed
    assert sum("keywords that conflict" in each for each in found) == 1


@pytest.mark.parametrize(
    ("name", "text", "parser"),
    [
        ("g.gbnf", 'root ::= " "*', "gbnf.reader.Reader.read_rules"),
        ("g.lark", 'start: "a"\n%ignore " "', "lark.syntax._check_shape"),
        ("g.lark", 'start: /a+/\n%ignore " "', "regex.python.PatternReader.read"),
        ("g.json", '{"tpye": 1}', "json_schema.document.source.check_size"),
        ("--regex", " *", "regex.python.PatternReader.read"),
    ],
)
def test_check_parses_a_source_once(tmp_path, monkeypatch, capsys, name, text, parser):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_text(text)
    target = f"transformers_cfg._readers.{parser}"
    with mock.patch(target, autospec=True, side_effect=resolve_name(target)) as parse:
        assert main(["check", name, *[text] * (name == "--regex")]) == 0
    assert "1 warning" in capsys.readouterr().out
    assert parse.call_count == 1
