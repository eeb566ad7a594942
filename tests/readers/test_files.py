"""Grammar files as people save them, and the options that name a grammar."""

import argparse
import os
import subprocess
import sys

import pytest
from languages import sentences

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._cli.options import add_grammar_options, chosen_grammar

GBNF = '# größe\nroot ::= "\\"é" tail\ntail ::= "\\""\n'
FILES = {
    ".gbnf": GBNF,
    ".ebnf": GBNF,
    ".lark": '// größe\nstart: "\\"é" \\\n  TAIL\nTAIL: "\\""\n',
    ".json": '{\n  "title": "größe",\n  "const": "é"\n}\n',
}
WAYS = {
    "UTF-8 mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "UTF-16 big-endian": lambda text: ("\ufeff" + text).encode("utf-16-be"),
    "UTF-16 with no mark": lambda text: text.encode("utf-16-le"),
    "UTF-32": lambda text: text.encode("utf-32"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "CR": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
}
each_format = pytest.mark.parametrize("extension", FILES)


def read(folder, name, data):
    (folder / name).write_bytes(data if isinstance(data, bytes) else data.encode())
    return Grammar.from_file(folder / name)


@each_format
@pytest.mark.parametrize("way", WAYS)
def test_every_way_to_save_reads_the_same(tmp_path, extension, way):
    grammar = read(tmp_path, f"文法 é{extension.upper()}", WAYS[way](FILES[extension]))
    assert grammar.accepts('"é"')
    assert not grammar.accepts('"e"')


def test_a_line_end_in_a_literal_is_the_same_with_crlf(tmp_path):
    assert sentences(read(tmp_path, "a.gbnf", 'root ::= "a\r\nb"\r\n')) == {"a\nb"}


def test_an_ascii_locale(tmp_path):
    for extension, text in FILES.items():
        (tmp_path / f"é{extension}").write_bytes(text.encode())
    script = (
        "import glob, transformers_cfg as t\n"
        "print(sum(t.Grammar.from_file(f).accepts('\"\\xe9\"') for f in glob.glob('*')))"
    )
    ascii_only = {**os.environ, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, env=ascii_only)
    assert int(output) == len(FILES)


@each_format
@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda text: text.replace(' "', " “").replace('"\n', "”\n"), "curly"),
        (lambda text: text.replace('"\n', "”\n"), "curly"),
        (lambda text: text.replace(' "', '\xa0"'), "non-breaking space"),
        (lambda text: f"```\n{text}```\n", "Markdown fence"),
        (lambda text: f"Here it is:\n\n```text\n{text}```", "Markdown fence"),
        (lambda text: text.encode("latin-1"), "save the file as UTF-8"),
        (lambda text: text.encode("utf-16")[:-1], "save the file as UTF-8"),
        (lambda text: "\n", "is empty"),
    ],
)
def test_damage_is_named(tmp_path, extension, damage, cause):
    with pytest.raises(GrammarError, match=rf"(?s)damaged\{extension}.*{cause}"):
        read(tmp_path, "damaged" + extension, damage(FILES[extension]))


@each_format
@pytest.mark.parametrize("real", [".gbnf", ".lark", ".json"])
def test_one_format_given_as_another(tmp_path, extension, real):
    if FILES[real] == FILES[extension]:
        assert read(tmp_path, "a" + extension, FILES[real]).accepts('"é"')
        return
    with pytest.raises(GrammarError, match=rf"looks like .* give it the extension \{real}"):
        read(tmp_path, "a" + extension, FILES[real])


def test_errors_in_a_schema_name_the_file(tmp_path):
    with pytest.raises(GrammarError, match=r"a\.json:2:1: this is not JSON"):
        read(tmp_path, "a.json", '{"type": "null"\n"title": ""}')
    with pytest.raises(GrammarError, match="no comma after the last item"):
        read(tmp_path, "a.json", '{"type": "null",\n}')
    with pytest.raises(GrammarError, match="1:1: JSON has no comments"):
        read(tmp_path, "a.json", "// mine\n{}")
    with pytest.raises(GrammarError, match=r"a\.json: .*nothing"):
        read(tmp_path, "a.json", '{"type": "nothing"}')


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.gbnf", "root ::= root"),
        ("a.gbnf", "root ::= " + "." * 500),
        ("a.lark", "start: " + "(" * 20),
        ("a.json", "9" * 5000),
        ("a.json", '{"type": "nothing"}'),
        ("a.json", " " * 6000 + "{}"),
    ],
    ids=lambda text: text[:20],
)
def test_an_error_names_the_file_once(tmp_path, limits, name, text):
    limits(expansion=100, nesting=10, source_size=5500)
    with pytest.raises(GrammarError) as caught:
        read(tmp_path, name, text)
    assert str(caught.value).startswith(str(tmp_path / name))
    assert str(caught.value).count(name) == 1


def test_an_error_in_an_imported_file_names_both_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.lark").write_text("start: X\n%import .b.X")
    (tmp_path / "b.lark").write_text("X: (")
    with pytest.raises(GrammarError, match=r"^a\.lark: b\.lark:1:4: "):
        Grammar.from_file("a.lark")


def test_another_start_rule(tmp_path):
    (tmp_path / "a.gbnf").write_text(GBNF, "utf-8")
    assert sentences(Grammar.from_file(tmp_path / "a.gbnf", start="tail")) == {'"'}


def test_command_line_options(tmp_path):
    parser = argparse.ArgumentParser()
    add_grammar_options(parser)
    (tmp_path / "a.lark").write_text('start: "a" | "b"')
    for arguments in (
        ["--regex", "[ab]"],
        ["--choice", "a", "--choice", "b"],
        ["--grammar", str(tmp_path / "a.lark")],
    ):
        assert sentences(chosen_grammar(parser.parse_args(arguments))) == {"a", "b"}
    for arguments in ([], ["--regex", "a", "--choice", "a"]):
        with pytest.raises(SystemExit):
            parser.parse_args(arguments)
