"""lark's `dynamic_complete` lexer, for which any split of a text into terminals counts."""

from transformers_cfg._work_meter import WorkMeter

from ...regex import tree
from ...regex.edges import looks_outside
from ...regex.tree import Node
from ..gaps import as_lark_matches
from .network import Network, Role, Terminal, TerminalSet
from .scanner import Lexeme, Scanner


class DynamicLexer:
    def __init__(self, network: Network, ignored: list[Node], meter: WorkMeter) -> None:
        patterns = {each: each.pattern for each in network.terminals if each.pattern}
        self.scanner = Scanner([*patterns.values(), *ignored], meter)
        self.own = {
            terminal: _whole_match(pattern)
            if terminal.role is Role.NEWLINE
            else Lexeme(as_lark_matches(pattern), is_closed=not looks_outside(pattern))
            for terminal, pattern in patterns.items()
        }
        self.outside = tuple(map(_whole_match, ignored))
        self.newlines = tuple(self.own[each] for each in patterns if each.role is Role.NEWLINE)
        self.ignorable = [each.pattern for each in self.outside + self.newlines]

    def lexemes(self, terminal: Terminal, context: TerminalSet) -> tuple[Lexeme, ...]:
        return (self.own[terminal],)

    def ignored(self, context: TerminalSet, in_brackets: bool) -> tuple[Lexeme, ...]:
        return self.outside + self.newlines if in_brackets else self.outside


def _whole_match(pattern: Node) -> Lexeme:
    """A comment or a line break must not stop halfway, so it ends where `re.match` ends it."""
    return Lexeme(tree.atomic(pattern))
