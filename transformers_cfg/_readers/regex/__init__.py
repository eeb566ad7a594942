"""Reads regular expressions. Each dialect makes a `tree`, which `builder` then converts."""

from .ecma import read_ecma_search
from .python import read_regex

__all__ = ["read_ecma_search", "read_regex"]
