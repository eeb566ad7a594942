"""The reasoning before one request's answer. vLLM's reasoning parser says where it ends."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.bitmasks import Bitmask, allow, fill, pack
from transformers_cfg._masks.language import bind
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._tokens.vocabulary import Vocabulary

from .._reasoning import ends_with_marker

# Beyond its shortest text, the answer keeps a share of the tokens, up to this many.
_ANSWER_SHARE, _MOST_KEPT = 1 / 4, 512


class Reasoning:
    """Free text that cannot end the output, and that is closed in time for the answer.

    If `opening` is a token, there is reasoning only if the model begins with that token.
    """

    def __init__(
        self,
        parser: Any,
        prompt: list[int],
        grammar: Grammar,
        vocabulary: Vocabulary,
        max_tokens: int | None,
        opening: int | None,
    ) -> None:
        self.opening = opening
        self._parser, self._tokens, self._prompt_length = parser, list(prompt), len(prompt)
        self._closing: list[int] = []
        self._deadline = 0  # the length at which the closing marker must begin
        if max_tokens is not None:
            self._closing = _closing_tokens(parser)
            needed = _tokens_needed(parser, grammar, vocabulary)
            if needed > max_tokens:
                raise GrammarError(
                    f"the end of the reasoning and the answer do not fit in {max_tokens} tokens; "
                    f"raise max_tokens to at least {needed}"
                )
            room = needed + min(int((max_tokens - needed) * _ANSWER_SHARE), _MOST_KEPT)
            self._deadline = max_tokens - room
        # A token such as <tool_call> ends the reasoning and is also the answer's first.
        implicit = sorted(parser.implicit_reasoning_end_token_ids)
        answer = SequenceState.start(grammar, vocabulary)
        self._first_tokens = [token for token in implicit if answer.allows([token])]
        self._mask = _all_but(len(vocabulary), *implicit, *vocabulary.eos_token_ids)

    def fill_bitmask(
        self, out: Bitmask, length: int, answer_after: Callable[[int], SequenceState]
    ) -> None:
        """Overwrites `out` with the mask after `length` tokens of reasoning."""
        if 0 <= length - self._deadline < len(self._closing):
            fill(out, pack([self._closing[length - self._deadline]]))
            return
        fill(out, self._mask)
        for token in self._first_tokens:
            if answer_after(length).advance(token):
                allow(out, token)

    def tokens_before_answer(self, token: int, length: int) -> int | None:
        """The length of the reasoning, if it ends with this token after `length` others."""
        self._tokens[self._prompt_length + length :] = [token]  # which drops rejected drafts
        if (end := self._parser.find_reasoning_end([token])) is not None:
            return None if end.offset else length + (not end.implicit)
        return (
            length + 1 if self._parser.is_reasoning_end_streaming(self._tokens, [token]) else None
        )


def reasoning_of(
    request: Any, parser: Any, grammar: Grammar, vocabulary: Vocabulary, max_tokens: int | None
) -> Reasoning | None:
    """The reasoning that may come before the answer to one of the scheduler's requests."""
    known, prompt = request.structured_output_request, request.prompt_token_ids or []
    if parser is None or known.reasoning_ended:
        return None
    if known.reasoning_ended is None and parser.is_reasoning_end(prompt):
        return None
    opening, marker = None, parser.reasoning_start_str or ""
    # Where no parser will split the text, as in /v1/completions, reasoning must show its marker.
    is_split = known.reasoning_ended is not None or known.reasoning_parser_kwargs is not None
    if not is_split and not (marker and ends_with_marker(prompt, marker, vocabulary)):
        opening = parser.vocab.get(marker)
        if opening is None or SequenceState.start(grammar, vocabulary).allows([opening]):
            return None  # in the second case, the marker is the grammar's own text
        if max_tokens is not None and max_tokens <= _tokens_needed(parser, grammar, vocabulary):
            return None
    return Reasoning(parser, prompt, grammar, vocabulary, max_tokens, opening)


def _tokens_needed(parser: Any, grammar: Grammar, vocabulary: Vocabulary) -> int:
    """How many tokens close the reasoning and write the shortest answer."""
    return len(_closing_tokens(parser)) + bind(definition_of(grammar), vocabulary).budget_needed(0)


def _closing_tokens(parser: Any) -> list[int]:
    """The tokens that end the reasoning, or none if the parser does not name its marker."""
    if explicit := parser.reasoning_end_token_ids - parser.implicit_reasoning_end_token_ids:
        return [min(explicit)]
    if not (marker := parser.reasoning_end_str):
        return []
    if marker in parser.vocab:
        return [parser.vocab[marker]]
    return list(parser.model_tokenizer.encode(marker, add_special_tokens=False))


@lru_cache(16)
def _all_but(width: int, *banned: int) -> Bitmask:
    allowed = np.ones(width, np.bool_)
    allowed[list(banned)] = False
    return pack(allowed)
