"""Sequential Monte Carlo against the distribution that enumeration gives."""

import itertools
import re
from collections import Counter

import numpy as np
import pydantic
import pytest
from hosts import distilgpt2, flan_t5
from tables import Table

from transformers_cfg import Grammar, generate, stream

PATTERN = "0000|1[01]{3}"
BITS = Grammar.from_regex(PATTERN)
DRAWS = 600


class Coin(Table):
    """A model that tosses four fair coins, and then ends."""

    def __init__(self, **traits):
        super().__init__("01", **traits)

    def logits(self, row):
        return np.array([0, 0, -50] if len(row) <= 4 else [-50, -50, 0], np.float32)


def conditional(model, pattern, weight=lambda text: 1, temperature=1):
    """The model's distribution over the matching texts of up to four tokens, in all spellings."""
    masses = Counter()
    for length in range(5):
        for tokens in itertools.product(range(model.end), repeat=length):
            text = b"".join(model.pieces[token] for token in tokens).decode()
            if re.fullmatch(pattern, text):
                mass = weight(text)
                for place, token in enumerate([*tokens, model.end]):
                    odds = np.exp(model.logits([0, *tokens[:place]]).astype(float) / temperature)
                    mass *= odds[token] / odds.sum()
                masses[text] += mass
    return {text: mass / sum(masses.values()) for text, mass in masses.items()}


def distance(completions, expected):
    """The total variation between the texts' frequencies and a distribution."""
    counts = Counter(completion.text for completion in completions)
    assert counts.keys() <= expected.keys()
    return sum(abs(counts[text] / len(completions) - p) for text, p in expected.items()) / 2


def noise(expected):
    """The distance that 99 in 100 exact samples of this size stay under."""
    shares = np.array(list(expected.values()))
    samples = np.random.default_rng(0).multinomial(DRAWS, shares, 2000) / DRAWS
    return np.quantile(abs(samples - shares).sum(1) / 2, 0.99)


def draws(model, **options):
    return generate(model, [0], BITS, num_return_sequences=DRAWS, seed=0, **options)


def test_particles_remove_the_distortion_of_masking():
    expected = conditional(Coin(), PATTERN)
    assert distance(draws(Coin(), do_sample=True), expected) == pytest.approx(0.39, abs=0.05)
    assert distance(draws(Coin(), num_particles=32), expected) < noise(expected)


def test_every_spelling_counts_at_the_temperature():
    model = Table(["0", "1", "00", "10", "x"], seed=3, sharpness=0.5)
    expected = conditional(model, PATTERN, temperature=0.7)
    assert distance(draws(model, temperature=0.7), expected) > 2 * noise(expected)
    assert distance(draws(model, temperature=0.7, num_particles=32), expected) < noise(expected)


class Reluctant(Table):
    """A model that tosses fair coins, and seldom ends."""

    def logits(self, row):
        return np.log([0.495, 0.495, 0.01]).astype(np.float32)


@pytest.mark.parametrize("limit", [3, 20])
def test_a_short_text_and_one_that_fills_the_budget_both_pay_for_their_ends(limit):
    model, grammar = Reluctant("01"), Grammar.from_regex("0|111")
    expected = conditional(model, "0|111")
    options = {"num_particles": 32, "max_new_tokens": limit, "num_return_sequences": DRAWS}
    assert distance(generate(model, [0], grammar, seed=0, **options), expected) < noise(expected)


def test_a_check_never_sees_half_a_stop_string():
    seen = set()

    def check(text, is_final):
        seen.add((text, is_final))
        return True

    generate(Coin(), [0], Grammar.from_choices(["0110"]), num_particles=2, stop="11", check=check)
    assert seen == {("0", False), ("0", True)}


def test_only_the_final_weight_of_a_check_shapes_the_distribution():
    def check(text, is_final):
        return text.count("0") if is_final else 1 + text.count("1") / 2

    expected = conditional(Coin(), PATTERN, weight=lambda text: text.count("0"))
    del expected["1111"]
    assert distance(draws(Coin(), num_particles=32, check=check), expected) < noise(expected)


