"""The token budget in `model.generate`: every row that comes back is a whole sentence."""

import random
import re

import pytest
import torch
import transformers
from hosts import (
    CLOSE,
    END,
    NESTED,
    OPEN,
    PIECES,
    SMALL,
    A,
    Z,
    allowed,
    always_prefers,
    assert_match,
    decode,
    distilgpt2,
    flan_t5,
    generate_ids,
    spell,
    tiny_bart,
    tiny_gpt2,
    whisper,
)

from transformers_cfg import (
    BudgetWarning,
    Grammar,
    GrammarError,
    GrammarLogitsProcessor,
    attach,
    generate,
)

pytestmark = [
    pytest.mark.main_mode,
    pytest.mark.filterwarnings("ignore:Unfeasible length", "ignore:the token budget overruled"),
]

PROMPT = torch.tensor([[Z, Z, Z]])
ENDLESS = Grammar.from_gbnf('root ::= "(" "a"* ")"')
WORDS = Grammar.from_gbnf('root ::= "[" [a-z]+ (" " [a-z]+)* "]"')
WORDS_PATTERN = r"\[[a-z]+( [a-z]+)*\]"

MODES = {
    "greedy": {},
    "sampling": {"do_sample": True, "temperature": 10.0, "num_return_sequences": 8},
    "beam search": {"num_beams": 8, "num_return_sequences": 8},
    "beam sampling": {"num_beams": 3, "num_return_sequences": 3, "do_sample": True},
    "assistant": {"assistant_model": always_prefers(A)},
    "prompt lookup": {"prompt_lookup_num_tokens": 3},
}


def is_nested(text):
    text = re.sub("ab?", "x", text)
    while (shorter := re.sub(r"\(x+\)", "x", text)) != text:
        text = shorter
    return set(text) == {"x"}


@pytest.mark.parametrize("route", ["processor", "attach"])
@pytest.mark.parametrize("mode", MODES)
def test_a_model_that_would_open_brackets_for_ever(mode, route):
    model = always_prefers(OPEN)
    attach(model, SMALL)
    torch.manual_seed(0)
    # With very few tokens, beam search pads its result with rows that only `attach` can mend.
    least = 4 if route == "processor" and "num_beams" in MODES[mode] else 1
    for budget in range(least, 12):
        processor = GrammarLogitsProcessor(NESTED, SMALL, max_new_tokens=budget)
        options = {"grammar": NESTED} if route == "attach" else {"logits_processor": [processor]}
        output = model.generate(PROMPT, **options, **MODES[mode], max_new_tokens=budget)
        texts = [spell(row) for row in output[:, 3:].tolist()]
        assert all(map(is_nested, texts)), (budget, texts)
        if mode == "greedy":
            assert texts[0].count("(") == (budget - 1) // 2


def test_masks_are_unchanged_while_there_is_room():
    rng, row = random.Random(0), [Z]
    free = GrammarLogitsProcessor(NESTED, SMALL)
    bound = GrammarLogitsProcessor(NESTED, SMALL, max_new_tokens=100)
    for _ in range(30):
        [tokens] = allowed(free, [row])
        assert allowed(bound, [row]) == [tokens]
        row.append(rng.choice([token for token in tokens if token != END]))


@pytest.mark.filterwarnings("ignore:Using the model-agnostic default")
@pytest.mark.parametrize(
    ("in_model", "in_call"),
    [
        ({}, {}),
        ({}, {"max_new_tokens": 5}),
        ({}, {"max_length": 9}),
        ({}, {"max_length": 20}),
        ({}, {"max_length": 30, "max_new_tokens": 6}),
        ({"max_length": 11}, {}),
        ({"max_new_tokens": 7}, {}),
        ({"max_new_tokens": 7}, {"max_length": 30}),
        ({}, {"generation_config": transformers.GenerationConfig(max_new_tokens=8)}),
        ({}, {"generation_config": transformers.GenerationConfig(max_length=8)}),
    ],
)
@pytest.mark.parametrize("embedded", [False, True])
def test_attach_knows_the_limit_wherever_it_is_set(in_model, in_call, embedded):
    model = always_prefers(A)
    model.generation_config.update(**in_model)
    model.generation_config._from_model_config = False
    attach(model, SMALL)
    embeds = {"inputs_embeds": model.get_input_embeddings()(PROMPT)}
    inputs, start = (embeds, 0) if embedded else ({"input_ids": PROMPT}, 3)
    room = model.generate(**inputs, **in_call).shape[1] - start
    output = model.generate(**inputs, **in_call, grammar=ENDLESS)
    assert spell(output[0, start:].tolist()) == f"({'a' * (room - 2)})"


def test_attach_can_leave_the_budget_out():
    model = always_prefers(A)
    attach(model, SMALL, budget=False)
    assert (
        spell(model.generate(PROMPT, grammar=ENDLESS, max_new_tokens=4)[0, 3:].tolist()) == "(aaa"
    )


def test_attach_says_when_content_may_be_cut_short(caplog):
    model = always_prefers(A)
    attach(model, SMALL)
    model.generate(PROMPT, grammar=Grammar.from_gbnf('root ::= "a"{1,3}'), max_new_tokens=9)
    assert "cut short" not in caplog.text
    model.generate(PROMPT, grammar=ENDLESS, max_new_tokens=9)
    assert caplog.text.count("cut short") == 1


