import pytest
from schema_oracle import dumps

from transformers_cfg import Grammar, GrammarError


def nested(wrap, depth=50_000):
    schema = {"type": "integer"}
    for _ in range(depth):
        schema = wrap(schema)
    return schema


def chain(length, wrap):
    links = {str(n): wrap({"$ref": f"#/$defs/{n + 1}"}) for n in range(length)}
    return {"$ref": "#/$defs/0", "$defs": {**links, str(length): {"type": "integer"}}}


def forty(*makers):
    return {"allOf": [{"anyOf": [make(f"k{n}") for make in makers]} for n in range(40)]}


TOO_MUCH = {
    "deep items": ("nesting", lambda: nested(lambda s: {"items": s})),
    "deep allOf": ("nesting", lambda: nested(lambda s: {"allOf": [s]})),
    "deep not": ("nesting", lambda: nested(lambda s: {"not": s})),
    "deep constant": ("nesting", lambda: {"const": nested(lambda s: [s])}),
    "deep text": ("nesting", lambda: '{"items":' * 50_000 + "{}" + "}" * 50_000),
    "itself": ("nesting", lambda: {"$ref": "#"}),
    "itself negated": ("nesting", lambda: {"anyOf": [{"type": "null"}, {"not": {"$ref": "#"}}]}),
    "chain of references": ("nesting", lambda: chain(5000, lambda ref: ref)),
    "long text": ("source_size", lambda: " " * 5_000_000 + "{}"),
    "doubling constant": ("expansion", lambda: {"const": nested(lambda s: [s, s], 60)}),
    "forty anyOfs of patterns": (
        "expansion",
        lambda: forty(lambda k: {"pattern": f"{k}a"}, lambda k: {"pattern": f"{k}b"}),
    ),
    "forty anyOfs of properties": (
        "expansion",
        lambda: forty(*(lambda k, end=end: {"properties": {k + end: False}} for end in "ab")),
    ),
    "forty contains": (
        "expansion",
        lambda: {"allOf": [{"contains": {"const": n}} for n in range(40)]},
    ),
}


@pytest.mark.parametrize("name", TOO_MUCH)
def test_too_much_is_refused_with_the_name_of_the_limit(name):
    limit, make = TOO_MUCH[name]
    with pytest.raises(GrammarError, match=f"limit (on )?{limit}"):
        Grammar.from_json_schema(make(), strict=False)


def many(keyword, count, make, **more):
    return {keyword: list(map(make, range(count))), **more}


def shared(keyword, count, make, definition):
    reference = {"$ref": "#/$defs/a"}
    return many(keyword, count, lambda n: make(n, dict(reference)), **{"$defs": {"a": definition}})


RARE = "".join(map(chr, range(0x4E00, 0x4E00 + 20_000)))
WORDS = {"enum": list(map(str, range(20_000)))}
# Each does little but one kind of work.
LABOURS = {
    "automata": many("anyOf", 50, lambda n: {"pattern": f"^(?:(?!a[ab]{{6}})[ab])*{n}$"}),
    "automata that fail": many("anyOf", 3, lambda n: {"pattern": f"^(?:(?!a.{{40}}).)*{n}$"}),
    "searches": {
        "patternProperties": {"^[ab]*a[ab]{14}$": {}, "^[ab]*a[ab]{7}[ab]{7}$": {"const": 1}}
    },
    "classes": {"pattern": "".join(f"[^{letter}]" for letter in RARE[:1500])},
    "case folding": {"pattern": "(?i)" + "|".join(f"[a-{letter}]" for letter in RARE[:100])},
    "rare letters": {"not": {"const": RARE}},
    "matching": {"const": "ab" * 5000, "pattern": "a.{5000}c|b"},
    "long numerals": {"enum": [n * 1e-300 for n in range(5000)]},
    "merging": shared("anyOf", 100, lambda n, a: {"anyOf": [a, {"const": "x"}]}, WORDS),
    "labelling": shared("oneOf", 10, lambda n, a: a, WORDS),
    "pairing": many("oneOf", 500, lambda n: {"type": "object"}),
    "conditions": many("allOf", 100, lambda n: {"items": {"minimum": n}}),
    "joining": many("allOf", 100, lambda n: {"$id": str(n), "minimum": 1}, **{"$id": "a/" * 9999}),
    "unquoting": {"$ref": "#/" + "%61" * 200_000},
    "dividing": {
        "allOf": [
            *({"multipleOf": 10**9 + n} for n in range(40)),
            *({"not": {"multipleOf": 10**10 + n}} for n in range(40)),
        ]
    },
    "indexing": {"$ref": "#a", "$anchor": "b", "x": [0] * 100_000},
    "warnings": {"$ref": "#/" + "k" * 20_000, "k" * 20_000: many("allOf", 99, lambda n: n)},
}


