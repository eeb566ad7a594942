"""`constrain` on mamba-ssm's own `generate`, and our loops on its states."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import CASES, ENDLESS, RECORD, counting_down, is_endless

from transformers_cfg import Grammar, Vocabulary, generate
from transformers_cfg._runtime.sampling import Sampling

MAMBA2 = {"layer": "Mamba2", "headdim": 8, "d_state": 8, "use_mem_eff_path": False}
ATTENTION = {"num_heads": 2, "num_heads_kv": 1, "causal": True}
KINDS = {
    "mamba": {},
    "mamba2": {"ssm_cfg": MAMBA2},
    "hybrid": {"ssm_cfg": MAMBA2, "attn_layer_idx": [0], "attn_cfg": ATTENTION},
    "hybrid with a convolution": {"attn_layer_idx": [1], "attn_cfg": ATTENTION | {"d_conv": 4}},
}
FORM = Grammar.from_regex("the name is [a-z]{2,5} and the age is [0-9]{2} years")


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


def new_model(kind):
    """Two layers, with weights so large that each earlier token shows in the logits."""
    from mamba_ssm.models.config_mamba import MambaConfig
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    plain = {"rms_norm": False, "fused_add_norm": False, "tie_embeddings": False}
    sizes = {"d_model": 16, "n_layer": 2, "vocab_size": 1024, "pad_vocab_size_multiple": 100}
    model = MambaLMHeadModel(MambaConfig(**sizes, **plain, **KINDS[kind])).requires_grad_(False)
    torch.manual_seed(0)
    for weights in model.parameters():
        weights.normal_(std=0.5)
    return model


@pytest.fixture
def call(loaded):
    def run(model, prompt, grammar, **options):
        return generate(model, prompt, grammar, tokenizer=loaded[1], max_new_tokens=30, **options)

    return run


@pytest.fixture(scope="module")
def twins(engine):
    """A model of mamba-ssm, and one of transformers with the same weights."""
    from transformers import MambaConfig, MambaForCausalLM

    model = new_model("mamba")
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "vocab_size": 1100}
    twin = MambaForCausalLM(MambaConfig(**sizes, tie_word_embeddings=False, eos_token_id=2))
    weights = {k.replace("embedding", "embeddings"): v for k, v in model.state_dict().items()}
    # mamba-ssm's RMSNorm needs a GPU, so the twin takes its LayerNorm.
    twin.backbone.norm_f = torch.nn.LayerNorm(16)
    for layer in twin.backbone.layers:
        layer.norm = torch.nn.LayerNorm(16)
    twin.load_state_dict(weights)
    return model, twin.eval()


@pytest.mark.parametrize("kind", KINDS)
def test_the_logits_after_forks_and_reorders_are_those_of_a_plain_pass(engine, kind):
    from transformers_cfg.adapters.mamba._stepper import MambaStepper

    model = new_model(kind)
    stepper = MambaStepper(
        model, SimpleNamespace(max_new_tokens=9, sampling=Sampling.take_from({}))
    )

    def append(tokens, counts):
        for row, more, count, logits in zip(
            rows, tokens, counts, stepper.append(tokens, counts), strict=True
        ):
            row += more
            plain = model(torch.tensor([row])).logits[0, len(row) - count :]
            np.testing.assert_allclose(logits, plain, atol=1e-4)

    for prompt, opening in ([50], []), ([50, 60, 70, 80, 90], [30, 31]):
        rows = [list(prompt)]
        stepper.start([SimpleNamespace(prompt=prompt)])
        append([opening], [len(opening) + 1])
        for order, width in ([0, 0, 0], 1), ([2, 0, 1], 3), ([1, 1, 2, 0], 1), ([3, 1], 2):
            stepper.select(order)
            rows = [list(rows[row]) for row in order]
            tokens = torch.randint(1024, (len(rows), width)).tolist()
            append(tokens, [(width + row) % (width + 1) for row in range(len(rows))])


@pytest.mark.parametrize(
    "options", [{"forced_text": False}, {"num_beams": 3, "num_return_sequences": 3}], ids=str
)
def test_texts_and_scores_are_those_of_transformers(call, twins, options):
    arguments = ["A", "A longer prompt", "B"], [FORM, RECORD, FORM]
    ours, theirs = (call(model, *arguments, logprobs=2, **options) for model in twins)
    assert_the_same(ours, theirs)
    unscored = call(twins[0], *arguments, **options)
    assert [each.text for each in unscored] == [each.text for each in theirs]


def assert_the_same(ours, theirs):
    for one, other in zip(ours, theirs, strict=True):
        assert (one.token_ids, one.finish_reason) == (other.token_ids, other.finish_reason)
        assert one.logprob == pytest.approx(other.logprob, abs=1e-3)
        assert one.token_logprobs == pytest.approx(other.token_logprobs, abs=1e-3)
        assert one.allowed_probabilities == pytest.approx(other.allowed_probabilities, abs=1e-4)
        assert one.top_logprobs == [pytest.approx(top, abs=1e-3) for top in other.top_logprobs]


@pytest.mark.parametrize("grammar", [FORM, None])
def test_its_own_loop_gives_the_same_scores(call, twins, grammar):
    expected = call(twins[0], "A", grammar, logprobs=2, forced_text=False)
    assert_the_same(call(twins[0], "A", grammar, logprobs=2, cg=True), expected)


@pytest.mark.parametrize("options", [{"forced_text": True}, {"repetition_penalty": 3.0}], ids=str)
def test_sampled_and_forced_tokens_have_the_scores_of_a_plain_pass(call, twins, options):
    options = {"temperature": 2.0, "seed": 1, "num_return_sequences": 3, **options}
    completions = call(twins[0], [[50, 60], [70]], FORM, logprobs=0, **options)
    unscored = call(twins[0], [[50, 60], [70]], FORM, **options)
    assert [each.token_ids for each in unscored] == [each.token_ids for each in completions]
    for prompt, completion in zip([[50, 60]] * 3 + [[70]] * 3, completions, strict=True):
        tokens = completion.token_ids
        logits = twins[1](torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :]
        plain = logits.log_softmax(-1)[range(len(tokens)), tokens]
        assert completion.token_logprobs == pytest.approx(plain.tolist(), abs=1e-3)


def test_forced_text_at_the_start_and_the_end_takes_no_pass(call, engine):
    model, widths = new_model("mamba"), []
    model.register_forward_pre_hook(lambda _, inputs: widths.append(inputs[0].shape[1]))
    [completion] = call(model, [50], Grammar.from_regex("the answer is [0-9], and that is all"))
    assert widths[0] > 3
    assert set(widths[1:]) <= {1}
    assert sum(widths) < len(completion.token_ids) - 2


def test_the_padding_of_the_logits_is_never_chosen(call, engine):
    model = new_model("mamba").to(torch.bfloat16)
    model.lm_head.weight[1024:] *= 100
    for options in {"num_beams": 2}, {}, {"repetition_penalty": 1.1}:
        [completion] = call(model, "A", None, logprobs=1, **options)
        assert max(completion.token_ids) < 1024 <= min(completion.top_logprobs[0])


def test_its_own_options_rule_out_beams(call, model):
    with pytest.raises(ValueError, match="the option cg"):
        call(model, "A", RECORD, num_beams=2, cg=True)


@pytest.mark.parametrize("option", [{"num_beams": 2}, {"logprobs": 1}], ids=str)
def test_a_hybrid_needs_flash_attn(call, monkeypatch, option):
    monkeypatch.setattr("mamba_ssm.modules.mha.flash_attn_with_kvcache", None)
    with pytest.raises(ValueError, match="flash-attn"):
        call(new_model("hybrid"), "A", RECORD, **option)


def test_its_own_loop_gives_no_scores_that_are_wrong(call):
    with pytest.raises(ValueError, match="cannot score the tokens: the option cg"):
        call(new_model("hybrid with a convolution"), "A", RECORD, logprobs=1, cg=True)
