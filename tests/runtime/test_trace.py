"""`generate --trace`, against probabilities that are worked out from the model directly."""

import pytest
import torch

from transformers_cfg import Grammar, generate
from transformers_cfg._cli.main import main
from transformers_cfg._runtime.trace import traced

PROMPT = "The capital of France is"


def trace(smollm, grammar, **options):
    pieces = list(traced(smollm[0], PROMPT, grammar, tokenizer=smollm[1], **options))
    tokens = [token for piece, _ in pieces for token in piece.token_ids]
    return tokens, [step for _, steps in pieces for step in steps]


def test_the_figures_are_the_models_own(smollm):
    model, tokenizer = smollm
    tokens, steps = trace(smollm, Grammar.from_regex("[0-9]{3}"), temperature=0.5, seed=1)
    prompt = tokenizer.encode(PROMPT)
    with torch.no_grad():
        chances = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :].softmax(-1)
    end = tokenizer.eos_token_id
    allowed = [tokenizer.convert_tokens_to_ids(list("0123456789"))] * 3 + [[end]]
    for step, row, token, legal in zip(steps, chances, [*tokens, end], allowed, strict=True):
        assert step.removed == pytest.approx(1 - float(row[legal].sum()), abs=1e-3)
        assert step.got_probability == pytest.approx(float(row[token]), rel=1e-2)
        assert step.wanted_probability == pytest.approx(float(row.max()), rel=1e-2)
        assert step.is_overruled == (int(row.argmax()) not in legal)
    assert (steps[0].wanted, steps[-1].got) == ('" Paris"', "(end)")


def test_tracing_changes_nothing_and_a_free_grammar_overrules_nothing(smollm):
    grammar = Grammar.from_gbnf("root ::= .*")
    options = {"max_new_tokens": 5, "budget": False}
    tokens, steps = trace(smollm, grammar, **options)
    assert (
        tokens == generate(smollm[0], PROMPT, grammar, tokenizer=smollm[1], **options)[0].token_ids
    )
    assert [(step.is_overruled, step.removed < 0.05) for step in steps] == [(False, True)] * 5


def test_what_the_budget_removes_is_counted(smollm):
    _, steps = trace(smollm, Grammar.from_gbnf('root ::= .* "!"'), max_new_tokens=2)
    assert [step.is_overruled for step in steps] == [False, True]


def test_beams_are_refused(smollm):
    with pytest.raises(ValueError, match="beams"):
        trace(smollm, Grammar.builtin("json"), num_beams=2)


def test_the_table_stays_off_standard_output(capfd):
    arguments = ["--model", "distilbert/distilgpt2", "--prompt", PROMPT, "--choice", "😀"]
    assert main(["generate", *arguments, "--trace"]) == 0
    output, errors = capfd.readouterr()
    assert output == "😀\n"
    heading, first, *_, last = errors[errors.index("step  ") :].splitlines()
    assert heading.split() == ["step", "wanted", "got", "removed"]
    assert "b'\\xf0" in first
    assert first.endswith("100.0%  overruled")
    assert last.startswith("The grammar overruled the model at")
