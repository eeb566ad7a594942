"""Random sentences of a grammar, short and plain enough to read.

A derivation makes random choices until it has used up a size allowance, its fuel, and then takes
the cheapest alternatives. It expands its open nodes in random order, so that the start of a
sentence does not use up all the fuel.
"""

from __future__ import annotations

import string
from bisect import bisect_right
from dataclasses import dataclass
from random import Random

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import (
    Block,
    Characters,
    Choice,
    Document,
    Expression,
    Indentation,
    Option,
    Repeat,
    Rule,
    Sequence,
    Slot,
    Span,
    Strings,
    Tagged,
    Text,
    Tokens,
    Unordered,
    walk,
)
from transformers_cfg._expression.pickling import flatten, unflatten
from transformers_cfg._limits import limits, over_limit

from .blanks import layout_nodes
from .bytewise import END, byte_language
from .lengths import least_costs
from .members import draw_members
from .notation import show_tokens
from .plainness import plain_byte, plain_character, weighted_options
from .terminals import is_writable

_FUEL = 200  # the mean of the steps and characters that free choices may add to a small sentence
_LARGEST_CHOICE = 3000  # the most that a single free choice may add
_NULLABLE_STEPS = 3000  # a grammar can take exponentially many steps to derive the empty text
_ONE_MORE = 0.6  # the chance of another round of a loop
_ONE_MORE_CHARACTER = 0.75  # the same, where a round is a single character
_ODD_LAYOUT = 0.05  # the chance of a random choice in whitespace, which would otherwise dominate
_PARTS_OF_A_MEMBER = 3  # the mark before it, its key and its rest


@dataclass(slots=True)
class _Derivation:
    """A node of the derivation tree."""

    node: Expression
    follows_backslash: bool = False
    children: tuple[_Derivation, ...] = ()
    text: str | None = None  # set once it is drawn, if it has no children
    indentation: str = ""
    unit: str = " "  # of indentation


class Sampler:
    """A generator of random sentences of one expression."""

    def __init__(self, root: Expression, name: str) -> None:
        self._root = root
        self._name = name
        self._costs = least_costs(self._root, with_tokens=False)
        if self._root not in self._costs:
            self._costs = least_costs(self._root)
            warn(
                f"{self._name}: every sentence has a token reference, which is not text; samples "
                "show a token's name in its place, and so do not match as text"
            )
        if self._costs[self._root] > limits().source_size:
            raise self._too_long()
        self._layout = layout_nodes(self._root, self._costs)
        self._options: dict[tuple[Choice, bool], tuple[list[Expression], list[float]]] = {}
        self._compiled: dict[Unordered, _kernel.Grammar] = {}
        self._walks: dict[Expression, tuple[_kernel.Language, int]] = {}

    def sample(self, rng: Random) -> str:
        # A grammar whose shortest sentence is long has more places that should vary.
        fuel = (_FUEL + self._costs[self._root]) * (0.5 + rng.expovariate(2))
        nullable_steps = _NULLABLE_STEPS + self._costs[self._root]
        tree = _Derivation(self._root)
        frontier = [tree]
        doubtful: list[tuple[_Derivation, Unordered]] = []
        while frontier:
            index = rng.randrange(len(frontier))
            frontier[index], frontier[-1] = frontier[-1], frontier[index]
            current = frontier.pop()
            node = current.node
            is_free = fuel > 0 and (node not in self._layout or rng.random() < _ODD_LAYOUT)
            if self._costs[node] == 0:
                nullable_steps -= 1
                if not is_free or nullable_steps < 0:
                    continue
            if isinstance(node, Rule):
                current.children = (_Derivation(node.body, current.follows_backslash),)
            elif isinstance(node, Sequence):
                flags = [current.follows_backslash, *map(_ends_in_backslash, node.parts)]
                current.children = tuple(map(_Derivation, node.parts, flags))
            elif isinstance(node, Choice):
                part, spent = self._choose(node, current.follows_backslash, is_free, rng)
                current.children = (_Derivation(part, current.follows_backslash),)
                fuel -= spent
            elif isinstance(node, Repeat):
                rounds, spent = self._count(node, fuel if is_free else 0, rng)
                current.children = tuple(_Derivation(node.body) for _ in range(rounds))
                fuel -= spent
            elif isinstance(node, Unordered):
                members, spent = draw_members(
                    node, self._costs, fuel if is_free else 0, _LARGEST_CHOICE, rng
                )
                current.children = _parts_of_container(node, members)
                fuel -= spent
                if node.clauses or sum(bool(slot.key) for slot, _ in members) > 1:
                    doubtful.append((current, node))
            elif isinstance(node, Block | Document | Indentation):
                _indent(current, node, rng)
            else:
                current.text = self._terminal(node, rng)
            for child in current.children:
                child.indentation, child.unit = current.indentation, current.unit
            frontier += (child for child in current.children if child.text is None)
        for container, node in reversed(doubtful):  # inner ones first
            self._mend(container, node, rng)
        return _text_of(tree)

    def _mend(self, container: _Derivation, node: Unordered, rng: Random) -> None:
        """Drops members that repeat a key or break a clause, or else draws the container anew."""
        if node not in self._compiled:
            self._compiled[node] = lower(_as_shown(node))[0]
        *parts, closing = map(_text_of, container.children)
        container.children = ()
        for end in range(len(parts), 0, -_PARTS_OF_A_MEMBER):
            container.text = "".join(parts[:end]) + closing
            if self._compiled[node].accepts(utf8(container.text)):
                return
        container.text = self._walk(node, rng)

    def _choose(
        self, node: Choice, follows_backslash: bool, is_free: bool, rng: Random
    ) -> tuple[Expression, int]:
        """Draws an alternative, and returns it with its cost beyond the cheapest."""
        key = node, follows_backslash
        if key not in self._options:
            self._options[key] = weighted_options(node, self._costs, follows_backslash)
        options, weights = self._options[key]
        cost = self._costs.__getitem__
        least = cost(options[0])
        # A choice may overdraw the fuel, or a long alternative would never come up.
        count = bisect_right(options, least + _LARGEST_CHOICE * is_free, key=cost)
        part = options[bisect_right(weights, rng.random() * weights[count - 1], hi=count - 1)]
        return part, cost(part) - least

    def _count(self, node: Repeat, fuel: float, rng: Random) -> tuple[int, int]:
        """Draws a number of repetitions, and returns it with its cost beyond the minimum."""
        if node.body not in self._costs:
            return 0, 0
        each = self._costs[node.body]
        needed = node.min if each else min(node.min, _FUEL)
        chance = _ONE_MORE_CHARACTER if each <= 2 and node.max != 1 else _ONE_MORE
        extra = 0
        while (
            node.min + extra != node.max
            and each <= _LARGEST_CHOICE
            and extra * each < fuel
            and rng.random() < chance
        ):
            extra += 1
        return needed + extra, extra * each

    def _terminal(self, node: Expression, rng: Random) -> str:
        if isinstance(node, Text):
            return node.value
        if isinstance(node, Characters):
            return plain_character(node.ranges, rng)
        if isinstance(node, Tokens):
            return rng.choice(string.ascii_lowercase) if node.negated else show_tokens(node)
        drawn = _draw(node, rng) if isinstance(node, Strings | Span | Tagged) else None
        return drawn if drawn is not None and is_writable(drawn) else self._walk(node, rng)

    def _walk(self, node: Expression, rng: Random) -> str:
        """Draws a sentence byte by byte from the kernel's masks. The token budget makes it end."""
        if node not in self._walks:
            language = byte_language(_as_shown(node))
            self._walks[node] = language, language.budget_needed(0)
        language, enough = self._walks[node]
        if enough > limits().source_size:
            raise self._too_long()
        budget = enough + int(rng.expovariate(1 / 10))
        matcher = _kernel.Matcher(language, budget)
        data = bytearray()
        while (allowed := [byte for byte in matcher.allowed_tokens() if byte != END]) and not (
            matcher.is_complete and rng.random() < 0.15
        ):
            data.append(plain_byte(allowed, data.endswith(b"\\"), rng))
            matcher.advance(data[-1])
        return data.decode()

    def _too_long(self) -> GrammarError:
        return over_limit("source_size", f"{self._name}: its sentences are too long to sample")


