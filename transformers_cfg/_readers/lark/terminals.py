"""Reads terminals. lark joins their parts into one pattern, so they mean what they mean to lark."""

from lark import Token
from lark.exceptions import LarkError
from lark.lexer import Pattern, PatternRE, PatternStr

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.lowering import MAX_COUNT
from transformers_cfg._work_meter import LOOP, SCAN, WorkMeter

from ..regex.costs import charge_pattern
from ..regex.edges import looks_outside
from ..regex.python import PatternError, PatternReader
from ..regex.tree import Node, concat, literal
from .modules import Definition, Module
from .syntax import Tree, first_token, load_grammar

RegexTrees = dict[Pattern, Node]  # the patterns that have been parsed

_PATTERN_WORK = 3  # for the calls into lark and `re` that make and measure one pattern

_LITERALS = load_grammar.PrepareLiterals()
_JOINER = load_grammar.TerminalTreeToPattern()


class Terminals:
    def __init__(self, meter: WorkMeter, nodes: RegexTrees) -> None:
        self.meter = meter
        self.reader = PatternReader(self.meter)
        self.patterns: dict[Definition, Pattern | None] = {}  # None while it is being read
        self.nodes = nodes
        self.checked: set[Node] = set()
        self.has_outward_looks = False  # whether a terminal depends on the text beside it
        self.refused: Token | None = None  # a pattern that is not Python's, and so may be Rust's

    def read(self, part: Tree, module: Module) -> Node:
        """Makes the regex tree of a terminal or a literal."""
        if part.data == "terminal":
            pattern = self.named(module.find(part.children[0]), part.children[0], module)
        else:
            pattern = self.pattern(part, module)
        node = self.node(pattern, part, module)
        if node not in self.checked:
            self.checked.add(node)
            self.has_outward_looks |= looks_outside(node)
        return node

    def of_definition(self, definition: Definition) -> Node:
        """Makes the regex tree of a terminal that has a body."""
        body, module = definition.bodies[-1]
        pattern = self.named(definition, Token("TERMINAL", definition.name, 0), module)
        return self.node(pattern, body, module)

    def pattern(self, part: Tree, module: Module) -> Pattern:
        """Makes the pattern of one part, and charges for it before it is copied into a larger."""
        while part.data in ("value", "expansion", "expansions") and len(part.children) == 1:
            part = part.children[0]
        if part.data in ("nonterminal", "template_usage", "alias"):
            token = first_token(part.children[-1] if part.data == "alias" else part)
            raise module.error(token, "a terminal cannot use rules or aliases; make it a rule")
        weight, fault = SCAN, "has terminals that expand too far"
        if part.data == "terminal":
            name = part.children[0]
            pattern = self.named(module.for_terminals.get(name) or module.find(name), name, module)
        elif part.data in ("literal", "range"):
            pattern = self.literal(part, module)
            # Each character of a string becomes a node. The regex reader charges for its own.
            weight, fault = LOOP if _is_text(pattern) else SCAN, "is too large"
        elif part.data == "expr":
            read_counts(part, module)
            parts = [self.pattern(part.children[0], module), *part.children[1:]]
            pattern = self.join(part.data, parts, part, module)
        else:
            parts = []
            for child in part.children:  # a comprehension would add a frame for each level
                parts.append(self.pattern(child, module))
            pattern = self.join(part.data, parts, part, module)
        self.meter.spend(_PATTERN_WORK + len(pattern.value) * weight, fault)
        return pattern

    def named(self, definition: Definition, name: Token, module: Module) -> Pattern:
        check_has_body(definition, name, module)
        if definition not in self.patterns:
            self.patterns[definition] = None
            *added, (body, home) = definition.bodies
            if added:
                options = [*added, *((option, home) for option in body.children)]
                parts = [self.pattern(*option) for option in options]
                self.patterns[definition] = self.join("expansions", parts, body, home)
            else:
                self.patterns[definition] = self.pattern(body, home)
        if (pattern := self.patterns[definition]) is None:
            raise module.error(name, f"the terminal {name.value} contains itself; make it a rule")
        return pattern

    def literal(self, part: Tree, module: Module) -> Pattern:
        first = part.children[0]
        if part.data == "literal" and first in ('""', '""i'):  # lark refuses it; we allow it
            return PatternStr("")
        try:
            pattern: Pattern = getattr(_LITERALS, part.data)(*part.children).children[0]
        except AssertionError:
            raise module.error(first, "each end of a range must be one character") from None
        except (LarkError, ValueError) as error:
            self.refused = first if first.type == "REGEXP" else None
            fault = error.args[0] if len(error.args) == 1 else "this literal has a bad escape"
            raise module.error(first, f"{fault[0].lower()}{fault[1:100]}") from None
        if isinstance(pattern, PatternRE):
            self.node(pattern, part, module)  # so that an error points at this very literal
        return pattern

    def join(self, kind: str, parts: list[Pattern], whole: Tree, module: Module) -> Pattern:
        # lark sorts alternatives by width, for which it parses each regex again. It gives one that
        # `re` refuses to an engine with no limits, so each must pass our reader first.
        for part in parts:
            if kind == "expansions" and isinstance(part, PatternRE):
                self.node(part, whole, module)
                charge_pattern(self.meter, part.to_regexp(), 0)
        joined: Pattern = getattr(_JOINER, kind)(parts)
        return joined

    def node(self, pattern: Pattern, part: Tree, module: Module) -> Node:
        if pattern in self.nodes:
            return self.nodes[pattern]
        if _is_text(pattern):
            self.nodes[pattern] = concat(map(literal, map(ord, pattern.value)))
        else:
            try:
                self.nodes[pattern] = self.reader.read(Source(pattern.to_regexp(), "it"))
            except (PatternError, GrammarError) as error:
                self.refused = first_token(part) if isinstance(error, PatternError) else None
                # The caret goes under the terminal, since lark has rewritten the pattern.
                raise module.error(first_token(part), f"in this pattern: {error}") from None
        return self.nodes[pattern]


def _is_text(pattern: Pattern) -> bool:
    return isinstance(pattern, PatternStr) and not pattern.flags


def check_has_body(definition: Definition, name: Token, module: Module) -> None:
    if definition.bound_as:
        raise module.error(
            name,
            f"rules= gives {name.value}, so it cannot be a part of a terminal or of %ignore; give "
            "the whole of this terminal in rules=, or make it a rule",
        )
    if not definition.bodies:
        raise module.error(
            name,
            f"{name.value} is only declared (%declare), so it needs a post-lexer. For indentation, "
            "give lark's Indenter as postlex=. Otherwise define it by its text or in rules=, or "
            "remove the rules that use it",
        )


def read_counts(expr: Tree, module: Module) -> tuple[int, int | None]:
    _, operator, *numbers = expr.children
    if not numbers:
        return {"?": (0, 1), "*": (0, None), "+": (1, None)}[operator]
    if any(len(number) > 20 or not 0 <= int(number) <= MAX_COUNT for number in numbers):
        raise module.error(operator, f"expected counts from 0 up to the limit of {MAX_COUNT:,}")
    least, most = int(numbers[0]), int(numbers[-1])
    if most < least:
        swapped = f"~{most}..{least}" if operator == "~" else f"{{{most},{least}}}"
        raise module.error(operator, f"expected the smaller count first: {swapped}")
    return least, None if operator == "{" and len(numbers) == 1 else most  # as in {2,}
