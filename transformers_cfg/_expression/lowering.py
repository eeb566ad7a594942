"""Lowers an expression to a program of numbered nodes, which the kernel compiles."""

from transformers_cfg import _kernel
from transformers_cfg._errors import GrammarError

from .nodes import (
    Block,
    Characters,
    Choice,
    Difference,
    Document,
    Expression,
    Indentation,
    Intersection,
    Repeat,
    Rule,
    Sequence,
    Span,
    Strings,
    Tagged,
    Text,
    Tokens,
    Unordered,
    parts_of,
)

MAX_COUNT = _kernel.UNBOUNDED - 1


_SHARED: dict[Expression, _kernel.Grammar | None] = {}  # each is compiled when it is first needed


def share(node: Expression) -> Expression:
    """Has a part of many grammars compiled only once, and kept for as long as the process lives.

    It must have no token reference and no indentation, and must never change.
    """
    _SHARED.setdefault(node)
    return node


def lower(root: Expression) -> tuple[_kernel.Grammar, list[Tokens]]:
    """Returns the compiled grammar, and its token references in the kernel's order."""
    program = _kernel.Program()
    references: list[Tokens] = []
    known_references: dict[object, int] = {}  # deduplicated, since each costs a vocabulary scan
    numbers: dict[Expression, int] = {}
    number = numbers.__getitem__
    rules: list[Rule] = []
    embedded: list[_kernel.Grammar] = []

    # A node comes after its parts. A rule comes before its body, which is what breaks cycles.
    stack: list[Expression | None] = [root]
    parents: list[Expression] = []
    while stack:
        node = stack.pop()
        if node is None:  # all parts of the last parent are done
            node = parents.pop()
            if node in numbers:
                continue
            if type(node) is Sequence:
                numbers[node] = program.sequence(list(map(number, node.parts)))
            elif type(node) is Choice:
                numbers[node] = program.choice(list(map(number, node.parts)))
            elif type(node) is Repeat:
                numbers[node] = program.repeat(number(node.body), *_counts(node))
            elif type(node) is Intersection:
                numbers[node] = program.intersection(number(node.left), number(node.right))
            elif type(node) is Difference:
                numbers[node] = program.difference(number(node.left), number(node.right))
            elif type(node) is Unordered:
                numbers[node] = _unordered(program, node, list(map(number, parts_of(node))))
            elif type(node) is Block:
                numbers[node] = program.block(number(node.body), node.hang)
            elif type(node) is Document:
                numbers[node] = program.document(number(node.body), node.unit, node.tab_width)
        elif node in numbers:
            continue
        elif type(node) is Text:
            numbers[node] = program.text(utf8(node.value))
        elif node in _SHARED and node is not root:
            part = _SHARED[node] = _SHARED[node] or lower(node)[0]
            numbers[node] = program.embedded(len(embedded))
            embedded.append(part)
        elif type(node) is Characters:
            numbers[node] = program.characters(node.ranges)
        elif type(node) is Rule:
            numbers[node] = program.rule()
            rules.append(node)
            stack.append(node.body)
        elif type(node) is Tokens:
            reference = known_references.setdefault((node.which, node.negated), len(references))
            if reference == len(references):
                references.append(node)
            numbers[node] = program.token(reference)
        elif type(node) is Strings:
            numbers[node] = program.strings(list(map(utf8, node.values)))
        elif type(node) is Span:
            numbers[node] = program.span(utf8(node.text))
        elif type(node) is Tagged:
            tags = [(utf8(opening), utf8(closing)) for opening, closing in node.tags]
            numbers[node] = program.tagged(utf8(node.text), tags)
        elif type(node) is Indentation:
            numbers[node] = program.indentation()
        else:
            parents.append(node)
            stack.append(None)
            stack.extend(parts_of(node))

    for rule in rules:
        program.define(number(rule), number(rule.body))
    return _kernel.Grammar(program, number(root), embedded), references


def utf8(text: str) -> bytes:
    """Encodes a text. A lone surrogate becomes ill-formed UTF-8, which never matches."""
    return text.encode("utf-8", "surrogatepass")


def _unordered(program: _kernel.Program, node: Unordered, parts: list[int]) -> int:
    slots = [
        (
            [(utf8(option.literal), option.satisfies) for option in slot.options],
            slot.required,
            slot.order,
            slot.absence_satisfies,
            slot.key is not None,
        )
        for slot in node.slots
    ]
    least, most = _counts(node)
    flags = node.distinct, node.is_set, node.is_compared, node.is_python, utf8(node.delimiters)
    return program.unordered(parts, slots, least, most, node.clauses, *flags)


def _counts(repeat: Repeat | Unordered) -> tuple[int, int]:
    if repeat.min > MAX_COUNT:
        raise GrammarError(f"a count of {repeat.min:,} is over the limit of {MAX_COUNT:,}")
    # No model writes four billion of anything, so a larger maximum is the same as none.
    most = _kernel.UNBOUNDED if repeat.max is None else min(repeat.max, _kernel.UNBOUNDED)
    return repeat.min, most
