"""A grammar for vLLM's own beam search, which makes a one-token request for each beam and step.

It takes a beam's candidates from that request's logprobs, which are not masked. So we ask for the
logprobs of allowed tokens, and drop any others.
"""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Callable
from copy import copy
from types import SimpleNamespace
from typing import Any

from vllm.entrypoints.generate.beam_search.offline import _MAX_NUM_ALLOWED_TOKEN_IDS
from vllm.exceptions import VLLMValidationError
from vllm.sampling_params import MAX_LOGPROB_TOKEN_IDS, SamplingParams

from transformers_cfg._errors import GrammarError
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.call_stack import caller_variables
from transformers_cfg._runtime.clients import for_a_client

from .._model_config import for_request, refuse_diffusion, vocabulary_of
from .grammars import advising_a_client, grammar_for


class BeamGrammar:
    """The grammar of one call, which may have several prompts."""

    def __init__(self, config: Any, fields: Any, max_tokens: int, leading_space: bool) -> None:
        refuse_diffusion(config.model_config)
        self._config, self._max_tokens = config, max_tokens
        whole = vocabulary_of(config.model_config)
        self._vocabulary = for_request(whole, (), leading_space)
        self._grammar = grammar_for(fields, config.structured_outputs_config, whole)

    @advising_a_client()
    def next_request(self, base: Any, tokens: list[int], start: int) -> tuple[Any, list[int]]:
        """The `SamplingParams` and the allowed tokens of a beam whose output begins at `start`."""
        limit = min(self._max_tokens, self._config.model_config.max_model_len - start)
        state = SequenceState.start(self._grammar, self._vocabulary, limit)
        for token in tokens[start:]:
            state.read(token)
        allowed = state.allowed_tokens()
        is_exact = len(allowed) <= MAX_LOGPROB_TOKEN_IDS and not self._config.speculative_config
        # The sampled token is always among the logprobs, so a beam has a way on even if none of
        # the model's likeliest tokens is allowed. vLLM takes only so many; low ids are common.
        is_raw = self._config.model_config.logprobs_mode.startswith("raw")
        is_limited = is_raw or len(allowed) <= _MAX_NUM_ALLOWED_TOKEN_IDS
        params = SamplingParams(
            max_tokens=1,
            temperature=base.temperature,
            watermarking=False,
            detokenize=False,
            logprobs=None if is_exact else base.logprobs,
            logprob_token_ids=allowed if is_exact else None,
            allowed_token_ids=allowed[:_MAX_NUM_ALLOWED_TOKEN_IDS] if is_limited else None,
        )
        return params, allowed

    def destroy(self) -> None:
        """`LLM.beam_search` calls this at its end. The grammar stays in the cache."""


def start_offline(llm: Any, fields: Any, tokenizer: Any) -> tuple[BeamGrammar, object, object]:
    """`LLM.beam_search` decodes a beam with its prompt, and only checks that the last two exist."""
    call = next(caller_variables("vllm.entrypoints.generate.beam_search", "beam_search"))
    return BeamGrammar(llm.llm_engine.vllm_config, fields, call["max_tokens"], True), (), ()


def offline_requests(llm: Any, beams: Any, base: Any, grammar: BeamGrammar, *_: Any) -> list[Any]:
    return [
        grammar.next_request(base, beam.tokens, len(beam.orig_prompt["prompt_token_ids"]))
        for beam in beams
    ]


def constraining(original: Callable[..., Any]) -> Callable[..., Any]:
    """The server's beam search, which by itself drops the request's grammar."""

    def beam_search(route: Any, prompt: Any, request_id: str, params: Any, **options: Any) -> Any:
        call: Any = next(caller_variables("vllm.entrypoints.openai"), None)
        fields = call["request"].extract_structured_outputs() if call else params.structured_outputs
        if fields is not None:
            _refuse_reasoning(call or {})
            params = copy(params)
            params.structured_outputs = fields  # so that vLLM refuses what cannot go with it
            client = _client(route.engine_client, prompt, params)
            route = SimpleNamespace(renderer=route.renderer, engine_client=client)
        return original(route, prompt, request_id, params, **options)

    return beam_search


def _refuse_reasoning(call: Any) -> None:
    if (parser := call.get("parser")) is None:
        return
    if call["request"].resolve_reasoning_ended(parser, call["prompt_token_ids"] or []) is False:
        raise VLLMValidationError(
            "beam search cannot put a structured answer after reasoning; leave out "
            "use_beam_search, or turn the reasoning off in chat_template_kwargs"
        )


def _client(engine: Any, prompt: Any, params: Any) -> Any:
    """A stand-in for the engine's client, whose results have only the tokens that are allowed."""
    config, start = engine.input_processor.vllm_config, len(_tokens_of(prompt))

    def next_request(base: Any, tokens: list[int]) -> tuple[Any, list[int]]:
        try:
            grammar = BeamGrammar(config, params.structured_outputs, params.max_tokens, False)
            return grammar.next_request(base, tokens, start)
        except GrammarError as error:
            raise VLLMValidationError(for_a_client(error)) from None

    async def generate(beam: Any, base: Any, name: str, **options: Any) -> AsyncIterator[Any]:
        request, allowed = await asyncio.to_thread(next_request, base, _tokens_of(beam))
        async for result in engine.generate(beam, request, name, **options):
            for scores in result.outputs[0].logprobs or ():
                for token in scores.keys() - allowed:
                    del scores[token]
            yield result

    return SimpleNamespace(input_processor=engine.input_processor, generate=generate)


def _tokens_of(prompt: Any) -> list[int]:
    return list(prompt.get("decoder_prompt", prompt)["prompt_token_ids"])
