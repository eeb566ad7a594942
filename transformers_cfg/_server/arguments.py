"""Turns a request into the arguments of `stream`, and calls it."""

from collections.abc import Callable, Generator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from typing import Any

from transformers_cfg._chat.message import Delta
from transformers_cfg._runtime.adjustments import Adjustments
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.generate import stream
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.registry import backend_for

from .constraints import KeyOrder, blaming, content_grammar
from .errors import ApiError
from .images import Images
from .requests import ChatRequest, CompletionRequest
from .templates import reasoning_format, template_variables

Request = ChatRequest | CompletionRequest

_MOST_CHOICES = 16
_MOST_BIASES = 1024
_LARGEST_BIAS = 100


@dataclass(frozen=True)
class ServedModel:
    """A model, with the server's settings that bear on each call of it."""

    model: Any
    tokenizer: Any
    backend: Backend
    max_tokens: int
    key_order: KeyOrder | None

    def stream(
        self,
        request: Request,
        copies: int,
        on_deltas: Callable[[list[Delta]], None],
        on_step: Callable[[], None],
    ) -> Generator[Completion, None, None]:
        tokenizer, backend = self._readers_for(request)
        prompts, of_chat = self._prompts(request, backend)
        if len(prompts) * request.n > _MOST_CHOICES:
            message = f"a request may ask for {_MOST_CHOICES} choices at most, over all its prompts"
            raise ApiError(400, message, param="n")
        grammar = content_grammar(request, self.key_order or "declared", self.backend.vocabulary)
        if of_chat and not of_chat["tools"] and _waits_for_reasoning(request):
            of_chat["chat_format"] = reasoning_format(backend, of_chat["chat_template_kwargs"])
        has_tools = of_chat.get("tools") or of_chat.get("tool_choice", "auto") != "auto"
        with blaming("tools") if has_tools else nullcontext():
            return stream(
                self.model,
                prompts,
                grammar,
                tokenizer=tokenizer,
                max_new_tokens=self._max_tokens(request),
                temperature=request.temperature,
                top_k=max(0, request.top_k),
                top_p=request.top_p,
                seed=request.seed,
                num_return_sequences=copies,
                stop=request.stop or None,
                logprobs=request.likeliest,
                # Free text just runs out, even in the middle of its reasoning.
                budget=bool(grammar or has_tools),
                # The answer tells the client of a text that is overruled or cut short.
                on_budget="ignore",
                _adjustments=self._adjustments(request),
                _must_parse=False,
                _on_deltas=on_deltas,
                _on_step=on_step,
                **of_chat,
            )

    def _prompts(self, request: Request, backend: Backend) -> tuple[list[Any], dict[str, Any]]:
        """The prompts, and the options of `stream` that only a chat has."""
        if not isinstance(request, ChatRequest):
            prompt = request.prompt
            is_batch = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
            return list(prompt) if is_batch else [prompt], {}
        if not backend.has_chat_template:
            raise ApiError(400, "this model has no chat template; use /v1/completions")
        images, variables = Images(), template_variables(request, backend)
        return [[message.as_dict(images) for message in request.messages]], {
            "chat_template_kwargs": variables,
            "tools": [tool.model_dump(exclude_unset=True) for tool in request.tools],
            "tool_choice": request.tool_choice,
            "parallel_tool_calls": request.parallel_tool_calls,
            "_key_order": self.key_order or "any",
        }

    def _readers_for(self, request: Request) -> tuple[Any, Backend]:
        """The tokenizer and the backend that can read this request.

        If it has images that ours cannot read, a backend with no tokenizer loads the processor.
        """
        if not (isinstance(request, ChatRequest) and any(m.has_images for m in request.messages)):
            return self.tokenizer, self.backend
        for tokenizer in (self.tokenizer, None):
            with suppress(ValueError):
                backend = backend_for(self.model, tokenizer)
                backend.check_media({"type": "image", "image": ""}, "")
                return tokenizer, backend
        raise ApiError(400, "this model reads no images here; send only text", param="messages")

    def _adjustments(self, request: Request) -> Adjustments:
        if len(request.logit_bias) > _MOST_BIASES:
            message = f"logit_bias may have {_MOST_BIASES} tokens at most"
            raise ApiError(400, message, param="logit_bias")
        size = len(self.backend.vocabulary)
        for token, bias in request.logit_bias.items():
            is_token = token.isdecimal() and len(token) < 10 and int(token) < size
            if not (is_token and type(bias) in (int, float) and abs(bias) <= _LARGEST_BIAS):
                message = (
                    f"logit_bias: map token ids from 0 to {size - 1} to numbers from "
                    f"-{_LARGEST_BIAS} to {_LARGEST_BIAS}, not {token!r:.20} to {bias!r:.20}"
                )
                raise ApiError(400, message, param="logit_bias")
        return Adjustments(
            {int(token): bias for token, bias in request.logit_bias.items()},
            request.repetition_penalty,
            request.frequency_penalty,
            request.presence_penalty,
            request.min_p,
        )

    def _max_tokens(self, request: Request) -> int:
        limit = self.max_tokens
        for name in ("max_completion_tokens", "max_tokens"):
            if wanted := getattr(request, name, None):
                if wanted > limit:
                    message = f"{name} is over this server's limit of {limit} (its --max-tokens)"
                    raise ApiError(400, message, param=name)
                return int(wanted)
        return limit


def _waits_for_reasoning(request: Request) -> bool:
    """Whether a constraint begins after the thought, as those of vLLM's clients expect to."""
    wanted = request.structured_outputs
    return wanted is not None and wanted.structural_tag is None
