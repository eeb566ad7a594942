"""Unicode properties, as in `\\p{L}`, for the patterns of Python and of ECMA-262."""

import re

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._work_meter import WorkMeter

from . import unicode
from .costs import charge_class

# What follows the backslash in \p{L} and \pL, and in their negations \P{L} and \p{^L}.
PROPERTY = r"[pP](?:\{\^?[\w=:& -]*\}|[CLMNPSZ])"
_GENERAL_CATEGORY = re.compile(r"[CLMNPSZ][a-z]?")


class Properties:
    """The Unicode properties of one grammar, which pays for each even if the process has it."""

    def __init__(self, meter: WorkMeter) -> None:
        self._meter = meter
        self._seen: set[str] = set()

    def read(self, escape: str) -> _ranges.Ranges | None:
        """Returns the characters for a match of `PROPERTY`, or None if there is no such name."""
        name = escape[1:].strip("{^}")
        if (ranges := unicode.with_property(name)) is None:
            return None
        # General categories, such as L and Lu, are exempt: they are common, and there are few.
        is_exempt = name in self._seen or _GENERAL_CATEGORY.fullmatch(name)
        charge_class(self._meter, len(ranges), scans=not is_exempt)
        self._seen.add(name)
        return _ranges.complement(ranges) if (escape[0] == "P") != ("^" in escape) else ranges


def unknown_property(escape: str) -> str:
    return f"there is no Unicode property {escape[1:].strip('{^}')!r:.60}"
