"""The shared loops on llama.cpp's cache. The models are tiny and in f32, so logits are exact."""

import json
import random
import sys
from contextlib import closing
from types import SimpleNamespace

import llama_cpp
import numpy as np
import pytest
import torch
from cases import ENDLESS, RECORD, SCHEMA, counting_down
from llama_cpp.llama_speculative import LlamaPromptLookupDecoding
from on_a_cpu import LLAMA_CPP_SOURCE
from tokenizers import ByteLevelBPETokenizer
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

from transformers_cfg import Grammar, generate, stream
from transformers_cfg._runtime.registry import backend_for
from transformers_cfg.adapters.llama_cpp import _contexts, vocabulary_of

sys.path.append(str(LLAMA_CPP_SOURCE / "gguf-py"))
import gguf

END = "<|endoftext|>"
TOKENS, WIDTH, LAYERS, WINDOW = 288, 32, 2, 6
JSON = Grammar.from_json_schema(SCHEMA)
WORDS = Grammar.from_regex("[a-z ]{30}")
LABELS = Grammar.from_choices(["true", "false", "the cat", "that"])

SQUARE, NORM = (WIDTH, WIDTH), (WIDTH,)
ATTENTION = dict.fromkeys(["attn_q", "attn_k", "attn_v", "attn_output"], SQUARE)
FEED_FORWARD = {"ffn_norm": NORM} | dict.fromkeys(["ffn_gate", "ffn_up", "ffn_down"], SQUARE)
TRANSFORMER = {"attn_norm": NORM} | ATTENTION | FEED_FORWARD
MAMBA = {
    "attn_norm": NORM,
    "ssm_in": (4 * WIDTH, WIDTH),
    "ssm_conv1d": (2 * WIDTH, 4),
    "ssm_conv1d.bias": (2 * WIDTH,),
    "ssm_x": (2 + 2 * 16, 2 * WIDTH),
    "ssm_dt": (2 * WIDTH, 2),
    "ssm_dt.bias": (2 * WIDTH,),
    "ssm_a": (2 * WIDTH, 16),
    "ssm_d": (2 * WIDTH,),
    "ssm_out": (WIDTH, 2 * WIDTH),
}
SSM = {"conv_kernel": 4, "inner_size": 2 * WIDTH, "state_size": 16, "time_step_rank": 2}
SSM = {f"ssm.{name}": value for name, value in SSM.items()}
JAMBA = MAMBA | FEED_FORWARD | {"ssm_dt_norm": (2,), "ssm_b_norm": (16,), "ssm_c_norm": (16,)}
GEMMA = TRANSFORMER | {"post_attention_norm": NORM, "post_ffw_norm": NORM}
LONG_ROPE = {"rope.scaling.type": "longrope", "rope.scaling.original_context_length": 512}

# The architecture, the tensors of each layer, and further metadata.
MODELS = {
    "llama": ("llama", [TRANSFORMER] * LAYERS, {}),
    "long rope": ("llama", [TRANSFORMER] * LAYERS, LONG_ROPE),
    "window": ("gemma2", [GEMMA] * LAYERS, {"attention.sliding_window": WINDOW}),
    "recurrent": ("mamba", [MAMBA] * LAYERS, SSM),
    "hybrid": ("jamba", [JAMBA, TRANSFORMER], SSM | {"attention.head_count_kv": [0, 1]}),
}
NAMES_IN_TRANSFORMERS = {
    "blk": "model.layers",
    "token_embd": "model.embed_tokens",
    "output_norm": "model.norm",
    "output": "lm_head",
    "attn_norm": "input_layernorm",
    "ffn_norm": "post_attention_layernorm",
    "attn_output": "self_attn.o_proj",
    **{f"attn_{part}": f"self_attn.{part}_proj" for part in "qkv"},
    **{f"ffn_{part}": f"mlp.{part}_proj" for part in ("gate", "up", "down")},
}


