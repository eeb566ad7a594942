"""The reader of XGrammar's structural tags, in which servers describe a turn with tool calls.

A tag is a tree of formats in JSON. `formats` has a method for each type, and `fields` checks their
values. `markers` turns text into token references, `triggers` builds free text with calls in it,
and `schemas` hands arguments to the schema reader.
"""

from collections.abc import Mapping
from typing import Any

from transformers_cfg._expression.nodes import Expression
from transformers_cfg._tokens.vocabulary import Vocabulary
from transformers_cfg._work_meter import shared_allowance

from ..guards import refusing_deep_nesting
from ..json_schema.document.source import parse_document
from ..json_schema.report import ROOT, Report
from .fields import Field, is_model
from .formats import Formats
from .markers import NAME, Markers

__all__ = ["NAME", "read_structural_tag"]


def read_structural_tag(tag: Any, vocabulary: Vocabulary | None) -> Expression:
    if not (isinstance(tag, (str, bytes, Mapping)) or is_model(tag)):
        raise TypeError(
            "expected a structural tag as a dict, JSON text or a StructuralTag of XGrammar, "
            f"not {type(tag).__name__}"
        )
    with shared_allowance(), refusing_deep_nesting(NAME):
        meter = Report(strict=True)
        meter.name = "the structural tag"
        top = Field(parse_document(tag, NAME), ROOT, meter)
        return Formats(Markers(vocabulary, meter), meter).whole(top)
