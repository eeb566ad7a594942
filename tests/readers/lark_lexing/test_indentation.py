"""`postlex=`, judged by lark's parser with the same `Indenter`, and our own rules for blocks."""

import bisect
import colorsys
import heapq
import inspect
import pickle
import random
import textwrap

import pytest
from lark.indenter import PythonIndenter
from lexing_cases import LARKS_PYTHON, OUTLINE, TREE, TreeIndenter, all_texts, lalr_judge

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary, _kernel
from transformers_cfg.adapters.vllm._packing import pack, unpack

LEXERS = ["dynamic_complete", "contextual"]
LINES = ["a\n", " a\n", "  a\n", "\ta\n", " \ta\n", "(\n", " )\n", "\n"]
VARIANTS = {
    "a tree": TREE,
    "no last line break": TREE.replace("item _NL [", "item [_NL] [").replace("tree+", "tree"),
    "a bracket with another name": TREE + 'LEFT: "("\nRIGHT: ")"',
    "spaces only": TREE.replace(r"\n[\t ]*", r"\n *"),
    "tabs only": TREE.replace(r"\n[\t ]*", r"\n\t*").replace(r"/[\t ]+/", '"~"'),
    "a block in a block": TREE.replace("tree+ _DEDENT", "item _NL _INDENT tree _DEDENT _DEDENT"),
}


def tree(source=TREE, lexer="dynamic_complete"):
    return Grammar.from_lark(source, lexer=lexer, postlex=TreeIndenter())


@pytest.mark.parametrize("lexer", LEXERS)
@pytest.mark.parametrize("name", VARIANTS)
def test_all_short_texts(name, lexer):
    grammar = tree(VARIANTS[name], lexer)
    parses = lalr_judge(VARIANTS[name], postlex=TreeIndenter())
    texts = all_texts(LINES, 4)
    texts += [text[:-1] for text in texts if text.endswith("a\n")]
    assert [text for text in texts if grammar.accepts(text) != parses(text)] == []
    assert all(parses(grammar.sample(seed)) for seed in range(50) if lexer == "contextual")


@pytest.mark.parametrize("lexer", LEXERS)
def test_any_depth(lexer, llama3):
    opening = "".join(" " * depth + "a\n" for depth in range(0, 240, 2))
    assert llama3.accepts(tree(lexer=lexer), opening + " " * 120 + "b\nc\n")
    assert not llama3.accepts(tree(lexer=lexer), opening + " " * 121 + "b\n")


PIECES = [b"a", b"\n", b" ", b"\t", b"(", b")", b"\n ", b"\n  a", b"a\n", b"   ", b" a\n a", b"\t("]


@pytest.mark.parametrize("name", VARIANTS)
@pytest.mark.parametrize("pieces", [PIECES, PIECES[:3] + PIECES[6:10], [b"a\n", b" a\n", b" "]])
def test_masks_agree_with_advance_and_end_within_the_budget(name, pieces):
    grammar, vocabulary = tree(VARIANTS[name], "contextual"), Vocabulary([None, *pieces], 0)
    parses, rng = lalr_judge(VARIANTS[name], postlex=TreeIndenter()), random.Random(0)
    for budget in range(3, 30):
        matcher, text = Matcher(grammar, vocabulary, max_new_tokens=budget), b""
        for _ in range(budget):
            allowed = matcher.allowed_tokens()
            assert allowed == [t for t in range(len(vocabulary)) if matcher.fork().advance(t)]
            if allowed == [0]:
                break
            token = rng.choice([each for each in allowed if each])
            matcher.advance(token)
            text += pieces[token - 1]
        assert matcher.is_complete and parses(text.decode())


def test_blocks_outlive_a_drop_of_the_caches():
    matcher = Matcher(tree(), Vocabulary([None, b"a\n", b" "], 0))
    for token in (1, 2, 1, 2, 2, 2, 1, 2, 2):
        _kernel.tune()
        assert matcher.advance(token)
    assert matcher.allowed_tokens() == [2]


