"""`rules=`, which defines or replaces the rules of a GBNF or Lark grammar."""

import itertools
import pickle

import lark
import pytest

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._readers.gbnf.reader import Reader as GbnfReader
from transformers_cfg._readers.lark.reader import Reader as LarkReader

PETS = Grammar.from_choices(["cat", 'd"o\\g'])
NESTED = {
    "gbnf, undefined": (Grammar.from_gbnf, 'root ::= pet | "(" root "," root ")"', "pet"),
    "gbnf, replaced": (Grammar.from_gbnf, 'root ::= pet | "(" root "," root ")"\npet ::= x', "pet"),
    "lark, undefined": (Grammar.from_lark, 'start: pet | "(" start "," start ")"', "pet"),
    "lark, replaced": (Grammar.from_lark, 'start: pet | "(" start "," start ")"\npet: "x"', "pet"),
    "terminal": (Grammar.from_lark, 'start: PET | "(" start "," start ")"\nPET: "x"', "PET"),
    "declared": (Grammar.from_lark, 'start: PET | "(" start "," start ")"\n%declare PET', "PET"),
    "argument": (Grammar.from_lark, 'start: t{pet}\nt{x}: x | "(" start "," start ")"', "pet"),
}


@pytest.mark.parametrize(("read", "text", "name"), NESTED.values(), ids=NESTED)
def test_each_binding_has_its_own_language(read, text, name, llama3):
    pets, literal = read(text, rules={name: PETS}), read(text, rules={name: "[a]"})
    accept = ["cat", '(cat,(d"o\\g,cat))']
    assert llama3.mistakes(pets, {"accept": accept, "reject": ["x", "[a]", "(cat,)"]}) == []
    assert literal.accepts("([a],[a])") and not literal.accepts("cat")
    assert all(map(pickle.loads(pickle.dumps(pets)).accepts, accept))


def test_a_schema_and_a_token_can_be_rules():
    rules = {"set": Grammar.from_json_schema(set[int]), "end": Grammar.token("<end>")}
    grammar = Grammar.from_gbnf("root ::= set set end?", rules=rules)
    assert grammar.accepts("[1,2][1]") and not grammar.accepts("[1,1][1]")
    matcher = Matcher(grammar, Vocabulary([None, None, b"[]"], 0, special_tokens={"<end>": 1}))
    assert matcher.advance(2) and matcher.advance(2)
    assert matcher.allowed_tokens() == [0, 1]


def test_a_name_can_also_be_the_parameter_of_a_template():
    grammar = Grammar.from_lark('start: pet two{"!"}\ntwo{pet}: pet pet', rules={"pet": PETS})
    assert grammar.accepts("cat!!") and not grammar.accepts("catcatcat")


def test_an_imported_terminal_keeps_its_own_parts():
    text = 'start: INT "," SIGNED_INT\n%import common (INT, SIGNED_INT)'
    grammar = Grammar.from_lark(text, rules={"INT": "1"})
    assert grammar.accepts("1,-7") and not grammar.accepts("7,-7")


def test_the_start_rule_and_a_built_in_grammar():
    assert Grammar.from_gbnf('root ::= "a"', rules={"root": PETS}).accepts("cat")
    assert Grammar.from_lark('start: "a"', rules={"start": PETS}).accepts("cat")
    grammar = Grammar.builtin("json", rules={"string": '"k"'})
    assert grammar.accepts('{"k": ["k"]}') and not grammar.accepts('{"j": 1}')
    assert Grammar.builtin("json").accepts('{"j": 1}')


@pytest.mark.parametrize(
    ("reader", "read", "text"),
    [
        (GbnfReader, Grammar.from_gbnf, 'root ::= "once " pet'),
        (LarkReader, Grammar.from_lark, 'start: "once" pet\n%ignore " "'),
    ],
)
def test_the_text_is_read_once(reader, read, text, monkeypatch):
    read(text, rules={"pet": PETS})
    monkeypatch.setattr(reader, "__init__", None)
    assert read(text, rules={"pet": "fish"}).accepts("once fish")


def test_each_binding_gives_the_warnings_about_the_text():
    for pet in ("cat", "dog"):
        with pytest.warns(UserWarning, match="2:1: this definition of 'root' replaces") as caught:
            Grammar.from_gbnf('root ::= "a"\nroot ::= pet', rules={"pet": pet})
        assert [warning.filename for warning in caught] == [__file__]


def test_a_new_file_takes_the_place_of_a_grammar_of_lark(tmp_path):
    main = tmp_path / "main.lark"
    main.write_text("start: INT pet\n%import .common.INT")
    assert Grammar.from_file(main, rules={"pet": PETS}).accepts("7cat")
    (tmp_path / "common.lark").write_text('INT: "1"')
    assert not Grammar.from_file(main, rules={"pet": PETS}).accepts("7cat")


