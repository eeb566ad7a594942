"""`logprobs=k` against one plain forward pass over the whole text."""

import pytest
import torch
from hosts import distilgpt2, flan_t5, tiny_llama

from transformers_cfg import Grammar, Vocabulary, generate, stream
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.generate import join

pytestmark = pytest.mark.main_mode

SCHEMA = {
    "type": "object",
    "properties": {"first name": {"enum": ["Ada", "Alan"]}, "age": {"enum": [36, 41]}},
    "required": ["first name", "age"],
    "additionalProperties": False,
}
GRAMMAR = Grammar.from_json_schema(SCHEMA)
OWN_LOOP = {"logits_processor": [lambda ids, scores: scores]}


@pytest.fixture(scope="module")
def tiny():
    tokenizer = distilgpt2()[1]
    return tiny_llama(tokenizer), tokenizer


def assert_scores(completion, logits, grammar, tokenizer, limit):
    """`logits` has a row for each of the completion's tokens, and one for the end."""
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    logprobs, tokens = logits.detach().log_softmax(-1), completion.token_ids
    own = logprobs[range(len(tokens)), tokens].tolist()
    assert completion.token_logprobs == pytest.approx(own, abs=1e-3)
    end = float(logprobs[-1, tokenizer.eos_token_id]) if len(tokens) < limit else 0
    assert completion.logprob == pytest.approx(sum(own) + end, abs=1e-2)
    matcher = SequenceState.start(grammar, vocabulary, limit)  # a bare Matcher keeps no reserve
    steps = completion.top_logprobs, completion.allowed_probabilities, tokens, logprobs[:-1]
    for top, allowed, token, row in zip(*steps, strict=True):
        values, indices = row.topk(3)
        assert list(top) == indices.tolist()
        assert list(top.values()) == pytest.approx(values.tolist(), abs=1e-3)
        assert allowed == pytest.approx(float(row[matcher.allowed_tokens()].exp().sum()), rel=1e-2)
        matcher.advance(token)


@pytest.mark.parametrize("loop", [{}, OWN_LOOP], ids=["shared", "own"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"forced_text": False},
        {"temperature": 3.0, "top_k": 4, "seed": 1, "num_return_sequences": 2},
        {"repetition_penalty": 2.0},
        {"num_beams": 3, "num_return_sequences": 2, "repetition_penalty": 2.0},
    ],
    ids=str,
)
def test_the_scores_are_the_models_own(tiny, options, loop):
    model, tokenizer = tiny
    prompts, options = [[5], [100, 101, 102, 103]], options | loop
    found = generate(
        model, prompts, GRAMMAR, tokenizer=tokenizer, logprobs=3, max_new_tokens=30, **options
    )
    for completion in found:
        prompt = prompts[completion.index * 2 // len(found)]
        logits = model(torch.tensor([prompt + completion.token_ids])).logits[0, len(prompt) - 1 :]
        assert_scores(completion, logits, GRAMMAR, tokenizer, 30)


def test_forced_text_that_is_longer_than_one_pass(tiny):
    model, tokenizer = tiny
    grammar = Grammar.from_choices(["One more line." * 20])
    [completion] = generate(model, [5], grammar, tokenizer=tokenizer, logprobs=3)
    logits = model(torch.tensor([[5, *completion.token_ids]])).logits[0]
    assert_scores(completion, logits, grammar, tokenizer, 256)


def test_an_encoder_decoder_in_a_batch():
    model, tokenizer = flan_t5()
    grammar = Grammar.from_regex("It is (Rome, in Italy|Paris), of course")
    prompts = ["What is the capital of France?", "Italy's capital is Rome. Which is it?"]
    for prompt, completion in zip(
        prompts, generate(model, prompts, grammar, tokenizer=tokenizer, logprobs=3), strict=True
    ):
        inputs = tokenizer(prompt, return_tensors="pt")
        logits = model(
            **inputs, decoder_input_ids=torch.tensor([[0, *completion.token_ids]])
        ).logits
        assert_scores(completion, logits[0], grammar, tokenizer, 256)


def test_scores_change_no_text_and_the_pieces_of_a_stream_add_up(tiny):
    arguments = tiny[0], "A", GRAMMAR
    options = {"tokenizer": tiny[1], "temperature": 2.0, "seed": 3}
    [plain] = generate(*arguments, **options)
    [scored] = generate(*arguments, logprobs=0, **options)
    assert (plain.token_logprobs, plain.logprob, plain.top_logprobs) == (None, None, None)
    assert scored.token_ids == plain.token_ids
    assert scored.top_logprobs == [{}] * len(plain.token_ids)
    assert join(list(stream(*arguments, logprobs=0, **options))) == scored


def test_free_text_that_is_cut_has_no_end_token_in_its_sum(tiny):
    [completion] = generate(tiny[0], "A", None, tokenizer=tiny[1], logprobs=1, max_new_tokens=3)
    assert completion.logprob == pytest.approx(sum(completion.token_logprobs))
    assert completion.allowed_probabilities == pytest.approx([1, 1, 1], abs=1e-4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"logprobs": True}, "logprobs must be a whole number"),
        ({"logprobs": -1}, "logprobs must be a whole number"),
        ({"logprobs": 1, "prompt_lookup_num_tokens": 2}, "cannot score the tokens"),
    ],
)
def test_what_cannot_be_scored_raises(tiny, options, message):
    with pytest.raises(ValueError, match=message):
        generate(tiny[0], "A", GRAMMAR, tokenizer=tiny[1], **options)
