"""Expressions for free text: any text up to a marker, or any text without the marker.

Markers that are a few strings become the automaton of Aho and Corasick (1975), which gives plain
loops and so the fastest masks. Other regular markers become a difference.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace

from transformers_cfg._errors import GrammarError
from transformers_cfg._work_meter import LOOP, SCAN, WorkMeter

from . import ranges as _ranges
from .automata import Automaton, explore, expression_of
from .lowering import lower
from .nodes import (
    ANY_CHARACTER,
    EMPTY,
    NOTHING,
    Choice,
    Difference,
    Expression,
    Intersection,
    Repeat,
    Strings,
    Text,
    Tokens,
    choice,
    sequence,
)
from .operands import as_operand
from .operators import as_count
from .regularity import why_not_regular

_ANY_TEXT = Repeat(ANY_CHARACTER, 0, None)
# Markers become an automaton only up to this number of strings, and this length of each.
_MAX_STRINGS = 8
_MAX_LENGTH = 64


def without(marker: Expression | None) -> Expression:
    if marker is None:
        return _ANY_TEXT
    texts, tokens = _split(marker)
    text = _avoiding(texts + _spellings(tokens))
    # An alternative that never matches still names the tokens, which makes them special.
    return choice(text, sequence(NOTHING, *tokens)) if tokens else text


def until(marker: Expression, max_length: int | None, max_tokens: int | None) -> Expression:
    texts, tokens = _split(marker)
    if max_tokens is not None:
        max_tokens = as_count("max_tokens", max_tokens)
        if max_length is not None or not isinstance(marker, Tokens):
            raise GrammarError(
                "max_tokens needs a marker that is one Grammar.token(...), and no max_length. "
                "For a marker that is text, limit the characters with max_length"
            )
        return sequence(Repeat(replace(marker, negated=not marker.negated), 0, max_tokens), marker)

    if max_length is not None:
        max_length = as_count("max_length", max_length)
    banned = texts + _spellings(tokens)
    options = [_ending_at_first(texts, banned, max_length)] if texts else []
    if tokens:
        options.append(sequence(_limited(_avoiding(banned), max_length), choice(*tokens)))
    return choice(*options)


def shortest(body: Expression) -> Expression:
    """Matches the sentences of a regular expression that do not begin with a shorter one."""
    return Difference(body, sequence(body, Repeat(ANY_CHARACTER, 1, None)))


def runs_of(chunks: list[str]) -> Expression:
    """Matches any run of consecutive chunks, or the empty text."""
    runs: list[Expression] = [EMPTY]  # those that begin at each chunk, from the last one
    for chunk in reversed(chunks):
        runs.append(sequence(Text(chunk), choice(EMPTY, runs[-1])))
    return choice(*runs)


def _split(marker: Expression) -> tuple[list[Expression], list[Tokens]]:
    """Splits the alternatives of a marker into those that are text and those that are tokens."""
    options = marker.parts if isinstance(marker, Choice) else (marker,)
    texts = [as_operand(each) for each in options if not isinstance(each, Tokens)]
    if reason := why_not_regular(choice(*texts)):
        raise GrammarError(
            f"a marker must be a Grammar.token(...) or a regular grammar, but {reason}"
        )
    if lower(choice(*texts))[0].accepts(b""):
        raise GrammarError("a marker must not match the empty text, which occurs everywhere")
    return texts, [option for option in options if isinstance(option, Tokens)]


def _spellings(tokens: list[Tokens]) -> list[Expression]:
    """The names of the tokens. Free text must avoid them, or it would decode like a marker."""
    return [Text(t.which) for t in tokens if isinstance(t.which, str) and not t.negated]


def _avoiding(banned: list[Expression]) -> Expression:
    if (strings := _few_strings(banned)) is None:
        return Difference(_ANY_TEXT, sequence(_ANY_TEXT, choice(*banned), _ANY_TEXT))
    return text_before("", strings)


def _ending_at_first(
    markers: list[Expression], banned: list[Expression], max_length: int | None
) -> Expression:
    """Matches text and then a marker, provided that nothing banned ends any sooner."""
    ends, strings = _few_strings(markers), _few_strings(banned)
    if ends is None or strings is None:
        too_late = sequence(_ANY_TEXT, choice(*banned), Repeat(ANY_CHARACTER, 1, None))
        text = Repeat(ANY_CHARACTER, 0, max_length)
        return Difference(sequence(text, choice(*markers)), too_late)
    return choice(
        *(sequence(_limited(text_before(end[:-1], strings), max_length), Text(end)) for end in ends)
    )


def text_before(ending: str, banned: tuple[str, ...]) -> Expression:
    """Matches the texts that contain no banned string, even with `ending` after them."""
    finals: set[int] = set()
    trie = _trie(banned)

    def row_of(prefix: str, number_of: Callable[[str], int]) -> dict[int, _ranges.Ranges]:
        if not any(string in prefix + ending for string in banned):
            finals.add(number_of(prefix))
        return {} if prefix.endswith(banned) else _moves(trie, prefix, number_of)

    return expression_of(Automaton(list(explore("", row_of)), finals))


def dispatch(
    triggers: Mapping[str, Expression], banned: tuple[str, ...], loops: bool, meter: WorkMeter
) -> Expression:
    """Matches text with no banned string, in which each trigger is followed by its expression.

    Of two triggers that end together, the longer counts. Unless it `loops`, the text ends there.
    """
    strings = *triggers, *banned
    meter.spend(sum(len(string) ** 2 for string in strings) * SCAN, "has too long triggers")
    finals: set[int] = set()
    trie, is_banned = _trie(strings), set(banned).__contains__

    def row_of(
        prefix: str | None, number_of: Callable[[str | None], int]
    ) -> Mapping[int, _ranges.Ranges | Expression]:
        suffixes = [prefix[start:] for start in range(len(prefix))] if prefix else []
        meter.spend(len(suffixes) * LOOP, "has too long triggers")
        if any(map(is_banned, suffixes)):
            return {}
        if trigger := next(filter(triggers.__contains__, suffixes), None):
            return {number_of("" if loops else None): triggers[trigger]}
        finals.add(number_of(prefix))
        return {} if prefix is None else _moves(trie, prefix, number_of)

    start: str | None = ""  # None is the state after the one dispatch of a text that does not loop
    return expression_of(Automaton(list(explore(start, row_of, meter)), finals))


def token_dispatch(free: Tokens, calls: Expression, loops: bool) -> Expression:
    """Matches `free` tokens with `calls` among them. Unless it `loops`, a call ends the text."""
    if loops:
        return Repeat(choice(free, calls), 0, None)
    return sequence(Repeat(free, 0, None), Repeat(calls, 0, 1))


def _trie(strings: Iterable[str]) -> dict[str, dict[str, None]]:
    """For each proper prefix of a string, the characters that come next, in order."""
    trie: dict[str, dict[str, None]] = defaultdict(dict)
    for string in strings:
        for length, character in enumerate(string):
            trie[string[:length]][character] = None
    return trie


def _moves(
    trie: dict[str, dict[str, None]], prefix: str, number_of: Callable[[str], int]
) -> dict[int, _ranges.Ranges]:
    """The transitions of a state, which is the longest suffix of the text that begins a string."""
    targets: dict[str, str] = {}  # by the next character
    for start in range(len(prefix) + 1):
        for character in trie.get(prefix[start:], ()):
            targets.setdefault(character, prefix[start:] + character)
    row = {number_of(target): _ranges.of_characters(on) for on, target in targets.items()}
    return row | {0: _ranges.complement(_ranges.of_characters(targets))}


def _limited(text: Expression, max_length: int | None) -> Expression:
    if max_length is None:
        return text
    return Intersection(text, Repeat(ANY_CHARACTER, 0, max_length))


def _few_strings(markers: list[Expression]) -> tuple[str, ...] | None:
    strings: list[str] = []
    for marker in markers:
        if not isinstance(marker, (Text, Strings)):
            return None
        strings += [marker.value] if isinstance(marker, Text) else marker.values
    is_small = len(strings) <= _MAX_STRINGS and max(map(len, strings), default=0) <= _MAX_LENGTH
    return tuple(strings) if is_small else None
