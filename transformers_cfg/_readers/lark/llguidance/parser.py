"""Parses llguidance's Lark by recursive descent, into trees of the shape that lark's parser makes.

These kinds of node are new. A parametric rule is a template whose one parameter is `_`.

    and          the operands of `&`
    not          the operand of `~`
    conditional  an alternative, and the function of its `%if`
    call         a rule, and the function after its `::`
    given        the rule of an `@name`
    tokens       a token reference
    json, regex  the directive's token, and its `Payload`
    lark         the same, with the statements of the nested grammar
    options      the same, as a statement, for `%llguidance`
    limited      a rule's body, and then an `option` for each one that changes its language
"""

import re
from dataclasses import dataclass, field
from typing import Any

import lark
from lark import Token

from transformers_cfg._errors import did_you_mean
from transformers_cfg._limits import limits
from transformers_cfg._work_meter import LOOP

from ...guards import too_deep
from ..syntax import DIRECTIVE, Tree
from .parameters import read_argument, read_condition
from .scanner import Scanner

PARAMETER = "_"

_NAME = re.compile(
    r"(?P<RULE>_?[a-z](?:[_a-z0-9]|-(?!>))*)|(?P<TERMINAL>_?[A-Z](?:[_A-Z0-9]|-(?!>))*)"
)
_GIVEN = re.compile(r"[-\w]+")
_MODIFIERS = re.compile(r"(?:!\??|\?!?)(?=[_a-z])")
_NUMBER = re.compile(r"[+-]?[0-9]+")
_OPERATOR = re.compile(r"[?*+]|~(?=[ \t]*[0-9])|\{(?=[ \t]*[0-9,])")
_STRING = re.compile(r'(?P<STRING>"[^"\\\n]*(?:\\.[^"\\\n]*)*"i?)')
_REGEXP = re.compile(r"(?P<REGEXP>/[^/\\]*(?:\\[\s\S][^/\\]*)*/[imslux]*)")
_TOKENS = re.compile(r"<[^<>\s]+>|<\[[^<>\n]*\]>")
_OPTION = re.compile(r"[a-z_]+")
_ENDS = ("\n", "\r", "|", ")", "]", "}", "&", "->", "%if")
_AN_ITEM = 'a "literal", a /pattern/, a name, a <token> or a bracket'

_OPTIONS = ("lazy", "suffix", "max_tokens", "max_chars", "capture", "stop_capture")
_REFUSED_OPTIONS = {
    "stop": "it takes text back from the model. Write suffix=, which keeps that text",
    "temperature": "a grammar sets no temperature here. Give one to generate",
}


@dataclass(frozen=True)
class Payload:
    """What follows a directive. It is no tree, so that a search for names does not enter it."""

    text: str
    value: Any = field(compare=False)  # a JSON value, or the statements of a nested grammar


def _tree(kind: str, *children: Any) -> Tree:
    return lark.Tree(kind, list(children))


def _symbol(name: Token) -> Tree:
    return _tree("terminal" if name.type == "TERMINAL" else "nonterminal", name)


