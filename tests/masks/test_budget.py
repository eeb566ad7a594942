"""With a budget of tokens, every text ends as a whole sentence."""

import json
import random
import re
import warnings

import numpy as np
import pytest
from helpers import BYTES, read_jsonl
from hypothesis import given, settings
from hypothesis import strategies as st
from jsonschema.validators import validator_for
from random_grammars import grammars, split_tokens

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg._masks.matcher import matcher_with_reserve, narrowed_lengths, without_budget


def least_budget(grammar, vocabulary):
    try:
        Matcher(grammar, vocabulary, max_new_tokens=0)
    except GrammarError as error:
        return int(re.search(r"at least (\d+)", str(error))[1])
    return 0


def random_text(grammar, vocabulary, budget, rng):
    """The tokens of a model that picks any allowed one, and ends only when it must."""
    matcher = Matcher(grammar, vocabulary, max_new_tokens=budget)
    mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)
    tokens = []
    while True:
        matcher.fill_bitmask(mask)
        allowed = np.unpackbits(mask.view(np.uint8), bitorder="little").view(bool)
        allowed[list(vocabulary.eos_token_ids)] = False
        if not allowed.any():
            break
        tokens.append(rng.choice(np.flatnonzero(allowed)))
        assert matcher.advance(tokens[-1])
    assert matcher.is_complete
    assert len(tokens) <= budget
    return tokens


@settings(max_examples=150)
@given(grammars(token_ids=[1, 2, 100, 260]), split_tokens(), st.integers(0, 99))
def test_masks_agree_with_advance_and_never_strand(tuning, grammar, token_bytes, seed):
    end = token_bytes[-1] if seed % 2 else None  # an end token with bytes is in the trie
    vocabulary, rng = Vocabulary([end, *token_bytes[1:]], 0), random.Random(seed)
    try:
        grammar = Grammar.from_gbnf(grammar[0])
        free = Matcher(grammar, vocabulary)
    except GrammarError:
        return
    budget = least_budget(grammar, vocabulary) + seed % 8
    tight = Matcher(grammar, vocabulary, max_new_tokens=budget)
    roomy = Matcher(grammar, vocabulary, max_new_tokens=10**6)
    for token in random_text(grammar, vocabulary, budget, rng)[:6]:
        assert roomy.allowed_tokens() == free.allowed_tokens()
        assert tight.allowed_tokens() == [
            t for t in free.allowed_tokens() if tight.fork().advance(t)
        ]
        assert all(matcher.advance(token) for matcher in (free, tight, roomy))


def test_tokens_are_counted_and_not_bytes(llama3):
    text = "The international organization announced a comprehensive investigation"
    assert least_budget(Grammar.from_choices([text]), llama3.vocabulary) == 7
    assert least_budget(Grammar.from_choices(["x1y2z", "international"]), llama3.vocabulary) == 1
    assert least_budget(Grammar.from_regex("[b-z]{40}"), llama3.vocabulary) <= 5
    assert least_budget(Grammar.from_regex(" {10000}"), llama3.vocabulary) < 100


def test_too_small_a_budget_says_what_is_needed():
    grammar = Grammar.from_gbnf('root ::= "abc" "d"*')
    with pytest.raises(GrammarError, match=r"fits in 2 tokens; raise max_new_tokens to at least 3"):
        Matcher(grammar, BYTES, max_new_tokens=2)
    with pytest.raises(ValueError, match="0 or more"):
        Matcher(grammar, BYTES, max_new_tokens=-1)
    assert least_budget(Grammar.from_gbnf('root ::= "a"{1000000000}'), BYTES) == 10**9


def test_a_rollback_gives_the_tokens_back():
    matcher = Matcher(Grammar.from_gbnf('root ::= "(" root? ")"'), BYTES, max_new_tokens=4)
    opening, closing = ord("(") + 1, ord(")") + 1
    assert [matcher.advance(opening) for _ in range(3)] == [True, True, False]
    assert (matcher.allowed_tokens(), narrowed_lengths(matcher)) == ([closing], [2])
    matcher.rollback(1)
    assert (matcher.allowed_tokens(), narrowed_lengths(matcher)) == ([opening, closing], [])


def test_a_shortest_sentence_that_the_tokens_cannot_spell():
    vocabulary = Vocabulary([None, b"a", b" b"], 0)
    assert least_budget(Grammar.from_gbnf('root ::= "aa " "b"?'), vocabulary) == 3


def test_a_thousand_random_generations_are_whole(corpus, llama3):
    rng = random.Random(0)

    def texts(grammar, extras):
        least = least_budget(grammar, llama3.vocabulary)
        for extra in extras:
            tokens = random_text(grammar, llama3.vocabulary, least + extra, rng)
            yield b"".join(llama3.token_bytes[token] for token in tokens).decode()

    count = 0
    for case in read_jsonl(corpus / "gbnf/sentences.jsonl"):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            grammar = Grammar.from_file(corpus / "gbnf" / case["file"])
        for text in texts(grammar, [0, 1, 2, 3, 5, 8, 20]):
            assert grammar.accepts(text), case["file"]
            count += 1
    for path in sorted(corpus.glob("maskbench/*.json")):
        schema = json.loads(path.read_bytes())["schema"]
        try:
            grammar = Grammar.from_json_schema(schema)
        except GrammarError:
            continue
        for text in texts(grammar, [0, 2, 7, 20]):
            assert validator_for(schema)(schema).is_valid(json.loads(text)), path.name
            count += 1
        if count >= 1000:
            break
    assert count >= 1000


