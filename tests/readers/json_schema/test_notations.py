"""The whole schema holds in each notation of tool arguments, and the text is read back."""

import pickle
from collections import Counter

import pytest
from helpers import masks_accept
from notations import FAMILIES, VOCABULARY, Family, check, comes_back, families
from pydantic import FilePath
from schema_oracle import validator_for

from transformers_cfg import GrammarError, Matcher, Vocabulary
from transformers_cfg._readers.json_schema import notation as n
from transformers_cfg._readers.json_schema import read_value_types

STRING, INTEGER = {"type": "string"}, {"type": "integer"}
UNTYPED_TAGS = ["qwen", "cdata", "glm", "glm-tokens", "nested", "nested-tokens"]
NESTED = ["nested", "nested-tokens"]


def one_argument(schema):
    return {"properties": {"v": schema}, "required": ["v"]}


def set_of(items, **keywords):
    return {"type": "array", "items": items, "uniqueItems": True, **keywords}


def assert_values(family, schema, right, wrong):
    schema = one_argument(schema)
    grammar = family.grammar(schema)
    assert [v for v in right if not comes_back(family, grammar, schema, {"v": v})] == []
    assert [v for v in wrong if family.accepts(grammar, family.write({"v": v}))] == []


@families()
def test_random_schemas_agree_with_a_validator(family):
    first = 1000 * list(FAMILIES.values()).index(family)
    seen = sum((check(family, seed) for seed in range(first, first + 24)), Counter())
    assert min(seen["valid"], seen["invalid"], seen["walks"]) > 30


@families()
def test_each_kind_of_keyword_holds(family):
    point = {"type": "object", "properties": {"x": INTEGER}, "required": ["x"]}
    for schema, right, wrong in [
        (STRING, ["", " a\n\n", "7", "None", 'it\'s "x" \\ <b> 🦊\0', "[1]"], []),
        ({"enum": ["a b", "it's", "é\n"]}, ["a b", "it's", "é\n"], ["a", "a b ", ""]),
        (STRING | {"minLength": 2, "maxLength": 3}, ["a\n", "🦊🦊🦊"], ["a", "abc\n"]),
        (STRING | {"pattern": "b'", "maxLength": 4}, ["ab'c"], ["abc", "ab'cd"]),
        (STRING | {"format": "date"}, ["2028-02-29"], ["2031-02-29"]),
        (INTEGER | {"minimum": 3, "multipleOf": 3}, [3, 12], [0, 4, 3.5, "x"]),
        ({"type": ["boolean", "null"]}, [True, False, None], [0, "x"]),
        (
            {"type": "array", "items": point, "maxItems": 1},
            [[], [{"x": 1}]],
            [[{}], [{"x": 1}] * 2],
        ),
        (set_of({"enum": ["a", "ab"]}), [[], ["ab", "a"]], [["a", "a"], ["b"]]),
        (
            set_of(STRING, minItems=2),
            [["", "a"], ["ab", "a", "b c", "é"]],
            [["a"], ["a", "b", "a"]],
        ),
        (set_of(INTEGER), [[], [1, 10, -1, 0]], [[1, 2, 1]]),
    ]:
        assert_values(family, schema, right, wrong)


@families()
def test_keys_come_once_in_any_order(family):
    schema = {"properties": {"a": STRING, "ab": INTEGER, "c-d": STRING}, "required": ["ab"]}
    grammar = family.grammar(schema)
    assert comes_back(family, grammar, schema, {"c-d": "", "ab": 1, "a": "x"})
    for wrong in ({}, {"a": "x"}, {"ab": 1, "b": "x"}):
        assert not family.accepts(grammar, family.write(wrong))
    twice = family.write({"ab": 1, "a": "x", "c-d": "y"}).replace("c-d", "a")
    assert not family.accepts(grammar, twice)
    declared = family.grammar(schema, key_order="declared")
    assert family.accepts(declared, family.write({"a": "x", "ab": 1}))
    assert not family.accepts(declared, family.write({"ab": 1, "a": "x"}))
    assert comes_back(family, family.grammar({"properties": {}}), {}, {})


