"""Grammars in requests to an engine's server. tests/engines runs them through vLLM."""

import json
import random
from contextlib import suppress

import numpy as np
import pytest
from helpers import BYTES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._masks.bitmasks import unpack, word_count
from transformers_cfg.adapters.vllm._request_masks import RequestMasks
from transformers_cfg.adapters.vllm._requests import _GRAMMARS_KEPT, grammar_args, read_request

EVERY_KIND_OF_NODE = (
    Grammar.from_gbnf('root ::= "(" root{0,2} ")" | [^a-y] | <[1-3]> | !<[0-200]>')
    | (Grammar.from_regex("[a-c]+") & Grammar.from_regex(".{2}")) - "ab"
    | Grammar.from_choices(["yes", "no"]) + Grammar.span("text")
    | Grammar.tagged("it", ["x"])
    | Grammar.from_json_schema(
        {
            "type": "object",
            "properties": {"a": {"const": 1}, "b": {"const": None}},
            "additionalProperties": False,
            "dependentRequired": {"a": ["b"]},
        },
        whitespace="compact",
    )
)


@pytest.mark.parametrize(
    ("arguments", "sentence"),
    [
        ({"grammar_gbnf": 'root ::= "a"+', "other": 1}, "aa"),
        ({"grammar_gbnf": 'top ::= "a"', "grammar_start": "top"}, "a"),
        ({"grammar_lark": 'start: "a" "b"'}, "ab"),
        ({"grammar_regex": "[0-9]{2}"}, "12"),
        ({"grammar_choices": ["yes", "no"]}, "no"),
        ({"grammar_builtin": "json"}, '{"a": 1}'),
        ({"grammar_json_schema": '{"type": "array"}', "grammar_whitespace": "compact"}, "[1,2]"),
        ({"grammar_json_schema": '{"const": [1]}', "grammar_key_order": "required"}, "[1]"),
        ({"grammar_json_schema": {"type": "integer"}}, "7"),
    ],
    ids=str,
)
def test_each_format(arguments, sentence):
    grammar, plans = read_request(arguments)
    assert (grammar.accepts(sentence), grammar.accepts("[1, 2]x"), plans) == (True, False, True)
    assert read_request({**arguments, "grammar_budget": 0}) == (grammar, False)


def test_other_requests_are_left_alone():
    assert read_request(None) == read_request({"grammars_of": 1}) == (None, False)


def test_the_cache_is_bounded():
    first = read_request({"grammar_regex": "first"})
    for number in range(_GRAMMARS_KEPT):
        read_request({"grammar_regex": str(number)})
    assert read_request({"grammar_regex": "first"}) != first


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"grammar_gbnf": "root ::= nope"}, "grammar_gbnf: <grammar>:1:10"),
        ({"grammar": "json"}, "exactly one of"),
        ({"grammar_file": "a.gbnf"}, "exactly one of"),
        ({"grammar_regex": "a", "grammar_gbnf": "a"}, "exactly one of"),
        ({"grammar_budget": 1}, "exactly one of"),
        ({"grammar_gbnf": "a", "grammar_strat": "a"}, "did you mean 'grammar_start'"),
        ({"grammar_gbnf": "a", "grammar_start": 1}, "must be a string"),
        ({"grammar_regex": 7}, "must be a string"),
        ({"grammar_regex": "a", "grammar_budget": "no"}, "0 or 1"),
        ({"grammar_choices": "yes"}, "a list of strings"),
        ({"grammar_choices": [1]}, "grammar_choices"),
        ({"grammar_gbnf": EVERY_KIND_OF_NODE}, "grammar_args"),
        ({"grammar_builtin": "../grammars/json"}, "no built-in grammar"),
        ({"grammar_json_schema": "{}", "grammar_whitespace": "lots"}, "whitespace"),
    ],
    ids=str,
)
def test_bad_arguments(arguments, message):
    with pytest.raises(GrammarError, match=message):
        read_request(arguments)


def test_no_format_reads_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.lark").write_text('WORD: "a"')
    (tmp_path / "mine.json").write_text("{}")
    for arguments in [
        {"grammar_lark": "%import .mine.WORD\nstart: WORD"},
        {"grammar_lark": "%import mine.WORD\nstart: WORD"},
        {"grammar_json_schema": "mine.json"},
        {"grammar_json_schema": {"$ref": (tmp_path / "mine.json").as_uri()}},
    ]:
        with pytest.raises(GrammarError):
            read_request(arguments)


def test_a_packed_grammar_has_the_same_masks():
    copy, _ = read_request(json.loads(json.dumps(grammar_args(EVERY_KIND_OF_NODE))))
    rng = random.Random(0)
    for _ in range(200):
        ours, theirs = Matcher(EVERY_KIND_OF_NODE, BYTES), Matcher(copy, BYTES)
        for _ in range(12):
            allowed = ours.allowed_tokens()
            assert theirs.allowed_tokens() == allowed
            token = rng.choice([t for t in allowed if chr(max(t - 1, 0)) in "(abyni<"] or allowed)
            assert ours.advance(token)
            assert theirs.advance(token)


def test_a_deep_grammar_and_a_named_token_are_packed():
    deep = Grammar.token("<x>")
    for _ in range(3000):
        deep = deep.optional() + ""
    copy, _ = read_request(grammar_args(deep))
    vocabulary = Vocabulary([None, None, b"a"], 0, special_tokens={"<x>": 1})
    assert Matcher(copy, vocabulary).allowed_tokens() == [0, 1]


