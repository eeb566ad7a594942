"""Each type of format in a structural tag, the forms that a tag may have, and its mistakes."""

import copy
import json
import pickle
from random import Random

import pydantic
import pytest
from structural_tag_cases import (
    CASES,
    DIGITS,
    FUZZED,
    PAIR,
    TEXT,
    F,
    const,
    in_turn,
    of,
    schema,
    tag,
    token,
    triggered,
    whole,
)
from structural_tags import Spelling

from transformers_cfg import Grammar, GrammarError

read = Grammar.from_structural_tag
SPELLING = Spelling(["<g>"])


@pytest.mark.parametrize(("format", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case(format, accept, reject, llama3):
    grammar = pickle.loads(pickle.dumps(read(whole(format))))
    assert llama3.mistakes(grammar, {"accept": accept, "reject": reject}) == []
    assert all(grammar.accepts(grammar.sample(seed)) for seed in range(5))
    assert grammar.accepts(SPELLING.decode(SPELLING.walk(grammar, Random(0), 60)))


def test_explain():
    assert read(triggered(["<f"], F)).explain("a <f=b>").splitlines()[-1] == 'expected "a>"'


def test_max_chars_counts_characters():
    grammar = read(tag("[", of("any_text", max_chars=2), "]"))
    assert grammar.accepts("[é😀]") and not grammar.accepts("[abc]")


def test_a_string_inside_another_is_found():
    grammar = read(of("dispatch", rules=[["b", DIGITS]], excludes=["abc"]))
    assert grammar.accepts("ab1") and not grammar.accepts("ab")


def test_a_trigger_with_no_tag_cannot_be_written():
    grammar = read(triggered(["<f", "<h"], F))
    assert grammar.accepts("<f=a>1</f>") and not grammar.accepts("<h")


class Model(pydantic.BaseModel):
    type: str = "structural_tag"
    format: dict


class Point(pydantic.BaseModel):
    x: int


@pytest.mark.parametrize(
    "form",
    [
        whole(F),
        F,
        json.dumps(whole(F)),
        json.dumps(whole(F)).encode(),
        Model(format=F),
        {"format": {**F, "content": {**DIGITS, "unset": None}}},
    ],
    ids=["dict", "format", "text", "bytes", "object", "nulls"],
)
def test_the_forms_of_a_tag(form):
    assert read(form).accepts("<f=a>1</f>") and not read(form).accepts("<f=a></f>")


@pytest.mark.parametrize("given", [Point, Point.model_json_schema(), '{"required": ["x"]}'])
def test_the_legacy_form(given):
    legacy = {
        "structures": [{"begin": "<f=a>", "schema": given, "end": "</f>"}],
        "triggers": ["<f"],
    }
    for grammar in (read(legacy), read({"type": "structural_tag", **legacy})):
        assert grammar.accepts('a<f=a>{"x": 1}</f>b') and not grammar.accepts("a<f=a>{}</f>")


def test_what_is_no_tag():
    with pytest.raises(TypeError, match="not list"):
        read([F])
    with pytest.raises(GrammarError, match="<structural tag>:1:12: this is not JSON"):
        read('{"format": }')


def token_tags(*tags):
    return of("token_triggered_tags", trigger_tokens=[1], tags=list(tags))


MISTAKES = [
    (const(1), "/value", "expected a string, not a number"),
    ({"value": "a"}, "", "the field 'type' is missing"),
    (of("sequense"), "/type", "did you mean 'sequence'"),
    (of("any_text", exclude=["a"]), "/exclude", "did you mean 'excludes'"),
    (of("any_text", excludes=[""]), "/excludes/0", "this string is empty"),
    (of("any_text", excludes="ab"), "/excludes", "expected a list, not a string"),
    (of("any_text", max_chars=True), "/max_chars", "a whole number, not a boolean"),
    (tag("a", of("any_text", max_tokens=9), "b"), "/content/max_tokens", "Use max_chars"),
    (of("or", elements=[]), "/elements", "this list is empty"),
    (in_turn(TEXT, "a"), "/elements/1", "expected an object"),
    (of("repeat", min=2, max=1, content=TEXT), "/max", "below min"),
    (of("regex", pattern="a("), "/pattern", "<regex>:1:2"),
    (of("grammar", grammar="root ::= a"), "/grammar", "<grammar>:1:10"),
    (of("grammar", grammar="start: a", syntax="lark"), "/grammar", "<grammar>:1:8"),
    (of("grammar", grammar="a", syntax="peg"), "/syntax", "use one of ebnf, lark"),
    (schema("{}"), "/json_schema", "expected a schema"),
    (schema(False), "/json_schema", "no value satisfies"),
    (schema({"items": {"type": "text"}}), "/json_schema/items/type", "type"),
    (schema({"pattern": r"(a)\1"}), "/json_schema/pattern", "Take the keyword out$"),
    (schema(PAIR, excludes=["a"]), "/json_schema", "the key 'a' cannot be written"),
    (schema(True, style="qwen"), "/style", "did you mean 'qwen_xml'"),
    (schema(True, any_order=1), "/any_order", "true or false"),
    (triggered(["<g"], F), "/tags/0/begin", "exactly one trigger must start this, but 0 do"),
    (triggered(["<", "<f"], F), "/tags/0/begin", "but 2 do"),
    (triggered(["<"], TEXT), "/tags/0/type", "use one of tag"),
    (triggered(["<"], tag(token(1), TEXT, "a")), "/tags/0/begin/token", "token_triggered_tags"),
    (token_tags(F), "/tags/0/begin", 'use "triggered_tags"'),
    (token_tags(tag(token(2), TEXT, "a")), "/tags/0/begin/token", "add it to trigger_tokens"),
    (of("dispatch", rules=[["a"]]), "/rules/0", "two items"),
    (of("dispatch", rules=[["a", TEXT], ["a", TEXT]]), "/rules/1/0", "an earlier rule"),
    (token(-1), "/token", "from 0"),
    (of("any_tokens", exclude_tokens=[1, "<a>"]), "/exclude_tokens/1", "pass tokenizer="),
]


@pytest.mark.parametrize(("format", "pointer", "message"), MISTAKES)
def test_a_mistake_has_its_pointer(format, pointer, message):
    with pytest.raises(GrammarError, match=message) as caught:
        read(whole(format))
    assert caught.value.pointer == f"#/format{pointer}"
    assert str(caught.value).startswith(f"#/format{pointer}: ")
    assert str(caught.value).count("#/") == 1


def places_in(value):
    for key in list(value) if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], (dict, list)):
            yield from places_in(value[key])


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_random_changes_give_a_grammar_or_a_grammar_error():
    rng, refused = Random(0), 0
    values = [None, True, -1, 0, 3, 2**70, 0.5, "", "a", "\ud800", "<g>", "<end>", [], {}, [[]]]
    values += [each[key] for format in FUZZED for each, key in places_in(format)][::7]
    for _ in range(1500):
        format = json.loads(json.dumps(rng.choice(FUZZED)))
        parent, key = rng.choice(list(places_in(format)))
        parent[key] = copy.deepcopy(rng.choice(values))
        try:
            read(format, tokenizer=rng.choice([None, SPELLING.vocabulary]))
        except GrammarError:
            refused += 1
    assert 300 < refused < 1400


def test_lark_in_a_tag_is_always_llguidance_s():
    grammar = read(of("grammar", grammar='start: "a" "\\/"\n%ignore " "', syntax="lark"))
    assert list(map(grammar.accepts, ["a /", " a /", "a \\/"])) == [True, False, False]


def test_a_trigger_that_an_excluded_string_blocks_gets_a_warning():
    calls = triggered(["<a>", "[b]"], tag("[b]", DIGITS, ";"), tag("<a>", DIGITS, ";"))
    with pytest.warns(UserWarning, match="#/content/tags/1/begin: this never starts .* '>'"):
        grammar = read(tag("<", calls, ">"))
    assert grammar.accepts("<[b]1;>") and not grammar.accepts("<<a>1;>")
