"""A lock and a cached property that a forked child can use, whatever other threads were doing."""

import os
import sys
from threading import Lock
from typing import TYPE_CHECKING

__all__ = ["PerProcess", "cached_property"]


class PerProcess:
    """The holder of a module's lock. A forked child gets a new one, since the old may be locked."""

    def __init__(self) -> None:
        self._renew()
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._renew)

    def _renew(self) -> None:
        self.lock = Lock()


if TYPE_CHECKING or sys.version_info >= (3, 12):
    from functools import cached_property  # noqa: TID251
else:

    class cached_property:
        """Like that of `functools`, which before Python 3.12 has one lock for all instances.

        With that lock, a slow grammar delays the others, and a child can inherit it locked.
        """

        def __init__(self, compute):
            self._compute, self.__doc__ = compute, compute.__doc__

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self._compute.__name__, self._compute(instance))
