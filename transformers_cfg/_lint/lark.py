"""Finds likely mistakes in a Lark grammar, but not in the files that it imports."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress

from lark import Token
from lark.exceptions import LarkError

from transformers_cfg._analysis.graph import reachable
from transformers_cfg._analysis.lengths import least_costs
from transformers_cfg._analysis.terminals import is_writable
from transformers_cfg._definition import Definition
from transformers_cfg._expression.lowering import lower
from transformers_cfg._expression.nodes import NOTHING, Expression, Rule, walk
from transformers_cfg._readers.lark.llguidance.parser import PARAMETER
from transformers_cfg._readers.lark.llguidance.rules import options_of
from transformers_cfg._readers.lark.llguidance.scanner import text_of
from transformers_cfg._readers.lark.modules import Module
from transformers_cfg._readers.lark.reader import Reader
from transformers_cfg._readers.lark.syntax import Tree, load_grammar
from transformers_cfg._readers.lark.terminals import Terminals
from transformers_cfg._readers.regex.builder import build
from transformers_cfg._work_meter import WorkMeter, unlimited_meter

from .classes import SURROGATE, in_classes_of, in_range
from .linter import Finding, Linter
from .rules import unbounded, unproductive, unreachable, with_unbounded_whitespace

_LONG_RUN = 1000


class FormatLinter(Linter):
    _root: Expression = NOTHING

    def read(self) -> Definition:
        self._reader = Reader(self.source, self.path, **self.options)
        self._root = self._reader.read()
        return Definition(self._root, self.source.name, self.source, "lark")

    def mistakes(self) -> Iterator[Finding]:
        statements, module, root = self._reader.statements, self._reader.module, self._root
        for statement in statements:
            yield from _in_literals(statement, self._value)
        if module is None or "start" not in (names := _Names(statements)).places:
            return
        yield from names.unused()
        if self._reader.lexing.indenter:
            return  # its whitespace cannot have a bound
        if module.ignored or self._reader.llguidance or self._reader.is_lexed:
            terminals = self._reader.terminals(WorkMeter(self.source.name))
            yield from _ignored_whitespace(module, terminals, "ignore_once" in options_of(module))
            root = self._reader.builder(module, terminals, outline=True).build("start")
        yield from _in_rules(root, names)

    def notes(self) -> Iterator[Finding]:
        if first := self._reader.llguidance:
            yield (
                first.offset,
                f"lark would refuse {first.name}, so this is read as llguidance's Lark",
            )

    def _value(self, literal: Token) -> str:
        with suppress(LarkError, ValueError):  # the reader reports a bad escape
            if self._reader.llguidance:
                return text_of(literal, self.source, unlimited_meter())
            return str(load_grammar.eval_escaping(literal[1 : literal.rindex('"')]))
        return ""


class _Names:
    """An index of where a file defines or imports each name, and of the names that each uses."""

    def __init__(self, statements: list[Tree]) -> None:
        self.places: dict[str, int] = {}
        self.imported: set[str] = set()
        self.parametric: set[str] = set()
        self._uses: defaultdict[str, set[str]] = defaultdict(set)
        self._roots = {"start"}
        for statement in sorted(statements, key=lambda each: each.data != "import"):
            if statement.data == "import":
                self._import(*statement.children)
            elif statement.data == "ignore":
                self._roots |= _names_in(statement)
            elif statement.data in ("override", "extend"):
                name = self._define(statement.children[0])
                if name in self.imported:  # the file that it came from may use it
                    self._roots.add(name)
            elif statement.data in ("rule", "term"):
                self._define(statement)

    def unused(self) -> Iterator[Finding]:
        reached = reachable(self._roots, self._uses)
        mentioned = reached.union(*self._uses.values())
        for name, offset in self.places.items():
            if name not in self.imported and name not in reached:
                yield unreachable(name, offset, "start")
            elif name in self.imported and name not in mentioned:
                yield offset, f"{name!r} is imported, but no rule or %ignore uses it"

    def _import(self, path: Tree, given: Tree | Token | None = None) -> None:
        one = path.children[-1] if given is None else given
        for name in [one] if isinstance(one, Token) else one.children:
            self.imported.add(name.value)
            self.places[name.value] = name.start_pos or 0

    def _define(self, definition: Tree) -> str:
        is_rule = definition.data == "rule"
        name = definition.children[is_rule]
        parameters = definition.children[2].children if is_rule else ()
        self.places.setdefault(name.value, name.start_pos)
        if PARAMETER in parameters:
            self.parametric.add(name.value)
        self._uses[name.value] |= _names_in(definition.children[-1]).difference(parameters)
        return str(name)


def _names_in(body: Tree) -> set[str]:
    parts = list(body.iter_subtrees())
    aliases = {id(part.children[-1]) for part in parts if part.data == "alias"}
    named = (part for part in parts if part.data in ("terminal", "nonterminal"))
    return {str(part.children[0]) for part in named if id(part) not in aliases}


def _in_rules(root: Expression, names: _Names) -> Iterator[Finding]:
    rules = [node for node in walk(root) if isinstance(node, Rule) and node.name]
    places = {rule: names.places[rule.name] for rule in rules if rule.name in names.places}
    # A parametric rule may well have values with which it cannot finish.
    instances = [rule for rule in places if rule.name in names.parametric]
    costs = least_costs(*instances)
    can_finish = {rule.name for rule in instances if rule in costs}
    yield from unproductive(
        {rule: at for rule, at in places.items() if rule.name not in can_finish}
    )
    for rule in with_unbounded_whitespace(rules):
        hint = "give it a bound, such as ~0..20"
        if rule.name in names.imported or rule.name not in names.places:
            hint = "in place of the import, define blanks with a bound, such as / {1,20}/"
        yield unbounded(f"the rule {rule.name!r}", names.places.get(rule.name, 0), hint)


def _ignored_whitespace(module: Module, terminals: Terminals, once: bool) -> Iterator[Finding]:
    run = _LONG_RUN if once else 1  # a match that cannot repeat must be long by itself
    for offset, part in module.ignored:
        ignored, _ = lower(build(terminals.read(part, module), terminals.meter))
        if any(ignored.accepts(blank * run) for blank in (b" ", b"\t", b"\n", b"\r\n")):
            yield unbounded("%ignore", offset, "write the blanks in the rules")


def _in_literals(statement: Tree, value_of: Callable[[Token], str]) -> Iterator[Finding]:
    for part in statement.iter_subtrees():
        if part.data == "range":
            low, high = map(value_of, part.children)
            if len(low) == len(high) == 1:
                yield from in_range(low, high, part.children[0].start_pos, may_be_a_dash=False)
        elif part.data == "literal":
            (literal,) = part.children
            if literal.type == "REGEXP":
                yield from in_classes_of(literal.value, literal.start_pos)
            elif not is_writable(value_of(literal)):
                yield literal.start_pos, SURROGATE
