"""The literals and tokens of a tag.

XGrammar lets a special token match its name, so tags write such tokens as text. Here a special
token never matches text, so each name in a literal becomes a token reference.
"""

import re
from collections.abc import Iterator

from transformers_cfg._errors import Source, did_you_mean
from transformers_cfg._expression.nodes import Expression, Text, Tokens, may_end, sequence
from transformers_cfg._tokens.text import tokens_named
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of
from transformers_cfg._work_meter import SCAN, TOKEN_SEARCH, WorkMeter

from .fields import Field

NAME = "<structural tag>"  # for messages


class Markers:
    """The maker of a tag's literals and token references. Without a vocabulary, text stays text."""

    def __init__(self, vocabulary: Vocabulary | None, meter: WorkMeter) -> None:
        self._vocabulary, self._meter = vocabulary, meter
        self._special = {} if vocabulary is None else table_of(vocabulary).special_tokens
        self._lengths = sorted(set(map(len, self._special)) - {0}, reverse=True)
        initials = "".join({name[:1] for name in self._special})
        self._initial = re.compile(f"[{re.escape(initials)}]" if initials else "(?!)")
        self._ids: dict[str, list[int]] = {}

    def find(self, text: str) -> Iterator[tuple[int, str]]:
        """Yields the offset and the name of each special token in a text, leftmost and longest."""
        offset = 0
        while self._lengths and (found := self._initial.search(text, offset)):
            self._meter.spend(len(self._lengths) * SCAN)
            start = found.start()
            candidates = (text[start : start + length] for length in self._lengths)
            if name := next(filter(self._special.__contains__, candidates), ""):
                yield start, name
            offset = start + (len(name) or 1)

    def literal(self, field: Field, start: int = 0) -> Expression:
        """Returns the string in a field, from `start` on."""
        text, done = field.text(may_be_empty=True)[start:], 0
        parts: list[Expression] = []
        for offset, name in self.find(text):
            self._meter.spend(2)
            parts += [Text(text[done:offset])] if offset > done else []
            parts.append(may_end(_reference([name])))
            done = offset + len(name)
        return sequence(*parts, Text(text[done:])) if done < len(text) else sequence(*parts)

    def token(self, field: Field) -> Expression:
        """Returns the token whose id or name is in a field."""
        self.keys(field)  # which checks it
        return may_end(_reference([field.value]))

    def any_token_except(self, fields: list[Field]) -> Tokens:
        keys = {key: field for field in fields for key in self.keys(field)}
        names = [key for key in keys if isinstance(key, str)]
        if names and len(keys) > 1:
            message = "a name among several tokens needs the vocabulary; pass tokenizer=, or an id"
            raise keys[names[0]].error(message)
        return _reference(sorted(keys), negated=True)

    def keys(self, field: Field) -> frozenset[int | str]:
        """Returns the ids that a field's id or name stands for. Without a vocabulary, the name."""
        self._meter.spend(1)
        vocabulary = self._vocabulary
        if not isinstance(field.value, str):
            field.expect(type(field.value) is int, "the id or the name of a token")
            token = field.count()
            if vocabulary is not None and token >= len(vocabulary):
                raise field.error(f"this vocabulary has only {len(vocabulary):,} tokens")
            return frozenset([token])
        name = field.text()
        if vocabulary is None:
            return frozenset([name])
        if name not in self._ids:
            self._meter.spend(0 if name in self._special else TOKEN_SEARCH)
            self._ids[name] = tokens_named(vocabulary, name)
        if not self._ids[name]:
            hint = did_you_mean(name, self._special) or "; write it as text"
            raise field.error(f"{name!r:.60} is not one token of this vocabulary{hint}")
        return frozenset(self._ids[name])


def _reference(keys: list[int | str], negated: bool = False) -> Tokens:
    """Returns the reference to one name, or to any number of ids."""
    ids = tuple(range(key, key + 1) for key in keys if isinstance(key, int))
    which = keys[0] if keys and isinstance(keys[0], str) else ids
    return Tokens(which, negated, Source(", ".join(map(str, keys)), NAME), 0)
