"""What the playground's controls do. Each action takes their values, and gives HTML."""

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from dataclasses import replace
from functools import lru_cache
from threading import Lock
from typing import Any

from .._engines import as_prompt, engine_for
from .._errors import GrammarError, Source
from .._generate import generate, stream
from .._grammar import Grammar
from .._readers.files import KINDS, Format
from .._workbench.linter import Review, review
from .._workbench.trace import traced
from . import markup

Panels = tuple[str, str, str]  # the constrained text, the free text and the beams

_LONGEST = 100_000  # characters in any box: strangers may be typing
_READERS: dict[Format, Callable[[str], Grammar]] = {
    "gbnf": Grammar.from_gbnf,
    "lark": Grammar.from_lark,
    "regex": Grammar.from_regex,
    "schema": Grammar.from_json_schema,
}


def check(format: Format, source: str, text: str) -> tuple[str, str]:
    """What is wrong with the grammar, and the verdict on the text."""
    found = _review(format, source)
    if isinstance(found.grammar, GrammarError):
        return markup.findings(found), ""
    try:
        kind = "good" if found.grammar.accepts(_bounded(text)) else "bad"
        return markup.findings(found), markup.box(found.grammar.explain(text), kind)
    except GrammarError as error:
        return markup.findings(found), markup.box(f"error: {error}", "bad")


def random_sentence(format: Format, source: str) -> str:
    return _grammar(format, source).sample()


class Runner:
    """Runs the model. Some engines hold a single sequence, so one text comes after the other."""

    def __init__(self, model: Any, tokenizer: Any) -> None:
        self.engine = engine_for(model, tokenizer)
        self._model, self._tokenizer = model, tokenizer
        self._lock = Lock()
        self._current: Generator[Panels, None, None] | None = None

    def run(
        self, format: Format, source: str, prompt: str, tokens: int, temperature: float, beams: int
    ) -> Iterator[Panels]:
        frames = self._frames(format, source, prompt, tokens or 64, temperature or 0, beams or 1)
        with self._lock:
            if self._current:  # Gradio may drop a run that was stopped, without closing it
                self._current.close()
            self._current = frames
        while True:
            with self._lock:
                frame = next(frames, None)
            if frame is None:
                return
            yield frame

    def _frames(
        self, format: Format, source: str, text: str, tokens: int, temperature: float, beams: int
    ) -> Generator[Panels, None, None]:
        panels = [markup.generated([]), markup.generated([]), ""]
        options = {"tokenizer": self._tokenizer, "max_new_tokens": tokens}
        panel = 0
        try:
            grammar = _grammar(format, source)
            prompt = as_prompt(self._model, self._tokenizer, _bounded(text or ""))
            for panel, constraint in enumerate([grammar, None]):
                pieces = []
                with closing(self._stream(prompt, constraint, temperature, options)) as coming:
                    for piece in coming:
                        pieces.append(piece)
                        panels[panel] = markup.generated(pieces)
                        yield panels[0], panels[1], panels[2]
            if beams > 1:
                panel = 2
                yield panels[0], panels[1], markup.box("Searching ...", "note")
                options.update(num_beams=beams, num_return_sequences=beams)
                panels[panel] = markup.beams(generate(self._model, prompt, grammar, **options))
        except (ValueError, RuntimeError) as error:
            panels[panel] = markup.box(f"error: {error}", "bad")
        yield panels[0], panels[1], panels[2]

    def _stream(
        self, prompt: Any, grammar: Grammar | None, temperature: float, options: dict[str, Any]
    ) -> Generator[Any, None, None]:
        options = {**options, "temperature": temperature}
        if grammar and self.engine.shows_logits:
            yield from traced(self._model, prompt, grammar, **options)
        else:
            with closing(stream(self._model, prompt, grammar, **options)) as pieces:
                yield from ((piece, []) for piece in pieces)


def _grammar(format: Format, source: str) -> Grammar:
    grammar = _review(format, source).grammar
    if isinstance(grammar, GrammarError):
        raise GrammarError(str(grammar))
    return grammar


def _review(format: Format, source: str) -> Review:
    try:
        return _cached_review(format, _bounded(source or ""))
    except GrammarError as error:
        return Review(error, [], [])


@lru_cache(maxsize=32)
def _cached_review(format: Format, source: str) -> Review:
    found = review(Source(source), format, lambda: _READERS[format](source))
    likely = [name for name, kind in KINDS.items() if kind.sign.search(source)]
    is_in_doubt = isinstance(found.grammar, GrammarError) or likely == ["gbnf"]
    if likely and format not in likely and is_in_doubt:  # nearly any text is a pattern
        hint = f"this looks like {KINDS[likely[0]].title}; choose that format above the editor"
        return replace(found, warnings=[hint, *found.warnings])
    return found


def _bounded(text: str) -> str:
    if len(text) > _LONGEST:
        raise GrammarError(f"the playground takes {_LONGEST:,} characters at most in a box")
    return text
