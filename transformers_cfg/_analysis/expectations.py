"""Finds the terminals that a grammar expects after a prefix, and the rules that they are in.

The kernel's states do not name rules. So we make a copy of the grammar in which each terminal may
be preceded by a special token of its own, its probe. The mask at a position then lists the
terminals that can begin there. A terminal is expected if it can begin at some position, and the
rest of the prefix does not finish it. The copy lets the members of a container come in any order
and number, so its findings are then checked against the real grammar.
"""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import TypeGuard

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.containers import any_members
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import (
    EMPTY,
    MAY_END,
    NOTHING,
    Block,
    Characters,
    Choice,
    Difference,
    Document,
    Expression,
    Indentation,
    Intersection,
    Repeat,
    Rule,
    Sequence,
    Strings,
    Text,
    Tokens,
    Unordered,
    walk,
)

from .bytewise import END, byte_language, matcher_after, may_follow, text_language
from .notation import show_characters, show_text, show_tokens
from .terminals import is_writable, texts_of, writable

Rules = tuple[str, ...]  # innermost first
Item = _ranges.Ranges | str  # any one of these characters, or something longer as it is shown

_RULES_NAMED = 2  # enclosing rules to name; a rule is copied for each chain of that length
_COPIES = 50_000  # nodes, past which fewer rules are named
_LOOKBACK = 20_000  # bytes in which a terminal of unknown length may have begun
_TRIES = 500_000  # pairs of a terminal and a place where it may have begun
_INSPECTIONS = 20  # terminals inside an intersection or a difference that are named
_LISTED = 100  # items for one rule


def expectations(root: Expression, prefix: str) -> dict[Rules, list[str]]:
    """Returns what may follow a prefix, in GBNF notation, grouped by the rules that expect it."""
    found: defaultdict[Rules, list[Item]] = defaultdict(list)
    exact = _exact_matcher(root, utf8(prefix))
    for terminal, rules, begun in _open_terminals(root, utf8(prefix), ()):
        if isinstance(terminal, Intersection | Difference):
            for ranges, inner in _inside_conditions(terminal, rules, begun):
                found[inner].append(ranges)
        else:
            found[rules] += _rest_of(terminal, begun, exact)
    if exact:
        allowed = _characters_after(exact, root, prefix)
        for items in found.values():
            items[:] = (
                i if isinstance(i, str) else _ranges.intersection(i, allowed) for i in items
            )
    if not any(found.values()):  # the terminal began too long ago
        found[()] = [_next_characters(root, utf8(prefix))]
    return {rules: shown for rules, items in found.items() if (shown := _show(items))}


def _exact_matcher(root: Expression, prefix: bytes) -> _kernel.Matcher | None:
    """Returns a matcher after the prefix, if the copy with probes allows more than the grammar."""
    if not any(isinstance(node, Unordered) for node in walk(root)):
        return None
    return matcher_after(text_language(root), prefix)


def _show(items: list[Item]) -> list[str]:
    """Formats the items, without any character class that is a subset of another."""
    distinct = [item for item in dict.fromkeys(items) if item][:_LISTED]
    classes = [item for item in distinct if isinstance(item, tuple)]
    return [
        item if isinstance(item, str) else show_characters(item)
        for item in distinct
        if isinstance(item, str)
        or not any(item != other == _ranges.union(item + other) for other in classes)
    ]


def _rest_of(terminal: Expression, begun: bytes, exact: _kernel.Matcher | None) -> list[Item]:
    if isinstance(terminal, Tokens):
        return [f"the token {show_tokens(terminal)}"]
    if isinstance(terminal, Characters):
        return [writable(terminal.ranges)]
    if not isinstance(terminal, Text | Strings):
        return [_next_characters(terminal, begun)]
    start = begun.decode()
    rests = (text[len(start) :] for text in texts_of(terminal) if text.startswith(start))
    rests = (rest for rest in rests if not exact or may_follow(exact, rest))
    return [
        show_text(rest) if len(rest) > 1 else _ranges.of_characters(rest)
        for rest in islice(filter(is_writable, rests), _LISTED)
    ]


def _inside_conditions(
    node: Expression, rules: Rules, begun: bytes
) -> list[tuple[_ranges.Ranges, Rules]]:
    """Returns the characters that an intersection or a difference allows next, with their rules.

    The names of the rules come from the leftmost operand.
    """
    allowed = _next_characters(node, begun)
    while isinstance(node, Intersection | Difference):
        node = node.left
    found = []
    if allowed and any(_is_named(part) for part in walk(node)):
        for terminal, inner, rest in _open_terminals(node, begun, rules)[:_INSPECTIONS]:
            found.append((_ranges.intersection(_next_characters(terminal, rest), allowed), inner))
    named = _ranges.union(each for ranges, _ in found for each in ranges)
    return [*found, (_ranges.intersection(allowed, _ranges.complement(named)), rules)]


def _next_characters(node: Expression, begun: bytes) -> _ranges.Ranges:
    """Returns the characters that may follow `begun`."""
    if any(isinstance(part, Tokens) for part in walk(node)):
        return ()
    return _characters_after(matcher_after(byte_language(node), begun), node, "")


