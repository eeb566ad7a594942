"""Where a text ends: at any end token, and also when transformers takes a step too many."""

import pytest
import torch
import transformers
from hosts import END, SMALL, A, B, Z, always_prefers, tiny_llama

from transformers_cfg import (
    Grammar,
    GrammarLogitsProcessor,
    StatefulLogitsProcessor,
    attach,
    generate,
    stream,
)
from transformers_cfg._runtime.generate import join

pytestmark = pytest.mark.main_mode

LETTERS = Grammar.from_regex("[a-z]+")
ONLY_B = Grammar.from_choices(["b"])


@pytest.fixture
def fine_tune(smollm):
    """It wants to end with its tokenizer's end token, which its generation config does not name."""
    tokenizer = smollm[1]
    model = tiny_llama(tokenizer)
    model.generation_config.eos_token_id = 0
    bias = torch.zeros(len(tokenizer))
    bias[tokenizer.eos_token_id], bias[0] = 100, -100
    model.lm_head.bias = torch.nn.Parameter(bias)
    return model, tokenizer


@pytest.mark.parametrize("options", [{}, {"forced_text": False}, {"num_beams": 2}], ids=str)
def test_generate_ends_at_the_tokenizers_end_token_too(fine_tune, options):
    model, tokenizer = fine_tune
    [completion] = generate(model, "A", LETTERS, tokenizer=tokenizer, max_new_tokens=9, **options)
    assert (len(completion.token_ids), completion.finish_reason) == (1, "stop")


def test_so_does_an_attached_model_unless_the_call_names_its_own(fine_tune):
    model, tokenizer = fine_tune
    attach(model, tokenizer)
    prompt, options = torch.tensor([[100]]), {"grammar": LETTERS, "max_new_tokens": 9}
    assert model.generate(prompt, **options)[0, 2:].tolist() == [tokenizer.eos_token_id]
    assert tokenizer.eos_token_id not in model.generate(prompt, eos_token_id=0, **options)


@pytest.fixture(params=["at once", "deferred"])
def stop_check(request, monkeypatch):
    """On mps and compiled CUDA, transformers learns of the end one step late."""
    if request.param == "deferred":
        check = getattr(transformers.generation.utils, "DeferredStopCheck", None)
        if check is None:
            pytest.skip("this version of transformers never defers")
        monkeypatch.setattr(check, "is_supported", lambda *_, **__: True)
        monkeypatch.setattr(torch, "Event", NoEvent)
    return request.param


class NoEvent:
    def __init__(self, **_):
        self.record = self.synchronize = lambda: None


class OneB:
    def __init__(self):
        self.rest = [B, END]

    def allowed_tokens(self):
        return self.rest[:1]

    def advance(self, token_id):
        self.rest = self.rest[1:]


def new_tokens(processor, prompt, *others):
    output = always_prefers(A).generate(
        torch.tensor([prompt]),
        attention_mask=torch.ones(1, len(prompt), dtype=torch.long),
        logits_processor=[*others, processor],
        max_new_tokens=6,
    )
    return output[0, len(prompt) :].tolist()


def test_a_constraint_that_allows_nothing_after_its_end(stop_check):
    steps = []
    tokens = new_tokens(StatefulLogitsProcessor(OneB), [Z], lambda _, s: steps.append(1) or s)
    assert tokens == [B, END]
    assert len(steps) == 2 + (stop_check == "deferred")


def test_a_constraint_that_allows_nothing_before_its_end_still_raises(stop_check):
    class NoEnd(OneB):
        def __init__(self):
            self.rest = [B]

    with pytest.raises(ValueError, match="NoEnd allows none"):
        new_tokens(StatefulLogitsProcessor(NoEnd), [Z])


@pytest.mark.parametrize("more", [[], [A], [END], [A, A]], ids=str)
@pytest.mark.parametrize(
    "make",
    [lambda: GrammarLogitsProcessor(ONLY_B, SMALL), lambda: StatefulLogitsProcessor(OneB)],
    ids=["grammar", "constraint"],
)
def test_a_finished_output_in_the_next_prompt(stop_check, make, more):
    processor = make()
    first = new_tokens(processor, [Z])
    assert first == new_tokens(processor, [Z, *first, *more]) == [B, END]


def test_a_stream_has_no_token_too_many(stop_check, smollm):
    arguments = tiny_llama(smollm[1]), "A", Grammar.from_regex("[a-z]{3};[a-z]{3}")
    for stop in (None, ";"):
        options = {"tokenizer": smollm[1], "forced_text": False, "stop": stop}
        whole = join(list(stream(*arguments, **options)))
        assert len(whole.text) == (3 if stop else 7)
