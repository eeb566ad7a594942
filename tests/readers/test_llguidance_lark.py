"""`from_lark` reads llguidance's dialect. tests/engines compares it with llguidance itself."""

import itertools
import json
import pickle
import random

import jinja2
import pytest
from helpers import masks_accept
from languages import sentences, texts
from llguidance_cases import ANY_TEXT, BLANKS, CASES, FLAGS, POINT, inline
from mistral_common.guidance import grammar_factory
from mistral_common.protocol.instruct.tool_calls import Function, Tool

from transformers_cfg import Grammar, GrammarError, Vocabulary
from transformers_cfg._errors import Source
from transformers_cfg._lint import review_text
from transformers_cfg._readers.lark.reader import Reader

HEADER = "%llguidance {}\n"
PIECES = ["<end>", "<t>", "<u>", "a", "b", "ab", " "]
SMALL = Vocabulary(
    [None, None, None, *map(str.encode, PIECES[3:])], 0, special_tokens={"<t>": 1, "<u>": 2}
)


def verdicts(source, *samples, **options):
    return list(map(Grammar.from_lark(source, **options).accepts, samples))


@pytest.mark.parametrize(("source", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case(source, accept, reject, llama3):
    grammar = pickle.loads(pickle.dumps(Grammar.from_lark(source)))
    assert not llama3.mistakes(grammar, {"accept": accept, "reject": reject})
    assert all(grammar.accepts(grammar.sample(seed)) for seed in range(5))
    assert all("<text>:" in grammar.explain(text) for text in reject)


@pytest.mark.parametrize(
    ("source", "offset", "name"),
    [
        ('start: "a"{2} <b>', 10, "a count in braces"),
        ('start: a-b\na-b: "a"', 8, "a hyphen in a name"),
        ('start: "%json" %json {}', 15, "%json"),
        ('start: "a" /[[:alpha:]]/', 11, "a pattern in Rust's syntax"),
        (r"start: /\x{41}/", 7, "a pattern in Rust's syntax"),
        ('start: a\na[capture]: "a"', 11, "an option of a rule"),
        ('start: A\nA: /./ & ~"a"', 16, "the operator &"),
        ('start: "%json" t{"a"}~2 /<b>/ # %if\nt{x}: x', None, None),
    ],
)
def test_the_reader_notes_the_first_thing_that_lark_lacks(source, offset, name):
    reader = Reader(Source(source))
    reader.read()
    assert reader.llguidance == (name and (offset, name))


@pytest.mark.parametrize(
    ("source", "plain_only", "dialect_only"),
    [
        (r'start: "\/"', "\\/", "/"),
        (r"start: /\w/", "²", "\u0301"),
        (f'start: "a"{BLANKS}', " a ", None),
    ],
)
def test_plain_lark_keeps_its_meaning(source, plain_only, dialect_only):
    assert verdicts(source, plain_only, dialect_only or "") == [True, False]
    assert verdicts(HEADER + source, plain_only, dialect_only or "a") == [False, True]


def test_a_lazy_quantifier_is_greedy_and_warns():
    with pytest.warns(UserWarning, match="2:11: a lazy quantifier has no effect"):
        assert verdicts(HEADER + "start: /a.*?b/", "abab") == [True]


def test_templates_lookarounds_and_xgrammar_s_forms_work_in_the_dialect():
    source = (
        '%grammar_options {"allow_initial_skip": true}\nstart: two{word} "."{0} @end\n'
        'two{x}: x "," x\nword[max_chars=2]: /(?!no)[a-z]+/\n%ignore " "'
    )
    found = verdicts(source, " a,bc !", "no,a!", "abc,a!", rules={"end": "!"})
    assert found == [True, False, False]


def test_a_lazy_rule_that_can_be_empty_is_empty():
    assert sentences(Grammar.from_lark('start: a "b" | "c"\na[lazy]: /a*/')) == {"b", "c"}


def test_ignore_once_allows_one_match_in_each_gap():
    source = '%llguidance {"ignore_once": true}\nstart: "a" B "c"\nB: /b?/ & /.*/\n%ignore / {1,2}/'
    gaps = ["", " ", "  "]
    expected = {f"a{x}c" for x in gaps} | {f"a{x}b{y}c" for x in gaps for y in gaps}
    assert set(filter(Grammar.from_lark(source).accepts, texts("abc ", 7))) == expected


def test_ignored_text_stands_around_a_schema_but_not_inside():
    source = f'start: "a" {inline(FLAGS)} "b"\n%ignore "_"'
    assert verdicts(source, "a_[true]__b", "a[_true]b", "a [true]b") == [True, False, False]


def test_dropping_the_first_gap_changes_nothing_else():
    rng, atoms = random.Random(0), ['"a"', '"b"', "/a?/", '""', "other", "start"]
    forms = ["{} {}", "({} | {})", "({})*", "[{}] {}", "({})~2..3"]

    def body(depth):
        return rng.choice(forms).format(body(depth - 1), body(0)) if depth else rng.choice(atoms)

    for _ in range(60):
        source = f'start: "b" | {body(2)}\nother: | {body(1)}\n%ignore "_"'
        plain, dialect = Grammar.from_lark(source), Grammar.from_lark(HEADER + source)
        for text in texts("ab_", 4):
            assert dialect.accepts(text) == (plain.accepts(text) and text == text.strip("_"))


def test_a_lazy_rule_restricts_a_terminal_only_where_they_meet():
    source = f'start: head text ";" | text\ntext: TEXT\nhead[lazy]: TEXT "<"{ANY_TEXT}'
    assert verdicts(source, "a<b<c;", "a;", "a<b") == [True, True, False]


def test_the_default_limit_holds_all_orders_of_twelve_items():
    keys = "abcdefghijkl"
    options = (f'"{key}" p::set_bit({n}) %if bit_clear({n})' for n, key in enumerate(keys))
    source = f"start: p::0\np::_: %if is_ones([0:12]) | {' | '.join(options)}"
    assert verdicts(source, keys[::-1], keys[1:], keys + "a") == [True, False, False]


@pytest.mark.parametrize("expansion", range(2000, 2006))
def test_a_runaway_parametric_rule_is_named_as_the_cause(expansion, limits):
    limits(expansion=expansion)  # each limit runs out at another part of the rule
    with pytest.raises(GrammarError, match="has a parametric rule with too many values"):
        Grammar.from_lark('start: p::0\np::_: "x" "y" "z"? p::incr(_) | "q"+')


def test_rules_can_replace_a_rule_that_comes_first():
    source = f'start: word{{1,2}} "."\nword[lazy]: "x"{BLANKS}'
    for word in "ab":
        found = verdicts(source, f"{word} {word} .", f" {word}.", "x.", rules={"word": word})
        assert found == [True, False, False]


def test_a_file_in_the_dialect_imports_plain_lark(tmp_path):
    (tmp_path / "quoted.lark").write_text("pair: Q Q\nQ: /'.*?'/")
    (tmp_path / "main.lark").write_text("start: pair{1} | Q\n%import .quoted (pair, Q)")
    grammar = Grammar.from_file(tmp_path / "main.lark")
    assert [grammar.accepts(text) for text in ("'a''b'", "'a'", "'a'b'")] == [True, True, False]


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("start: <t> <[2]>", {"<t>|<u>"}),
        ("start: <[1-2,5]>", {"<t>", "<u>", "ab"}),
        ("start: <[^1,3-5]>", {"<u>", " "}),
        ("start: <[*]>", set(PIECES[1:])),
        ('start: "a" <t>\n%ignore " "', {"a|<t>", "a| |<t>"}),
        ("start: head\nhead[lazy]: /a?/ <t>", {"<t>", "a|<t>"}),
        (
            f"start: why <t>\nwhy[max_tokens=1]: TEXT{ANY_TEXT}",
            {"<t>", *(f"{piece}|<t>" for piece in PIECES[2:])},
        ),
    ],
)
def test_token_references(source, expected):
    grammar = Grammar.from_lark(source)
    rows = (row for n in range(4) for row in itertools.product(range(1, 7), repeat=n))
    found = (row for row in rows if masks_accept(grammar, SMALL, row))
    assert {"|".join(PIECES[token] for token in row) for row in found} == expected


