"""`GrammarFilter` in ExLlamaV2's own generator, and our loops on its cache."""

import shutil
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from cases import CASES, ENDLESS, RECORD, SCHEMA, is_endless, is_record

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
    expected, *others = (
        generate(each, *arguments, max_new_tokens=12, forced_text=False)
        for each in (model, model.model, drafting)
    )
    assert others == [expected] * 2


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


@pytest.fixture(scope="module")
def twins(model_path, tmp_path_factory):
    """A generator, and transformers' model. With two layers, the cache depends on attention."""
    from transformers import LlamaConfig, LlamaForCausalLM

    from transformers_cfg.adapters.exllamav2 import _Backend

    folder = shutil.copytree(model_path, tmp_path_factory.mktemp("deep"), dirs_exist_ok=True)
    sizes = {"hidden_size": 64, "intermediate_size": 32, "max_position_embeddings": 1024}
    counts = {"num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1}
    torch.manual_seed(0)
    config = LlamaConfig(**sizes, **counts, vocab_size=1030, initializer_range=0.15, eos_token_id=2)
    LlamaForCausalLM(config).save_pretrained(folder)
    twin = LlamaForCausalLM.from_pretrained(str(folder)).requires_grad_(False)
    return _Backend.load(str(folder), "auto", {})[0], twin


@pytest.fixture
def passes(twins, monkeypatch):
    """The cache and the number of tokens of each forward pass."""
    model, seen = twins[0].model, []
    forward = model.forward_chunk

    def record(input_ids, cache, **options):
        seen.append((cache, input_ids.shape[1]))
        return forward(input_ids, cache, **options)

    monkeypatch.setattr(model, "forward_chunk", record)
    return seen


def walk(model, twin, cache_class, tolerance):
    """Forks, reorders, drops, cuts and outgrows the cache, and checks all logits on the way."""
    from transformers_cfg.adapters.exllamav2._stepper import ExLlamaV2Stepper

    def append(width, count):
        tokens = torch.randint(1024, (len(rows), width)).tolist()
        counts = [count] * (len(rows) - 1) + [count // 2 + 1]
        for row, more, n, logits in zip(
            rows, tokens, counts, stepper.append(tokens, counts), strict=True
        ):
            row += more
            plain = twin(torch.tensor([row])).logits[0, len(row) - n :]
            np.testing.assert_allclose(logits, plain, atol=tolerance)

    torch.manual_seed(0)
    stepper = ExLlamaV2Stepper(model, cache_class, None, rows=4, longest=600)
    steps = [
        ([0, 0, 0], 1, 0),
        ([2, 0, 1], 5, 3),
        ([1, 1, 2, 0], 2, 0),
        ([3, 1], 4, 4),
        ([1], 1, 0),
    ]
    for prompt, more in (
        ([50], []),
        ([50, 60, 70, 80], []),
        ([50, 60, 90, 80, 70], [([0, 0], 260, 1), ([1, 1], 2, 0)]),
    ):
        rows = [list(prompt)]
        stepper.start([SimpleNamespace(prompt=prompt)])
        append(len(prompt) - 1, len(prompt))
        for order, width, cut in steps + more:
            stepper.select(order)
            rows = [list(rows[row]) for row in order]
            append(width, min(width, 4))
            stepper.cut([cut] * len(rows))
            rows = [row[: len(row) - cut] for row in rows]


@pytest.mark.parametrize("limits", [{}, {"max_output_len": 2, "max_input_len": 16}], ids=str)
def test_the_logits_after_forks_and_cuts_are_those_of_a_plain_pass(twins, monkeypatch, limits):
    from exllamav2 import ExLlamaV2Cache

    for name, value in limits.items():
        monkeypatch.setattr(twins[0].model.config, name, value)
    walk(twins[0].model, twins[1], ExLlamaV2Cache, 1e-3)


def test_a_quantized_cache_is_forked_with_its_scales(twins):
    from exllamav2 import ExLlamaV2Cache_Q8

    walk(twins[0].model, twins[1], ExLlamaV2Cache_Q8, 0.3)


def test_without_flash_attn_no_token_sees_its_future(twins, monkeypatch):
    from exllamav2 import ExLlamaV2Cache

    model, softmax = twins[0].model, torch.softmax
    monkeypatch.setattr(model.config, "no_flash_attn", True)
    monkeypatch.setattr(torch.nn.functional, "softmax", lambda x, dim, **_: softmax(x, dim))
    walk(model, twins[1], ExLlamaV2Cache, 1e-3)
    assert not model.config.no_sdpa


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"num_beams": 3, "num_return_sequences": 3},
        {"temperature": 1.5, "seed": 1, "num_return_sequences": 2},
    ],
    ids=str,
)
def test_texts_and_scores_are_those_of_transformers(twins, options):
    arguments = ["Some JSON:", "Some list:"], [Grammar.from_json_schema(SCHEMA), RECORD]
    ours, theirs = (
        generate(m, *arguments, max_new_tokens=30, logprobs=2, **options) for m in twins
    )
    for one, other in zip(ours, theirs, strict=True):
        assert (one.token_ids, one.finish_reason) == (other.token_ids, other.finish_reason)
        assert one.token_logprobs == pytest.approx(other.token_logprobs, abs=1e-3)
        assert one.top_logprobs == [pytest.approx(top, abs=1e-3) for top in other.top_logprobs]