def random_weights(kind):
    shapes = {"token_embd": (TOKENS, WIDTH), "output_norm": NORM}
    if kind != "window":
        shapes["output"] = (TOKENS, WIDTH)
    if kind == "long rope":
        shapes |= dict.fromkeys(["rope_factors_long", "rope_factors_short"], (WIDTH // 2,))
    for layer, tensors in enumerate(MODELS[kind][1]):
        shapes |= {f"blk.{layer}.{name}": shape for name, shape in tensors.items()}
    rng, weights = np.random.default_rng(0), {}
    for name, shape in shapes.items():
        values = rng.normal(len(shape) == 1, 0.25, shape).astype(np.float32)
        suffix = "" if name.endswith(("bias", "ssm_a", "ssm_d")) else ".weight"
        weights[name + suffix] = -abs(values) if name.endswith("ssm_a") else values
    return weights


def write_gguf(path, architecture, metadata, weights):
    writer = gguf.GGUFWriter(path, architecture)
    for key, value in metadata.items():
        is_count = isinstance(value, int)
        kind = gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
        writer.add_key_value(key, value, kind)
    for name, values in weights.items():
        writer.add_tensor(name, values)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return str(path)


@pytest.fixture(scope="module")
def tokenizer():
    trained = ByteLevelBPETokenizer()
    text = 'the cat that sat in these other lines {\n  "id": 12,\n  "ok": true\n} false'
    trained.train_from_iterator([text], TOKENS, 1, show_progress=False, special_tokens=[END])
    return PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, eos_token=END)


@pytest.fixture(scope="module")
def load(tokenizer, tmp_path_factory):
    """A function that loads one of `MODELS`, with options of `Llama`."""
    bpe = json.loads(tokenizer.backend_tokenizer.to_str())["model"]
    vocabulary = {
        "model": "gpt2",
        "pre": "gpt-2",
        "tokens": sorted(bpe["vocab"], key=bpe["vocab"].get),
        "token_type": [3] + [1] * (TOKENS - 1),  # a control token, and then normal ones
        "merges": [" ".join(pair) for pair in bpe["merges"]],
        "bos_token_id": 0,
        "eos_token_id": 0,
    }
    sizes = {"context_length": 4096, "block_count": LAYERS, "attention.head_count": 1}
    sizes |= {"embedding_length": WIDTH, "feed_forward_length": WIDTH}
    sizes |= {"attention.layer_norm_rms_epsilon": 1e-6}
    folder, paths = tmp_path_factory.mktemp("gguf"), {}
    for kind, (architecture, _, own) in MODELS.items():
        metadata = {f"{architecture}.{key}": value for key, value in (sizes | own).items()}
        metadata |= {f"tokenizer.ggml.{key}": value for key, value in vocabulary.items()}
        paths[kind] = write_gguf(folder / kind, architecture, metadata, random_weights(kind))

    def load(kind="llama", **options):
        exact = dict.fromkeys(["type_k", "type_v"], llama_cpp.GGML_TYPE_F32)
        settings = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1, "verbose": False}
        return llama_cpp.Llama(paths[kind], **exact | settings | options)

    return load


@pytest.fixture
def llama(load):
    return load()


@pytest.fixture(scope="module")
def reference():
    """The weights of "llama" in transformers."""
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "vocab_size": TOKENS}
    config = LlamaConfig(**sizes, num_hidden_layers=LAYERS, num_attention_heads=1, eos_token_id=0)
    model, state = LlamaForCausalLM(config).eval(), {}
    for name, values in random_weights("llama").items():
        if "attn_q" in name or "attn_k" in name:  # llama.cpp rotates neighbours, and not halves
            values = np.concatenate([values[::2], values[1::2]])
        parts = (NAMES_IN_TRANSFORMERS.get(part, part) for part in name.split("."))
        state[".".join(parts)] = torch.from_numpy(values)
    model.load_state_dict(state)
    return model


@pytest.fixture
def passes(monkeypatch):
    """The number of tokens in each forward pass."""
    sizes, decode = [], llama_cpp.llama_decode

    def counting(context, batch):
        sizes.append(batch.n_tokens)
        return decode(context, batch)

    for module in (llama_cpp, llama_cpp.llama_cpp):
        monkeypatch.setattr(module, "llama_decode", counting)
    return sizes


def plain_logits(llama, tokens):
    """The logits after the last token, by the Llama's own code."""
    llama.reset()
    llama.eval(tokens)
    return np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), (TOKENS,)).copy()


