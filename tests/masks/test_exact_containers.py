"""Keys in any order and unique items, beside plain sets of sentences that jsonschema validates."""

import json
import random
from functools import cache
from itertools import permutations, product

import pytest
from jsonschema import Draft202012Validator

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._masks.matcher import alternatives
from transformers_cfg._readers.json_schema.emit import sets

NEVER = float("inf")
BIT = {"enum": [0, 1], "type": "integer"}
WORDS = ["", "x", "y", "xx"]
WORD = {"type": "string", "pattern": "^(|x|y|xx)$"}


def dumps(value):
    return json.dumps(value, separators=(",", ":"))


def objects(keys, values):
    for size in range(len(keys) + 1):
        for chosen, items in product(permutations(keys, size), product(values, repeat=size)):
            yield dict(zip(chosen, items, strict=True))


def is_in_order(value, schema, key_order):
    declared, keys = list(schema["properties"]), list(value)
    if key_order == "declared":
        ranks = [declared.index(key) if key in declared else len(declared) for key in keys]
    else:
        fixed = set(declared) & set(schema["required"]) if key_order == "required" else ()
        ranks = [declared.index(key) for key in keys if key in fixed]
    return ranks == sorted(ranks)


def random_object(rng):
    names = rng.sample(["a", "ab", "b"], rng.randint(0, 3))
    others = rng.sample(WORDS, min(rng.randint(0, 3), 4 - len(names)))
    schema = {
        "type": "object",
        "properties": dict.fromkeys(names, BIT),
        "required": [name for name in names if rng.random() < 0.4],
        "patternProperties": {f"^({'|'.join(others)})$": BIT} if others else {},
        "additionalProperties": False,
    }
    key_order, keys = rng.choice(["declared", "required", "any"]), names or ["a"]
    conditions = [{"minProperties": rng.randint(1, 4)}, {"maxProperties": rng.randint(0, 3)}]
    if key_order != "required":  # these can make more keys required
        conditions += [
            {"dependentRequired": {rng.choice(keys): [rng.choice(keys)]}},
            {"anyOf": [{"required": [rng.choice(keys)]} for _ in range(2)]},
            {"not": {"additionalProperties": {"const": 0}}},
            {"not": {"patternProperties": {"": {"const": 1}}}},
        ]
    schema["allOf"] = [{}, *rng.sample(conditions, rng.randint(0, 2))]
    values = objects(names + others, [0, 1])
    return schema, key_order, [v for v in values if is_in_order(v, schema, key_order)]


def random_set(rng):
    pair = {"properties": {"a": BIT, "b": {"const": "x"}}, "additionalProperties": False}
    pairs = [v for v in objects("ab", [0, 1, "x"]) if Draft202012Validator(pair).is_valid(v)]
    letters = {"propertyNames": {"pattern": "^[xy]$"}, "additionalProperties": {"const": "x"}}
    words = {"type": "array", "items": {"enum": ["x", "y"]}, "maxItems": 2}
    lists = [list(items) for size in range(3) for items in product("xy", repeat=size)]
    both = {"properties": dict.fromkeys("ab", BIT), "required": ["a", "b"], "maxProperties": 2}
    item, values = rng.choice(
        [
            ({"type": "object", **both}, [v for v in objects("ab", [0, 1]) if len(v) == 2]),
            (WORD, WORDS),
            ({"enum": ["x", "xx", None, True, ["x"]]}, ["x", "xx", None, True, ["x"]]),
            ({"type": "integer", "minimum": 8, "maximum": 11}, [8, 9, 10, 11]),
            ({"anyOf": [WORD, {"enum": [1, 10], "type": "integer"}]}, [*WORDS, 1, 10]),
            ({"type": "object", **pair}, pairs),
            ({"type": "object", **letters}, list(objects("xy", "x"))),
            (words, lists),
            ({**words, "uniqueItems": True}, lists),
        ]
    )
    most = rng.randint(2, 4 if len(values) < 6 else 3)
    schema = {"type": "array", "items": item, "uniqueItems": True, "maxItems": most}
    schema["minItems"] = rng.randint(0, most)
    if rng.random() < 0.3:
        schema["allOf"] = [{"contains": {"enum": rng.sample(values, 2)}} for _ in range(2)]
    arrays = [list(items) for size in range(most + 1) for items in product(values, repeat=size)]
    if rng.random() < 0.2:  # the same text may also be read as a list that can have repeats
        schema = {"anyOf": [schema, {"type": "array", "items": item, "maxItems": 2}]}
    return schema, "any", arrays


@cache
def case(seed):
    """A schema, its order of keys, all tokens, and the fewest tokens that complete each text."""
    rng = random.Random(seed)
    schema, key_order, values = (random_object if seed % 2 else random_set)(rng)
    is_valid = Draft202012Validator(schema).is_valid
    sentences = sorted({dumps(value).encode() for value in values if is_valid(value)})
    # With no backslash among the tokens, each string has one spelling.
    tokens = {bytes([byte]) for byte in b'[]{}",:0189abxynultre'}
    for text in (dumps(value).encode() for value in rng.choices(values, k=40)):
        start = rng.randrange(len(text))
        tokens.add(text[start : start + rng.choice([2, 3, 4, 6, 9, 14])])
    if seed % 5 == 0:  # some texts then need a longer token, and others cannot be written
        tokens.remove(rng.choice([b",", b"x", b":", b"1"]))
    whole = set(sentences)
    prefixes = {text[:end] for text in sentences for end in range(len(text) + 1)}

    @cache
    def fewest(text):
        if text in whole or text not in prefixes:
            return 0 if text in whole else NEVER
        return 1 + min(fewest(text + token) for token in tokens)

    return schema, key_order, [None, *sorted(tokens)], fewest


