"""`generate` gives the model forced text in one pass, cut as its tokenizer would cut it."""

import re

import pytest
import torch
from hosts import distilgpt2, flan_t5, load_tokenizer, tiny_gpt2
from transformers import AutoConfig, AutoModelForCausalLM

from transformers_cfg import Grammar, Matcher, Vocabulary, generate
from transformers_cfg._forced_text import forced_tokens

pytestmark = pytest.mark.main_mode

PERSON_PATTERN = r'\{"first_name":"[A-Z][a-z]{1,8}","year_of_birth":[0-9]{4}\}'
PERSON = Grammar.from_regex(PERSON_PATTERN)
SENTENCE = "The quick brown fox jumps over the lazy dog."


def forced_pieces(tokenizer, pattern, written=()):
    matcher = Matcher(Grammar.from_regex(pattern), Vocabulary.from_tokenizer(tokenizer))
    ids = tokenizer.convert_tokens_to_ids(list(written))
    assert all(map(matcher.advance, ids))
    tokens = forced_tokens(matcher, ids, lambda t: tokenizer.encode(t, add_special_tokens=False))
    assert all(map(matcher.advance, tokens))
    return tokenizer.convert_ids_to_tokens(tokens)


@pytest.mark.parametrize(
    ("pattern", "written", "expected"),
    [
        ("hello world", [], ["hello", "Ġworld"]),
        ("hello world[0-9]", [], ["hello", "Ġworld"]),
        ("hello worlds?", [], ["hello"]),  # " worlds" is one token
        ("hello [a-z]+", [], ["hello"]),  # the space belongs to the next word
        ('name":"?[0-9]', [], ["name"]),
        ("hello world", ["hel"], []),  # the tokenizer would not cut there
        ("hello world", ["hel", "lo"], ["Ġworld"]),
        ("(a|b) world", [], []),
        ("say [🦀-🦐]", [], ["say"]),  # half a character is forced
        (r"<\|endoftext\|>", [], []),  # text, which the tokenizer takes for its special token
    ],
)
def test_which_tokens_are_forced(pattern, written, expected):
    assert forced_pieces(distilgpt2()[1], pattern, written) == expected


def test_a_tokenizer_that_opens_with_a_space():
    tokenizer = load_tokenizer("google/flan-t5-small")
    assert forced_pieces(tokenizer, "hello world") == ["▁hello", "▁world"]
    assert forced_pieces(tokenizer, "(a|the) world", ["▁the"]) == ["▁world"]
    assert forced_pieces(tokenizer, "a  b", ["▁", "a"]) == []  # it joins spaces


def counting_passes(model, *arguments, **options):
    passes = []
    with model.register_forward_hook(lambda *_: passes.append(1)):
        return generate(model, *arguments, **options), len(passes)


def test_a_text_that_is_all_forced_needs_no_model():
    model, tokenizer = distilgpt2()
    grammar = Grammar.from_choices([SENTENCE * 50])  # longer than one stride
    options = {"tokenizer": tokenizer, "max_new_tokens": 600}
    [completion], passes = counting_passes(model, "A", grammar, **options)
    assert completion.token_ids == tokenizer.encode(SENTENCE * 50)
    assert (completion.finish_reason, passes) == ("stop", 0)


def test_it_saves_passes_unless_turned_off(smollm):
    model, tokenizer = smollm
    arguments = model, [{"role": "user", "content": "Describe Ada Lovelace in JSON."}], PERSON
    [fast], few = counting_passes(*arguments, tokenizer=tokenizer)
    [slow], many = counting_passes(*arguments, tokenizer=tokenizer, forced_text=False)
    assert re.fullmatch(PERSON_PATTERN, fast.text)
    opening = tokenizer.encode('{"first_name')
    assert fast.token_ids[: len(opening)] == opening
    assert many == len(slow.token_ids) + 1
    assert few < len(fast.token_ids) * 0.6


def tiny_model(kind):
    if kind == "gpt2":
        return tiny_gpt2()
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "head_dim": 8}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2}
    sizes |= {} if kind == "llama" else {"sliding_window": 5}
    config = AutoConfig.for_model(
        kind, vocab_size=50257, eos_token_id=50256, initializer_range=0.5, **sizes
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "gemma2"])
def test_the_model_chooses_as_if_it_had_read_one_token_at_a_time(kind):
    """In a padded batch, with each kind of cache. The judge is one pass over the whole text."""
    model, tokenizer = tiny_model(kind), distilgpt2()[1]
    grammar = Grammar.from_regex(r"(The next digit is\n[0-9]{1,2}\n){4}")
    prompts = [[5], list(range(100, 112))]
    completions = generate(model, prompts, grammar, tokenizer=tokenizer, forced_text=True)
    for prompt, completion in zip(prompts, completions, strict=True):
        logits = model(torch.tensor([prompt + completion.token_ids])).logits[0, len(prompt) - 1 :]
        matcher = Matcher(grammar, Vocabulary.from_tokenizer(tokenizer))
        for token, scores in zip(completion.token_ids, logits, strict=False):
            if not matcher.forced_text():
                allowed = matcher.allowed_tokens()
                assert token == allowed[scores[allowed].argmax()]
            matcher.advance(token)
        assert matcher.is_complete


def test_an_encoder_decoder():
    model, tokenizer = flan_t5()
    grammar = Grammar.from_regex("The capital of France is (Rome|Paris|Berlin)")
    prompt = "Paris is the capital of France. What is the capital of France?"
    [completion], passes = counting_passes(model, prompt, grammar, tokenizer=tokenizer)
    assert (completion.text, passes) == ("The capital of France is Paris", 1)


@pytest.mark.parametrize("budget", range(16, 24))
def test_forced_text_keeps_to_the_budget(budget):
    options = {"tokenizer": distilgpt2()[1], "max_new_tokens": budget, "do_sample": True, "seed": 1}
    for completion in generate(tiny_gpt2(), "A", PERSON, num_return_sequences=3, **options):
        assert re.fullmatch(PERSON_PATTERN, completion.text)
        assert len(completion.token_ids) <= budget


def test_limits_and_stop_strings_cut_into_forced_text():
    arguments = tiny_gpt2(), "A", Grammar.from_choices([SENTENCE])
    tokenizer = distilgpt2()[1]
    [cut] = generate(*arguments, tokenizer=tokenizer, max_new_tokens=3, budget=False)
    [stopped] = generate(*arguments, tokenizer=tokenizer, stop=" fox")
    assert (cut.text, cut.finish_reason) == ("The quick brown", "length")
    assert (stopped.text, stopped.finish_reason) == ("The quick brown", "length")


@pytest.mark.parametrize(
    ("kind", "options"),
    [("gpt2", {"num_beams": 2}), ("gpt2", {"prompt_lookup_num_tokens": 2}), ("rwkv", {})],
    ids=str,
)
def test_where_it_cannot_skip_it_steps_or_says_so(kind, options):
    arguments, options = (tiny_model(kind), "A", PERSON), {"tokenizer": distilgpt2()[1], **options}
    assert re.fullmatch(PERSON_PATTERN, generate(*arguments, **options)[0].text)
    with pytest.raises(ValueError, match="cannot skip forced text"):
        generate(*arguments, forced_text=True, **options)
