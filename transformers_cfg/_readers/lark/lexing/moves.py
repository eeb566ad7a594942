"""The states between two terminals, and the ways to write a terminal in each."""

from collections import defaultdict
from enum import Enum, auto
from typing import NamedTuple, Protocol

from transformers_cfg._expression.nodes import (
    EMPTY,
    NOTHING,
    Difference,
    Expression,
    Indentation,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import LOOP

from ...regex.builder import build
from ...regex.tree import Node
from .dfa import Dfa
from .indenter import LineBreaks
from .network import Role, Terminal, TerminalSet
from .scanner import NO_GAP, Boundary, Lexeme, Scanner

INDENTATION = Indentation()


class Lexer(Protocol):
    scanner: Scanner

    def lexemes(self, terminal: Terminal, context: TerminalSet) -> tuple[Lexeme, ...]:
        """The ways in which text becomes this terminal."""

    def ignored(self, context: TerminalSet, in_brackets: bool) -> tuple[Lexeme, ...]:
        """The ways in which text is ignored."""


class Line(Enum):
    """Where in a line the text is. After a line break, a move decides which case follows."""

    WITHIN = auto()
    INDENTED = auto()  # after the indentation, so an ordinary terminal comes next
    BROKEN = auto()  # after a line break, so an indent or a dedent comes next
    DEDENTED = auto()  # after a dedent, so another one comes next
    ENDED = auto()  # after all text, where the blocks that are still open end


class State(NamedTuple):
    boundary: Boundary
    context: TerminalSet
    banned: TerminalSet = 0
    line: Line = Line.WITHIN
    in_brackets: bool = False


class Move(NamedTuple):
    """The texts `before`, `text` and `after` in a row. The labels of `text` are boundaries."""

    before: Expression
    text: Dfa
    line: Line = Line.WITHIN
    after: Expression = EMPTY
    name: str = ""
    unless: tuple[Node, ...] = ()


class Moves:
    def __init__(self, lexer: Lexer, line_breaks: LineBreaks | None) -> None:
        self.lexer, self.line_breaks = lexer, line_breaks
        self.scanner, self.dfas = lexer.scanner, lexer.scanner.dfas
        self.known: dict[tuple[object, ...], tuple[Move, ...]] = {}
        self.grammars: dict[tuple[object, ...], Expression] = {}
        self.texts: dict[tuple[Expression, str, tuple[Node, ...]], Expression] = {}

    def of(self, terminal: Terminal, state: State) -> tuple[Move, ...]:
        boundary, context, banned, line, in_brackets = state
        role = terminal.role
        if banned >> terminal.number & 1 or (role is Role.NEWLINE and in_brackets):
            return ()
        if role is Role.INDENT:
            return self.silent(boundary, Line.INDENTED) if line is Line.BROKEN else ()
        if role is Role.DEDENT and line in (Line.BROKEN, Line.DEDENTED):
            return self.silent(boundary, Line.DEDENTED)
        if role in (Role.DEDENT, Role.END) and line is Line.ENDED:
            return self.silent(boundary, line)
        if line is not Line.WITHIN and (line is not Line.INDENTED or role is Role.DEDENT):
            return ()
        lexemes = self.lexer.lexemes(terminal, context) if terminal.pattern else ()
        key = terminal, lexemes, self.lexer.ignored(context, in_brackets), boundary
        if key not in self.known:
            self.known[key] = tuple(self.make(*key))
        return self.known[key]

    def silent(self, boundary: Boundary, line: Line) -> tuple[Move, ...]:
        return (Move(EMPTY, self.dfas.empty_text(boundary), line),)

    def make(
        self,
        terminal: Terminal,
        lexemes: tuple[Lexeme, ...],
        ignored: tuple[Lexeme, ...],
        start: Boundary,
    ) -> list[Move]:
        gap = self.scanner.automaton(ignored, start, is_gap=True)
        ends = {label: start if label == NO_GAP else label for label in gap.all_labels}
        self.scanner.meter.spend(len(ends) * LOOP, "needs too many states for its lexer")
        if terminal.role in (Role.DEDENT, Role.END):
            last = {label for label in ends if self.scanner.may_end(ends[label])}
            over = self.dfas.empty_text(self.scanner.start)
            return [Move(self.dfas.expression(gap, last), over, Line.ENDED)] if last else []
        if terminal.after_gaps:
            return [self.whole_grammar(terminal, gap, ends)]

        labels_by_text = defaultdict(set)
        for lexeme in lexemes:
            for label, boundary in ends.items():
                text = self.scanner.automaton((lexeme,), boundary)
                labels_by_text[text, lexeme.unless].add(label)
        moves = []
        for (text, unless), labels in labels_by_text.items():
            if not text.all_labels:
                continue
            move = Move(self.dfas.expression(gap, labels), text, name=terminal.name, unless=unless)
            if terminal.role is Role.NEWLINE and self.line_breaks:
                move = move._replace(text=self.line_breaks.without_indentation(text))
                moves.append(move._replace(line=Line.BROKEN))
                move = move._replace(line=Line.INDENTED, after=INDENTATION)
            moves.append(move)
        return moves

    def whole_grammar(self, terminal: Terminal, gap: Dfa, ends: dict[object, Boundary]) -> Move:
        """The scanner cannot see into a grammar, so its first character must settle lookaheads."""
        labels: dict[Ranges, set[object]] = defaultdict(set)
        for label, boundary in ends.items():
            labels[self.scanner.doubtful_characters(boundary)].add(label)
        gaps = {banned: self.dfas.expression(gap, each) for banned, each in labels.items()}
        key = terminal, *gaps.items()
        if key not in self.grammars:
            self.grammars[key] = terminal.after_gaps(gaps) if terminal.after_gaps else NOTHING
        return Move(self.grammars[key], self.dfas.empty_text(self.scanner.after_unknown_text))

    def expression(self, move: Move, boundaries: frozenset[Boundary]) -> Expression:
        """Makes the expression for the texts of a move that end at one of these boundaries."""
        text = self.dfas.expression(move.text, boundaries)
        key = text, move.name, move.unless
        if key not in self.texts:
            if move.unless:
                others = (build(node, self.scanner.meter) for node in move.unless)
                text = Difference(text, choice(*others))
            self.texts[key] = Rule(move.name, text) if move.name else text
        parts = move.before, self.texts[key], move.after
        return sequence(*(part for part in parts if part is not EMPTY))
