"""A tokenizer and models with random weights, which need no network."""

from functools import cache

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers


@cache
def tokenizer():
    """Byte-level BPE, with a token for each pair of some letters."""
    merges = [(first, second) for first in "acdegmnopt" for second in "aegmotw"]
    merges += [('"', ":"), ('"', ","), ("Ġ", '"'), ("Ġ", "Ġ"), ("{", '"')]
    pieces = ["</s>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    backend = Tokenizer(models.BPE({piece: n for n, piece in enumerate(pieces)}, merges))
    backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    backend.decoder = decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend,
        eos_token="</s>",
        pad_token="</s>",
        padding_side="left",
        model_input_names=["input_ids", "attention_mask"],
    )


def random_model(kind="llama", **settings):
    """Its heads are wide enough for a GPU's fused attention, and its logits have padding."""
    sizes = {"hidden_size": 128, "intermediate_size": 64, "num_hidden_layers": 2}
    if kind in ("llama", "mistral"):
        sizes |= {"num_attention_heads": 2, "num_key_value_heads": 1, "initializer_range": 0.12}
    ids = {"vocab_size": len(tokenizer()) + 38, "eos_token_id": 0, "pad_token_id": 0}
    config = transformers.AutoConfig.for_model(kind, **sizes, **ids, **settings)
    loader = "AutoModelForSeq2SeqLM" if config.is_encoder_decoder else "AutoModelForCausalLM"
    torch.manual_seed(0)
    return getattr(transformers, loader).from_config(config).eval()


def small_cache(pages, **options):
    """A configuration of continuous batching with pages of 8 tokens."""
    kind = transformers.ContinuousBatchingConfig
    size = "page_size" if hasattr(kind, "page_size") else "block_size"
    options = {"max_batch_tokens": 32, "auto_switch_to_flash": False, **options}
    options = {name: value for name, value in options.items() if hasattr(kind, name)}
    return kind(**{size: 8}, num_blocks=pages, **options)