@pytest.mark.parametrize("name", LABOURS)
def test_each_kind_of_work_counts(name, limits):
    limits(expansion=20_000)
    with pytest.raises(GrammarError, match="limit expansion"):
        Grammar.from_json_schema(LABOURS[name], strict=False)


def test_a_refused_pattern_is_read_once_the_limit_is_raised(limits):
    schema = {"pattern": "^(?:(?!a[ab]{5})[ab])*$"}
    before = limits(expansion=200)
    with pytest.raises(GrammarError, match=r"#/pattern: .*limit expansion"):
        Grammar.from_json_schema(schema)
    limits(**before)
    assert Grammar.from_json_schema(schema).accepts('"bbab"')


def test_forty_choices_of_required_keys():
    grammar = Grammar.from_json_schema(
        forty(lambda k: {"required": [f"{k}a"]}, lambda k: {"required": [f"{k}b"]})
    )
    keys = [f"k{n}{'ab'[n % 2]}" for n in range(40)]
    assert grammar.accepts(dumps(dict.fromkeys(keys)))
    assert not grammar.accepts(dumps(dict.fromkeys(keys[:20] + keys[21:])))


def test_sixty_definitions_that_each_double_the_last():
    grammar = Grammar.from_json_schema(chain(60, lambda ref: {"allOf": [ref, dict(ref)]}))
    assert grammar.accepts("1") and not grammar.accepts("[]")


def test_a_long_chain_of_nested_definitions():
    grammar = Grammar.from_json_schema(chain(2000, lambda ref: {"type": "array", "items": ref}))
    assert grammar.accepts("[" * 2000 + "1" + "]" * 2000) and not grammar.accepts("[[1]]")


def test_a_dict_that_holds_itself():
    schema = {"type": "array"}
    schema["items"] = schema
    grammar = Grammar.from_json_schema(schema)
    assert grammar.accepts("[[],[[]]]") and not grammar.accepts("[[1]]")


def test_ten_thousand_optional_keys():
    properties = {f"k{n}": {"type": "integer"} for n in range(10_000)}
    grammar = Grammar.from_json_schema({"properties": properties, "additionalProperties": False})
    assert grammar.accepts('{"k7":1,"k9999":2}') and not grammar.accepts('{"k8":1,"k7":2}')


def test_a_one_of_with_hundreds_of_tags():
    def branch(n):
        return {"type": "object", "properties": {"t": {"const": n % 499}}, "required": ["t"]}

    grammar = Grammar.from_json_schema({"oneOf": list(map(branch, range(500)))})
    assert grammar.accepts('{"t":498}') and not grammar.accepts('{"t":0}')


def test_many_conditions_on_one_optional_tag():
    def condition(n):
        return {
            "if": {"properties": {"t": {"const": n}}},
            "then": {"properties": {"x": {"const": n}}},
        }

    schema = {"properties": {"t": {}, "x": {}}, "allOf": list(map(condition, range(50)))}
    grammar = Grammar.from_json_schema(schema)
    assert grammar.accepts('{"t":7,"x":7}') and grammar.accepts('{"t":70,"x":7}')
    assert not grammar.accepts('{"t":7,"x":8}') and not grammar.accepts('{"x":8}')


def test_many_patterns_for_keys():
    patterns = {f"^k{n}_": {"const": n} for n in range(40)}
    grammar = Grammar.from_json_schema({"patternProperties": patterns})
    assert grammar.accepts('{"k39_a":39,"z":0}') and not grammar.accepts('{"k39_a":3}')
