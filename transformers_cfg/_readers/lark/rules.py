"""Builds the rules that the start rule reaches."""

from collections.abc import Collection
from itertools import repeat
from pathlib import Path

from lark import Token

from transformers_cfg._errors import Source, did_you_mean
from transformers_cfg._expression.nodes import NOTHING, Expression, Repeat, Rule, choice, sequence
from transformers_cfg._expression.ranges import Ranges
from transformers_cfg._work_meter import LOOP, WorkMeter

from ..guards import refusing_deep_nesting
from .gaps import Gaps
from .modules import Definition, Module, bind, load
from .syntax import Tree, parse
from .terminals import RegexTrees, Terminals, check_has_body, read_counts

_Argument = Expression | Definition  # a template can be the argument of another
_Scope = tuple[Module, dict[str, _Argument]]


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
        self.gaps: dict[Ranges, Expression] = {}  # that may stand in front of a hole
        self.statements: list[Tree] = []
        self.module: Module | None = None
        self.trees: RegexTrees = {}

    def read(self, start: str = "start") -> Expression:
        with refusing_deep_nesting(self.source.name):
            meter = WorkMeter(self.source.name)
            self.statements = parse(self.source, meter)
            self.module, self.imported = load(self.source, self.statements, self.path, meter)
            if self.bound:
                bind(self.module, self.statements, self.bound)
            builder = Builder(self.module, Terminals(meter, self.trees))
            if self.bound:
                self.holes, self.gaps = builder.holes, builder.gaps.by_what_they_forbid()
            return builder.build(start)


class Builder:
    def __init__(self, main: Module, terminals: Terminals) -> None:
        self.main, self.terminals, self.meter = main, terminals, terminals.meter
        self.gaps = Gaps([terminals.read(part, main) for _, part in main.ignored], self.meter)
        self.leaves: dict[Definition | tuple[str, ...], Expression] = {}
        self.rules: dict[tuple[Definition, tuple[_Argument, ...]], Rule] = {}
        self.unbuilt: list[tuple[Definition, tuple[_Argument, ...]]] = []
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
        return sequence(root, self.gaps.trailing()) if self.main.ignored else root

    def read(self, part: Tree, scope: _Scope) -> Expression:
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

    def instance(self, usage: Tree, scope: _Scope) -> Rule:
        """Returns the rule that a template becomes with these arguments."""
        name, module = usage.children[0].children[0], scope[0]
        template = self.find(name, scope)
        if not isinstance(template, Definition):
            raise module.error(name, f"{name.value!r} is not a template, so it takes no {{...}}")
        arguments: list[_Argument] = []
        for (part,) in (value.children for value in usage.children[1:]):
            is_name = part.data == "nonterminal"
            arguments.append(
                self.find(part.children[0], scope) if is_name else self.read(part, scope)
            )
        return self.rule(template, tuple(arguments), name, module)

    def find(self, name: Token, scope: _Scope) -> _Argument:
        module, given = scope
        if name in given:
            return given[name]
        definition = module.find(name)
        return definition if definition.parameters else self.rule(definition, (), name, module)

    def rule(
        self, definition: Definition, arguments: tuple[_Argument, ...], name: Token, module: Module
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
