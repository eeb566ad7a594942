"""A vocabulary for the tests of structural tags, and a generator of random ones."""

import re

from helpers import masks_accept
from structural_tag_cases import const, of, tag, token, triggered

from transformers_cfg import Matcher, Vocabulary


class Spelling:
    """A vocabulary of all bytes, some longer `words`, these `special` tokens, and an end token."""

    def __init__(self, special=(), words=(), ends=()):
        texts = [bytes([byte]) for byte in range(256)] + [word.encode() for word in words]
        self.ids = {name: len(texts) + n for n, name in enumerate([*special, "<end>"])}
        self.spellings = [*texts, *(name.encode() for name in self.ids)]
        self.ends = [self.ids[name] for name in ("<end>", *ends)]
        self.vocabulary = Vocabulary(
            [*texts, *[None] * len(self.ids)], self.ends, special_tokens=self.ids
        )

    def encode(self, text):
        """Bytes, with a special token in place of each name."""
        names = sorted(self.ids, key=len, reverse=True)
        parts = re.split(f"({'|'.join(map(re.escape, names))})", text)
        return [t for part in parts for t in ([self.ids[part]] if part in names else part.encode())]

    def decode(self, tokens):
        return b"".join(self.spellings[each] for each in tokens).decode()

    def accepts(self, grammar, text):
        """The verdict of the masks, with a special token in place of each name."""
        return masks_accept(grammar, self.vocabulary, self.encode(text))

    def can_write(self, grammar, text):
        """Whether the text is a sentence if each name is either its special token or spelled."""
        matchers = [Matcher(grammar, self.vocabulary)]
        for each in self.encode(text):
            ways = {(each,), tuple(self.spellings[each])}
            forks = [(matcher.fork(), way) for matcher in matchers for way in ways]
            matchers = [fork for fork, way in forks if all(map(fork.advance, way))]
        return any(matcher.is_complete for matcher in matchers)

    def walk(self, grammar, rng, budget):
        """The tokens of a random sentence within a budget. A dead end fails the test."""
        matcher, tokens = Matcher(grammar, self.vocabulary, max_new_tokens=budget), []
        while True:
            allowed = matcher.allowed_tokens()
            long = [each for each in allowed if each > 255]
            ascii = [each for each in allowed if 32 < each < 127]
            chosen = rng.choice((long if rng.random() < 0.3 else ascii) or allowed)
            assert matcher.advance(chosen)
            if chosen in self.ends:
                return tokens
            tokens.append(chosen)
            assert len(tokens) <= budget


class RandomFormats:
    """Formats over the letters a, b and c. Given `tokens`, they use those in place of free text.

    Triggers, ends and excludes have one length, since XGrammar misses one that is inside another.
    """

    def __init__(self, rng, tokens=()):
        self.rng, self.tokens, self._length = rng, list(tokens), rng.choice([1, 2, 2, 3])
        self._idle = []

    def format(self, depth=3):
        rng = self.rng
        if depth == 0 or rng.random() < 0.15:
            return self._leaf()
        inner = lambda: self.format(depth - 1)  # noqa: E731
        flags = {"at_least_one": rng.random() < 0.3, "stop_after_first": rng.random() < 0.3}
        match rng.randrange(8):
            case 0:
                return of(rng.choice(["sequence", "or"]), elements=[inner(), inner()])
            case 1:
                return of(rng.choice(["optional", "star", "plus"]), content=inner())
            case 2 if not self.tokens:  # XGrammar fails to resolve tokens under a repeat
                least = rng.randrange(3)
                return of("repeat", min=least, max=rng.choice([-1, least, 3]), content=inner())
            case 3:
                return self._tag(self._marker(), inner())
            case 4:
                tags = [self._tag(self._marker(), inner()) for _ in range(rng.randint(1, 2))]
                return of("tags_with_separator", tags=tags, separator=self._word(), **flags)
            case 5 | 6:
                return self._triggered(inner, flags)
        triggers, excluded = self._triggers()
        rules = [[trigger, inner()] for trigger in triggers]
        kind = "token_dispatch" if self.tokens else "dispatch"
        return of(kind, rules=rules, loop=rng.random() < 0.6, **excluded)

    def _leaf(self):
        rng = self.rng
        if rng.random() < 0.35:
            return rng.choice([const(self._word()), of("regex", pattern="a*[bc]")])
        if self.tokens:
            # XGrammar gives equal formats the same end token, so an idle token makes each differ.
            self._idle.append(max(self.tokens) + 1)
            excluded = rng.sample(self.tokens, rng.randrange(3)) + self._idle
            kinds = [of(kind, exclude_tokens=excluded) for kind in ("exclude_token", "any_tokens")]
            return rng.choice([token(rng.choice(self.tokens)), *kinds])
        return of("any_text", excludes=[self._string() for _ in range(rng.randrange(3))])

    def _triggered(self, inner, flags):
        triggers, excluded = self._triggers()
        if self.tokens:
            tags = [self._tag(token(trigger), inner()) for trigger in triggers]
            return of(
                "token_triggered_tags", trigger_tokens=triggers, tags=tags, **excluded, **flags
            )
        tags = [self._tag(trigger + self._word(), inner()) for trigger in triggers]
        return triggered(triggers, *tags, **excluded, **flags)

    def _triggers(self):
        """One or two triggers that begin differently, and the field of what is excluded."""
        rng = self.rng
        *firsts, other = rng.sample(self.tokens or "abc", rng.randint(2, 3))
        if self.tokens:
            return firsts, {"exclude_tokens": [other] * rng.randrange(2)}
        excludes = [self._string(other)] * rng.randrange(2)
        return list(map(self._string, firsts)), {"excludes": excludes}

    def _tag(self, begin, content):
        several = [self._string(), self._string()]
        return tag(begin, content, several if self.rng.random() < 0.2 else self._marker())

    def _marker(self):
        is_token = self.tokens and self.rng.random() < 0.7
        return token(self.rng.choice(self.tokens)) if is_token else self._string()

    def _string(self, start=""):
        return start + "".join(self.rng.choices("abc", k=self._length - len(start)))

    def _word(self):
        return "".join(self.rng.choices("abc", k=self.rng.randrange(3)))
