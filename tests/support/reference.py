"""The contract in plain Python: an Earley recognizer, which shares nothing with the kernel.

A grammar is a dict from rule names to lists of alternatives. An alternative is a tuple of rule
names, `Chars` and `Token`s. The start rule is "root".
"""

import codecs
from bisect import bisect_left, bisect_right
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache

SCALARS = [*range(0xD800), *range(0xE000, 0x110000)]


@dataclass(frozen=True)
class Chars:
    ranges: tuple

    def meets(self, low, high):
        return any(max(low, a) <= min(high, b) for a, b in self.ranges)


@dataclass(frozen=True)
class Token:
    ids: frozenset
    negated: bool = False


@cache
def completions(partial):
    """The first and last character whose UTF-8 starts with these bytes, or None."""

    def key(code):
        return chr(code).encode()[: len(partial)]

    begin, end = bisect_left(SCALARS, partial, key=key), bisect_right(SCALARS, partial, key=key)
    return (SCALARS[begin], SCALARS[end - 1]) if begin < end else None


@dataclass(eq=False, repr=False)
class Column:
    """Items are (rule, symbols still to read, the column where the rule began)."""

    items: set = field(default_factory=set)
    waiting: dict = field(default_factory=lambda: defaultdict(list))  # items, by what they expect

    def add(self, item):
        self.items.add(item)
        if symbols := item[1]:
            self.waiting[symbols[0] if isinstance(symbols[0], str) else type(symbols[0])].append(
                item
            )


class Reference:
    """Token references are right only for vocabularies of whole characters."""

    def __init__(self, rules, token_bytes, eos):
        self.token_bytes, self.eos = token_bytes, eos
        symbols = {s for options in rules.values() for option in options for s in option}
        self.hidden = {token for s in symbols if isinstance(s, Token) for token in s.ids}
        self.rules = self._productive(rules)
        self.has_sentences = "root" in self.rules
        self._close = cache(self._close)  # most tokens lead to the same few columns
        self.column = self._close(frozenset([("", ("root",), None)]))
        self.partial = b""
        self.ended = False

    @property
    def is_complete(self):
        return not self.partial and ("", (), None) in self.column.items

    def allowed_tokens(self):
        return [token for token in range(len(self.token_bytes)) if self._after(token)]

    def advance(self, token):
        self.column, self.partial = self._after(token)
        self.ended |= token == self.eos

    def _after(self, token):
        if token == self.eos:
            return (self.column, b"") if self.is_complete else None
        if self.ended:
            return None
        scanned = [
            (rule, rest[1:], origin)
            for rule, rest, origin in self.column.waiting[Token]
            if self._matches(rest[0], token)
        ]
        as_text = None
        if self.token_bytes[token] and token not in self.hidden:
            as_text = self._read(self.partial + self.token_bytes[token])
        if not scanned:
            return as_text
        column = self._close(frozenset(scanned).union(as_text[0].items if as_text else ()))
        return column, b""

    def _matches(self, symbol, token):
        if token == self.eos or self.token_bytes[token] == b"":
            return False
        if symbol.negated:
            return token not in symbol.ids and self.token_bytes[token] is not None
        return token in symbol.ids

    def _read(self, data):
        try:
            text, length = codecs.utf_8_decode(data)
        except UnicodeDecodeError:
            return None
        column, partial = self.column, data[length:]
        for code in map(ord, text):
            items = [item for item in column.waiting[Chars] if item[1][0].meets(code, code)]
            if not items:
                return None
            column = self._close(frozenset((rule, rest[1:], at) for rule, rest, at in items))
        if partial:
            span = completions(partial)
            if not span or not any(rest[0].meets(*span) for _, rest, _ in column.waiting[Chars]):
                return None
        return column, partial

    def _close(self, seeds):
        column, todo, empty_here = Column(), list(seeds), set()
        while todo:
            rule, rest, origin = item = todo.pop()
            if item in column.items:
                continue
            column.add(item)
            if rest and isinstance(rest[0], str):
                todo += [(rest[0], option, column) for option in self.rules.get(rest[0], [])]
                if rest[0] in empty_here:
                    todo.append((rule, rest[1:], origin))
            elif not rest and origin:
                if origin is column:
                    empty_here.add(rule)
                todo += [(r, s[1:], o) for r, s, o in origin.waiting[rule]]
        return column

    def _productive(self, rules):
        """Without the alternatives that can never finish."""

        def can_finish(symbol):
            if isinstance(symbol, Chars):
                return symbol.meets(0, 0xD7FF) or symbol.meets(0xE000, 0x10FFFF)
            if isinstance(symbol, Token):
                return any(self._matches(symbol, t) for t in range(len(self.token_bytes)))
            return symbol in kept

        kept = {}
        while True:
            alive = {
                r: [o for o in options if all(map(can_finish, o))] for r, options in rules.items()
            }
            alive = {rule: options for rule, options in alive.items() if options}
            if alive == kept:
                return kept
            kept = alive
