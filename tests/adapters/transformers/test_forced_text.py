"""`generate` gives the model forced text in one pass, cut as its tokenizer would cut it."""

import re

import pytest
import torch
from hosts import distilgpt2, flan_t5, llama_tokenizer, load_tokenizer, tiny_gpt2, tiny_llama
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM

from transformers_cfg import Grammar, Matcher, Vocabulary, attach, generate
from transformers_cfg._masks.forced_text import forced_tokens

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
        kind,
        vocab_size=50257,
        pad_token_id=None,
        eos_token_id=50256,
        initializer_range=0.5,
        **sizes,
    )
    return AutoModelForCausalLM.from_config(config).eval()


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "gemma2", "phi3"])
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


@pytest.mark.parametrize("forced_text", [True, False])
def test_the_first_word_after_a_special_token_has_no_space(forced_text):
    tokenizer = llama_tokenizer()
    tokenizer.add_tokens(["[TOOL]"], special_tokens=True)
    model, wanted = tiny_llama(tokenizer), tokenizer.convert_tokens_to_ids(["[TOOL]", "▁yes"])
    bias = torch.zeros(len(tokenizer)).index_fill(0, torch.tensor(wanted), 100)
    model.lm_head.bias = torch.nn.Parameter(bias)
    grammar = Grammar.token("[TOOL]") + "yes"
    [completion] = generate(model, "A", grammar, tokenizer=tokenizer, forced_text=forced_text)
    assert (completion.text, completion.token_ids) == ("[TOOL]yes", wanted)


LETTERS = Grammar.from_regex("[a-z]{12}")


def assert_steps_token_by_token(model, reason):
    options = {"tokenizer": distilgpt2()[1]}
    expected = generate(model, "A", LETTERS, forced_text=False, **options)
    assert generate(model, "A", LETTERS, **options) == expected
    with pytest.raises(ValueError, match=reason):
        generate(model, "A", LETTERS, forced_text=True, **options)
    return expected


@pytest.mark.parametrize("method", ["PromptTuningConfig", "PrefixTuningConfig"])
def test_pefts_virtual_tokens_reach_the_model(method):
    peft = pytest.importorskip("peft")
    base = generate(tiny_model("llama"), "A", LETTERS, tokenizer=distilgpt2()[1])
    config = getattr(peft, method)(task_type="CAUSAL_LM", num_virtual_tokens=8)
    model = peft.get_peft_model(tiny_model("llama"), config).eval()
    torch.nn.init.normal_(model.prompt_encoder["default"].embedding.weight, std=3)
    assert assert_steps_token_by_token(model, "PEFT") != base


def test_lora_and_an_attached_model_still_skip():
    peft = pytest.importorskip("peft")
    config = peft.LoraConfig(task_type="CAUSAL_LM", init_lora_weights=False)
    model, tokenizer = peft.get_peft_model(tiny_model("llama"), config).eval(), distilgpt2()[1]
    attach(model.get_base_model(), tokenizer)
    skipping, stepping = (
        generate(model, "A", LETTERS, tokenizer=tokenizer, forced_text=on) for on in (True, False)
    )
    assert skipping == stepping


def test_a_model_that_prepares_its_own_inputs():
    plain = tiny_model("llama")
    base = generate(plain, "A", LETTERS, tokenizer=distilgpt2()[1])

    class Shifted(type(plain)):
        def prepare_inputs_for_generation(self, input_ids, **kwargs):
            return super().prepare_inputs_for_generation(input_ids + 1, **kwargs)

    plain.__class__ = Shifted
    assert assert_steps_token_by_token(plain, "own prepare_inputs_for_generation") != base


def test_a_model_that_is_set_to_guidance():
    model = tiny_model("llama")
    model.generation_config.guidance_scale = 3.0
    assert_steps_token_by_token(model, "guidance_scale")


def test_a_sharded_model(monkeypatch):
    """The flag that FSDP sets stands in for several ranks."""
    model = tiny_model("llama")
    model._is_fsdp_managed_module = True
    monkeypatch.setattr(torch.distributed, "get_world_size", lambda *_: 1)
    assert_steps_token_by_token(model, "sharded")


RECORD = Grammar.from_json_schema(
    {
        "type": "object",
        "properties": {
            "the first name": {"type": "string", "maxLength": 12},
            "the year of birth": {"type": "integer", "minimum": 0, "maximum": 2000},
            "is still alive": {"type": "boolean"},
        },
        "required": ["the first name", "the year of birth", "is still alive"],
        "additionalProperties": False,
    }
)


@pytest.mark.parametrize("kind", ["gpt2", "llama", "mistral", "gemma2"])
@pytest.mark.parametrize("longest_unwindowed", [0, 4096])
def test_drafts_that_are_cut_from_a_batch_leave_no_trace(kind, longest_unwindowed, monkeypatch):
    """Random weights refuse most drafts. The judge is one pass over the whole text."""
    name = "transformers_cfg.adapters.transformers._stepper._LONGEST_UNWINDOWED"
    monkeypatch.setattr(name, longest_unwindowed)
    model, prompts = tiny_model(kind), [[5], list(range(100, 112)), [7, 8, 9]]
    options = {"tokenizer": distilgpt2()[1], "logprobs": 0, "max_new_tokens": 50}
    for prompt, completion in zip(
        prompts, generate(model, prompts, RECORD, **options), strict=True
    ):
        tokens = completion.token_ids
        logits = model(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 :]
        expected = logits.log_softmax(-1)[range(len(tokens)), tokens].tolist()
        assert completion.token_logprobs == pytest.approx(expected, abs=1e-3)


