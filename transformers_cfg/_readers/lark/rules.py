"""Builds the rules that the start rule reaches."""

from collections.abc import Collection
from dataclasses import replace
from itertools import repeat
from pathlib import Path

from lark import Token

from transformers_cfg._errors import GrammarError, Source, did_you_mean
from transformers_cfg._expression.nodes import NOTHING, Expression, Repeat, Rule, choice, sequence
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import LOOP, WorkMeter, shared_allowance

from ..guards import check_size, refusing_deep_nesting
from .gaps import Gaps
from .modules import Definition, Module, bind, load
from .syntax import Extension, Tree, has_directive, parse
from .terminals import RegexTrees, Terminals, check_has_body, read_counts

# A template can be the argument of another. An int is the value of a parametric rule.
Argument = Expression | Definition | int
Scope = tuple[Module, dict[str, Argument]]


class Reader:
    """A reader of one Lark grammar. It keeps the result of each stage for the linter.

    Only a source with a `path` can import files. The rules and terminals named in `bound` get their
    bodies from the caller.
    """

    def __init__(
        self, source: Source, path: Path | None = None, *, bound: Collection[str] = ()
    ) -> None:
        self.source, self.path, self.bound = source, path, bound
        self.imported: dict[Path, Source | None] = {}
        self.holes: dict[str, Rule] = {}
        self.first_holes: dict[str, Rule] = {}  # the same where no gap may stand in front
        self.gaps: dict[Ranges, Expression] = {}  # that may stand in front of a hole
        self.statements: list[Tree] = []
        self.module: Module | None = None
        self.trees: RegexTrees = {}
        self.llguidance: Extension | None = None  # the first thing in the text that lark lacks

    def read(self, start: str = "start") -> Expression:
        """Reads the text as plain Lark if that is possible, and otherwise as llguidance's."""
        # Each %json has a meter of its own, and all of them count against one limit.
        with refusing_deep_nesting(self.source.name), shared_allowance():
            meter = WorkMeter(self.source.name)
            self._parse(meter)
            terminals = self.terminals(meter)
            try:
                return self._prepare(terminals).build(start)
            except GrammarError as error:
                refused = terminals.refused
                if self.llguidance or not refused or not self._is_rust(refused, meter):
                    raise
                sign = Extension(refused.start_pos or 0, "a pattern in Rust's syntax")
                self._parse_dialect(meter, error, sign)
            return self._prepare(self.terminals(meter)).build(start)

    def terminals(self, meter: WorkMeter) -> Terminals:
        if not self.llguidance:
            return Terminals(meter, self.trees)
        from .llguidance.terminals import DialectTerminals

        return DialectTerminals(self.source, meter, self.trees)

    def builder(self, module: Module, terminals: Terminals, *, outline: bool = False) -> "Builder":
        """An `outline` is for the linter. It has the text's own rules, as they are written."""
        if outline:  # ignored text becomes a part of every rule
            module = replace(module, ignored=[])
        if not self.llguidance:
            return Builder(module, terminals)
        from .llguidance.rules import DialectBuilder

        return DialectBuilder(module, terminals, outline=outline)

    def _parse(self, meter: WorkMeter) -> None:
        check_size(self.source)
        if has_directive(self.source, meter):  # lark would be charged for all of its JSON
            return self._parse_dialect(meter, None)
        try:
            self.statements = parse(self.source, meter)
        except GrammarError as error:
            if error.line is None:  # a limit
                raise
            self._parse_dialect(meter, error)

    def _parse_dialect(
        self, meter: WorkMeter, as_lark: GrammarError | None, sign: Extension | None = None
    ) -> None:
        """Of a text with no sign of the dialect, it raises the error that it has as plain Lark."""
        from .llguidance.parser import Parser

        parser = Parser(self.source, meter)
        try:
            statements = parser.statements()
        except GrammarError as error:
            is_evident = parser.extension or error.line is None
            raise error if is_evident or not as_lark else as_lark from None
        self.llguidance = parser.extension or sign
        if as_lark and not self.llguidance:
            raise as_lark from None
        self.statements = statements

    def _is_rust(self, refused: Token, meter: WorkMeter) -> bool:
        """Whether a terminal that is not Python's may be Rust's."""
        if not self.source.text.startswith(refused, refused.start_pos):
            return False  # it is in an imported file
        from .llguidance.patterns import Patterns

        return refused.type != "REGEXP" or Patterns(meter).can_read(refused)

    def _prepare(self, terminals: Terminals) -> "Builder":
        meter = terminals.meter
        self.module, self.imported = load(self.source, self.statements, self.path, meter)
        if self.bound:
            bind(self.module, self.statements, self.bound)
        builder = self.builder(self.module, terminals)
        if self.bound:
            self.holes, self.gaps = builder.holes, builder.gaps.by_what_they_forbid()
            self.first_holes = builder.first_holes
        return builder


