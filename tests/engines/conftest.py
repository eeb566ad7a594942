"""One engine a process, since they patch torch: pytest tests/engines --engine NAME"""

import json

import on_a_cpu
import pytest

from transformers_cfg._runtime.registry import backend_class, engine_names

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
TOKENS = 1024  # Triton's interpreter takes seconds to sample from a whole vocabulary


def pytest_addoption(parser):
    parser.addoption("--engine", choices=engine_names(), default="transformers")


def pytest_ignore_collect(collection_path, config):
    others = set(engine_names()) - {config.getoption("--engine")}
    prefixes = tuple(f"test_{name.replace('.', '_')}" for name in others)
    return collection_path.name.startswith(prefixes) or None


@pytest.fixture(scope="session")
def engine(request):
    """The engine's name, once it is ready to run without a GPU."""
    name = request.config.getoption("--engine")
    with pytest.MonkeyPatch.context() as monkeypatch:
        if prepare := getattr(on_a_cpu, f"prepare_{name}", None):
            prepare(monkeypatch)
        yield name


@pytest.fixture(scope="session")
def model_path(engine, tmp_path_factory):
    """Random weights know no grammar, so only the masks can make their text valid."""
    if engine == "llama.cpp":
        return str(on_a_cpu.GGUF)
    import torch

    folder = tmp_path_factory.mktemp("model")
    save_small_tokenizer(folder)
    torch.manual_seed(0)
    (tiny_mamba if engine == "mamba" else tiny_llama)().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def sentencepiece_path(engine, tmp_path_factory):
    """A reasoning model whose decoder strips the first token's space, as Llama 2's does."""
    import torch

    folder = tmp_path_factory.mktemp("sentencepiece")
    save_sentencepiece_tokenizer(folder)
    torch.manual_seed(0)
    tiny_llama().save_pretrained(folder)
    return str(folder)


@pytest.fixture(scope="session")
def load_options(engine):
    llama = {"n_ctx": 256, "n_threads": 1, "n_threads_batch": 1}
    return {"vllm": on_a_cpu.VLLM_OPTIONS, "llama.cpp": llama}.get(engine, {})


@pytest.fixture(scope="session")
def loaded(engine, model_path, load_options):
    """The model and its tokenizer, as the command loads them."""
    return backend_class(engine).load(model_path, "auto", dict(load_options))


@pytest.fixture(scope="session")
def model(loaded):
    return loaded[0]


def save_small_tokenizer(folder):
    """SmolLM2's, with its first merges only. Most characters then take several tokens."""
    from transformers import AutoTokenizer

    AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(folder)
    file = folder / "tokenizer.json"
    whole = json.loads(file.read_text("utf-8"))
    vocab = {piece: token for piece, token in whole["model"]["vocab"].items() if token < TOKENS}
    merges = [pair for pair in whole["model"]["merges"] if {*pair, "".join(pair)} <= vocab.keys()]
    whole["model"] |= {"vocab": vocab, "merges": merges}
    file.write_text(json.dumps(whole), "utf-8")


def save_sentencepiece_tokenizer(folder):
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers
    from transformers import PreTrainedTokenizerFast

    special = {"unk_token": "<unk>", "bos_token": "<s>", "eos_token": "</s>"}
    merges = [("Y", "e"), ("Ye", "s"), ("▁", "Yes")]
    pieces = [*special.values(), *(f"<0x{byte:02X}>" for byte in range(256))]
    pieces += ["▁", *map(chr, range(0x21, 0x7F)), *map("".join, merges)]
    ids = {piece: token for token, piece in enumerate(pieces)}
    backend = Tokenizer(models.BPE(ids, merges, byte_fallback=True, unk_token="<unk>"))
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=backend, **special)
    tokenizer.add_tokens(["<think>", "</think>", "<tool_call>", "</tool_call>"])
    tokenizer.chat_template = (
        "{% for message in messages %}<s>{{ message.content }}</s>{% endfor %}"
        "{{ '<think></think>' if enable_thinking is false else opening }}"
    )
    tokenizer.save_pretrained(folder)


def tiny_llama():
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 32, "intermediate_size": 32, "max_position_embeddings": 256}
    counts = {"num_hidden_layers": 1, "num_attention_heads": 1, "vocab_size": TOKENS + 32}
    return LlamaForCausalLM(LlamaConfig(**sizes, **counts, initializer_range=0.3, eos_token_id=2))


def tiny_mamba():
    from mamba_ssm.models.config_mamba import MambaConfig
    from mamba_ssm.models.mixer_seq_simple import MambaLMHeadModel

    plain = {"rms_norm": False, "fused_add_norm": False, "tie_embeddings": False}
    sizes = {"d_model": 16, "n_layer": 1, "vocab_size": TOKENS, "pad_vocab_size_multiple": 100}
    return MambaLMHeadModel(MambaConfig(**sizes, **plain))
