"""Schemas in YAML files. `§` marks the place of an expected error."""

import json

import pytest
import yaml

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._cli.main import main
from transformers_cfg._errors import Source
from transformers_cfg._readers import yaml_files

pytestmark = pytest.mark.filterwarnings("error")

PERSON = """\
# Größe, 😀
type: object
description: |
  For example:
  ```json
  {"name": "Ada"}
  ```
properties:
  name: &text {type: string, maxLength: 3}
  country: {<<: *text, enum: [NO, SE]}
  born: {enum: [1815-12-10]}
required: [name]
"""


@pytest.fixture(autouse=True, params=["with libyaml", "without"])
def loader(request, monkeypatch):
    if request.param == "without":
        monkeypatch.setattr(yaml_files, "_LOADER", yaml.SafeLoader)


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def save(text, name="s.yaml", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return name

    return save


@pytest.mark.parametrize(
    ("name", "encoding", "line_end"),
    [("s.yaml", "utf-8", "\n"), ("s.yml", "utf-8-sig", "\r\n"), ("S.YAML", "utf-16", "\r\n")],
)
def test_a_schema_in_yaml(saved, name, encoding, line_end):
    grammar = Grammar.from_file(saved(PERSON.replace("\n", line_end), name, encoding))
    assert grammar.accepts('{"name": "Ada", "country": "NO", "born": "1815-12-10"}')
    assert not grammar.accepts('{"name": "Ada", "country": false}')
    assert "reason: #/properties/name/maxLength" in grammar.explain('{"name": "Adam"}')


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[on, off, yes, No, y, 12:30, 1_000, =]",
            ["on", "off", "yes", "No", "y", "12:30", "1_000", "="],
        ),
        (
            "[2001-02-03, 2001-02-31 10:00:00, 1.2.3]",
            ["2001-02-03", "2001-02-31 10:00:00", "1.2.3"],
        ),
        ("[true, False, null, ~, '~', \"1\"]", [True, False, None, None, "~", "1"]),
        ("[0, -7, +7, 0x1F, 0o17, 1e3, 1e-07, .5, 2.]", [0, -7, 7, 31, 15, 1e3, 1e-7, 0.5, 2.0]),
        ("[!!str 007, !!int '7', !!float 1.5, ! true]", ["007", 7, 1.5, "true"]),
        (
            "{200: a, on: b, null: c, 1.10: d, 007: e}",
            {"200": "a", "on": "b", "null": "c", "1.10": "d", "007": "e"},
        ),
        ("a: # a comment\nb:\n", {"a": None, "b": None}),
        ("{a: 1, <<: [{a: 2, b: 3, c: 4}, {b: 5}], c: 6}", {"a": 1, "b": 3, "c": 6}),
        ("{'<<': {a: 1}}", {"<<": {"a": 1}}),
        ("[&a [1], *a, &a k, {*a : 2}]", [[1], [1], "k", {"k": 2}]),
        ("%YAML 1.2\n---\na: >-\n  b\n  c\n...\n---\n", {"a": "b c"}),
    ],
)
def test_values_are_those_of_yaml_1_2(text, value):
    assert json.dumps(yaml_files.YamlFile(Source(text)).value) == json.dumps(value)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("title: é😀\ntype: string\n§type: array", "'type' is also on line 2"),
        ("properties:\n  1: true\n  §'1': false", "'1' is also on line 2"),
        ("items:\n  $ref:§ #/$defs/a", "quote the value"),
        ("items:\n  $ref:§ #\n", "quote the value"),
        ("items: {type: string, §maxLength:3}", "space after the colon"),
        ("items:\n§\xa0\xa0type: string", "non-breaking space"),
        ("§“type”: string", "straight quotes"),
        ("enum: [§“a”]", "straight quotes"),
        ("enum:\n  -§ #fff", "quote the value"),
        ("enum: [1, §010]", "leading zero"),
        pytest.param("const: §" + "9" * 5000, "too many digits", id="digits"),
        ("const: {§{name}: 1}", "a key must be a string"),
        ("items: &a\n  items: §*a", r"recurse with a \$ref"),
        ("items: §*a", "no anchor above"),
        ("§<<: 3", "merges only a mapping"),
        ("items: §!include other.yaml", "the tag !include"),
        ("const: §!!binary aGk=", "the tag !!binary"),
        ("type: string\n---\n§type: array", "second document"),
        ("§# only a comment", "no schema"),
        ("const: é§\x07", "control character"),
        ("items:\n§\ttype: string", "not tabs"),
        ("title: é😀§: b\ntype: string", "not YAML .* single quotes"),
        ('pattern: "^a\\§d"', "not YAML .* single quotes"),
        ("§```yaml\ntype: string\n```", "Markdown fence"),
        ("§- type: string", "#: a schema must be an object"),
        ("properties:\n  a/b:\n    §type: strng", "#/properties/a~1b/type: .*did you mean"),
        ("anyOf:\n  - type: string\n  - §type: null", 'write "null" in quotes'),
        ("type: object\n§additionalProperties: no", "an object, true or false"),
        ("x-a: &a {§minLength: -1}\nitems: {<<: *a}", "#/items/minLength: .*from 0 up"),
        ("§maximum: .inf", "a finite number"),
    ],
)
def test_an_error_names_its_line(saved, marked, message):
    text = marked.replace("§", "")
    with pytest.raises(GrammarError, match=message) as caught:
        Grammar.from_file(saved(text))
    line, column = Source(text).position(marked.index("§"))
    assert str(caught.value).startswith(f"s.yaml:{line}:")
    assert caught.value.line == line
    assert caught.value.column == column or "\\" in marked  # the two parsers differ by one there


