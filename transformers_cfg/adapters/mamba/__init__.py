"""The adapter for mamba-ssm."""

from ._backend import _Backend as _Backend
from ._constrain import Constrained as Constrained
from ._constrain import constrain

__all__ = ["constrain"]
