"""The work meter, which counts the reading of a grammar against the limit `expansion`.

One unit of work takes at most about ten microseconds, lowering included, which is the time to make
one node, formula or shape. Work is charged where it must pass, and before it is done if it can be
long. A charge must depend on the grammar alone, never on what the process has cached.
"""

from collections.abc import Iterator
from concurrent.futures import CancelledError
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from math import inf
from threading import Event

from ._errors import GrammarError, about
from ._limits import limits, over_limit

# The weights, in units of work. These two are for work on each element of a value.
LOOP = 1 / 4  # one round of a loop in Python that makes no node
SCAN = 1 / 32  # one element or character that a built-in function copies, hashes or compares

# Patterns. The first two cover a pattern from its text to its compiled form.
PATTERN_CHARACTER = 1 / 3  # a plain character only joins a literal
PATTERN_OPERATOR = 1.5  # an operator makes a node at every stage
COPY = 1 / 16  # to copy or filter one part of a tree, or one thread of a lookaround
RANGE = 1 / 8  # to sort and merge one range of a class, or to fold the case of one character
CASE_FOLDING = 20  # to intersect a class with all the characters that have a case
PROPERTY_SCAN = 1500  # to try a Unicode property on every character
MATCH_CALL = 0.1  # one call of a compiled pattern
MATCH_STEP = 1 / 150  # one character of its text, for each partial match that is under way

# Schemas.
SUBSCHEMA = 4  # to read one schema object into a formula, apart from its lists and maps
WARNING = 4  # to word a message and keep it, apart from its characters
AUTOMATON = 4  # to start the automaton of one pattern, apart from its nodes and states
LONG_NUMERAL = 6  # Python prints such a value with an exponent, so we also write it out
DECIMAL_RANGE = 40  # the nodes for the fractions and exponents of any range
REMAINDER = 8  # a state of the automaton for `multipleOf`, which has up to ten transitions
TOOL = 50  # to compile JSON's syntax and the frame of a call, even for a tool with no arguments

# Structural tags.
TOKEN_SEARCH = 200  # to search a large vocabulary for the tokens that spell one name

# Packed grammars. With the default limits, a real one reaches `source_size` before `expansion`.
PACKED_NODE = 0.6  # to check and lower a node that is already made
PACKED_PAIR = 0.4  # the same for a range of characters or token ids, or a pair of tags


@dataclass(slots=True)
class _Allowance:
    """The work that one or more readers may do, and the event that cancels them."""

    cancelled: Event | None = None
    limit: float = field(default_factory=lambda: limits().expansion)
    spent: float = 0.0


_shared: ContextVar[_Allowance | None] = ContextVar("allowance", default=None)


class WorkMeter:
    """A counter of the work of reading one grammar, which enforces the limit `expansion`.

    A meter has the whole limit to itself, unless it is made inside `shared_allowance`.
    """

    def __init__(self, name: str) -> None:
        self.name = name
        self.spent = 0.0
        self._allowance = _shared.get() or _Allowance()

    def spend(self, work: float, fault: str = "is too large") -> None:
        allowance = self._allowance
        self.spent += work
        allowance.spent += work
        if allowance.cancelled and allowance.cancelled.is_set():
            raise CancelledError  # not a GrammarError, which readers catch and may cache
        if allowance.spent > allowance.limit:
            others = ", together with what was read before it" * (self.spent <= allowance.limit)
            raise self._error(fault, others)

    def _error(self, fault: str, others: str) -> GrammarError:
        return about(self.name, over_limit("expansion", f"{self.name} {fault}{others}"))


def unlimited_meter() -> WorkMeter:
    """Returns a meter for fixed work that a process does only once, such as reading a format.

    Such work is charged to no grammar, or the first grammar to need it would cost more than others.
    """
    with _drawing_on(_Allowance(limit=inf)):
        return WorkMeter("a built-in pattern")


def shared_allowance(cancelled: Event | None = None) -> AbstractContextManager[None]:
    """Makes all reading in the block count against one limit. An inner block joins the outer one.

    Once `cancelled` is set, from any thread, the readers raise `CancelledError`.
    """
    return _drawing_on(_shared.get() or _Allowance(cancelled))


def separate_allowance() -> AbstractContextManager[None]:
    """Gives the block a whole limit of its own. It is still cancelled with the block around it."""
    outer = _shared.get()
    return _drawing_on(_Allowance(outer.cancelled if outer else None))


@contextmanager
def _drawing_on(allowance: _Allowance) -> Iterator[None]:
    token = _shared.set(allowance)
    try:
        yield
    finally:
        _shared.reset(token)
