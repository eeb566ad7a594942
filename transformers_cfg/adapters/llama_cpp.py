"""llama-cpp-python. The vocabulary comes from the GGUF itself, and torch is never imported.

A plain logits processor is not safe there: its exceptions are swallowed, `logit_bias` drops it, and
the ids that it sees can hold unverified drafts. So the constraint goes around `Llama.generate`,
through which every completion passes.
"""

from __future__ import annotations

import ctypes
import inspect
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import cache
from itertools import chain, islice
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from transformers_cfg import _kernel
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.bitmasks import unpack, word_count
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.row_masks import as_constraint
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.backend import Backend, Messages, Request
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of
from transformers_cfg.adapters._shared import importing, loading

with importing("llama_cpp", "llama-cpp-python"):
    import llama_cpp
    from llama_cpp._internals import LlamaModel
    from llama_cpp.llama_chat_format import Jinja2ChatFormatter

__all__ = ["constrain", "vocabulary_of"]

Scores = NDArray[np.float32]
Processor = Callable[[Any, Scores], Scores]

_MINUS_INFINITY = int(np.float32(-np.inf).view(np.int32))
_CONTEXT = 8192  # when we load a model; its whole context can take many gigabytes
_VOCABULARIES: WeakKeyDictionary[Any, Vocabulary] = WeakKeyDictionary()


def constrain(llama: Any, grammar: Grammar | ConstraintFactory, *, budget: bool = True) -> Any:
    """A view of a `Llama`, whose completions, chats and streams all follow the grammar.

    `grammar` may also be a `TokenConstraint` class. With `budget`, a grammar's sentence is
    completed within each call's `max_tokens`. `llama` itself stays unconstrained.
    """
    if not _Backend.handles(llama):
        raise TypeError(f"expected a plain llama_cpp.Llama, not a {type(llama).__name__}")
    grammar = as_constraint(grammar)
    if not callable(grammar):  # a grammar that it cannot follow raises now
        SequenceState.start(grammar, vocabulary_of(llama))
    return _view(llama, grammar, budget, None)


def vocabulary_of(llama: Any) -> Vocabulary:
    """The tokens of a `Llama`. Each that llama.cpp takes to end a text is an end token."""
    model = llama._model
    if model not in _VOCABULARIES:
        tokens = range(llama_cpp.llama_vocab_n_tokens(model.vocab))
        ends = {token for token in tokens if llama_cpp.llama_vocab_is_eog(model.vocab, token)}
        texts = [None if t in ends else _piece(model.vocab, t, False) or None for t in tokens]
        names = {_piece(model.vocab, t, True): t for t in tokens if texts[t] is None}
        special = {name.decode(errors="replace"): token for name, token in names.items() if name}
        _VOCABULARIES[model] = Vocabulary(texts, sorted(ends), special_tokens=special)
    return _VOCABULARIES[model]


def _piece(vocab: Any, token: int, special: bool, size: int = 64) -> bytes:
    buffer = ctypes.create_string_buffer(size)
    length = llama_cpp.llama_token_to_piece(vocab, token, buffer, size, 0, special)
    return buffer.raw[:length] if length >= 0 else _piece(vocab, token, special, -length)


class _View:
    """A mixin for the class of a `Llama`, whose object shares that `Llama`'s attributes."""

    __slots__ = ()

    _llama: Any
    _constraint: Grammar | ConstraintFactory
    _uses_budget: bool
    _max_tokens: int | None

    def create_completion(self, *args: Any, **kwargs: Any) -> Any:
        create = type(self._llama).create_completion
        call = inspect.signature(llama_cpp.Llama.create_completion).bind(self, *args, **kwargs)
        call.apply_defaults()
        # A stream starts later, so each call keeps its limit in a view of its own.
        view = _view(self._llama, self._constraint, self._uses_budget, call.arguments["max_tokens"])
        return create(view, *args, **kwargs)

    def generate(self, tokens: Sequence[int], **options: Any) -> Generator[int, Any, None]:
        if options.pop("grammar", None) is not None:
            raise ValueError(
                "llama.cpp cannot follow two grammars; leave out grammar, response_format and "
                "tool_choice, or call the plain Llama"
            )
        room = self._llama.n_ctx() - len(tokens)
        limit = min(self._max_tokens, room) if self._max_tokens and self._max_tokens > 0 else room
        budget = limit if self._uses_budget and not callable(self._constraint) else None
        return _generate(self._llama, tokens, self._constraint, budget, options)

    def detokenize(
        self, tokens: list[int], prev_tokens: Any = None, special: bool = False
    ) -> bytes:
        """The bytes of the tokens. `Llama.detokenize` loses every token of more than 32 bytes."""
        if special:
            return b"".join(_piece(self._llama._model.vocab, token, True) for token in tokens)
        spellings = table_of(vocabulary_of(self._llama)).token_bytes
        return b"".join([spellings[token] or b"" for token in tokens])

    def __del__(self) -> None:
        """Does nothing, since `Llama.__del__` would close the shared model."""


