"""Finds likely mistakes in a grammar that is well formed."""

import re
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import pairwise

from .. import _ranges
from .._analysis.blanks import blank_nodes
from .._analysis.lengths import derived_from, least_costs
from .._analysis.notation import show_text
from .._analysis.terminals import is_writable
from .._errors import GrammarError, Source
from .._expression import Choice, Expression, Repeat, Rule, Text, walk
from .._grammar import Grammar
from .._readers.files import Format
from .._readers.gbnf import Reader
from .._readers.gbnf_terminals import class_members, read_literal
from .._readers.guards import check_size
from .._regularity import groups
from .lexemes import Lexeme, lexemes_of
from .portability import portability_notes

Finding = tuple[int, str]  # an offset and a message

_SHOWN = 50
_UNBOUNDED = "allows unbounded whitespace, which a model may write until its tokens run out"
_LARK_DEFINITION = re.compile(r"^[ \t]*[?!]*(\w+)(?:\{[^}\n]*\})?(?:\.-?\d+)?[ \t]*:", re.MULTILINE)
_CATCHING = threading.Lock()  # warnings are caught for the whole process


@dataclass(frozen=True)
class Review:
    grammar: Grammar | GrammarError
    warnings: list[str]  # likely mistakes
    notes: list[str]  # fine here, but not in llama.cpp


def review(source: Source, format: Format, load: Callable[[], Grammar]) -> Review:
    """Reviews the grammar that `load` makes of the source. If that fails, a warning may say why."""
    grammar: Grammar | GrammarError
    with _CATCHING, warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            grammar = load()
        except GrammarError as error:
            grammar = error
    mistakes: list[Finding] = []
    notes: list[Finding] = []
    if format == "gbnf":
        with suppress(GrammarError):
            mistakes, notes = _in_gbnf(source)
    elif format == "lark" and isinstance(grammar, Grammar):
        mistakes = _in_lark(source, grammar._expression)
    elif format == "regex" and isinstance(grammar, Grammar):
        mistakes = _in_regex(grammar._expression)
    from_reader = [str(warning.message) for warning in caught if warning.category is UserWarning]
    return Review(grammar, from_reader + _describe(source, mistakes), _describe(source, notes))


def _describe(source: Source, findings: list[Finding]) -> list[str]:
    findings = sorted(set(findings))
    shown = [source.describe(offset, message) for offset, message in findings[:_SHOWN]]
    more = len(findings) - _SHOWN
    return shown + [f"{source.name}: there are {more:,} more like these"] * (more > 0)


def _in_gbnf(source: Source) -> tuple[list[Finding], list[Finding]]:
    check_size(source)
    reader = Reader(source)
    reader.read("root")
    places = {reader.rules[name]: offset for name, offset in reader.defined_at.items()}
    reached = set(walk(reader.rules["root"]))
    used = [rule for rule in places if rule in reached]
    lexemes = lexemes_of(source.text)
    mistakes = [
        *(_unreachable(rule.name, places[rule], "root") for rule in places if rule not in reached),
        *_never_finishing(places),
        *(_unbounded(rule, places[rule]) for rule in _with_endless_whitespace(used)),
        *_slips(source, lexemes),
    ]
    return mistakes, list(portability_notes(source, lexemes))


def _in_lark(source: Source, root: Expression) -> list[Finding]:
    defined = {match[1]: match.start(1) for match in _LARK_DEFINITION.finditer(source.text)}
    rules = [node for node in walk(root) if isinstance(node, Rule) and node.name]
    places = {rule: defined.get(rule.name, 0) for rule in rules}
    # Terminals that are ignored, or are parts of others, leave no rule behind.
    words = Counter(re.findall(r"\w+", source.text))
    reached = {rule.name for rule in rules} | {w for w in words if w.isupper() and words[w] > 1}
    found = [_unreachable(name, defined[name], "start") for name in defined.keys() - reached]
    found += _never_finishing({rule: places[rule] for rule in rules if rule.name in defined})
    ignoring = re.search(r"^[ \t]*%ignore", source.text, re.MULTILINE)
    for rule in _with_endless_whitespace(rules):
        if ignoring and not rule.name.isupper():  # what is ignored becomes a part of every rule
            found.append((ignoring.start(), f"%ignore {_UNBOUNDED}; write the blanks in the rules"))
        else:
            found.append(_unbounded(rule, places[rule]))
    return found