def stepper_for(llama, prompts, rows_each, max_new_tokens=60):
    outputs = [SimpleNamespace(prompt=prompt) for prompt in prompts]
    sampling = SimpleNamespace(num_beams=1)
    request = SimpleNamespace(
        outputs=outputs, sampling=sampling, max_new_tokens=max_new_tokens, score_choices=False
    )
    stepper = backend_for(llama).stepper(request, rows_each)
    stepper.start(outputs)
    return closing(stepper)


def walk(llama, plain, prompts, rows_each, **options):
    """Appends, forks, reorders, drops and cuts at random, and checks all logits on the way."""
    rng, rows = random.Random(0), prompts
    with stepper_for(llama, prompts, rows_each, **options) as stepper:
        for step in range(10):
            tokens = [rng.choices(range(TOKENS), k=rng.randint(step > 0, 6)) for _ in rows]
            counts = [rng.randint(0, len(own) + (step == 0)) for own in tokens]
            rows = [row + own for row, own in zip(rows, tokens, strict=True)]
            for row, n, logits in zip(rows, counts, stepper.append(tokens, counts), strict=True):
                expected = [plain_logits(plain, row[: len(row) - i]) for i in reversed(range(n))]
                np.testing.assert_allclose(logits, np.reshape(expected, (n, TOKENS)), atol=2e-3)
            chosen = rng.choices(range(len(rows)), k=rng.randint(1, stepper.max_rows))
            stepper.select(chosen)
            cuts = [rng.randint(0, len(tokens[i])) * stepper.can_cut for i in chosen]
            stepper.cut(cuts)
            rows = [rows[i][: len(rows[i]) - cut] for i, cut in zip(chosen, cuts, strict=True)]
    return stepper


def assert_same(completions, expected):
    for ours, theirs in zip(completions, expected, strict=True):
        assert (ours.token_ids, ours.finish_reason) == (theirs.token_ids, theirs.finish_reason)
        for name in ("token_logprobs", "logprob", "allowed_probabilities"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), abs=2e-3)
        assert ours.top_logprobs == [pytest.approx(top, abs=2e-3) for top in theirs.top_logprobs]


def assert_knows_its_cache(llama, plain):
    """The Llama's own code must go on rightly from where it thinks it is."""
    tokens = [*llama.input_ids[: llama.n_tokens].tolist(), 5]
    llama.eval([5])
    logits = np.ctypeslib.as_array(llama_cpp.llama_get_logits_ith(llama.ctx, -1), (TOKENS,))
    np.testing.assert_allclose(logits, plain_logits(plain, tokens), atol=2e-3)


@pytest.mark.parametrize("n_batch", [512, 4])
@pytest.mark.parametrize("kind", ["llama", "window", "recurrent", "hybrid"])
def test_logits_equal_those_of_a_plain_pass(load, kind, n_batch):
    llama, plain, long = load(kind, n_batch=n_batch), load(kind), list(range(1, 12))
    assert walk(llama, plain, [long], 1).can_cut == (kind in ("llama", "window"))
    assert_knows_its_cache(llama, plain)
    walk(llama, plain, [[*long[:8], 99, 98]], 1)  # with a part of its prompt in the cache
    assert walk(llama, plain, [long, [7], long, [7]], 2).can_cut == (kind == "llama")


def test_a_window_that_has_moved_on_is_neither_cut_nor_reused(load):
    llama, plain = load("window", n_ctx=1024, n_batch=8, swa_full=False), load("window")
    prompt = [*range(1, 200)] * 3
    generate(llama, prompt, WORDS)
    assert not walk(llama, plain, [prompt[:20]], 1).can_cut


@pytest.mark.parametrize(("n_ctx", "max_new_tokens"), [(256, 200), (1024, 60)])
def test_more_sequences_keep_the_rope_factors_of_the_llama(load, n_ctx, max_new_tokens):
    llama, plain = (load("long rope", n_ctx=n_ctx) for _ in range(2))
    walk(llama, plain, [[1, 2, 3]], 4, max_new_tokens=max_new_tokens)


