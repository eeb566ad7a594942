"""Extreme logits and temperatures give a valid text or a clear error."""

import numpy as np
import pytest
from tables import Table

from transformers_cfg import Grammar, Vocabulary, generate

GRAMMAR = Grammar.from_regex("[ab]{3}")


class Fixed(Table):
    """The same logits at each step, for "a", "b", "c" and the end."""

    def __init__(self, *values):
        super().__init__("abc")
        self.logits = lambda row: values


def samples(model, **options):
    return {
        c.text for c in generate(model, [0], GRAMMAR, num_return_sequences=80, seed=0, **options)
    }


@pytest.mark.parametrize(
    ("logits", "temperature", "count"),
    [
        ((0, 9, 0, 0), 1e300, 8),
        ((0, np.inf, 0, 0), 1.0, 1),
        ((-1e38, 0, 0, 0), 0.1, 1),
        ((-1e38, -1e38, 0, 0), 0.1, 8),
        ((0, 0, np.nan, 0), 1.0, 8),
    ],
)
def test_sampling_at_the_limits_of_float32(logits, temperature, count):
    texts = samples(Fixed(*logits), temperature=temperature)
    assert ("bbb" in texts, len(texts)) == (True, count)


def test_top_k_counts_allowed_tokens_only():
    assert samples(Fixed(0, 1, 9, 9), top_k=1) == {"bbb"}
    assert len(samples(Fixed(0, 0, 9, 9), top_k=3)) == 8


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"num_beams": 2}], ids=str)
def test_nan_for_an_allowed_token_raises(options):
    with pytest.raises(RuntimeError, match="logits are NaN"):
        generate(Fixed(0, np.nan, 0, 0), [0], GRAMMAR, **options)


def test_forced_text_is_spelled_with_tokens_that_have_logits():
    """The tokenizer's "ab" + "cd" fits the budget, but the model would need "ab" + "c" + "d"."""
    model = Table(["a", "bcd", "ab", "c", "d", "", "cd"], width=6)
    model.vocabulary = Vocabulary([*model.pieces[:5], None, b"cd"], 5)
    model.pieces[5], model.logits = b"?", lambda row: np.zeros(6)
    [completion] = generate(model, [0], Grammar.from_choices(["abcd"]), max_new_tokens=2)
    assert completion.token_ids == [0, 1]