def container(slots, *others, mark="|"):
    flags = [True, False, False, "", False, ""]
    return [["Unordered", 1, 1, 1, slots, 0, None, 0, *flags], ["Text", mark], *others]


def test_a_packed_container_may_hold_a_token():
    nodes = container([[[["a", 2, []]], None, True, 0, []]], ["Tokens", [[1, 2]], False])
    grammar, _ = read_request({"grammar_packed": json.dumps(nodes)})
    matcher = Matcher(grammar, Vocabulary([None, None, b"|a", b"|"], 0))
    assert all(map(matcher.advance, [2, 1, 3, 0]))


@pytest.mark.parametrize(
    "nodes",
    [
        [],
        {"Text": "a"},
        [["Source", "a", "b"]],
        [["Text", 1]],
        [["Sequence", [0]]],
        [["Rule", "r", 1], ["Choice", [0, 2]], ["Sequence", [1]]],
        [["Text"]],
        [["Sequence", [-1]], ["Text", "a"]],
        [["Repeat", 1, 3, 2], ["Text", "a"]],
        [["Tagged", "a", [["", ""]]]],
        [["Block", 1, 10**6], ["Text", "a"]],
        [["Document", 1, " ", 10**6], ["Indentation"]],
        [["Document", 1, "x", 0], ["Indentation"]],
        [["Rule", "r", 1], ["Document", 0, " ", 0]],
        [["Rule", "r", 1], ["Difference", 2, 0], ["Text", "a"]],
        [["Intersection", 1, 1], ["Tokens", [[1, 2]], False]],
        container([[[["", 1, []]], 2, False, 0, []]], ["Tokens", [[1, 2]], False]),
        container([[[["a", 1, [0]]], None, False, 0, []]]),  # there is no clause 0
        container([[[["a", 1, []]], None, False, order, []] for order in (2, 1)]),
        container([[[["", 1, []]], 1, True, 0, []]]),  # an open slot cannot be required
        container([], mark=""),
    ],
    ids=str,
)
def test_a_packed_grammar_is_checked(nodes):
    with pytest.raises(GrammarError, match="not a packed grammar"):
        read_request({"grammar_packed": json.dumps(nodes)})


@pytest.mark.parametrize(
    "nodes",
    [
        [*(["Repeat", n + 1, 0, 1] for n in range(2000)), ["Text", "a"]],
        [["Sequence", [1] * 10_000], ["Text", "a"]],
        [["Characters", [[1, 1]] * 3000]],
        [["Tokens", [[1, 2]] * 3000, False]],
        [["Strings", ["a"] * 20_000]],
        [["Span", "a" * 40_000]],
        [["Tagged", "a", [["<", ">"]] * 3000]],
    ],
    ids=lambda nodes: nodes[0][0],
)
def test_a_packed_grammar_counts_against_the_limit(limits, nodes):
    arguments = {"grammar_packed": json.dumps(nodes)}
    before = limits(expansion=1000)
    with pytest.raises(GrammarError, match=r"grammar_packed: .* too large .*limit expansion"):
        read_request(arguments)
    limits(**before)
    assert read_request(arguments)[0]


def test_large_real_grammars_are_unpacked_with_the_default_limits():
    words = [f"w{number}" for number in range(490_000)]
    alternatives = "root ::= " + "|".join(f'"{word}"' for word in words[:60_000])
    for grammar in (Grammar.from_choices(words), Grammar.from_gbnf(alternatives)):
        assert read_request(grammar_args(grammar))[0].accepts("w59999")


def test_a_damaged_packed_grammar_is_refused_or_works():
    rng, worked = random.Random(0), 0
    packed = grammar_args(EVERY_KIND_OF_NODE)["grammar_packed"]
    for _ in range(1500):
        nodes = json.loads(packed)
        node, number = rng.choice(nodes), rng.randrange(len(nodes))
        junk = [number, [number, 0], [], "", None, 2**70, [[9, 2**70]], [["a", "a"]], "\ud800"]
        node[rng.randrange(len(node))] = rng.choice([*junk, *rng.choice(nodes)])
        with suppress(GrammarError):
            matcher = Matcher(read_request({"grammar_packed": json.dumps(nodes)})[0], BYTES)
            assert all(matcher.advance(rng.choice(matcher.allowed_tokens())) for _ in range(5))
            worked += 1
    assert 100 < worked < 1400


def allowed_text(request, drafts=b""):
    """For each row, its allowed bytes, with "$" for the end token."""
    masks = np.empty((1 + len(drafts), word_count(len(BYTES))), np.int32)
    request.fill(masks, [byte + 1 for byte in drafts])
    return ["".join(chr(t - 1) if t else "$" for t in np.flatnonzero(unpack(m))) for m in masks]


def test_drafts_leave_no_trace_and_a_shorter_output_starts_again():
    request = RequestMasks({"grammar_regex": "ab[cd]e"}, BYTES, 9)
    request.read([ord("a") + 1])
    assert allowed_text(request, b"bxe") == ["b", "cd", "$", "$"]
    assert (request.resume_at(1), allowed_text(request)) == (1, ["b"])
    assert (request.resume_at(0), allowed_text(request)) == (0, ["a"])


def test_a_workers_fault_ends_the_request_and_is_logged(caplog):
    assert allowed_text(RequestMasks({"grammar_gbnf": "root ::= <nope>"}, BYTES, 9)) == ["$"]
    assert "is not one token" in caplog.text


def test_a_context_that_holds_no_sentence_leaves_the_grammar_in_force():
    assert allowed_text(RequestMasks({"grammar_regex": "abc"}, BYTES, 2)) == ["a"]
