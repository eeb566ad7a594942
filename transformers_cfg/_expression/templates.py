"""Expressions with holes, which can be filled many times without a change to the original."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from typing import NamedTuple

from .nodes import Expression, Rule, parts_of, walk
from .pickling import relinked


class Hole(NamedTuple):
    """A rule whose body is made from the expression that is given for its name."""

    rule: Rule
    body_of: Callable[[Expression], Expression] = lambda given: given


class Template:
    """An expression in which some rules, the holes, have no body yet."""

    def __init__(self, root: Expression, holes: Sequence[Hole]) -> None:
        self._root, self._holes = root, holes
        users: defaultdict[Expression, list[Expression]] = defaultdict(list)
        for node in walk(root):
            for part in parts_of(node):
                users[part].append(node)
        self._above: set[Expression] = set()  # the nodes that reach a hole
        stack: list[Expression] = [hole.rule for hole in holes]
        while stack:
            for user in users.pop(stack.pop(), ()):
                self._above.add(user)
                stack.append(user)

    def filled(self, given: Mapping[str, Expression]) -> Expression:
        """Returns a copy with the holes filled. It shares each node that reaches none."""
        copies = _Copies((node, replace(node)) for node in self._above)
        for rule, body_of in self._holes:
            copies[rule] = Rule(rule.name, body_of(given[rule.name]))
        for node in self._above:
            values = {field.name: getattr(node, field.name) for field in fields(node)}
            for name, value in relinked(values, copies).items():
                setattr(copies[node], name, value)
        return copies[self._root]


class _Copies(dict[Expression, Expression]):
    def __missing__(self, node: Expression) -> Expression:
        return node
