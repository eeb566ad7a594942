"""Makes the schemas of strings whose texts are a regular language."""

import pickle
from collections.abc import Callable, Hashable
from functools import cache, lru_cache

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.containers import members_of
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    NOTHING,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Sequence,
    Strings,
    Text,
    Unordered,
    choice,
    parts_of,
)
from transformers_cfg._work_meter import unlimited_meter

from ..json_schema import build
from ..json_schema.document.references import Documents
from ..json_schema.emit.objects import ObjectOptions
from ..json_schema.report import Report
from ..json_schema.text.extensions import Language, read_language
from ..regex import read_ecma_search
from .context import Document

_MAX_DEPTH = 20  # for the nesting of JSON in a string, and for the digits of a multiple


@lru_cache(maxsize=256)
def regex(source: str) -> Expression:
    """Returns the texts that match one of our own patterns as a whole."""
    return read_ecma_search(f"^(?:{source})$", unlimited_meter())


def string_of(name: str, make: Callable[..., Expression], *arguments: Hashable) -> Document:
    """Returns the schema for the strings of `make(*arguments)`."""
    return {"type": "string", "format": Language(name, make, *arguments)}


def fault_in(language: Language) -> str | None:
    """Returns the reason why a language cannot be built, if there is one."""
    found, _ = read_language(language.call)
    return found if isinstance(found, str) else None


def quoted(name: str, document: Document) -> Document:
    """Returns the schema for the strings that hold a JSON text of this schema."""
    return string_of(name, _json_texts, pickle.dumps(document))


def _json_texts(pickled: bytes) -> Expression:
    return unrolled(_grammar_of(pickle.loads(pickled)))


def is_empty(document: Document) -> bool:
    """Tells whether a schema has no JSON text."""
    return not lower(_grammar_of(document))[0].has_sentences


def _grammar_of(document: Document) -> Expression:
    documents = Documents(document, {}, "standard", Report(strict=True))
    return build(documents, "bounded", ObjectOptions("declared", False), strict=True)[0]


def unrolled(root: Expression) -> Expression:
    """Returns a subset of the texts that needs no rules, by expanding them to a fixed depth."""

    @cache
    def expand(node: Expression, depth: int) -> Expression:
        if isinstance(node, Rule):
            return expand(node.body, depth - 1) if depth else NOTHING
        if isinstance(node, Unordered):
            return expand(_as_list(node), depth)
        if isinstance(node, Strings):
            return Choice(tuple(map(Text, node.values)))
        parts = tuple(expand(part, depth) for part in parts_of(node))
        if isinstance(node, Repeat):
            return Repeat(parts[0], node.min, node.max)
        if isinstance(node, Sequence):
            return NOTHING if NOTHING in parts else Sequence(parts)
        if isinstance(node, Choice):
            kept = [part for part in parts if part is not NOTHING]
            return choice(*kept) if kept else NOTHING
        return type(node)(*parts) if isinstance(node, (Intersection, Difference)) else node

    return expand(root, _MAX_DEPTH)


@lru_cache(maxsize=64)
def _as_list(node: Unordered) -> Expression:
    """Lets the members of a set or a dictionary repeat, which pydantic accepts."""
    if node.min > 1 or node.clauses or any(slot.required for slot in node.slots):
        raise GrammarError("keys and items cannot be told apart inside a string")
    member = Choice(tuple(each for slot in node.slots for each in members_of(slot)))
    more = Repeat(Sequence((node.separator, member)), 0, node.max and node.max - 1)
    members = Repeat(Sequence((member, more)), node.min, int(node.max != 0))
    return Sequence((node.opening, members, node.closing))
