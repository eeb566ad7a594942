"""`grammar.sample` always ends, and always gives a short and plain sentence."""

import json
import re
from statistics import median

import jsonschema
import pytest
from helpers import ROOT, read_jsonl
from hypothesis import assume, given, settings
from random_grammars import grammars

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._readers.builtin_grammars import builtin_names


def samples(grammar, count=40):
    found = [grammar.sample(seed) for seed in range(count)]
    assert [text for text in found if not grammar.accepts(text)] == []
    return found


def test_a_seed_repeats_and_no_seed_varies():
    grammar = Grammar.from_regex("[a-z]{20}")
    assert grammar.sample(7) == Grammar.from_regex("[a-z]{20}").sample(seed=7) != grammar.sample(8)
    assert grammar.sample() != grammar.sample()


def test_every_alternative_and_count_comes_up():
    grammar = Grammar.from_gbnf('root ::= ("a" | "bb" | "ccc") "!"{0,2}')
    assert len(set(samples(grammar, 200))) == 9


def test_json_of_every_type():
    values = [json.loads(text) for text in samples(Grammar.builtin("json"), 200)]
    assert {type(value) for value in values} == {dict, list, str, int, float, bool, type(None)}


@pytest.mark.parametrize(
    "source",
    [
        'root ::= root root root root | "a"',
        'root ::= root "+" root | root "*" root | "(" root ")" | [0-9]',
        'root ::= root | root root | "" | "a"',
        'root ::= (root root)* "a"?',
        'root ::= "a" loop | [z-a] | "\\ud800" | "b"\nloop ::= "x" loop',
        'root ::= ("a"?){4000000000} ((""){1000000}){1000000}',
        'root ::= "a"{4000000000} | "b"',
        'root ::= ("a"{0,4000000000})*',
        r"root ::= [\uD7FF-\uE000] [^\x00-\uFFFF] .",
        'root ::= <think> | "a"',
        "root ::= " + '("a" ' * 5000 + ")" * 5000,
        "root ::= r0\n"
        + "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(80))
        + 'r80 ::= "a" | ""',
    ],
    ids=lambda source: source[:40],
)
def test_grammars_that_invite_an_endless_or_a_dead_derivation(source):
    assert max(map(len, samples(Grammar.from_gbnf(source), 3))) < 10_000


def test_a_sentence_too_long_to_hold_is_refused():
    doubling = "".join(f"r{i} ::= r{i + 1} r{i + 1}\n" for i in range(80))
    with pytest.raises(GrammarError, match="too long to sample"):
        Grammar.from_gbnf(f'root ::= r0\n{doubling}r80 ::= "a"').sample()


@pytest.mark.parametrize(
    ("left", "right"),
    [("[a-z]+", ".*needle.*"), (".*", "[é日😀]{3}"), ("(aaa)+", "(a{7})+"), ("[ab]{300}", "a*b*")],
)
def test_an_intersection_that_chance_would_not_hit(left, right):
    found = samples(Grammar.from_regex(left) & Grammar.from_regex(right), 10)
    assert all(re.fullmatch(left, text) and re.fullmatch(right, text) for text in found)


def test_a_difference_that_leaves_little():
    grammar = Grammar.from_regex("[0-9]{6}") - Grammar.from_regex(".*[0-8].*|[1-9]{7}")
    assert set(samples(grammar | Grammar.from_regex("(?=a)b|c"))) == {"999999", "c"}


def test_choices_spans_and_tags():
    assert set(samples(Grammar.from_choices(["", "a", "é"]))) == {"", "a", "é"}
    assert set(samples(Grammar.span("aé😀"), 400)) == {"a", "é", "😀", "aé", "é😀", "aé😀"}
    tagged = samples(Grammar.tagged("Ada met Bo", ["P", "L"]))
    assert {re.sub("</?[PL]>", "", text) for text in tagged} == {"Ada met Bo"}
    assert len(set(tagged)) > 10


def test_free_text_and_lark():
    assert all(text.count("END") == 1 for text in samples(Grammar.until("END")))
    source = 'start: "[" (INT ("," INT)*)? "]"\n%import common.INT\n%ignore " "'
    assert len(set(samples(Grammar.from_lark(source)))) > 20


def test_a_schema():
    schema = {
        "type": "object",
        "properties": {
            "id": {"type": "integer", "minimum": 17, "maximum": 4000},
            "code": {"type": "string", "pattern": "^[A-Z]+-[0-9]+$", "maxLength": 8},
            "children": {"type": "array", "items": {"$ref": "#"}},
        },
        "required": ["id", "code"],
    }
    for text in samples(Grammar.from_json_schema(schema)):
        jsonschema.validate(json.loads(text), schema)


