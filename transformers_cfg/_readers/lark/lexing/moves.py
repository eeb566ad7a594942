"""The states between two terminals, and the ways to write a terminal in each."""

from collections import defaultdict
from collections.abc import Hashable, Iterator
from enum import Enum, auto
from functools import cache, reduce
from operator import or_
from typing import NamedTuple, Protocol

from transformers_cfg._expression.nodes import (
    EMPTY,
    IGNORED,
    Difference,
    Expression,
    Indentation,
    Intersection,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import COPY

from ...regex import tree
from ...regex.builder import build
from ...regex.tree import Node
from .dfa import Dfa, Minterms
from .line_breaks import LineBreaks
from .network import Network, Role, Shift, Terminal, TerminalSet
from .scanner import NO_GAP, Boundary, Lexeme, Scanner

INDENTATION = Indentation()


class Lexer(Protocol):
    scanner: Scanner
    ignorable: list[Node]  # the patterns of all that `ignored` can return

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

    @property
    def is_in_text(self) -> bool:
        return self.line in (Line.WITHIN, Line.INDENTED)


class Move(NamedTuple):
    """A way to write a terminal or a gap. The labels of `text` are the boundaries after it."""

    text: Dfa
    line: Line = Line.WITHIN
    then: Expression = EMPTY  # written after the text
    name: str = ""
    unless: tuple[Node, ...] = ()
    within: Expression | None = None


def _followers(network: Network, lexer: Lexer) -> dict[Terminal, Minterms]:
    """For each terminal, the characters that can come right after it in some rule."""
    first = lexer.scanner.first
    in_gaps = reduce(or_, map(first, lexer.ignorable), 0)
    after: dict[Terminal, TerminalSet] = defaultdict(int)
    for position in network.positions:
        for symbol, target in position.edges:
            if isinstance(symbol, Shift):
                after[symbol.terminal] |= network.positions[target].lookahead

    @cache
    def characters(terminals: TerminalSet) -> Minterms:
        lexer.scanner.meter.spend(terminals.bit_count() * COPY)
        members = (each for each in network.members(terminals) if each.role is not Role.END)
        return reduce(or_, (first(each.pattern or tree.ANY) for each in members), in_gaps)

    return {terminal: characters(terminals) for terminal, terminals in after.items()}


class Moves:
    def __init__(self, lexer: Lexer, network: Network, line_breaks: LineBreaks | None) -> None:
        self.lexer, self.line_breaks = lexer, line_breaks
        self.scanner, self.dfas = lexer.scanner, lexer.scanner.dfas
        self.followers = _followers(network, lexer)
        self.known: dict[tuple[Terminal, tuple[Lexeme, ...], Boundary], tuple[Move, ...]] = {}
        self.grammars: dict[tuple[Terminal, Ranges], Expression] = {}
        self.texts: dict[Hashable, Expression] = {}

    def of(self, terminal: Terminal, state: State) -> tuple[Move, ...]:
        boundary, context, banned, line, in_brackets = state
        role = terminal.role
        if banned >> terminal.number & 1 or (role is Role.NEWLINE and in_brackets):
            return ()
        if role is Role.INDENT:
            return self.silent(boundary, Line.INDENTED) if line is Line.BROKEN else ()
        if role is Role.DEDENT and line in (Line.BROKEN, Line.DEDENTED):
            return self.silent(boundary, Line.DEDENTED)
        if role in (Role.DEDENT, Role.END):
            is_last = line in (Line.WITHIN, Line.ENDED) or (role, line) == (Role.END, Line.INDENTED)
            can_end = is_last and self.scanner.may_end(boundary)
            return self.silent(self.scanner.start, Line.ENDED) if can_end else ()
        if not state.is_in_text:
            return ()
        key = terminal, self.lexer.lexemes(terminal, context) if terminal.pattern else (), boundary
        if key not in self.known:
            self.known[key] = tuple(self.make(*key))
        return self.known[key]

    def gap(self, state: State) -> Move:
        """The ignored text after a terminal. The empty gap has the label `NO_GAP`.

        A gap goes after its terminal and not before the next, so that rules begin with few
        different bytes. That lets masks skip most of them.
        """
        ignored = self.lexer.ignored(state.context, state.in_brackets)
        text = self.scanner.automaton(ignored, state.boundary, is_gap=True)
        return Move(text, state.line, name=IGNORED)

    def silent(self, boundary: Boundary, line: Line) -> tuple[Move, ...]:
        return (Move(self.dfas.empty_text(boundary), line),)

    def make(
        self, terminal: Terminal, lexemes: tuple[Lexeme, ...], boundary: Boundary
    ) -> Iterator[Move]:
        if terminal.without_first:
            # The scanner cannot see into a grammar, so its first character must settle lookaheads.
            key = terminal, self.scanner.doubtful_characters(boundary)
            if key not in self.grammars:
                self.grammars[key] = terminal.without_first(key[1])
            unknown = self.dfas.empty_text(self.scanner.after_unknown_text)
            yield Move(unknown, then=self.grammars[key])
        for lexeme in lexemes:
            text = self.scanner.automaton((lexeme,), boundary)
            text = self.scanner.followed_by(text, self.followers[terminal])
            if not text.all_labels:
                continue
            move = Move(text, name=terminal.name, unless=lexeme.unless)
            if terminal.role is Role.NEWLINE and self.line_breaks:
                move = move._replace(text=self.line_breaks.without_indentation(text))
                yield move._replace(line=Line.BROKEN)
                move = move._replace(line=Line.INDENTED, then=INDENTATION)
            yield move

    def expression(self, move: Move, labels: frozenset[Boundary | str]) -> Expression:
        """Makes the expression for the texts of a move that end with one of these labels."""
        text = self.dfas.expression(move.text, labels)
        key = text, move.name, move.unless, move.within
        if key not in self.texts:
            if move.unless:
                others = (build(node, self.scanner.meter) for node in move.unless)
                text = Difference(text, choice(*others))
            text = Intersection(move.within, text) if move.within else text
            self.texts[key] = Rule(move.name, text) if move.name and labels != {NO_GAP} else text
        return self.texts[key] if move.then is EMPTY else sequence(self.texts[key], move.then)
