"""Access to the variables of a host's frames, for what it knows but passes to none of its hooks."""

import sys
from collections.abc import Iterator
from typing import Any


def caller_variables(modules: str | tuple[str, ...], function: str = "") -> Iterator[Any]:
    """The local variables of each caller in a module with such a prefix, the innermost first."""
    frame = sys._getframe().f_back
    while frame:
        is_in_module = frame.f_globals.get("__name__", "").startswith(modules)
        if is_in_module and function in ("", frame.f_code.co_name):
            yield frame.f_locals
        frame = frame.f_back
