"""The text that a terminal holds, and the part of it that UTF-8 can write."""

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Expression, Span, Strings, Tagged, Text

_SCALARS = _ranges.complement(((0xD800, 0xDFFF),))


def texts_of(node: Expression) -> tuple[str, ...]:
    """The text that the node itself has in it."""
    if isinstance(node, Tagged):
        return (node.text, *map("".join, node.tags))
    if isinstance(node, Strings):
        return node.values
    return (
        (node.value,) if isinstance(node, Text) else (node.text,) if isinstance(node, Span) else ()
    )


def is_writable(text: str) -> bool:
    return len(text.encode("utf-8", "ignore").decode()) == len(text)


def writable(ranges: _ranges.Ranges) -> _ranges.Ranges:
    """Without the surrogates, which UTF-8 cannot write."""
    return _ranges.intersection(ranges, _SCALARS)
