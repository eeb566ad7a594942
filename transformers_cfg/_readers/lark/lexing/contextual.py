"""lark's contextual lexer, which chooses among the terminals that the parser can take next.

It tries them in a fixed order, takes the first that matches, and never backtracks. A string that a
regex of the same priority matches whole is a keyword: the regex reads it, and the token is renamed.
"""

from collections import defaultdict
from collections.abc import Mapping

from lark.lexer import PatternStr, TerminalDef
from lark.lexer import Scanner as LarksScanner

from transformers_cfg._work_meter import COPY, WorkMeter

from ...regex import tree
from ...regex.tree import AHEAD, Node
from .network import Network, Role, Terminal, TerminalSet
from .scanner import Lexeme, Scanner

# Older versions of lark compare a token with a keyword up to `$`, so a line feed may follow it.
_AFTER_A_KEYWORD = tree.repetition(
    tree.literal(ord("\n")), 0, 0 if hasattr(LarksScanner, "fullmatch") else 1
)


class ContextualLexer:
    def __init__(
        self,
        network: Network,
        definitions: Mapping[Terminal, TerminalDef],
        ignored: list[Terminal],
        meter: WorkMeter,
    ) -> None:
        self.network, self.definitions, self.meter = network, definitions, meter
        self.patterns = {each: each.pattern for each in definitions if each.pattern}
        self.texts = {
            each: tree.concat(tree.literal(ord(character)) for character in found.pattern.value)
            for each, found in definitions.items()
            if isinstance(found.pattern, PatternStr)
        }
        self.scanner = Scanner(
            [*self.patterns.values(), *self.texts.values()], meter, is_patient=False
        )
        self.always_ignored = ignored
        self.newlines = [each for each in definitions if each.role is Role.NEWLINE]
        self.ignorable = [self.patterns[each] for each in ignored + self.newlines]
        # A pattern ends where `re.match` ends it, whatever could come next.
        self.matches = {
            each: pattern if each in self.texts else tree.atomic(pattern)
            for each, pattern in self.patterns.items()
        }
        self.as_keyword = {
            each: tree.concat([self.patterns[each], _AFTER_A_KEYWORD]) for each in self.texts
        }
        self.keywords = {each: self.keywords_of(each) for each in definitions}
        self.tables: dict[TerminalSet, Mapping[Terminal, tuple[Lexeme, ...]]] = {}
        self.gaps: dict[tuple[TerminalSet, bool], tuple[Lexeme, ...]] = {}
        self.winners: dict[tuple[Terminal, ...], Node] = {}

    def lexemes(self, terminal: Terminal, context: TerminalSet) -> tuple[Lexeme, ...]:
        return () if terminal in self.always_ignored else self.table(context).get(terminal, ())

    def ignored(self, context: TerminalSet, in_brackets: bool) -> tuple[Lexeme, ...]:
        if (context, in_brackets) not in self.gaps:
            dropped = self.always_ignored + (self.newlines if in_brackets else [])
            lexemes = (lexeme for each in dropped for lexeme in self.table(context).get(each, ()))
            self.gaps[context, in_brackets] = tuple(
                lexeme for lexeme in lexemes if not lexeme.keyword and not lexeme.unless
            )
        return self.gaps[context, in_brackets]

    def table(self, context: TerminalSet) -> Mapping[Terminal, tuple[Lexeme, ...]]:
        if context in self.tables:
            return self.tables[context]
        candidates = {*self.network.members(context), *self.always_ignored, *self.newlines}
        ordered = sorted(candidates & self.definitions.keys(), key=self.rank)
        keywords = {each: [k for k in ordered if k in self.keywords[each]] for each in ordered}
        embedded = {
            keyword
            for each in ordered
            for keyword in keywords[each]
            if {*self.definitions[keyword].pattern.flags} <= {*self.definitions[each].pattern.flags}
        }
        self.meter.spend(len(ordered) ** 2 * COPY / 4, "has too many terminals for its lexer")
        table: dict[Terminal, tuple[Lexeme, ...]] = defaultdict(tuple)
        earlier: list[Terminal] = []
        for each in (each for each in ordered if each not in embedded):
            # lark decides whether to ignore a token before it renames it.
            renamed = [] if each in self.always_ignored else keywords[each]
            unless = tuple(self.as_keyword[keyword] for keyword in renamed)
            table[each] += (Lexeme(self.winner(each, each, earlier), unless=unless),)
            for index, keyword in enumerate(renamed):
                same = [k for k in renamed[:index] if self.may_be_equal(k, keyword)]
                unless = tuple(self.as_keyword[k] for k in same)
                winner = self.winner(each, keyword, earlier)
                table[keyword] += (Lexeme(winner, False, self.as_keyword[keyword], unless),)
            earlier.append(each)
        self.tables[context] = table
        return table

    def rank(self, terminal: Terminal) -> tuple[int, int, int, str]:
        found = self.definitions[terminal]
        return -found.priority, -found.pattern.max_width, -len(found.pattern.value), found.name

    def winner(self, terminal: Terminal, read_as: Terminal, earlier: list[Terminal]) -> Node:
        """Makes the pattern that matches a terminal only where no earlier one matches."""
        first = self.scanner.first(self.patterns[read_as])
        rivals = [each for each in earlier if self.scanner.first(self.patterns[each]) & first]
        key = terminal, *rivals
        if key not in self.winners:
            fails = [tree.look(AHEAD, self.patterns[rival], negated=True) for rival in rivals]
            self.winners[key] = tree.concat([*fails, self.matches[terminal]])
        return self.winners[key]

    def keywords_of(self, terminal: Terminal) -> set[Terminal]:
        """The strings that a regex matches whole, when nothing follows them."""
        if terminal in self.texts:
            return set()
        scanner, priority = self.scanner, self.definitions[terminal].priority
        first = scanner.first(self.patterns[terminal])
        self.meter.spend(len(self.texts) * COPY, "has too many terminals for its lexer")
        return {
            string
            for string, text in self.texts.items()
            if self.definitions[string].priority == priority and scanner.first(text) & first
            for whole in [Lexeme(self.matches[terminal], is_closed=True, keyword=text)]
            if scanner.automaton((whole,), scanner.start).all_labels
        }

    def may_be_equal(self, one: Terminal, other: Terminal) -> bool:
        """Whether two keywords may match a common text."""
        left, right = self.definitions[one].pattern, self.definitions[other].pattern
        if len(left.value) != len(right.value) or not (left.flags or right.flags):
            return left.value.rstrip("\n") == right.value.rstrip("\n")
        both = Lexeme(self.patterns[one], keyword=self.patterns[other])
        return bool(self.scanner.automaton((both,), self.scanner.start).all_labels)
