"""Drafts save forward passes, and change no text."""

import json
import string
from collections import Counter

import numpy as np
import pytest
from tables import Table

from transformers_cfg import Grammar, generate
from transformers_cfg._runtime.stepper import GPU_PASS_COST

PIECES = [*string.printable[:97], '":', '",', ' "', "\n  ", "name", "age", "tags", "true"]
PET = {
    "type": "object",
    "properties": {
        "name": {"type": "string", "maxLength": 3},
        "age": {"type": "integer", "minimum": 0, "maximum": 99},
        "tags": {"type": "array", "items": {"type": "boolean"}, "maxItems": 2},
    },
    "required": ["name"],
    "additionalProperties": False,
}
PETS = Grammar.from_json_schema({"type": "array", "items": PET, "minItems": 1, "maxItems": 3})
VALUE = [{"name": name, "age": 12, "tags": [True]} for name in "abc"]
LAYOUTS = [{}, {"indent": 2}, {"indent": 4}, {"indent": "\t"}, {"separators": (",", ":")}]
TRAITS = [
    {},
    {"is_padded": True},
    {"is_ragged": False},
    {"max_rows": 2},
    {"shortest_draft": 4},
    {"pass_cost": GPU_PASS_COST},
    {"pass_cost": GPU_PASS_COST, "is_padded": True},
]


@pytest.mark.parametrize("traits", TRAITS, ids=str)
@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 1.0, "seed": 1}, {"logprobs": 2}, {"max_new_tokens": 16}, {"stop": "ag"}],
    ids=str,
)
def test_the_texts_are_those_of_an_engine_that_takes_no_drafts(traits, options):
    """The script is followed only in part, so that drafts fail at all kinds of places."""
    prompts = [[token] for token in range(5)]
    for seed, script in enumerate(["", '[{"name": "a", "a', '[\n  {\n    "name": "a",\n']):
        model, plain = (
            Table(PIECES, seed, script=script, **t) for t in (traits, {"can_cut": False})
        )
        assert generate(model, prompts, PETS, **options) == generate(
            plain, prompts, PETS, **options
        )


def passes_for(text, grammar, prompts=1, **traits):
    model = Table(PIECES, script=text, **traits)
    completions = generate(model, [[0]] * prompts, grammar)
    assert {completion.text for completion in completions} == {text}
    return len(model.passes)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_any_layout_and_the_optional_keys_are_guessed(layout):
    """A pet takes a pass for its name, the quote, two digits, its tag and each closing bracket."""
    assert passes_for(json.dumps(VALUE, **layout), PETS) <= 3 * 7 + 4


def test_keys_are_learned_where_there_is_no_schema():
    item = {"a long key": 1, "another key": 2}
    two, four = (passes_for(json.dumps([item] * n), Grammar.builtin("json")) for n in (2, 4))
    assert four - two <= 2 * 7


def test_a_closing_quote_is_guessed_where_tokens_are_cheap():
    text = json.dumps(VALUE, indent=2)
    assert passes_for(text, PETS, pass_cost=GPU_PASS_COST) <= passes_for(text, PETS) - 3


def test_a_draft_that_is_too_short_to_pay_is_left_out():
    text = json.dumps(VALUE, indent=2)
    without = passes_for(text, PETS, can_cut=False)
    assert passes_for(text, PETS) < passes_for(text, PETS, shortest_draft=99) == without


def test_the_blanks_of_another_language_are_repeated():
    def passes(count):
        grammar = Grammar.from_regex(f"(set ?= ?value ?;){{{count}}}")
        return passes_for("set = value ;" * count, grammar)

    assert passes(3) == passes(2)


def test_drafts_that_keep_failing_become_rare():
    """A full stop is the only ASCII that may come, so it is the guess after every letter."""
    model = Table(["é", "."], script="é" * 100 + ".")
    generate(model, [0], Grammar.from_regex(r"é+\."))
    assert 0 < sum(lengths != [1] for lengths in model.passes) < 12


def test_a_batch_gains_though_its_rows_are_at_different_places():
    def passes(prompts, **traits):
        model = Table(PIECES, **traits)
        grammar = Grammar.from_regex("(a[0-9]|b [0-9]|c and then [0-9]){8}")
        generate(model, [[token] for token in prompts], grammar)
        return len(model.passes)

    slowest = max(passes([token]) for token in range(6))
    assert passes(range(6)) == slowest
    assert passes(range(6), is_padded=True) < 0.7 * passes(range(6), is_ragged=False)


def test_sampling_keeps_its_distribution():
    """The draft is always the blank, which the model must still take only as often as it would."""
    model, runs = Table(["{", "}", ":", " ", "1", "x"], seed=2), 2000
    grammar = Grammar.from_regex(r"\{x: ?1\}")
    completions = generate(model, [0], grammar, do_sample=True, seed=0, num_return_sequences=runs)
    assert max(model.passes[0]) > 3
    weights = np.exp(model.logits([0, 0, 5, 2])[[3, 4]])
    share = Counter(completion.text for completion in completions)["{x: 1}"] / runs
    assert share == pytest.approx(weights[0] / weights.sum(), abs=0.035)


@pytest.mark.parametrize("options", [{"top_k": 3}, {"top_p": 0.7}, {"top_k": 4, "top_p": 0.8}])
def test_temperature_comes_before_top_k_and_then_top_p(options):
    model, runs = Table("abcdefgh", seed=1), 2000
    options = {"temperature": 2.0, "seed": 0, "num_return_sequences": runs, **options}
    counts = Counter(c.text for c in generate(model, [0], Grammar.from_regex("[a-h]"), **options))
    weights = dict(zip("abcdefgh", np.exp(model.logits([0]) / 2), strict=False))
    kept = sorted(weights, key=weights.get, reverse=True)[: options.get("top_k")]
    enough = options.get("top_p", 1) * sum(map(weights.get, kept))
    while sum(map(weights.get, kept[:-1])) >= enough:
        kept.pop()
    expected = {letter: weights[letter] / sum(map(weights.get, kept)) for letter in kept}
    assert {letter: n / runs for letter, n in counts.items()} == pytest.approx(expected, abs=0.035)