def test_a_grammar_with_blocks_is_a_grammar_like_any_other():
    grammar, text = tree(), "a\n  b\n  c\n"
    assert pickle.loads(pickle.dumps(grammar)).accepts(text)
    assert unpack(pack(grammar)).accepts(text)
    assert ("<" + grammar + ">").repeat().accepts(f"<{text}><{text}>")
    assert "3:2: the text leaves" in grammar.explain("a\n  b\n c\n")
    assert "in rule 'NAME'" in grammar.explain("a\n  ")
    with pytest.raises(GrammarError, match="indented blocks"):
        Grammar.from_lark(OUTLINE) - "a"


def test_a_given_grammar_has_its_own_indentation():
    rules = {"item": "<" + tree() + ">"}
    grammar = Grammar.from_lark(TREE, postlex=TreeIndenter(), rules=rules)
    assert grammar.accepts("<a\n>\n  <a\nb\n>\n")


class Custom(TreeIndenter):
    def handle_NL(self, token):
        yield token


def changed(**settings):
    return type("Changed", (TreeIndenter,), settings)()


@pytest.mark.parametrize(
    ("source", "postlex", "message"),
    [
        (TREE, None, "3:17: _INDENT is only declared.*postlex="),
        (TREE, Custom(), "Custom overrides handle_NL"),
        (TREE, changed(INDENT_type=None), "INDENT_type must be the name"),
        (TREE, changed(OPEN_PAREN_types="LPAR"), "OPEN_PAREN_types must be a list"),
        (TREE, changed(CLOSE_PAREN_types=None), "CLOSE_PAREN_types must be a list"),
        (TREE, PythonIndenter(), "does not define the terminal _NEWLINE"),
        (TREE.replace(r"[\t ]*)+", "(  )*)+"), TreeIndenter(), "_NL must end in a line break"),
        (TREE.replace("tree+ _DEDENT]", "tree+]"), TreeIndenter(), "an indent without"),
        (TREE.replace('")"', '")"?'), TreeIndenter(), "a bracket"),
        (TREE.replace("tree+", "tree{1,2}"), TreeIndenter(), "takes no postlex="),
    ],
)
def test_what_cannot_be_followed(source, postlex, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(source, postlex=postlex)


def test_postlex_must_be_an_instance():
    with pytest.raises(TypeError, match="not the class PythonIndenter"):
        Grammar.from_lark(TREE, postlex=PythonIndenter)


def test_our_own_rules_for_blocks(llama3):
    accept = ["a:\n   a\n   a:\n    a\na", "-  a\n   a\n- - a\n    a\n  a"]
    reject = ["a:\na", "a:\n  a\n a", "-  a\n  a", "-a", "a:\n\ta"]
    assert llama3.mistakes(Grammar.from_lark(OUTLINE), {"accept": accept, "reject": reject}) == []
    with pytest.raises(GrammarError, match="need plain Lark"):
        Grammar.from_lark(OUTLINE, lexer="contextual")


@pytest.fixture(scope="module")
def python():
    return Grammar.from_lark(
        LARKS_PYTHON, "file_input", lexer="contextual", postlex=PythonIndenter()
    )


@pytest.mark.parametrize("module", [bisect, colorsys, heapq, textwrap])
def test_lark_s_python_accepts_the_standard_library(module, python, llama3):
    assert llama3.accepts(python, inspect.getsource(module))


def test_lark_s_python_follows_the_indentation(python, llama3):
    accept = ["if a:\n    if b:\n\tc\n    d\n", "f(a,\n  # why\n b)\n", "re.match(a)\n"]
    reject = ["if a:\n    b\n  c\n", "if a:\nb\n", "a\n b\n", "ifa:\n b\n", "a = 01\n"]
    assert llama3.mistakes(python, {"accept": accept, "reject": reject}) == []


def test_samples_of_lark_s_python_parse(python):
    parses = lalr_judge(LARKS_PYTHON, "file_input", PythonIndenter())
    samples = [python.sample(seed) for seed in range(1000)]
    assert [text for text in samples if not parses(text)] == []
    assert sum(":\n " in text for text in samples) > 100
