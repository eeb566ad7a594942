"""Splits the newline terminal of lark's `Indenter` into a line break and an indentation."""

from collections.abc import Callable

from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.automata import explore
from transformers_cfg._expression.nodes import Document, Expression

from .dfa import Dfa, Minterms, Row
from .scanner import Scanner


class LineBreaks:
    """Cuts the indentation off the newline terminal, since it belongs to the next line's block."""

    def __init__(self, newline: Dfa, tab_width: int, scanner: Scanner) -> None:
        self.dfas, self.tab_width = scanner.dfas, tab_width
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
