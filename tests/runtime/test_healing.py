"""Token healing, for prompts that end inside what would be one token."""

import pytest
from hosts import distilgpt2, flan_t5, llama_tokenizer, tiny_llama
from tables import Table

from transformers_cfg import Grammar, generate, stream

CITIES = ["York", "Zealand", "ton"]
MODES = [
    {},
    {"forced_text": False},
    {"score_choices": True},
    {"num_beams": 2},
    {"num_particles": 2, "seed": 0},
    {"logprobs": 1},
]


@pytest.fixture(scope="module")
def gpt2():
    model, tokenizer = distilgpt2()

    def run(prompt, grammar, function=generate, **options):
        return list(function(model, prompt, grammar, tokenizer=tokenizer, **options))

    return run


@pytest.mark.parametrize("options", MODES, ids=str)
def test_a_trailing_space_joins_the_answer(gpt2, options):
    prompt, spaced = "I live in New", Grammar.from_choices(f" {city}" for city in CITIES)
    [expected] = gpt2(prompt, spaced, **options)
    [healed] = gpt2(prompt + " ", Grammar.from_choices(CITIES), token_healing=True, **options)
    assert (healed.token_ids, healed.prompt_length) == (expected.token_ids, expected.prompt_length)
    assert (" " + healed.text, healed.logprob) == (expected.text, expected.logprob)


@pytest.mark.parametrize(
    ("prompt", "rest"),
    [
        ("The link is http:", "//"),
        ("The President of the United Stat", "es"),
        ("I am so unbel", "ie"),
    ],
)
def test_the_model_finishes_its_own_token(gpt2, prompt, rest):
    options = {"max_new_tokens": 1, "token_healing": True}
    [healed] = gpt2(prompt, Grammar.free_text(), **options)
    assert healed.text.startswith(rest)
    assert (
        "".join(p.text for p in gpt2(prompt, Grammar.free_text(), stream, **options)) == healed.text
    )


def test_each_prompt_of_a_batch_keeps_all_its_text(gpt2):
    tokenizer = distilgpt2()[1]
    prompts = ["A ", "B:", "the", "Café 🦀", "End<|endoftext|>", 'He said "']
    for prompt, answer in zip(
        prompts, gpt2(prompts, Grammar.from_regex("[a-z]{3}"), token_healing=True), strict=True
    ):
        read = tokenizer.encode(prompt)[: answer.prompt_length] + answer.token_ids
        assert len(answer.text) == 3 and tokenizer.decode(read) == prompt + answer.text


@pytest.mark.parametrize("options", MODES, ids=str)
def test_sentencepiece_keeps_the_space(options):
    model, options = tiny_llama(tokenizer := llama_tokenizer()), {"token_healing": True, **options}
    [answer] = generate(model, "New ", Grammar.from_choices(CITIES), tokenizer=tokenizer, **options)
    read = tokenizer.encode("New ")[: answer.prompt_length] + answer.token_ids
    assert answer.text in CITIES
    assert tokenizer.decode(read, skip_special_tokens=True) == "New " + answer.text


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=str)
def test_a_stop_string_does_not_match_the_prompt(options):
    model = Table(["x", " ", " a b", "a", "b"], script=" a b")
    grammar, options = Grammar.from_regex("a( b)?"), {"stop": " ", "token_healing": True, **options}
    [answer] = generate(model, "x ", grammar, **options)
    assert (answer.text, answer.token_ids, answer.finish_reason) == ("a", [2], "stop")


def test_sentencepiece_continues_a_prompt_that_has_nothing_to_take_off():
    model = tiny_llama(tokenizer := llama_tokenizer())
    arguments = model, "In the Netherlands", Grammar.from_choices([" today"])
    [answer] = generate(*arguments, tokenizer=tokenizer, token_healing=True)
    read = tokenizer.encode(arguments[1])
    assert answer.prompt_length == len(read)
    assert tokenizer.decode(read + answer.token_ids) == "In the Netherlands today"


def test_a_chat_is_healed_only_where_its_last_message_goes_on(smollm):
    model, tokenizer = smollm
    question, begun = {"role": "user", "content": "Hi"}, {"role": "assistant", "content": "In New "}
    goes_on = {"chat_template_kwargs": {"continue_final_message": True}}
    for chat, options, taken_off in [([question], {}, 0), ([question, begun], goes_on, 1)]:
        arguments = model, chat, Grammar.from_choices(CITIES)
        [plain] = generate(*arguments, tokenizer=tokenizer, **options)
        [healed] = generate(*arguments, tokenizer=tokenizer, token_healing=True, **options)
        assert plain.prompt_length - healed.prompt_length == taken_off


def test_an_encoders_prompt_needs_no_healing():
    model, tokenizer = flan_t5()
    arguments = model, "Is it New", Grammar.from_choices(CITIES)
    healed = generate(*arguments, tokenizer=tokenizer, token_healing=True)
    assert healed == generate(*arguments, tokenizer=tokenizer)


def test_what_cannot_be_healed_is_refused(gpt2):
    with pytest.raises(ValueError, match=r"give Grammar\.free_text"):
        gpt2("A ", None, token_healing=True)
    with pytest.raises(ValueError, match="own loop; leave out token_healing"):
        gpt2("A ", Grammar.free_text(), token_healing=True, use_cache=False)
