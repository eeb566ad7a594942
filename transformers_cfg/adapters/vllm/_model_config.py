"""What the processor and the backend both read from vLLM's `ModelConfig`."""

from typing import Any

from vllm.tokenizers import cached_tokenizer_from_config

from transformers_cfg._errors import GrammarError
from transformers_cfg._tokens.vocabulary import Vocabulary, end_tokens, variant

_VOCABULARIES: dict[tuple[int, str], tuple[Vocabulary, Any]] = {}


def vocabulary_of(config: Any) -> Vocabulary:
    tokenizer = cached_tokenizer_from_config(config)
    if tokenizer is None:
        raise ValueError("a grammar needs the model's tokenizer; leave out skip_tokenizer_init")
    key = id(tokenizer), config.model  # the entry keeps the tokenizer, and so its id
    if key not in _VOCABULARIES:
        more = config.try_get_generation_config().get("eos_token_id")
        whole = Vocabulary.from_tokenizer(tokenizer, sorted(end_tokens(tokenizer, more)))
        _VOCABULARIES[key] = variant(whole, width=config.get_vocab_size()), tokenizer
    return _VOCABULARIES[key][0]


def refuse_diffusion(config: Any) -> None:
    if getattr(config, "is_diffusion", False):
        raise GrammarError(
            f"{config.model} is a diffusion model, for which vLLM runs no logits processors, so it "
            "cannot follow a grammar; use a model that writes from left to right"
        )
