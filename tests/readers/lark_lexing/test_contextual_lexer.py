"""`lexer="contextual"`, judged by lark's LALR parser."""

import random

import pytest
from lark.exceptions import GrammarError as LarkGrammarError
from lexing_cases import all_texts, lalr_judge, random_rules, written

from transformers_cfg import Grammar, GrammarError

NAMES = '\nNAME: /[a-z]+/\n%ignore " "'
CASES = {
    "the longest name": ('start: "let" NAME ";" | NAME' + NAMES, ["let x;", "letx"], ["letx;"]),
    "two names": ("start: NAME NAME" + NAMES, ["a b"], ["ab"]),
    "a keyword": ('start: NAME | "if" NAME' + NAMES, ["if if", "iffy"], ["if"]),
    "a keyword only where it can stand": (
        'start: name "." name | "if" "!"\nname: NAME' + NAMES,
        ["a.if"],
        ["if.a"],
    ),
    "two keywords with one text": (
        'start: A "!" | B "?" | NAME\nA: "go"\nB: "go"' + NAMES,
        ["go!"],
        ["go?"],
    ),
    "ignoring case": ('start: "if"i NAME | NAME' + NAMES, ["IF x", "IFx", "ifx"], ["if"]),
    "no backtracking": ('start: /go+/ /od?/ | "a"', ["a"], ["good"]),
    "the first alternative": ('start: /<|<=/ "a"', ["<a"], ["<=a"]),
    "a rival that needs two more characters": (
        'start: INT ".." INT | INT "." NAME | FLOAT\nINT: /\\d+/\nFLOAT: /\\d+\\.\\d+/' + NAMES,
        ["1..2", "1.a", "1.2"],
        ["1.", "1...2"],
    ),
    "a priority": ('start: A "!" | B "?"\nA.2: /a/\nB: /a+|b/', ["a!", "b?"], ["a?", "aa?"]),
    "a shift wins": ('start: a "b" "c" | "a" "b" "d" | a\na: "a"', ["abd", "a"], ["abc"]),
    "a rule's priority": (
        'start: a "x" "1" | b "x" "2"\na.2: "a"\nb: "a" | "b"',
        ["ax1", "bx2"],
        ["ax2"],
    ),
    "a comment that takes an operator": (
        'start: NAME ("-" | "+")+ NAME\n%ignore /--.*/' + NAMES,
        ["a- -b", "a-b--c"],
        ["a--b"],
    ),
    "a terminal that swallows blanks": (
        'start: NAME "=" VALUE\nVALUE: /.+/' + NAMES,
        ["a = b=c"],
        ["a=", "a= "],
    ),
    "counts and templates": (
        'start: pair{NAME}~2..60\npair{x}: x "," x' + NAMES,
        ["a,b c,d"],
        ["a,bc,d"],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_through_real_masks(name, llama3):
    source, accept, reject = CASES[name]
    parses = lalr_judge(source)
    assert all(map(parses, accept)) and not any(map(parses, reject))
    grammar = Grammar.from_lark(source, lexer="contextual")
    assert llama3.mistakes(grammar, {"accept": accept, "reject": reject}) == []


TERMINALS = [
    *('"a"', '"ab"', '"b"', '"-"', '"--"', '"-b"', '"A"i', '"aB"i', "/[ab]+/", "/a+/", "/b|ba/"),
    *("/a-b/", "/a(-a)*/", "/[ab]+-?/", "/a\\b/", "/(?<!a)b/", "/-.*?-/", "/a(?=-)/", "/ ?b/"),
    *("/a(b*|-a)*/", "/-(|a)+b?/", "/b(a?-?)*?b/"),
]


@pytest.mark.parametrize("seed", range(120))
def test_random_grammars_accept_what_lark_does(seed):
    rng = random.Random(seed)
    source = written(random_rules(rng, [*"ABC", rng.choice(TERMINALS)]))
    for name, pattern in zip("ABC", rng.sample(TERMINALS, 3), strict=True):
        source += f"{name}{rng.choice(['', '', '', '.2'])}: {pattern}\n"
    source = source.replace("part:", rng.choice(["part:", "part.2:"]))
    source += rng.choice(["", '%ignore " "', "%ignore / +/", "%ignore / |--a*/"])
    try:
        parses = lalr_judge(source)
    except LarkGrammarError:
        with pytest.raises(GrammarError, match="LALR"):
            Grammar.from_lark(source, lexer="contextual")
        return
    texts = all_texts("ab- ", 5)
    is_exact = ".*?" not in source  # which can stay open, as in the next test
    try:
        grammar = Grammar.from_lark(source, lexer="contextual")
    except GrammarError as error:
        assert "no text matches" in str(error) and not (is_exact and any(map(parses, texts)))
        return
    for text in texts + [grammar.sample(seed) for seed in range(20)]:
        ours, larks = grammar.accepts(text), parses(text)
        assert ours == larks if is_exact else ours <= larks, (source, text)


def test_a_keyword_and_a_line_feed_are_read_as_the_installed_lark_reads_them():
    source = 'start: "a" "!" | "a\\n" "." | /a+\\n*/ "?"'
    grammar, parses = Grammar.from_lark(source, lexer="contextual"), lalr_judge(source)
    assert [text for text in all_texts("a\n!.?", 4) if grammar.accepts(text) != parses(text)] == []


def test_a_comment_that_never_closes_is_left_out():
    source = 'start: NAME "/" "*"? NAME\n%import common.C_COMMENT\n%ignore C_COMMENT' + NAMES
    grammar = Grammar.from_lark(source, lexer="contextual")
    assert grammar.accepts("a/ *b") and grammar.accepts("a/*c*//b")
    assert lalr_judge(source)("a/*b") and not grammar.accepts("a/*b")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start: a | b\na: "x"\nb: "x"', "not LALR.*'a' and 'b'.*priority"),
        ('start: A "b"\nA: /a*/', "the terminal A can be empty"),
        ('start: "a" ""', "lark makes no LALR parser"),
        ('start: "a"{2}', '1:11: .*takes no lexer="contextual"'),
        ('start: "a"\nunused: missing', "2:9: 'missing' is not defined"),
    ],
)
def test_what_lark_would_refuse(source, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(source, lexer="contextual")


def test_a_terminal_that_the_lexer_never_gives():
    with pytest.raises(GrammarError, match=r"no text matches.*a terminal that another one hides"):
        Grammar.from_lark('start: "a" "\\n"\n%ignore /\\s+/', lexer="contextual")


def test_other_lexers_and_formats_are_refused(tmp_path):
    with pytest.raises(GrammarError, match="\"contextual\" for LALR, not 'basic'"):
        Grammar.from_lark('start: "a"', lexer="basic")
    (tmp_path / "g.gbnf").write_text('root ::= "a"')
    with pytest.raises(GrammarError, match="takes no lexer="):
        Grammar.from_file(tmp_path / "g.gbnf", lexer="contextual")


def test_a_file_with_imports(tmp_path):
    (tmp_path / "words.lark").write_text("pair: WORD WORD\n%import common.WORD")
    (tmp_path / "main.lark").write_text('start: pair\n%import .words.pair\n%ignore " "')
    grammar = Grammar.from_file(tmp_path / "main.lark", lexer="contextual")
    assert grammar.accepts("a b") and not grammar.accepts("ab")


def test_a_text_never_makes_lark_read_a_file(tmp_path, monkeypatch):
    (tmp_path / "common.lark").write_text('INT: "x"')
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("__main__.__file__", str(tmp_path / "main.py"), raising=False)
    grammar = Grammar.from_lark("start: INT\n%import .common.INT", lexer="contextual")
    assert grammar.accepts("1") and not grammar.accepts("x")


QUERY = 'start: "get" column "of" NAME\ncolumn: NAME | INT\nINT: /[0-9]+/' + NAMES


def test_given_rules_narrow_a_terminal():
    rules = {"column": Grammar.from_choices(["age", "7"])}
    grammar = Grammar.from_lark(QUERY, lexer="contextual", rules=rules)
    assert grammar.accepts("get age of cats") and grammar.accepts("get 7of cats")
    assert not grammar.accepts("get ageof cats") and not grammar.accepts("get name of cats")
    assert Grammar.from_lark(QUERY, lexer="contextual", rules={"NAME": "a"}).accepts("get a of a")


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ({"column": "a b"}, "no NAME or INT, and lark's parser would reject"),
        ({"start": "a"}, "'start' is neither"),
        ({"colum": "a"}, "did you mean 'column'"),
    ],
)
def test_given_rules_that_lark_would_not_parse(rules, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(QUERY, lexer="contextual", rules=rules)


@pytest.mark.parametrize("use", ['PAIR\nPAIR: DIGIT "," DIGIT', "\n%ignore DIGIT"])
def test_a_given_terminal_is_never_left_as_it_was(use):
    with pytest.raises(GrammarError, match="cannot be a part of a terminal or of %ignore"):
        source = f'DIGIT: /[0-9]/\nstart: DIGIT ";" {use}'
        Grammar.from_lark(source, lexer="contextual", rules={"DIGIT": "1"})


@pytest.mark.parametrize("language", ["go", "java", "prover9", "sql"])
def test_samples_of_real_languages_parse(language, corpus):
    source = (corpus / "lark" / f"structuredllm__syncode__{language}.lark").read_text("utf-8")
    grammar, parses = Grammar.from_lark(source, lexer="contextual"), lalr_judge(source)
    assert [text for text in map(grammar.sample, range(100)) if not parses(text)] == []
