"""Beam search ranks as that of transformers does, and its results are different answers."""

import json
import random
from itertools import product

import pytest
import torch
from hosts import distilgpt2, flan_t5, load_tokenizer, tiny_llama
from tables import Table

from transformers_cfg import Grammar, generate

pytestmark = pytest.mark.main_mode

LABELS = ["positive", "negative", "neutral", "mixed feelings"]
OWN_LOOP = {"logits_processor": [lambda ids, scores: scores]}
loops = pytest.mark.parametrize("loop", [{}, OWN_LOOP], ids=["shared", "own"])


@pytest.fixture(scope="module")
def tiny():
    tokenizer = distilgpt2()[1]
    return tiny_llama(tokenizer), tokenizer


def beams(loaded, prompt, grammar, count, **options):
    options = {"num_beams": count, "num_return_sequences": count, **options}
    return [c.text for c in generate(loaded[0], prompt, grammar, tokenizer=loaded[1], **options)]


@loops
@pytest.mark.parametrize(
    "options",
    [{}, {"length_penalty": 0.0}, {"early_stopping": True}, {"no_repeat_ngram_size": 1}],
    ids=str,
)
def test_free_text_is_that_of_the_search_in_transformers(loop, options):
    model, tokenizer = flan_t5()
    prompts = ["Translate to German: Good morning.", "Name an animal."]
    options = {"num_beams": 3, "max_new_tokens": 8, **options}
    theirs = model.generate(**tokenizer(prompts, padding=True, return_tensors="pt"), **options)
    ours = generate(model, prompts, None, tokenizer=tokenizer, **options, **loop)
    assert [c.token_ids for c in ours] == [[t for t in row if t > 1] for row in theirs.tolist()]


@loops
def test_four_beams_over_four_labels(tiny, loop):
    found = beams(tiny, ["A", "Another prompt"], Grammar.from_choices(LABELS), 4, **loop)
    assert sorted(found[:4]) == sorted(found[4:]) == sorted(LABELS)
    assert found[4:] == beams(tiny, "Another prompt", Grammar.from_choices(LABELS), 4)


def test_layout_makes_no_other_answer_and_is_not_heaped_up(smollm):
    properties = {"a": {"enum": ["yes", "no", "n o"]}}
    schema = {"properties": properties, "required": ["a"], "additionalProperties": False}
    grammar = Grammar.from_json_schema({"type": "object", **schema})
    found = beams(smollm, [{"role": "user", "content": "Is it day?"}], grammar, 3)
    assert sorted(json.loads(text)["a"] for text in found) == ["n o", "no", "yes"]
    assert max(map(len, found)) < 25


@loops
def test_forced_text_is_spelled_as_the_tokenizer_spells_it(loop):
    model, tokenizer = distilgpt2()
    arguments = model, "The United States of", Grammar.from_choices([" Americanization"])
    options = {"tokenizer": tokenizer, "num_beams": 2, **loop}
    [own], [searched] = (generate(*arguments, forced_text=f, **options) for f in (None, False))
    assert own.token_ids == tokenizer.encode(" Americanization") != searched.token_ids


def test_blanks_do_count_in_other_grammars(tiny):
    assert sorted(beams(tiny, "A", Grammar.from_regex("a ?b"), 2)) == ["a b", "ab"]


@loops
def test_repeats_come_last_where_answers_are_too_few(tiny, loop):
    found = beams(tiny, "A", Grammar.from_choices(["yes", "no"]), 5, **loop)
    assert sorted(found[:2]) == ["no", "yes"]
    assert set(found[2:]) <= {"no", "yes"}


def test_texts_that_differ_only_after_a_stop_string_are_one(tiny):
    assert sorted(beams(tiny, "A", Grammar.from_regex("[ab](;[a-z]+)?"), 2, stop=";")) == ["a", "b"]


@pytest.mark.parametrize("seed", range(60))
def test_as_many_answers_as_there_are_whatever_the_model(seed):
    """Choices that begin one another, each with many spellings."""
    rng = random.Random(seed)
    words = ["".join(letters) for size in range(1, 7) for letters in product("ab", repeat=size)]
    choices, count = rng.sample(words, rng.randint(2, 8)), rng.randint(2, 6)
    model = Table([word for word in words if len(word) < 4], seed, sharpness=4)
    options = {"do_sample": seed % 3 == 0, "seed": seed}
    found = beams((model, None), [0], Grammar.from_choices(choices), count, **options)
    assert set(found) <= set(choices)
    assert len(set(found[: len(choices)])) == min(count, len(choices))


@loops
def test_a_stopping_criterion_ends_the_beams(tiny, loop):
    def after_two(ids, scores, **_):
        return torch.full((len(ids),), ids.shape[1] >= 3)

    options = {"tokenizer": tiny[1], "num_beams": 2, "stopping_criteria": [after_two], **loop}
    [completion] = generate(tiny[0], [5], None, **options)
    assert (len(completion.token_ids), completion.finish_reason) == (2, "length")


def test_remote_code_keeps_its_own_search(tiny):
    [text] = set(beams(tiny, "A", Grammar.from_choices(["one"]), 2, trust_remote_code=True))
    assert text == "one"


@pytest.mark.parametrize("options", [{"length_penalty": "long"}, {"early_stopping": "soon"}])
def test_bad_options(tiny, options):
    with pytest.raises(ValueError, match=f"{min(options)} must be"):
        beams(tiny, "A", None, 2, **options)


@pytest.mark.parametrize("seed", range(20))
def test_what_is_forced_after_a_stop_string_makes_no_other_answer(seed):
    model = Table(["a", "b", "c", ";", "x", "a;", "b;", "aa"], seed, sharpness=4)
    found = beams((model, None), [0], Grammar.from_regex("(aa|b|ccc);xx"), 3, stop=";")
    assert sorted(found) == ["aa", "b", "ccc"]


@pytest.mark.parametrize(
    ("stop", "expected"),
    [
        ([";", "5"], ["<|endoftext|>a", "<|endoftext|>b"]),
        ("text|>a", ["<|endof", "<|endoftext|>b"]),
    ],
)
def test_stop_strings_see_a_special_token_by_its_name(stop, expected):
    tokenizer = load_tokenizer("distilbert/distilgpt2")
    tokenizer.add_special_tokens({"eos_token": "<end>"})
    grammar = Grammar.token("<|endoftext|>") + Grammar.from_regex("[ab]")
    assert sorted(beams((tiny_llama(tokenizer), tokenizer), "A", grammar, 2, stop=stop)) == expected


def test_a_static_cache_gives_the_same_beams(tiny):
    arguments = tiny, "A", Grammar.from_choices(LABELS), 2
    assert beams(*arguments, cache_implementation="static") == beams(*arguments)
