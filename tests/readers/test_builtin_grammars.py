"""The grammars that we ship, on examples and beside independent parsers."""

import ast
import csv
import io
import json
import random

import pytest
from helpers import ROOT
from hypothesis import given
from hypothesis import strategies as st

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
