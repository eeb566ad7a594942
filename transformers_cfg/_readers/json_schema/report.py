"""Locations in a schema, and the report that collects unsupported keywords and counts work."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._limits import over_limit
from transformers_cfg._work_meter import SCAN, WARNING, WorkMeter, separate_allowance

_Key = TypeVar("_Key")
_T = TypeVar("_T")

STRICT_HINT = ", or pass strict=False (--no-strict in a command)"


@dataclass(slots=True, eq=False)
class Place:
    """A JSON pointer, stored as a linked list and turned into text only for a message."""

    parent: Place | None
    keys: tuple[str | int, ...]  # without a parent, the URI of the document
    depth: int = 0

    def child(self, *keys: str | int) -> Place:
        return Place(self, keys, self.depth + 1)

    def name(self) -> str:
        """Returns the last key, which is usually the name of a property or a definition."""
        return str(self.keys[-1]) if self.parent and isinstance(self.keys[-1], str) else ""

    def root(self) -> Place:
        place = self
        while place.parent:
            place = place.parent
        return place

    def error(self, message: str) -> GrammarError:
        return GrammarError(f"{self}: {message}", pointer=str(self))

    def over_limit(self, limit: str, fault: str) -> GrammarError:
        return self.error(str(over_limit(limit, fault)))

    def path(self) -> list[str | int]:
        """Returns the keys that lead here from the root."""
        place = self
        keys: list[str | int] = []
        while place.parent:
            keys += reversed(place.keys)
            place = place.parent
        return keys[::-1]

    def __str__(self) -> str:
        tokens = (str(key).replace("~", "~0").replace("/", "~1") for key in self.path())
        pointer = "/".join([f"{self.root().keys[0]}#", *tokens])
        return pointer if pointer.isprintable() else repr(pointer)[1:-1]


ROOT = Place(None, ("",))


class Report(WorkMeter):
    """The work meter of one schema, which also collects its unsupported keywords and warnings."""

    def __init__(self, strict: bool) -> None:
        super().__init__("the schema")
        self.place = ROOT  # of the schema being worked on
        self.left_out: set[str] = set()  # the pointers of the keywords that were skipped
        self._strict = strict
        self._made: dict[object, Any] = {}
        self._refusals: dict[str, None] = {}
        self._remarks: dict[str, None] = {}

    def refuse(self, keyword: Place, reason: str) -> None:
        """Raises for a keyword that cannot be enforced. Without `strict`, the caller skips it."""
        if self._strict:
            raise keyword.error(f"{reason}. Take the keyword out{STRICT_HINT}")
        self._note(self._refusals, f"{keyword}: {reason}")
        self.left_out.add(str(keyword))

    def remark(self, message: str) -> None:
        self._note(self._remarks, f"{self.place}: {message}")

    def _note(self, notes: dict[str, None], message: str) -> None:
        self.spend(WARNING + len(message) * SCAN)
        notes[message] = None

    def _error(self, fault: str, others: str) -> GrammarError:
        return self.place.over_limit("expansion", f"{self.name} has too many combinations{others}")

    def once(
        self, make: Callable[[_Key], tuple[_T | str, float]], key: _Key, keyword: Place
    ) -> _T | None:
        """Makes a part that the process may have cached, and charges each schema for it once.

        `make` returns the part and its work. If it returns a reason in place of the part, the
        keyword is refused and the result is None.
        """
        work = 0.0
        if (make, key) not in self._made:
            # `make` may cache a refusal, which must not depend on what else this request has read.
            with separate_allowance():
                self._made[make, key], work = make(key)
        made: _T | str = self._made[make, key]
        if isinstance(made, str):
            self.refuse(keyword, made)
        self.spend(work)
        return None if isinstance(made, str) else made

    def warn(self) -> None:
        messages = ["\n".join(self._remarks)] if self._remarks else []
        if self._refusals:
            heading = "these keywords are not enforced, so output may not validate:"
            messages.append("\n  ".join([heading, *self._refusals]))
        for message in messages:
            warn(message)
