"""The styles in which a structural tag writes arguments."""

import json
import re
from itertools import product
from random import Random

import pytest
from notations import FAMILIES
from random_schemas import Maker
from schema_oracle import validator_for
from structural_tag_cases import PAIR, STYLES, in_turn, schema
from structural_tags import Spelling

from transformers_cfg import Grammar, GrammarError

SPECIAL = ['<|"|>', "<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "｜DSML｜"]
SPELLING = Spelling([*SPECIAL, "]<]minimax[>[", "<|open|>", "<|sep|>", "<|close|>"])


def cohere(value):
    def element(name, item):
        kind = {str: "raw", list: "list", dict: "dict"}.get(type(item), "json")
        return f'<cofl:value{name} type="{kind}">{cohere(item)}</cofl:value>'

    if isinstance(value, dict):
        return "\n".join(element(f' name="{key}"', item) for key, item in value.items())
    if isinstance(value, list):
        return "".join(element("", item) for item in value)
    return value if isinstance(value, str) else json.dumps(value)


def each(template):
    return lambda arguments: "".join(
        template.format(key, value if isinstance(value, str) else json.dumps(value))
        for key, value in arguments.items()
    )


WRITERS = {
    "json": json.dumps,
    "gemma": FAMILIES["gemma"].write,
    "qwen_xml": each("<parameter={}>\n{}\n</parameter>\n"),
    "minimax_xml": each('<parameter name="{}">{}</parameter>\n'),
    "minimax_m3_xml": lambda v: FAMILIES["nested-tokens"].write(v).replace("]m[", "]minimax["),
    "glm_xml": each("\n<arg_key>{}</arg_key>\n<arg_value>{}</arg_value>"),
    "cohere_xml": cohere,
    "deepseek_xml": FAMILIES["deepseek"].write,
    "deepseek_v4_1_xml": lambda v: FAMILIES["deepseek"].write(v).replace("｜par", "｜ par"),
    "kimi_k3_xml": FAMILIES["kimi"].write,
}
PROPERTIES = {
    "code": {"type": "string", "pattern": "^[a-z]+$", "maxLength": 4},
    "note": {"type": "string"},
    "tags": {"type": "array", "items": {"type": "string"}, "uniqueItems": True},
    "size": {"type": "object", "properties": {"n": {"type": "integer", "maximum": 9}}},
}
OBJECT = {"type": "object", "properties": PROPERTIES, "required": ["code"]}


def accepted(style, values, document=OBJECT, **options):
    format = schema(document, style=style, **options)
    grammar = Grammar.from_structural_tag(format, tokenizer=SPELLING.vocabulary)
    return [value for value in values if SPELLING.accepts(grammar, WRITERS[style](value))]


@pytest.mark.parametrize("style", STYLES)
def test_the_whole_schema_holds(style):
    good = [{"code": "abcd"}, {"code": "a", "note": "<b>\n", "tags": ["x", "y"], "size": {"n": 9}}]
    bad = [{}, {"code": "abcde"}, {"code": "A"}, {"code": " a"}, {"code": "a", "other": 1}]
    bad += [{"code": "a", "tags": ["x", "x"]}, {"code": "a", "size": {"n": 10}}]
    swapped = {"note": "x", "code": "a"}
    assert accepted(style, [*good, *bad, swapped]) == good
    assert accepted(style, [*bad, swapped, {"note": "x"}], any_order=True) == [swapped]


@pytest.mark.parametrize("style", STYLES)
def test_excludes_hold_beside_the_other_keywords(style):
    good = [{"code": "qa", "note": "q q", "tags": ["q"]}]
    bad = [{"code": "aqq"}, {"code": "abcde"}, {"code": "a", "note": "aqqa"}]
    assert accepted(style, [*good, *bad, {"code": "a", "tags": ["qq"]}], excludes=["qq"]) == good
    values = [{"q": "q"}, {"qq": 1}, {"a": "qq"}]
    assert accepted(style, values, True, excludes=["qq"]) == values[:1]
    enum = {"properties": {"a": {"enum": ["q", "qq"]}}}
    assert accepted(style, [{"a": "q"}, {"a": "qq"}], enum, excludes=["qq"]) == [{"a": "q"}]


@pytest.mark.parametrize("style", STYLES)
def test_an_undeclared_key_comes_once(style):
    format = schema({"type": "object"}, style=style)
    grammar = Grammar.from_structural_tag(format, tokenizer=SPELLING.vocabulary)
    text = WRITERS[style]({"q": 1, "z": 2})
    assert SPELLING.accepts(grammar, text) and not SPELLING.accepts(grammar, text.replace("z", "q"))


def test_one_line_break_on_each_side_is_no_part_of_a_qwen_string():
    document = {"properties": {"a": {"type": "string", "minLength": 2, "maxLength": 2}}}
    grammar = Grammar.from_structural_tag(schema(document, style="qwen_xml"))
    good, bad = ["xy", "\nxy", "xy\n", "\nxy\n", "\n\nx\n"], ["\nx", "x\n", "\n\n", "\n\nxy\n"]
    assert [t for t in good + bad if grammar.accepts(f"<parameter=a>{t}</parameter>")] == good


def test_max_whitespace_cnt_bounds_the_gaps_between_tags():
    grammar = Grammar.from_structural_tag(schema(PAIR, style="qwen_xml", max_whitespace_cnt=1))
    text = "{}<parameter=a>{}1{}</parameter>{}<parameter=b></parameter>{}"
    for gaps in product(["\n", "\n "], repeat=5):
        assert grammar.accepts(text.format(*gaps)) == ("\n " not in gaps)


def test_equal_looking_schemas_are_kept_apart():
    formats = [schema({"const": 1}), schema({"const": True}), schema(PAIR)]
    grammar = Grammar.from_structural_tag(in_turn(*formats, schema(PAIR, any_order=True)))
    assert grammar.accepts('1true{"a":1,"b":""}{"b":"","a":1}')


def test_nullable_allows_null():
    assert Grammar.from_structural_tag(schema({"type": "string", "nullable": True})).accepts("null")


@pytest.mark.parametrize("style", ["qwen_xml", "minimax_m3_xml", "cohere_xml"])
def test_a_style_with_tags_says_that_it_needs_an_object(style):
    for no_object in ({"type": "string"}, {"enum": [1, [2]]}):
        with pytest.raises(GrammarError, match=r"^#/json_schema: this schema allows no object"):
            Grammar.from_structural_tag(schema(no_object, style=style))
    with pytest.raises(GrammarError, match="no value satisfies"):
        Grammar.from_structural_tag(schema(False, style=style))
    assert Grammar.from_structural_tag(schema({"type": ["object", "null"]}, style=style))


def test_an_error_does_not_suggest_an_option_that_tags_lack():
    overlapping = {"type": "string", "oneOf": [{"format": "date"}, {}]}
    with pytest.raises(GrammarError, match="ignore formats") as caught:
        Grammar.from_structural_tag(schema(overlapping))
    assert "strict" not in str(caught.value)


def read_cohere(text, at=0, kind="dict"):
    """Returns the value that starts at an offset, and the offset of the end tag after it."""
    if kind in ("raw", "json"):
        end = text.index("</cofl:value>", at)
        return text[at:end] if kind == "raw" else json.loads(text[at:end]), end
    members = []
    start = re.compile(r'\s*(?:<cofl:value(?: name="([^"]*)")? type="(\w+)">)?')
    while (found := start.match(text, at))[2]:
        value, at = read_cohere(text, found.end(), found[2])
        members.append((found[1], value))
        at += len("</cofl:value>")
    return dict(members) if kind == "dict" else [value for _, value in members], found.end()


def readings_of_qwen(text):
    """The values that the one argument may stand for, as a string and as JSON."""
    raw = re.fullmatch(r"\s*<parameter=v>(.*)</parameter>\s*", text, re.DOTALL)[1]
    yield raw.removeprefix("\n").removesuffix("\n")
    try:
        yield json.loads(raw)
    except ValueError:
        return


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    ("style", "readings"),
    [("cohere_xml", lambda text: [read_cohere(text)[0]["v"]]), ("qwen_xml", readings_of_qwen)],
)
def test_random_sentences_of_random_schemas_are_valid(style, readings):
    walks = 0
    for seed in range(200):
        rng = Random(seed)
        inner = Maker(rng).document()
        wrapper = {key: inner.pop(key) for key in ("$schema", "definitions")}
        wrapper |= {"properties": {"v": inner}, "required": ["v"]}
        format, is_valid = schema(wrapper, style=style), validator_for(wrapper)
        try:
            grammar = Grammar.from_structural_tag(format)
        except GrammarError:
            continue
        for _ in range(3):
            text = SPELLING.decode(SPELLING.walk(grammar, rng, 600))
            assert any(is_valid({"v": each}) for each in readings(text)), (wrapper, text)
            walks += 1
    assert walks > 200
