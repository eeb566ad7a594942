"""Generates the records of a job, a few batches at a time."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import closing
from itertools import chain, islice, repeat
from typing import Any

from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._runtime.generate import generate, stream
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.parsing import InvalidOutput, reason_of
from transformers_cfg._runtime.progress import progress_bar
from transformers_cfg._runtime.prompts import with_system
from transformers_cfg._runtime.registry import backend_for
from transformers_cfg._runtime.sampling import seed_for

from ..printing import engine_failures
from .lines import Line, plain_value, read_lines
from .records import Records

# How many batches are read ahead and sorted by length. More save padding, but are lost in a kill.
# The first records come after a single batch, so that a mistake shows early.
_FIRST_WINDOWS, _WINDOW = (1, 1, 2), 4
_BATCH_SIZE = 32  # for an engine that names none

Result = tuple[Line, dict[str, Any]]


class Job:
    """A model with the grammar, the system prompt and the options of `generate` for all lines."""

    def __init__(self, model: Any, grammar: Grammar, system: str, options: dict[str, Any]) -> None:
        self._model, self._grammar, self._system = model, grammar, system
        backend = backend_for(model, options["tokenizer"])
        self._is_chat = backend.has_chat_template
        size = options["batch_size"] or backend.batch_size or _BATCH_SIZE
        self._options: dict[str, Any] = options | {"batch_size": size, "progress": False}
        self._noted = {"id"}
        # A mistake in the options must stop the job, and not become an error in every record.
        tried: dict[str, Any] = self._options | {"retries": 0}
        stream(model, self._prompt("Hello"), grammar, **tried).close()

    def run(self, lines: Iterator[Line], records: Records, total: int | None) -> None:
        with progress_bar(total, "line", None, at_once=True, initial=records.done) as bar:
            for batches in chain(_FIRST_WINDOWS, repeat(_WINDOW)):
                if not (window := list(islice(lines, batches * self._options["batch_size"]))):
                    return
                with engine_failures("; run the job again, perhaps with a lower --batch-size"):
                    results = self._results(window, lambda: bar.update(0))
                records.write(results)
                for notice in self._notices(results):
                    bar.write(notice, sys.stderr)
                bar.update(len(window))

    def _results(self, lines: list[Line], on_step: Callable[[], None]) -> list[Result]:
        """The result of each of some consecutive lines. Bad ones are found by bisection."""
        try:
            return list(zip(lines, self._generate(lines, on_step), strict=True))
        except (TypeError, ValueError) as error:
            if len(lines) == 1:
                return [(lines[0], {"error": str(error)})]
        middle = len(lines) // 2
        return self._results(lines[:middle], on_step) + self._results(lines[middle:], on_step)

    def _generate(self, lines: list[Line], on_step: Callable[[], None]) -> list[dict[str, Any]]:
        prompts = [self._prompt(line.prompt()) for line in lines]
        # A line then gets the same seed wherever its window begins.
        seed = seed_for(self._options["seed"], lines[0].place)
        options: dict[str, Any] = self._options | {
            "seed": seed,
            "_on_step": on_step,
            "_must_parse": True,
        }
        errors: dict[int, Exception] = {}
        try:
            completions = generate(self._model, prompts, self._grammar, **options)
        except InvalidOutput as invalid:
            completions, errors = invalid.completions, invalid.errors
        return [self._fields(each, errors.get(each.index)) for each in completions]

    def _prompt(self, given: Any) -> Any:
        if self._is_chat and isinstance(given, str):
            given = [{"role": "user", "content": given}]
        return with_system(given, self._system)

    def _fields(self, completion: Completion, error: Exception | None) -> dict[str, Any]:
        fields = {"text": completion.text, "finish_reason": completion.finish_reason}
        if completion.finish_reason == "length":
            return fields | {"error": "the text was cut short; raise --max-new-tokens"}
        if error:
            return fields | {"error": reason_of(error)}
        is_json = definition_of(self._grammar).format == "schema"
        return fields | ({"parsed": plain_value(completion.text)} if is_json else {})

    def _notices(self, results: list[Result]) -> Iterator[str]:
        for line, result in results:
            if "error" in result:
                yield f"error: line {line.number}: {result['error']}"
            for key in sorted(line.other_fields().keys() - self._noted):
                self._noted.add(key)
                yield f'note: the model does not see the key {key!r}; it is copied under "extra"'


def run_job(
    source: str, target: str | None, overwrite: bool, settings: Any, start: Callable[[], Job]
) -> int:
    """Runs the job that `start` makes, from where its output ends. Returns the exit status."""
    if target and source != "-" and os.path.exists(target) and os.path.samefile(source, target):
        raise ValueError(f"{target} is both the input and the output; give another --output")
    records = Records(target, settings)
    with closing(read_lines(source)) as lines:
        if not overwrite:
            records.skip_done(lines)
        if records.done:
            print(
                f"{target} has {records.done} records of this job, which are kept", file=sys.stderr
            )
        if first := next(lines, None):
            job = start()  # the output stays as it is if the model cannot be loaded
            total = sum(1 for _ in read_lines(source)) if os.path.isfile(source) else None
            with records:
                job.run(chain([first], lines), records, total)
        elif not records.done:
            raise ValueError(f"{source} has no prompts")
    print(f"{records.done} records, of which {records.failed} are errors", file=sys.stderr)
    return 1 if records.failed else 0