def test_a_check_ends_a_partial_text_and_never_sees_it_grow():
    seen = []

    def check(text, is_final):
        seen.append(text)
        return not text.startswith("11")

    completions = generate(Coin(), [[0]] * 9, BITS, num_particles=16, check=check, seed=1)
    assert not any(completion.text.startswith("11") for completion in completions)
    assert {text for text in seen if text.startswith("11")} == {"11"}


class Span(pydantic.BaseModel):
    start: int = pydantic.Field(ge=0, le=9)
    end: int = pydantic.Field(ge=0, le=9)

    @pydantic.model_validator(mode="after")
    def is_in_order(self):
        assert self.start < self.end
        return self


def test_a_pydantic_validator_as_the_check():
    def check(text, is_final):
        return not is_final or bool(Span.model_validate_json(text))

    model = Table([*'{}":,0123456789', "start", "end"], sharpness=0.1)
    grammar = Grammar.from_json_schema(Span, whitespace="compact")
    for completion in generate(model, [[0]] * 8, grammar, num_particles=32, check=check, seed=0):
        Span.model_validate_json(completion.text)


def test_an_error_gives_the_reason_why_all_particles_ended():
    def check(text, is_final):
        raise ValueError("no such table")

    with pytest.raises(ValueError, match="ended all 4 particles of completion 0") as caught:
        generate(Coin(), [0], BITS, num_particles=4, check=check)
    assert str(caught.value.__cause__) == "no such table"


@pytest.mark.parametrize("result", [None, "yes", -1, float("nan"), float("inf")])
def test_a_check_must_return_a_weight(result):
    with pytest.raises(TypeError, match="must return True, False or a weight"):
        generate(Coin(), [0], BITS, num_particles=2, check=lambda text, is_final: result)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_particles": 0}, "from 1 up"),
        ({"num_particles": 2, "num_beams": 2}, "leave out num_beams"),
        ({"num_particles": 2, "temperature": 0}, "temperature of 0"),
        ({"num_particles": 2, "forced_text": True}, "leave out forced_text"),
        ({"num_particles": 2, "score_choices": True}, "leave out score_choices"),
        ({"num_particles": 2, "mirostat": 1}, "own loop; leave out num_particles"),
        ({"check": lambda text, is_final: True}, "needs num_particles"),
    ],
)
def test_options_that_do_not_go_together(options, message):
    with pytest.raises(ValueError, match=message):
        generate(Coin(), [0], BITS, **options)


def test_equal_particles_share_a_row_and_a_batch_changes_no_draw():
    options = {"num_particles": 32, "seed": 5, "logprobs": 1}
    model = Coin(max_rows=32)
    apart = generate(model, [[0]] * 6, BITS, **options)
    assert max(map(len, model.passes)) <= 9
    assert apart == generate(Coin(), [[0]] * 6, BITS, **options)
    assert apart == list(stream(Coin(), [[0]] * 6, BITS, **options))
    assert apart[0].token_logprobs == pytest.approx([np.log(0.5)] * 4)


def test_the_budget_and_stop_strings_hold():
    model, grammar = Table([*"ab.", "ab"]), Grammar.from_regex(r"[ab]{3,}\.")
    for completion in generate(model, [[0]] * 5, grammar, num_particles=4, max_new_tokens=3):
        assert grammar.accepts(completion.text)
    finals = []

    def check(text, is_final):
        finals.extend([text] * is_final)
        return True

    [completion] = generate(model, [0], grammar, num_particles=8, stop="b", check=check, seed=0)
    assert completion.text in finals and "b" not in "".join(finals)


@pytest.mark.parametrize("load", [distilgpt2, flan_t5])
def test_batches_on_a_real_model_begin_with_an_empty_cache(load, monkeypatch):
    model, tokenizer = load()
    arguments = model, ["One:", "And then two:", "Three:"], Grammar.from_regex("[a-z]{2} [0-9]")
    options = {"tokenizer": tokenizer, "num_particles": 3, "seed": 0}
    together = generate(*arguments, **options)
    monkeypatch.setattr("transformers_cfg._runtime.decoding.dispatch._PARTICLE_ROWS", 1)
    assert generate(*arguments, **options) == together