def test_forced_text_takes_fewer_passes_and_leaves_the_generators_cache_alone(twins, passes):
    generator, grammar = twins[0], Grammar.from_json_schema(SCHEMA, whitespace="compact")
    before = [tensor.clone() for tensor in generator.cache.all_tensors()]
    [completion] = generate(generator, "Some JSON:", grammar)
    assert len(passes) < len(completion.token_ids) / 2
    assert {cache.max_seq_len for cache, _ in passes} == {512}  # and not the whole context
    assert all(map(torch.equal, before, generator.cache.all_tensors()))


def test_prompts_that_begin_alike_are_read_once(twins, passes):
    generate(twins[0], [[50] * 100 + [60], [50] * 100 + [70, 80]], RECORD, logprobs=0)
    assert 100 < sum(width for _, width in passes) < 200


@pytest.mark.parametrize("advantage", ["batch", "drafts", "prefix cache", "memory", "SDPA"])
def test_the_generator_keeps_the_calls_that_it_does_better(twins, monkeypatch, advantage):
    from transformers_cfg.adapters.exllamav2 import _Backend

    generator, used = twins[0], []
    prompts = {"batch": ["A", "B"], "prefix cache": [50] * 300}.get(advantage, "A")
    changes = {
        "batch": (generator, "paged", True),
        "drafts": (generator, "num_draft_tokens", 4),
        "memory": (torch.cuda, "mem_get_info", lambda device: (2**20, 2**33)),
        "SDPA": (generator.model.config, "no_flash_attn", True),
    }
    if advantage in changes:
        monkeypatch.setattr(*changes[advantage])
    monkeypatch.setattr(_Backend, "run", lambda *_: used.append(advantage))
    generate(generator, prompts, RECORD)
    assert all(
        is_record(c.text)
        for c in generate(generator, prompts, Grammar.from_choices(["[a]"]), forced_text=True)
    )
    assert used == [advantage]


def test_the_generators_loras_and_kind_of_cache_are_used(twins, passes, monkeypatch):
    from exllamav2 import ExLlamaV2Cache_Q8

    class Lora:
        embed_tokens = lm_head = None

    model, lora = twins[0].model, Lora()
    layer = model.modules_dict["model.layers.0.self_attn.v_proj"]
    monkeypatch.setitem(layer.lora_a_tensors, lora, torch.eye(64, 32))
    monkeypatch.setitem(layer.lora_b_tensors, lora, torch.eye(32) * 5)
    cache = ExLlamaV2Cache_Q8(model, max_seq_len=256)
    generator = type(twins[0])(model, cache, twins[0].tokenizer, paged=False, max_batch_size=1)

    def text(**options):
        return generate(generator, "A", None, max_new_tokens=6, **options)[0].text

    generator.set_loras(None)
    plain = text(logprobs=0)
    generator.set_loras(lora)
    assert text(logprobs=0) == text() != plain
    assert {type(cache) for cache, _ in passes} == {ExLlamaV2Cache_Q8}


def test_what_cannot_be_stepped_says_why(twins, monkeypatch):
    def assert_refused(reason, **options):
        with pytest.raises(ValueError, match=reason):
            generate(twins[0], "A", RECORD, num_beams=2, **options)

    assert_refused("the option min_p", min_p=0.1)
    config = twins[0].model.config
    monkeypatch.setattr(config.arch.lm, "swa", True)
    monkeypatch.setattr(config, "sliding_window", 64)
    monkeypatch.setattr(config, "no_flash_attn", True)
    assert_refused("sliding window of 64")
    monkeypatch.setattr(twins[0].model, "tp_context", object())
    assert_refused("tensor-parallel")
