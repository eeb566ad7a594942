"""Random sentences of a grammar.

A derivation makes free choices while it has fuel, and then takes the shortest way to its end.
"""

from __future__ import annotations

import string
import warnings
from bisect import bisect_right
from collections import Counter
from random import Random

from .. import _kernel, _ranges
from .._errors import GrammarError
from .._expression import (
    Characters,
    Choice,
    Expression,
    Repeat,
    Rule,
    Sequence,
    Span,
    Strings,
    Tagged,
    Text,
    Tokens,
)
from .._limits import limits, over_limit
from .blanks import blank_nodes
from .bytewise import END, byte_language
from .lengths import least_costs
from .notation import show_tokens
from .terminals import is_writable, writable

_FUEL = 3000  # steps and characters that a sentence may have beyond the shortest one
_GO_ON = 0.7  # the chance of one more round of a loop, and of a free choice one level deeper
_ODD_LAYOUT = 0.2  # the chance of a free choice in whitespace, which would drown the rest
_LETTERS = _ranges.of_characters(string.ascii_letters + string.digits + " ")
_ASCII = _ranges.of_characters(string.printable[:-2])


class Sampler:
    def __init__(self, root: Expression, name: str) -> None:
        self._root = root
        self._name = name
        self._costs = least_costs(self._root, with_tokens=False)
        if self._root not in self._costs:
            self._costs = least_costs(self._root)
            warnings.warn(
                f"{self._name}: every sentence has a token reference, which is not text; samples "
                "show a token's name in its place, and so do not match as text",
                stacklevel=5,
            )
        if self._costs[self._root] > limits().source_size:
            raise self._too_long()
        self._blank = blank_nodes(self._root)
        self._options: dict[Choice, list[Expression]] = {}
        self._walks: dict[Expression, tuple[_kernel.Language, int]] = {}

    def sample(self, rng: Random) -> str:
        pieces: list[str] = []
        fuel = _FUEL
        inside: Counter[Expression] = Counter()
        # With each node, how often a rule has been entered inside itself on the way to it.
        stack: list[tuple[Expression, int | None]] = [(self._root, 0)]
        while stack:
            node, depth = stack.pop()
            if depth is None:
                inside[node] -= 1
                continue
            if self._costs[node] == 0:
                fuel -= 1
                if fuel < 0:
                    continue
            if isinstance(node, Rule):
                inside[node] += 1
                stack += [(node, None), (node.body, max(depth, inside[node] - 1))]
            elif isinstance(node, Sequence):
                stack += [(part, depth) for part in reversed(node.parts)]
            elif isinstance(node, Choice | Repeat):
                chance = _ODD_LAYOUT if node in self._blank else _GO_ON**depth
                is_free = fuel > 0 and rng.random() < chance
                parts, spent = self._decide(node, fuel if is_free else 0, rng)
                fuel -= spent
                stack += [(part, depth) for part in parts]
            else:
                pieces.append(self._terminal(node, rng))
        return "".join(pieces)

    def _decide(
        self, node: Choice | Repeat, fuel: int, rng: Random
    ) -> tuple[list[Expression], int]:
        """The parts to derive, and what they cost beyond the least."""
        cost = self._costs.__getitem__
        if isinstance(node, Choice):
            if node not in self._options:
                self._options[node] = sorted(filter(self._costs.__contains__, node.parts), key=cost)
            options = self._options[node]
            least = cost(options[0])
            part = options[rng.randrange(bisect_right(options, least + fuel, key=cost))]
            return [part], cost(part) - least + (part is not options[0])
        if node.body not in self._costs:
            return [], 0
        each = cost(node.body) + 1
        needed = node.min if cost(node.body) else min(node.min, fuel)
        spare = fuel // each if node.max is None else min(fuel // each, node.max - node.min)
        extra = 0
        while extra < spare and rng.random() < (0.9 if spare > 1 and not extra else _GO_ON):
            extra += 1
        return [node.body] * (needed + extra), extra * each

    def _terminal(self, node: Expression, rng: Random) -> str:
        if isinstance(node, Text):
            return node.value
        if isinstance(node, Characters):
            return _character(node.ranges, rng)
        if isinstance(node, Tokens):
            return rng.choice(string.ascii_lowercase) if node.negated else show_tokens(node)
        drawn = _draw(node, rng) if isinstance(node, Strings | Span | Tagged) else None
        return drawn if drawn is not None and is_writable(drawn) else self._walk(node, rng)

    def _walk(self, node: Expression, rng: Random) -> str:
        """Random bytes that the kernel allows. Its token budget is what brings them to an end."""
        if node not in self._walks:
            language = byte_language(node)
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
            plain = [byte for byte in allowed if 0x20 <= byte < 0x7F]
            data.append(rng.choice(plain if plain and rng.random() < 0.98 else allowed))
            matcher.advance(data[-1])
        return data.decode()

    def _too_long(self) -> GrammarError:
        return over_limit("source_size", f"{self._name}: its sentences are too long to sample")


def _character(ranges: _ranges.Ranges, rng: Random) -> str:
    """Mostly what people can read: few of the code points in a wide class are."""
    ranges = writable(ranges)
    if sum(high - low + 1 for low, high in ranges) > 128:
        for favoured, chance in [(_LETTERS, 0.8), (_ASCII, 0.7)]:
            if rng.random() < chance and (common := _ranges.intersection(ranges, favoured)):
                ranges = common
                break
    sizes = [min(high - low + 1, 256) for low, high in ranges]
    for _ in range(8):
        character = chr(rng.randint(*rng.choices(ranges, sizes)[0]))
        if character.isprintable() or character in "\n\t":
            break
    return character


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
