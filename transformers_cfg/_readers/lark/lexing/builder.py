"""Builds a grammar through the stages of this package."""

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

from lark.lexer import PatternStr

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Difference,
    Expression,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._expression.regularity import why_not_regular
from transformers_cfg._expression.templates import Hole
from transformers_cfg._work_meter import WorkMeter, separate_allowance

from ...regex.builder import build
from ...regex.tree import Node
from ...typos import unknown_rule
from ..gaps import after_a_gap
from ..modules import Module
from ..rules import Builder
from ..syntax import Tree, load_grammar
from ..terminals import Terminals
from .contextual import ContextualLexer
from .dynamic import DynamicLexer
from .flattening import flatten
from .lalr import END, add_lalr_rules
from .line_breaks import LineBreaks
from .moves import Lexer, Moves
from .network import Network, Role, Terminal, add_rules
from .product import Product
from .productions import Compiled, charge_expansion
from .settings import Indenter

_NO_PLACE = load_grammar.Tree("literal", [])


class LexingBuilder(Builder):
    """A builder whose terminals are placeholders at first. An `outline` leaves them so."""

    can_indent = False

    def __init__(
        self, main: Module, terminals: Terminals, indenter: Indenter | None, outline: bool = False
    ) -> None:
        super().__init__(main, terminals)
        self.indenter, self.outline = indenter, outline
        self.roles = _roles(indenter)
        self.network = Network()
        self.placeholders: dict[Expression, Terminal] = {}
        self.copies: list[Hole] = []
        if indenter and not (
            indenter.newline in main.definitions and self.pattern(indenter.newline)
        ):
            raise GrammarError(
                f"{main.source.name} does not define the terminal {indenter.newline}, which is the "
                "NL_type of postlex; define it, as in /(\\r?\\n[\\t ]*)+/"
            )
        # A literal in a rule is the same terminal as a named one with the same pattern.
        self.roles_of_patterns = {self.pattern(name): role for name, role in self.roles.items()}

    def pattern(self, name: str) -> Node | None:
        """The pattern of the terminal that has this name, or that lark would give this name."""
        if definition := self.main.definitions.get(name):
            return self.terminals.of_definition(definition) if definition.bodies else None
        literals = {named: text for text, named in load_grammar._TERMINAL_NAMES.items()}
        text = literals.get(name, name.lower())
        for other in self.main.definitions.values():
            for body, _ in other.bodies if other.is_terminal else ():
                if list(body.scan_values(bool)) == [f'"{text}"']:
                    return None  # the literal has that terminal's name instead
        return self.terminals.node(PatternStr(text), _NO_PLACE, self.main)

    def terminal(self, part: Tree, module: Module) -> Expression:
        name = str(part.children[0]) if part.data == "terminal" else ""
        definition = module.find(part.children[0]) if name else None
        if definition and definition.bound_as:
            return self.holes[definition.bound_as]
        key = definition or tuple(part.children)
        if key not in self.leaves:
            if definition and not definition.bodies and self.roles.get(name) in _LAYOUT:
                terminal = self.network.add_terminal(name, self.roles[name])
            else:
                pattern = self.terminals.read(part, module)
                role = self.roles_of_patterns.get(pattern, Role.PLAIN)
                terminal = self.network.add_terminal(name, role, pattern)
            self.leaves[key] = self.placeholder(terminal)
        return self.leaves[key]

    def placeholder(self, terminal: Terminal) -> Expression:
        leaf = Rule("", ANY_CHARACTER)
        self.placeholders[leaf] = terminal
        return leaf

    def finish(self, root: Expression) -> Expression:
        if self.outline:
            return root
        network = self.network
        for name, hole in self.holes.items():
            if name in self.roles:
                raise GrammarError(f"rules= cannot replace {name}, since postlex reads it")
            self.placeholders[hole] = network.add_terminal(name, Role.PLAIN)
            self.placeholders[hole].without_first = partial(self.copy_of_hole, name)
        if self.indenter and Role.NEWLINE not in {each.role for each in network.terminals}:
            newline = self.indenter.newline
            network.add_terminal(newline, Role.NEWLINE, self.pattern(newline))
        end = self.placeholder(network.add_terminal("", Role.END))
        add_rules(network, sequence(root, end), self.placeholders, self.meter)
        return self.product(network, DynamicLexer(network, self.ignored, self.meter))

    def copy_of_hole(self, name: str, banned: Ranges) -> Expression:
        rule = Rule(name, NOTHING)
        self.copies.append(Hole(rule, partial(after_a_gap, {banned: EMPTY}, name)))
        return rule

    def all_holes(self) -> list[Hole]:
        return self.copies

    def product(self, network: Network, lexer: Lexer) -> Expression:
        flatten(network, self.meter)
        network.find_lookaheads(self.meter)
        line_breaks = self.line_breaks(network, lexer, self.indenter) if self.indenter else None
        body = Product(network, Moves(lexer, network, line_breaks), self.meter).expression()
        return line_breaks.document(body) if line_breaks else body

    def line_breaks(self, network: Network, lexer: Lexer, indenter: Indenter) -> LineBreaks:
        by_role = {each.role: each for each in network.terminals}
        lexemes = lexer.lexemes(by_role[Role.NEWLINE], 0)[:1]
        newline = lexer.scanner.automaton(lexemes, lexer.scanner.start)
        line_breaks = LineBreaks(newline, indenter.tab_width, lexer.scanner)
        if not line_breaks.without_indentation(newline).all_labels or (
            Role.INDENT in by_role and not line_breaks.blanks
        ):
            raise GrammarError(
                f"{self.main.source.name}: the terminal {indenter.newline} must end in a line "
                "break and any number of blanks, as in /(\\r?\\n[\\t ]*)+/, for postlex to count"
            )
        return line_breaks


