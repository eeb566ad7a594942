"""Takes one grammar through the stages, and chooses the builder for its dialect and its lexer."""

from collections.abc import Collection
from dataclasses import replace
from functools import partial
from pathlib import Path

from lark import Token

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._expression.templates import Hole
from transformers_cfg._work_meter import WorkMeter, shared_allowance

from ..guards import check_size, refusing_deep_nesting
from .lexing.settings import DEFAULT_LEXING, Lexing
from .modules import Module, bind, load
from .rules import Builder
from .syntax import Extension, Tree, has_directive, parse
from .terminals import RegexTrees, Terminals


class Reader:
    """A reader of one Lark grammar. It keeps the result of each stage for the linter.

    Only a source with a `path` can import files. The rules and terminals named in `bound` get their
    bodies from the caller.
    """

    def __init__(
        self,
        source: Source,
        path: Path | None = None,
        *,
        bound: Collection[str] = (),
        lexing: Lexing = DEFAULT_LEXING,
    ) -> None:
        self.source, self.path, self.bound, self.lexing = source, path, bound, lexing
        self.imported: dict[Path, Source | None] = {}
        self.holes: list[Hole] = []
        self.is_lexed = lexing != DEFAULT_LEXING  # whether terminals depend on the text around them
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
                return self._build(terminals, start)
            except GrammarError as error:
                refused = terminals.refused
                if self.llguidance or not refused or not self._is_rust(refused, meter):
                    raise
                sign = Extension(refused.start_pos or 0, "a pattern in Rust's syntax")
                self._parse_dialect(meter, error, sign)
            return self._build(self.terminals(meter), start)

    def terminals(self, meter: WorkMeter) -> Terminals:
        if not self.llguidance:
            return Terminals(meter, self.trees)
        from .llguidance.terminals import DialectTerminals

        return DialectTerminals(self.source, meter, self.trees)

    def builder(self, module: Module, terminals: Terminals, *, outline: bool = False) -> Builder:
        """An `outline` is for the linter. It has the text's own rules, as they are written."""
        if outline:  # ignored text becomes a part of every rule
            module = replace(module, ignored=[])
        if self.is_lexed:
            from .lexing.builder import LexingBuilder

            return LexingBuilder(module, terminals, self.lexing.indenter, outline=outline)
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

    def _build(self, terminals: Terminals, start: str) -> Expression:
        if self.llguidance and self.lexing.argument:
            raise self.source.error(
                self.llguidance.offset,
                f"lark would refuse {self.llguidance.name}, so this is llguidance's Lark, which "
                f"takes no {self.lexing.argument}; write it in plain Lark",
            )
        self.is_lexed = self.lexing != DEFAULT_LEXING
        self.module, self.imported = load(self.source, self.statements, self.path, terminals.meter)
        if self.lexing.is_contextual:
            builder = self._contextual_builder(self.module, terminals)
        else:
            if self.bound:
                bind(self.module, self.statements, self.bound)
            builder = self.builder(self.module, terminals)
        root = builder.build(start)
        if terminals.has_outward_looks and not self.is_lexed:
            self.is_lexed = True
            builder = self.builder(self.module, terminals)
            root = builder.build(start)
        if self.bound and self.lexing.is_contextual:
            # lark has compiled the text as it is. This refuses a given name inside a terminal.
            bind(self.module, self.statements, self.bound)
            self.builder(self.module, self.terminals(terminals.meter)).build_rules(start)
        self.holes = builder.all_holes()
        return root

    def _contextual_builder(self, module: Module, terminals: Terminals) -> Builder:
        from .lexing.builder import ContextualBuilder
        from .lexing.productions import compile_with_lark

        compile = partial(compile_with_lark, self.source, self.path, self.imported)
        return ContextualBuilder(module, terminals, self.lexing.indenter, compile, self.bound)