@families()
@pytest.mark.parametrize("is_inner", [False, True])
def test_undeclared_keys_differ(family, is_inner):
    schema = {"type": "object", "properties": {"k": STRING}, "additionalProperties": INTEGER}
    right = {"name": 1, "k": "x", "names": 2, "nam": 3, "é": 4, "other": 5}
    if is_inner:
        schema, right = one_argument(schema), {"v": right}
    grammar = family.grammar(schema)
    assert comes_back(family, grammar, schema, right)
    for key in ("name", "nam", "é", "k"):
        assert not family.accepts(grammar, family.write(right).replace("other", key))


@families()
def test_an_object_may_be_free_form(family):
    right = [{}, {"item": 1}, {"a b": {"x-y": [1.5, None, " a "]}, "é": "", "t": True}]
    assert_values(family, {"type": "object"}, right, ["x", 1])


@families(["json", "gemma"])
def test_options_that_overlap_do_not_multiply_the_states(family):
    """Each member may count as the one that is not a string, or not. Both states must merge."""
    schema = {"not": {"additionalProperties": STRING}}
    arguments = {f"key{number}": 1 for number in range(40)}
    assert comes_back(family, family.grammar(schema), schema, arguments)


@pytest.mark.parametrize(
    ("name", "items", "text"),
    [
        ("keywords-either", {}, """(v=['a', "a"])"""),
        ("keywords-either", {}, r"""(v=['\x61\'', "\u0061'"])"""),
        ("keywords-either", {}, r"""(v=['\U0001f98a', "\ud83e\udd8a"])"""),
        ("keywords-either", {}, "(v=[[True], [true]])"),
        ("keywords-either", {}, """(v=[{'a': '"]', 'b': None}, {"b": null, "a": "\\"]"}])"""),
        ("gemma", {"type": ["number", "null"]}, "{v:[null,None]}"),
        ("gemma", {"type": "number"}, "{v:[1,1.0]}"),
        ("nested", INTEGER, "<v><item>0</item><item>-0</item></v>"),
    ],
)
def test_another_spelling_of_an_item_is_a_repeat(name, items, text):
    family = FAMILIES[name]
    assert family.accepts(family.grammar(one_argument({"items": items, "type": "array"})), text)
    assert not family.accepts(family.grammar(one_argument(set_of(items))), text)


@families(["gemma", "nested"])
def test_items_that_cannot_be_compared_are_refused(family):
    schema = one_argument(set_of({"type": "array", "items": STRING}))
    with pytest.raises(GrammarError, match=r"#/properties/v/uniqueItems: in this model's notation"):
        family.grammar(schema)
    with pytest.warns(UserWarning, match="not enforced"):
        assert comes_back(family, family.grammar(schema, strict=False), schema, {"v": [["a"]] * 2})


@families(UNTYPED_TAGS)
def test_a_string_that_looks_like_another_allowed_type_is_left_out(family):
    union = {"anyOf": [STRING, INTEGER | {"minimum": 10}]}
    assert_values(family, union, [12, "x", "5.5", "05", "5 ", "-", "true", "[1]"], [5, "5", "-0"])
    assert_values(family, {"type": ["string", "null"]}, [None, "nul", "Nonesuch", "5"], [])
    union = {"anyOf": [STRING, {"type": "array", "items": INTEGER, "minItems": 2}]}
    assert_values(family, union, [[1, 2], "[WIP] a", "{}"], [[1], ["a", "b"]])


@families(["glm", "qwen"])
def test_the_types_of_other_branches_count(family):
    """The reader cannot know the branch yet, so it would take 5 for a number in both."""
    branches = [
        {"properties": {"k": {"const": "a"}}, "additionalProperties": STRING},
        {"properties": {"k": {"const": "b"}, "v": INTEGER}, "additionalProperties": False},
    ]
    schema = {"anyOf": branches, "required": ["k"]}
    grammar = family.grammar(schema)
    assert comes_back(family, grammar, schema, {"v": 5, "k": "b"})
    assert comes_back(family, grammar, schema, {"v": "five", "k": "a"})
    assert not family.accepts(grammar, family.write({"v": 5, "k": "a"}))


