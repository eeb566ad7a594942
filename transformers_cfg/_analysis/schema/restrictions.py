"""Finds a restriction that the grammar adds to its schema, such as the order of keys.

A restriction is reported only if the grammar accepts more of the text once it is lifted.
"""

import json
import math
from decimal import Decimal

from transformers_cfg import _kernel
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._readers.json_schema import build
from transformers_cfg._readers.json_schema.recipe import Recipe
from transformers_cfg._readers.json_schema.report import Report

from .instance import BLANKS, Value, excerpt, quote

_WHITESPACE = {
    "compact": 'whitespace="compact" allows none',
    "bounded": 'whitespace="bounded" allows one space and then one line break with an indent of up '
    "to 64, and none around the value",
}


class Restrictions:
    """The checks for whitespace, key order and spelling at the offset where a text is rejected."""

    def __init__(self, recipe: Recipe, compiled: _kernel.Grammar, text: str, caret: int) -> None:
        self._recipe, self._compiled = recipe, compiled
        self._text, self._caret = text, caret

    def whitespace(self) -> str | None:
        recipe, text, caret = self._recipe, self._text, self._caret
        if recipe.whitespace == "any" or (text[caret] not in BLANKS and text[caret - 1] != "\r"):
            return None
        if not _is_prefix(_rebuilt(recipe._replace(whitespace="any")), text[: caret + 1]):
            return None
        return f'whitespace: {_WHITESPACE[recipe.whitespace]}. whitespace="any" allows this'

    def key(self, container: Value, index: int) -> str | None:
        """Returns what is wrong with this key of an object, whatever its value."""
        recipe, key = self._recipe, container.keys[index]
        names = tuple(each.scalar for each in container.keys[: index + 1])
        if key.scalar in names[:-1]:
            return f"repeated key: the object already has the key {quote(key.scalar)}"
        text = self._text[: key.start] + json.dumps(key.scalar, ensure_ascii=False)
        if not self._text.startswith(text) and _is_prefix(self._compiled, text):
            return None  # only its spelling is wrong
        options = recipe.options._replace(first_keys=names)
        is_ordered = recipe.options.key_order != "any"
        if is_ordered and _is_prefix(_rebuilt(recipe._replace(options=options)), text):
            keys = "required keys" if recipe.options.key_order == "required" else "keys"
            return (
                f"key order: the key {quote(key.scalar)} cannot come here, since {keys} follow the "
                'order in which the schema declares them. key_order="any" lifts this'
            )
        if not options.allows_undeclared:
            options = options._replace(allows_undeclared=True)
            if _is_prefix(_rebuilt(recipe._replace(options=options)), text):
                return (
                    f"undeclared key: the key {quote(key.scalar)} is not among the properties. "
                    "additional_properties=True allows such keys after the declared ones"
                )
        return None

    def spelling(self, value: Value) -> str | None:
        """Returns a reason if the grammar accepts a string or number only in its usual spelling."""
        scalar, text = value.scalar, self._text
        if not value.is_complete or scalar is None:
            return None
        if isinstance(scalar, float) and scalar.is_integer():
            scalar = int(scalar)
        spellings = [json.dumps(scalar, ensure_ascii=False)]
        if isinstance(scalar, float) and math.isfinite(scalar):
            spellings.append(f"{Decimal(spellings[0]):f}")  # an item of a set has no exponent
        ends = ("",) if value.kind == "string" else ",]}"  # a number must also be able to end here
        for usual in spellings:
            respelled = text[: value.start] + usual
            if usual != text[value.start : value.end] and (
                self._compiled.accepts(utf8(respelled))
                or any(_is_prefix(self._compiled, respelled + end) for end in ends)
            ):
                return f"spelling: the grammar takes {value} as {excerpt(usual)}"
        return None


def _rebuilt(recipe: Recipe) -> _kernel.Grammar:
    report = Report(strict=False)
    documents = recipe.documents(report)
    return lower(build(documents, recipe.whitespace, recipe.options, recipe.strict)[0])[0]


def _is_prefix(compiled: _kernel.Grammar, text: str) -> bool:
    data = utf8(text)
    return compiled.viable_length(data) == len(data)
