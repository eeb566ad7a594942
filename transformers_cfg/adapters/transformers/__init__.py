"""The adapter for transformers. Its public names are exported by `transformers_cfg` itself."""

from ._backend import _Backend

__all__ = ["_Backend"]
