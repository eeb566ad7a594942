"""`grammar.explain`: the place, what was expected there, and in which rule."""

import json

import pytest
from helpers import read_jsonl
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from random_grammars import LETTERS, grammars

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._analysis import expectations as finder
from transformers_cfg._analysis.bytewise import viable_prefix

DATE = Grammar.from_gbnf("""
root  ::= "on " date "."?
date  ::= digit{4} "-" month
month ::= "January" | "June" | "July"
digit ::= [0-9]
""")


def expected(grammar, text):
    """The lines after the caret."""
    return [line.strip() for line in grammar.explain(text).splitlines()[3:]]


def test_a_sentence():
    assert DATE.explain("on 2024-June") == "<text>: this is a sentence of the grammar"


def test_the_place_the_expectation_and_the_rule():
    assert DATE.explain("on 20x4").splitlines() == [
        '<text>:1:6: the text leaves the grammar at "x"',
        "    on 20x4",
        "         ^",
        "expected [0-9] in rule 'digit', within 'date'",
    ]


def test_a_prefix_inside_literals():
    assert "only a prefix" in DATE.explain("on 2024-Ju")
    assert expected(DATE, "on 2024-Ju") == [
        """expected "ne" or "ly" in rule 'month', within 'date'"""
    ]


def test_text_after_a_whole_sentence():
    lines = ["""expected "." in rule 'root'""", "or the end of the text"]
    assert expected(DATE, "on 2024-June!") == lines
    assert expected(DATE, "on 2024-June.!") == ["expected the end of the text"]


def test_places_count_lines_and_characters():
    grammar = Grammar.from_gbnf('root ::= ([日本é]+ "\\n")*')
    # è begins with the same byte as é.
    assert grammar.explain("日\n日本è").splitlines()[:3] == [
        '<text>:2:3: the text leaves the grammar at "è"',
        "    日本è",
        "        ^",
    ]


@pytest.mark.parametrize("text", ["\x1b[2J", "\udcff", "\0"])
def test_no_control_character_reaches_the_terminal(text):
    grammar = Grammar.from_gbnf(r'root ::= "\x07" | [\x01-\x05]')
    assert grammar.explain(text).replace("\n", "").isprintable()


def test_a_branch_that_cannot_finish_is_not_offered():
    grammar = Grammar.from_gbnf('root ::= "a" loop | "b" [z-a] | "c"\nloop ::= "x" loop')
    assert expected(grammar, "a") == ["""expected "c" in rule 'root'"""]


def test_a_class_stands_for_its_parts():
    grammar = Grammar.from_regex("1x|[1-9]y|[0-9]z|-w")
    assert expected(grammar, "") == ['expected "1x", "-w" or [0-9]']


def test_counts_are_followed():
    grammar = Grammar.from_gbnf('root ::= "a"{3,5000} "b"')
    assert expected(grammar, "aa") == ["""expected "a" in rule 'root'"""]
    assert expected(grammar, "a" * 5001) == ["""expected "b" in rule 'root'"""]


def test_token_references():
    grammar = Grammar.from_gbnf('root ::= "a" (<think> | !<[1,5-9]>)')
    assert expected(grammar, "a<think>") == [
        "expected the token <think> or the token !<[1,5-9]> in rule 'root'"
    ]


WORD = Grammar.from_gbnf("root ::= letter+\nletter ::= [a-z]")


@pytest.mark.parametrize(
    ("grammar", "text", "what"),
    [
        (lambda: Grammar.from_regex(r"[0-9]+px"), "12pt", '"x"'),
        (lambda: Grammar.from_regex(r"(?![a-c])[a-z]"), "b", "[d-z]"),
        (lambda: Grammar.from_choices(["red", "rose", "blue"]), "rx", '"ed" or "ose"'),
        (lambda: "<" + Grammar.span("abac") + ">", "<ax", '">" or [bc]'),
        (lambda: Grammar.tagged("Al ran", ["P"]), "<P>Alx", "[ <]"),
        (
            lambda: WORD & Grammar.from_regex("..[xy]"),
            "abc",
            "[xy] in rule 'letter', within 'root'",
        ),
        (lambda: (WORD - "if") + ";", "if;", "[a-z] in rule 'letter', within 'root'"),
        (
            lambda: Grammar.from_lark('start: "let " NAME\nNAME: /[a-z]+/'),
            "let 1",
            "[a-z] in rule 'NAME', within 'start'",
        ),
    ],
)
def test_every_kind_of_grammar(grammar, text, what):
    assert expected(grammar(), text) == [f"expected {what}"]


def test_a_schema():
    grammar = Grammar.from_json_schema({"type": "array", "items": {"enum": ["red", "blue"]}})
    explanation = grammar.explain('["red", "green"]')
    assert explanation.startswith('<text>:1:10: the text leaves the grammar at "g"')
    assert "red" in explanation.partition("expected")[2]


def test_depth_and_length_are_no_obstacle():
    assert '"]"' in expected(Grammar.builtin("json"), "[" * 20_000 + "1")[0]
    assert '"]"' in expected(Grammar.builtin("json"), json.dumps([1] * 50_000)[:-1])[0]
    chain = "".join(f'r{i} ::= r{i + 1} "b"\n' for i in range(3000))
    grammar = Grammar.from_gbnf(f'root ::= r0\n{chain}r3000 ::= "a"')
    assert expected(grammar, "abx") == ["""expected "b" in rule 'r2998', within 'r2997'"""]


def test_a_large_grammar_names_fewer_rules(monkeypatch):
    monkeypatch.setattr(finder, "_COPIES", 3)
    assert expected(DATE, "on 2x") == ["expected [0-9]"]


def test_a_long_list_is_cut():
    items = [f"item {number}" for number in range(30_000)]
    assert expected(Grammar.from_choices(items), "item x")[0].endswith('"9" or others')
    grammar = Grammar.from_gbnf(f"root ::= item+\nitem ::= {' | '.join(map(json.dumps, items))}")
    assert expected(grammar, "item 7" * 100 + "item x")[0].endswith(
        """"9" or others in rule 'item', within 'root'"""
    )


@settings(max_examples=150)
@given(grammars(), st.text(st.sampled_from(LETTERS), max_size=6))
def test_what_is_expected_is_exactly_what_may_follow(drawn, text):
    try:
        grammar = Grammar.from_gbnf(drawn[0])
    except GrammarError:
        assume(False)
    prefix = viable_prefix(grammar._definition.compiled, text)
    # What is shown is GBNF, so the reader can say what it allows.
    shown = [
        what
        for items in finder.expectations(grammar._definition.expression, prefix).values()
        for what in items
    ]
    offers = [Grammar.from_gbnf(f"root ::= {what.replace('any character', '.')}") for what in shown]
    for letter in {*LETTERS, "z"}:
        may_follow = viable_prefix(grammar._definition.compiled, prefix + letter) != prefix
        assert (
            any(viable_prefix(offer._definition.compiled, letter) for offer in offers) == may_follow
        )


@pytest.mark.filterwarnings("ignore:.*replaces the one")
def test_every_refusal_in_the_corpus_is_explained(corpus):
    for case in read_jsonl(corpus / "gbnf/sentences.jsonl"):
        grammar = Grammar.from_file(corpus / "gbnf" / case["file"])
        for text in case["reject"][:3]:
            lines = grammar.explain(text)
            assert " in rule " in lines or lines.endswith("expected the end of the text")
