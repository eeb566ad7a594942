"""One call of `generate` or `stream`: its checked arguments, and its prompts in batches."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._masks.typed import is_type_or_schema, with_grammars

from .backend import Prompt, Request
from .batches import Batch, Batcher
from .decoding.dispatch import loop_for
from .healing import heal
from .on_budget import checked_on_budget
from .options import (
    default_batch_size,
    drop_refused_options,
    one_for_each,
    optional_count,
    stop_strings,
    switch,
)
from .outputs import Completion, Output
from .parsing import Form
from .progress import progress_bar
from .prompts import as_batch, is_open
from .registry import backend_for
from .sampling import Sampling
from .scores import Score
from .turns import Turns


class Call:
    """A call that has checked all that it can before the model runs. `deliver` gets its pieces."""

    def __init__(
        self,
        deliver: Callable[[Completion], None],
        *,
        model: Any,
        prompt: Any,
        grammar: Any,
        tokenizer: Any,
        options: dict[str, Any],
        **common: Any,
    ) -> None:
        options = dict(options)
        sampling = Sampling.take_from(common)
        self._stop = stop_strings(common["stop"])
        self._variables = common["chat_template_kwargs"] or {}
        max_new_tokens = optional_count(common, "max_new_tokens", 1)
        self._uses_budget = switch(common, "budget") is not False
        self.on_budget = checked_on_budget(common["on_budget"])
        self._heals, self._progress = switch(common, "token_healing"), switch(common, "progress")
        tools = common["tools"]
        self.tools = list(tools) if isinstance(tools, Iterator) else tools  # a retry needs them too
        # These private options are for asyncio, the trace, the command line and the server.
        must_parse = options.pop("_must_parse", True if self.tools else None)
        key_order = options.pop("_key_order", "any")
        self.on_deltas = options.pop("_on_deltas", lambda deltas: None)
        self._on_scores = options.pop("_on_scores", lambda scores: None)
        self._on_step = options.pop("_on_step", lambda: None)
        sampling = replace(sampling, adjustments=options.pop("_adjustments", sampling.adjustments))
        self._deliver = deliver
        self.prompts = as_batch(prompt)
        self.grammars = one_for_each(grammar, len(self.prompts), tools is not None)
        self._forms = _plain_forms(self.grammars, must_parse)

        self.backend = backend = backend_for(model, tokenizer)
        if sampling.num_beams > 1:
            sampling = sampling.with_beam_options(options, backend.beam_defaults(options))
        drop_refused_options(backend, options)
        self.sampling = sampling
        self._request = _request(sampling, common, options, self._step)
        size = optional_count(common, "batch_size", 1) or default_batch_size(backend, options)
        self._turns = Turns(
            backend,
            self._variables,
            self.tools,
            common["chat_format"],
            tool_choice=common["tool_choice"] or "auto",
            parallel_tool_calls=switch(common, "parallel_tool_calls") is not False,
            key_order=key_order,
        )
        self._batcher = Batcher(backend, self.prompts, self._turns.encode, max_new_tokens, size)
        # Reading the prompts is quick unless there are thousands, so its bar always waits.
        wanted = False if self._progress is False else None
        with progress_bar(len(self.prompts), "prompt", wanted, leave=False) as self._bar:
            self._batches = self._batcher.plan(self._on_prompt)
        self._first = self._loop(self._batches[0])
        for batch in self._batches[1:]:
            self._check_grammars(batch)

    def form_at(self, index: int) -> Form:
        """The form of the completion with this index."""
        return self._forms[index // self.sampling.num_return_sequences]

    def run(self) -> None:
        total = len(self.prompts) * self.sampling.num_return_sequences
        is_long = len(self._batches) > 1
        with progress_bar(total, "text", self._progress, at_once=is_long) as self._bar:
            self._first()
            for batch in self._batches[1:]:
                self._loop(batch)()

    def _on_prompt(self, place: int, encoded: Prompt) -> None:
        self._forms[place] = self._turns.form_after(
            self.prompts[place], encoded, self._forms[place]
        )
        self._step(1)

    def _check_grammars(self, batch: Batch) -> None:
        """Raises now for a grammar that would otherwise fail only when its batch is reached."""
        budget = self._batcher.limit_after(batch.longest) if self._uses_budget else None
        constraints = (self._forms[place].constraint for place in batch.places)
        for grammar in {each for each in constraints if isinstance(each, Grammar)}:
            Matcher(grammar, self.backend.vocabulary, max_new_tokens=budget)

    def _loop(self, batch: Batch) -> Callable[[], None]:
        """The function that generates the texts of a batch."""
        backend, copies = self.backend, self.sampling.num_return_sequences
        places = batch.places
        prompts = [self._batcher.encoded(place) for place in places]
        constraints = [self._forms[place].constraint for place in places]
        if self._heals:
            are_open = [is_open(self.prompts[place], self._variables) for place in places]
            prompts, constraints = heal(backend, prompts, are_open, constraints)
        longest = max((len(prompt.ids) for prompt in prompts), default=0)
        limit = self._batcher.limit_after(longest)
        budget = limit if self._uses_budget else None
        outputs = [
            Output(
                place * copies + copy,
                prompt,
                constraint,
                backend.vocabulary,
                max_new_tokens=limit,
                budget=budget,
                fills_context=limit == backend.room_after(longest),
                stop=self._stop,
                logprobs=self._request.logprobs,
                deliver=self._take,
            )
            for place, prompt, constraint in zip(places, prompts, constraints, strict=True)
            for copy in range(copies)
        ]
        request = replace(self._request, outputs=outputs, max_new_tokens=limit, budget=budget)
        loop = loop_for(backend, replace(request, options=dict(request.options)))

        def run() -> None:
            if outputs:
                loop()
            for output in outputs:
                output.close()

        return run

    def _step(self, done: int = 0) -> None:
        self._on_step()
        self._bar.update(done)  # even with none done, its clock is a sign of life

    def _take(self, piece: Completion, scores: list[Score]) -> None:
        self._step(piece.finish_reason is not None)
        self._on_scores(scores)
        self._deliver(piece)


def _plain_forms(given: list[Any], must_parse: bool | None) -> list[Form]:
    """The form for each prompt. By default, only a type or a schema must give an object."""
    distinct, forms = list({id(each): each for each in given}.values()), {}
    for each, constraint in zip(distinct, with_grammars(distinct), strict=True):
        is_typed = is_type_or_schema(each) if must_parse is None else must_parse
        forms[id(each)] = Form.of(constraint, is_typed)
    return [forms[id(each)] for each in given]


def _request(
    sampling: Sampling, common: dict[str, Any], options: dict[str, Any], on_step: Callable[[], None]
) -> Request:
    """What the requests of all batches share. Each gets its own outputs and its own limit."""
    check = common["check"]
    if check is not None and not (callable(check) and sampling.num_particles):
        raise ValueError("check must be a function (text, is_final), and needs num_particles")
    return Request(
        outputs=[],
        sampling=sampling,
        max_new_tokens=0,
        forced_text=switch(common, "forced_text"),
        logprobs=optional_count(common, "logprobs", 0),
        on_step=on_step,
        options=options,
        score_choices=bool(switch(common, "score_choices")),
        check=check,
    )
