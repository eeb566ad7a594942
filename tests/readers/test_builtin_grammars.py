"""The grammars that we ship, on examples and beside independent parsers."""

import ast
import csv
import inspect
import io
import json
import random
from datetime import date
from importlib import import_module

import pytest
import yaml
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st
from lark.indenter import PythonIndenter

from transformers_cfg import Grammar, GrammarError

C_PROGRAM = """#include <stdio.h>

int sum(const int *values, int count) {
    int total = 0, spare[2] = {1, 2};
    // Skips the negative ones.
    for (int i = 0; i < count; i++) {
        if (values[i] < 0) continue;
        else total += values[i];
    }
    do printf("%d\\n", total > 9 ? 'x' : -total); while (0);
    return total;
}
"""

CASES = {
    "json": (
        ['{"a": [1, -2.5e+3, "日本\\u00e9"], "b": {}}', "null", '{\n  "a": 1\n}'],
        ["", "{a: 1}", "[1,]", "01", '"\x1f"', '"\\x41"', "[1" + " " * 99 + "]"],
    ),
    "json_array": (["[]", '[{"a": [null]}, 2]'], ["{}", "1", "[1 2]"]),
    "arithmetic": (["2 * (x + 1.5) ^ -2", "a1/b-3"], ["2 +", "(1", "1 2", "07"]),
    "chess": (
        ["1. e4", "1. e4 e5 2. Nf3 Nbd7\n3. O-O-O exd1=Q+ 4. Kxd1# 1-0"],
        ["e4", "1. e9", "1. e8", "1. e4 2. d4", "1. Kae2"],
    ),
    "list": (["- one", "- één\n- two words\n"], ["one", "- ", "-  a", "- a\n\n- b"]),
    "csv": (['a,b\r\n1,"x,""y""\n"\n', ",", "é"], ["", 'a"b', '"a', "a\n\nb"]),
    "sql": (
        ["SELECT a, COUNT(*) FROM t GROUP BY a;", "SELECT * FROM t"],
        ["SELECT", "SELECT a FROM", "DROP TABLE t", "SELECT 1; SELECT 2", "SELECT 1--1"],
    ),
    "c": (
        [C_PROGRAM, "void f(void) {}"],
        ["int f() {", "int f() { return 1 }", "int f() { if (1) int x; }", "f() {}"],
    ),
    "python": (
        ["x = 1", "def f(a, /, b=1, *c):\n    return f'{a!r:>{b}}'  # why\n", "f(a,\n  b)\n", ""],
        [
            " x",
            "if a:\n    b\n  c\n",
            "f() = 1",
            "f(a=1, b)",
            "def f(a=1, b): 0",
            "x.if",
            "ifx: 0 0",
        ],
    ),
    "yaml": (
        [
            "a: 1",
            "a:\n  b: [1, x]\n  c:\n  - d: |\n      e\n     \n    f: 'g' # h\n",
            "- - a\n  - b\n",
        ],
        ["", "a: 1\n  b: 2", "a:\n    b: 1\n  c: 2", "a: b: c", "- a\nb: 1", "a: 2023-02-29"],
    ),
    "russian": (
        ["Привет, мир!", "Ёж — это кто-то. Ему 3 года?!"],
        ["привет.", "Hello.", "Привет", "Привет,мир."],
    ),
}


def samples(name, count=150):
    grammar = Grammar.builtin(name)
    return [grammar.sample(seed) for seed in range(count)]


def test_each_file_has_cases():
    assert {path.stem for path in ROOT.glob("grammars/[a-z]*.*")} == set(CASES)


@pytest.mark.parametrize("name", CASES)
def test_examples(name, llama3):
    accept, reject = CASES[name]
    assert llama3.mistakes(Grammar.builtin(name), {"accept": accept, "reject": reject}) == []


def test_an_unknown_name_lists_the_known_ones():
    with pytest.raises(GrammarError, match="json"):
        Grammar.builtin("jsno")


def python_reads(text):
    try:
        json.loads(text, parse_constant=int)  # which refuses NaN and Infinity
    except ValueError:
        return False
    return True


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | st.text(),
    lambda value: st.lists(value) | st.dictionaries(st.text(), value),
    max_leaves=8,
)


@given(VALUES, st.sampled_from([None, 0, 2, "\t"]), st.booleans())
def test_json_accepts_what_python_writes(value, indent, ensure_ascii):
    text = json.dumps(value, indent=indent, ensure_ascii=ensure_ascii)
    assert Grammar.builtin("json").accepts(text)
    assert Grammar.builtin("json_array").accepts(text) == isinstance(value, list)