class ContextualBuilder(LexingBuilder):
    """A builder that takes its rules and terminals from lark's own compiler."""

    def __init__(
        self,
        main: Module,
        terminals: Terminals,
        indenter: Indenter | None,
        compile: Callable[[str, set[str]], Compiled],
        bound: Collection[str],
    ) -> None:
        super().__init__(main, terminals, indenter)
        self.compile, self.bound = compile, bound

    def build(self, start: str) -> Expression:
        # lark compiles the parts that the start does not reach too, so all must pass our limits.
        self.build_rules(start)
        for name, definition in self.main.definitions.items():
            if definition.is_terminal:
                self.pattern(name)
            elif not definition.parameters:
                self.build_rules(name)
        with separate_allowance():  # for lark's own work, which can be as large as all of ours
            larks_meter = WorkMeter(self.meter.name)
        charge_expansion(self.rules.values(), larks_meter)
        compiled = self.compile(start, {self.indenter.newline} if self.indenter else set())

        network, definitions = Network(), {}
        for found in compiled.terminals:
            pattern = self.terminals.node(found.pattern, _NO_PLACE, self.main)
            shown = found.name if found.name in self.main.definitions else ""
            role = self.roles.get(found.name, Role.PLAIN)
            definitions[network.add_terminal(shown, role, pattern)] = found
        named = {found.name: terminal for terminal, found in definitions.items()}
        used = (
            each.name for rule in compiled.productions for each in rule.expansion if each.is_term
        )
        for name in dict.fromkeys([*used, END]):
            if name not in named:
                named[name] = network.add_terminal(name, self.roles.get(name, Role.END))
        holes = {name: self.hole(name, compiled.productions, named) for name in self.bound}
        add_lalr_rules(network, compiled.productions, start, named, holes, larks_meter)
        ignored = [named[name] for name in compiled.ignored]
        return self.product(network, ContextualLexer(network, definitions, ignored, self.meter))

    def hole(self, name: str, productions: list[Any], named: dict[str, Terminal]) -> Rule:
        """lark's parser does not know the given grammar, so that can only narrow a terminal."""
        if name not in self.main.definitions:
            raise unknown_rule(self.main.source, name, sorted(self.main.definitions))
        options = [each.expansion for each in productions if each.origin.name == name]
        names = [each[0].name if len(each) == 1 else "" for each in options] or [name]
        found = [named[each] for each in names if each in named]
        patterns = [each.pattern for each in found if each.pattern and each.role is Role.PLAIN]
        if len(patterns) < len(names):
            raise GrammarError(
                f'with lexer="contextual", rules= can only narrow a terminal in use, or a rule '
                f"that is one terminal, and {name!r} is neither"
            )
        texts = choice(*(build(pattern, self.meter) for pattern in patterns))
        rule = Rule(name, NOTHING)
        self.copies.append(Hole(rule, partial(_narrower, name, " or ".join(names), texts)))
        return rule


_LAYOUT = Role.INDENT, Role.DEDENT


def _roles(indenter: Indenter | None) -> dict[str, Role]:
    if not indenter:
        return {}
    roles = dict.fromkeys(indenter.closing, Role.CLOSE) | dict.fromkeys(indenter.opening, Role.OPEN)
    lines = indenter.newline, indenter.indent, indenter.dedent
    return roles | dict(zip(lines, (Role.NEWLINE, *_LAYOUT), strict=True))


def _narrower(name: str, terminals: str, texts: Expression, given: Expression) -> Expression:
    if why_not_regular(given) or lower(Difference(given, texts))[0].has_sentences:
        raise GrammarError(
            f"rules[{name!r}] has texts that are no {terminals}, and lark's parser would reject "
            'them; leave those out, or leave out lexer="contextual"'
        )
    return given
