"""The `check` and `sample` commands, and the mistakes that `check` finds."""

import json
import re
import subprocess
import sys
from importlib.metadata import version

import pytest

from transformers_cfg import Grammar
from transformers_cfg._cli.main import main
from transformers_cfg._readers.builtin_grammars import builtin_names


@pytest.fixture
def check(tmp_path, monkeypatch, capsys):
    """Checks a grammar's text, and gives the exit status and all that was printed."""
    monkeypatch.chdir(tmp_path)

    def run(source, *arguments, name="g.gbnf"):
        (tmp_path / name).write_text(source, "utf-8")
        status = main(["check", name, *arguments])
        return status, "".join(capsys.readouterr())

    return run


def command(*arguments, **options):
    start = [sys.executable, "-m", "transformers_cfg"]
    return subprocess.run([*start, *arguments], capture_output=True, timeout=60, **options)


def findings(output, kind):
    return re.findall(rf"^{kind}: g\.\w+:(.*)", output, re.MULTILINE)


MISTAKES = [
    ('root ::= "a"\nspare ::= "b"', "2:1: the rule 'spare' is unreachable"),
    ('root ::= "a"\nroot ::= "b"', "2:1: this definition of 'root' replaces the one on line 1"),
    ('root ::= "a" | x\nx ::= "(" x ")"', "2:1: the rule 'x' can never finish: each .* needs 'x'"),
    ("root ::= [0-9z-a]", '1:14: the range from "z" to "a" is reversed'),
    ("root ::= [^+-*]", '1:12: the range from "\\+" to "\\*" is reversed'),
    ("root ::= [A-z]", "1:11: .* write A-Za-z"),
    ("root ::= [+-/*]", "1:11: .* if you meant a dash"),
    ("root ::= [yes|no]", "1:10: a class is one character"),
    ('root ::= "a" [^]', "1:14: .* matches the empty text"),
    (r'root ::= "a" | "\ud83d\ude00"', "1:16: .* never matches"),
    ('root ::=\n  | "a"\n  ', r"2:3: this \| lets 'root' be empty"),
    (r'root ::= "a" [ \t\n]* "b"', "1:1: the rule 'root' allows unbounded whitespace"),
    ('root ::= "a" ws\nws ::= ([ \\t] ws)?', "2:1: the rule 'ws' allows unbounded whitespace"),
    ('root ::= "a" gap\ngap ::= (sp | "\\n")+\nsp ::= " "', "2:1: the rule 'gap' allows unbounded"),
]


@pytest.mark.parametrize(("source", "warning"), MISTAKES)
def test_a_likely_mistake(check, source, warning):
    status, output = check(source)
    (found,) = findings(output, "warning")
    assert re.match(warning, found)
    assert status == 0
    assert output.endswith("g.gbnf: ok, with 1 warning\n")


@pytest.mark.parametrize(
    "source",
    [
        r'root ::= "\"" [^"]* "\"" [ \t]{0,20} [a-z ]* ("a" " ")* [ -~] [+\-/] [+-] [a-c-z]',
        "# it's a_b [z-a]\nroot ::= (\n  \"'_\" # |\n  | [_'] ) |\n  <a_b> !<[1-5]>",
        'root ::= "(" root ")" | ("a"*)* | ("a"{0,50}){0,39} | "a"{2000}',
    ],
)
def test_no_false_alarms(check, source):
    assert check(source) == (0, "g.gbnf: ok\n")


@pytest.mark.parametrize("name", builtin_names())
def test_our_own_grammars_have_no_mistakes(name, capsys):
    assert main(["check", name]) == 0
    assert "warning" not in capsys.readouterr().out


