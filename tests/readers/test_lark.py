"""`from_lark` agrees with lark's Earley parser and its `dynamic_complete` lexer."""

import random

import lark
import pytest
from helpers import hard_cases
from languages import acceptor, sentences, texts

from transformers_cfg import Grammar, GrammarError


def parser_of(text):
    parser = lark.Lark(text, lexer="dynamic_complete", ambiguity="forest")

    def parses(sample):
        try:
            parser.parse(sample)
        except lark.UnexpectedInput:
            return False
        except RuntimeError as error:  # a fault of lark's, when it finds several parses
            return "multiple start symbol items" in str(error)
        return True

    return parses


def random_body(rng, atoms, depth):
    kind = rng.random()
    if depth == 0 or kind < 0.2:
        return rng.choice(atoms)
    a, b = (random_body(rng, atoms, depth - 1) for _ in range(2))
    if kind < 0.55:
        return f"{a} {b}"
    return rng.choice([f"({a} | {b})", f"({a})?", f"({a})*", f"({a})+", f"({a})~1..2", f"[{a}]"])


def random_lark(rng):
    terminals = ['"a"', '"ab"', '"B"i', "/a+/", "/[ab]b?/", '"a".."b"', "/a.*?b/", r'"\n"', '"#"']
    atoms = [*rng.sample(terminals, 4), "T", "other", "pair{T}", 'pair{"b"}']
    ignored = [r'"\n"', r"/\n+/", r"/#[^\n]*/", r"/#[^\n]*\n?/", "/#.*?#/", r"/#a*|\n/"]
    return "\n".join(
        [
            f"start: {random_body(rng, atoms, 2)}",
            f'other: "b" | {random_body(rng, atoms, 1)}',
            "pair{x}: x x?",
            f"T: {rng.choice(terminals)} {rng.choice(['', *terminals[:3]])}",
            *(f"%ignore {pattern}" for pattern in rng.sample(ignored, rng.randint(0, 2))),
        ]
    )


@pytest.mark.parametrize("case", hard_cases("lark"), ids=lambda case: case["id"])
def test_hard_cases(case, llama3):
    assert not llama3.mistakes(Grammar.from_lark(case["source"]), case)


def test_random_grammars_agree_with_lark():
    rng = random.Random(0)
    compared = 0
    for _ in range(100):
        text = random_lark(rng)
        try:
            parses = parser_of(text)
        except lark.GrammarError:  # it refuses options that expand to the same rule
            continue
        accepts = acceptor(Grammar.from_lark, text)
        assert not [s for s in texts("ab#\n", 4) if accepts(s) != parses(s)], text
        compared += 1
    assert compared > 60


@pytest.mark.parametrize(
    ("text", "pieces"),
    [
        ("start: ESCAPED_STRING\n%import common.ESCAPED_STRING", ['"', "\\", "a"]),
        ('start: C_COMMENT "a"\n%import common.C_COMMENT', ["/*", "*/", "*", "a"]),
        ("start: N+\n%import common.SIGNED_NUMBER -> N", "1.e-"),
        ('start: INT ("," INT)*\n%import common (INT, WS)\n%ignore WS', "1, "),
        ('start: "{" "}"\n%ignore /#[^\\n]*/\n%ignore "\\n"', "{}#\n"),
        ('start: ("a" NL)+\nNL: /\\n+/\n%ignore /#[^\\n]*/ | " "', "a#\n "),
        ('start: two{twice, "a"}\ntwo{f, x}: f{x} "b"\ntwice{x}: x x', "ab"),
        ('start: list{"a"}\nlist{x}: x | x "," list{x}', "a,"),
        ('start: a\na: "a"\n%extend a: "b" a', "ab"),
        ('start: INT\n%import common (INT, DIGIT)\n%override DIGIT: "a"', "a1"),
        ('start: INT\n%import common (INT, DIGIT)\n%extend DIGIT: "a"', "a1b"),
        ('?start: _x -> y\n  | "b"\n!_x.2: A\nA.3: "a"~2..3 // a comment', "ab"),
        ('start: "\\x41" "\\"" /\\// "\\\\"', 'A"/\\'),
        ("start: NAME\nNAME: /(?!if$)[a-z]+/", "if"),
        ('start: "a"\nunused: INDENT\n%declare INDENT', "a"),
    ],
)
def test_features_agree_with_lark(text, pieces):
    grammar, parses = Grammar.from_lark(text), parser_of(text)
    samples = texts(pieces, 5)
    accepted = list(filter(grammar.accepts, samples))
    assert accepted
    assert accepted == list(filter(parses, samples))


