"""Builds the rules of llguidance's Lark, with their options, parameters and new kinds of leaf."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from typing import Any

from lark import Token

from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.free_text import shortest
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    NOTHING,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Text,
    Tokens,
    may_end,
    sequence,
)
from transformers_cfg._expression.ranges import EVERYTHING
from transformers_cfg._expression.templates import Hole
from transformers_cfg._work_meter import LOOP, SCAN

from ...gbnf.terminals import read_ids
from ...regex import tree
from ...regex.builder import build
from ...regex.edges import endings
from ...regex.tree import Node
from ..beginnings import beginning_of
from ..gaps import Gaps
from ..modules import Definition, Module, load
from ..rules import VALUES_FAULT, Argument, Builder, Scope
from ..syntax import Tree
from ..terminals import Terminals
from .openings import Leaf, Openings
from .parser import PARAMETER
from .terminals import DialectTerminals

# `no_forcing` turns off llguidance's jump-forward decoding, which changes no language.
_GRAMMAR_OPTIONS = ("allow_initial_skip", "ignore_once", "no_forcing", "allow_invalid_utf8")


class DialectBuilder(Builder):
    """A builder of one grammar. An `outline` has only what the linter needs: its own rules."""

    terminals: DialectTerminals
    can_indent = False

    def __init__(self, main: Module, terminals: Terminals, *, outline: bool = False) -> None:
        assert isinstance(terminals, DialectTerminals)
        self.options, self.outline = options_of(main), outline
        super().__init__(main, terminals, ignore_once="ignore_once" in self.options)
        self.no_gaps = Gaps([], self.meter)
        self.made: dict[object, Expression] = {}  # the leaves, by what defines each
        self.shapes: dict[tuple[Module, Tree], int] = {}
        self.numbers: dict[int, int] = {}  # the same, by a tree's id
        self.facts: dict[Expression, Leaf] = {}
        self.first_holes: list[Hole] = []  # where no gap may stand in front
        for name, hole in self.holes.items():
            self.first_holes.append(Hole(first := Rule(name, NOTHING)))
            self.facts[hole] = Leaf(partial(sequence, first), is_regular=False)

    def all_holes(self) -> list[Hole]:
        return super().all_holes() + self.first_holes

    def finish(self, root: Expression) -> Expression:
        drops_gap = bool(self.main.ignored) and "allow_initial_skip" not in self.options
        if self.outline or not (drops_gap or any(leaf.is_lazy for leaf in self.facts.values())):
            return root
        return Openings(self.facts, self.meter).rewritten(root, drops_first_gap=drops_gap)

    def read(self, part: Tree, scope: Scope) -> Expression:
        module, given = scope
        if part.data == "value":
            (part,) = part.children
        if part.data in ("conditional", "call"):
            subject, function = part.children
            self.meter.spend(LOOP + function.size * SCAN, VALUES_FAULT)
            value = function.of(given.get(PARAMETER, 0))
            if part.data == "conditional":
                return self.read(subject, scope) if value else NOTHING
            name = subject.children[0]
            self.meter.spend(2, VALUES_FAULT)
            return self.rule(module.find(name), (int(value),), name, module)
        if part.data == "given":
            name = part.children[0].children[0]
            if name not in self.holes:
                message = f"give the grammar @{name} in rules=, and use it outside of any %lark"
                raise module.error(name, message)
            return self.holes[name]
        if part.data == "limited":
            return self.limited(part, scope)
        if part.data == "expansion" and len(part.children) > 1:
            return self.expansion(part.children, scope)
        return super().read(part, scope)

    def rule(
        self, definition: Definition, arguments: tuple[Argument, ...], name: Token, module: Module
    ) -> Rule:
        is_call = any(isinstance(argument, int) for argument in arguments)
        if is_call and definition.parameters != [PARAMETER]:
            raise module.error(name, f"{name.value} has no parameter; define it as {name.value}::_")
        if not is_call and definition.parameters == [PARAMETER]:
            raise module.error(name, f"{name.value} has a parameter; write {name.value}::0")
        return super().rule(definition, arguments, name, module)

    def terminal(self, part: Tree, module: Module) -> Expression:
        name = part.children[0] if part.data == "terminal" else ""
        key = module.find(part.children[0]) if name else self.shape(part, module)
        if isinstance(key, Definition) and key.bound_as:
            return self.holes[key.bound_as]
        if part.data == "tokens":  # each mention is its own leaf, so that a warning can point at it
            return self.leaf(
                (module, id(part)), lambda: may_end(_read_tokens(part, module)), is_regular=False
            )
        if part.data in ("json", "lark"):
            read = self.schema if part.data == "json" else self.nested
            return self.leaf(key, partial(read, part, module), is_regular=False)
        return self.leaf(key, partial(self.terminals.leaf, part, module), str(name))

    def shape(self, part: Tree, module: Module) -> int:
        """A number that equal trees share. A tree is hashed once, however often it is built."""
        if id(part) not in self.numbers:
            self.numbers[id(part)] = self.shapes.setdefault((module, part), len(self.shapes))
        return self.numbers[id(part)]

    def leaf(
        self,
        key: object,
        read: Callable[[], Node | Expression],
        name: str = "",
        *,
        is_regular: bool = True,
        is_lazy: bool = False,
    ) -> Expression:
        """Returns a terminal with its gap. It is read once for each key."""
        if (made := self.made.get(key)) is None:
            body = read()
            if isinstance(body, Node):
                is_nullable = tree.is_nullable(body)
                # An imported terminal that ends at its first match must not make the whole do so.
                if any(isinstance(part, tree.Atomic) for part in tree.bottom_up(body)[:-1]):
                    body = build(body, self.meter)
            else:
                is_nullable = is_regular and beginning_of(body, self.meter).is_nullable
            # The wrapper keeps the leaf apart from any other node, such as EMPTY.
            self.made[key] = made = Rule("", _after(self.gaps, body, name))
            bare = cache(partial(_after, self.no_gaps, body, name))
            # A lazy rule that matches the empty text would win everywhere, before any text.
            self.facts[made] = Leaf(bare, is_nullable, is_regular, is_lazy and not is_nullable)
        return made

    def schema(self, part: Tree, module: Module) -> Expression:
        from .schemas import read_schema  # the schema reader is slow to import

        return Text("0") if self.outline else read_schema(part, module, self.terminals.rust)

    def nested(self, part: Tree, module: Module) -> Expression:
        directive, payload = part.children
        inner, _ = load(module.source, payload.value, None, self.meter)
        if "start" not in inner.definitions:
            raise module.error(directive, "this grammar needs its own rule `start: ...`")
        if self.outline:
            return Text("0")
        body = DialectBuilder(inner, self.terminals).build("start")
        if self.main.ignored and beginning_of(body, self.meter).is_nullable:
            raise module.error(
                directive,
                "beside %ignore, this grammar must not match the empty text; "
                "write one that does not, with ? after it",
            )
        return body

    def expansion(self, parts: list[Tree], scope: Scope) -> Expression:
        """Builds a sequence, where a rule with `max_tokens` and the token after it are one leaf."""
        built: list[Expression] = []
        module, waiting = scope[0], [_inside(part) for part in reversed(parts)]
        while waiting:
            part = waiting.pop()
            if waiting and waiting[-1].data == "tokens" and (rule := _counted_rule(part, scope)):
                reference = waiting.pop()
                key = self.shape(rule, module), self.shape(reference, module)
                read = partial(self.until_token, rule, reference, module)
                built.append(self.leaf(key, read, str(part.children[0]), is_regular=False))
            else:
                built.append(self.read(part, scope))
        return sequence(*built)

    def until_token(self, limited: Tree, reference: Tree, module: Module) -> Expression:
        body, option = limited.children
        text = self.terminals.leaf(body, module)
        is_loop = isinstance(text, tree.Repetition) and (text.min, text.max) == (0, None)
        if not (isinstance(text, Node) and is_loop and EVERYTHING in endings(text, self.meter)):
            raise _uncounted(option.children[0], module)
        token = _read_tokens(reference, module)
        other = replace(token, negated=not token.negated)
        return sequence(Repeat(other, 0, _count(option, module)), may_end(token))

    def limited(self, part: Tree, scope: Scope) -> Expression:
        (body, *options), module = part.children, scope[0]
        named = {option.children[0]: option for option in options}
        if "max_tokens" in named:
            raise _uncounted(named["max_tokens"].children[0], module)
        last = _inside(body.children[0].children[-1]) if _is_one_sequence(body) else None
        if list(named) == ["lazy"] and last and last.data == "tokens":
            return self.read(body, scope)  # no text has that token, so its first match is its only
        suffix = named["suffix"].children[1] if "suffix" in named else None
        if suffix and _inside(suffix).children == ['""']:
            suffix = None
        is_lazy = bool(suffix) or "lazy" in named

        def read() -> Expression:
            text = self.terminals.expression(body, module)
            if "max_chars" in named:
                most = _count(named["max_chars"], module)
                text = Intersection(text, Repeat(ANY_CHARACTER, 0, most))
            if suffix:
                text = sequence(text, self.terminals.expression(suffix, module))
            return shortest(text) if is_lazy else text

        return self.leaf(self.shape(part, module), read, is_lazy=is_lazy)


def _after(gaps: Gaps, body: Node | Expression, name: str) -> Expression:
    return gaps.before(body, name) if isinstance(body, Node) else gaps.before_expression(body, name)


def _inside(part: Tree) -> Tree:
    return part.children[0] if part.data == "value" else part


def _is_one_sequence(body: Tree) -> bool:
    first, *others = body.children
    return not others and first.data == "expansion" and bool(first.children)


def _counted_rule(part: Tree, scope: Scope) -> Tree | None:
    """The body of the rule that a part names, if `max_tokens` is its one option."""
    module, given = scope
    if part.data != "nonterminal" or part.children[0] in given:
        return None
    definition = module.find(part.children[0])
    for body, _ in [] if definition.parameters else definition.bodies:
        if body.data == "limited" and [o.children[0] for o in body.children[1:]] == ["max_tokens"]:
            return body
    return None


def _uncounted(option: Token, module: Module) -> GrammarError:
    return module.error(
        option,
        "the option max_tokens is supported only alone, on a rule that is any text, /(?s:.*)/, "
        "directly before a token reference. Elsewhere, limit the characters with max_chars=",
    )


def _count(option: Tree, module: Module) -> int:
    _, number = option.children
    if len(number) > 20 or not 0 <= int(number) <= MAX_COUNT:
        raise module.error(number, f"expected a count from 0 up to the limit of {MAX_COUNT:,}")
    return int(number)


def _read_tokens(part: Tree, module: Module) -> Tokens:
    (written,) = part.children
    named = Tokens(written.value, False, module.source, written.start_pos)
    if written == "<[*]>":
        return replace(named, which=(), negated=True)
    if not (written.startswith("<[") and written.endswith("]>")):
        return named
    negated = written.startswith("<[^")
    start = len("<[") + negated
    ids = read_ids(module.source, written[start:-2], written.start_pos + start)
    return replace(named, which=ids, negated=negated)


def options_of(module: Module) -> set[str]:
    """The options that some `%llguidance` turns on."""
    found = set()
    for directive, payload in (statement.children for statement in module.options):
        given: Any = payload.value
        if not isinstance(given, dict) or not all(type(v) is bool for v in given.values()):
            raise module.error(directive, "expected an object whose values are true or false")
        for name, is_on in given.items():
            if name not in _GRAMMAR_OPTIONS or (name == "allow_invalid_utf8" and is_on):
                hint = "" if name in _GRAMMAR_OPTIONS else did_you_mean(name, _GRAMMAR_OPTIONS)
                message = f"the option {name!r:.60} is not supported{hint or '; remove it'}"
                raise module.error(directive, message)
            found |= {name} if is_on else set()
    return found
