"""Key order, unique items and undeclared keys, at sizes that no list of sentences can reach."""

import json
import pickle
from contextlib import suppress
from itertools import product
from random import Random

import pytest
from helpers import BYTES
from pydantic import TypeAdapter
from schema_oracle import Walker, dumps, validator_for

from transformers_cfg import Grammar, GrammarError, Matcher, set_limits
from transformers_cfg.adapters.vllm._packing import pack, unpack

INTEGER, STRING = {"type": "integer"}, {"type": "string"}
LABELS = [f"topic_{number}" for number in range(20)]


def set_of(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def with_keys(keys):
    return "{" + ", ".join(f'"{key}": 0' for key in keys) + "}"


def test_any_order_is_exact_for_five_hundred_keys(llama3):
    names = [f"field_{number}" for number in range(500)]
    schema = {"properties": dict.fromkeys(names, INTEGER), "required": names[::2]}
    grammar = Grammar.from_json_schema({"items": schema}, key_order="any")
    shuffled = Random(0).sample([*names, "other"], 501)
    assert llama3.accepts(grammar, f"[{with_keys(shuffled)}, {with_keys(names[-2::-2])}]")
    for keys in (names[1:], [*shuffled, "field_7"], [*shuffled, "other"]):
        assert not llama3.accepts(grammar, f"[{with_keys(keys)}]")


def test_dependencies_between_many_keys_hold_in_any_order():
    pairs = {f"a{n}": [f"b{n}"] for n in range(40)}
    either = [{"anyOf": [{"required": [f"c{n}"]}, {"required": [f"d{n}"]}]} for n in range(30)]
    schema = {"type": "object", "dependentRequired": pairs, "allOf": either}
    grammar, is_valid = Grammar.from_json_schema(schema, key_order="any"), validator_for(schema)
    keys = [*pairs, *(f"b{n}" for n in range(40)), *(f"{'cd'[n % 2]}{n}" for n in range(30))]
    verdicts = set()
    for seed in range(12):
        text = with_keys(Random(seed).sample(keys, len(keys) - 1))
        verdicts.add(grammar.accepts(text))
        assert grammar.accepts(text) == is_valid(json.loads(text))
    assert verdicts == {False, True}


def test_required_keys_keep_their_order_and_the_others_come_anywhere():
    properties = dict.fromkeys(["note", "reasoning", "source", "answer"], INTEGER)
    schema = {"properties": properties, "required": ["answer", "reasoning"]}
    grammar = Grammar.from_json_schema(schema, key_order="required")
    assert grammar.accepts(with_keys(["source", "extra", "reasoning", "answer", "note"]))
    assert not grammar.accepts(with_keys(["answer", "reasoning"]))
    assert not grammar.accepts(with_keys(["reasoning", "note"]))


EQUAL = [
    ['"a"', r'"\u0061"'],
    ['"A"'],
    ['""'],
    ['"/é🦊\\n"', r'"\/\u00E9\ud83e\uDD8A\u000a"'],
    [r'"\\"', r'"\u005c"'],
    [r'"\"],"'],
    ["1", "1.0", "1.000"],
    ["10"],
    ["0", "-0", "0.0", "-0.00"],
    ["-1.5", "-1.50"],
    ["1.05"],
    ["9007199254740992"],
    ["9007199254740993"],
    ["true"],
    ["false"],
    ["null"],
    ["[]", "[ ]"],
    ['[1,["]"]]', '[ 1.0, [ "]" ] ]'],
    ["[true]"],
    ["[1]"],
    ["{}", "{\n}"],
    ['{"a":1,"b":{"c":[],"d":""}}', '{"\\u0062": {"d": "", "c": []}, "a": 1.0}'],
    ['{"a":1}'],
]


def test_items_are_compared_as_json_values(llama3):
    grammar = Grammar.from_json_schema({"uniqueItems": True})
    spellings = [(text, number) for number, texts in enumerate(EQUAL) for text in texts]
    for first, one in spellings:
        for second, other in spellings:
            text = f"[{first}, 7,{second}]"
            assert llama3.accepts(grammar, text) == grammar.accepts(text) == (one != other), text


@pytest.mark.parametrize("item", [{}, {"type": "number", "minimum": 0}, {"enum": [1e-07, STRING]}])
def test_compared_numbers_have_no_spelling_that_could_hide_a_repeat(item):
    grammar = Grammar.from_json_schema(set_of({"type": "array", "items": item}))
    assert grammar.accepts("[[0.0000001]]")
    assert not grammar.accepts("[[0.0000001], [1e-07]]")
    assert not grammar.accepts("[[0.0000001], [0.000000100000000000000000001]]")
    assert "spelling" in grammar.explain("[[1e-07]]")


@pytest.mark.parametrize("size", [20, 1000, 30_000])
def test_an_enum_of_any_size_is_a_set(size, llama3):
    labels = [f"label {number}" for number in range(size)]
    grammar = Grammar.from_json_schema(set_of({"enum": labels}, minItems=2))
    chosen = Random(0).sample(labels, 20)
    assert llama3.accepts(grammar, dumps(chosen))
    assert not llama3.accepts(grammar, dumps([*chosen, chosen[3]]))
    assert not llama3.accepts(grammar, dumps(chosen[:1]))


def test_a_python_set_is_enforced():
    grammar = Grammar.from_json_schema(set[str])
    assert grammar.accepts('["oak", "elm"]') and not grammar.accepts('["oak", "oak"]')
    for text in map(grammar.sample, range(30)):
        assert len(TypeAdapter(set[str]).validate_json(text)) == len(json.loads(text))


@pytest.mark.parametrize("schema", [{}, {"type": "object"}, {"properties": {"a": INTEGER}}])
@pytest.mark.parametrize("key_order", ["declared", "required", "any"])
def test_an_undeclared_key_never_comes_twice(schema, key_order, llama3):
    grammar = Grammar.from_json_schema(schema, key_order=key_order)
    assert llama3.accepts(grammar, '{"x": {"x": 1, "y": 1}, "y": "x", "xx": [{"x": 1}]}')
    for text in ['{"x": 1, "y": 1, "x": 1}', r'{"x": 1, "\u0078": 1}', '{"y": [{"":"","":""}]}']:
        assert not llama3.accepts(grammar, text)


@pytest.mark.parametrize(
    "item",
    [
        {"pattern": "^[ab]{2}$", **STRING},
        {"items": {"type": "null"}, "type": "array", "maxItems": 3},
    ],
)
def test_a_set_cannot_need_more_items_than_there_are(item):
    assert Grammar.from_json_schema(set_of(item, minItems=4))
    with pytest.raises(GrammarError, match="no text matches"):
        Grammar.from_json_schema(set_of(item, minItems=5))


HARD_TO_FINISH = [
    set_of({"enum": LABELS}, minItems=5, maxItems=5),
    set_of({"enum": LABELS}, minItems=20),
    set_of({"enum": LABELS}, contains={"const": "topic_13"}, maxItems=3),
    set_of(STRING, minItems=6),
    set_of(STRING, contains={"pattern": "^x"}, minItems=2),
    set_of({"type": "string", "pattern": "^[ab]{2}$"}, minItems=4),
    set_of({"type": "number"}, minItems=12),
    set_of({"type": "object", "properties": {"on": {"type": "boolean"}}}, minItems=5),
    set_of(set_of({"type": "boolean"}), minItems=5),
    set_of({"anyOf": [STRING, {"$ref": "#"}]}, minItems=1),
    {"type": "object", "minProperties": 5},
    {"type": "object", "propertyNames": {"pattern": "^[abc]$"}, "minProperties": 3},
    {"type": "object", "properties": dict.fromkeys(LABELS, STRING), "required": LABELS},
]


@pytest.mark.parametrize("schema", HARD_TO_FINISH, ids=range(len(HARD_TO_FINISH)))
def test_every_walk_ends_valid_within_its_budget(schema, llama3):
    grammar, is_valid = Grammar.from_json_schema(schema, key_order="any"), validator_for(schema)
    marks = [
        t for t, text in enumerate(llama3.token_bytes) if text and set(text) <= set(b'"[]{},:ab1')
    ]
    rng, walks = Random(0), 0
    for budget in range(4, 400, 3):
        try:
            matcher = Matcher(grammar, llama3.vocabulary, max_new_tokens=budget)
        except GrammarError:
            continue
        written = []
        while not matcher.is_complete:
            allowed = matcher.allowed_tokens()
            likely = sorted(set(marks).intersection(allowed))
            assert likely == [token for token in marks if matcher.fork().advance(token)]
            written.append(rng.choice(likely if likely and rng.random() < 0.8 else allowed))
            assert matcher.advance(written[-1])
        text = b"".join(llama3.token_bytes[token] for token in written)
        assert len(written) <= budget and is_valid(json.loads(text)), text
        if (walks := walks + 1) == 5:
            break
    assert walks == 5


@pytest.mark.parametrize("schema", HARD_TO_FINISH, ids=range(len(HARD_TO_FINISH)))
def test_copies_and_samples_are_valid(schema):
    grammar, is_valid = Grammar.from_json_schema(schema, key_order="any"), validator_for(schema)
    walker = Walker(BYTES, [None, *(bytes([byte]) for byte in range(256))])
    for copy in (pickle.loads(pickle.dumps(grammar)), unpack(pack(grammar))):
        texts = [copy.sample(seed) for seed in range(8)]
        texts += filter(None, (walker.walk(copy, Random(seed)) for seed in range(4)))
        assert all(is_valid(json.loads(text)) and grammar.accepts(text) for text in texts)


def test_a_damaged_packed_set_is_refused_or_does_no_harm():
    schema = set_of({"type": "array", "items": {"enum": ["a", 1]}}, minItems=3)
    packed, rng, worked = pack(Grammar.from_json_schema(schema, whitespace="compact")), Random(0), 0
    for _ in range(600):
        nodes = json.loads(packed)
        node = rng.choice(nodes)
        node[rng.randrange(len(node))] = rng.choice([rng.randrange(len(nodes)), *'"\\[{}:é', None])
        with suppress(GrammarError):
            matcher = Matcher(unpack(json.dumps(nodes)), BYTES)
            for _ in range(20):
                assert matcher.advance(rng.choice(matcher.allowed_tokens()))
            worked += 1
    assert worked > 30


def test_a_repeat_is_explained_and_never_expected():
    grammar = Grammar.from_json_schema(
        set_of({"enum": ["oak", "elm", "ash"]}), whitespace="compact"
    )
    assert grammar.explain('["oak","elm",').splitlines()[-1] == r'expected "\"ash\""'
    assert "reason: #/uniqueItems" in Grammar.from_json_schema(set[str]).explain('["a", "a"]')
    assert "reason: repeated key" in Grammar.from_json_schema({}).explain('{"a": 1, "a": 1}')


def test_objects_stay_regular_for_the_operators_and_free_sets_are_not():
    schema = {
        "type": "object",
        "properties": {"a": INTEGER, "b": INTEGER},
        "additionalProperties": INTEGER,
    }
    counts = Grammar.from_json_schema(schema, key_order="any")
    short = counts & Grammar.from_regex(".{19}")
    assert short.accepts('{"b":1,"x":1,"y":1}') and not short.accepts('{"b":1,"x":1,"b":1}')
    assert not counts.accepts('{"x":1,"x":1}')  # the operand itself is unchanged
    labels = Grammar.from_json_schema(set_of({"enum": LABELS})) - "[]"
    assert labels.accepts('["topic_1"]') and not labels.accepts("[]")
    with pytest.raises(GrammarError, match="must differ from each other"):
        Grammar.from_json_schema(set[str]) - "[]"


@pytest.mark.parametrize("value", [STRING, {"type": "boolean"}])
@pytest.mark.parametrize("is_nested", [False, True])
def test_a_set_of_objects_does_not_search_the_orders_of_their_keys(value, is_nested, llama3):
    names = [f"key_{number}" for number in range(20)]
    item = {"type": "object", "properties": dict.fromkeys(names, value), "required": names}
    least, other = ("", "a") if value is STRING else (True, False)
    first = dict.fromkeys(names, least)
    reordered = dict(reversed(first.items()))
    items = [first, reordered, {**reordered, names[0]: other}]
    if is_nested:
        item = {"type": "object", "properties": {"in": item}, "required": ["in"]}
        items = [{"in": each} for each in items]
    grammar = Grammar.from_json_schema(
        set_of(item, minItems=2), key_order="any", additional_properties=False
    )
    assert llama3.accepts(grammar, dumps([items[0], items[2]]))
    assert not llama3.accepts(grammar, dumps(items[:2]))


@pytest.mark.parametrize(
    ("schema", "member"),
    [({}, '"k{}":0'), (set[str], '"k{}"'), ({"uniqueItems": True}, '"k{}"'), (set[int], "{}")],
)
def test_a_step_does_not_work_through_all_earlier_keys(schema, member):
    grammar = Grammar.from_json_schema(schema)
    text = ("{{{}}}" if ":" in member else "[{}]").format
    members = [member.format(number) for number in range(4000)]
    assert grammar.accepts(text(",".join(members[:20])))
    before = set_limits(step_work=15_000)
    try:
        assert grammar.accepts(text(",".join(members)))
        assert not grammar.accepts(text(",".join([*members, members[1234]])))
    finally:
        set_limits(**before)


@pytest.mark.parametrize("least", [0, 1])
def test_an_operand_lets_no_repeated_key_undo_a_condition(least):
    schema = {"type": "object", "additionalProperties": INTEGER, "minProperties": least}
    schema["not"] = {"additionalProperties": {"const": 0}}
    grammar, is_valid = Grammar.from_json_schema(schema) - "{}", validator_for(schema)
    for size in range(4):
        for members in product(['"x":0', '"x":1', '"y":0', '"y":1'], repeat=size):
            text = "{" + ",".join(members) + "}"
            assert grammar.accepts(text) == text.endswith("1}"), text
            assert is_valid(json.loads(text)) or not grammar.accepts(text)


def test_an_operand_may_need_an_undeclared_key():
    closed = {"properties": {"a": INTEGER}, "additionalProperties": False}
    schema = {"type": "object", "oneOf": [closed, {"additionalProperties": INTEGER}]}
    grammar = Grammar.from_json_schema(schema) & Grammar.from_regex(".{0,20}")
    assert grammar.accepts('{"a":1,"x":1,"y":2}') and not grammar.accepts('{"a":1}')


@pytest.mark.parametrize(
    ("schema", "enough", "too_few"),
    [
        (set_of(STRING, minItems=3, contains={"const": "x"}), '["a","x","x"]', '["a","x"]'),
        (
            {"type": "object", "additionalProperties": INTEGER, "minProperties": 3},
            '{"a":1,"a":1,"b":1}',
            '{"a":1,"b":1}',
        ),
    ],
)
def test_without_strict_a_comparison_gives_way_to_an_operator(schema, enough, too_few):
    alone = unpack(pack(Grammar.from_json_schema(schema, strict=False)))
    with pytest.warns(UserWarning, match="#: (uniqueItems|minProperties) is not enforced"):
        grammar = alone - "[]"
    assert grammar.accepts(enough) and not grammar.accepts(too_few) and not alone.accepts(enough)
    assert all(grammar.accepts(grammar.sample(seed)) for seed in range(5))


def test_a_large_operand_keeps_an_order():
    names = [f"k{number}" for number in range(30)]
    schema = {"type": "object", "required": names, "additionalProperties": STRING}
    text, without = dumps(dict.fromkeys(names, "a")), Grammar.from_regex(".*foo.*")
    with pytest.warns(UserWarning, match="keeps its declared order"):
        grammars = [Grammar.from_json_schema(schema, key_order="any") - without]
    for grammar in [*grammars, Grammar.from_json_schema(schema) - without]:
        assert grammar.accepts(text) and not grammar.accepts(text.replace("a", "foo", 1))


@pytest.mark.parametrize("whitespace", ["compact", "bounded"])
def test_a_set_may_hold_its_own_kind(whitespace, llama3):
    children = set_of({"$ref": "#"})
    tree = {"type": "object", "properties": {"name": STRING, "children": children}}
    tree["required"] = ["name", "children"]
    oak, elm = ({"name": name, "children": []} for name in ("oak", "elm"))
    copse = {"name": "", "children": [oak, elm]}
    cases = [(tree, {**oak, "children": items}) for items in product([oak, elm, copse], repeat=3)]
    cases += [(children, items) for items in product([[], [[]], [[[]], []], [[], []]], repeat=2)]
    for schema, value in cases:
        grammar = Grammar.from_json_schema(schema, whitespace=whitespace, key_order="any")
        text = json.dumps(value, separators=(",", ":"))
        is_valid = validator_for(schema)(json.loads(text))
        assert llama3.accepts(grammar, text) == grammar.accepts(text) == is_valid, text
    matcher = Matcher(Grammar.from_json_schema(children, whitespace="compact"), BYTES)
    assert all(matcher.advance(byte + 1) for byte in b"[[]") and matcher.forced_text() == b""


def test_a_fork_keeps_its_own_items():
    def read(matcher, text):
        return all(matcher.advance(byte + 1) for byte in text.encode())

    one = Matcher(Grammar.from_json_schema(set[str]), BYTES)
    assert read(one, '["')
    other = one.fork()
    assert read(one, 'a","') and read(other, 'b","')
    assert read(one.fork(), 'b"]') and not read(one.fork(), 'a"')
    assert read(other.fork(), 'a"]') and not read(other.fork(), 'b"')
    one.rollback(4)
    assert read(one, 'c","a"]')
