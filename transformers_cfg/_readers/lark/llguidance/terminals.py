"""Reads the terminals of llguidance's Lark, which have Rust's patterns, `&`, `~` and `%regex`."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from lark import Token

from transformers_cfg._errors import Source, warn
from transformers_cfg._expression.free_text import runs_of, without
from transformers_cfg._expression.nodes import (
    EMPTY,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Span,
    choice,
    sequence,
)
from transformers_cfg._work_meter import COPY, LOOP, SCAN, WorkMeter

from ...regex import tree
from ...regex.builder import build
from ...regex.edges import looks_outside
from ...regex.python import PatternError
from ...regex.tree import Node
from ..gaps import as_lark_matches
from ..modules import Definition, Module
from ..syntax import Tree, first_token
from ..terminals import RegexTrees, Terminals, check_has_body, read_counts
from .patterns import Patterns
from .scanner import text_of

_WORDS = re.compile(r"\s+|\w+|[^\w\s]+")
_NOT_IN_TERMINALS = {
    "tokens": "a token reference",
    "json": "%json",
    "lark": "%lark",
    "conditional": "%if",
}


class Term(NamedTuple):
    """A terminal or a part of one. It is a regex tree for as long as it has only patterns."""

    body: Node | Expression
    size: int = 1  # of that tree with its shared parts written out, as later stages walk it


class DialectTerminals(Terminals):
    """A reader of terminals. Those that `source` imports are plain Lark."""

    def __init__(self, source: Source, meter: WorkMeter, nodes: RegexTrees) -> None:
        super().__init__(meter, nodes)
        self.source, self.rust = source, Patterns(meter)
        self.terms: dict[Definition | str, Term | None] = {}  # None while it is being read

    def read(self, part: Tree, module: Module) -> Node:
        """Makes the regex tree of what `%ignore` names."""
        if not isinstance(body := self.leaf(part, module), Node):
            message = "%ignore takes no &, ~ or %regex here; write it as a pattern"
            raise module.error(first_token(part), message)
        return body

    def leaf(self, part: Tree, module: Module) -> Node | Expression:
        if module.source is not self.source:
            return super().read(part, module)
        body, size = self.term(part, module)
        self.meter.spend(size * LOOP, "has terminals that expand too far")
        return self.check_edges(body, part, module) if isinstance(body, Node) else body

    def expression(self, part: Tree, module: Module) -> Expression:
        body = self.leaf(part, module)
        return build(body, self.meter) if isinstance(body, Node) else body

    def term(self, part: Tree, module: Module) -> Term:
        while part.data in ("value", "expansion", "expansions") and len(part.children) == 1:
            part = part.children[0]
        self.meter.spend(1)
        if part.data == "terminal":
            return self.named_term(part.children[0], module)
        if part.data == "literal":
            return self.literal_term(part.children[0], module)
        if part.data == "range":
            return self.range(part, module)
        if part.data == "regex":
            return Term(self.substrings(part, module))
        if part.data in ("and", "not"):
            return Term(self.intersection(part.children if part.data == "and" else [part], module))
        if part.data in ("expr", "maybe"):
            counts = read_counts(part, module) if part.data == "expr" else (0, 1)
            body, size = self.term(part.children[0], module)
            if isinstance(body, Node):
                return Term(tree.repetition(body, *counts), size + 1)
            return Term(Repeat(body, *counts))
        if part.data in ("expansion", "expansions"):
            return self.joined(part, module)
        what = _NOT_IN_TERMINALS.get(part.data, "a rule")
        raise module.error(
            first_token(part),
            f"{what} cannot be a part of a terminal, of an operand of & or ~, or of a rule with "
            "lazy, suffix= or a maximum; use it in a plain rule",
        )

    def joined(self, whole: Tree, module: Module) -> Term:
        terms = []
        for part in whole.children:  # a comprehension would add a frame for each level
            terms.append(self.term(part, module))
        size = 1 + sum(term.size for term in terms)
        self.meter.spend(size * COPY, "has terminals that expand too far")
        nodes = [body for body, _ in terms if isinstance(body, Node)]
        if len(nodes) < len(terms):
            parts = map(self.built, terms, whole.children, [module] * len(terms))
            return Term(sequence(*parts) if whole.data == "expansion" else choice(*parts))
        if whole.data == "expansion":
            return Term(tree.concat(nodes), size)
        return Term(tree.alternation(option for n in nodes for option in _options(n)), size)

    def built(self, term: Term, part: Tree, module: Module) -> Expression:
        if not isinstance(term.body, Node):
            return term.body
        self.meter.spend(term.size * LOOP, "has terminals that expand too far")
        return build(self.check_edges(term.body, part, module), self.meter)

    def intersection(self, operands: list[Tree], module: Module) -> Expression:
        """Makes `A & ~B` a difference, which needs no complement."""
        wanted, banned = [], []
        for part in operands:
            while part.data in ("expansion", "expansions") and len(part.children) == 1:
                part = part.children[0]
            if part.data == "not":
                banned.append(self.expression(part.children[0], module))
            else:
                wanted.append(self.expression(part, module))
        result = wanted.pop(0) if wanted else without(None)
        for operand in wanted:
            result = Intersection(result, operand)
        return Difference(result, choice(*banned)) if banned else result

    def check_edges(self, node: Node, part: Tree, module: Module) -> Node:
        if node not in self.checked and looks_outside(node):
            raise module.error(
                first_token(part),
                "this terminal has an anchor, a \\b or a lookaround at its edge, which "
                "llguidance's Lark does not allow. Remove that, or write the grammar in plain Lark",
            )
        self.checked.add(node)
        return node

    def named_term(self, name: Token, module: Module) -> Term:
        definition = module.find(name)
        check_has_body(definition, name, module)
        if definition not in self.terms:
            self.terms[definition] = None
            body, home = definition.bodies[0]
            if home.source is self.source:
                self.terms[definition] = self.term(body, home)
            else:
                pattern = self.named(definition, name, module)
                node = as_lark_matches(self.node(pattern, body, home))
                self.terms[definition] = Term(node, len(pattern.value))
        if (term := self.terms[definition]) is None:
            raise module.error(name, f"the terminal {name.value} contains itself; make it a rule")
        return term

    def literal_term(self, literal: Token, module: Module) -> Term:
        if (term := self.terms.get(literal.value)) is None:
            if literal.type == "REGEXP":
                node = self.rust_pattern(literal, module)
            else:
                text, folds = text_of(literal, self.source, self.meter), literal.endswith("i")
                self.meter.spend(len(text) * LOOP)
                node = tree.concat(self.rust.character(each, folds) for each in text)
            term = self.terms[literal.value] = Term(node, len(literal))
        return term

    def rust_pattern(self, literal: Token, module: Module) -> Node:
        start = (literal.start_pos or 0) + 1
        try:
            node = self.rust.read_literal(literal)
        except PatternError as error:
            offset = start - 1 if error.offset is None else start + error.offset
            raise self.source.error(offset, f"in this pattern: {error}") from None
        if self.rust.lazy_at is not None:
            message = "a lazy quantifier has no effect in llguidance's Lark; give the rule [lazy]"
            warn(self.source.describe(start + self.rust.lazy_at, message))
        return node

    def range(self, part: Tree, module: Module) -> Term:
        low, high = (text_of(end, self.source, self.meter) for end in part.children)
        if not len(low) == len(high) == 1 or any(end.endswith("i") for end in part.children):
            raise module.error(part.children[0], "each end of a range must be one character")
        if low > high:
            raise module.error(part.children[0], "this range is reversed; swap its ends")
        return Term(tree.CharClass(((ord(low), ord(high)),)))

    def substrings(self, part: Tree, module: Module) -> Expression:
        directive, payload = part.children
        match list(payload.value.items()) if isinstance(payload.value, dict) else None:
            case [("substring_chars", str(text))]:
                self.meter.spend(len(text) * LOOP, "has too many pieces in a %regex")
                return choice(Span(text), EMPTY) if text else EMPTY
            case [("substring_words", str(text))]:
                chunks = _WORDS.findall(text)
            case [("substring_chunks", list(chunks))] if all(type(c) is str for c in chunks):
                pass
            case _:
                raise module.error(
                    directive,
                    '%regex takes one of "substring_chunks" with a list of strings, and '
                    '"substring_words" or "substring_chars" with a string',
                )
        self.meter.spend(
            sum(3 + len(chunk) * SCAN for chunk in chunks), "has too many pieces in a %regex"
        )
        return runs_of(chunks)


def _options(node: Node) -> Iterable[Node]:
    """Keeps alternatives flat, so that each one that is ignored has its own first match."""
    return node.parts if isinstance(node, tree.Alternation) else [node]
