"""The token budget keeps room for the required values that are still to come."""

import json
import random
from datetime import date
from decimal import Decimal
from typing import Literal

import pytest
from clerk import FACTS, INVOICE, LINES, LISTED, NOTED, NUMBER, STATUS, TEXT, Clerk, record
from helpers import BYTES
from hosts import load_tokenizer
from pydantic import create_model

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary, after_thinking
from transformers_cfg._masks.matcher import matcher_with_reserve

LAYOUTS = [{}, {"indent": 4}, {"separators": (",", ":")}]
ADDRESS = record(street=TEXT, zip={"type": "integer"})
LONG = "saint vincent and the grenadines"
VALUES = [
    (NUMBER, 1234.56),
    ({"type": "number", "minimum": 0, "maximum": 1}, 0.875),
    ({"type": "integer", "minimum": 0, "maximum": 100000}, 43127),
    ({"type": "boolean"}, False),
    ({"enum": ["a", "partially refunded after a dispute"]}, "partially refunded after a dispute"),
    ({"enum": [*map(str, range(99)), LONG]}, LONG),
    ({"type": ["null", "string"], "format": "date"}, "2024-03-15"),
    ({"type": "string", "format": "date-time"}, "2024-03-15T10:30:45+02:00"),
    ({"type": "string", "format": "uuid"}, "9b1deb4d-3b7d-4bad-9bdd-2b0d7b3dcb6d"),
    ({"type": "string", "maxLength": 40}, "Acme Trading Ltd"),
    ({"anyOf": [ADDRESS, {"type": "null"}]}, {"street": "12 High Street", "zip": 90210}),
]


def written(model, grammar, limit):
    """The text that the model writes greedily under the token budget."""
    matcher, row = matcher_with_reserve(grammar, model.vocabulary, limit), [0]
    while (token := max(matcher.allowed_tokens(), key=model.logits(row).__getitem__)) != model.end:
        assert matcher.advance(token)
        row.append(token)
    return b"".join(model.pieces[token] for token in row[1:]).decode()


@pytest.mark.parametrize("key_order", ["declared", "required", "any"])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_free_text_ends_in_time_at_every_limit(key_order, layout):
    model = Clerk(NOTED, **layout)
    grammar = Grammar.from_json_schema(INVOICE, key_order=key_order)
    limits = range(model.length(-1), model.length(0) + 16)
    texts = [written(model, grammar, limit) for limit in limits]
    assert all(json.loads(text) in NOTED for text in texts)
    assert set(texts[2:]) <= set(model.texts)  # so the layout is the model's too
    assert texts[-1] == model.texts[0]
    assert len(set(texts)) > 25


@pytest.mark.parametrize("whitespace", ["bounded", "compact", "any"])
def test_further_items_are_left_out(whitespace):
    model = Clerk(LISTED, separators=(",", ":"))
    schema = record(lines=LINES, total=NUMBER, status=STATUS)
    grammar = Grammar.from_json_schema(schema, whitespace=whitespace)
    texts = {written(model, grammar, limit) for limit in range(model.length(-1), 170, 3)}
    assert texts == set(model.texts)


def test_a_first_number_does_not_take_the_room_of_a_required_value():
    model = Clerk([{"lines": [1250] * count, **FACTS} for count in (2, 1, 0)])
    schema = record(lines={"type": "array", "items": NUMBER}, total=NUMBER, status=STATUS)
    grammar = Grammar.from_json_schema(schema)
    texts = {written(model, grammar, limit) for limit in range(model.length(-1), 60)}
    assert texts == set(model.texts)


@pytest.mark.parametrize("total", ["431.25", 431.25])
def test_a_decimal_may_take_either_spelling_at_every_limit(total):
    item = create_model("Item", total=(Decimal, ...), due=(date, ...))
    fields = {"notes": str, "item": item, "status": Literal["paid", "overdue"]}
    bill = create_model("Bill", **{name: (kind, ...) for name, kind in fields.items()})
    facts = {"item": {"total": total, "due": "2024-03-15"}, "status": "overdue"}
    model = Clerk([{"notes": each["notes"], **facts} for each in NOTED])
    grammar = Grammar.from_json_schema(bill)
    limits = range(model.length(-1), model.length(-1) + 40, 2)
    assert {written(model, grammar, limit) for limit in limits} <= set(model.texts)


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        ({"type": "object"}, {"a": "box"}),
        ({"type": "array"}, ["box"]),
        ({"type": "array", "items": record(notes=TEXT, item=TEXT)}, [{"notes": "a", "item": "b"}]),
    ],
)
def test_a_container_that_is_the_whole_answer_gets_its_first_member(schema, value):
    model, grammar = Clerk([value, type(value)()]), Grammar.from_json_schema(schema)
    texts = [written(model, grammar, limit) for limit in range(2, model.length(0) + 30)]
    assert set(texts) == set(model.texts)
    assert set(texts[model.length(0) + 4 :]) == {model.texts[0]}


def test_a_public_matcher_takes_every_text_that_fits():
    model, grammar = Clerk(NOTED), Grammar.from_json_schema(INVOICE)
    tokens = model.encode(model.texts[0])
    plain = Matcher(grammar, model.vocabulary, max_new_tokens=len(tokens))
    assert all(token in plain.allowed_tokens() and plain.advance(token) for token in tokens)
    reserving = matcher_with_reserve(grammar, model.vocabulary, len(tokens))
    assert not all(map(reserving.advance, tokens))