def test_json_agrees_with_python_on_damaged_text():
    grammar, rng = Grammar.builtin("json"), random.Random(0)
    whole = '{"a":[-10.5e+3,0,true,null],"\\u00e9\\n":{},"c":[[]]}'
    verdicts = set()
    for _ in range(5000):
        at = rng.randrange(len(whole))
        patch = rng.choice(["", *'{}[]",:.-+eE019\\/ux\x01'])
        text = whole[:at] + patch + whole[at + rng.randrange(3) :]
        verdicts.add(python_reads(text))
        assert grammar.accepts(text) == python_reads(text), text
    assert verdicts == {True, False}


def test_python_reads_random_json():
    assert all(map(python_reads, samples("json")))
    assert all(isinstance(json.loads(text), list) for text in samples("json_array"))


def test_python_reads_random_arithmetic():
    for text in samples("arithmetic"):
        names_apart = "".join("v" if c.isalpha() else c for c in text)  # none is a keyword then
        assert isinstance(ast.parse(names_apart, mode="eval"), ast.Expression)


def test_python_reads_random_csv():
    for text in samples("csv"):
        assert all(csv.reader(io.StringIO(text, newline=""), strict=True))


@pytest.fixture
def long_samples(monkeypatch):
    monkeypatch.setattr("transformers_cfg._analysis.sample._FUEL", 1500)


@pytest.mark.filterwarnings("ignore")  # of escapes that mean nothing
@pytest.mark.parametrize(
    ("start", "frame", "expected"),
    [
        ("start", "{}", ast.AsyncWith),
        ("simple", "{}", ast.AnnAssign),
        ("function", "{}", ast.arg),
        ("atom", "x = {}", ast.DictComp),
        ("trailer", "x{}", ast.keyword),
        ("formatted", "{}", ast.FormattedValue),
        ("pattern", "match x:\n case {}: 0", ast.MatchMapping),
    ],
)
def test_python_samples_parse(start, frame, expected, long_samples):
    """A sample of a whole module seldom gets deep, so its parts are sampled too."""
    grammar = Grammar.from_file(ROOT / "grammars/python.lark", start, postlex=PythonIndenter())
    # Only a module's own rules keep blanks from its start, and a backslash from its end.
    texts = (frame.format(grammar.sample(seed).strip(" \t\\\r\n")) for seed in range(150))
    assert expected in {type(node) for text in texts for node in ast.walk(ast.parse(text))}


@pytest.mark.parametrize("name", ["base64", "bisect", "heapq", "json.decoder", "shlex"])
def test_python_accepts_the_standard_library(name, llama3):
    assert llama3.accepts(Grammar.builtin("python"), inspect.getsource(import_module(name)))


def test_python_has_negated_comparisons_in_f_strings():
    assert Grammar.builtin("python").accepts('f"{a is not None} {a not in b}"')


def test_python_takes_given_names():
    grammar = Grammar.builtin("python", rules={"dotted": Grammar.from_choices(["math", "os.path"])})
    assert grammar.accepts("if a:\n  import math as m\nfrom os.path import join\n")
    assert not grammar.accepts("import os\n") and not grammar.accepts("frommath import a\n")


def test_yaml_samples_load(long_samples):
    assert {type(yaml.safe_load(text)) for text in samples("yaml", 400)} == {dict, list}


def random_data(rng, depth):
    def word(marks=""):
        return "".join(rng.choices("ab -:#'\"[é,1." + marks, k=rng.randint(1, 4)))

    if depth and rng.random() < 0.7:
        values = [random_data(rng, depth - 1) for _ in range(rng.randrange(4))]
        return rng.choice([values, {word(): value for value in values}])
    prose = " ".join(word(rng.choice(["", "", "\n\t"])) for _ in range(40))
    day = date.fromordinal(rng.randint(1, 3_000_000))
    return rng.choice([word("\n"), prose, "word " * 30 + "end", rng.gauss(0, 1) ** 9, day, None])


def test_yaml_accepts_what_pyyaml_writes():
    grammar, rng = Grammar.builtin("yaml"), random.Random(0)
    for _ in range(300):
        options = {"indent": rng.randint(2, 9), "allow_unicode": rng.random() < 0.5}
        text = yaml.dump([random_data(rng, 4)], **options)
        assert grammar.accepts(text), grammar.explain(text)
