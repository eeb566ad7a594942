"""`GrammarFilter`, in ExLlamaV2's own generator."""

import pytest
import torch
from cases import CASES, ENDLESS, RECORD, is_endless, is_record

from transformers_cfg import Grammar, generate


@pytest.fixture
def new_filter(model):
    from transformers_cfg.adapters.exllamav2 import GrammarFilter

    return lambda grammar, **options: GrammarFilter(
        model.model, model.tokenizer, grammar, **options
    )


@pytest.fixture
def list_only(model):
    """One such filter beside ours makes the sampler ask all for lists."""
    from exllamav2.generator.filters import ExLlamaV2Filter

    class Anything(ExLlamaV2Filter):
        def begin(self, _):
            pass

        feed = begin

        def next(self):
            return None, None

    return Anything(model.model, model.tokenizer)


def write(generator, filters, seed=1, **options):
    from exllamav2.generator import ExLlamaV2Sampler

    options.setdefault("stop_conditions", filters[0].eos_token_ids)
    options.setdefault("gen_settings", ExLlamaV2Sampler.Settings(temperature=2.0, top_k=0, top_p=0))
    options.setdefault("max_new_tokens", 40)
    return generator.generate("A", filters=filters, seed=seed, completion_only=True, **options)


@pytest.mark.parametrize(("grammar", "judge"), CASES)
def test_both_modes_give_the_same_sentences(model, new_filter, list_only, grammar, judge):
    ours = new_filter(grammar)  # one job after another may use it
    masked = [write(model, [ours], seed) for seed in range(6)]
    assert all(map(judge, masked))
    assert len(set(masked)) > 1
    assert [write(model, [ours, list_only], seed) for seed in range(6)] == masked


def test_without_stop_conditions_the_text_is_still_a_sentence(model, new_filter, list_only):
    assert is_record(write(model, [new_filter(RECORD)], stop_conditions=[]))
    assert is_record(write(model, [new_filter(RECORD), list_only], stop_conditions=[]))


def test_the_budget(model, new_filter):
    assert is_endless(write(model, [new_filter(ENDLESS, max_new_tokens=8)], max_new_tokens=8))


def test_a_ban_on_every_legal_token_is_overruled(model, new_filter):
    from exllamav2.generator import ExLlamaV2Sampler

    bias = torch.full((model.padded_vocab_size,), -torch.inf)
    settings = ExLlamaV2Sampler.Settings(token_bias=bias)
    assert is_record(write(model, [new_filter(RECORD)], gen_settings=settings))


def test_a_clone_goes_its_own_way(model, new_filter):
    first = new_filter(Grammar.from_regex("123"))
    one, two, three = (model.tokenizer.encode(digit) for digit in "123")
    first.feed(one)
    second = first.clone()
    first.feed(two)
    assert (first.next()[0], second.next()[0]) == ([three.item()], [two.item()])


def test_token_healing_is_refused(new_filter):
    with pytest.raises(ValueError, match="token_healing=False"):
        new_filter(RECORD).begin("wor")


def test_a_bare_model_and_a_generator_with_drafts(model):
    options = {"paged": False, "max_batch_size": 1, "use_ngram_draft": True}
    drafting = type(model)(model.model, model.cache, model.tokenizer, **options)
    arguments = "[abcabcabcabc", ENDLESS
    expected = generate(model, *arguments, max_new_tokens=12)
    assert generate(model.model, *arguments, max_new_tokens=12) == expected
    assert generate(drafting, *arguments, max_new_tokens=12) == expected


@pytest.mark.parametrize("text", ["Yes", " Yes"])
def test_the_first_space_is_the_grammars(sentencepiece_path, text):
    from exllamav2.generator import ExLlamaV2Sampler

    from transformers_cfg.adapters.exllamav2 import GrammarFilter, _Backend

    generator, _ = _Backend.load(sentencepiece_path, "auto", {})
    bias = torch.zeros(generator.padded_vocab_size)
    bias[generator.tokenizer.single_id("▁Yes")] = 100
    grammar = Grammar.from_choices([text])
    ours = GrammarFilter(generator.model, generator.tokenizer, grammar)
    assert write(generator, [ours], gen_settings=ExLlamaV2Sampler.Settings(token_bias=bias)) == text
    assert generate(generator, "A", grammar, token_bias=bias)[0].text == text
