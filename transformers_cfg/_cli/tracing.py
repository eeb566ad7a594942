"""The table that `generate --trace` prints."""

import sys
from collections.abc import Generator, Sequence
from contextlib import closing
from typing import Any

from transformers_cfg._grammar import Grammar
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.trace import Step, summary, traced


def stream_with_trace(
    model: Any, prompt: Any, grammar: Grammar, **options: Any
) -> Generator[Completion, None, None]:
    """Like `stream`, but prints a table to standard error when the text is done."""
    steps: list[Step] = []
    with closing(traced(model, prompt, grammar, **options)) as pieces:
        for piece, new in pieces:
            steps += new
            yield piece
    print("\n\n" + _table(steps), file=sys.stderr)


def _table(steps: Sequence[Step]) -> str:
    width = max(len(name) for step in steps for name in (step.got, step.wanted, "wanted"))
    lines = [f"step  {'wanted':{width + 7}}  {'got':{width + 7}}  removed"]
    for number, step in enumerate(steps, 1):
        lines.append(
            f"{number:4}  {step.wanted:{width}} {step.wanted_probability:6.1%}  "
            f"{step.got:{width}} {step.got_probability:6.1%}  {step.removed:7.1%}"
            + "  overruled"
            * step.is_overruled
        )
    return "\n".join([*lines, summary(steps)])
