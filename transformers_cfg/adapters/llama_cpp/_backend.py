"""A `Llama` as `generate` sees it."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from itertools import chain, islice
from typing import Any

import llama_cpp
import numpy as np
from llama_cpp._internals import LlamaModel
from llama_cpp.llama_chat_format import Jinja2ChatFormatter

from transformers_cfg._runtime.backend import Backend, Messages, Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Logits, Stepper
from transformers_cfg.adapters._shared import loading

from ._constrain import is_plain_llama, masked_tokens
from ._contexts import check_private_names, check_untouched, contents_of
from ._stepper import LlamaStepper
from ._vocabulary import piece_of, vocabulary_of

_CONTEXT = 8192  # when we load a model; its whole context can take many gigabytes


class _Backend(Backend):
    can_step = True
    batch_size = 64
    run_has_scores = True

    @staticmethod
    def handles(model: Any) -> bool:
        return is_plain_llama(model)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(f"expected a plain llama_cpp.Llama, not a {type(model).__name__}")
        if tokenizer is not None:
            raise ValueError("a GGUF has its own vocabulary; leave out tokenizer")
        check_private_names(model)
        self._llama = model
        self.vocabulary = vocabulary_of(model)

    @staticmethod
    def load(name: str, device: str, options: dict[str, Any]) -> tuple[Any, Any]:
        kind, _, number = device.partition(":")
        if kind not in ("auto", "cpu") and not llama_cpp.llama_supports_gpu_offload():
            raise ValueError(f"cannot use --device {device}: this llama.cpp was built for the CPU")
        settings = {"n_gpu_layers": 0 if kind == "cpu" else -1, "verbose": False}
        if number.isdecimal():
            settings |= {"main_gpu": int(number), "split_mode": llama_cpp.LLAMA_SPLIT_MODE_NONE}
        with loading(name, "Give the path of a GGUF file."):
            path = os.path.expanduser(name)
            if "n_ctx" not in options:
                settings["n_ctx"] = min(_trained_context(path), _CONTEXT)
            return llama_cpp.Llama(path, **settings | options), None

    @property
    def has_chat_template(self) -> bool:
        return "tokenizer.chat_template" in self._llama.metadata

    def encode(self, text: str) -> list[int]:
        ids: list[int] = self._llama.tokenize(text.encode(), add_bos=True, special=True)
        return ids or [token for token in [self._llama.token_bos()] if token >= 0]

    def encode_text(self, text: str) -> list[int]:
        return list(self._llama._model.tokenize(text.encode(), add_bos=False, special=False))

    def chat_template(self, variables: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        llama = self._llama
        names = {
            name: piece_of(llama._model.vocab, token, True).decode() if token >= 0 else ""
            for name, token in [("eos_token", llama.token_eos()), ("bos_token", llama.token_bos())]
        }
        variables = {**variables, **names}
        template = variables.pop("chat_template", None) or llama.metadata["tokenizer.chat_template"]
        return template, variables

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        llama, (template, variables) = self._llama, self.chat_template(variables)
        end, start = variables.pop("eos_token"), variables.pop("bos_token")
        opens_answer = variables.pop("add_generation_prompt", True)
        if variables.get("continue_final_message"):
            raise ValueError("llama.cpp has no continue_final_message; give the prompt as a string")
        formatter = Jinja2ChatFormatter(template, end, start, opens_answer)
        text = formatter(messages=list(messages), **variables).prompt
        return list(llama.tokenize(text.encode(), add_bos=False, special=True))

    def room_after(self, prompt_length: int) -> int:
        return int(self._llama.n_ctx()) - prompt_length

    def stepper(self, request: Request, rows_each: int) -> Stepper:
        return LlamaStepper(self._llama, request, rows_each)

    def prefers_stepping(self, request: Request) -> bool:
        return self._llama.draft_model is None  # only the Llama's own loop asks that model

    def run(self, request: Request) -> None:
        for output in request.outputs:
            self._write(output, request)

    def _write(self, output: Output, request: Request) -> None:
        sampling = request.sampling

        def scale(_: Any, scores: Logits) -> Logits:
            """Applies the temperature before top-p, as other engines do and llama.cpp does not."""
            return scores / np.float32(sampling.temperature) if sampling.do_sample else scores

        options = {"min_p": 0.0, **request.options}
        options |= {
            "logits_processor": [*(options.get("logits_processor") or ()), scale],
            "temp": 1.0 if sampling.do_sample else 0.0,
            "top_k": sampling.top_k,
            "top_p": sampling.top_p,
        }
        if "temp" in request.options:
            raise ValueError("generate cannot take temp; use temperature")
        tokens = masked_tokens(
            self._llama,
            output.prompt,
            output.constraint,
            output.budget,
            options,
            output.judge,
            output.observe,
        )
        with closing(tokens):
            # The sampler takes its seed with the first token. The caller's own is back by then.
            with _seeded(self._llama, sampling.seed_for(output.index)):
                first = list(islice(tokens, 1))
            for token in chain(first, tokens):
                contents = contents_of(self._llama)
                output.add([token])  # in a stream, the caller runs meanwhile
                if output.finished:
                    break
                check_untouched(self._llama, contents)


@contextmanager
def _seeded(llama: Any, seed: int) -> Iterator[None]:
    before = llama._seed
    llama.set_seed(seed)
    try:
        yield
    finally:
        llama.set_seed(before)


def _trained_context(path: str) -> int:
    params = llama_cpp.llama_model_default_params()
    params.vocab_only = True
    with closing(LlamaModel(path_model=path, params=params, verbose=False)) as header:
        metadata = header.metadata()
    return int(metadata.get(f"{metadata.get('general.architecture')}.context_length", _CONTEXT))
