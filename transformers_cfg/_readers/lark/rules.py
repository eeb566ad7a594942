"""Builds the rules that the start rule reaches."""

from functools import partial
from itertools import repeat

from lark import Token

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.nodes import (
    NOTHING,
    Block,
    Document,
    Expression,
    Indentation,
    Repeat,
    Rule,
    choice,
    sequence,
)
from transformers_cfg._expression.templates import Hole
from transformers_cfg._threads import cached_property
from transformers_cfg._work_meter import LOOP

from .gaps import Gaps, after_a_gap
from .modules import Definition, Module
from .syntax import Tree
from .terminals import Terminals, check_has_body, read_counts

# A template can be the argument of another. An int is the value of a parametric rule.
Argument = Expression | Definition | int
Scope = tuple[Module, dict[str, Argument]]

VALUES_FAULT = "has a parametric rule with too many values"


class Builder:
    can_indent = True  # whether it takes the rules of `%import transformers_cfg`

    def __init__(self, main: Module, terminals: Terminals, *, ignore_once: bool = False) -> None:
        self.main, self.terminals, self.meter = main, terminals, terminals.meter
        self.ignored = [terminals.read(part, main) for _, part in main.ignored]
        self.ignore_once, self.has_blocks = ignore_once, False
        self.leaves: dict[Definition | tuple[str, ...], Expression] = {}
        self.rules: dict[tuple[Definition, tuple[Argument, ...]], Rule] = {}
        self.unbuilt: list[tuple[Definition, tuple[Argument, ...]]] = []
        self.holes = {
            found.bound_as: Rule(found.bound_as, NOTHING)
            for found in main.definitions.values()
            if found.bound_as
        }

    @cached_property
    def gaps(self) -> Gaps:
        return Gaps(self.ignored, self.meter, once=self.ignore_once)

    def all_holes(self) -> list[Hole]:
        gaps = self.gaps.by_what_they_forbid() if self.holes else {}
        return [Hole(rule, partial(after_a_gap, gaps, name)) for name, rule in self.holes.items()]

    def build(self, start: str) -> Expression:
        root = self.finish(self.build_rules(start))
        return Document(root) if self.has_blocks else root

    def build_rules(self, start: str) -> Expression:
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
        return root

    def finish(self, root: Expression) -> Expression:
        return sequence(root, self.gaps.trailing()) if self.main.ignored else root

    def read(self, part: Tree, scope: Scope) -> Expression:
        """Builds one node of a body, once for each use of the template that it is in."""
        module, given = scope
        if part.data == "value":
            (part,) = part.children
        is_template = part.data == "template_usage"  # which costs a unit for each argument
        fault = "has templates that expand too far" if is_template or given else "is too large"
        if given and isinstance(next(iter(given.values())), int):
            fault = VALUES_FAULT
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
        if part.data in ("indentation", "block"):
            return self.indentation(part, scope)
        return self.instance(part, scope) if is_template else self.terminal(part, module)

    def indentation(self, part: Tree, scope: Scope) -> Expression:
        if not self.can_indent:
            raise GrammarError(
                f"{self.main.source.name}: the rules from transformers_cfg need plain Lark, with "
                "no lexer=, no postlex= and no lookaround at a terminal's edge"
            )
        self.has_blocks = True
        if part.data == "indentation":
            return Indentation()
        body, hang = part.children
        return Block(self.read(body, scope), hang)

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
