"""lark's `dynamic_complete` lexer, for which any split of a text into terminals counts."""

from transformers_cfg._work_meter import WorkMeter

from ...regex import tree
from ...regex.edges import looks_outside
from ...regex.tree import AHEAD, Node
from ..gaps import as_lark_matches
from .network import Network, Role, Terminal, TerminalSet
from .scanner import Lexeme, Scanner


class DynamicLexer:
    def __init__(self, network: Network, ignored: list[Node], meter: WorkMeter) -> None:
        patterns = {each: each.pattern for each in network.terminals if each.pattern}
        self.own = {
            terminal: _whole_match(pattern)
            if terminal.role is Role.NEWLINE
            else _any_match(pattern)
            for terminal, pattern in patterns.items()
        }
        self.outside = tuple(map(_whole_match, ignored))
        lexemes = *self.own.values(), *self.outside
        self.scanner = Scanner([each.pattern for each in lexemes], meter, is_patient=True)
        self.newlines = tuple(self.own[each] for each in patterns if each.role is Role.NEWLINE)
        self.ignorable = [each.pattern for each in self.outside + self.newlines]

    def lexemes(self, terminal: Terminal, context: TerminalSet) -> tuple[Lexeme, ...]:
        return (self.own[terminal],)

    def ignored(self, context: TerminalSet, in_brackets: bool) -> tuple[Lexeme, ...]:
        return self.outside + self.newlines if in_brackets else self.outside


def _any_match(pattern: Node) -> Lexeme:
    """A first `(?!...)` that sees only the terminal becomes a difference, which needs no states.

    One that ends in `$` always does, as in `/(?!(if|else)$)[a-z]+\\b/`.
    """
    is_closed, unless = not looks_outside(pattern), []
    parts = list(pattern.parts) if isinstance(pattern, tree.Concat) else []
    while parts and isinstance(look := parts[0], tree.Look) and look.negated and look.side == AHEAD:
        if not is_closed and not _ends_in_dollar(look.body):
            break
        unless.append(tree.concat([tree.look(AHEAD, look.body), tree.ANYTHING]))
        del parts[0]
    rest = tree.concat(parts) if unless else pattern
    return Lexeme(as_lark_matches(rest), is_closed, unless=tuple(unless))


def _ends_in_dollar(node: Node) -> bool:
    if isinstance(node, tree.Alternation):
        return all(map(_ends_in_dollar, node.parts))
    last = node.parts[-1:] if isinstance(node, tree.Concat) else ()
    return any(tree.END in tree.bottom_up(each) for each in last)


def _whole_match(pattern: Node) -> Lexeme:
    """A comment or a line break must not stop halfway, so it ends where `re.match` ends it."""
    return Lexeme(tree.atomic(pattern))
