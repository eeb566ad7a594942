"""Finds the texts around tool calls, and the places of their names, ids and indexes."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

from transformers_cfg._errors import GrammarError

from ..layout import ARGUMENTS, ID, INDEX, NAME, NINE_CHARACTER_ID, Calls, Layout, split_call
from ..markers import MARKER, after
from .arguments import find_notation
from .content import Content, first_marker
from .probes import CONTENT, IDS, KEY, NAMES, VALUE, ChatMessage, calling
from .turns import Turns
from .variants import variants_of

Calling = Callable[..., ChatMessage]

_ONE = {KEY: VALUE}
_LONG_ID = "call_zqcallidthatislong"


class NoCalls(Exception):
    """The template writes no tool calls at all."""


def find_calls(turns: Turns, layout: Layout, content: Content) -> Layout:
    """Returns the layout with the template's tool calls."""
    return _CallFinder(turns).add_to(layout, content)


def message_form(turns: Turns) -> tuple[Calling, bool]:
    """Returns a maker of turns that the template renders, and whether arguments are JSON text."""
    forms = [
        (partial(calling, as_text=as_text, content=content), as_text)
        for as_text in (False, True)
        for content in ("", None)
    ]
    texts = [turns.probes.turn(make(_ONE)) or "" for make, _ in forms]
    quoted = repr(json.dumps(_ONE))  # by a template that expects a dict
    pairs = zip(forms, texts, strict=True)
    rendered = [(form, text) for form, text in pairs if VALUE in text and quoted not in text]
    if rendered:
        # A template that expects JSON text prints a dict as Python does, and one that expects no
        # content may write markers around the empty text.
        as_dict = [each for each in rendered if not each[0][1] and str(_ONE) not in each[1]]
        return min(as_dict or rendered, key=lambda each: (str(_ONE) in each[1], len(each[1])))[0]
    if any(NAMES[0] in text for text in texts):
        raise GrammarError(f"it leaves out the arguments: {max(texts, key=len)!r:.200}")
    if not any(texts):
        raise NoCalls(f"this chat template cannot render tool calls: {turns.probes.error}")
    raise NoCalls("this chat template writes no tool calls")


