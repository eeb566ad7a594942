"""One run of the model: the constrained text, the free text, the choices and then the beams."""

from collections.abc import Generator, Iterator
from contextlib import closing
from threading import Event
from typing import Any, NamedTuple

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._readers.files import Format
from transformers_cfg._runtime.choices.choose import choose
from transformers_cfg._runtime.generate import generate, stream
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.registry import as_prompt, backend_for
from transformers_cfg._runtime.trace import Step, traced

from . import markup, status
from .actions import bounded, grammar_of
from .choices import few_sentences

MAX_TOKENS_LABEL = "Max tokens"


class Settings(NamedTuple):
    """The values of the controls. An empty field gives None."""

    format: Format
    source: str
    prompt: str | None
    tokens: int | None
    temperature: float | None
    beams: int | None


class Frame(NamedTuple):
    """What the page shows of a run, as HTML."""

    status: str = status.running("the constrained text")
    constrained: str = markup.generated([])
    unconstrained: str = markup.generated([])
    choices: str = ""
    beams: str = ""


class Stopped(Exception):
    """The exception that ends a run which was told to stop."""


class Generation:
    def __init__(self, model: Any, tokenizer: Any) -> None:
        backend = backend_for(model, tokenizer)
        self.has_beams = self._shows_logits = backend.can_step
        self._model, self._tokenizer = model, tokenizer

    def frames(self, settings: Settings, stop: Event) -> Iterator[Frame]:
        """Yields a frame for each token. It raises `Stopped` within one step of `stop`."""

        def check_stop(*_: Any, **__: Any) -> bool:
            if stop.is_set():
                raise Stopped
            return False

        try:
            grammar = grammar_of(settings.format, settings.source)
        except GrammarError as error:
            yield Frame(status.FAILED, markup.error(error))
            return
        options: dict[str, Any] = {
            "tokenizer": self._tokenizer,
            "max_new_tokens": settings.tokens or 64,
            "on_budget": "ignore",  # the page says it
        }
        sampling = {**options, "temperature": settings.temperature or 0}
        frame, panel = Frame(), "constrained"
        try:
            prompt = as_prompt(self._model, self._tokenizer, bounded(settings.prompt or ""))
            for panel, constraint in [("constrained", grammar), ("unconstrained", None)]:
                check_stop()
                yield (frame := frame._replace(status=status.running(f"the {panel} text")))
                pieces = []
                with closing(self._stream(prompt, constraint, sampling)) as coming:
                    for piece in coming:
                        pieces.append(piece)
                        yield (frame := frame._replace(**{panel: markup.generated(pieces)}))
                        check_stop()
            panel = "choices"
            if self._shows_logits and len(sentences := few_sentences(grammar) or []) > 1:
                yield frame._replace(status=status.running("the scoring of the choices"))
                yield (frame := frame._replace(choices=self._scored(prompt, sentences)))
                check_stop()
            if (beams := settings.beams or 1) > 1:
                panel = "beams"
                yield frame._replace(status=status.running("the beam search"))
                # A beam search yields nothing until its end, so it has to ask at each step.
                options.update(num_beams=beams, num_return_sequences=beams)
                found = generate(self._model, prompt, grammar, _on_step=check_stop, **options)
                frame = frame._replace(beams=markup.beams(found))
        except (ValueError, RuntimeError) as error:
            reason = str(error).replace("max_new_tokens", f'"{MAX_TOKENS_LABEL}"')
            yield frame._replace(status=status.FAILED, **{panel: markup.error(reason)})
        else:
            yield frame._replace(status=status.DONE)

    def _scored(self, prompt: Any, sentences: list[str]) -> str:
        try:
            return markup.choices(choose(self._model, prompt, sentences, tokenizer=self._tokenizer))
        except ValueError as error:  # such as a sentence that the tokenizer cannot spell
            return markup.message(f"note: the sentences have no probabilities: {error}", "note")

    def _stream(
        self, prompt: Any, grammar: Grammar | None, options: dict[str, Any]
    ) -> Generator[tuple[Completion, list[Step]], None, None]:
        if grammar and self._shows_logits:
            yield from traced(self._model, prompt, grammar, **options)
        else:
            with closing(stream(self._model, prompt, grammar, **options)) as pieces:
                yield from ((piece, []) for piece in pieces)
