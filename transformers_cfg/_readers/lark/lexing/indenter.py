"""What lark's `Indenter` does, as far as it decides which texts parse."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import explore
from transformers_cfg._expression.nodes import Document, Expression

from .dfa import Dfa, Minterms, Row
from .network import Role
from .scanner import Scanner

_WIDEST_TAB = 1000


@dataclass(frozen=True)
class Indenter:
    """The settings of a post-lexer."""

    newline: str
    indent: str
    dedent: str
    opening: tuple[str, ...]
    closing: tuple[str, ...]
    tab_width: int

    @property
    def roles(self) -> Mapping[str, Role]:
        """The roles of terminals, by their names."""
        brackets = dict.fromkeys(self.closing, Role.CLOSE) | dict.fromkeys(self.opening, Role.OPEN)
        lines = {self.newline: Role.NEWLINE, self.indent: Role.INDENT, self.dedent: Role.DEDENT}
        return brackets | lines


def read_indenter(postlex: Any) -> Indenter:
    from lark import indenter

    kind = type(postlex)
    if not isinstance(postlex, indenter.Indenter):
        given = f"the class {postlex.__name__}" if isinstance(postlex, type) else kind.__name__
        raise TypeError(
            f"postlex must be an instance of lark's Indenter, such as PythonIndenter(), not {given}"
        )
    for method in ("process", "_process", "handle_NL", "always_accept"):
        if getattr(kind, method) is not getattr(indenter.Indenter, method):
            raise GrammarError(
                f"{kind.__name__} overrides {method}, and no text can be constrained by its code. "
                "Give an Indenter that sets only its terminals and tab_len"
            )
    if not isinstance(postlex.tab_len, int) or not 0 < postlex.tab_len <= _WIDEST_TAB:
        raise GrammarError(f"{kind.__name__}.tab_len must be from 1 to {_WIDEST_TAB:,}")
    return Indenter(
        postlex.NL_type,
        postlex.INDENT_type,
        postlex.DEDENT_type,
        tuple(postlex.OPEN_PAREN_types),
        tuple(postlex.CLOSE_PAREN_types),
        postlex.tab_len,
    )


class LineBreaks:
    """Cuts the indentation off the newline terminal, since it belongs to the next line's block."""

    def __init__(self, indenter: Indenter, newline: Dfa, scanner: Scanner) -> None:
        self.dfas, self.tab_width = scanner.dfas, indenter.tab_width
        self.line_feed, self.space, self.tab = (
            scanner.minterms_of(_ranges.of_characters(character)) for character in "\n \t"
        )
        starts = {to for row in newline.rows for to, on in row.items() if on & self.line_feed}
        loops = [newline.rows[to].get(to, 0) for to in starts if newline.labels[to]]
        # The blanks of which any number may follow a line break.
        self.blanks: Minterms = max(
            (loop & (self.space | self.tab) for loop in loops), key=int.bit_count, default=0
        )
        self.known: dict[Dfa, Dfa] = {}

    def document(self, body: Expression) -> Expression:
        if self.blanks == self.tab:
            return Document(body, unit="\t")
        return Document(body, tab_width=self.tab_width if self.blanks & self.tab else 0)

    def without_indentation(self, newline: Dfa) -> Dfa:
        """Keeps the matches that end in a line feed, and that any blanks would only lengthen."""
        if newline in self.known:
            return self.known[newline]
        labels = []

        def row_of(pair: tuple[int, bool], number_of: Callable[[tuple[int, bool]], int]) -> Row:
            state, is_line_start = pair
            row = newline.rows[state]
            can_end = is_line_start and not self.blanks & ~row.get(state, 0)
            labels.append(newline.labels[state] if can_end else frozenset())
            return {
                number_of((target, part == self.line_feed)): part
                for target, on in row.items()
                for part in (on & self.line_feed, on & ~self.line_feed)
                if part
            }

        self.known[newline] = self.dfas.minimal(list(explore((0, False), row_of)), labels)
        return self.known[newline]