def _as_shown(root: Expression) -> Expression:
    """Returns the expression with each token reference as the text that a sample shows for it."""
    if not any(isinstance(node, Tokens) for node in walk(root)):
        return root
    return unflatten(
        [
            (Text, {"value": show_tokens(Tokens(**fields))}) if kind is Tokens else (kind, fields)
            for kind, fields in flatten(root)
        ]
    )


def _indent(current: _Derivation, node: Block | Document | Indentation, rng: Random) -> None:
    """Expands a node that writes the indentation, or that changes it for its body."""
    if isinstance(node, Indentation):
        current.text = current.indentation
    elif isinstance(node, Document):
        current.indentation, current.unit = "", node.unit
        current.children = (_Derivation(node.body),)
    else:
        more = current.unit * (1 if node.hang or current.unit == "\t" else rng.choice((2, 4)))
        current.indentation += current.unit * node.hang + more
        opening = _Derivation(node, text=more if node.hang else current.indentation)
        current.children = (opening, _Derivation(node.body))


def _parts_of_container(
    node: Unordered, members: list[tuple[Slot, Option]]
) -> tuple[_Derivation, ...]:
    parts = [] if members else [_Derivation(node.opening)]
    for slot, option in members:
        parts.append(_Derivation(node.separator if parts else node.opening))
        parts.append(_Derivation(slot.key) if slot.key else _Derivation(node, text=option.literal))
        parts.append(_Derivation(option.rest))
    return (*parts, _Derivation(node.closing))


def _ends_in_backslash(node: Expression) -> bool:
    return isinstance(node, Text) and node.value.endswith("\\")


def _text_of(tree: _Derivation) -> str:
    pieces, stack = [], [tree]
    while stack:
        current = stack.pop()
        pieces.append(current.text or "")
        stack += reversed(current.children)
    return "".join(pieces)


def _draw(node: Strings | Span | Tagged, rng: Random) -> str:
    if isinstance(node, Strings):
        return rng.choice(node.values)
    places = range(len(node.text) + 1)
    if isinstance(node, Span):
        start = rng.choice(places[:-1])
        return node.text[start : start + rng.randint(1, 40)]
    pairs = min(rng.randint(0, 3), len(places) // 2) if node.tags else 0
    cuts = sorted(rng.sample(places, 2 * pairs))
    tags = [tag for _ in range(pairs) for tag in rng.choice(node.tags)]
    spans = zip([0, *cuts], [*cuts, None], [*tags, ""], strict=True)
    return "".join(node.text[start:end] + tag for start, end, tag in spans)
