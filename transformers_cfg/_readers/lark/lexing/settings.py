"""The arguments `lexer` and `postlex`, as values that can be compared."""

from collections.abc import Collection
from typing import Any, Literal, NamedTuple, get_args

from transformers_cfg._errors import GrammarError

LexerName = Literal["dynamic_complete", "contextual"]

WIDEST_TAB = 1000


class Indenter(NamedTuple):
    """The settings of lark's `Indenter`. All but the last are names of terminals."""

    newline: str
    indent: str
    dedent: str
    opening: tuple[str, ...]
    closing: tuple[str, ...]
    tab_width: int


class Lexing(NamedTuple):
    is_contextual: bool = False
    indenter: Indenter | None = None

    @property
    def argument(self) -> str:
        """The argument that was given, for messages. It is empty for the defaults."""
        return 'lexer="contextual"' if self.is_contextual else "postlex=" if self.indenter else ""


DEFAULT_LEXING = Lexing()


def read_lexing(lexer: str, postlex: Any) -> Lexing:
    if lexer not in get_args(LexerName):
        raise GrammarError(
            f'lexer must be "dynamic_complete", or "contextual" for LALR, not {lexer!r:.60}'
        )
    return Lexing(lexer == "contextual", None if postlex is None else _read_indenter(postlex))


def builtin_lexing(name: str) -> Lexing:
    if name != "python":
        return DEFAULT_LEXING
    from lark.indenter import PythonIndenter

    return Lexing(indenter=_read_indenter(PythonIndenter()))


def _read_indenter(postlex: Any) -> Indenter:
    from lark import indenter

    kind = type(postlex)
    if not isinstance(postlex, indenter.Indenter):
        given = f"the class {postlex.__name__}" if isinstance(postlex, type) else kind.__name__
        raise TypeError(
            f"postlex must be an instance of lark's Indenter, such as PythonIndenter(), not {given}"
        )
    for member in ("process", "_process", "handle_NL", "always_accept"):
        if getattr(kind, member) is not getattr(indenter.Indenter, member):
            raise GrammarError(
                f"{kind.__name__} overrides {member}, and masks cannot follow its code. "
                "Give an Indenter that sets only its terminals and tab_len"
            )
    if not isinstance(postlex.tab_len, int) or not 0 < postlex.tab_len <= WIDEST_TAB:
        raise GrammarError(f"{kind.__name__}.tab_len must be an int from 1 to {WIDEST_TAB:,}")
    for member in ("NL_type", "INDENT_type", "DEDENT_type"):
        if not isinstance(getattr(postlex, member), str):
            raise GrammarError(f"{kind.__name__}.{member} must be the name of a terminal")
    for member in ("OPEN_PAREN_types", "CLOSE_PAREN_types"):
        names = getattr(postlex, member)
        is_list = isinstance(names, Collection) and not isinstance(names, str)
        if not is_list or not all(isinstance(name, str) for name in names):
            raise GrammarError(f"{kind.__name__}.{member} must be a list of names of terminals")
    return Indenter(
        postlex.NL_type,
        postlex.INDENT_type,
        postlex.DEDENT_type,
        tuple(postlex.OPEN_PAREN_types),
        tuple(postlex.CLOSE_PAREN_types),
        postlex.tab_len,
    )
