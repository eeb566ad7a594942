"""Entity tagging: the tags of each label, and the recovery of spans from a tagged output."""

from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from transformers_cfg._errors import GrammarError

Labels = Iterable[str] | Mapping[str, tuple[str, str]]

# How much of the output is read, how much of the text is copied, and the label that is open.
_State = tuple[int, int, str | None]


class TaggedSpan(NamedTuple):
    """A tagged part of a text: its `label`, and its `text` from character `start` up to `end`.

    >>> TaggedSpan(0, 3, "person", "Ada").end
    3
    """

    start: int
    end: int
    label: str
    text: str


def tags_of(labels: Labels) -> dict[str, tuple[str, str]]:
    """The opening and closing tag of each label."""
    if isinstance(labels, str):
        raise TypeError(f"expected a list of labels, not one str; write [{labels!r}]")
    tags = {}
    for label in labels:
        if not isinstance(label, str):
            raise TypeError(f"a label must be a str, not {label!r}")
        pair = labels[label] if isinstance(labels, Mapping) else (f"<{label}>", f"</{label}>")
        if not isinstance(pair, (tuple, list)) or [isinstance(t, str) for t in pair] != [True] * 2:
            raise TypeError(f"expected an opening and a closing tag for {label!r}, not {pair!r}")
        if not label or not all(pair):
            raise GrammarError(f"the label {label!r} or one of its tags is empty")
        tags[label] = (pair[0], pair[1])
    return tags


def tagged_spans(output: str, text: str, labels: Labels) -> list[TaggedSpan]:
    """The tagged parts of `text`, from an `output` of `Grammar.tagged(text, labels)`.

    The output is aligned with the text, so whatever looks like a tag in the text stays text. Any
    other output raises a `ValueError`.

    >>> tagged_spans("<person>Ada</person> wrote", "Ada wrote", ["person"])
    [TaggedSpan(start=0, end=3, label='person', text='Ada')]
    """
    tags = tags_of(labels)
    goal = (len(output), len(text), None)
    came_from: dict[_State, _State] = {}
    stack: list[_State] = [(0, 0, None)]
    while stack and stack[-1] != goal:
        state = stack.pop()
        for after in _moves(state, output, text, tags):
            if after not in came_from:
                came_from[after] = state
                stack.append(after)
    if not stack:
        read = max((state[0] for state in came_from), default=0)
        fault = (
            f"they differ at {output[read : read + 20]!r}" if output[read:] else "it is cut short"
        )
        raise ValueError(f"the output is not the text with tags in it: {fault} (offset {read})")

    spans = []
    state, end = goal, 0
    while state in came_from:
        before = came_from[state]
        if state[2] is None:
            end = before[1]
        elif before[2] is None:
            spans.append(TaggedSpan(before[1], end, state[2], text[before[1] : end]))
        state = before
    return spans[::-1]


def _moves(
    state: _State, output: str, text: str, tags: dict[str, tuple[str, str]]
) -> Iterator[_State]:
    """Yields the next states. Copying a character comes last, so the stack tries it first."""
    read, copied, label = state
    character = text[copied : copied + 1]
    if label is not None and output.startswith(tags[label][1], read):
        yield read + len(tags[label][1]), copied, None
    if label is None and character:
        for name, (opening, _) in tags.items():
            if output.startswith(opening, read) and output.startswith(
                character, read + len(opening)
            ):
                yield read + len(opening) + 1, copied + 1, name
    if character and output.startswith(character, read):
        yield read + 1, copied + 1, label
