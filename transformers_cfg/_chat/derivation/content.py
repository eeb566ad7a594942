"""Finds the texts around the content of a turn, and the marker that ends a turn."""

from transformers_cfg._errors import GrammarError

from ..markers import MARKER, common_start, trigger
from .probes import CONTENT, answer
from .turns import Turns


def find_content(turns: Turns) -> tuple[tuple[str, str], str]:
    """Returns the opening and closing of the content, and the end marker if there is one."""
    probes = turns.probes
    opening, found, rest = (turns.body(answer()) or "").partition(CONTENT)
    if not found:
        raise GrammarError(f"the chat template does not render an answer: {probes.error}")
    following = (probes.history([answer()]) or "").partition(CONTENT)[2]
    # The last turn may be followed by more than its own end, such as the end of the whole text.
    rest = through_end(turns, rest)
    shared = common_start(rest, following)
    closing, end = split_end(turns, shared if shared.strip() else rest)
    return (opening, closing), end or first_marker(following)


def split_end(turns: Turns, text: str) -> tuple[str, str]:
    """Splits what a template writes last in a turn into a closing and the end marker."""
    text = text.rstrip()
    if known := [end for end in turns.probes.ends if text.endswith(end)]:
        return text.removesuffix(known[0]), known[0]
    markers = list(MARKER.finditer(text))
    start = markers[-1].start() if markers else 0
    return text[:start], text[start:].strip()


def through_end(turns: Turns, text: str) -> str:
    """Removes what follows a known end token, and the header of a next turn."""
    for end in turns.probes.ends:
        text = "".join(text.partition(end)[:2])
    # Some templates always add the generation prompt. The header begins by ending a turn.
    own, found, _ = text.partition(turns.header.strip() or "\0")
    return own + trigger(found)


def first_marker(text: str) -> str:
    """Returns the marker with which a next turn begins. It ends a turn that has no end marker."""
    marker = MARKER.match(text.lstrip())
    return marker[0] if marker else ""
