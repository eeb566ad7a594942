"""Puts a request's grammar after the reasoning that `vllm serve --reasoning-parser` expects.

The parser files all text before its closing marker under `reasoning`. So the front end, which alone
knows whether a route will run the parser, sends the workers a grammar that begins with reasoning.
"""

from functools import lru_cache
from typing import Any

from vllm.reasoning import ReasoningParserManager
from vllm.tokenizers import cached_tokenizer_from_config

from transformers_cfg._analysis.terminals import texts_of
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.nodes import Tokens, walk
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._runtime.call_stack import caller_variables
from transformers_cfg._tokens.text import text_or_name
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of

_PROMPT_TAIL = 16  # tokens, which hold an opening marker and the blanks after it


def after_reasoning(grammar: Grammar, vocabulary: Vocabulary) -> Grammar:
    """The grammar for the request that vLLM is admitting. Without a parser, it is unchanged."""
    call: Any = next(caller_variables("vllm.v1.engine.async_llm", "add_request"), {})
    options = call.get("reasoning_parser_kwargs")
    if options is None:
        return grammar
    config = call["self"].vllm_config
    settings = config.structured_outputs_config
    if settings.enable_in_reasoning:
        return grammar
    make_parser = ReasoningParserManager.get_reasoning_parser(settings.reasoning_parser)
    parser = make_parser(tokenizer=cached_tokenizer_from_config(config.model_config), **options)
    prompt = call["prompt"].get("prompt_token_ids") or []
    if parser.is_reasoning_end(prompt):
        return grammar
    opening, closing = parser.reasoning_start_str or "", parser.reasoning_end_str
    if not closing:
        raise GrammarError(
            f"the reasoning parser {settings.reasoning_parser} does not name the marker that ends "
            "its reasoning, so the answer would be taken for reasoning. Use /v1/completions; or "
            "write the reasoning into the grammar, and start the server with "
            "--structured-outputs-config.enable_in_reasoning=True"
        )
    is_opened = ends_with_marker(prompt, opening, vocabulary)
    return _with_reasoning(grammar, vocabulary, "" if is_opened else opening, closing)


def ends_with_marker(prompt: list[int], marker: str, vocabulary: Vocabulary) -> bool:
    """Whether nothing but blanks follows this marker at the end of a prompt."""
    tail = "".join(text_or_name(vocabulary, token) for token in prompt[-_PROMPT_TAIL:])
    return tail.rstrip().endswith(marker.rstrip())


@lru_cache(128)
def _with_reasoning(
    grammar: Grammar, vocabulary: Vocabulary, opening: str, closing: str
) -> Grammar:
    if _writes(grammar, closing, vocabulary):
        return grammar
    return _marker(opening, vocabulary) + Grammar.until(_marker(closing, vocabulary)) + grammar


def _writes(grammar: Grammar, marker: str, vocabulary: Vocabulary) -> bool:
    """Whether the grammar has reasoning of its own, as one from `after_thinking` does."""
    token = _token_of(marker, vocabulary)
    for node in walk(definition_of(grammar).expression):
        if isinstance(node, Tokens) and node.which in (marker, (range(token, token + 1),)):
            return True
        if any(marker in text for text in texts_of(node)):
            return True
    return False


def _marker(text: str, vocabulary: Vocabulary) -> Grammar | str:
    """The marker as its own token where there is one, since a streaming parser looks for that."""
    return Grammar.token(text) if _token_of(text, vocabulary) >= 0 else text


def _token_of(marker: str, vocabulary: Vocabulary) -> int:
    """The token that is this whole marker, or -1."""
    if marker and marker.encode() in table_of(vocabulary).token_bytes:
        return table_of(vocabulary).token_bytes.index(marker.encode())
    return table_of(vocabulary).special_tokens.get(marker, -1)
