"""`choose` against a plain forward pass over each prompt and choice."""

import enum
import math
import random

import pytest
import torch
from hosts import distilgpt2, flan_t5, llama_tokenizer, tiny_bart, tiny_llama
from tables import Table
from transformers import AutoConfig, AutoModelForCausalLM

from transformers_cfg import GrammarError, choose
from transformers_cfg._cli.main import main

pytestmark = pytest.mark.main_mode

LABELS = ["card", "card lost", "card lost or stolen", "cash", "", "top up by card", "naïve 🦀"]
PROMPTS = ["The label of this is:", "The label of that other one is:", "The label of"]


def tiny_model(kind, **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2}
    sizes |= {"num_attention_heads": 2, "num_key_value_heads": 2, "vocab_size": 50257}
    others = {"initializer_range": 0.3, "pad_token_id": None, "eos_token_id": 50256}
    return AutoModelForCausalLM.from_config(
        AutoConfig.for_model(kind, **sizes, **others, **settings)
    ).eval()


@torch.no_grad()
def plain_logprob(model, tokenizer, prompt, tokens, ends=None):
    ids = tokenizer.encode(prompt)
    if model.config.is_encoder_decoder:
        inputs = {"input_ids": [ids], "decoder_input_ids": [[0, *tokens]]}
    else:
        inputs = {"input_ids": [ids + tokens]}
    logits = model(**{name: torch.tensor(value) for name, value in inputs.items()}).logits
    logprobs = logits[0, -len(tokens) - 1 :].log_softmax(-1)
    end = logprobs[-1, ends or [tokenizer.eos_token_id]].logsumexp(0)
    return float(logprobs[range(len(tokens)), tokens].sum() + end)


def assert_exact(model, tokenizer, prompts, labels):
    results = choose(model, prompts, labels, tokenizer=tokenizer)
    for prompt, choices in zip(prompts, results, strict=True):
        tokens = {text: tokenizer.encode(text, add_special_tokens=False) for text in labels}
        expected = {text: plain_logprob(model, tokenizer, prompt, tokens[text]) for text in labels}
        assert {c.text: c.logprob for c in choices} == pytest.approx(expected, abs=2e-3)
        shares = torch.tensor(sorted(expected.values(), reverse=True)).softmax(0).tolist()
        assert [c.probability for c in choices] == pytest.approx(shares, abs=1e-3)


@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("llama", {}),
        ("llama", {"attn_implementation": "eager"}),
        ("gpt2", {}),
        ("mistral", {"sliding_window": 4}),
        ("mistral", {"sliding_window": 400}),
        ("falcon", {"alibi": True}),
    ],
    ids=str,
)
def test_the_scores_are_exact(kind, settings):
    assert_exact(tiny_model(kind, **settings), distilgpt2()[1], PROMPTS, LABELS)


def test_an_encoder_decoder():
    assert_exact(*flan_t5(), PROMPTS[:2], LABELS[:4])


@pytest.mark.parametrize(("kind", "settings"), [("llama", {}), ("falcon", {"alibi": True})])
def test_more_choices_than_fit_in_a_pass(kind, settings, monkeypatch):
    for name in ("_TREE_NODES", "_MOST_ROWS"):
        monkeypatch.setattr(f"transformers_cfg._runtime.choices.tree_reader.{name}", 2)
    assert_exact(tiny_model(kind, **settings), distilgpt2()[1], ["A", "B c"], LABELS)


def test_each_shared_prefix_is_read_once():
    model, tokenizer = tiny_model("llama"), distilgpt2()[1]
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    read = []
    choose(model, PROMPTS[:2], LABELS[:3], tokenizer=tokenizer)
    assert read == [6, 4, 6, 4]  # the second prompt's first two tokens are not read again


def test_every_end_token_counts():
    model, tokenizer = tiny_model("llama"), distilgpt2()[1]
    model.generation_config.eos_token_id = ends = [50256, 198]
    [choice] = choose(model, "A", ["cash"], tokenizer=tokenizer)
    expected = plain_logprob(model, tokenizer, "A", tokenizer.encode("cash"), ends)
    assert choice.logprob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("blanks", ["N/A", ["N/A", "The label of nothing is:"]], ids=str)