def test_more_sequences_keep_the_lora_adapter(load, tmp_path):
    a, b = np.random.default_rng(1).normal(0, 0.5, (2, 2 * WIDTH)).astype(np.float32)
    name = "blk.0.attn_v.weight.lora"
    weights = {f"{name}_a": a.reshape(2, WIDTH), f"{name}_b": b.reshape(WIDTH, 2)}
    metadata = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 2.0}
    path = write_gguf(tmp_path / "lora", "llama", metadata, weights)
    llama, plain = (load(lora_path=path, lora_scale=0.5) for _ in range(2))
    assert abs(plain_logits(plain, [1]) - plain_logits(load(), [1])).max() > 0.1
    walk(llama, plain, [[1, 2, 3]], 3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"forced_text": False},
        {"temperature": 1.5, "seed": 1, "num_return_sequences": 7},
        {"num_beams": 3, "num_return_sequences": 3},
    ],
    ids=str,
)
def test_texts_and_scores_are_those_of_transformers(llama, reference, tokenizer, options):
    arguments = ["the cat", "JSON:", "A", "B"], [RECORD, JSON, LABELS, ENDLESS]
    options = {"max_new_tokens": 30, "logprobs": 2, **options}
    expected = generate(reference, *arguments, tokenizer=tokenizer, **options)
    assert_same(generate(llama, *arguments, **options), expected)


@pytest.mark.parametrize("kind", ["llama", "window", "recurrent", "hybrid"])
def test_its_own_sampler_gives_the_same_text_and_scores(load, kind):
    llama, arguments = load(kind), (["A", "the cat"], [JSON, RECORD])
    options = {"max_new_tokens": 30, "logprobs": 2}
    expected = generate(llama, *arguments, forced_text=False, **options)
    assert_same(generate(llama, *arguments, repeat_penalty=1.0, **options), expected)


def test_scores_are_taken_before_other_processors(llama):
    options = {"logprobs": 1, "forced_text": False}
    doubled = generate(llama, "A", RECORD, logits_processor=[lambda _, s: 2 * s], **options)
    assert_same(doubled, generate(llama, "A", RECORD, **options))


@pytest.mark.parametrize("options", [{"num_beams": 2}, {"forced_text": True}], ids=str)
def test_what_its_own_sampler_cannot_do_raises(llama, options):
    with pytest.raises(ValueError, match="repeat_penalty needs the engine's own loop"):
        generate(llama, "A", RECORD, repeat_penalty=1.1, **options)


def test_passes_are_saved_on_a_real_model(model, passes):
    fields = {name: {"type": "integer"} for name in ("year_of_birth", "year_of_death")}
    schema = {"properties": fields, "required": list(fields), "additionalProperties": False}
    grammar = Grammar.from_json_schema({"type": "object", **schema})
    [completion] = generate(model, "Ada Lovelace in JSON:\n", grammar, max_new_tokens=48)
    assert len(passes) < 0.7 * len(completion.token_ids)


def test_a_batch_shares_its_passes_and_reads_a_prompt_once(llama, passes):
    prompt = list(range(1, 101))
    generate(llama, prompt, WORDS, max_new_tokens=30, temperature=1.0, num_return_sequences=4)
    assert passes[:2] == [99, 4]
    assert len(passes) <= 31


@pytest.mark.parametrize("first", [{}, {"repeat_penalty": 1.0}], ids=["our loop", "its own"])
@pytest.mark.parametrize("second", [{}, {"repeat_penalty": 1.0}], ids=["our loop", "its own"])
def test_a_cached_prefix_is_not_read_again(llama, load, passes, first, second):
    prefix = list(range(1, 101))
    expected = generate(load(), [*prefix, 7, 8], WORDS, logprobs=1)
    generate(llama, [*prefix, 9], WORDS, **first)
    generate(llama, "A", LABELS, num_beams=2)  # in a context of its own
    passes.clear()
    assert_same(generate(llama, [*prefix, 7, 8], WORDS, logprobs=1, **second), expected)
    assert passes[0] == 2


def test_the_llama_knows_its_cache_however_a_call_ends(llama, load, monkeypatch):
    plain = load()
    with closing(stream(llama, "JSON:", JSON, logprobs=0)) as pieces:
        next(pieces), next(pieces), next(pieces)
    assert_knows_its_cache(llama, plain)
    with pytest.raises(KeyError, match="own error"):
        generate(llama, "A", counting_down(vocabulary_of(llama), fail_at=1))
    assert_knows_its_cache(llama, plain)
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(llama_cpp, "llama_get_logits_ith", interrupt)
        generate(llama, "B", WORDS)
    assert_knows_its_cache(llama, plain)