def test_an_optional_key_is_left_out():
    model = Clerk([{"price": 123456, **FACTS}, FACTS])
    schema = record("price", price=NUMBER, total=NUMBER, status=STATUS)
    grammar = Grammar.from_json_schema(schema)
    texts = {written(model, grammar, limit) for limit in range(model.length(-1), 60)}
    assert texts == set(model.texts)


def test_strings_share_a_limit_that_is_too_tight_for_both():
    lengths = range(30, -1, -1)
    model = Clerk([{"notes": "a" * a, "item": "b" * b} for a in lengths for b in lengths])
    grammar = Grammar.from_json_schema(record(notes=TEXT, item=TEXT))
    first, second = json.loads(written(model, grammar, model.length(-1) + 20)).values()
    assert min(len(first), len(second)) >= 8


@pytest.fixture(
    scope="module", params=["HuggingFaceTB/SmolLM2-135M-Instruct", "distilbert/distilgpt2"]
)
def tokenizer(request):
    return load_tokenizer(request.param)


def tokens_to_spare(grammar, tokenizer, head, tail):
    """Writes `head`, then words for as long as they are allowed, and then `tail`."""
    matcher = matcher_with_reserve(grammar, Vocabulary.from_tokenizer(tokenizer), 160)
    [word], head, tail = map(tokenizer.encode, [" money", head, tail])
    assert all(map(matcher.advance, head))
    words = sum(map(matcher.advance, [word] * 160))
    assert all(map(matcher.advance, tail))
    return 160 - len(head) - words - len(tail)


@pytest.mark.parametrize(("schema", "value"), VALUES)
def test_an_ordinary_value_has_room_in_a_real_vocabulary(tokenizer, schema, value):
    grammar = Grammar.from_json_schema(record(notes=TEXT, value=schema, status=STATUS))
    for layout in LAYOUTS:
        text = json.dumps({"notes": "@", "value": value, "status": "overdue"}, **layout)
        assert tokens_to_spare(grammar, tokenizer, *text.split("@")) < 45


def test_other_grammars_keep_room_too(tokenizer):
    grammar = Grammar.from_regex(r"[a-z ]+\. [0-9]+ (no|most certainly)")
    assert tokens_to_spare(grammar, tokenizer, "so", ". 43127 most certainly") < 10
    grammar = after_thinking(Grammar.from_json_schema(record(total=NUMBER, status=STATUS)))
    assert tokens_to_spare(grammar, tokenizer, "<think>so", f" </think>{json.dumps(FACTS)}") < 20


@pytest.mark.parametrize("is_open", [False, True])
def test_an_optional_number_does_not_take_the_room_of_a_required_one(tokenizer, is_open):
    schema = record("a", a=NUMBER, total=NUMBER) | {"additionalProperties": is_open}
    grammar = Grammar.from_json_schema(schema, key_order="any")
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    head, tail = map(tokenizer.encode, ['{"a": 12345.67', ', "total": 12345.67}'])
    matchers = (matcher_with_reserve(grammar, vocabulary, limit) for limit in range(8, 50))
    begun = [each for each in matchers if all(map(each.advance, head[:2]))]
    assert 5 < len(begun) < 40
    assert all(all(map(each.advance, head[2:] + tail)) for each in begun)


def test_a_last_text_may_use_all_tokens(tokenizer):
    grammar = Grammar.from_json_schema(record(total=NUMBER, notes=TEXT))
    assert tokens_to_spare(grammar, tokenizer, '{"total": 431, "notes": "so', '"}') == 0


def test_a_number_that_runs_on_ends_in_time():
    grammar = Grammar.from_json_schema(record(total=NUMBER, item=TEXT, status=STATUS))
    matcher = matcher_with_reserve(grammar, BYTES, 120)
    assert all(matcher.advance(byte + 1) for byte in b'{"total": 4.')
    assert 20 < sum(matcher.advance(ord("0") + 1) for _ in range(120)) < 60
    assert all(matcher.advance(byte + 1) for byte in b', "item": "a box", "status": "overdue"}')


@pytest.mark.drops_caches
def test_the_reserve_does_not_depend_on_the_caches(limits):
    model, grammar = (
        Clerk(LISTED),
        Grammar.from_json_schema(record(lines=LINES, total=NUMBER, status=STATUS)),
    )
    texts = [written(model, grammar, limit) for limit in (70, 100)]
    limits(cache_bytes=0)
    assert [written(model, grammar, limit) for limit in (70, 100)] == texts


@pytest.mark.parametrize("schema", [LINES, True, *(schema for schema, _ in VALUES)])
def test_masks_agree_with_advance_and_are_never_empty(schema):
    model, rng = Clerk([]), random.Random(0)
    schema = record("item", notes=TEXT, item=schema, lines=schema, status=STATUS)
    grammar = Grammar.from_json_schema(schema, key_order="any")
    for limit in 25, 50, 90:
        try:
            matcher = matcher_with_reserve(grammar, model.vocabulary, limit)
        except GrammarError:
            continue
        for _ in range(limit):
            allowed = matcher.allowed_tokens()
            assert allowed == [t for t in range(model.end + 1) if matcher.fork().advance(t)]
            matcher.advance(rng.choice(allowed))
        assert matcher.is_complete
