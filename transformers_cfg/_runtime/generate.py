"""`generate` and `stream`: one way to call a model of any engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from typing import Any

from .backend import Backend, Check
from .call import Call
from .outputs import Completion
from .parsing import Parser
from .prompts import AnyPrompt
from .relay import Relay
from .retries import retry_arguments
from .sampling import whole_number

_LISTS = ("token_ids", "token_logprobs", "top_logprobs", "allowed_probabilities")


def generate(
    model: Any,
    prompt: AnyPrompt | Sequence[AnyPrompt],
    grammar: Any,
    *,
    tokenizer: Any = None,
    max_new_tokens: int | None = 256,
    budget: bool | None = True,
    forced_text: bool | None = None,
    do_sample: bool | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    num_beams: int | None = 1,
    num_return_sequences: int | None = 1,
    stop: str | Sequence[str] | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    logprobs: int | None = None,
    score_choices: bool | None = None,
    num_particles: int | None = None,
    check: Check | None = None,
    token_healing: bool | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    retries: int = 0,
    **options: Any,
) -> list[Completion]:
    """The texts that a `model` of any engine writes for a `prompt`, under a `grammar`.

    The result has `num_return_sequences` completions for the first prompt, then for the next.

    Args:
        model: A model of transformers, llama.cpp, vLLM, ExLlamaV2, mamba-ssm or a `Backend`.
        prompt: A text, chat messages or token ids, or a list of those.
        grammar: A `Grammar`, a Python type, a schema dict, None for free text, a list with one of
            those for each prompt, or a `TokenConstraint` class.
        tokenizer: By default the model's own. For images and audio, the model's processor.
        max_new_tokens: None for all that the model's context holds, which is the limit anyway.
        budget: Whether to steer each text to a whole sentence within that many tokens.
        forced_text: Whether to append the text that the grammar forces without asking the model
            (jump-forward decoding), and to check drafts of likely text in the same forward pass.
            By default, that is done wherever it saves time.
        do_sample: By default, decoding is greedy unless one of the next three is given.
        temperature, top_k, top_p: They are applied in this order, after the mask.
        seed: Makes sampling repeatable.
        num_beams, num_return_sequences: As in transformers, as are the options `length_penalty` and
            `early_stopping`. Beams give different answers, as long as the grammar has enough.
        stop: A string or several. The text ends before the first that appears.
        chat_template_kwargs: Further variables for the chat template, such as `tools`.
        logprobs: A number k, to fill the scores of each `Completion`, with the k likeliest tokens.
        score_choices: Whether to decide each finite choice, such as an enum or a tool's name, by
            the probabilities of its whole alternatives.
        num_particles: A number of candidates from which each text is drawn, by sequential Monte
            Carlo. The more there are, the less the mask distorts the model's distribution.
        check: With particles, a function of a text and whether it is final. It returns a weight,
            or a bool. A weight of 0 ends the particle, and so does a `ValueError`.
        token_healing: Whether the first token may also cover the end of the prompt, such as a
            trailing space. That part is then in `token_ids`, but not in `text`.
        batch_size: The most prompts that the model reads together. By default, a size that suits
            the engine.
        progress: Whether to show a progress bar. By default, many prompts get one on a terminal.
        retries: How often to ask again for a text that a type's own validator rejects.
        options: Any other keyword goes to the engine as it is.

    Raises:
        GrammarError: The tokenizer can spell no sentence, or none that fits the budget.
        ValueError: An option is out of range, or the engine cannot honour it or a message. Or
            `check` has ended all particles.
        InvalidOutput: A text for a type or a schema dict is cut short, or a validator rejects it.
        TypeError: The model, the prompt or the grammar is of the wrong kind.

    >>> chat = [{"role": "user", "content": "What is the capital of France?"}]
    >>> generate(model, chat, Grammar.from_choices(["Paris", "Rome"]))[0].text
    'Paris'
    """
    arguments = dict(locals())
    retries = whole_number("retries", arguments.pop("retries"), 0)
    texts = _Texts()
    call = Call(texts.add, **arguments)
    call.run()
    parser = Parser(call.constraint_at)
    completions = list(map(parser.whole, texts.whole()))
    for attempt in range(1, retries + 1):
        failed = [(completions[index], error) for index, error in parser.errors.items()]
        if failed:
            again = _retry(arguments, *retry_arguments(call, failed, attempt))
            for (old, _), new in zip(failed, again, strict=True):
                completions[old.index] = parser.whole(replace(new, index=old.index))
    parser.report(completions, call.must_parse)
    return completions


def stream(
    model: Any,
    prompt: AnyPrompt | Sequence[AnyPrompt],
    grammar: Any,
    *,
    tokenizer: Any = None,
    max_new_tokens: int | None = 256,
    budget: bool | None = True,
    forced_text: bool | None = None,
    do_sample: bool | None = None,
    temperature: float | None = None,
    top_k: int | None = None,
    top_p: float | None = None,
    seed: int | None = None,
    num_beams: int | None = 1,
    num_return_sequences: int | None = 1,
    stop: str | Sequence[str] | None = None,
    chat_template_kwargs: Mapping[str, Any] | None = None,
    logprobs: int | None = None,
    score_choices: bool | None = None,
    num_particles: int | None = None,
    check: Check | None = None,
    token_healing: bool | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
    retries: int = 0,
    **options: Any,
) -> Generator[Completion, None, None]:
    """An iterator over the pieces of the texts that `generate` would return, as they come.

    It takes the same arguments, but cannot retry, and raises the same errors. A piece has the
    new text and tokens of the completion `index`, and the last piece of each has its
    `finish_reason`. Beams and particles have their texts only at the end, so those come whole.
    Closing the iterator stops the model.

    >>> pieces = stream(model, "Count:", Grammar.from_choices([" one two"]))
    >>> "".join(piece.text for piece in pieces)
    ' one two'
    """
    arguments = dict(locals())
    arguments["progress"] = False if progress is None else progress
    if arguments.pop("retries"):
        raise ValueError("a stream cannot take back its text; leave out retries, or use generate")
    if num_beams not in (None, 1) or num_particles:
        # In a relay's thread, which stops only at a piece, Ctrl-C would wait for the whole search.
        found: list[Completion] = []
        call = Call(found.append, **arguments)
        return _parsed(call, _after(call.run, found))
    relay: Relay[Completion] = Relay()
    call = Call(relay.put, **arguments)
    return _parsed(call, _relayed(relay, call.run, call.backend, call.backend.thread_settings()))


def join(pieces: Sequence[Completion]) -> Completion:
    """One completion from its pieces."""
    text = "".join(piece.text for piece in pieces)
    lists: dict[str, Any] = {
        name: [item for piece in pieces for item in getattr(piece, name)]
        for name in _LISTS
        if getattr(pieces[-1], name) is not None
    }
    logprobs = [piece.logprob for piece in pieces if piece.logprob is not None]
    return replace(
        pieces[-1], text=text, logprob=math.fsum(logprobs) if logprobs else None, **lists
    )


class _Texts:
    """The completions of a call, as they are put together from their pieces."""

    def __init__(self) -> None:
        self._pieces: dict[int, list[Completion]] = {}

    def add(self, piece: Completion) -> None:
        own = self._pieces.setdefault(piece.index, [])
        own.append(piece)
        if piece.finish_reason:  # pieces take far more memory than their text
            own[:] = [join(own)]

    def whole(self) -> list[Completion]:
        return [self._pieces[index][0] for index in sorted(self._pieces)]


def _retry(
    arguments: dict[str, Any], with_feedback: dict[str, Any], without: dict[str, Any]
) -> list[Completion]:
    texts = _Texts()
    try:
        call = Call(texts.add, **arguments | with_feedback)
    except ValueError:  # the longer chats do not fit the context
        call = Call(texts.add, **arguments | without)
    call.run()
    return texts.whole()


def _parsed(
    call: Call, pieces: Generator[Completion, None, None]
) -> Generator[Completion, None, None]:
    """The pieces with their objects. A failure is raised at the end, so the other texts finish."""
    parser, texts = Parser(call.constraint_at), _Texts()
    with closing(pieces):
        for piece in map(parser.piece, pieces):
            is_object = piece.finish_reason and piece.index not in parser.errors
            texts.add(piece if is_object else replace(piece, parsed=None))
            yield piece
    parser.report(texts.whole(), call.must_parse)


def _after(run: Callable[[], None], pieces: list[Completion]) -> Generator[Completion, None, None]:
    run()
    yield from pieces


def _relayed(
    relay: Relay[Completion],
    run: Callable[[], None],
    backend: Backend,
    at_the_call: AbstractContextManager[Any],
) -> Generator[Completion, None, None]:
    """Runs the model in a relay's thread, with the caller's settings such as `torch.autocast`.

    Their block may be around the call of `stream`, or around the loop over it.
    """
    at_the_first_piece = backend.thread_settings()

    def run_as_the_caller() -> None:
        with at_the_first_piece, at_the_call:
            run()

    yield from relay.run(run_as_the_caller)