ENDING = Vocabulary(
    [None, None, None, b"a", b"b", b" "], [0, 2], special_tokens={"<t>": 1, "<u>": 2}
)


def written(grammar):
    """The sentences of up to three tokens, if <u> is an end token."""
    pieces = {1: "<t>", 3: "a", 4: "b", 5: " "}
    rows = (row for n in range(4) for row in itertools.product(pieces, repeat=n))
    return {"".join(map(pieces.get, row)) for row in rows if masks_accept(grammar, ENDING, row)}


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ('start: "b" | <t> "a" <u>', {"b", "<t>a"}),
        ('start: "a" <[2]> "b"?', {"a"}),
        ('start: "a" <[1-2]>', {"a", "a<t>"}),
        ('start: <[1-2]> "a"', {"<t>a"}),
        ('start: "a" <[^4-5]>', {"a<t>", "aa"}),
        ('start: ("a" end)+\nend: <t> | <u>', {"a", "a<t>", "a<t>a"}),
        ('start: "a" <u>\n%ignore " "', {"a", "a ", "a  "}),
        (f'start: "a" why <u>\nwhy[max_tokens=1]: TEXT{ANY_TEXT}', {"a", "a<t>", "aa", "ab", "a "}),
    ],
)
def test_a_reference_to_an_end_token_ends_the_text(source, expected):
    assert written(Grammar.from_lark(source)) == expected


