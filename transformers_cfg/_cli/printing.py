"""Prints a text as it is generated, and says on standard error if it was cut short."""

import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from transformers_cfg._grammar import Grammar
from transformers_cfg._runtime.generate import join, stream
from transformers_cfg._runtime.outputs import Completion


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
    """Generates one text with the arguments of `generate`, and prints it as it comes."""
    pieces: list[Completion] = []
    try:
        with engine_failures(), closing(stream(model, prompt, grammar, **options)) as coming:
            for piece in coming:
                pieces.append(piece)
                print(piece.text, end="", flush=True)
    finally:
        if pieces:
            print(flush=True)
    completion = join(pieces)
    count = len(completion.token_ids)
    notices = {
        "budget": f"the text was cut short, and closed after {count} tokens to fit the limit",
        "length": f"the text was cut short after {count} tokens, and may not be a whole sentence",
    }
    if notice := notices.get(completion.finish_reason or ""):
        print(f"note: {notice}; allow more new tokens for the rest", file=sys.stderr)
    return completion
