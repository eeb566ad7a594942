"""Says in words why a text is not a sentence of a grammar."""

from .._errors import Source
from .._grammar import Grammar
from .bytewise import utf8
from .expectations import Rules, expectations
from .notation import show_text

_LINES = 8
_ITEMS = 10  # in one line


def explain(grammar: Grammar, text: str, name: str = "<text>") -> str:
    if not isinstance(text, str):
        raise TypeError(f"expected the text as a str, not {type(text).__name__}")
    if grammar.accepts(text):
        return f"{name}: this is a sentence of the grammar"
    prefix = viable_prefix(grammar, text)
    if prefix == text:
        verdict = "the text ends too soon: it is only a prefix of a sentence"
    else:
        verdict = f"the text leaves the grammar at {show_text(text[len(prefix)])}"

    by_rules = expectations(grammar, prefix)
    options = [_either(items) + _where(rules) for rules, items in by_rules.items()]
    if len(options) > _LINES:
        options[_LINES - 1 :] = [f"something from {len(options) - _LINES + 1} more rules"]
    if grammar.accepts(prefix):
        options.append("the end of the text")
    expected_lines = "\nexpected " + "\n      or ".join(options) if options else ""
    return Source(text, name).describe(len(prefix), verdict) + expected_lines


def viable_prefix(grammar: Grammar, text: str) -> str:
    """The longest start of the text that is also the start of a sentence."""
    data = utf8(text)
    return data[: grammar._compiled.viable_length(data)].decode("utf-8", "ignore")


def _either(items: list[str]) -> str:
    if len(items) > _ITEMS:
        return ", ".join(items[:_ITEMS]) + " or others"
    return " or ".join(filter(None, [", ".join(items[:-1]), items[-1]]))


def _where(rules: Rules) -> str:
    return f" in rule {', within '.join(map(repr, rules))}" if rules else ""
