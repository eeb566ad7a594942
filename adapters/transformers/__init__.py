"""The adapter for transformers. Its public names are exported by `transformers_cfg` itself."""

from ._engine import _Engine

__all__ = ["_Engine"]
