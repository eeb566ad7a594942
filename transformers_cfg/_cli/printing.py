"""Prints a text as it is generated, and says on standard error if it was cut short."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from transformers_cfg._chat.message import Delta
from transformers_cfg._grammar import Grammar
from transformers_cfg._runtime.generate import Texts, stream
from transformers_cfg._runtime.on_budget import describe
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.parsing import InvalidOutput, reason_of


@contextmanager
def engine_failures(hint: str = "") -> Iterator[None]:
    """Turns a failure of the engine, such as a lack of memory, into an error with no traceback."""
    try:
        yield
    except RuntimeError as error:
        raise ValueError(f"the engine failed: {error}{hint}") from error


def print_generated(
    model: Any, prompt: Any, grammar: Grammar, stream: Callable[..., Any] = stream, **options: Any
) -> Completion:
    """Generates one text with the arguments of `generate`, and prints it as it comes.

    Any reasoning goes to standard error.
    """
    texts, last_kind = Texts(), None
    options["on_budget"] = "ignore"  # the note says it
    deltas: list[Delta] = []
    options["_on_deltas"] = deltas.extend
    try:
        with engine_failures(), closing(stream(model, prompt, grammar, **options)) as coming:
            for piece in coming:
                texts.add(piece)
                for kind, text, _ in deltas if piece.message else [Delta("content", piece.text)]:
                    if (last_kind, kind) == ("reasoning", "content"):
                        print(file=sys.stderr, flush=True)
                    file = sys.stdout if kind == "content" else sys.stderr
                    print(text, end="", file=file, flush=True)
                    last_kind = kind
                deltas.clear()
    except InvalidOutput as invalid:
        if invalid.completions[0].finish_reason != "length":  # which gets its note below
            raise ValueError(f"the text is not valid: {reason_of(invalid.errors[0])}") from None
    finally:
        if texts:
            print(flush=True)
    [completion] = texts.whole()
    count = len(completion.token_ids)
    if completion.finish_reason == "length":
        _note(f"the text was cut short after {count} tokens, and may not be a whole sentence")
    elif completion.overruled_at is not None:
        _note(f"the text was cut short, and closed after {count} tokens to fit the limit")
        print(f"note: {describe(completion)}", file=sys.stderr)
    elif completion.finish_reason == "budget":
        print("note: the limit on tokens was near, but did not overrule the model", file=sys.stderr)
    return completion


def _note(notice: str) -> None:
    print(f"note: {notice}; allow more new tokens for the rest", file=sys.stderr)
