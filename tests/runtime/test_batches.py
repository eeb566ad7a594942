"""Many prompts in one call."""

import io

import pytest
from hosts import RECORD, distilgpt2
from scripted import Scripted

from transformers_cfg import Grammar, GrammarError, generate, stream

pytestmark = pytest.mark.usefixtures("scripted_backend")

PROMPTS = ["a" * length for length in (1, 9, 2, 8, 3, 7, 4, 6, 5)]


def echo(**options):
    return Scripted(lambda prompt: prompt, **options)


def test_batches_hold_similar_lengths_and_results_keep_their_order():
    model = echo()
    found = generate(model, PROMPTS, None, batch_size=3)
    assert [(each.index, each.text) for each in found] == list(enumerate(PROMPTS))
    assert [sorted(map(len, batch)) for batch in model.batches] == [[7, 8, 9], [4, 5, 6], [1, 2, 3]]


def test_the_default_size_is_the_engine_s_unless_an_option_counts_on_the_rows():
    for options, sizes in [({}, [4, 4, 1]), ({"bans": [[1]]}, [4, 4, 1]), ({"hook": len}, [9])]:
        generate(model := echo(), PROMPTS, None, **options)
        assert list(map(len, model.batches)) == sizes


def test_a_long_prompt_does_not_shorten_the_other_texts():
    found = generate(Scripted("x" * 9, context=20), ["a", "a" * 18], None, max_new_tokens=5)
    assert [each.text for each in found] == ["xxxxx", "xx"]


@pytest.mark.parametrize(
    ("last_prompt", "last_grammar", "error", "message"),
    [
        ("", None, ValueError, r"prompts\[9\]: the prompt is empty"),
        ("a" * 99, None, ValueError, r"prompts\[9\]: a prompt of 99 tokens"),
        (3.5, None, TypeError, r"prompts\[9\]: expected a prompt"),
        ("a", Grammar.from_regex("a{30}"), GrammarError, "at least 30"),
    ],
)
def test_a_late_mistake_shows_before_the_model_runs(last_prompt, last_grammar, error, message):
    model, grammars = echo(context=50), [None] * len(PROMPTS) + [last_grammar]
    with pytest.raises(error, match=message):
        generate(model, [*PROMPTS, last_prompt], grammars, max_new_tokens=20)
    assert not model.batches


@pytest.mark.parametrize(
    "options",
    [
        {"forced_text": False},
        {"repetition_penalty": 1.5},
        {"temperature": 1.0, "seed": 3, "num_return_sequences": 2},
        {"num_beams": 2, "num_return_sequences": 2},
    ],
    ids=str,
)
def test_a_real_model_writes_the_same_in_batches_of_any_size(options):
    model, tokenizer = distilgpt2()
    prompts = ["A list:", "Here, after a much longer prompt, is a list:", "List", "A short list:"]
    options = options | {"tokenizer": tokenizer, "max_new_tokens": 6, "budget": False}
    whole, split = (generate(model, prompts, RECORD, batch_size=n, **options) for n in (4, 2))
    assert whole == split


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("file", "progress", "is_shown"),
    [
        (Terminal, None, True),
        (Terminal, False, False),
        (io.StringIO, None, False),
        (io.StringIO, True, True),
    ],
)
def test_the_bar_shows_on_a_terminal_or_when_asked(file, progress, is_shown, monkeypatch):
    monkeypatch.setattr("sys.stderr", stderr := file())
    generate(echo(), PROMPTS, None, progress=progress)
    assert "9/9" in stderr.getvalue() if is_shown else not stderr.getvalue()


def test_a_stream_and_a_single_prompt_have_no_bar(monkeypatch):
    monkeypatch.setattr("sys.stderr", stderr := Terminal())
    list(stream(echo(), PROMPTS, None))
    generate(echo(), "a", None)
    assert not stderr.getvalue()
