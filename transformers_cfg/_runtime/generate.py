"""`generate` and `stream`: one way to call a model of any engine."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.constraints import ConstraintFactory

from .backend import Backend, Check, Request
from .decoding.dispatch import loop_for
from .healing import heal
from .outputs import Completion, Output
from .prompts import AnyPrompt, as_batch, encode_prompt, is_open
from .registry import backend_for
from .relay import Relay
from .sampling import Sampling, whole_number
from .scores import Score

Constraints = Grammar | ConstraintFactory | Sequence[Grammar | None] | None


def generate(
    model: Any,
    prompt: AnyPrompt | Sequence[AnyPrompt],
    grammar: Constraints,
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
    **options: Any,
) -> list[Completion]:
    """The texts that a `model` of any engine writes for a `prompt`, under a `grammar`.

    The result has `num_return_sequences` completions for the first prompt, then for the next.

    Args:
        model: A model of transformers, llama.cpp, vLLM, ExLlamaV2, mamba-ssm or a `Backend`.
        prompt: A text, chat messages or token ids, or a list of those.
        grammar: A `Grammar`, a list with one for each prompt, a `TokenConstraint` class, or None
            for free text.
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
        options: Any other keyword goes to the engine as it is.

    Raises:
        GrammarError: The tokenizer can spell no sentence, or none that fits the budget.
        ValueError: An option is out of range, or the engine cannot honour it or a message. Or
            `check` has ended all particles.
        TypeError: The model, the prompt or the grammar is of the wrong kind.

    >>> chat = [{"role": "user", "content": "What is the capital of France?"}]
    >>> generate(model, chat, Grammar.from_choices(["Paris", "Rome"]))[0].text
    'Paris'
    """
    arguments = dict(locals())
    pieces: dict[int, list[Completion]] = {}

    def keep(piece: Completion) -> None:
        pieces.setdefault(piece.index, []).append(piece)

    _, run = _prepare(keep, **arguments)
    run()
    return [join(pieces[index]) for index in sorted(pieces)]


def stream(
    model: Any,
    prompt: AnyPrompt | Sequence[AnyPrompt],
    grammar: Constraints,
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
    **options: Any,
) -> Generator[Completion, None, None]:
    """An iterator over the pieces of the texts that `generate` would return, as they come.

    It takes the same arguments and raises the same errors. A piece has the new text and tokens of
    the completion `index`, and the last piece of each has its `finish_reason`. Beams and particles
    have their texts only at the end, so those come whole. Closing the iterator stops the model.

    >>> pieces = stream(model, "Count:", Grammar.from_choices([" one two"]))
    >>> "".join(piece.text for piece in pieces)
    ' one two'
    """
    arguments = dict(locals())
    if num_beams not in (None, 1) or num_particles:
        # In a relay's thread, which stops only at a piece, Ctrl-C would wait for the whole search.
        found: list[Completion] = []
        _, search = _prepare(found.append, **arguments)
        return _after(search, found)
    relay: Relay[Completion] = Relay()
    backend, run = _prepare(relay.put, **arguments)
    return _relayed(relay, run, backend, backend.thread_settings())


def join(pieces: Sequence[Completion]) -> Completion:
    """One completion from its pieces."""
    text = "".join(piece.text for piece in pieces)
    lists: dict[str, Any] = {
        name: [item for piece in pieces for item in getattr(piece, name)]
        for name, value in vars(pieces[-1]).items()
        if isinstance(value, list)
    }
    logprobs = [piece.logprob for piece in pieces if piece.logprob is not None]
    return replace(
        pieces[-1], text=text, logprob=math.fsum(logprobs) if logprobs else None, **lists
    )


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


def _prepare(
    deliver: Callable[[Completion], None],
    *,
    model: Any,
    prompt: Any,
    grammar: Constraints,
    tokenizer: Any,
    max_new_tokens: int | None,
    options: dict[str, Any],
    **common: Any,
) -> tuple[Backend, Callable[[], None]]:
    """Checks all that it can before the model runs. Returns the backend, and what runs it."""
    sampling = Sampling.take_from(common)
    stop = _stop_strings(common["stop"])
    variables = common["chat_template_kwargs"] or {}
    uses_budget = _switch(common, "budget") is not False
    forced_text = _switch(common, "forced_text")
    logprobs = common["logprobs"]
    logprobs = None if logprobs is None else whole_number("logprobs", logprobs, 0)
    score_choices, check = bool(_switch(common, "score_choices")), common["check"]
    if check is not None and not (callable(check) and sampling.num_particles):
        raise ValueError("check must be a function (text, is_final), and needs num_particles")
    # These two are for the trace and the playground.
    on_scores = options.pop("_on_scores", lambda scores: None)
    on_step = options.pop("_on_step", lambda: None)
    prompts = as_batch(prompt)
    constraints = _one_for_each(grammar, len(prompts))

    backend = backend_for(model, tokenizer)
    if sampling.num_beams > 1:
        sampling = sampling.with_beam_options(options, backend.beam_defaults(options))
    for name in sorted(backend.refused_options.keys() & options.keys()):
        if (value := options.pop(name)) is not None and value is not False:
            raise ValueError(f"generate cannot take {name}; {backend.refused_options[name]}")
    encoded = [encode_prompt(backend, each, variables) for each in prompts]
    if _switch(common, "token_healing"):
        are_open = [is_open(each, variables) for each in prompts]
        encoded, constraints = heal(backend, encoded, are_open, constraints)
    longest = max((len(each.ids) for each in encoded), default=0)
    room = backend.room_after(longest)
    limit = _limit(room, longest, max_new_tokens)
    budget = limit if uses_budget else None
    copies = sampling.num_return_sequences

    def deliver_scored(piece: Completion, scores: list[Score]) -> None:
        on_scores(scores)
        deliver(piece)

    outputs = [
        Output(
            index,
            encoded[index // copies],
            constraints[index // copies],
            backend.vocabulary,
            max_new_tokens=limit,
            budget=budget,
            fills_context=limit == room,
            stop=stop,
            logprobs=logprobs,
            deliver=deliver_scored,
        )
        for index in range(len(prompts) * copies)
    ]
    request = Request(outputs, sampling, limit, budget, forced_text, logprobs, on_step, options)
    request = replace(request, score_choices=score_choices, check=check)
    loop = loop_for(backend, request)

    def run() -> None:
        if outputs:
            loop()
        for output in outputs:
            output.close()

    return backend, run


def _one_for_each(grammar: Any, count: int) -> list[Grammar | ConstraintFactory | None]:
    is_list = isinstance(grammar, (list, tuple))
    if callable(grammar) and (not isinstance(grammar, type) or hasattr(grammar, "advance")):
        return [grammar] * count
    for each in grammar if is_list else [grammar]:
        if not isinstance(each, Grammar | None):
            raise TypeError(
                f"expected a Grammar, a list of them or a TokenConstraint class, not {each!r:.60}; "
                "make a Grammar with Grammar.from_gbnf(text) or Grammar.from_json_schema(schema)"
            )
    if is_list and len(grammar) != count:
        raise ValueError(
            f"there are {len(grammar)} grammars for {count} prompts; give one for each prompt, "
            "or a single grammar for all"
        )
    return list(grammar) if is_list else [grammar] * count


def _switch(options: dict[str, Any], name: str) -> bool | None:
    value = options.pop(name, None)
    if value is None or isinstance(value, bool):
        return value
    raise ValueError(f"{name} must be True or False, not {value!r:.60}")


def _stop_strings(stop: Any) -> list[str]:
    strings = [] if stop is None else list(stop) if isinstance(stop, (list, tuple)) else [stop]
    if not all(isinstance(string, str) and string for string in strings):
        raise ValueError(
            f"stop must be a string that is not empty, or a list of them: {stop!r:.60}"
        )
    return strings


def _limit(room: int | None, prompt_length: int, max_new_tokens: int | None) -> int:
    if room is not None and room < 1:
        raise ValueError(
            f"a prompt of {prompt_length} tokens leaves no room in the model's context; shorten it "
            f"by at least {1 - room} tokens"
        )
    if max_new_tokens is not None:
        wanted = whole_number("max_new_tokens", max_new_tokens, 1)
        return wanted if room is None else min(wanted, room)
    if room is None:
        raise ValueError("this model's context has no limit; give max_new_tokens")
    return room
