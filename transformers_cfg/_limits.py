"""Limits that keep a hostile grammar from exhausting the process. docs/limits.md explains each."""

from dataclasses import asdict, dataclass, replace

from . import _kernel
from ._errors import GrammarError


@dataclass(frozen=True, slots=True)
class Limits:
    source_size: int = 5_000_000  # characters of one grammar, pattern or schema
    nesting: int = 200  # levels of a pattern, a Lark grammar or a schema
    expansion: int = 200_000  # for reading one grammar, in alternatives and nodes
    step_work: int = 200_000_000  # for one mask, token or compilation, in trie nodes' time
    step_bytes: int = 2**29  # that one mask, token or compilation may allocate
    live_bytes: int = 2**30  # that the states of all grammars and matchers in use may hold
    cache_bytes: int = 256 * 2**20


_current = Limits()


def limits() -> Limits:
    return _current


def set_limits(
    *,
    source_size: int | None = None,
    nesting: int | None = None,
    expansion: int | None = None,
    step_work: int | None = None,
    step_bytes: int | None = None,
    live_bytes: int | None = None,
    cache_bytes: int | None = None,
) -> dict[str, int]:
    """Changes the given limits for the whole process, and returns all of them as they were before.

    Reading a grammar is bounded by `source_size` (characters), `nesting` (levels) and `expansion`
    (work). One mask, token or compilation is bounded by `step_work` and `step_bytes`. `live_bytes`
    bounds the memory of all grammars and matchers in use, and `cache_bytes` that of the caches.
    A value that is not a whole number from 0 up raises a `ValueError`.

    >>> before = set_limits(expansion=1_000_000)
    >>> set_limits(**before)["expansion"]
    1000000
    """
    changes = {name: value for name, value in locals().items() if value is not None}
    global _current
    before = asdict(_current)
    for name, value in changes.items():
        if not isinstance(value, int) or not 0 <= value < 2**63:
            raise ValueError(f"the limit {name} must be a whole number from 0 up, not {value!r}")
    _current = replace(_current, **changes)
    _kernel.set_limits(
        _current.cache_bytes, _current.step_work, _current.step_bytes, _current.live_bytes
    )
    return before


def over_limit(name: str, what: str) -> GrammarError:
    """The error for a limit. `what` gives the place and the fault, as in "#/items: too deep"."""
    return GrammarError(
        f"{what} (the limit {name} is {getattr(_current, name):,}). Simplify the grammar, or raise "
        f"the limit with transformers_cfg.set_limits({name}=...)"
    )


set_limits()  # the kernel starts with none
