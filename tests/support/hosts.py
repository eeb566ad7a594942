"""Models for the tests of decoding modes, and a judge of their output that uses no grammar."""

import re
import shutil
import tempfile
from functools import cache
from importlib.metadata import distribution
from itertools import takewhile

import torch
import transformers

from transformers_cfg import Grammar, Vocabulary

# The same language twice. Its sentences differ in length, so rows end at different steps.
RECORD = Grammar.from_gbnf('root ::= "[" [a-z]{1,6} ("," [0-9]{1,3}){0,2} "]"')
RECORD_PATTERN = r"\[[a-z]{1,6}(,[0-9]{1,3}){0,2}\]"
ROOM = 20  # tokens; enough for the longest record and an end token

PIECES = [None, b"a", b"b", b"(", b")", b"ab", b"z"]
END, A, B, OPEN, CLOSE, AB, Z = range(len(PIECES))
SMALL = Vocabulary(PIECES, END)
NESTED = Grammar.from_gbnf('root ::= ("a" "b"? | "(" root ")")+')

PROMPTS = ["A list:", "Here, after a much longer prompt {, is a list:"]


def load_tokenizer(name, **options):
    return transformers.AutoTokenizer.from_pretrained(name, **options)


def mistral_file(name):
    return distribution("mistral-common").locate_file(f"mistral_common/data/{name}")


def mistral_tokenizer(name):
    from transformers.tokenization_mistral_common import MistralCommonTokenizer

    return MistralCommonTokenizer(mistral_file(name))


def llama_tokenizer():
    """Mistral's first vocabulary, as transformers converts a folder's tokenizer.model."""
    with tempfile.TemporaryDirectory() as folder:
        shutil.copy(mistral_file("tokenizer.model.v1"), f"{folder}/tokenizer.model")
        return transformers.LlamaTokenizerFast.from_pretrained(folder)


@cache
def distilgpt2():
    name = "distilbert/distilgpt2"
    tokenizer = load_tokenizer(name, padding_side="left", pad_token="<|endoftext|>")
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    model.generation_config.pad_token_id = tokenizer.pad_token_id
    return model, tokenizer


@cache
def flan_t5():
    name = "google/flan-t5-small"
    return transformers.AutoModelForSeq2SeqLM.from_pretrained(name), load_tokenizer(name)


@cache
def whisper():
    name = "openai/whisper-tiny"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    return model, load_tokenizer(name)


@cache
def tiny_bart():
    """Random weights, with the tokenizer and generation settings of the real model."""
    name = "facebook/bart-large-cnn"
    sizes = {"layers": 1, "attention_heads": 1, "ffn_dim": 8}
    sizes = {f"{half}_{size}": n for half in ("encoder", "decoder") for size, n in sizes.items()}
    torch.manual_seed(0)
    config = transformers.BartConfig(vocab_size=50264, d_model=8, **sizes)
    model = transformers.BartForConditionalGeneration(config).eval()
    model.generation_config = transformers.GenerationConfig.from_pretrained(name)
    return model, load_tokenizer(name)


def tiny_gpt2(vocab_size=50257, end=50256, seed=0):
    torch.manual_seed(seed)
    config = transformers.GPT2Config(
        vocab_size=vocab_size, n_embd=8, n_layer=1, n_head=1, bos_token_id=end, eos_token_id=end
    )
    model = transformers.GPT2LMHeadModel(config).eval()
    model.generation_config.pad_token_id = end
    return model


def tiny_llama(tokenizer):
    """Random weights, large enough that each token of the prompt changes the answer."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=len(tokenizer),
        hidden_size=16,
        intermediate_size=16,
        num_hidden_layers=1,
        num_attention_heads=2,
        max_position_embeddings=256,
        initializer_range=0.5,
        eos_token_id=tokenizer.eos_token_id,
    )
    return transformers.LlamaForCausalLM(config).eval()


def always_prefers(token, vocab_size=Z + 1, end=END):
    """A model that takes this token wherever it may, and the end token only if it must."""
    model = tiny_gpt2(vocab_size, end)
    bias = torch.zeros(vocab_size)
    bias[token], bias[end] = 20, -20
    model.lm_head.bias = torch.nn.Parameter(bias)
    return model


def generate_ids(model, tokenizer, prompts=PROMPTS, **options):
    """The new tokens of each returned row."""
    inputs = tokenizer(prompts, return_tensors="pt", padding=True).to(model.device)
    torch.manual_seed(0)
    output = model.generate(**inputs, **{"max_new_tokens": ROOM, **options})
    return output[:, 1 if model.config.is_encoder_decoder else inputs.input_ids.shape[1] :].tolist()


def finished_text(tokenizer, tokens, ends=None):
    """The text before the first end token, which must be there."""
    stops = [i for i, token in enumerate(tokens) if token in (ends or [tokenizer.eos_token_id])]
    assert stops, f"unfinished: {tokenizer.decode(tokens)!r}"
    return decode(tokenizer, tokens[: stops[0]])


def decode(tokenizer, tokens):
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def generate_texts(model, tokenizer, prompts=PROMPTS, **options):
    rows = generate_ids(model, tokenizer, prompts, **options)
    return [finished_text(tokenizer, row) for row in rows]


def spell(tokens):
    """The text of some tokens of `SMALL`, up to the end token."""
    return b"".join(PIECES[token] for token in takewhile(END.__ne__, tokens)).decode()


def allowed(processor, rows, width=Z + 1):
    """Calls a processor as hosts do, and lists the tokens that it leaves in each row."""
    scores = processor(torch.tensor(rows, dtype=torch.long), torch.zeros(len(rows), width))
    return [row.isfinite().nonzero().flatten().tolist() for row in scores]


def assert_match(texts, pattern=RECORD_PATTERN):
    assert texts
    assert [text for text in texts if not re.fullmatch(pattern, text)] == []