@pytest.mark.parametrize("budget", range(12, 40, 3))
def test_far_counts_do_not_change_what_fits(budget):
    vocabulary = Vocabulary(
        [None, *(bytes([byte]) for byte in range(256)), b"a<", b"</a", b"((("], 0
    )
    ending = Grammar.from_gbnf('root ::= "(" root ")))" | "."')
    for start in Grammar.until("</a", max_length=15), Grammar.from_regex("[a<]{0,9}"):
        matcher = Matcher(start + ending, vocabulary, max_new_tokens=budget)
        rng = random.Random(budget)
        while (allowed := matcher.allowed_tokens()) != [0]:
            assert allowed == [t for t in range(len(vocabulary)) if matcher.fork().advance(t)]
            matcher.advance(rng.choice(allowed[-4:]))


def test_the_count_takes_the_value_with_the_fewest_tokens(llama3):
    labels = {"type": "array", "items": {"enum": ["positive", "negative", "n/a"]}, "minItems": 50}
    untyped = {"type": "object", "required": list("abcdefgh")}
    for schema, value in [
        (labels, ["positive"] * 50),
        (untyped, dict.fromkeys("abcdefgh", "")),
        ({"type": "string", "format": "uuid"}, "ffffffff-face-face-face-faceffffffff"),
    ]:
        tokens = llama3.encode(json.dumps(value, separators=",:"))
        assert least_budget(Grammar.from_json_schema(schema), llama3.vocabulary) <= len(tokens)


def test_the_count_takes_a_line_break_that_saves_a_token(llama3):
    inner = {"type": "object", "properties": {"x": {"type": "number"}}}
    schema = {"type": "object", "properties": {"point": inner}, "required": ["point"]}
    tokens = llama3.encode('{"point":{\n}}')
    assert least_budget(Grammar.from_json_schema(schema), llama3.vocabulary) == len(tokens) == 4


@pytest.mark.parametrize("whitespace", ["bounded", "any"])
def test_a_longer_value_with_fewer_tokens_does_not_strand_an_unordered_object(whitespace):
    pieces = b"false", b'{"', b'":'
    vocabulary = Vocabulary([None, *(bytes([byte]) for byte in range(256)), *pieces], 0)
    members = {key: {"enum": [False, 1234]} for key in "ab"}
    schema = {"type": "object", "properties": members, "required": list(members)}
    grammar = Grammar.from_json_schema(
        schema, whitespace=whitespace, key_order="any", additional_properties=False
    )
    least, rng = least_budget(grammar, vocabulary), random.Random(0)
    for attempt in range(100):
        random_text(grammar, vocabulary, least + attempt % 4, rng)


def test_the_count_of_a_large_choice_visits_few_of_its_values(llama3, limits):
    grammar = Grammar.from_choices([f"{number:012}" for number in range(0, 10**12, 10**7 + 1)])
    limits(step_work=100_000)
    assert Matcher(grammar, llama3.vocabulary, max_new_tokens=4).advance(llama3.encode("000")[0])


def test_the_count_of_nested_choices_is_not_exponential(llama3, limits):
    rules = [f'y{n} ::= "(a" y{n + 1} ")" | "[a" y{n + 1} "]"' for n in range(40)]
    grammar = Grammar.from_gbnf("\n".join([*rules, 'y40 ::= "."']), "y0")
    limits(step_work=10**6)
    assert least_budget(grammar, llama3.vocabulary) < 60


STRINGS = [
    {"type": "string"},
    {"type": "string", "maxLength": 7},
    {"type": "string", "minLength": 30},
    {"type": "string", "minLength": 3, "maxLength": 40, "pattern": "^[a-zé ]*$"},
    {"type": "string", "format": "email"},
    {"type": "string", "pattern": "the|and"},
    {"type": "string", "maxLength": 25, "pattern": r"^(\S+\s+){1,3}\S{4,}$"},
    {"type": "object", "properties": {"a": {"type": "string"}}, "required": ["a"]},
]


@pytest.mark.parametrize("new_matcher", [Matcher, matcher_with_reserve])
@pytest.mark.parametrize("schema", STRINGS, ids=json.dumps)
def test_whole_subtrees_get_the_verdicts_of_their_tokens(llama3, schema, new_matcher):
    """A real vocabulary has the long tokens and parts of characters that small ones lack."""
    some = llama3.token_bytes[256:128000:23]
    vocabulary, rng = Vocabulary([None, *llama3.token_bytes[:256], *some], 0), random.Random(0)
    members = {"text": schema, "kind": {"enum": ["a", "long value"]}}
    grammar = Grammar.from_json_schema(
        {"properties": members, "required": list(members)} | {"type": "object"}
    )
    for extra in 0, 2, 9, 50:
        budget = least_budget(grammar, vocabulary) + extra
        matcher = new_matcher(grammar, vocabulary, max_new_tokens=budget)
        while (allowed := matcher.allowed_tokens()) != [0]:
            free = without_budget(matcher).allowed_tokens()
            assert allowed == [token for token in free if matcher.fork().advance(token)]
            assert matcher.advance(rng.choice(allowed))