class Builder:
    def __init__(self, main: Module, terminals: Terminals, *, ignore_once: bool = False) -> None:
        self.main, self.terminals, self.meter = main, terminals, terminals.meter
        ignored = [terminals.read(part, main) for _, part in main.ignored]
        self.gaps = Gaps(ignored, self.meter, once=ignore_once)
        self.first_holes: dict[str, Rule] = {}
        self.leaves: dict[Definition | tuple[str, ...], Expression] = {}
        self.rules: dict[tuple[Definition, tuple[Argument, ...]], Rule] = {}
        self.unbuilt: list[tuple[Definition, tuple[Argument, ...]]] = []
        self.holes = {
            found.bound_as: Rule(found.bound_as, NOTHING)
            for found in main.definitions.values()
            if found.bound_as
        }

    def build(self, start: str) -> Expression:
        names = [name for name, found in self.main.definitions.items() if not found.is_terminal]
        if start not in names:
            hint = did_you_mean(start, names) or f"; add a line `{start}: ...`"
            raise self.main.source.error(0, f"there is no start rule {start!r}{hint}")
        root = self.rule(self.main.definitions[start], (), Token("RULE", start), self.main)
        while self.unbuilt:
            definition, arguments = key = self.unbuilt.pop()
            given = dict(zip(definition.parameters, arguments, strict=True))
            options = (self.read(body, (module, given)) for body, module in definition.bodies)
            self.rules[key].body = choice(*options)
        return self.finish(root)

    def finish(self, root: Expression) -> Expression:
        return sequence(root, self.gaps.trailing()) if self.main.ignored else root

    def read(self, part: Tree, scope: Scope) -> Expression:
        """Builds one node of a body, once for each use of the template that it is in."""
        module, given = scope
        if part.data == "value":
            (part,) = part.children
        is_template = part.data == "template_usage"  # which costs a unit for each argument
        fault = "has templates that expand too far" if is_template or given else "is too large"
        self.meter.spend(len(part.children) if is_template else LOOP, fault)
        if part.data == "expansions":
            return choice(*map(self.read, part.children, repeat(scope)))
        if part.data == "expansion":
            return sequence(*map(self.read, part.children, repeat(scope)))
        if part.data == "alias":
            return self.read(part.children[0], scope)
        if part.data == "maybe":
            return Repeat(self.read(part.children[0], scope), 0, 1)
        if part.data == "expr":
            return Repeat(self.read(part.children[0], scope), *read_counts(part, module))
        if part.data == "nonterminal":
            name = part.children[0]
            found = self.find(name, scope)
            return self.rule(found, (), name, module) if isinstance(found, Definition) else found
        return self.instance(part, scope) if is_template else self.terminal(part, module)

    def instance(self, usage: Tree, scope: Scope) -> Rule:
        """Returns the rule that a template becomes with these arguments."""
        name, module = usage.children[0].children[0], scope[0]
        template = self.find(name, scope)
        if not isinstance(template, Definition):
            raise module.error(name, f"{name.value!r} is not a template, so it takes no {{...}}")
        arguments: list[Argument] = []
        for (part,) in (value.children for value in usage.children[1:]):
            is_name = part.data == "nonterminal"
            arguments.append(
                self.find(part.children[0], scope) if is_name else self.read(part, scope)
            )
        return self.rule(template, tuple(arguments), name, module)

    def find(self, name: Token, scope: Scope) -> Expression | Definition:
        module, given = scope
        if name in given:
            found = given[name]
            assert not isinstance(found, int)  # no name spells a parametric rule's parameter
            return found
        definition = module.find(name)
        return definition if definition.parameters else self.rule(definition, (), name, module)

    def rule(
        self, definition: Definition, arguments: tuple[Argument, ...], name: Token, module: Module
    ) -> Rule:
        if definition.bound_as and not arguments:
            return self.holes[definition.bound_as]
        key = (definition, arguments)
        if key not in self.rules:
            check_has_body(definition, name, module)
            if len(arguments) != len(definition.parameters):
                written = f"{name.value}{{{', '.join(definition.parameters)}}}"
                raise module.error(name, f"expected one argument for each parameter of {written}")
            self.rules[key] = Rule(name.value, NOTHING)
            self.unbuilt.append(key)
        return self.rules[key]

    def terminal(self, part: Tree, module: Module) -> Expression:
        name = part.children[0] if part.data == "terminal" else ""
        key = module.find(part.children[0]) if name else tuple(part.children)
        if isinstance(key, Definition) and key.bound_as:
            return self.holes[key.bound_as]
        if key not in self.leaves:
            self.leaves[key] = self.gaps.before(self.terminals.read(part, module), str(name))
        return self.leaves[key]