@pytest.fixture
def cases(monkeypatch):
    def each(seeds):
        for seed in seeds:
            schema, key_order, tokens, fewest = case(seed)
            # A long enum is compared as free strings are.
            monkeypatch.setattr(sets, "_MAX_LISTED", 0 if seed % 4 else 1000)
            try:
                grammar = Grammar.from_json_schema(
                    schema, whitespace="compact", key_order=key_order
                )
                vocabulary = Vocabulary(tokens, 0)
                Matcher(grammar, vocabulary)
            except GrammarError:
                assert fewest(b"") == NEVER or seed % 5 == 0, (seed, schema)
            else:
                yield seed, grammar, vocabulary, tokens, fewest

    return each


def that_fit(text, tokens, fewest, left):
    rest = [t for t, token in enumerate(tokens) if token and fewest(text + token) < left]
    return [0] * (fewest(text) == 0) + rest


SEEDS = range(150)


def test_masks_equal_the_sets_of_sentences(tuning, cases):
    steps = 0
    for seed, grammar, vocabulary, tokens, fewest in cases(SEEDS):
        rng = random.Random(seed)
        for _ in range(8):
            matcher, text = Matcher(grammar, vocabulary), b""
            while True:
                allowed, exact = matcher.allowed_tokens(), that_fit(text, tokens, fewest, NEVER)
                assert allowed and set(allowed) <= set(exact), (seed, text)
                # Without some single byte, only the shortest of the keys to come are tried.
                assert allowed == exact or seed % 5 == 0, (seed, text)
                assert [t for t in range(len(tokens)) if matcher.fork().advance(t)] == allowed
                if allowed == [0]:
                    break
                token = rng.choice(allowed)
                matcher.advance(token)
                text += tokens[token]
                steps += 1
            assert grammar.accepts(text.decode())
    assert steps > 4000


def test_a_budget_never_strands_a_container(tuning, cases):
    walks = 0
    for seed, grammar, vocabulary, tokens, fewest in cases(SEEDS):
        rng = random.Random(seed)
        for slack in (0, 1, 3, 6):
            budget = fewest(b"") + slack
            try:
                matcher = Matcher(grammar, vocabulary, max_new_tokens=budget)
            except GrammarError:
                continue
            text, walks = b"", walks + 1
            for left in range(budget, -1, -1):
                allowed = matcher.allowed_tokens()
                assert allowed and set(allowed) <= set(that_fit(text, tokens, fewest, left)), seed
                assert [t for t in range(len(tokens)) if matcher.fork().advance(t)] == allowed
                if allowed == [0]:
                    break
                token = rng.choice(allowed)
                matcher.advance(token)
                text += tokens[token]
            assert fewest(text) == 0, (seed, text)
    assert walks > 300


def test_forced_text_is_all_that_the_sentences_share(cases):
    for seed, grammar, _, _, fewest in cases(seed for seed in SEEDS if seed % 5):
        rng, singles = random.Random(seed), sorted(b'[]{}",:0189abxynultre')
        vocabulary = Vocabulary([None, *(bytes([byte]) for byte in singles)], 0)
        matcher, text = Matcher(grammar, vocabulary), b""
        while fewest(text):
            forced = matcher.forced_text()
            ways = [[b for b in singles if fewest(text + forced[:n] + bytes([b])) < NEVER]
                    for n in range(len(forced) + 1)]  # fmt: skip
            assert ways[:-1] == [[byte] for byte in forced] and len(ways[-1]) != 1, (seed, text)
            byte = rng.choice(ways[0])
            assert matcher.advance(1 + singles.index(byte))
            text += bytes([byte])


def test_alternatives_cover_each_sentence_and_lead_nowhere_else(cases):
    listed = 0
    for seed, grammar, _, _, fewest in cases(seed for seed in SEEDS if seed % 5):
        rng, singles = random.Random(seed), [bytes([b]) for b in b'[]{}",:0189abxynultre']
        matcher, text = Matcher(grammar, Vocabulary([None, *singles], 0)), b""
        found = []
        while fewest(text):
            found.append((text, alternatives(matcher, b"", 30)))
            byte = rng.choice([byte for byte in singles if fewest(text + byte) < NEVER])
            assert matcher.advance(1 + singles.index(byte))
            text += byte
        for before, texts in (each for each in found if each[1]):
            for rest, is_end in texts:
                assert fewest(before + rest) < (1 if is_end else NEVER), (seed, before, rest)
            assert sum(text.startswith(before + rest) for rest, _ in texts) == 1, (seed, before)
            listed += len(texts) > 1
    assert listed > 500
