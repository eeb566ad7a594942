"""The expression for a piece of a notation, in which some markers may be special tokens."""

import re
from functools import lru_cache

from transformers_cfg._expression.nodes import Expression, Text, sequence

from ...literals import read_token


@lru_cache(maxsize=1024)
def marked(text: str, tokens: frozenset[str]) -> Expression:
    """Returns the text, with a token reference in place of each name of a token in it."""
    names = sorted((name for name in tokens if name and name in text), key=len, reverse=True)
    parts = re.split(f"({'|'.join(map(re.escape, names))})", text) if names else [text]
    return sequence(*(read_token(part) if part in names else Text(part) for part in parts if part))
