"""Finds the texts around the content of a turn, and the marker that ends a turn."""

from typing import NamedTuple

from transformers_cfg._errors import GrammarError

from ..markers import MARKER, common_start
from .probes import CONTENT, answer
from .turns import Turns


class Content(NamedTuple):
    """What a template writes around an answer."""

    opening: str
    closing: str
    end: str  # if the turn has none of its own, the marker with which the next turn begins
    has_own_end: bool
    epilogue: str  # follows the last turn, such as a generation prompt that is always added


def find_content(turns: Turns) -> Content:
    opening, found, rest = (turns.body(answer()) or "").partition(CONTENT)
    if not found:
        raise GrammarError(f"the chat template does not render an answer: {turns.probes.error}")
    following = (turns.probes.history([answer()]) or "").partition(CONTENT)[2]
    if not rest.strip():
        return Content(opening, "", first_marker(following), False, "")
    ending = _own_ending(turns, rest, following).rstrip()
    starts = [ending.index(end) for end in turns.probes.ends if end in ending]
    markers = list(MARKER.finditer(ending))
    start = min(starts, default=markers[-1].start() if markers else 0)
    return Content(opening, ending[:start], ending[start:].strip(), True, rest[len(ending) :])


def first_marker(text: str) -> str:
    marker = MARKER.match(text.lstrip())
    return marker[0] if marker else ""


def _own_ending(turns: Turns, as_last: str, as_history: str) -> str:
    """Returns the part of the text after an answer that belongs to the answer's turn."""
    shared = common_start(as_last, as_history)
    if not shared.strip():
        shared = as_last
    for end in turns.probes.ends:
        shared = "".join(shared.partition(end)[:2])
    # An epilogue may open a turn, and then its first marker is also that of the user's next turn.
    markers = MARKER.findall(shared)
    has_epilogue = bool(as_last[len(shared) :].strip())
    if has_epilogue and len(markers) > 1 and markers[-1] in MARKER.findall(turns.header)[1:]:
        return shared.rpartition(markers[-1])[0]
    return shared