def _characters_after(matcher: _kernel.Matcher, node: Expression, text: str) -> _ranges.Ranges:
    """Tries one character from each class that a node, or a comparison with `text`, tells apart."""
    cuts = {0, 0xD800, 0xE000, _ranges.LAST_CODE_POINT + 1}
    characters = set(text)
    for part in walk(node):
        if isinstance(part, Characters):
            cuts.update(end for low, high in part.ranges for end in (low, high + 1))
        characters.update(*texts_of(part))
    cuts.update(ord(character) + step for character in characters for step in (0, 1))
    kinds = pairwise(sorted(cuts))
    return writable(
        _ranges.union((low, end - 1) for low, end in kinds if may_follow(matcher, chr(low)))
    )


def _open_terminals(
    root: Expression, prefix: bytes, rules: Rules
) -> list[tuple[Expression, Rules, bytes]]:
    """Returns each terminal that may continue the prefix, its rules, and its text so far."""
    for depth in range(_RULES_NAMED, 0, -1):
        with suppress(GrammarError):
            return list(_Probed(root, rules, depth).open_after(prefix))
    return list(_Probed(root, (), 0).open_after(prefix))


class _Probed:
    """A copy of a grammar with an optional probe token before each terminal."""

    def __init__(self, root: Expression, rules: Rules, depth: int) -> None:
        self._terminals: list[tuple[Expression, Rules]] = []  # by probe
        self._compiled: dict[Expression, _kernel.Grammar] = {}
        probed = self._copy(root, rules, depth)
        self._language = byte_language(probed, len(self._terminals))

    def open_after(self, prefix: bytes) -> Iterator[tuple[Expression, Rules, bytes]]:
        matcher = matcher_after(self._language, prefix)
        lookback = max((_longest_start(terminal) for terminal, _ in self._terminals), default=0)
        tries = 0
        for length in range(min(lookback, len(prefix)) + 1):
            matcher.rollback(min(length, 1))
            begun = prefix[len(prefix) - length :]
            allowed = matcher.allowed_tokens()
            probes = allowed[bisect_right(allowed, END) :]
            for terminal, rules in (self._terminals[probe - END - 1] for probe in probes):
                if self._goes_on(terminal, begun):
                    yield terminal, rules, begun
            tries += len(probes)
            if tries > _TRIES:
                break

    def _goes_on(self, terminal: Expression, begun: bytes) -> bool:
        if isinstance(terminal, Characters | Tokens):
            return not begun
        if isinstance(terminal, Text):
            value = utf8(terminal.value[: len(begun) + 1])
            return len(value) > len(begun) and value.startswith(begun)
        if terminal not in self._compiled:
            self._compiled[terminal] = lower(terminal)[0]
        return self._compiled[terminal].viable_length(begun) == len(begun)

    def _copy(self, root: Expression, rules: Rules, depth: int) -> Expression:
        """Copies an expression with probes. Every copy is a `Rule`, so that cycles need no care."""
        copies: dict[tuple[Expression, Rules], Rule] = {}
        pending: list[tuple[Expression, Rules]] = []

        def copy(node: Expression, rules: Rules) -> Expression:
            if _is_named(node) and (node.name,) != rules[:1]:
                rules = (node.name, *rules)[:depth]
            if (node, rules) not in copies:
                copies[node, rules] = Rule("", NOTHING)
                pending.append((node, rules))
            return copies[node, rules]

        result = copy(root, rules)
        for node, rules in pending:  # the loop appends to this list
            if depth and len(pending) > _COPIES:
                raise GrammarError("too many copies")
            body: Expression
            if isinstance(node, Sequence | Choice):
                body = type(node)(tuple(copy(part, rules) for part in _with_list_joined(node)))
            elif isinstance(node, Repeat | Block | Document):
                body = replace(node, body=copy(node.body, rules))
            elif isinstance(node, Rule):
                body = copy(node.body, rules)
            elif isinstance(node, Unordered):
                body = copy(any_members(node), rules)
            elif isinstance(node, Indentation):
                body = node
            else:
                body = self._with_probe(node, rules)
            copies[node, rules].body = body
        return result

    def _with_probe(self, terminal: Expression, rules: Rules) -> Expression:
        self._terminals.append((terminal, rules))
        token = END + len(self._terminals)
        probe = Tokens((range(token, token + 1),), False, Source(""), 0)
        if isinstance(terminal, Tokens):
            return probe
        return Sequence((Choice((EMPTY, probe)), terminal))


def _is_named(node: Expression) -> TypeGuard[Rule]:
    return isinstance(node, Rule) and node.name not in ("", MAY_END)


def _with_list_joined(node: Sequence | Choice) -> tuple[Expression, ...]:
    """Returns a node's parts, with many literals joined into one, since many probes are slow."""
    texts = [part.value for part in node.parts if isinstance(part, Text)]
    if isinstance(node, Sequence) or len(texts) <= _LISTED:
        return node.parts
    return (Strings(tuple(texts)), *(part for part in node.parts if not isinstance(part, Text)))


def _longest_start(terminal: Expression) -> int:
    if isinstance(terminal, Characters | Tokens):
        return 0
    return min(len(utf8(terminal.value)), _LOOKBACK) if isinstance(terminal, Text) else _LOOKBACK
