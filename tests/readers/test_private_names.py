"""The readers use private parts of `re` and lark. Each test names one, in case it goes."""

import re
import sys
from importlib import import_module

import pytest
from lark import Lark, LexError

from transformers_cfg._readers.lark import syntax

# What `PatternReader` gets from the parser of `re`: the name of the first operation of a pattern.
OPERATIONS = {
    "a": "LITERAL",
    "[^a]": "NOT_LITERAL",
    "[a-c]": "IN",
    ".": "ANY",
    "^": "AT",
    "(a)": "SUBPATTERN",
    "ab|cd": "BRANCH",
    "a*": "MAX_REPEAT",
    "a*?": "MIN_REPEAT",
    "(?=a)": "ASSERT",
    "(?!a)": "ASSERT_NOT",
}
if sys.version_info >= (3, 11):
    OPERATIONS |= {"a*+": "POSSESSIVE_REPEAT", "(?>a)": "ATOMIC_GROUP"}

RE_PARSER = "re._parser" if sys.version_info >= (3, 11) else "sre_parse"


@pytest.mark.parametrize(
    ("module", "name"),
    [
        *((RE_PARSER, name) for name in ("parse", "MAXREPEAT", "LITERAL", "NEGATE")),
        ("lark.load_grammar", "_get_parser"),
        ("lark.load_grammar", "LexerConf"),
        ("lark.load_grammar", "eval_escaping"),
        ("lark.load_grammar", "PrepareLiterals"),
        ("lark.load_grammar", "TerminalTreeToPattern"),
        ("lark.load_grammar", "load_grammar"),
        ("lark.load_grammar", "_TERMINAL_NAMES"),
        ("lark.parsers.lalr_analysis", "LALR_Analyzer"),
    ],
)
def test_the_name_is_still_there(module, name):
    assert hasattr(import_module(module), name), f"{module}.{name} has gone, and a reader uses it"


@pytest.mark.parametrize(("pattern", "name"), OPERATIONS.items())
def test_re_still_names_its_operations_so(pattern, name):
    parsed = import_module(RE_PARSER).parse(pattern, re.DOTALL)
    assert parsed.data[0][0].name == name, "update PatternReader.read_items"
    assert parsed.state.flags & re.DOTALL


def test_lark_still_has_the_methods_that_are_called_by_a_tree_s_kind():
    stage = import_module("lark.load_grammar")
    for kind in ("literal", "range"):
        assert hasattr(stage.PrepareLiterals, kind), "update Terminals.literal"
    for kind in ("expansions", "expansion", "expr", "maybe"):
        assert hasattr(stage.TerminalTreeToPattern, kind), "update Terminals.join"


def test_lark_checks_other_grammars_while_we_build_its_parser(monkeypatch):
    def in_the_middle():
        monkeypatch.undo()  # `Lark` needs the real `_get_parser`
        Lark("start: A | B\nA: /a+/\nB: /[ab]+/\n", parser="lalr", strict=True)

    monkeypatch.setattr(syntax.load_grammar, "_get_parser", in_the_middle)
    with pytest.raises(LexError, match="Collision between Terminals"):
        syntax._parser.__wrapped__()


def test_lark_still_names_its_statements_so():
    text = 'a: B\nB: "b"\n%ignore B\n%import c.D\n%declare E\n%override a: B\n%extend a: B\n'
    tree = import_module("lark.load_grammar")._get_parser().parse(text, "start")
    kinds = [statement.data for statement in tree.children]
    assert kinds == ["rule", "term", "ignore", "import", "declare", "override", "extend"]