def _in_regex(root: Expression) -> list[Finding]:
    return [_unbounded(rule, 0) for rule in _with_endless_whitespace([Rule("", root)])]


def _unbounded(rule: Rule, offset: int) -> Finding:
    what = f"the rule {rule.name!r}" if rule.name else "the pattern"
    return offset, f"{what} {_UNBOUNDED}; give it a bound, such as {{0,20}}"


def _unreachable(name: str, offset: int, start: str) -> Finding:
    return offset, f"the rule {name!r} is unreachable: {start!r} never uses it"


def _never_finishing(places: Mapping[Rule, int]) -> Iterator[Finding]:
    costs = least_costs(*places)
    for rule, offset in places.items():
        if rule not in costs:
            parts = _own_parts(rule, lambda node: node not in costs)
            needed = dict.fromkeys(repr(p.name) for p in parts if isinstance(p, Rule) and p.name)
            reason = "it matches no text"
            if needed:
                reason = (
                    f"each alternative needs {' or '.join(list(needed)[:4])}; add one that ends"
                )
            yield offset, f"the rule {rule.name!r} can never finish: {reason}"


def _with_endless_whitespace(rules: list[Rule]) -> Iterator[Rule]:
    """The rules with a loop, by repetition or by recursion, that has nothing but blanks in it."""
    blank = blank_nodes(*rules)
    loops: set[Expression] = {
        node for node in blank if isinstance(node, Repeat) and node.max is None
    }
    for group in groups(Choice(tuple(rule for rule in rules if rule in blank))):
        if len(group) > 1:
            loops.update(node for node in group if not isinstance(node, Rule))
    for rule in rules:
        if found := loops.intersection(_own_parts(rule, lambda _: True)):
            loops -= found
            yield rule


def _own_parts(rule: Rule, keep: Callable[[Expression], bool]) -> list[Expression]:
    """The nodes of a rule's body, up to and including the named rules that it uses."""
    found, seen = [rule.body], {rule.body}
    for node in found:
        if not (isinstance(node, Rule) and node.name):
            new = [part for part in derived_from(node) if part not in seen and keep(part)]
            seen.update(new)
            found += new
    return found


def _slips(source: Source, lexemes: list[Lexeme]) -> Iterator[Finding]:
    """What is legal, but is seldom what its author meant."""
    for before, (kind, text, offset, opens_line) in pairwise(lexemes):
        if kind == "class":
            yield from _slips_in_class(source, text, offset)
        elif kind == "literal":
            literal, _ = read_literal(source, offset)
            if not (isinstance(literal, Text) and is_writable(literal.value)):
                cure = r"write a character past U+FFFF as \UHHHHHHHH, not as a surrogate pair"
                yield offset, f"this literal is not Unicode text, and never matches; {cure}"
        elif kind == "|" and opens_line and before.kind == "definition":
            yield (
                offset,
                f"this | lets {before.text!r} be empty; remove it if you did not mean that",
            )


def _slips_in_class(source: Source, text: str, offset: int) -> Iterator[Finding]:
    if text in ("[]", "[^]"):
        yield offset, f"{text} matches the empty text, not a character; . matches any character"
    start = offset + 1 + text.startswith("[^")
    for place, *ends in class_members(source, start, offset + len(text) - 1):
        low, high = (chr(min(end, _ranges.LAST_CODE_POINT)) for end in ends)
        what = f"the range from {show_text(low)} to {show_text(high)}"
        if low > high:
            cure = r"swap its ends, or write \- for a dash"
            yield place, f"{what} is reversed, and matches nothing; {cure}"
        elif "A" <= low <= "Z" and "a" <= high <= "z":
            yield place, f"{what} also has the signs [\\]^_` in it; write A-Za-z for letters"
        elif source.text[place] in "+,;" and ord(high) > ord(low) + 1 and high not in "[~":
            yield place, rf"{what} has all that lies between them; write \- if you meant a dash"