def test_calibration_divides_by_the_mean_probability_without_content(blanks):
    arguments = {"model": tiny_model("llama"), "choices": LABELS, "tokenizer": distilgpt2()[1]}
    several = [blanks] if isinstance(blanks, str) else blanks
    own, *priors = (
        {c.text: math.exp(c.logprob) for c in choices}
        for choices in choose(prompt=[PROMPTS[0], *several], **arguments)
    )
    ratios = {text: own[text] / sum(prior[text] for prior in priors) for text in LABELS}
    found = choose(prompt=PROMPTS[0], calibrate=blanks, **arguments)
    assert [c.text for c in found] == sorted(ratios, key=ratios.get, reverse=True)
    for choice in found:
        assert choice.probability == pytest.approx(ratios[choice.text] / sum(ratios.values()), 1e-2)
        assert math.exp(choice.logprob) == pytest.approx(own[choice.text], 1e-2)
    [best] = choose(prompt=PROMPTS[0], calibrate=blanks, top_k=1, **arguments)
    assert (best.text, best.probability) == (found[0].text, 1)


PIECES = [*"abcd", "ab", "cd", "abc", "da"]


@pytest.mark.parametrize("can_cut", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_the_best_first_search_finds_the_true_best(seed, can_cut):
    rng = random.Random(seed)
    texts = ["".join(rng.choices("abcd", k=rng.randint(3, 9))) for _ in range(1500)]
    whole, searched = (Table(PIECES, seed, sharpness=3, can_cut=can_cut) for _ in range(2))
    everything, best = choose(whole, [0], texts), choose(searched, [0], texts, top_k=5)
    assert len(everything) == len(set(texts))
    assert [c.text for c in best] == [c.text for c in everything[:5]]
    assert [c.logprob for c in best] == pytest.approx([c.logprob for c in everything[:5]])
    assert sum(c.probability for c in best) == pytest.approx(1)
    assert sum(map(sum, searched.passes)) < sum(map(sum, whole.passes)) / 2


def test_a_million_choices_are_neither_all_tokenized_nor_all_scored():
    model = Table("0123456789", script="271828")
    model.encode = lambda text, encode=model.encode: encoded.append(text) or encode(text)
    encoded = []
    [best] = choose(model, [0], (f"{number:06}" for number in range(10**6)), top_k=1)
    assert best.text == "271828"
    assert len(encoded) < 10**4


def test_the_name_of_a_special_token_stays_text():
    model, tokenizer = tiny_model("llama"), distilgpt2()[1]
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.extend(ids[0][0]))
    read = []
    choose(model, "A", ["<|endoftext|>"], tokenizer=tokenizer)
    assert tokenizer.decode(read, skip_special_tokens=True) == "A<|endoftext|>"


@pytest.mark.parametrize("few", [0, 256])
def test_sentencepiece_gets_the_tokens_that_the_model_would_write(few, monkeypatch):
    monkeypatch.setattr("transformers_cfg._runtime.choices.catalogue._FEW", few)
    model = tiny_llama(tokenizer := llama_tokenizer())
    pieces = {" yes": "▁yes", "yes": "▁yes", " no": "▁no", "a</s>x": "▁a </ s > x"}
    expected = {
        text: plain_logprob(model, tokenizer, "A:", tokenizer.convert_tokens_to_ids(own.split()))
        for text, own in pieces.items()
    }
    for top_k in (None, 3):
        found = choose(model, "A:", pieces, tokenizer=tokenizer, top_k=top_k)
        best = {t: expected[t] for t in sorted(expected, key=expected.get, reverse=True)[:top_k]}
        assert {c.text: c.logprob for c in found} == pytest.approx(best, abs=2e-3)


@pytest.mark.parametrize("top_k", [None, 1, 5])
def test_the_callers_own_strings_come_back(top_k):
    labels = enum.Enum("Label", {"AB": "ab", "CD": "cd"}, type=str)
    assert choose(Table(PIECES, script="cd"), [0], labels, top_k=top_k)[0].text is labels.CD


def test_the_search_does_not_read_a_long_choice_again_for_each_token():
    model = Table("ab", script="ab" * 50)
    assert choose(model, [0], ["ab" * 50, "b"], top_k=1)[0].text == "ab" * 50
    assert len(model.passes) < 300