NOT_FOR_LLAMA_CPP = [
    ('root ::= a_b\na_b ::= "a"', "1:10: .* _ in a name"),
    ('root ::= é\né ::= "a"', "1:10: .* not ASCII"),
    ('root ::= "a"\n  | "b"', r"2:3: .* starts with \|"),
    ("root ::= 'a'", "1:10: .* single quotes"),
    (r'root ::= "\\." [\.]', r"1:16: .* escape \\\.; write \\x2E"),
    ('root ::= "a"{,3}', "1:13: .* no minimum"),
    ('root ::= "a"{1,\n2}', "1:13: .* line end inside a count"),
    ('root ::= "a" ""*', "1:16: .* repetition of nothing"),
    ('root ::= "a"{2001}', "1:13: .* count over 2000"),
    ('root ::= "a"{0,2001}', "1:13: llama.cpp would ignore a maximum"),
    ('root ::= ("a"{0,50}){0,40}', "1:21: .* repetition of 2,040 rules"),
    ('root ::= "a"{50}{50}', "1:17: .* repetition of 2,500 rules"),
    ('root ::= root "a" | "b"', "1:1: .* left recursion in 'root'"),
    ('root ::= "c"? x | "b"\nx ::= (root "a")', "1:1: .* left recursion in 'root'"),
    ('root ::= ("a" |)*', "1:17: .* loop over something that may be empty"),
    ('root ::= x{0} ("a")', "1:10: .* undefined rule 'x'"),
    ("root ::= " + '("a" ' * 257 + ")" * 257, ".* nested more than 256 deep"),
    (
        "root ::= r0\n" + "".join(f"r{i} ::= r{i + 1}\n" for i in range(256)) + 'r256 ::= "a"',
        "1:1: .* more than 256 rules",
    ),
]


@pytest.mark.parametrize(("source", "note"), NOT_FOR_LLAMA_CPP, ids=lambda text: text[:30])
def test_what_llama_cpp_would_refuse(check, source, note):
    status, output = check(source)
    (found,) = findings(output, "note")
    assert re.match(note, found)
    assert status == 0


def test_an_error_has_its_place(check):
    status, output = check('root ::= "a" itme\nitem ::= "b"')
    assert status == 2
    assert output.startswith("error: g.gbnf:1:14: the rule 'itme' is not defined; did you mean")


def test_a_grammar_with_no_sentence_names_the_rule_to_mend(check):
    status, output = check('root ::= "[" list "]"\nlist ::= "a" "," list')
    assert status == 2
    assert "g.gbnf:2:1: the rule 'list' can never finish" in output


def test_a_flood_of_warnings_is_cut(check):
    _, output = check('root ::= "a"\n' + "".join(f'r{i} ::= "a"\n' for i in range(5000)))
    assert len(findings(output, "warning")) == 51
    assert "4,950 more" in output


def test_a_schema(check):
    assert check('{"type": "integer"}', name="g.json") == (0, "g.json: ok\n")
    assert check('{"type": "integer"}', "--text", "x", name="g.json")[0] == 1
    status, output = check('{"type": "integer", "maximum": 9}', "--text", "10", name="g.json")
    assert status == 1 and output.endswith("reason: #/maximum: 10 is above the maximum of 9\n")


@pytest.mark.parametrize(("text", "status"), [("ab", 0), ("a", 1), ("ax", 1), ("", 1), ("ab\n", 1)])
def test_a_text_gets_its_explanation(check, text, status):
    source = 'root ::= "ab"'
    assert check(source, "--text", text) == (status, Grammar.from_gbnf(source).explain(text) + "\n")


@pytest.mark.parametrize(
    ("source", "data", "verdict"),
    [
        ('root ::= "é"', "é\n".encode(), ": this is a sentence"),
        ('root ::= "é"', "\ufeffé\r\n".encode(), ": this is a sentence"),
        ('root ::= "a\\r\\n"', b"a\r\n", ": this is a sentence"),
        ('root ::= "a"', b"a\n\n", ":1:2: the text leaves"),
        ('root ::= "ab"', b"a\n", ":1:2: the text ends too soon"),
        ("root ::= .*", b"a\xff", ":1:2: the text leaves"),
    ],
)
def test_a_file(check, tmp_path, source, data, verdict):
    (tmp_path / "text").write_bytes(data)
    status, output = check(source, "text")
    assert output.startswith("text" + verdict)
    assert status == ("this is" not in verdict)


@pytest.mark.parametrize(
    ("arguments", "status", "output"),
    [
        (["--regex", "[0-9]", "text"], 0, "text: this is a sentence"),
        (["text", "--choice", "2"], 1, "text:1:1: the text leaves"),
        (["arithmetic", "--model", "./absent", "text"], 2, "text:"),
        (["json", "text", "--text", "1"], 2, "error: give one text"),
        (["json", "text", "--regex", "1"], 2, "error: give one grammar"),
        ([], 2, "error: give one grammar"),
    ],
)
def test_a_file_among_options(tmp_path, monkeypatch, capsys, arguments, status, output):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "text").write_text("1")
    assert main(["check", *arguments]) == status
    assert "".join(capsys.readouterr()).startswith(output)


