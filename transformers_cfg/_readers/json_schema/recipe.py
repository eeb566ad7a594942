"""The record that a grammar keeps of its schema, so that it can explain why it rejects a text."""

import pickle
from collections.abc import Mapping
from typing import Any, NamedTuple

from transformers_cfg._errors import GrammarError

from .document.dialects import Dialect
from .document.references import Documents
from .emit.objects import ObjectOptions
from .report import ROOT, STRICT_HINT, Report


class Recipe(NamedTuple):
    """The schema and the options from which a grammar was built."""

    snapshot: bytes | None  # a pickle of the schema and its references, which may change later
    whitespace: str
    options: ObjectOptions
    strict: bool
    left_out: frozenset[str]  # the pointers of the keywords that strict=False dropped
    negated_format: str | None  # the pointer of a format for which strings were left out
    dialect: Dialect = "standard"

    def documents(self, report: Report) -> Documents:
        assert self.snapshot
        schema, references = pickle.loads(self.snapshot)
        return Documents(schema, references, self.dialect, report)

    def property_names(self) -> list[str]:
        """The names of the schema's properties, in the order in which a text would have them."""
        names: list[str] = []
        seen: set[int] = set()
        stack: list[tuple[str | None, Any]] = [
            (None, self.snapshot and pickle.loads(self.snapshot)[0])
        ]
        while stack:
            name, node = stack.pop()
            if name is not None:
                names.append(name)
            if id(node) in seen or not isinstance(node, dict | list):
                continue
            seen.add(id(node))
            children = node.items() if isinstance(node, dict) else enumerate(node)
            for key, child in reversed(list(children)):
                is_named = key == "properties" and isinstance(child, dict)
                stack.extend(reversed(child.items()) if is_named else [(None, child)])
        return names

    def no_value(self) -> GrammarError:
        """Returns the error for a grammar that has no sentence."""
        if self.negated_format is None:
            return ROOT.error("no value satisfies this schema. Look for keywords that conflict")
        return GrammarError(
            f"{self.negated_format}: no value satisfies this schema for all validators. Many of "
            "them ignore formats, so no string can be relied on to fail this one. Write anyOf for "
            f"oneOf or a pattern for the format, or look for keywords that conflict{STRICT_HINT}",
            pointer=self.negated_format,
        )


def snapshot(schema: Any, references: Mapping[str, Any]) -> bytes | None:
    """Pickles a schema. Returns None if an annotation or unused definition cannot be pickled."""
    try:
        return pickle.dumps((schema, dict(references)))
    except (pickle.PicklingError, AttributeError, TypeError, RecursionError):
        return None
