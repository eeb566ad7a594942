"""Turns a request into the arguments of `stream`, and calls it."""

from collections.abc import Callable, Generator
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from transformers_cfg._chat.message import Delta
from transformers_cfg._runtime.backend import Backend
from transformers_cfg._runtime.generate import stream
from transformers_cfg._runtime.outputs import Completion

from .constraints import KeyOrder, blaming, content_grammar
from .errors import ApiError
from .requests import ChatRequest, CompletionRequest

Request = ChatRequest | CompletionRequest

_MOST_CHOICES = 16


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
        prompts, of_chat = self._prompts(request)
        if len(prompts) * request.n > _MOST_CHOICES:
            message = f"a request may ask for {_MOST_CHOICES} choices at most, over all its prompts"
            raise ApiError(400, message, param="n")
        grammar = content_grammar(request, self.key_order or "declared")
        has_tools = of_chat.get("tools") or of_chat.get("tool_choice", "auto") != "auto"
        with blaming("tools") if has_tools else nullcontext():
            return stream(
                self.model,
                prompts,
                grammar,
                tokenizer=self.tokenizer,
                max_new_tokens=self._max_tokens(request),
                temperature=request.temperature,
                top_k=request.top_k,
                top_p=request.top_p,
                seed=request.seed,
                num_return_sequences=copies,
                stop=request.stop,
                # Free text just runs out, even in the middle of its reasoning.
                budget=bool(grammar or has_tools),
                # The answer tells the client of a text that is overruled or cut short.
                on_budget="ignore",
                _must_parse=False,
                _on_deltas=on_deltas,
                _on_step=on_step,
                **of_chat,
            )

    def _prompts(self, request: Request) -> tuple[list[Any], dict[str, Any]]:
        """The prompts, and the options of `stream` that only a chat has."""
        if not isinstance(request, ChatRequest):
            prompt = request.prompt
            is_batch = isinstance(prompt, list) and prompt and not isinstance(prompt[0], int)
            return list(prompt) if is_batch else [prompt], {}
        if not self.backend.has_chat_template:
            raise ApiError(400, "this model has no chat template; use /v1/completions")
        return [[message.as_dict() for message in request.messages]], {
            "tools": [tool.model_dump(exclude_unset=True) for tool in request.tools],
            "tool_choice": request.tool_choice,
            "parallel_tool_calls": request.parallel_tool_calls,
            "_key_order": self.key_order or "any",
        }

    def _max_tokens(self, request: Request) -> int:
        limit = self.max_tokens
        for name in ("max_completion_tokens", "max_tokens"):
            if wanted := getattr(request, name, None):
                if wanted > limit:
                    message = f"{name} is over this server's limit of {limit} (its --max-tokens)"
                    raise ApiError(400, message, param=name)
                return int(wanted)
        return limit