def interrupt(*arguments):
    raise KeyboardInterrupt


def test_the_llama_does_not_sample_from_the_logits_of_a_cut_draft(llama, load):
    llama.eval([1])
    with stepper_for(llama, [[1, 2]], 1) as stepper:
        stepper.append([[3, 4]], [3])
        stepper.cut([2])
    assert next(llama.generate([1, 2], temp=0)) == plain_logits(load(), [1, 2]).argmax()


def test_a_llama_that_keeps_all_logits_gets_them(load):
    llama, plain = load(logits_all=True, n_batch=4), load(logits_all=True)
    generate(llama, "the cat that sat in these other lines", JSON)
    plain.eval(list(llama.eval_tokens))
    np.testing.assert_allclose(llama.eval_logits, plain.eval_logits, atol=2e-3)


def test_a_llama_that_also_embeds(llama, load):
    expected = generate(llama, "A", JSON, logprobs=1)
    assert_same(generate(load(embedding=True), "A", JSON, logprobs=1), expected)


def test_a_draft_model_keeps_its_job(llama, load):
    asked = []

    class Drafts(LlamaPromptLookupDecoding):
        def __call__(self, ids):
            asked.append(ids)
            return super().__call__(ids)

    drafting = load(draft_model=Drafts())
    assert generate(drafting, "A", WORDS) == generate(llama, "A", WORDS)
    assert asked
    expected = generate(llama, "A", WORDS, logprobs=1)
    assert_same(generate(drafting, "A", WORDS, logprobs=1), expected)
    assert_same(generate(drafting, "A", WORDS, logprobs=1, repeat_penalty=1.0), expected)


def test_a_further_context_is_bounded_and_freed(llama, monkeypatch):
    made = []

    class Recorded(_contexts.LlamaContext):
        def __init__(self, **arguments):
            super().__init__(**arguments)
            made.append(self)

    monkeypatch.setattr(_contexts, "LlamaContext", Recorded)
    generate(llama, "A", LABELS)
    assert made == []
    assert len(generate(llama, ["A", "B"] * 40, LABELS, batch_size=80)) == 80
    with closing(stream(llama, ["A", "B"], WORDS)) as pieces:
        next(pieces)
    assert [(context.ctx, context.params.n_seq_max) for context in made] == [(None, 16), (None, 2)]
    with pytest.raises(ValueError, match="lower num_beams"):
        generate(llama, "A", LABELS, num_beams=1000)


def test_without_memory_for_it_a_batch_takes_turns(llama, monkeypatch):
    expected = generate(llama, ["A", "B"], RECORD)
    monkeypatch.setattr(llama_cpp.llama_cpp, "llama_init_from_model", lambda *_: None)
    assert generate(llama, ["A", "B"], RECORD) == expected
    with pytest.raises(RuntimeError, match="no memory for 2 sequences"):
        generate(llama, "A", RECORD, num_beams=2)


@pytest.mark.parametrize("prompts", [["A"], ["A", "B"]], ids=len)
def test_a_stream_whose_llama_was_closed_raises(llama, prompts):
    pieces = stream(llama, prompts, WORDS)
    next(pieces)
    llama.close()
    with pytest.raises(RuntimeError, match="is closed"):
        list(pieces)


@pytest.mark.parametrize("name", _contexts._PRIVATE_NAMES)
def test_a_private_name_that_is_gone_is_reported(llama, monkeypatch, name):
    monkeypatch.delattr(llama, name)
    with pytest.raises(RuntimeError, match=f"has no Llama.{name}"):
        generate(llama, "A", RECORD)


def test_a_piece_of_text_gets_no_special_tokens(llama):
    path = LLAMA_CPP_SOURCE / "models/ggml-vocab-llama-spm.gguf"
    with_bos = llama_cpp.Llama(str(path), vocab_only=True, verbose=False)
    assert backend_for(with_bos).encode_text("a") == backend_for(with_bos).encode("a")[1:]
    tokens = backend_for(llama).encode_text(END)
    assert llama.detokenize(tokens) == END.encode()
