"""`constrain`, on mamba-ssm's own `generate`."""

import pytest
import torch
from cases import CASES, ENDLESS, RECORD, counting_down, is_endless

from transformers_cfg import Vocabulary


@pytest.fixture
def write(loaded):
    from transformers_cfg.adapters.mamba import constrain

    model, tokenizer = loaded
    model._decoding_cache = None  # its graphs cannot take a smaller batch than before

    def run(grammar, rows=1, max_length=42, budget=True, **options):
        constrained = constrain(model, grammar, tokenizer, budget=budget)
        torch.manual_seed(0)
        output = constrained.generate(torch.tensor([[50, 60]] * rows), max_length, **options)
        return tokenizer.batch_decode(output[:, 2:], skip_special_tokens=True), output

    return run


@pytest.mark.parametrize("options", [{}, {"top_k": 0}, {"top_k": 9, "cg": True}], ids=str)
def test_rows_that_end_at_different_steps(write, options):
    grammars, judges = zip(*CASES, strict=True)
    texts, output = write(grammars, rows=3, **options)
    assert all(judge(text) for judge, text in zip(judges, texts, strict=True))
    assert output.shape[1] < 42


def test_graphs_give_the_same_text_and_keep_no_mask(write, model):
    prompt = torch.tensor([[50, 60]])
    free = model.generate(prompt, 8)
    for _ in range(2):
        assert write(RECORD, cg=True)[0] == write(RECORD)[0]
    assert torch.equal(model.generate(prompt, 8, cg=True), free)


def test_the_budget_is_what_max_length_leaves(write):
    assert is_endless(write(ENDLESS, max_length=10)[0][0])
    assert not write(ENDLESS, max_length=4, budget=False)[0][0].endswith("~")


def test_a_users_constraint(write, loaded):
    assert write(counting_down(Vocabulary.from_tokenizer(loaded[1])), rows=2)[0] == ["321"] * 2


def test_teacher_forcing_is_refused(write):
    with pytest.raises(ValueError, match="teacher_outputs"):
        write(RECORD, teacher_outputs=torch.zeros((1, 9), dtype=torch.long))