class Parser(Scanner):
    has_parameter = False  # whether the rule that is being read has one
    depth = 0

    def statements(self, is_nested: bool = False) -> list[Tree]:
        found = []
        self.skip_lines()
        while self.offset < len(self.text) and not (is_nested and self.is_at("}")):
            self.has_parameter = False
            found.append(self.directive() if self.is_at("%") else self.definition())
            if self.offset < len(self.text) and not self.is_at("\r", "\n", *"}" * is_nested):
                raise self.unexpected("the end of the line")
            self.skip_lines()
        return found

    def directive(self) -> Tree:
        start = self.offset
        if self.take("%ignore"):
            return _tree("ignore", self.expansions())
        if self.take("%import"):
            return self.import_statement()
        if self.take("%declare"):
            return _tree("declare", *map(_symbol, iter(self.name, None)))
        if self.is_at("%llguidance", "%grammar_options"):
            return _tree("options", *self.payload())
        if self.is_at("%override", "%extend"):
            message = "llguidance's Lark has no %override or %extend; define the name in one place"
            raise self.source.error(start, message)
        raise self.unexpected("a definition, such as `name: ...`")

    def import_statement(self) -> Tree:
        place = _tree("import_rel" if self.take(".") else "import_lib", *self.names("."))
        if self.take("("):
            names = self.names(",")
            self.require(")")
            return _tree("import", place, _tree("name_list", *names))
        return _tree("import", place, *([self.required_name()] if self.take("->") else []))

    def definition(self) -> Tree:
        self.token(_MODIFIERS)
        name = self.required_name("a definition, such as `name: ...`")
        parameters, options, start = [], [], self.offset
        if name.type == "RULE":
            if self.is_at("::") and not self.is_at("::="):
                self.take("::")
                self.require(PARAMETER, "::_ after the name of a rule with a parameter")
                self.note(start, "a rule with a parameter")
                parameters, self.has_parameter = [Token("RULE", PARAMETER, start)], True
            elif self.take("{"):
                parameters = self.names(",")
                self.require("}")
            options = self.options() if self.take("[") else []
        if self.take("."):
            self.required(_NUMBER, "a number")
        self.require(":", "a colon after the name")
        body = self.expansions()
        if name.type == "TERMINAL":
            return _tree("term", name, body)
        head = _tree("rule_modifiers"), name, _tree("template_params", *parameters)
        return _tree("rule", *head, _tree("limited", body, *options) if options else body)

    def options(self) -> list[Tree]:
        found: dict[Token, Tree] = {}
        while not found or self.take(","):
            start, name = self.offset, self.required(_OPTION, "an option, such as lazy")
            self.note(start, "an option of a rule")
            if name not in _OPTIONS:
                known = did_you_mean(name, _OPTIONS)[2:] or f"there are {', '.join(_OPTIONS)}"
                hint = _REFUSED_OPTIONS.get(name, known)
                raise self.source.error(start, f"the option {name:.40} is not supported: {hint}")
            if name in found:
                raise self.source.error(start, f"{name} is given twice; keep one")
            found[name] = _tree("option", name)
            if name != "lazy" and (name != "capture" or self.is_at("=")):
                self.require("=", f"= and a value after {name}")
                is_count = name.startswith("max_")
                value = self.required(_NUMBER, "a number") if is_count else self.value()
                found[name].children.append(value)
        self.require("]", "a comma or a ]")
        return [option for name, option in found.items() if "capture" not in name]

    def expansions(self) -> Tree:
        alternatives = []
        while True:
            operands = [self.expansion()]
            while self.is_at("&"):
                self.note(self.offset, "the operator &")
                self.take("&")
                operands.append(self.expansion())
            if len(operands) > 1 and not all(operand.children for operand in operands):
                raise self.unexpected("a terminal on each side of &")
            alternative = _tree("and", *operands) if len(operands) > 1 else operands[0]
            alternatives.append(self.with_suffixes(alternative))
            line_end = self.offset
            if self.is_at("\r", "\n"):
                self.skip_lines()
            if not self.take("|"):
                self.offset = line_end
                return _tree("expansions", *alternatives)

    def with_suffixes(self, alternative: Tree) -> Tree:
        """Reads an alternative's alias, which has no effect, and its condition."""
        if self.take("->"):
            self.required_name()
        if not self.is_at("%if"):
            return alternative
        self.note(self.offset, "%if")
        if not self.has_parameter:
            raise self.source.error(self.offset, "%if needs a rule with ::_ after its name")
        self.take("%if")
        return _tree("conditional", alternative, read_condition(self))

    def expansion(self) -> Tree:
        items = []
        while self.offset < len(self.text) and not self.is_at(*_ENDS):
            start, is_negated = self.offset, self.take("~")
            item = self.group() if self.is_at("(", "[") else self.value()
            if is_negated:
                self.note(start, "the operator ~")
                item = _tree("not", item)
            operator = self.token(_OPERATOR)
            items.append(
                _tree("expr", item, operator, *self.counts(operator)) if operator else item
            )
        return _tree("expansion", *items)

    def group(self) -> Tree:
        start, closing = self.offset, ")" if self.is_at("(") else "]"
        self.enter()
        inside = self.expansions()
        self.leave(start, closing)
        return inside if closing == ")" else _tree("maybe", inside)

    def enter(self) -> None:
        """Moves past an opening bracket."""
        self.depth += 1
        if self.depth > limits().nesting:
            raise too_deep(self.source.name)
        self.move_to(self.offset + 1)

    def leave(self, start: int, closing: str) -> None:
        self.depth -= 1
        if not self.take(closing):
            raise self.source.error(start, "expected this bracket to be closed")

    def counts(self, operator: Token) -> list[str]:
        """Reads the numbers after an operator. In braces, a lone one is a minimum."""
        if operator == "~":
            least = self.required(_NUMBER, "a number")
            return [least, self.required(_NUMBER, "a number") if self.take("..") else least]
        if operator != "{":
            return []
        self.note(operator.start_pos, "a count in braces")
        first = self.token(_NUMBER) or "0"
        last = self.token(_NUMBER) if self.take(",") else first
        self.require("}", "a count: {3}, {3,}, {3,5} or {,5}")
        return [first, last] if last else [first]

    def value(self) -> Tree:
        start = self.offset
        if string := self.token(_STRING):
            if self.take(".."):
                return _tree("value", _tree("range", string, self.required(_STRING, "a literal")))
            return _tree("value", _tree("literal", string))
        if name := self.name():
            return _tree("value", self.use_of(name))
        if pattern := self.token(_REGEXP):
            return _tree("value", _tree("literal", pattern))
        if self.is_at('"', "/"):
            raise self.source.error(start, f"expected a {self.text[start]} to close this literal")
        if reference := self.token(_TOKENS):
            self.note(start, "a token reference")
            self.meter.spend(reference.count(",") * LOOP)
            return _tree("value", _tree("tokens", reference))
        if self.take("@"):
            self.note(start, "a reference to a grammar")
            given = _tree("nonterminal", self.required(_GIVEN, "the name of a grammar"))
            return _tree("value", _tree("given", given))
        if self.is_at("%json", "%regex", "%lark", "%int_ranges"):
            directive, payload = self.payload()
            return _tree("value", _tree(directive[1:], directive, payload))
        raise self.unexpected(_AN_ITEM)

    def use_of(self, name: Token) -> Tree:
        start = self.offset
        if name.type == "RULE" and self.take("::"):
            argument = read_argument(self, self.has_parameter)
            self.note(start, "a rule with a parameter")
            return _tree("call", _symbol(name), argument)
        if name.type == "RULE" and self.is_at("{") and not _OPERATOR.match(self.text, start):
            self.enter()
            arguments = [self.value()]
            while self.take(","):
                arguments.append(self.value())
            self.leave(start, "}")
            return _tree("template_usage", _symbol(name), *arguments)
        return _symbol(name)

    def payload(self) -> tuple[Token, Payload]:
        start, directive = self.offset, self.required(DIRECTIVE, "a directive")
        self.note(start, directive.value)
        if directive == "%int_ranges":
            raise self.source.error(start, "%int_ranges is not supported; write a pattern instead")
        if directive != "%lark":
            return directive, Payload(*self.json())
        opening, has_parameter = self.offset, self.has_parameter
        if not self.is_at("{"):
            raise self.unexpected("a grammar in braces")
        self.enter()
        statements = self.statements(is_nested=True)
        self.leave(opening, "}")
        self.has_parameter = has_parameter
        return directive, Payload(self.text[opening : self.offset], statements)

    def name(self) -> Token | None:
        if (name := self.token(_NAME)) and "-" in name:
            self.note((name.start_pos or 0) + name.index("-"), "a hyphen in a name")
        return name

    def required_name(self, wanted: str = "a name") -> Token:
        if (name := self.name()) is None:
            raise self.unexpected(wanted)
        return name

    def names(self, separator: str) -> list[Token]:
        found = [self.required_name()]
        while self.take(separator):
            found.append(self.required_name())
        return found