def test_tokens_that_cannot_be_avoided_are_shown_with_a_warning():
    with pytest.warns(UserWarning, match="token reference") as caught:
        assert Grammar.from_gbnf('root ::= <think> "a" <[7]>').sample() == "<think>a<[7]>"
    assert [each.filename for each in caught] == [__file__]


@pytest.mark.parametrize(
    "schema",
    [
        *({"format": name} for name in ["date", "date-time", "uuid", "email", "uri", "hostname"]),
        {},
        {"maxLength": 5},
        {"pattern": "^é[α-ω]😀[😀-😎]$"},
        {"pattern": '^\\n[\\t"]\\\\$'},
        {"pattern": "^[0-9]+(é[0-9]+)+\\n$", "minLength": 7, "maxLength": 9},
        {"pattern": "^[0-9]{2}$", "not": {"enum": ["00", "11"]}},
        {"allOf": [{"pattern": "a"}, {"pattern": "1"}, {"pattern": "^[a-c0-9]+$"}]},
        {"type": "object", "properties": {"a": {}}, "required": ["a"], "minProperties": 2},
    ],
    ids=json.dumps,
)
def test_a_schema_has_no_needless_unicode_escape(schema):
    found = samples(Grammar.from_json_schema({"type": "string", **schema}))
    assert [text for text in found if "\\u" in re.findall(r"\\.", text)] == []


def test_a_unicode_escape_is_written_where_there_is_no_other_way():
    grammar = Grammar.from_json_schema({"type": "string", "pattern": "^a\\x01$"})
    assert set(samples(grammar)) == {'"a\\u0001"'}


@pytest.mark.parametrize(("escape", "source"), [('"\\\\n"', "\\n"), ("\"''\"", "''")])
def test_an_escape_is_rare_but_comes_up(escape, source):
    text = "".join(samples(Grammar.from_gbnf(f"root ::= ([^'\\\\] | {escape}){{50}}")))
    assert 0 < text.count(source) < 100


@pytest.mark.parametrize("name", builtin_names())
def test_samples_are_short_and_varied(name):
    found = samples(Grammar.builtin(name), 100)
    assert median(map(len, found)) < 150
    assert max(map(len, found)) < 600
    assert len(set(found)) > 30


def test_the_end_of_a_sentence_varies_as_much_as_its_start():
    source = 'root ::= a "|" a\na ::= "(" b* ")"\nb ::= c* d+\nc ::= a+ d*\nd ::= a? "x"+'
    halves = [text.split("|") for text in samples(Grammar.from_gbnf(source), 300)]
    first, second = (sum(map(len, each)) for each in zip(*halves, strict=True))
    assert 0.7 < first / second < 1.4


def test_short_samples_still_reach_all_of_a_grammar():
    sql = Grammar.from_file(ROOT / "grammars/sql.gbnf")
    words = set(re.findall("[A-Z]+", " ".join(samples(sql, 300))))
    assert words >= {"JOIN", "WHERE", "HAVING", "OFFSET", "BETWEEN", "LIKE", "IN", "COUNT"}
    long = Grammar.from_gbnf('root ::= ("a" | "b"{900}) ("c"{900})?')
    assert set(map(len, samples(long))) >= {1, 900, 901}


def test_ignored_comments_are_rare_but_come_up():
    source = 'start: "a" "=" "b" ";"\n%import common (WS, C_COMMENT)\n%ignore WS\n%ignore C_COMMENT'
    assert 0 < sum("/*" in text for text in samples(Grammar.from_lark(source), 100)) < 30


@pytest.mark.parametrize("pattern", [r"\w\d\s.", "(?i)ski"])
def test_unicode_classes_give_mostly_ascii(pattern):
    found = samples(Grammar.from_regex(pattern), 100)
    assert sum(text.isascii() for text in found) > 85


@settings(max_examples=150)
@given(grammars())
def test_random_grammars(drawn):
    try:
        grammar = Grammar.from_gbnf(drawn[0])
    except GrammarError:
        assume(False)
    # Checking a long sentence of an ambiguous grammar takes cubic time.
    found = [text for seed in range(5) if len(text := grammar.sample(seed)) < 60]
    assert all(map(grammar.accepts, found))


@pytest.mark.filterwarnings("ignore:.*replaces the one")
def test_the_corpus(corpus):
    for case in read_jsonl(corpus / "gbnf/sentences.jsonl"):
        samples(Grammar.from_file(corpus / "gbnf" / case["file"]), 5)
