"""Any `Grammar` as JSON text, for the way to another process.

The text may come back from a stranger. So it is not a pickle, and every promise that readers make
to the kernel about an expression is checked again.
"""

import json
from collections.abc import Callable
from dataclasses import fields
from graphlib import TopologicalSorter
from typing import Any, get_args

from . import _ranges
from ._errors import GrammarError, Source
from ._expression import (
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Rule,
    parts_of,
    walk,
)
from ._grammar import Grammar
from ._pickling import Flat, flatten, unflatten
from ._regularity import groups, why_not_regular

_KINDS = {kind.__name__: kind for kind in get_args(Expression)}
_PLACE = {"source": Source(""), "offset": 0}  # of a token reference; the source stays at home


def pack(grammar: Grammar) -> str:
    nodes = [
        [kind.__name__, *(value for name, value in values.items() if name not in _PLACE)]
        for kind, values in flatten(grammar._expression)
    ]
    return json.dumps(nodes, separators=(",", ":"), default=lambda ids: [ids.start, ids.stop])


def unpack(text: str) -> Grammar:
    try:
        expression = unflatten(_read_nodes(json.loads(text)))
        _check_structure(expression)
    except (ValueError, TypeError, LookupError, RecursionError):
        raise GrammarError(
            "this is not a packed grammar; make one with grammar_args(grammar), in the same "
            "version of transformers_cfg"
        ) from None
    return Grammar(expression)


def _read_nodes(nodes: Any) -> Flat:
    flat: Flat = []
    for kind_name, *values in _of_type(list)(nodes):
        kind = _KINDS[kind_name]
        names = [field.name for field in fields(kind)]
        given = zip([name for name in names if name not in _PLACE], values, strict=True)
        place = {name: _PLACE[name] for name in names if name in _PLACE}
        flat.append((kind, {name: _READERS[name](value) for name, value in given} | place))
    return flat


def _check_structure(root: Expression) -> None:
    nodes = list(walk(root))
    graph = {node: parts_of(node) for node in nodes if not isinstance(node, Rule)}
    TopologicalSorter(graph).prepare()  # raises for a cycle that passes through no rule
    for node in nodes:
        _require(not isinstance(node, Repeat) or node.max is None or node.min <= node.max)
    filters = {node for node in nodes if isinstance(node, (Intersection, Difference))}
    _require(all(len(group) == 1 or filters.isdisjoint(group) for group in groups(root)))
    _require(why_not_regular(Choice(tuple(filters))) is None)


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _of_type(kind: Any) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        _require(type(value) is kind and (kind is not int or value >= 0))
        return value

    return read


def _several(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda values: tuple(map(read, _of_type(list)(values)))


def _pairs(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda pairs: tuple((first, second) for first, second in _several(_several(read))(pairs))


def _filled(text: Any) -> Any:
    _require(bool(_string(text)))
    return text


def _token_ids(which: Any) -> str | tuple[range, ...]:
    return which if type(which) is str else tuple(range(*ends) for ends in _pairs(_number)(which))


_string, _number = _of_type(str), _of_type(int)

# By the name of a node's field.
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("value", "name", "text"), _string),
    **dict.fromkeys(("body", "left", "right", "min"), _number),
    "max": lambda count: None if count is None else _number(count),
    "parts": _several(_number),
    "values": _several(_string),
    "ranges": lambda ranges: _ranges.union(_pairs(_number)(ranges)),
    "tags": _pairs(_filled),
    "which": _token_ids,
    "negated": _of_type(bool),
}
