"""Names the fields of a JSON text in which the token budget overruled the model."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from transformers_cfg._analysis.schema.instance import BLANKS, Instance, Value
from transformers_cfg._definition import Definition
from transformers_cfg._expression.lowering import utf8
from transformers_cfg._threads import cached_property


class Fields:
    """The fields of a `text` of a grammar. In the grammar, the text comes after `before`.

    In a chat's turn, they are the fields of the response.
    """

    def __init__(self, text: str, grammar: Definition, before: str = "") -> None:
        self._start, self._is_turn = 0, grammar.find_response is not None
        if grammar.find_response:
            self._start, text, grammar = grammar.find_response(text)
        self._text, self._grammar, self._before = text, grammar, before

    def affected(self, places: Iterable[tuple[int, str | None]]) -> tuple[str, ...]:
        """JSON pointers for these offsets, each with the text that the model wanted, if known."""
        instance = Instance(self._text)
        if instance.syntax_error or instance.root.kind not in ("array", "object"):
            return ()
        shifted = ((offset - self._start, wanted) for offset, wanted in places)
        inside = (each for each in shifted if not self._is_turn or 0 <= each[0] < len(self._text))
        pointers = (each for place in inside for each in self._at(instance.root, *place))
        return tuple(dict.fromkeys(pointers))

    def _at(self, value: Value, offset: int, wanted: str | None) -> Iterator[str]:
        pointer = ""
        while value.kind in ("array", "object") and offset > value.start:
            # This is the first item or member that does not end before the offset.
            place = sum(not _reaches(item, offset, wanted) for item in value.items)
            if place == len(value.items) or offset < _value_begins(value, place):
                if not _is_layout(wanted):
                    yield from self._left_out(value, pointer, place, offset)
                return
            pointer, value = _child(pointer, value, place), value.items[place]
        if not _is_layout(wanted) or (value.kind == "string" and offset > value.start):
            yield pointer

    def _left_out(self, container: Value, pointer: str, place: int, offset: int) -> Iterator[str]:
        """What the model may have wanted instead of the member at this place, or of the end."""
        is_end = place == len(container.items)
        lead = container.last if is_end else container.items[place].lead
        before, comma = self._text[:lead], "," if place else ""
        present = {key.scalar for key in container.keys}
        names = self._names if container.kind == "object" else []
        absent = [n for n in names if n not in present and self._declares(before + comma, n)]
        yield from (_join(pointer, name) for name in absent)
        if is_end:
            if not absent and self._allows(before + comma):
                yield pointer
        elif container.keys and offset > container.keys[place].start and self._allows(before + "}"):
            # The model has had to take an optional key in place of the one that it began.
            yield _child(pointer, container, place)

    def _declares(self, before: str, name: str) -> bool:
        """Whether a declared key may come next. Unlike a free key, it has only one spelling."""
        units = name.encode("utf-16-be", "surrogatepass").hex(" ", 2).split()
        escaped = "".join(f"\\u{unit}" for unit in units)
        plain = json.dumps(name, ensure_ascii=False)
        return self._allows(before + plain) and not self._allows(f'{before}"{escaped}"')

    @cached_property
    def _names(self) -> list[str]:
        recipe = self._grammar.recipe
        return list(dict.fromkeys(recipe.property_names())) if recipe else []

    def _allows(self, text: str) -> bool:
        prefix = utf8(self._before + text)
        return self._grammar.compiled.viable_length(prefix) == len(prefix)


def _reaches(value: Value, offset: int, wanted: str | None) -> bool:
    """Whether the offset is in the value or before it. After a number, more digits are in it."""
    if value.kind == "number" and offset == value.end:
        return wanted is None or wanted[:1] not in f",]}}{BLANKS}"
    return offset <= value.last


def _value_begins(container: Value, place: int) -> int:
    """The offset from which only the value at this place can come, apart from punctuation."""
    return container.keys[place].end if container.keys else container.items[place].start


def _is_layout(wanted: str | None) -> bool:
    return wanted is not None and not wanted.strip(BLANKS)


def _child(pointer: str, container: Value, place: int) -> str:
    return _join(pointer, container.keys[place].scalar if container.keys else str(place))


def _join(pointer: str, name: str) -> str:
    return f"{pointer}/{name.replace('~', '~0').replace('/', '~1')}"
