"""Tells whether an expression is regular, as the sides of an intersection or a difference must be.

That is undecidable for languages, so this goes by form: in each group of rules that use each other,
either every such use comes last in its rule, or every one comes first.
"""

from collections.abc import Iterator

from .containers import compares_keys
from .nodes import (
    Block,
    Expression,
    Indentation,
    Repeat,
    Rule,
    Sequence,
    Tokens,
    Unordered,
    parts_of,
)


def why_not_regular(root: Expression) -> str | None:
    compares = False
    for group in groups(root):
        compares = compares or any(map(compares_keys, group))
        if isinstance(group[0], Tokens):
            return "it refers to a token, which is not text"
        if any(isinstance(node, Block | Indentation) for node in group):
            return "it has indented blocks"
        members = set(group)
        if len(group) > 1 and not any(
            all(_recurses_only_at(end, node, members) for node in group) for end in (0, -1)
        ):
            name = next((node.name for node in reversed(group) if isinstance(node, Rule)), "")
            rule = f"its rule {name!r}" if name else "it"
            return f"{rule} can nest inside itself without limit"
    return "it has items or keys that must differ from each other" if compares else None


def _recurses_only_at(end: int, node: Expression, members: set[Expression]) -> bool:
    if isinstance(node, Sequence):
        return members.isdisjoint(node.parts[:-1] if end else node.parts[1:])
    return node.max in (0, 1) if isinstance(node, Repeat) else not isinstance(node, Unordered)


def groups(root: Expression) -> Iterator[list[Expression]]:
    """Yields the strongly connected components, by Gabow's path-based algorithm (2000)."""
    positions = {root: 0}  # in `unplaced`, or -1 once in a group
    unplaced, starts = [root], [0]
    path = [(root, iter(parts_of(root)))]
    while path:
        node, parts = path[-1]
        part = next(parts, None)
        if part is None:
            path.pop()
            if starts[-1] == positions[node]:
                group = unplaced[starts[-1] :]
                del unplaced[starts.pop() :]
                positions.update(dict.fromkeys(group, -1))
                yield group[::-1]
        elif part not in positions:
            positions[part] = len(unplaced)
            starts.append(len(unplaced))
            unplaced.append(part)
            path.append((part, iter(parts_of(part))))
        else:
            while 0 <= positions[part] < starts[-1]:
                starts.pop()