def test_choices_with_a_long_common_start_share_a_pass():
    model, tokenizer = tiny_model("llama"), distilgpt2()[1]
    model.model.embed_tokens.register_forward_hook(lambda _, ids, __: read.append(ids[0].numel()))
    read = []
    choose(model, "A", [" a" * 260 + end for end in (" b", " c", " d")], tokenizer=tokenizer)
    assert read == [1, 263]


@pytest.mark.filterwarnings("error:Unfeasible length")
def test_a_minimum_length_does_not_count():
    model, tokenizer = tiny_bart()
    [choice] = choose(model, "A", [""], tokenizer=tokenizer)
    logits = model(torch.tensor([[0, 250, 2]]), decoder_input_ids=torch.tensor([[2, 0]])).logits
    assert choice.logprob == pytest.approx(logits[0, -1].log_softmax(0)[2].item(), abs=1e-3)


@pytest.mark.parametrize("top_k", [None, 2])
def test_logits_that_cannot_score_the_choices(top_k):
    model, tokenizer = tiny_model("llama"), distilgpt2()[1]
    model.generation_config.eos_token_id, model.lm_head = 0, torch.nn.Linear(16, 100)
    with pytest.raises(GrammarError, match=r"'cash' has the token \d+, but the model has only 100"):
        choose(model, "A", ["a", "cash", "card"], tokenizer=tokenizer, top_k=top_k)
    model.model.embed_tokens.weight.data[tokenizer.encode("b")] = math.nan
    with pytest.raises(RuntimeError, match="logits are not finite"):
        choose(model, "A", ["a", "b", "c"], tokenizer=tokenizer, top_k=top_k)


def test_bad_input_is_named():
    model, tokenizer = flan_t5()
    with pytest.raises(GrammarError, match=r"cannot spell the choice '\{b\}'"):
        choose(model, "A", ["a", "{b}"], tokenizer=tokenizer)
    with pytest.raises(GrammarError):
        choose(model, "A", [], tokenizer=tokenizer)
    with pytest.raises(GrammarError, match=r"'b.ud800' is not Unicode text at character 1"):
        choose(model, "A", ["a", "b\ud800"], tokenizer=tokenizer)
    for one in ("yes", b"yes"):
        with pytest.raises(TypeError, match="list"):
            choose(model, "A", one, tokenizer=tokenizer)
    with pytest.raises(ValueError, match="top_k must be"):
        choose(model, "A", ["a"], tokenizer=tokenizer, top_k=0)
    assert choose(model, [], ["a"], tokenizer=tokenizer) == []


def test_a_choice_that_the_context_cannot_hold():
    model, tokenizer = tiny_model("gpt2", n_positions=8), distilgpt2()[1]
    assert len(choose(model, [5] * 5, ["card lost"], tokenizer=tokenizer)) == 1
    with pytest.raises(ValueError, match="shorten one by at least 2 tokens"):
        choose(model, [5] * 5, LABELS[:3], tokenizer=tokenizer)


def test_a_model_that_runs_only_in_its_own_loop():
    with pytest.raises(ValueError, match="cannot score the choices: this model"):
        choose(tiny_model("xlstm"), "A", ["a"], tokenizer=distilgpt2()[1])


def test_the_command(tmp_path, capfd):
    file = tmp_path / "cities.txt"
    file.write_bytes("\ufeffRome\r\n\r\nParis\r\nBerlin".encode())
    arguments = ["choose", "--model", "google/flan-t5-small", "--choices-file", str(file)]
    arguments += ["--prompt", "Paris is the capital of France. What is the capital of France?"]
    assert main([*arguments, "--calibrate", "What is the capital of N/A?", "--top-k", "2"]) == 0
    rows = [line.split("\t") for line in capfd.readouterr().out.splitlines()]
    assert (len(rows), rows[0][1]) == (2, "Paris")
    assert float(rows[0][0]) > 0.9
    for content, message in [(b"\n", "has no choices"), (b"caf\xe9", "not UTF-8 at byte 3")]:
        file.write_bytes(content)
        assert main(arguments) == 2
        assert message in capfd.readouterr().err


def test_the_command_reports_a_failure_of_the_engine(capsys, monkeypatch):
    model = Table("ab", sharpness=math.nan)
    monkeypatch.setattr("transformers_cfg._cli.choose.load_from_arguments", lambda _: (model, None))
    assert main(["choose", "--model", "m", "--prompt", "a", "--choice", "b"]) == 2
    assert "the engine failed: the model's logits are not finite" in capsys.readouterr().err
