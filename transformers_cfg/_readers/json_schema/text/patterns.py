"""Regular conditions on the decoded text of a string."""

from __future__ import annotations

from functools import cache, lru_cache

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import Characters, Expression, Repeat, Text, parts_of, walk
from transformers_cfg._limits import Limits, limits
from transformers_cfg._threads import cached_property
from transformers_cfg._work_meter import WorkMeter, unlimited_meter

from ...regex import read_ecma_search
from .escapes import spell
from .lengths import Lengths, lengths_in

_MAX_CACHED = 1000  # characters of a pattern that is kept for later schemas


class Pattern:
    """A `pattern`, or a `format`, which each validator is free to assert, loosen or ignore."""

    def __init__(self, source: str | Expression, meter: WorkMeter, is_format: bool = False) -> None:
        self.expression = read_ecma_search(source, meter) if isinstance(source, str) else source
        self.is_format = is_format

    def reading(self, strict: bool) -> Pattern:
        """Returns the pattern as the strictest validator reads it, or else as the loosest does."""
        return _any_text() if self.is_format and not strict else self

    @cached_property
    def size(self) -> int:
        """The number of nodes, bytes and ranges in the pattern, as a measure of work."""
        nodes = list(walk(self.expression))
        classes = {node.ranges for node in nodes if type(node) is Characters}
        letters = sum(len(utf8(node.value)) for node in nodes if type(node) is Text)
        return len(nodes) + letters + sum(20 + 2 * len(ranges) for ranges in classes)

    @cached_property
    def width(self) -> int:
        """An estimate of how many partial matches can be under way at once."""
        nodes = list(walk(self.expression))
        counts = sum(node.max or node.min for node in nodes if type(node) is Repeat)
        return counts + max(len(n.value if type(n) is Text else parts_of(n)) for n in nodes) + 1

    @cached_property
    def lengths(self) -> dict[Expression, Lengths]:
        return lengths_in(self.expression)

    @cached_property
    def spelled(self) -> Expression:
        return spell(self.expression)

    @cached_property
    def _compiled(self) -> _kernel.Grammar:
        return lower(self.expression)[0]

    def matches(self, text: str) -> bool:
        return self._compiled.accepts(utf8(text))

    def may_begin_with(self, text: str) -> bool:
        data = utf8(text)
        return self._compiled.viable_length(data) == len(data)


@cache
def _any_text() -> Pattern:
    return Pattern("", unlimited_meter())


def read_pattern(source: str) -> tuple[Pattern | str, float]:
    """Returns the pattern or its error message, and the work of reading it, even if cached."""
    return (_read_cached if len(source) <= _MAX_CACHED else _read)(source, limits())


def _read(source: str, _: Limits) -> tuple[Pattern | str, float]:
    """Reads a pattern. The limits are part of the cache key, since an error can depend on them."""
    meter = WorkMeter("the pattern")
    try:
        pattern = Pattern(source, meter)
    except GrammarError as error:
        return str(error), meter.spent
    return pattern, max(meter.spent, pattern.size)


_read_cached = lru_cache(maxsize=256)(_read)