class _CallFinder:
    """The comparison of a template's renderings of calls, with fields in place of our texts."""

    def __init__(self, turns: Turns) -> None:
        self._turns, self._probes = turns, turns.probes
        self._calling, self._as_text = message_form(turns)
        self._notation, self._arguments = find_notation(self._write)

    def add_to(self, layout: Layout, content: Content) -> Layout:
        one = self._with_fields(self._write(_ONE))
        if one.count(ARGUMENTS) != 1 or NAME not in one:
            raise GrammarError(f"it does not write a name and the arguments once: {one!r:.200}")
        calls, surplus = _repetition(one, self._several(content))
        for token in self._probes.ends:
            if token in calls.opening + calls.call:
                raise GrammarError(f"a call contains {token}, which ends the model's output")
        closing, end = self._split_end(calls, content)
        calls = replace(
            calls, closing=closing, notation=self._notation, takes_arguments_as_text=self._as_text
        )
        calls = replace(calls, empty_content=self._calling(_ONE)["content"])
        if ID in calls.call and not self._takes_long_ids():
            calls = replace(calls, id_pattern=NINE_CHARACTER_ID)
        if INDEX in calls.call:
            calls = replace(calls, counts_earlier_calls=self._counts_earlier_calls(calls))
        ends = [*layout.ends, end or first_marker(surplus)]
        layout = replace(layout, ends=tuple(dict.fromkeys(filter(None, ends))))
        return replace(layout, calls=self._with_content(calls, layout), variants=variants_of(calls))

    def _several(self, content: Content) -> str:
        """Renders three calls, or two if the template ends the turn after the second."""
        text = self._with_fields(self._turns.body(self._calling(_ONE, _ONE, _ONE)) or "")
        first_turn = text.partition(content.end)[0] if content.end else text
        return first_turn if first_turn.count(ARGUMENTS) == 2 else text

    def _write(self, arguments: dict[str, Any]) -> str:
        return self._turns.body(self._calling(arguments)) or ""

    def _with_fields(self, text: str) -> str:
        text = re.sub("|".join(NAMES), NAME, text.replace(self._arguments, ARGUMENTS))
        return re.sub("|".join(IDS), ID, text)

    def _split_end(self, calls: Calls, content: Content) -> tuple[str, str]:
        """Splits what follows the last call into a closing and the end marker."""
        text = calls.closing
        for end in (*self._probes.ends, content.end):
            if end and end in text:
                return text.partition(end)[0], end
        if content.has_own_end:  # then the calls may have another one
            last = "".join(MARKER.findall(text)[-1:])
            is_end = text.rstrip().endswith(last) and last not in (calls.separator or "")
            return (text.rpartition(last)[0], last) if last and is_end else (text, "")
        message = self._calling(_ONE)
        turn, history = self._probes.turn(message), self._probes.history([message])
        return text, first_marker(after(turn or "", history or "") or "")

    def _takes_long_ids(self) -> bool:
        message = self._calling(_ONE)
        message["tool_calls"][0]["id"] = _LONG_ID
        return _LONG_ID in (self._probes.turn(message) or "")

    def _counts_earlier_calls(self, calls: Calls) -> bool:
        first, second = self._calling(_ONE), self._calling(_ONE)
        second["tool_calls"][0]["id"] = IDS[1]
        text = self._with_fields(self._probes.history([first, second]) or "")
        return calls.call.replace(INDEX, str(calls.first_index + 1)) in text

    def _with_content(self, calls: Calls, layout: Layout) -> Calls:
        """Finds where content may stand in a turn with calls."""
        text = self._with_fields(self._turns.body(self._calling(_ONE, content=CONTENT)) or "")
        call = calls.call.replace(INDEX, str(calls.first_index))
        between, found, _ = (after(layout.content[0] + CONTENT, text) or "").partition(call)
        is_shown = bool(found) and replace(calls, opening=between).has_marker
        if is_shown and not any(end in between for end in layout.ends):
            return replace(calls, after_content=between)
        # Models also talk before a call where their template drops that, or moves it elsewhere.
        if calls.has_marker and not "".join(layout.content).strip():
            follows = after(calls.closing + CONTENT, text.partition(call)[2]) is not None
            return replace(calls, after_content=calls.opening, precede_content=follows)
        return replace(calls, after_content=between if is_shown else None)


def _repetition(one: str, several: str) -> tuple[Calls, str]:
    """Splits a turn with one call, so that repeating the call gives the turn with several.

    Also returns what only the turn with several has after its closing.
    """
    count = several.count(ARGUMENTS)
    if count < 2:
        opening, call, closing = split_call(one)
        return Calls(opening, call, None, closing), ""
    for start, text in _with_indexes(one):
        opening, call, closing = split_call(text)
        first, *others = (re.escape(call.replace(INDEX, str(start + n))) for n in range(count))
        pattern = f"{re.escape(opening)}{first}(?P<separator>.*?)" + "(?P=separator)".join(others)
        if found := re.match(pattern, several, re.DOTALL):
            calls = Calls(opening, call, found["separator"], closing, first_index=start)
            return calls, after(closing, several[found.end() :]) or ""
    raise GrammarError(f"it writes one call as {one!r:.200}, but several as {several!r:.600}")


def _with_indexes(one: str) -> Iterator[tuple[int, str]]:
    """Yields each guess at a first call's index: its value, and the text with the field."""
    yield 0, one
    for start in (0, 1):
        digit = re.compile(rf"(?<![^\W_]){start}(?![^\W_])")
        yield start, digit.sub(INDEX, one)
        for found in digit.finditer(one):
            yield start, one[: found.start()] + INDEX + one[found.end() :]
