"""The values in a structural tag, each with its JSON pointer, and the checks of their types."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import LOOP, SCAN

from ..json_schema.report import Place, Report

_JSON_NAMES = {dict: "an object", list: "a list", str: "a string", bool: "a boolean"}
_JSON_NAMES |= {int: "a number", float: "a number", type(None): "null"}


def is_model(value: object) -> bool:
    """Tells whether a value is an object of pydantic, as XGrammar's formats are."""
    return hasattr(value, "model_dump") and not isinstance(value, type)


class Field:
    """One value of a tag. An object records the keys that were asked for, to refuse the rest."""

    def __init__(self, value: Any, place: Place, meter: Report) -> None:
        meter.place = place
        meter.spend(LOOP + (len(value) * SCAN if isinstance(value, str) else 0))
        if place.depth > limits().nesting:
            raise place.over_limit("nesting", "the structural tag is nested too deeply")
        self.value = value.model_dump(by_alias=True) if is_model(value) else value
        self.place, self._meter = place, meter
        self._asked: set[str] = set()

    def __getitem__(self, key: str) -> Field:
        if not self.has(key):
            unknown = (each for each in self.value if isinstance(each, str) and each != key)
            hint = did_you_mean(key, unknown) and ". Check the spelling of the other fields"
            raise self.error(f"the field {key!r} is missing{hint}")
        return self.get(key, None)

    def get(self, key: str, default: Any) -> Field:
        value = self.value[key] if self.has(key) else default
        return Field(value, self.place.child(key), self._meter)

    def has(self, key: str) -> bool:
        """Tells whether a field is set. Clients write null for one that is not."""
        self.expect(isinstance(self.value, Mapping), "an object")
        self._asked.add(key)
        return self.value.get(key) is not None

    def refuse_unknown_keys(self) -> None:
        self._meter.spend(len(self.value) * LOOP)
        for key, value in self.value.items():
            if key not in self._asked and value is not None:
                known = sorted(self._asked)
                hint = did_you_mean(str(key), known) or f"; the fields here are {', '.join(known)}"
                raise self.place.child(str(key)).error(f"this field is unknown{hint}")

    def items(self, *, may_be_empty: bool = False) -> list[Field]:
        self.expect(isinstance(self.value, (list, tuple)), "a list")
        if not (self.value or may_be_empty):
            raise self.error("this list is empty; give at least one item")
        return [Field(each, self.place.child(n), self._meter) for n, each in enumerate(self.value)]

    def text(self, *, may_be_empty: bool = False) -> str:
        self.expect(isinstance(self.value, str), "a string")
        if not (self.value or may_be_empty):
            raise self.error("this string is empty; give at least one character")
        return str(self.value)

    def one_of(self, names: Collection[str]) -> str:
        if (name := self.text()) not in names:
            hint = did_you_mean(name, names) or f"; use one of {', '.join(names)}"
            raise self.error(f"{name!r:.60} is not known here{hint}")
        return name

    def count(self, least: int = 0) -> int:
        self.expect(type(self.value) is int, "a whole number")
        if not least <= self.value <= MAX_COUNT:
            raise self.error(f"this number must be from {least:,} to {MAX_COUNT:,}")
        return int(self.value)

    def limit(self, key: str) -> int | None:
        """Returns the count in an optional field."""
        return self[key].count() if self.has(key) else None

    def flag(self, key: str, default: bool = False) -> bool:
        field = self.get(key, default)
        field.expect(type(field.value) is bool, "true or false")
        return bool(field.value)

    def optional_items(self, key: str) -> list[Field]:
        return self.get(key, ()).items(may_be_empty=True)

    def excludes(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(each.text() for each in self.optional_items("excludes")))

    def expect(self, condition: bool, expected: str) -> None:
        if not condition:
            found = _JSON_NAMES.get(type(self.value), f"a {type(self.value).__name__}")
            raise self.error(f"expected {expected}, not {found}")

    def error(self, message: str) -> GrammarError:
        return self.place.error(message)

    @contextmanager
    def locating_errors(self) -> Iterator[None]:
        """Gives the errors of another reader, which reads this value, their pointer in the tag."""
        try:
            yield
        except GrammarError as error:
            inner = error.pointer if error.pointer and error.pointer.startswith("#") else "#"
            pointer = f"{self.place}{inner[1:]}"
            message = f"{pointer}: {str(error).removeprefix(f'{inner}: ')}"
            line, column = error.line, error.column
            raise GrammarError(message, line=line, column=column, pointer=pointer) from None
