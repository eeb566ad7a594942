"""Any `Grammar` as JSON text, for the way to another process.

The text may come back from a stranger. So it is not a pickle, and every promise that readers make
to the kernel about an expression is checked again.
"""

import json
from collections import Counter
from collections.abc import Callable
from dataclasses import fields
from itertools import chain
from typing import Any, get_args

from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import (
    Block,
    Choice,
    Difference,
    Document,
    Expression,
    Intersection,
    Option,
    Repeat,
    Rule,
    Slot,
    Tokens,
    Unordered,
    parts_of,
    walk,
)
from transformers_cfg._expression.pickling import ONE_PART, flatten
from transformers_cfg._expression.regularity import groups, why_not_regular
from transformers_cfg._grammar import Grammar, definition_of, grammar_of
from transformers_cfg._readers.lark.lexing.settings import WIDEST_TAB
from transformers_cfg._work_meter import COPY, PACKED_NODE, PACKED_PAIR, SCAN, WorkMeter

_KINDS = {kind.__name__: kind for kind in get_args(Expression)}
_PLACE = ("source", "offset")  # of a token reference; these are not packed
_NO_SOURCE = Source("")
_FIELDS = {
    kind: [field.name for field in fields(kind) if field.name not in _PLACE]
    for kind in _KINDS.values()
}

# The work for each item of a field.
_ITEM_WORK = dict.fromkeys(("ranges", "tags", "which"), PACKED_PAIR)
_ITEM_WORK |= {"parts": 2 * COPY, "values": COPY, "text": SCAN, "slots": PACKED_NODE}


def pack(grammar: Grammar) -> str:
    nodes = [
        [kind.__name__, *(value for name, value in values.items() if name not in _PLACE)]
        for kind, values in flatten(definition_of(grammar).expression)
    ]
    return json.dumps(nodes, separators=(",", ":"), default=lambda ids: [ids.start, ids.stop])


def unpack(text: str) -> Grammar:
    try:
        root = _read_nodes(_list(json.loads(text)), WorkMeter("the packed grammar"))
        return grammar_of(Definition(root))
    except GrammarError:
        raise
    except (ValueError, TypeError, LookupError, RecursionError):
        raise GrammarError(
            "this is not a packed grammar; make one with grammar_args(grammar), in the same "
            "version of transformers_cfg"
        ) from None


def _read_nodes(rows: list[Any], meter: WorkMeter) -> Expression:
    nodes: list[Expression] = [object.__new__(_KINDS[row[0]]) for row in rows]

    def part(number: Any) -> Expression:
        return nodes[_number(number)]  # type: ignore[no-any-return]

    def option(row: Any) -> Option:
        literal, rest, satisfies = _list(row)
        meter.spend(PACKED_PAIR + len(satisfies) * COPY)
        return Option(_string(literal), part(rest), _numbers(satisfies))

    def slot(row: Any) -> Slot:
        options, key, required, order, satisfies = _list(row)
        meter.spend(len(satisfies) * COPY)
        key = None if key is None else part(key)
        flag = _boolean(required)
        return Slot(_several(option)(options), key, flag, _number(order), _numbers(satisfies))

    readers = _READERS | dict.fromkeys(ONE_PART, part)
    readers |= {"parts": _several(part), "slots": _several(slot)}
    for node, row in zip(nodes, rows, strict=True):
        values = dict(zip(_FIELDS[type(node)], row[1:], strict=True))
        items = sum(_ITEM_WORK[name] * len(values[name]) for name in values if name in _ITEM_WORK)
        meter.spend(PACKED_NODE + items)
        for name, value in values.items():
            setattr(node, name, readers[name](value))
        if isinstance(node, Tokens):
            node.source, node.offset = _NO_SOURCE, 0
        if isinstance(node, Repeat | Unordered):
            _require(node.max is None or node.min <= node.max)
        if isinstance(node, Block):
            _require(node.hang <= 1)
        if isinstance(node, Document):
            _require(node.tab_width <= WIDEST_TAB)
    _check_cycles(nodes)
    _check_containers([node for node in nodes if isinstance(node, Unordered)], meter)
    if filters := {node for node in nodes if isinstance(node, (Intersection, Difference))}:
        _require(all(len(group) == 1 or filters.isdisjoint(group) for group in groups(nodes[0])))
        _require(why_not_regular(Choice(tuple(filters))) is None)
    return nodes[0]


def _check_cycles(nodes: list[Expression]) -> None:
    """Checks that every cycle passes through a rule, by Kahn's algorithm; graphlib's is slower."""
    graph = {node: () if isinstance(node, Rule) else parts_of(node) for node in nodes}
    users = Counter(chain.from_iterable(graph.values()))
    ready = [node for node in nodes if node not in users]
    for node in ready:  # which grows meanwhile
        for part in graph[node]:
            users[part] -= 1
            if not users[part]:
                ready.append(part)
    _require(len(ready) == len(nodes))


def _check_containers(containers: list[Unordered], meter: WorkMeter) -> None:
    """Checks what the kernel does not: the order of slots, open slots, and token references."""
    for node in containers:
        meter.spend(node.clauses * COPY)
        orders = [slot.order for slot in node.slots if slot.order]
        _require(orders == sorted(orders))
        for slot in (slot for slot in node.slots if slot.key):
            _require(not slot.required and not any(option.literal for option in slot.options))
            _require(not slot.absence_satisfies and slot.order in (0, *orders[-1:]))
    keys = [slot.key for node in containers for slot in node.slots if slot.key]
    _require(not any(isinstance(node, Tokens | Document) for node in walk(*keys)))


def _require(condition: bool) -> None:
    if not condition:
        raise ValueError


def _of_type(kind: Any) -> Callable[[Any], Any]:
    def read(value: Any) -> Any:
        if type(value) is not kind or (kind is int and value < 0):
            raise ValueError
        return value

    return read


def _several(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda values: tuple(map(read, _list(values)))


def _pairs(read: Callable[[Any], Any]) -> Callable[[Any], tuple[Any, ...]]:
    return lambda pairs: tuple((read(a), read(b)) for a, b in map(_list, _list(pairs)))


def _filled(text: Any) -> Any:
    _require(bool(_string(text)))
    return text


def _token_ids(which: Any) -> str | tuple[range, ...]:
    return which if type(which) is str else tuple(range(*ends) for ends in _pairs(_number)(which))


_string, _number, _list = _of_type(str), _of_type(int), _of_type(list)
_boolean, _numbers = _of_type(bool), _several(_number)

# By the name of a node's field, for those that hold no other nodes.
_READERS: dict[str, Callable[[Any], Any]] = {
    **dict.fromkeys(("value", "name", "text", "waiver", "delimiters", "unit"), _string),
    **dict.fromkeys(("min", "clauses", "hang", "tab_width"), _number),
    "max": lambda count: None if count is None else _number(count),
    "values": _several(_string),
    "ranges": lambda ranges: _ranges.union(_pairs(_number)(ranges)),
    "tags": _pairs(_filled),
    "which": _token_ids,
    **dict.fromkeys(("negated", "distinct", "is_set", "is_compared", "is_python"), _boolean),
}