@pytest.mark.filterwarnings("error::transformers_cfg.BudgetWarning")
@pytest.mark.parametrize("options", [{}, {"do_sample": True}])
def test_the_processor_warns_once_in_each_call_that_it_overrules(options):
    processor = GrammarLogitsProcessor(ENDLESS, SMALL, max_new_tokens=5)
    options = {"logits_processor": [processor], "max_new_tokens": 5, **options}
    for _ in range(2):
        with pytest.warns(BudgetWarning, match=r"character 4, after '\(aaa'") as told:
            always_prefers(A).generate(PROMPT.repeat(2, 1), **options)
        assert len(told) == 1
    options["logits_processor"] = [GrammarLogitsProcessor(ENDLESS, SMALL, max_new_tokens=2)]
    always_prefers(CLOSE).generate(PROMPT, **options)


def test_a_sampler_is_overruled_by_the_loss_of_a_likely_token(caplog):
    model = always_prefers(CLOSE)
    model.lm_head.bias.data[A] = 19
    attach(model, SMALL)
    model.generate(PROMPT, grammar=ENDLESS, max_new_tokens=2)
    assert not caplog.text.count("overruled")
    model.generate(PROMPT, grammar=ENDLESS, max_new_tokens=2, do_sample=True)
    assert caplog.text.count("overruled") == 1


@pytest.mark.parametrize("options", [{"prompt_lookup_num_tokens": 3}, {"forced_text": False}])
def test_generate_hears_of_it_from_the_loop_of_transformers(options):
    tokenizer = distilgpt2()[1]

    def overruled_at(favourite, limit):
        model = always_prefers(*tokenizer.encode(favourite), len(tokenizer), tokenizer.eos_token_id)
        options.update(tokenizer=tokenizer, max_new_tokens=limit, on_budget="ignore")
        [result] = generate(model, "aaa", Grammar.from_regex(r"a*\)"), **options)
        assert result.finish_reason == "budget"
        return result.overruled_at

    assert (overruled_at("a", 5), overruled_at(")", 1)) == (4, None)


def test_a_budget_that_no_sentence_fits_is_refused_before_the_model_runs():
    grammar = Grammar.from_gbnf('root ::= "ab"{7}')
    with pytest.raises(GrammarError, match=r"\b7\b"):
        GrammarLogitsProcessor(grammar, SMALL, max_new_tokens=6)
    model = tiny_gpt2(len(PIECES), END)
    attach(model, SMALL)
    model.forward = None
    with pytest.raises(GrammarError, match=r"\b7\b"):
        model.generate(PROMPT, grammar=grammar, max_new_tokens=6)
    with pytest.raises(GrammarError, match=r"\b7\b.*Add 1 for the special tokens"):
        model.generate(PROMPT, grammar=grammar, max_new_tokens=7, forced_eos_token_id=END)


@pytest.mark.filterwarnings("ignore:.*overruled")
@pytest.mark.parametrize("num_beams", [1, 3])
@pytest.mark.parametrize("load", [distilgpt2, flan_t5, tiny_bart])
def test_real_tokenizers_and_tokens_that_the_model_forces(load, num_beams):
    model, tokenizer = load()
    options = {"num_beams": num_beams, "num_return_sequences": num_beams, "max_new_tokens": 6}
    processor = GrammarLogitsProcessor(WORDS, tokenizer, max_new_tokens=6)
    rows = generate_ids(model, tokenizer, logits_processor=[processor], **options)
    with attach(model, tokenizer):
        rows += generate_ids(model, tokenizer, grammar=WORDS, **options)
    assert_match([decode(tokenizer, row) for row in rows], WORDS_PATTERN)


@pytest.mark.filterwarnings("ignore:.*overruled")
@pytest.mark.parametrize("limit", [{"max_new_tokens": 4}, {"max_length": 9}])
def test_whisper(limit):
    model, tokenizer = whisper()
    with attach(model, tokenizer):
        output = model.generate(torch.zeros(1, 80, 3000), grammar=WORDS, language="en", **limit)
    assert_match([decode(tokenizer, output[0])], WORDS_PATTERN)


def test_the_limit_that_the_error_names_is_enough_for_bart():
    model, tokenizer = tiny_bart()
    with attach(model, tokenizer):
        with pytest.raises(GrammarError, match=r"at least 3\. Add 2 for"):
            generate_ids(model, tokenizer, grammar=WORDS, max_new_tokens=4)
        rows = generate_ids(model, tokenizer, grammar=WORDS, max_new_tokens=5, min_length=0)
    assert_match([decode(tokenizer, row) for row in rows], WORDS_PATTERN)


def test_a_pipeline():
    model, tokenizer = distilgpt2()
    pipe = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    with attach(model, tokenizer):
        [result] = pipe("Words\n", grammar=WORDS, max_new_tokens=5, return_full_text=False)
    assert_match([result["generated_text"]], WORDS_PATTERN)


def test_a_negative_budget():
    with pytest.raises(ValueError, match="max_new_tokens is -1"):
        GrammarLogitsProcessor(NESTED, SMALL, max_new_tokens=-1)
