"""XGrammar's EBNF. tests/engines/test_vllm_xgrammar.py compares it with XGrammar itself."""

import pytest
from xgrammar_cases import CASES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._lint import review_text


@pytest.mark.parametrize(("source", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case_and_the_note_on_it(source, accept, reject, llama3):
    case = {"accept": accept, "reject": reject}
    assert llama3.mistakes(Grammar.from_gbnf(source), case) == []
    assert any("llama.cpp would refuse" in note for note in review_text(source, "gbnf").notes)


def test_what_llama_cpp_reads_keeps_its_meaning():
    assert Grammar.from_gbnf('root ::= Regex("a.")\nRegex ::= "x"').accepts("xa.")
    assert Grammar.from_gbnf(r'root ::= "\x41b"').accepts("Ab")
    assert Grammar.from_gbnf('root ::= a.a\na ::= "a"').accepts("a-a")
    with pytest.warns(UserWarning, match="matches the empty text"):
        assert Grammar.from_gbnf('root ::= "a" [^]').accepts("a")


def test_rules_from_the_caller_do_not_change_the_dialect():
    assert Grammar.from_gbnf("root ::= a.b", rules={"a.b": "x"}).accepts("x")
    assert Grammar.from_gbnf('root ::= x [^]\nx ::= Regex("a")', rules={"x": "b"}).accepts("bc")
    with pytest.raises(GrammarError, match="did you mean 'table'"):
        Grammar.from_gbnf(r'root ::= table "\0"', rules={"tabel": "t"})


def test_a_limit_does_not_change_the_dialect(limits):
    limits(expansion=80)  # enough to read the text once, but not twice
    with pytest.raises(GrammarError, match="limit expansion"):
        Grammar.from_gbnf("root ::= root_1\nroot_1 ::= [^]" + " ." * 100)


def test_a_second_definition_replaces_the_options():
    with pytest.warns(UserWarning, match="replaces the one on line 1"):
        assert Grammar.from_gbnf('root[lazy] ::= "b"\nroot ::= "a"+').accepts("aa")


def test_a_pattern_does_not_see_the_text_beside_it():
    assert Grammar.from_gbnf('root ::= Regex("a(?!b)") "b"').accepts("ab")


def test_of_overlapping_triggers_the_first_to_end_counts():
    grammar = Grammar.from_gbnf('root ::= TagDispatch(("abc", x), ("b", y))\nx ::= "1"\ny ::= "2"')
    assert grammar.accepts("ab2") and not grammar.accepts("abc1")


def test_check_says_that_llama_cpp_reads_an_empty_class_otherwise():
    notes = review_text("root ::= any_one\nany_one ::= [^]", "gbnf").notes
    assert any("2:13: llama.cpp would read [^] as the empty text" in note for note in notes)


def test_a_long_hex_escape_is_one_character_with_a_warning():
    with pytest.warns(UserWarning, match=r"1:11: .*\\U0001F600"):
        assert Grammar.from_gbnf('root ::= "\\x1F600"\n "\\0"').accepts("😀\0")


@pytest.mark.parametrize(
    ("body", "tokens", "allowed"),
    [
        ("Token(1, 2)", [], [1, 2]),
        ("ExcludeToken(1, 3)", [], [2, 4]),
        ("TokenTagDispatch((1, x), excludes=(2,))", [3], [0, 1, 3, 4]),
        ("TokenTagDispatch((1, x), excludes=(2,))", [3, 1], [4]),
        ("TokenTagDispatch((1, x), excludes=(2,))", [1, 4], [0, 1, 3, 4]),
        ("TokenTagDispatch((1, x), loop_after_dispatch=false)", [2, 1, 4], [0]),
    ],
)
def test_tokens(body, tokens, allowed):
    grammar = Grammar.from_gbnf(f'root ::= {body}\nx ::= "b"')
    matcher = Matcher(grammar, Vocabulary([None, None, b"c", b"a", b"b"], 0))
    assert all(map(matcher.advance, tokens))
    assert matcher.allowed_tokens() == allowed


def test_a_dispatch_can_lead_to_a_rule_from_the_caller():
    rules = {"call": Grammar.from_json_schema(list[int])}
    grammar = Grammar.from_gbnf('root ::= TagDispatch(("<f>", call))', rules=rules)
    assert grammar.accepts("a <f>[1] b") and not grammar.accepts("a <f>[x] b")
    with pytest.raises(GrammarError, match="uses a rule from rules="):
        Grammar.from_gbnf("root[lazy] ::= call", rules=rules)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('root[temperature=0.7] ::= "a"', "1:6: the option temperature is not supported"),
        ('root[max_tokens=3] ::= "a"', "1:6: the option max_tokens .* write max_chars"),
        ('root[lazy, lasy] ::= "a"', "1:12: the option lasy"),
        ('root[] ::= "a"', "1:6: expected an option"),
        ('root[lazy] ::= x\nx ::= "(" x? ")"', "1:6: .* 'x' can nest"),
        ('root[lazy] ::= "a" root?', "1:6: .* uses itself"),
        ('root ::= "a" (="b") "c"', "1:21: expected the end of the rule"),
        ('root ::= "a" (=("b")', "1:14: expected a \\)"),
        ('root ::= Regex("a(")', "1:10: in this Regex: .*missing \\)"),
        ('root ::= Regex("a", flags="m")', "1:10: Regex knows only the flags"),
        ('root ::= Regex("a", json_string=1)', "cannot take this value for json_string"),
        ("root ::= Regex(1)", "takes one pattern"),
        ('root ::= TagDispatch(stop_str=("a",))', "has no argument 'stop_str'"),
        ('root ::= TagDispatch(("", root))', "takes pairs of a trigger and a rule"),
        ('root ::= TagDispatch(("a", root), ("a", x))', "two rules for the trigger 'a'"),
        ('root ::= TagDispatch(("a", root), excludes=("a",))', "both as a trigger"),
        ('root ::= TagDispatch(("a", call))', "1:28: the rule 'call' is not defined"),
        ('root ::= TagDispatch(("a" x))', "1:27: expected a comma"),
        ("root ::= TagDispatch(((1,),))", "1:23: expected a"),
        ('root ::= TagDispatch(excludes=("a",), excludes=())', "1:39: excludes is given twice"),
        (r'root ::= Regex("\x123456789")', "1:17: too many hex digits"),
        ("root ::= Token(true)", "takes one or more token ids"),
        ("root ::= Token(1,", "1:18: .* the end of the grammar"),
        ('root ::= "a"\n  "b"\nx ::= y', "3:7: the rule 'y' is not defined"),
        ('root ::= x\nx "b"\ny ::= "c"', "2:3: expected ::= after the rule name 'x'"),
        (r'root ::= "\0" x', "1:15: the rule 'x' is not defined"),
        ('root ::= x\nx = "b"', "2:3: expected ::= after the rule name 'x'"),
    ],
)
def test_a_mistake(source, message):
    with pytest.raises(GrammarError, match=f"(?s){message}"):
        Grammar.from_gbnf(source)


@pytest.mark.parametrize(
    "source",
    [
        f'root ::= TagDispatch(("{"ab" * 50_000}", root))',
        "root ::= " + f'TagDispatch(("{"ab" * 50}", root)) ' * 100,
        "root ::= Substring(" + '"a", ' * 10_000 + ")",
        'root ::= "a" (=' + "(" * 100_000,
        "root ::= x\nx ::= " + '"a" ' * 200 + "".join(f"\nr{n}[lazy] ::= x" for n in range(200)),
    ],
    ids=["long trigger", "many dispatches", "chunks", "hint", "options"],
)
def test_all_work_counts_against_the_limit(source, limits):
    limits(expansion=10_000)
    with pytest.raises(GrammarError, match="limit expansion"):
        Grammar.from_gbnf(source)