@pytest.mark.parametrize("form", ["[*a{0}, *a{0}]", "{{<<: *a{0}, k{0}: *a{0}}}"])
def test_aliases_cannot_explode(saved, form):
    lines = ["a0: &a0 {k: v}", *(f"a{n + 1}: &a{n + 1} {form.format(n)}" for n in range(60))]
    with pytest.raises(GrammarError, match=r"s.yaml:\d+:.* aliases written out .*source_size"):
        Grammar.from_file(saved("\n".join(lines)))


def test_deep_nesting_is_refused(saved):
    with pytest.raises(GrammarError, match="the limit nesting"):
        Grammar.from_file(saved("const: " + "[" * 300 + "]" * 300))


@pytest.mark.parametrize("name", ["s.json", "s.txt"])
def test_yaml_under_another_name(saved, name):
    with pytest.raises(GrammarError, match=r"give it the extension \.yaml"):
        Grammar.from_file(saved("type: object\nrequired: [a]", name))


def test_a_file_that_is_no_schema(saved):
    with pytest.raises(GrammarError, match=r"give it the extension \.gbnf"):
        Grammar.from_file(saved('root ::= "a"'))
    with pytest.warns(UserWarning, match="allows any JSON"):
        Grammar.from_file(saved("name: string\nage: integer"))


def test_one_schema_of_an_api(saved):
    api = "openapi: 3.0.3\ncomponents: {schemas: {Age: {type: integer, nullable: true}}}\n"
    with pytest.warns(UserWarning, match=r"with a \$ref at the top"):
        Grammar.from_file(saved(api))
    grammar = Grammar.from_file(saved(api + "$ref: '#/components/schemas/Age'"), dialect="openapi")
    assert list(filter(grammar.accepts, ["1", "null", '"1"'])) == ["1", "null"]


def test_the_linter_gives_lines_in_yaml(saved, capsys):
    text = "type: object\nproperties:\n  a: {type: integer, maximun: 3}\n$defs:\n  spare: true\n"
    assert main(["check", saved(text), "--text", "{}"]) == 0
    output = capsys.readouterr().out
    assert "warning: s.yaml:3:22: 'maximun' is not a keyword" in output
    assert "warning: s.yaml:5:3: the definition 'spare' is unreachable" in output
