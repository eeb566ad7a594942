"""Finds the parts of a grammar that are only there for layout."""

from collections import defaultdict
from collections.abc import Iterable, Mapping

from transformers_cfg._expression.nodes import (
    IGNORED,
    Characters,
    Choice,
    Expression,
    Rule,
    Sequence,
    Text,
    walk,
)

from .graph import derived_from, reachable
from .terminals import texts_of


def blank_nodes(*roots: Expression) -> set[Expression]:
    """Returns the nodes that match whitespace and nothing else."""
    nodes = list(walk(*roots))
    terminals = {node for node in nodes if not derived_from(node) and _matches_something(node)}
    spaces = set(filter(_is_blank, terminals))
    users = _users(nodes)
    return reachable(spaces, users) - reachable(terminals - spaces, users)


def layout_nodes(root: Expression, costs: Mapping[Expression, int]) -> set[Expression]:
    """Returns the blank nodes, and the separators between terminals, which may hold comments.

    A separator is a node that is used in several places, and can be empty or only whitespace.
    """
    blank = blank_nodes(root)
    nodes = list(walk(root))
    users = _users(nodes)
    sole_users = defaultdict(list)  # the parents whose whole text can come from this part
    for node in nodes:
        parts = derived_from(node)
        needed = [part for part in parts if isinstance(node, Sequence) and costs.get(part) != 0]
        for part in (needed or parts) if len(needed) < 2 else ():
            sole_users[part].append(node)
    may_be_blank = reachable(blank, sole_users)
    separators = {node for node in may_be_blank if costs.get(node) == 0 and len(users[node]) > 2}
    ignored = walk(*(node for node in nodes if isinstance(node, Rule) and node.name == IGNORED))
    return blank.union(separators, ignored)


def _users(nodes: Iterable[Expression]) -> defaultdict[Expression, list[Expression]]:
    users = defaultdict(list)
    for node in nodes:
        for part in derived_from(node):
            users[part].append(node)
    return users


def _matches_something(node: Expression) -> bool:
    return not isinstance(node, Sequence | Choice) and texts_of(node) != ("",)


def _is_blank(node: Expression) -> bool:
    if isinstance(node, Characters):
        codes = (code for low, high in node.ranges for code in range(low, high + 1))
        return bool(node.ranges) and all(chr(code).isspace() for code in codes)
    return isinstance(node, Text) and node.value.isspace()
