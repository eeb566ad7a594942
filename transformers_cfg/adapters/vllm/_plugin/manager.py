"""The object that vLLM's scheduler asks for masks, and tells which tokens were chosen."""

from __future__ import annotations

from typing import Any

import numpy as np
from vllm.logger import init_logger
from vllm.v1.structured_output import StructuredOutputManager

from transformers_cfg._masks.bitmasks import Bitmask, word_count
from transformers_cfg._masks.sequence import fill_with_ends
from transformers_cfg._runtime.clients import for_a_client

from .._model_config import for_request, vocabulary_of
from .admission import limit_of
from .grammars import advising_a_client, grammar_for
from .reasoning import reasoning_of
from .request_state import RequestState

_LOGGER = init_logger("vllm.plugins")


class GrammarManager(StructuredOutputManager):  # type: ignore[misc]
    """It keeps vLLM's pool for reading grammars, and fills all masks in the scheduler's thread.

    An exception in a step would stop the whole engine, so it is kept as its request's fault, and
    that request's next token is refused.
    """

    def __init__(self, vllm_config: Any) -> None:
        super().__init__(vllm_config)
        self._model = vllm_config.model_config
        self._stride = 1 + vllm_config.num_speculative_tokens  # a request's rows
        self._words = word_count(self._model.get_vocab_size())
        self._allocate(0)
        if self._model.runner_type == "generate" and not self._model.skip_tokenizer_init:
            # A tokenizer that cannot be read stops the start, and no request waits for this.
            self._vocabulary = for_request(vocabulary_of(self._model), (), leading_space=True)

    def _get_backend(self, backend_name: str) -> None:
        return None

    def _create_grammar(self, request: Any, backend: None) -> RequestState:
        """Runs in the pool. An exception fails this request, with its message and HTTP 400."""
        params, limit = request.sampling_params, limit_of(request.sampling_params)
        if limit is not None:
            limit = min(limit, self._model.max_model_len - request.num_prompt_tokens)
        whole, settings = vocabulary_of(self._model), self.vllm_config.structured_outputs_config
        vocabulary = for_request(whole, params.all_stop_token_ids, params.detokenize)
        parser = None if self.enable_in_reasoning else self._get_reasoner(request)
        with advising_a_client():
            grammar = grammar_for(params.structured_outputs, settings, whole)
            reasoning = reasoning_of(request, parser, grammar, vocabulary, limit)
            state = RequestState(grammar, vocabulary, limit, reasoning)
            state.fill_bitmask(np.empty(self._words, np.int32))  # the first mask is the slowest
        return state

    def grammar_bitmask(
        self,
        requests: dict[str, Any],
        structured_output_request_ids: list[str],
        scheduled_spec_decode_tokens: dict[str, list[int]],
    ) -> Bitmask | None:
        stride, first = self._stride, 0
        if not (count := len(structured_output_request_ids) * stride):
            return None
        if count > len(self._rows):
            self._allocate(2 * count)
        rows = self._rows
        for name in structured_output_request_ids:
            # The scheduler has resolved the future, and the property costs as much as a mask.
            state = requests[name].structured_output_request._grammar
            try:
                state.fill_bitmask(rows[first])
                if stride > 1:
                    drafts = scheduled_spec_decode_tokens.get(name, ())
                    state.fill_for_drafts(rows[first + 1 : first + stride], drafts)
            except Exception as error:
                state.fault = for_a_client(error)
                for row in rows[first : first + stride]:  # so that no invalid text goes out
                    fill_with_ends(row, self._vocabulary.eos_token_ids, len(self._vocabulary))
            first += stride
        return self._masks[:count]

    def accept_tokens(self, request: Any, new_token_ids: list[int]) -> bool:
        """Returns False to make vLLM end the request with the finish reason "error"."""
        if (known := request.structured_output_request) is None:
            return True
        state = known._grammar
        try:
            if state.fault is None and all(map(state.advance, new_token_ids)):
                return True
        except Exception as error:
            state.fault = for_a_client(error)
        request.stop_reason = state.fault or "other settings ban every token of the grammar"
        _LOGGER.error("Request %s failed: %s", request.request_id, request.stop_reason)
        return False

    def trim_spec_tokens(self, request: Any, spec_tokens: list[int]) -> list[int]:
        """Keeps the first draft that is not allowed, so that rejection sampling stays unbiased."""
        if (known := request.structured_output_request) is None:
            return spec_tokens
        try:
            allowed = known._grammar.allowed_prefix(spec_tokens)
        except Exception:  # the next step meets it again if the model agrees with the drafts
            return []
        return [token for token in spec_tokens[: len(allowed) + 1] if token >= 0]

    def _allocate(self, rows: int) -> None:
        self._masks: Bitmask = np.full((rows, self._words), -1, np.int32)
        self._rows = list(self._masks)  # since making a view takes as long as a cached mask
