"""Says in words why a text is not a sentence of a grammar."""

from __future__ import annotations

from typing import TYPE_CHECKING

from transformers_cfg import _kernel
from transformers_cfg._errors import Source
from transformers_cfg._expression.lowering import utf8
from transformers_cfg._expression.nodes import Expression

from .bytewise import viable_prefix
from .expectations import Rules, expectations
from .notation import show_text

if TYPE_CHECKING:
    from transformers_cfg._readers.json_schema.recipe import Recipe

_LINES = 8
_ITEMS = 10  # in one line


def explain(
    root: Expression, compiled: _kernel.Grammar, recipe: Recipe | None, text: str, name: str
) -> str:
    if compiled.accepts(utf8(text)):
        return f"{name}: this is a sentence of the grammar"
    prefix = viable_prefix(compiled, text)
    if prefix == text:
        verdict = "the text ends too soon: it is only a prefix of a sentence"
    else:
        verdict = f"the text leaves the grammar at {show_text(text[len(prefix)])}"

    by_rules = expectations(root, prefix)
    options = [_either(items) + _where(rules) for rules, items in by_rules.items()]
    if len(options) > _LINES:
        options[_LINES - 1 :] = [f"something from {len(options) - _LINES + 1} more rules"]
    if compiled.accepts(utf8(prefix)):
        options.append("the end of the text")
    lines = [Source(text, name).describe(len(prefix), verdict)]
    if options:
        lines.append("expected " + "\n      or ".join(options))
    if recipe:
        from .schema.reason import reason  # only schemas need their reader

        if found := reason(recipe, compiled, text, len(prefix)):
            lines.append(f"{'so far' if prefix == text else 'reason'}: {found}")
    return "\n".join(lines)


def _either(items: list[str]) -> str:
    if len(items) > _ITEMS:
        return ", ".join(items[:_ITEMS]) + " or others"
    return " or ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _where(rules: Rules) -> str:
    return f" in rule {', within '.join(map(repr, rules))}" if rules else ""
