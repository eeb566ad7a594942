"""What is known on the way down a core schema: the path, the settings and the pending checks."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from .translator import Translator

Core = Mapping[str, Any]  # a node of pydantic's core schema
Document = dict[str, Any]  # a JSON Schema

BOUNDS = ("gt", "ge", "lt", "le")
LENGTHS = ("min_length", "max_length")
UNNAMED = "<type>"  # the start of a path that is not inside a class

# The keys of a core schema that are not constraints of their own.
_NOT_CHECKS = {
    *("type", "ref", "metadata", "serialization", "strict", "fail_fast", "allow_inf_nan"),
    *("items_schema", "keys_schema", "values_schema", "variadic_item_index", "regex_engine"),
    *("microseconds_precision", "now_utc_offset", "coerce_numbers_to_str"),
}


class NoValue(Exception):
    """The error for a type that validates no JSON. A union or an optional field does without it."""


class Skipped(NoValue):
    """The error for a type that the user has left out with `SkipJsonSchema`."""


class Check(NamedTuple):
    """A constraint or a change of the value, by pydantic's name for it, such as `ge`."""

    name: str
    value: Any = True
    is_native: bool = False  # pydantic-core runs it, which first converts a bound to the type
    is_shared: bool = False  # it is on a union, and need not suit each branch


class Context(NamedTuple):
    """The situation in which a value is validated."""

    translator: Translator
    path: str
    config: Mapping[str, Any]
    checks: tuple[Check, ...] = ()  # what the enclosing nodes will do to the value, in order
    is_key: bool = False  # the value is a key of an object, so it is written as a string
    is_hashed: bool = False  # it is part of a key or of a set's item
    is_counted: bool = False  # different texts must be different values, for a `min_length`
    is_converted: bool = False  # a function of the user's gets the input first
    is_tagged: bool = False  # a function of the user's picks the branch of a union by its tag
    ignores_skip: bool = False  # pydantic needs this field, although it has `SkipJsonSchema`

    def read(self, schema: Core) -> Document:
        return self.translator.read(schema, self)

    def inside(self, step: str) -> Context:
        """Returns the context of a field or an item."""
        context = Context(self.translator, self.path + step, self.config)
        return context._replace(is_hashed=self.is_hashed, is_counted=self.is_counted)

    def then(self, *checks: Check) -> Context:
        """Returns the context of a value that goes through these checks before the pending ones."""
        return self._replace(checks=checks + self.checks)

    def setting(self, schema: Core, name: str, default: Any = None) -> Any:
        return schema.get(name, self.config.get(name, default))

    def take_checks(self, schema: Core, *supported: str) -> list[Check]:
        """Returns the constraints of a node and then the pending ones, and refuses all others."""
        own = [
            Check(name, value, is_native=True)
            for name, value in schema.items()
            if name not in _NOT_CHECKS and value is not None
        ]
        return self._among([*own, *self.checks], supported)

    def keeping(self, *supported: str) -> Context:
        """Refuses all pending checks but these."""
        return self._replace(checks=tuple(self._among(self.checks, supported)))

    def _among(self, checks: Collection[Check], supported: Collection[str]) -> list[Check]:
        for check in checks:
            if check.name not in supported:
                reason = f"the constraint {check.name} cannot be enforced on this type"
                if check.is_shared:
                    raise self.no_value(reason)
                self.refuse(reason)
        return [check for check in checks if check.name in supported]

    def refuse(self, reason: str, fix: str = "Check it in an AfterValidator instead") -> None:
        """Raises for what cannot be enforced. Without `strict`, the caller leaves it out."""
        self.translator.refuse(f"{self.path}: {reason}", fix)

    def refuse_counting(self) -> None:
        """Refuses a `min_length` that counts values which have several spellings."""
        if self.is_counted:
            self.refuse(
                "different texts can be the same value here, so min_length cannot be enforced",
                "Use a list, or take min_length out",
            )

    def no_value(self, reason: str = "no value meets these constraints") -> NoValue:
        return NoValue(f"{self.path}: {reason}")


def lengths(checks: Collection[Check]) -> tuple[int, int | None]:
    """Returns the least and the greatest length that all these checks allow."""
    least = max((check.value for check in checks if check.name == "min_length"), default=0)
    most = min((check.value for check in checks if check.name == "max_length"), default=None)
    return least, most


def values_of(checks: Collection[Check], name: str) -> list[Any]:
    return [check.value for check in checks if check.name == name]


def counts(unit: str, least: int, most: int | None) -> Document:
    """Returns keywords such as `minItems` and `maxItems`."""
    keywords = {f"min{unit}": least or None, f"max{unit}": most}
    return {keyword: count for keyword, count in keywords.items() if count is not None}


def any_of(documents: list[Document]) -> Document:
    return documents[0] if len(documents) == 1 else {"anyOf": documents}


def all_of(documents: list[Document]) -> Document:
    return documents[0] if len(documents) == 1 else {"allOf": documents}
