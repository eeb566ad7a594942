"""What single tokens write, for the code that turns them back into text."""

from collections.abc import Iterable
from contextlib import suppress

from .vocabulary import Vocabulary, table_of


def spelling_of(vocabulary: Vocabulary, token: int, *, opens: bool = False) -> bytes | None:
    """The bytes of a token, or None if it is special or beyond the vocabulary.

    `opens` says that the token begins the text, where some decoders strip its leading space.
    """
    spellings = (opens and table_of(vocabulary).opening_bytes) or table_of(vocabulary).token_bytes
    return spellings[token] if token < len(spellings) else None


def text_of(vocabulary: Vocabulary, tokens: Iterable[int]) -> str:
    """What these tokens write inside a text. Special tokens write nothing."""
    return b"".join(spelling_of(vocabulary, t) or b"" for t in tokens).decode(errors="replace")


def has_text(vocabulary: Vocabulary, tokens: Iterable[int]) -> bool:
    """Whether these tokens have begun the text. Special tokens do not begin it."""
    return any(spelling_of(vocabulary, token) for token in tokens)


def name_of(vocabulary: Vocabulary, token: int) -> str:
    """The name of a special token, or the empty string for any other token."""
    return next(
        (name for name, named in table_of(vocabulary).special_tokens.items() if named == token), ""
    )


def tokens_named(vocabulary: Vocabulary, name: str) -> list[int]:
    """The special token with this name, or else all the tokens that spell it."""
    table = table_of(vocabulary)
    if name in table.special_tokens:
        return [table.special_tokens[name]]
    found: list[int] = []
    with suppress(ValueError):  # the end of the search, or a lone surrogate
        while True:
            found.append(table.token_bytes.index(name.encode(), found[-1] + 1 if found else 0))
    return found


def text_or_name(vocabulary: Vocabulary, token: int) -> str:
    """What a token writes inside a text, or the name of a special token."""
    return text_of(vocabulary, [token]) or name_of(vocabulary, token)