def test_a_call_of_llama_3_ends_at_its_end_token(llama3):
    start, end = 128010, 128008
    names = {"<|python_tag|>": start, "<|eom_id|>": end}
    vocabulary = Vocabulary(llama3.token_bytes, [end, 128009], special_tokens=names)
    grammar = Grammar.from_lark(f"start: /[a-z]+/ | <|python_tag|> {inline(POINT)} <|eom_id|>")
    assert masks_accept(grammar, vocabulary, [start, *llama3.encode('{"x": 1}')])
    assert not masks_accept(grammar, vocabulary, [start, *llama3.encode('{"x": 1')])


def test_an_end_token_that_text_must_follow_has_its_place():
    with pytest.warns(UserWarning, match="1:22: more text must follow <u>"):
        assert written(Grammar.from_lark('start: "a" <u> | "b" <u> "a"')) == {"a"}


def test_a_reference_in_gbnf_does_not_end_the_text():
    ending, dropped = Grammar.from_lark('start: "a" <u>'), Grammar.from_gbnf('root ::= "b" <u>')
    assert written(ending | dropped) == {"a"}


def test_an_explanation_names_only_the_grammar_s_own_rules():
    explanation = Grammar.from_lark('start: "a" end\nend: <t>').explain("ab")
    assert "<t>" in explanation and "%" not in explanation


def test_a_token_that_the_vocabulary_lacks_has_its_place():
    with pytest.raises(GrammarError, match="1:12: '<tt>' is not one token"):
        masks_accept(Grammar.from_lark('start: "a" <tt>'), SMALL, [])


def test_separators_keep_items_and_keys_distinct(llama3):
    marks = {"whitespace_flexible": False, "item_separator": " , ", "key_separator": " : "}
    grammar = Grammar.from_lark("start: " + inline({"uniqueItems": True}, **marks))
    accept = ['[{"a" : 1} , {"a" : 2}]', '{"a" : 1 , "b" : 1}']
    reject = ['[{"a" : 1} , {"a" : 1}]', '{"a" : 1 , "a" : 1}', '[{"a":1}]']
    assert not llama3.mistakes(grammar, {"accept": accept, "reject": reject})