def test_a_batch_whose_longest_row_fills_the_context():
    model, tokenizer = tiny_gpt2(), distilgpt2()[1]
    prompts = [[5] * (model.config.n_positions - 30), [6], [7] * 9]
    found = generate(model, prompts, RECORD, tokenizer=tokenizer, temperature=1.0, seed=0)
    assert all(RECORD.accepts(completion.text) for completion in found)


def test_a_schema_at_default_settings_takes_few_passes(smollm):
    arguments = smollm[0], [{"role": "user", "content": "Describe Ada Lovelace in JSON."}], RECORD
    [completion], passes = counting_passes(*arguments, tokenizer=smollm[1])
    assert len(completion.token_ids) / passes > 2.2


def test_torchs_own_seed_repeats_a_call():
    def sample(seed):
        torch.manual_seed(seed)
        return generate(tiny, "A", LETTERS, tokenizer=distilgpt2()[1], do_sample=True)

    tiny = tiny_gpt2()
    assert sample(1) == sample(1) != sample(2)


def test_padding_goes_when_the_longest_row_is_finished():
    """GPT-Neo has a causal mask of the context's size, which the padding would outgrow."""
    sizes = {"hidden_size": 8, "num_layers": 1, "num_heads": 1, "max_position_embeddings": 48}
    config = AutoConfig.for_model("gpt_neo", attention_types=[[["global"], 1]], **sizes)
    model = AutoModelForCausalLM.from_config(config).eval()
    grammars = [Grammar.from_regex(r"(one\n){10}[0-9]"), Grammar.from_regex(r"([0-9]\n){19}")]
    found = generate(model, [[5] * 8, [6]], grammars, tokenizer=distilgpt2()[1])
    assert [len(completion.token_ids) for completion in found] == [21, 38]


@pytest.mark.parametrize("options", [{"repetition_penalty": 9.0}, {"min_length": 5}], ids=str)
def test_penalties_do_not_see_the_padding_of_a_batch(options):
    """The model would rather end than go on, and the padding is made of end tokens."""
    model, tokenizer = tiny_gpt2(), distilgpt2()[1]
    model.lm_head.bias = torch.nn.Parameter(torch.zeros(50257))
    model.lm_head.bias.data[[tokenizer.encode("a")[0], 50256]] = torch.tensor([5.0, 9.0])
    arguments = {"grammar": Grammar.from_regex("a*"), "tokenizer": tokenizer, **options}
    [alone] = generate(model, [5], **arguments)
    assert generate(model, [[5], [6] * 8], **arguments)[0] == alone


def test_stopping_criteria_see_the_whole_batch():
    def first_row_only(ids, scores, **_):
        return torch.tensor([True, False])

    options = {"tokenizer": distilgpt2()[1], "stopping_criteria": [first_row_only]}
    found = generate(tiny_gpt2(), ["A", "B"], PERSON, **options)
    assert [completion.finish_reason for completion in found] == ["length", "stop"]


def test_a_model_that_is_set_to_remove_nan():
    model = tiny_gpt2()
    model.lm_head.bias = torch.nn.Parameter(torch.full((50257,), torch.nan))
    model.generation_config.remove_invalid_values = True
    assert LETTERS.accepts(generate(model, "A", LETTERS, tokenizer=distilgpt2()[1])[0].text)


@pytest.mark.parametrize("kind", ["switch_transformers", "fsmt"])
def test_unusual_encoder_decoders(kind):
    """One has its own class of encoder output, and one is causal only without a cache."""
    torch.manual_seed(0)
    sizes = {"num_layers": 2, "num_decoder_layers": 2, "d_ff": 8, "d_kv": 4, "num_experts": 2}
    sizes |= {"num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1, "vocab_size": 50257}
    if kind == "fsmt":
        pytest.importorskip("transformers", "5")  # before, its own loop differs from a plain pass
        sizes = {"encoder_layers": 2, "decoder_layers": 2, "init_std": 0.5, "num_beams": 1}
        sizes |= {"src_vocab_size": 50257, "tgt_vocab_size": 50257, "pad_token_id": 3}
    config = AutoConfig.for_model(kind, d_model=16, decoder_start_token_id=2, **sizes)
    model = AutoModelForSeq2SeqLM.from_config(config).eval()
    model.generation_config.eos_token_id = 50256
    options = {"tokenizer": distilgpt2()[1], "logprobs": 0, "repetition_penalty": 1.1}
    completion, _ = generate(model, [[5, 6], [7, 8]], PERSON, max_new_tokens=20, **options)
    tokens = completion.token_ids
    ids = {"input_ids": torch.tensor([[5, 6]]), "decoder_input_ids": torch.tensor([[2, *tokens]])}
    expected = model(**ids, use_cache=False).logits[0].log_softmax(-1)[range(len(tokens)), tokens]
    assert completion.token_logprobs == pytest.approx(expected.tolist(), abs=1e-3)
