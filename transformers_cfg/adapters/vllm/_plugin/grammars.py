"""The grammar that a request's `structured_outputs` stands for."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from threading import Lock
from typing import Any

from vllm.v1.structured_output.request import get_structured_output_key

from transformers_cfg._errors import GrammarError, reworded
from transformers_cfg._grammar import Grammar
from transformers_cfg._limits import limits, over_limit
from transformers_cfg._runtime.clients import for_a_client, read_gbnf_or_lark
from transformers_cfg._tokens.vocabulary import Vocabulary

_GRAMMARS_KEPT = 128  # each counts against the limit live_bytes
JSON_OPTIONS = ("disable_any_whitespace", "disable_additional_properties")


class _Entry:
    """A place in the cache. Its lock lets the samples of one request share one reading."""

    def __init__(self, *key: object) -> None:
        self.lock = Lock()
        self.grammar: Grammar | None = None


_entry = lru_cache(_GRAMMARS_KEPT)(_Entry)


def grammar_for(fields: Any, settings: Any, vocabulary: Vocabulary) -> Grammar:
    """The grammar for a `StructuredOutputsParams`, under the server's `StructuredOutputsConfig`.

    The vocabulary is the model's, so requests with different stop tokens share a grammar.
    """
    option, source = get_structured_output_key(fields)
    kind = option.name.lower()
    _refuse_options(fields, kind)
    if len(source) > limits().source_size:
        raise over_limit("source_size", f"{kind} is too long")
    compact, closed = (getattr(fields, name) or getattr(settings, name) for name in JSON_OPTIONS)
    entry = _entry(kind, source, compact, closed, vocabulary)
    with entry.lock:
        if entry.grammar is None:
            entry.grammar = _read(kind, source, compact, closed, vocabulary)
        return entry.grammar


@contextmanager
def advising_a_client() -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise reworded(error, for_a_client(error)) from None


def _refuse_options(fields: Any, kind: str) -> None:
    if fields.whitespace_pattern is not None:
        raise GrammarError(
            "whitespace_pattern is not supported; leave it out, or set disable_any_whitespace"
        )
    for name in JSON_OPTIONS:
        if getattr(fields, name) and kind not in ("json", "json_object"):
            raise GrammarError(f"{name} applies to json, and not to {kind}; leave it out")


def _read(kind: str, source: str, compact: bool, closed: bool, vocabulary: Vocabulary) -> Grammar:
    if kind in ("json", "json_object"):
        return Grammar.from_json_schema(
            source if kind == "json" else {"type": "object"},
            whitespace="compact" if compact else "bounded",
            additional_properties=not closed,
        )
    if kind == "regex":
        return Grammar.from_regex(source)
    if kind == "choice":
        return Grammar.from_choices(json.loads(source))
    if kind == "structural_tag":
        return Grammar.from_structural_tag(source, tokenizer=vocabulary)
    return read_gbnf_or_lark(source)