def test_lenient_leaves_out_a_keyword_with_a_warning():
    schema = {"type": "string", "pattern": r"(a)\1"}
    with pytest.raises(GrammarError, match=r'2:3: in this schema: .*"lenient": true') as caught:
        Grammar.from_lark(f"start: a\na:{inline(schema)}")
    assert caught.value.pointer == "#/pattern"
    with pytest.warns(UserWarning, match="not enforced"):
        assert verdicts(f"start: {inline(schema, lenient=True)}", '"b"', "1") == [True, False]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ('start[stop="a"]: /.*/', "1:7: the option stop is not supported.*suffix="),
        ("start[lazy, temperature=0.7]: /.*/", "1:13: the option temperature is not supported"),
        ("start[lazzy]: /.*/", "1:7: .*did you mean 'lazy'"),
        ("start[lazy, lazy]: /.*/", "1:13: lazy is given twice"),
        ("start[max_tokens=3]: /(?s:.*)/", "1:7: the option max_tokens .*max_chars="),
        ("start: a <t>\na[max_tokens=3]: /.*/", "2:3: the option max_tokens"),
        ("start: a <t>\na[max_tokens=3, lazy]: /(?s:.*)/", "2:3: the option max_tokens"),
        ("start[max_chars=-1]: /.*/", "1:17: expected a count"),
        ("start[lazy]: a\na: /./", "1:14: a rule cannot be a part"),
        ("start: A\nA: <t>", "2:4: a token reference cannot be a part of a terminal"),
        ("start: A\nA: %json {}", "2:4: %json cannot be a part"),
        ("start: A{1}\nA: A", "2:4: the terminal A contains itself"),
        ('start: A\nA: "a" &', "2:9: .*each side of &"),
        ('start: "a"{1}\n%ignore /./ & ~"a"', "2:9: %ignore takes no &"),
        ("start: <[2-1]>", "1:10: .*smaller one first"),
        ("start: <[1, 2]>", "1:12: .*no blanks"),
        ('start: "a"{3,2}', "1:11: expected the smaller count first: .2,3.\n"),
        ('start: "a"{3', "1:13: .*expected a count"),
        (r'start: "a\d"{1}', "1:10: this is not an escape"),
        ('start: "b".."a"{1}', "1:8: this range is reversed"),
        (r"start: /a(b)\1/{1}", "1:13: in this pattern: backreferences"),
        ("start: /a(b/{1}", r"1:10: .*expected a \)"),
        ("start: /a[/{1}", "1:10: .*unclosed character class"),
        ("start: /(?mR)a$b/{1}", "1:15: .*flags m and R"),
        ("start: /a)/{1}", "1:10: .*closes no group"),
        ("start: /*a/{1}", "1:9: .*nothing to repeat"),
        ("start: /a{3,2}/{1}", "1:10: .*smaller one first"),
        ('start: %json {\n"type": }', "2:9: this is not JSON"),
        ("start: %json false", "1:8: no value is valid"),
        (f"start: {inline({}, item_separator=';')}", "'item_separator' .*would not be JSON"),
        (f"start: {inline({}, whitespace_pattern='#')}", "must match only blanks"),
        (
            f"start: {inline({}, json_allowed_escapes='n')}",
            "'json_allowed_escapes' .*not supported",
        ),
        (f"start: {inline({}, lenient=1)}", "must be true or false"),
        ('start: %regex {"type": "number"}', '1:8: %regex takes one of "substring_chunks"'),
        ('start: %int_ranges {"min": 1}', "1:8: %int_ranges is not supported"),
        ('start: %lark {\nroot: "a"\n}', "1:8: this grammar needs its own rule"),
        ('start: "a" %lark {start:}\n%ignore " "', "1:12: .*must not match the empty text"),
        ("start: @other", "1:9: give the grammar @other in rules="),
        ('%llguidance {"ignore_onse": true}\nstart:', "1:1: .*did you mean 'ignore_once'"),
        ('%llguidance {"allow_invalid_utf8": true}\nstart:', "'allow_invalid_utf8' is not supp"),
        (HEADER + 'start: "a"\n%extend start: "b"', "3:1: .*no %override or %extend"),
        ('start: "a" %if true', "1:12: %if needs a rule with ::_"),
        ('start: p\np::_: "a"', "1:8: p has a parameter"),
        ('start: p::1\np: "a"', "1:8: p has no parameter"),
        ("start: p::1\np::_: %if bit_set(64)", "2:19: expected a number from 0 to 63"),
        ("start: p::1\np::_: %if is_one(_)", "2:11: .*did you mean 'is_ones'"),
        ("start: [a-z]+", r"1:9: .*write a class as /\[a-z\]/"),
        ("start: 'a'{2}", "1:8: .*double quotes"),
    ],
)
def test_refusals_name_the_place_and_the_cause(source, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(source)


@pytest.mark.parametrize(
    ("source", "warnings"),
    [
        (f'start: value\nvalue: {inline({})} "\\ud83d\\ude00"', []),
        ('start: p::0 | p::1\np::_: "a" %if bit_set(0)', []),
        ('start: a\na[suffix=B]: "a"\nB: "b"\nc-d: "c"', ["4:1: the rule 'c-d' is unreachable"]),
        ('start: "a" | p::0\np::_: "a" %if bit_set(0)', ["2:1: the rule 'p' can never finish"]),
        ('%llguidance {"ignore_once": true}\nstart: "a" "b"\n%ignore / {1,8}/', []),
        ('%llguidance {}\nstart: "a" "b"\n%ignore / {1,8}/', ["3:1: %ignore allows unbounded"]),
        ("start: /[A-z]/{2}", ["1:10: the range"]),
    ],
)
def test_the_linter(source, warnings):
    found = review_text(source, "lark")
    assert isinstance(found.grammar, Grammar)
    assert len(found.warnings) == len(warnings)
    assert all(map(str.__contains__, found.warnings, warnings))
    assert ["llguidance's Lark" in note for note in found.notes] == [True]


@pytest.mark.parametrize("variant", grammar_factory.JINJA_PATHS)
@pytest.mark.parametrize("mode", ["auto", "required", "none"])
@pytest.mark.parametrize("strict", [False, True])
def test_mistral_s_tool_grammars(variant, mode, strict, llama3):
    call, arguments, opening, closing = range(128010, 128014)
    calls = grammar_factory._convert_tool_calls(
        tools=[Tool(function=Function(name="move", parameters=POINT, strict=strict))],
        mode=mode,
        parallel_tool_calls=True,
        get_special_token_id=lambda name: f"<[{arguments if 'ARGS' in name else call}]>",
        force_tool_names=False,
    )
    source = jinja2.Template(grammar_factory.JINJA_PATHS[variant].read_text("utf-8")).render(
        mode=mode,
        fcall=calls,
        json_schema_str=json.dumps(FLAGS) if mode == "required" else None,
        begin_think_token=f"<[{opening}]>",
        end_think_token=f"<[{closing}]>",
    )
    grammar, encode = Grammar.from_lark(source), llama3.encode
    thought = {
        "base": [],
        "think": [opening, *encode("Hm."), closing],
        "plain_think": encode("<think>Hm.</think>"),
    }[variant]

    def accepts(*tokens):
        return masks_accept(grammar, llama3.vocabulary, [*thought, *tokens])

    def one(text):
        return [call, *encode("move"), arguments, *encode(text)]

    assert accepts(*one('{"x": 1}'), *one('{"x": 2}')) == (mode != "none")
    assert accepts(*one('{"x": 0}')) == (mode != "none" and not strict)
    assert accepts(*encode("Hello")) == (mode != "required")
    assert not accepts(*one("[]"))
    if variant == "plain_think":
        assert not accepts(*encode("More.</think>"), *one('{"x": 1}'))