def test_empty_terminals_are_read_though_lark_refuses_them():
    grammar = Grammar.from_lark('start: ("" | "b") A\nA: /a?/')
    assert sentences(grammar) == {"", "a", "b", "ba"}
    commented = Grammar.from_lark('start: A "b"\nA: /a*/\n%ignore /#[^\\n]*\\n?/')
    assert [commented.accepts(text) for text in ("#\nb", "aab#", "#b")] == [True, True, False]


def test_another_start_rule():
    assert sentences(Grammar.from_lark('start: b b\nb: "b"', start="b")) == {"b"}


def test_a_file_imports_its_neighbours(tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "pairs.lark").write_text('pair: item item\nitem: "x"', "utf-16")
    (tmp_path / "main.lark").write_text('start: pair item\nitem: "y"\n%import .parts.pairs.pair')
    assert sentences(Grammar.from_file(tmp_path / "main.lark")) == {"xxy"}


def test_a_circular_import_is_refused(tmp_path):
    (tmp_path / "main.lark").write_text('start: "a"\n%import .main.start -> again')
    with pytest.raises(GrammarError, match=r"main\.lark imports itself"):
        Grammar.from_file(tmp_path / "main.lark")


@pytest.mark.parametrize("statement", ["%import .private.A", "%import private.A"])
def test_a_text_cannot_read_files(statement, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "private.lark").write_text('A: "a"')
    with pytest.raises(GrammarError, match=r"only Grammar\.from_file imports files"):
        Grammar.from_lark(f"start: A\n{statement}")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('start: "a" INDENT\n%declare INDENT', "1:12: INDENT is only declared.*post-lexer"),
        ('start: valeu\nvalue: "a"', "1:8: 'valeu' is not defined; did you mean 'value'"),
        ('root: "a"', "no start rule 'start'"),
        ('start: "a"\nstart: "b"', "2:1: 'start' is defined twice"),
        ('start: ("a"', "1:8: expected this bracket to be closed"),
        ('start: "a', '1:8: expected a " to close'),
        ("start: 'a'", "1:8: .*double quotes"),
        ('start ::= "a"', "GBNF"),
        ('start: "a"\n  | /(b/', r"2:5: .*missing \)"),
        (r"start: /(a)\1/", "1:8: .*back-reference"),
        ('start: A\nA: "a" A', "2:8: the terminal A contains itself"),
        ("start: A\nA: start", "2:4: a terminal cannot use rules"),
        ('start: "ab".."c"', "1:8: each end of a range"),
        (r'start: "\x4"', "1:8: .*bad escape"),
        ('start: "a"~3..2', "1:11: expected the smaller count first"),
        ("start: t\nt{x}: x", "1:8: expected one argument for each parameter of t{x}"),
        ("start: WS\n%import common.WSS", "2:16: common has no 'WSS'; did you mean 'WS'"),
        ('start: start "a"', "no text matches"),
    ],
)
def test_refusals_name_the_place_and_the_cause(text, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(text)


PROGRAMS = {
    "json": '{"a": [1, -2.5e3, true, null], "b\\"": {"é": ""}}\n',
    "arithmetic": "-(1.5 + 2) * 3 / (4 - .5e1)",
    "sql": "SELECT a, SUM(b) AS c -- all\nFROM t join u ON t.x = u.x WHERE d = 'e' LIMIT 5;",
    "go": 'package m\n// f\nfunc f(a int) int {\n\tif a > 0 { g("x") } /* y */\n\treturn a\n}\n',
    "java": 'class A { // b\n int f(int x) { /* c */ if (x < 1) g("}"); return x; } }',
    "prover9": "Predicates:\nP(x) ::: p\nPremises:\n∀x (P(x)) ::: q\nConclusion:\n¬P(a) ::: r\n",
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_corpus_grammars_agree_with_lark_on_programs(name, corpus, llama3):
    [path] = corpus.glob(f"lark/*__{name}.lark")
    grammar, parses = Grammar.from_file(path), parser_of(path.read_text("utf-8"))
    program = PROGRAMS[name]
    assert parses(program)
    assert llama3.accepts(grammar, program)
    rng = random.Random(0)
    for _ in range(25):
        at = rng.randrange(len(program))
        edited = program[:at] + rng.choice(["", "", *program]) + program[at + 1 :]
        assert llama3.accepts(grammar, edited) == parses(edited), edited


def test_each_corpus_grammar_loads_or_says_why_not(corpus):
    refusals = {"common": "no start rule", "python": "needs a post-lexer"}
    for path in corpus.glob("lark/*.lark"):
        if reason := refusals.get(path.stem.rpartition("__")[2]):
            with pytest.raises(GrammarError, match=reason):
                Grammar.from_file(path)
        else:
            assert not Grammar.from_file(path).accepts("\0")
