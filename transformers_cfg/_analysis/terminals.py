"""The text that a terminal holds, and the part of it that UTF-8 can encode."""

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Expression, Span, Strings, Tagged, Text, Unordered


def texts_of(node: Expression) -> tuple[str, ...]:
    """Returns the strings that are stored in the node itself."""
    if isinstance(node, Tagged):
        return (node.text, *map("".join, node.tags))
    if isinstance(node, Unordered):
        return tuple(option.literal for slot in node.slots for option in slot.options)
    if isinstance(node, Strings):
        return node.values
    return (
        (node.value,) if isinstance(node, Text) else (node.text,) if isinstance(node, Span) else ()
    )


def is_writable(text: str) -> bool:
    return len(text.encode("utf-8", "ignore").decode()) == len(text)


def writable(ranges: _ranges.Ranges) -> _ranges.Ranges:
    """Removes the surrogates, which UTF-8 cannot encode."""
    return _ranges.intersection(ranges, _ranges.SCALAR_VALUES)
