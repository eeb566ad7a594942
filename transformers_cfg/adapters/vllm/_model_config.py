"""What the processor, the plugin and the backend read from vLLM's `ModelConfig`."""

from functools import cache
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


def for_request(vocabulary: Vocabulary, stop_token_ids: Any, leading_space: bool) -> Vocabulary:
    """The vocabulary for one request, whose stop tokens are end tokens too.

    vLLM's detokenizer goes on from the prompt, and so keeps the first token's `leading_space`.
    """
    ends = set(vocabulary.eos_token_ids)
    own = {token for token in stop_token_ids or () if 0 <= token < len(vocabulary)} - ends
    if not own:
        return _usual(vocabulary, leading_space)
    return variant(vocabulary, ends=tuple(sorted(ends | own)), leading_space=leading_space)


@cache  # so that a few requests with stop tokens of their own cannot evict it
def _usual(vocabulary: Vocabulary, leading_space: bool) -> Vocabulary:
    return variant(vocabulary, leading_space=leading_space)


def refuse_diffusion(config: Any) -> None:
    if getattr(config, "is_diffusion", False):
        raise GrammarError(
            f"{config.model} is a diffusion model, for which vLLM runs no logits processors, so it "
            "cannot follow a grammar; use a model that writes from left to right"
        )