@families(["glm", "nested"])
@pytest.mark.parametrize("keyword", ["anyOf", "oneOf"])
def test_a_branch_that_never_writes_a_key_does_not_count(family, keyword):
    keys = {"zip": STRING, "lines": {"type": "array", "items": STRING}}
    schema = {keyword: [{"properties": {k: v}, "required": [k]} for k, v in keys.items()]}
    grammar = family.grammar(schema, additional_properties=False)
    for arguments in ({"zip": "12345"}, {"zip": "true"}, {"lines": []}, {"lines": ["1"]}):
        text = family.write(arguments)
        assert family.accepts(grammar, text)
        assert family.read(text, schema, additional_properties=False) == arguments


@families(["deepseek", "kimi"])
def test_a_label_tells_a_string_from_a_number(family):
    assert_values(family, {"type": ["string", "integer"]}, [5, "5", "null"], [None, 5.5])
    assert_values(family, STRING, ["5"], [5])


@pytest.mark.parametrize(
    ("name", "marker"),
    [
        ("qwen", "</parameter>"),
        ("glm-tokens", "</arg_value>"),
        ("kimi", "<|close|>argument<|sep|>"),
        ("gemma", '<|"|>'),
        ("gemma-tokens", '<|"|>'),
        ("nested-tokens", "]<]m[>[</"),
    ],
)
def test_a_raw_string_may_hold_any_start_of_its_marker(name, marker):
    family = FAMILIES[name]
    starts = [marker[:length] for length in range(len(marker))]
    starts = [start for start in starts if not any(token in start for token in family.tokens)]
    right = [text for start in starts for text in (start, f"a\n{start}", f"{start}\n", start * 2)]
    for schema in (STRING, STRING | {"maxLength": 60}, {"enum": [*right, f"a{marker}b"]}):
        assert_values(family, schema, right, [f"a{marker}b"])


def test_a_marker_that_overlaps_itself_is_found_in_one_place():
    family = Family(n.Tags("<", ">", "##"), lambda arguments: f"<v>{arguments['v']}##")
    assert_values(family, STRING, ["#a", "a#b"], ["a#", "a##b"])


@families(["glm", "qwen"])
def test_a_marker_inside_a_quoted_string_does_not_end_the_value(family):
    marker = family.notation.after_value.strip()
    assert_values(family, {}, [[marker], {marker: 1}], ['["', '{"'])


def test_a_key_that_a_token_may_end_is_not_read_again_at_each_step(limits):
    grammar = FAMILIES["glm-tokens"].grammar({"minProperties": 1})
    matcher = Matcher(grammar, VOCABULARY)
    assert all(map(matcher.advance, [*matcher.allowed_tokens(), *b"kkk"]))
    limits(step_work=1000)
    assert all(map(matcher.advance, b"k" * 2000))


def test_a_special_token_cannot_be_spelled_out():
    family = FAMILIES["glm-tokens"]
    grammar, text = family.grammar(one_argument(STRING)), family.write({"v": "a"})
    assert family.accepts(grammar, text)
    for token in ("<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>"):
        assert not family._replace(tokens=family.tokens - {token}).accepts(grammar, text)


@families(["glm", "glm-tokens"])
def test_a_marker_may_be_an_added_token_that_is_not_special(family):
    pieces = ["<arg_key>", "</arg_key>", "<arg_value>", "</arg_value>", "a", "b", "c"]
    vocabulary = Vocabulary([*map(str.encode, pieces), None], len(pieces))
    grammar = family.grammar({"additionalProperties": STRING})

    def accepts(*keys):
        tokens = [token for key in keys for token in (0, *map(pieces.index, key), 1, 2, 3)]
        return masks_accept(grammar, vocabulary, tokens)

    assert accepts("ab", "ba", "abc", "cc") and not accepts("ab", "ba", "ab")


@families(["gemma-tokens", "kimi"])
def test_samples_show_tokens_and_keep_items_apart(family):
    schema = one_argument(set_of(STRING | {"pattern": "^[ab]*$"}, minItems=3))
    grammar, is_valid = family.grammar(schema), validator_for(schema)
    with pytest.warns(UserWarning, match="token reference"):
        samples = [grammar.sample(seed=seed) for seed in range(10)]
    assert all(is_valid(family.read(sample, schema)) for sample in samples)