def test_the_version(capsys):
    with pytest.raises(SystemExit):
        main(["--version"])
    assert capsys.readouterr().out == version("transformers-cfg") + "\n"


def test_a_missing_file(check):
    status, output = check('root ::= "a"', "absent.txt")
    assert status == 2
    assert "absent.txt" in output


def test_standard_input():
    assert command("check", "json", input=b"[1]\n").returncode == 0
    refused = command("check", "json", "-", input=b"[1,]")
    assert refused.returncode == 1
    assert refused.stdout.startswith(b"<stdin>:1:4: ")
    assert command("check", "json", stdin=subprocess.DEVNULL).stdout == b"json.gbnf: ok\n"


@pytest.mark.parametrize(
    ("source", "model", "status", "verdict"),
    [
        ('root ::= "{日}" .', "distilbert/distilgpt2", 0, "can spell the grammar\n"),
        ('root ::= "a" | "{"', "google/flan-t5-small", 0, 'it has no token for "{"\n'),
        ('root ::= "a" .', "google/flan-t5-small", 0, "not all that its wide classes allow"),
        ('root ::= "{a}"', "google/flan-t5-small", 1, "it has no token for '{', '}'"),
        ("root ::= <think>", "distilbert/distilgpt2", 1, "'<think>' is not one token"),
        ('root ::= "a"', "./absent", 2, "cannot load"),
    ],
)
def test_whether_a_tokenizer_can_spell_it(check, source, model, status, verdict):
    found, output = check(source, "--model", model)
    assert found == status
    assert verdict in output


def test_a_model_alone_shows_its_chat_format(capsys):
    assert main(["check", "--model", "ibm-granite/granite-4.0-350m"]) == 0
    call = r'<tool_call>\n{"name": "weather", "arguments": {"city": "Oslo"}}\n</tool_call>'
    assert call in capsys.readouterr().out
    assert main(["check", "--model", "distilbert/distilgpt2"]) == 2
    assert "no chat template" in capsys.readouterr().err


def test_sample_prints_what_the_method_gives(capsys):
    grammar = Grammar.builtin("json")
    assert main(["sample", "json", "--seed", "5"]) == 0
    assert capsys.readouterr().out == grammar.sample(5) + "\n"
    assert main(["sample", "json", "-n", "30", "--seed", "5", "--json"]) == 0
    sentences = [json.loads(line) for line in capsys.readouterr().out.split("\n")[:-1]]
    assert len(sentences) == 30
    assert len(set(sentences)) > 10
    assert all(map(grammar.accepts, sentences))


@pytest.mark.parametrize(
    "arguments",
    [
        ["check", "json", "--text", "[x"],
        ["check", "g.lark"],
        ["check", "g.json"],
        ["check", "--regex", "a+"],
        ["sample", "json"],
    ],
)
def test_nothing_slow_is_imported(arguments, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "g.lark").write_text('start: "a"')
    (tmp_path / "g.json").write_text('{"type": "string", "pattern": "a"}')
    code = (
        f"import sys; from transformers_cfg._cli.main import main; main({arguments}); "
        "print({'torch', 'transformers', 'gradio', 'fastapi', 'pydantic'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code], input=b"", capture_output=True, timeout=60
    )
    assert result.stdout.endswith(b"set()\n")


def test_patterns_and_choices_can_be_checked_and_sampled(capsys):
    assert main(["check", "--regex", "-?[0-9]+", "--text", "-7"]) == 0
    assert main(["check", "--choice", "-a", "--choice", "---", "--text", "-b"]) == 1
    assert 'expected "a" or "--"' in capsys.readouterr().out
    assert main(["sample", "--regex", "-x{3}", "-n", "2"]) == 0
    assert capsys.readouterr().out == "-xxx\n-xxx\n"


def test_a_text_file_in_utf_16(check, tmp_path):
    (tmp_path / "text").write_text("é\r\n", "utf-16")
    assert check('root ::= "é"', "text")[0] == 0


def test_a_pipe_that_stays_open_is_no_silent_hang():
    words = [sys.executable, "-m", "transformers_cfg", "check", "json"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        assert b"waiting for a text on standard input" in process.stderr.readline()
        process.communicate(b"[]")
    assert process.returncode == 0


def test_grammar_text_in_place_of_a_file_name(capsys):
    assert main(["sample", 'root ::= "a"' * 50]) == 2
    assert "neither a grammar file nor a built-in" in capsys.readouterr().err
