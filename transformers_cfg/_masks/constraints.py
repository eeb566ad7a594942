"""The user's own constraints on tokens, and their unions and intersections."""

from __future__ import annotations

import copy
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, Protocol, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from .bitmasks import Bitmask, contains, pack, unpack, word_count
from .matcher import Matcher, vocabulary_of


@runtime_checkable
class TokenConstraint(Protocol):
    """A user's own rule, which follows one sequence and says which tokens may come next.

    A `Matcher` is one. It may also have `fork()`, which returns an independent copy. Without that,
    it is deep-copied when a beam splits. Allowing no token raises a `ValueError` in generation.

    >>> class OneDigit:
    ...     done = False
    ...     def allowed_tokens(self):
    ...         return [tokenizer.eos_token_id] if self.done else tokenizer.encode("7")
    ...     def advance(self, token_id):
    ...         self.done = True
    >>> generate(model, "A digit:", OneDigit)[0].text
    '7'
    """

    def allowed_tokens(self) -> Any:
        """Token ids, a boolean array with an entry for each id, or None for any token."""

    def advance(self, token_id: int) -> object:
        """Reads the next token, which is always one that it allowed. The result is ignored."""


def any_of(*parts: TokenConstraint) -> Combination:
    """The union of the constraints `parts`. One drops out at a token that it does not allow.

    The result advances its parts, so give it objects that nothing else uses. With no parts, it
    raises a `ValueError`.

    >>> vocabulary = Vocabulary([None, b"a", b"b"], 0)
    >>> a, b = (Matcher(Grammar.from_regex(letter), vocabulary) for letter in "ab")
    >>> any_of(a, b).advance(2)
    True
    """
    return _combine(parts, _Operator(is_union=True, arity=len(parts)))


def all_of(*parts: TokenConstraint) -> Combination:
    """The intersection of the constraints `parts`: a token is allowed when every part allows it.

    The result advances its parts, so give it objects that nothing else uses. With no parts, it
    raises a `ValueError`.

    >>> vocabulary = Vocabulary([None, b"a", b"b"], 0)
    >>> wide, narrow = (Matcher(Grammar.from_regex(p), vocabulary) for p in ("[ab]", "a"))
    >>> all_of(wide, narrow).advance(2)
    False
    """
    return _combine(parts, _Operator(is_union=False, arity=len(parts)))


class ConstraintState:
    """A wrapper that gives any `TokenConstraint` the `advance` and `fork` of a `Matcher`.

    The constraint is asked once at each position, and never sees a token that it did not allow.
    """

    __slots__ = ("_asked", "_mask", "constraint")

    def __init__(self, constraint: TokenConstraint) -> None:
        if isinstance(constraint, type):
            raise TypeError(f"expected an object, not its class; write {constraint.__name__}()")
        if not isinstance(constraint, TokenConstraint):
            raise TypeError(
                "expected an object with allowed_tokens() and advance(token_id), such as "
                f"Matcher(grammar, vocabulary), not {type(constraint).__name__}"
            )
        # A fork costs nothing, and lets one matcher start any number of sequences.
        self.constraint = constraint.fork() if type(constraint) is Matcher else constraint
        self._asked = False
        self._mask: Bitmask | None = None

    def mask(self) -> Bitmask | None:
        """The next mask, or None for every token. Forks share it, so it must not be changed."""
        if not self._asked:
            self._mask, self._asked = _ask(self.constraint), True
        return self._mask

    def allows(self, token_id: int) -> bool:
        mask = self.mask()
        return mask is None or contains(mask, token_id)

    def known_ends(self) -> tuple[int, ...]:
        """The end tokens of the matchers in it."""
        parts = self.constraint._formula if isinstance(self.constraint, Combination) else [self]
        leaves = (part.constraint for part in parts if isinstance(part, ConstraintState))
        matchers = (leaf for leaf in leaves if isinstance(leaf, Matcher))
        return tuple({end for matcher in matchers for end in vocabulary_of(matcher).eos_token_ids})

    def advance(self, token_id: int) -> bool:
        """Reads a token. If it is not allowed, returns False and changes nothing."""
        if not self.allows(token_id):
            return False
        self.constraint.advance(token_id)
        self._asked = False
        return True

    def fork(self) -> ConstraintState:
        fork = getattr(self.constraint, "fork", None)
        twin = object.__new__(ConstraintState)
        twin.constraint = fork() if fork else _deep_copy(self.constraint)
        twin._asked, twin._mask = self._asked, self._mask
        return twin