def test_the_token_budget_counts_a_marker_as_one_token():
    family = FAMILIES["glm-tokens"]
    schema = {"properties": {"a": STRING, "b": INTEGER, "c": STRING}, "required": ["a", "b"]}
    grammar = pickle.loads(pickle.dumps(family.grammar(schema)))
    with pytest.raises(GrammarError):
        Matcher(grammar, VOCABULARY, max_new_tokens=10)
    matcher = Matcher(grammar, VOCABULARY, max_new_tokens=11)  # 8 markers, 2 keys and a digit
    assert matcher.advance(*matcher.allowed_tokens())
    assert matcher.allowed_tokens() == [*b"ab"]


@families(["qwen", "gemma", "python", "nested"])
def test_a_key_that_holds_a_delimiter_is_never_written(family):
    key = "a>b:c=d"
    schema = {"properties": {key: INTEGER, "v": INTEGER}}
    with pytest.warns(UserWarning, match="the key 'a>b:c=d' cannot be written"):
        assert not family.accepts(family.grammar(schema), family.write({key: 1}))
    with pytest.raises(GrammarError, match="the key 'a>b:c=d' cannot be written"):
        family.grammar(schema | {"required": [key]})


@families(but=NESTED)
def test_a_declared_key_may_hold_all_but_what_ends_it(family):
    arguments = dict.fromkeys(["a b", "a,b", "f(x)", "{x}", "/path", "$top", "a"], 1)
    schema = {"properties": dict.fromkeys(arguments, INTEGER), "required": [*arguments]}
    schema["additionalProperties"] = STRING
    assert comes_back(family, family.grammar(schema), schema, arguments | {"b": "x"})


def test_the_pieces_of_keyword_arguments_may_have_blanks():
    notation = n.Keywords(opening=" ( ", after_key=" = ", separator=" ; ", closing=" )")
    family = Family(notation, lambda arguments: " ( a = {a} ; b = {b} )".format(**arguments))
    assert comes_back(family, family.grammar({}), {}, {"a": 1, "b": 2})


@families(NESTED)
def test_nested_tags_follow_a_recursive_schema(family):
    children = {"type": "array", "items": {"$ref": "#"}}
    schema = {"type": "object", "properties": {"item": STRING, "children": children}}
    tree = {"item": "7", "children": [{}, {"children": [{"item": ""}]}, {"children": []}]}
    assert comes_back(family, family.grammar(schema), schema, tree)


def test_keyword_arguments_may_have_raw_strings():
    notation = n.Keywords(quotes=(n.Quote("'", "'"),))
    family = Family(notation, lambda arguments: f"(v='{arguments['v']}')")
    assert_values(family, STRING, ["a\\n\n", "\\"], ["it's"])


@pytest.mark.parametrize(
    "make",
    [
        lambda: n.Tags("", ">", "</>"),
        lambda: n.Tags("<", ">", "</>", after_key_by_type=(("number", ">#"),)),
        lambda: n.Tags("<", ">", "</>", after_key_by_type=(("number", " n>"),)),
        lambda: n.Tags("<", ">", "END"),
        lambda: n.Keywords(opening=""),
        lambda: n.Keywords(separator="."),
        lambda: n.NestedTags("<", ">", "<", "/>"),
        lambda: n.Keywords(quotes=(n.Quote("'", "'"), *n.PYTHON.quotes)),
        lambda: n.NestedTags("<", ">", "</", ""),
        lambda: n.Literals((n.Quote("`", "`"),)),
        lambda: n.Quote("`", "`", "python"),
        lambda: n.Words(true=("yes",)),
    ],
)
def test_a_notation_must_be_readable(make):
    with pytest.raises(ValueError, match="cannot be read back"):
        make()


@pytest.mark.filterwarnings("ignore:these constraints are not enforced")
def test_arguments_are_read_back_when_a_constraint_was_left_out():
    def head(path: FilePath, lines: int):
        """Shows the start of a file."""

    types = read_value_types(head)
    assert (types.under("path").names, types.under("lines").names) == ({"string"}, {"integer"})
