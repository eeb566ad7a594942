"""`Matcher`: where one sequence of tokens stands in a grammar."""

from __future__ import annotations

import copy
import operator
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Any

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._tokens.vocabulary import Vocabulary

from .language import bind

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


class BudgetTooSmall(GrammarError):
    """The error for a `max_new_tokens` in which no sentence fits."""


class Matcher:
    """The position of one sequence of tokens in a `grammar`, for the tokens of a `vocabulary`.

    A token is allowed if and only if the text can still become a sentence after it. An end token
    is allowed when the text is a sentence, and after it only end tokens are. With `max_new_tokens`,
    a token is allowed only if a whole sentence still fits in that many tokens, an end token aside.

    It raises a `GrammarError` if the vocabulary can spell no sentence, or none that fits.

    >>> vocabulary = Vocabulary([None, b"a", b"b", b"ab"], eos_token_ids=0)
    >>> matcher = Matcher(Grammar.from_regex("ab"), vocabulary)
    >>> matcher.allowed_tokens()
    [1, 3]
    >>> matcher.advance(1), matcher.forced_text(), matcher.is_complete
    (True, b'b', False)
    """

    __slots__ = ("__weakref__", "_state", "_vocabulary")

    def __init__(
        self, grammar: Grammar, vocabulary: Vocabulary, *, max_new_tokens: int | None = None
    ) -> None:
        if not isinstance(grammar, Grammar):
            raise TypeError("expected a Grammar; make one with Grammar.from_gbnf(text)")
        if not isinstance(vocabulary, Vocabulary):
            raise TypeError("expected a Vocabulary; make one with Vocabulary.from_tokenizer")
        self._vocabulary = vocabulary
        definition = definition_of(grammar)
        language = bind(definition, vocabulary)
        budget = _kernel.UNBOUNDED
        if max_new_tokens is not None:
            budget = min(operator.index(max_new_tokens), budget)
            if budget < 0:
                raise ValueError(f"max_new_tokens must be 0 or more, not {budget}")
            if needed := language.budget_needed(budget):
                raise BudgetTooSmall(
                    f"{definition.name}: no sentence was found that fits in {budget} tokens; "
                    f"raise max_new_tokens to at least {needed}"
                )
        self._state = _kernel.Matcher(language, budget)

    def fill_bitmask(self, out: NDArray[np.int32]) -> None:
        """Overwrites a 1-D int32 array: token `t` is allowed if bit `t % 32` of `out[t // 32]` is.

        It needs `(len(vocabulary) + 31) // 32` words; any further ones are cleared.
        """
        self._state.fill_bitmask(out)

    def allowed_tokens(self) -> list[int]:
        """The ids that may come next, ascending."""
        return self._state.allowed_tokens()

    def advance(self, token_id: int) -> bool:
        """Reads a token. If it is not allowed, returns False and changes nothing."""
        return self._state.advance(token_id)

    @property
    def is_complete(self) -> bool:
        """Whether the text so far is a whole sentence."""
        return self._state.is_complete

    def forced_text(self) -> bytes:
        """The bytes that must come next, up to 4,096 of them. They may stop inside a character."""
        return self._state.forced_text(4096)

    def fork(self) -> Matcher:
        """An independent copy, in constant time.

        The attributes of a subclass are deep-copied. One that holds a tokenizer or a lock should
        override this method: they are then shared, and the override copies what it needs to.
        """
        twin = object.__new__(type(self))
        twin._vocabulary = self._vocabulary
        twin._state = self._state.fork()
        if type(self) is not Matcher:
            attributes = _attributes_of_subclass(self)
            if type(self).fork is Matcher.fork:
                attributes = copy.deepcopy(attributes, {id(self): twin})
            for name, value in attributes.items():
                object.__setattr__(twin, name, value)
        return twin

    def rollback(self, count: int) -> None:
        """Forgets the last `count` tokens. More than it has read raises a `ValueError`."""
        self._state.rollback(count)

    def __copy__(self) -> Matcher:
        return self.fork()

    def __deepcopy__(self, memo: object) -> Matcher:
        return self.fork()


def matcher_with_reserve(
    grammar: Grammar, vocabulary: Vocabulary, max_new_tokens: int | None
) -> Matcher:
    """A matcher for generating, whose token budget keeps room for the required values to come.

    It may refuse a text that would just have fitted, which a plain `Matcher` never does.
    """
    matcher = Matcher(grammar, vocabulary, max_new_tokens=max_new_tokens)
    matcher._state.enable_reserve()
    return matcher


def vocabulary_of(matcher: Matcher) -> Vocabulary:
    return matcher._vocabulary


def states_of(matchers: list[Matcher]) -> tuple[_kernel.Matcher, ...]:
    return tuple([matcher._state for matcher in matchers])


def fill_within_budget(matcher: Matcher, out: NDArray[np.int32]) -> bool:
    """Like `fill_bitmask`, and returns whether the token budget has narrowed the mask."""
    return matcher._state.fill_bitmask(out)


def without_budget(matcher: Matcher) -> Matcher:
    """A copy that allows all that the grammar does."""
    twin = matcher.fork()
    twin._state.disable_budget()
    return twin


def narrowed_lengths(matcher: Matcher) -> list[int]:
    """The lengths so far at which the token budget narrowed the mask. It computes each again."""
    return matcher._state.narrowed_lengths()


def is_complete_with(matcher: Matcher, text: bytes) -> bool:
    """Whether the text would be a whole sentence if these bytes followed it."""
    return matcher._state.is_complete_with(text)


def alternatives(matcher: Matcher, wanted: bytes, most: int) -> list[tuple[bytes, bool]]:
    """The texts of the choice that comes next, if at most `most`, and whether each ends the text.

    They have the optional blanks with which `wanted` begins. A token budget may rule some out.
    """
    return matcher._state.alternatives(wanted, most)


def _attributes_of_subclass(matcher: Matcher) -> dict[str, Any]:
    classes = [cls for cls in type(matcher).__mro__ if cls is not Matcher]
    slots = [
        n for cls in classes for n, v in vars(cls).items() if isinstance(v, MemberDescriptorType)
    ]
    in_slots = {name: getattr(matcher, name) for name in slots if hasattr(matcher, name)}
    return {**getattr(matcher, "__dict__", {}), **in_slots}