class _Operator(NamedTuple):
    is_union: bool
    arity: int


class Combination:
    """What `any_of` and `all_of` return.

    Nested ones become one formula in postfix order, so that no depth needs recursion.
    """

    def __init__(self, formula: list[ConstraintState | _Operator]) -> None:
        self._formula = formula

    def allowed_tokens(self) -> NDArray[np.bool_] | None:
        """A boolean array, beyond whose end no token is allowed; or None for any token."""
        mask = self._mask()
        return None if mask is None else unpack(mask)

    def advance(self, token_id: int) -> bool:
        """Reads a token. If it is not allowed, returns False and changes nothing."""
        token_id = operator.index(token_id)
        survivors = self._survivors(token_id)
        if not survivors:
            return False
        self._formula = survivors
        for item in survivors:
            if isinstance(item, ConstraintState):
                item.advance(token_id)
        return True

    def fork(self) -> Combination:
        """An independent copy."""
        return Combination([i if isinstance(i, _Operator) else i.fork() for i in self._formula])

    def __deepcopy__(self, memo: object) -> Combination:
        return self.fork()

    def _mask(self) -> Bitmask | None:
        stack: list[Bitmask | None] = []
        for item in self._formula:
            if isinstance(item, _Operator):
                merge = _unite if item.is_union else _intersect
                stack[-item.arity :] = [merge(stack[-item.arity :])]
            else:
                stack.append(item.mask())
        return stack[0]

    def _survivors(self, token: int) -> list[ConstraintState | _Operator]:
        """The formula without the parts that refuse the token."""
        kept: list[ConstraintState | _Operator] = []
        sizes: list[int] = []  # how much of `kept` each operand on the stack has; 0 if it left
        for item in self._formula:
            if isinstance(item, ConstraintState):
                sizes.append(int(item.allows(token)))
                kept.extend([item] * sizes[-1])
                continue
            operands = [size for size in sizes[-item.arity :] if size]
            if len(operands) >= (1 if item.is_union else item.arity):
                kept.append(item._replace(arity=len(operands)))
                sizes[-item.arity :] = [sum(operands) + 1]
            else:
                del kept[len(kept) - sum(operands) :]
                sizes[-item.arity :] = [0]
        return kept


ConstraintFactory = Callable[[], TokenConstraint]


def _combine(parts: Iterable[TokenConstraint], top: _Operator) -> Combination:
    if not top.arity:
        raise ValueError("give at least one constraint to combine")
    formula: list[ConstraintState | _Operator] = []
    seen: set[int] = set()
    for part in parts:
        for item in part._formula if isinstance(part, Combination) else [ConstraintState(part)]:
            if isinstance(item, _Operator):
                formula.append(item)
            else:
                # An object that stands in two places would read each token twice.
                formula.append(item.fork() if id(item.constraint) in seen else item)
                seen.add(id(item.constraint))
    return Combination([*formula, top])


def _ask(constraint: TokenConstraint) -> Bitmask | None:
    if type(constraint) is Combination:
        return constraint._mask()
    if type(constraint) is Matcher:  # a subclass may have its own `allowed_tokens`
        mask = np.empty(word_count(len(vocabulary_of(constraint))), np.int32)
        constraint.fill_bitmask(mask)
        return mask
    allowed = constraint.allowed_tokens()
    return None if allowed is None else pack(allowed)


def _deep_copy(constraint: TokenConstraint) -> TokenConstraint:
    try:
        return copy.deepcopy(constraint)
    except TypeError as error:
        raise TypeError(
            f"cannot copy a {type(constraint).__name__} ({error}); give it a fork() method"
        ) from error


def _unite(operands: Sequence[Bitmask | None]) -> Bitmask | None:
    masks = [mask for mask in operands if mask is not None]
    if len(masks) < len(operands):
        return None
    union = np.zeros(max(map(len, masks)), np.int32)
    for mask in masks:
        union[: len(mask)] |= mask
    return union


def _intersect(operands: Sequence[Bitmask | None]) -> Bitmask | None:
    masks = [mask for mask in operands if mask is not None]
    if not masks:
        return None
    common = min(masks, key=len).copy()
    for mask in masks:
        common &= mask[: len(common)]
    return common