def test_a_lower_limit_holds_for_a_text_that_was_read_before(limits):
    text = "root ::= " + "pet " * 100
    Grammar.from_gbnf(text, rules={"pet": PETS})
    limits(expansion=10)
    with pytest.raises(GrammarError, match="expansion"):
        Grammar.from_gbnf(text, rules={"pet": PETS})


def test_a_change_to_a_file_or_to_its_import_counts(tmp_path):
    main, base = tmp_path / "main.lark", tmp_path / "base.lark"
    for before, after in ["ab", "ac", "dc"]:
        main.write_text(f'start: "{before}" line\n%import .base (line, pet)')
        base.write_text(f'line: pet "{after}"\npet: "x"')
        assert Grammar.from_file(main, rules={"pet": PETS}).accepts(f"{before}cat{after}")
    base.unlink()
    with pytest.raises(GrammarError, match=r"base\.lark"):
        Grammar.from_file(main, rules={"pet": PETS})


@pytest.mark.parametrize("ignored", ["/ +/", r"/#[^;]*/", r"/#[^;]*/ | / +/"])
@pytest.mark.parametrize("pattern", ["ab?", "a| b", ";a|b", "é|;"])
def test_ignored_text_stands_around_a_rule_as_around_a_terminal(ignored, pattern):
    text = f'start: WORD+ ";"\n%ignore {ignored}\n'
    grammar = Grammar.from_lark(text, rules={"WORD": Grammar.from_regex(pattern)})
    judge = lark.Lark(f"{text}WORD: /{pattern}/", lexer="dynamic_complete")
    verdicts = set()
    for length in range(4):
        for letters in itertools.product("ab #;é", repeat=length):
            sample = "".join(letters) + ";"
            try:
                is_valid = bool(judge.parse(sample))
            except lark.LarkError:
                is_valid = False
            verdicts.add(is_valid)
            assert grammar.accepts(sample) == is_valid, sample
    assert verdicts == {True, False}


def test_a_comment_cannot_hide_a_rule_that_is_not_regular():
    nested = Grammar.from_lark('start: "(" start? ")" | "\\n" start')
    grammar = Grammar.from_lark("start: x\n%ignore /#.*/\n%ignore /\\n/", rules={"x": nested})
    assert grammar.accepts("# a\n(())") and not grammar.accepts("# a(())")


@pytest.mark.parametrize(
    ("read", "text", "rules", "message"),
    [
        (Grammar.from_gbnf, "root ::= table", {"tabel": "t"}, "did you mean 'table'"),
        (Grammar.from_lark, "start: table", {"tabel": "t"}, "did you mean 'table'"),
        (Grammar.from_gbnf, "root ::= a b", {"a": "t"}, "1:12: the rule 'b' is not defined"),
        (Grammar.from_lark, "start: a b", {"a": "t"}, "1:10: 'b' is not defined"),
        (Grammar.from_lark, 'start: t{"a"}\nt{x}: x', {"x": "t"}, "neither defines nor uses"),
        (Grammar.from_lark, 'start: "a" -> b', {"b": "t"}, "neither defines nor uses"),
        (Grammar.from_lark, 'start: t{"a"}\nt{x}: x', {"t": "t"}, "the template 't'"),
        (Grammar.from_lark, 'start: B\nB: A+\nA: "a"', {"A": "t"}, "2:4: rules= gives A"),
        (Grammar.from_lark, 'start: "b"\n%ignore A\nA: "a"', {"A": "t"}, "rules= gives A"),
        (Grammar.from_lark, 'start: a\n%ignore " "', {"a": ""}, "matches the empty text"),
        (
            Grammar.from_lark,
            "start: A B\n%import common.INT -> A\n%import common.INT -> B",
            {"A": "1", "B": "2"},
            "one imported rule",
        ),
    ],
)
def test_mistakes(read, text, rules, message):
    with pytest.raises(GrammarError, match=message):
        read(text, rules=rules)


@pytest.mark.parametrize("rules", [["a"], {"a": ["x", "y"]}, {1: "x"}])
def test_rules_of_the_wrong_type(rules):
    with pytest.raises(TypeError, match="rules"):
        Grammar.from_gbnf("root ::= a", rules=rules)


def test_a_schema_file_has_no_rules(tmp_path):
    (tmp_path / "any.json").write_text("{}")
    with pytest.raises(GrammarError, match="no rules to replace"):
        Grammar.from_file(tmp_path / "any.json", rules={"a": "x"})