@cache
def _view_class(cls: type) -> type:
    slots = tuple(_View.__annotations__)
    return type(f"Constrained{cls.__name__}", (_View, cls), {"__slots__": slots})


def _view(llama: Any, constraint: Any, uses_budget: bool, max_tokens: int | None) -> Any:
    cls: type = type(llama)
    view: Any = object.__new__(_view_class(cls))
    view.__dict__ = llama.__dict__
    view._llama, view._constraint = llama, constraint
    view._uses_budget, view._max_tokens = uses_budget, max_tokens
    return view


def _generate(
    llama: Any,
    prompt: Sequence[int],
    constraint: Grammar | ConstraintFactory | None,
    budget: int | None,
    options: dict[str, Any],
) -> Generator[int, Any, None]:
    """`Llama.generate` with masks. They are made outside its callback, which would drop errors."""
    vocabulary = vocabulary_of(llama)
    state = SequenceState.start(constraint, vocabulary, budget)
    hook = _Hook(options.pop("logits_processor", None) or (), len(vocabulary))
    with closing(llama.generate(prompt, logits_processor=[hook], **options)) as tokens:
        for _ in range(llama.n_ctx() + 1):
            state.fill_bitmask(hook.masks[0])
            token = next(tokens, None)
            if hook.error is not None:
                raise hook.error
            if token is None:
                return
            if not state.advance(token):  # as after a Ctrl-C that llama.cpp swallowed
                raise RuntimeError(f"llama.cpp chose token {token}, which was masked")
            if (yield token) is not None:
                raise ValueError("tokens cannot be sent into a constrained generation")


class _Hook:
    """A logits processor that runs the user's and then the mask, and keeps any exception.

    llama.cpp calls it from C, which would drop the exception.
    """

    def __init__(self, processors: Iterable[Processor], width: int) -> None:
        self.masks = np.empty((1, word_count(width)), np.int32)
        self._processors = list(processors)
        self.error: BaseException | None = None

    def __call__(self, input_ids: Any, scores: Scores) -> Scores:
        try:
            for processor in self._processors:
                scores = processor(input_ids, scores)
            row = np.ascontiguousarray(scores, np.float32)[None]
            masked = np.empty_like(row)
            source, target = row.view(np.int32), masked.view(np.int32)  # the kernel moves bits
            if _kernel.mask_logits(source, self.masks, target, _MINUS_INFINITY):
                # Others have banned every legal token, so these come back as equals.
                masked[0, unpack(self.masks[0])[: len(scores)]] = 0
            scores = masked[0]
        except BaseException as error:
            self.error = error
        return scores


class _Backend(Backend):
    shows_logits = True

    @staticmethod
    def handles(model: Any) -> bool:
        return isinstance(model, llama_cpp.Llama) and not isinstance(model, _View)

    def __init__(self, model: Any, tokenizer: Any) -> None:
        if not self.handles(model):
            raise TypeError(f"expected a plain llama_cpp.Llama, not a {type(model).__name__}")
        if tokenizer is not None:
            raise ValueError("a GGUF has its own vocabulary; leave out tokenizer")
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

    def encode_chat(self, messages: Messages, variables: Mapping[str, Any]) -> list[int]:
        llama, variables = self._llama, dict(variables)
        end, start = (
            _piece(llama._model.vocab, token, True).decode() if token >= 0 else ""
            for token in (llama.token_eos(), llama.token_bos())
        )
        opens_answer = variables.pop("add_generation_prompt", True)
        if variables.get("continue_final_message"):
            raise ValueError("llama.cpp has no continue_final_message; give the prompt as a string")
        template = llama.metadata["tokenizer.chat_template"]
        formatter = Jinja2ChatFormatter(template, end, start, opens_answer)
        text = formatter(messages=list(messages), **variables).prompt
        return list(llama.tokenize(text.encode(), add_bos=False, special=True))

    def room_after(self, prompt_length: int) -> int:
        return int(self._llama.n_ctx()) - prompt_length

    def run(self, request: Request) -> None:
        for output in request.outputs:
            self._write(output, request)

    def _write(self, output: Output, request: Request) -> None:
        sampling = request.sampling

        def scale(_: Any, scores: Scores) -> Scores:
            """Applies the temperature before top-p, as other engines do and llama.cpp does not."""
            if request.watch:
                request.watch(scores)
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
        tokens = _generate(self._llama, output.prompt, output.constraint, output.budget, options)
        with closing(tokens):
            # The sampler takes its seed with the first token. The caller's own is back by then.
            with _seeded(self._llama, sampling.seed_for(output.index)):
                first = list(islice(tokens, 1))
            for token in chain(first, tokens):
                context = self._context()
                output.add([token])  # in a stream, the caller runs meanwhile
                if output.finished:
                    break
                if self._context() != context:
                    raise RuntimeError(
                        "this Llama was used between two pieces of a stream, and has only one "
                        "context; finish or close the stream first, or load a second Llama"
                    )

    def _context(self) -> bytes:
        return bytes(self._llama.input_ids[: self._llama.n_tokens])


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
