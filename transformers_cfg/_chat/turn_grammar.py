"""The grammar of a whole turn in a chat format."""

import re
from collections.abc import Mapping
from functools import cache

from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import free_text
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    EMPTY,
    Characters,
    Difference,
    Expression,
    Repeat,
    Strings,
    Text,
    choice,
    sequence,
)
from transformers_cfg._expression.ranges import of_characters
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._readers.json_schema.emit.markers import marked
from transformers_cfg._readers.json_schema.notation import BLANKS, Literals, Tags

from .layout import ARGUMENTS, FIELD, ID, INDEX, NAME, Calls, Layout
from .markers import after, atoms, trigger, trimmed
from .tool_choice import Choice

_BLANK = Characters(of_characters(BLANKS))
_MAX_BLANKS = 8  # more would let a model stall
# Each index has its own copy of the list of tools, so later calls may have any index.
_EXACT_INDEXES = 16
_ANY_INDEX = "[1-9][0-9]{1,5}"


class TurnGrammar:
    """The builder of a layout's expressions. The markers in `tokens` become token references."""

    def __init__(self, layout: Layout, tokens: frozenset[str]) -> None:
        self._layout, self._tokens = layout, tokens
        self._literal = cache(lambda text: marked(text, tokens))

    def turn(
        self, arguments: Mapping[str, Expression], chosen: Choice, response: Expression | None
    ) -> Expression:
        """Returns a turn, given the arguments of each tool that may be called."""
        layout, calls = self._layout, self._layout.calls
        bodies = []
        after_content = self._ending(layout.content[1])
        if calls and arguments:
            may_talk = response is None and not chosen.is_required
            rest = self._calls(calls, arguments, chosen.is_parallel, may_talk)
            bodies.append(sequence(self._calls_opening(calls), rest))
            for variant in layout.variants:
                each = self._calls(variant, arguments, chosen.is_parallel, may_talk)
                bodies.append(sequence(self._calls_opening(variant), each))
            if calls.after_content is not None:
                more = sequence(self._literal(calls.after_content.lstrip()), rest)
                if may_talk:
                    after_content = choice(after_content, more)
                elif layout.content[0].strip() and response is None:  # the content is empty
                    bodies.append(sequence(self._content_opening(), more))
        if not chosen.is_required:
            content = self._content() if response is None else response
            bodies.append(sequence(self._content_opening(), content, after_content))
        return sequence(self._reasoning(), choice(*bodies))

    def _reasoning(self) -> Expression:
        reasoning, state = self._layout.reasoning, self._layout.state
        if reasoning is None or state == "closed":
            return EMPTY
        closing = self._before_content(reasoning.closing)
        thought = sequence(_text_without([reasoning.closing, *self._layout.ends]), closing)
        if state == "opened":
            return thought
        options = [sequence(self._opening(trimmed(reasoning.opening)), thought), EMPTY]
        if reasoning.closes_alone:
            options.append(sequence(_blanks(), closing))
        return choice(*options)

    def _content_opening(self) -> Expression:
        opening = self._layout.content[0]
        is_loose = self._layout.may_begin_with_blanks
        if opening.strip():
            marker = self._before_content(opening)
            return sequence(_blanks(opening), marker, _blanks() if is_loose else EMPTY)
        return _blanks(opening) if is_loose else EMPTY

    def _before_content(self, marker: str) -> Expression:
        return self._literal(marker.lstrip() if self._layout.has_exact_gap else trimmed(marker))

    def _content(self) -> Expression:
        """Returns free text that a parser cannot take for anything else."""
        layout, calls = self._layout, self._layout.calls
        exits = [layout.content[1], *layout.ends]
        if calls and calls.after_content is not None:
            exits.append(calls.after_content)
        text = _text_without(exits)
        if layout.content[0].strip():
            return text
        starts = []
        if reasoning := layout.reasoning:
            starts += [trigger(reasoning.opening), trigger(reasoning.closing)]
        if calls and calls.after_content is None:
            starts.append(trigger(calls.opening))
        return _not_starting_with(starts, text)

    def _calls(
        self, calls: Calls, arguments: Mapping[str, Expression], is_parallel: bool, may_talk: bool
    ) -> Expression:
        """Returns all that follows the opening of the calls."""
        for name in arguments:
            self._check_name(calls, name)
        closing = self._ending(calls.closing)
        if calls.closing.isspace():
            closing = sequence(_blanks(calls.closing), closing)
        if calls.precede_content and may_talk:
            closing = sequence(self._literal(calls.closing), self._content(), self._ending(""))
        first = self._any_call(calls, arguments, Text(str(calls.first_index)))
        if calls.separator is None or not is_parallel:
            return sequence(first, closing)
        separator = self._literal(calls.separator)
        if INDEX not in calls.call:
            return sequence(first, Repeat(sequence(separator, first), 0, None), closing)
        later = self._any_call(calls, arguments, _pattern(_ANY_INDEX))
        more: Expression = Repeat(sequence(separator, later), 0, None)
        for number in reversed(range(1, _EXACT_INDEXES)):
            call = self._any_call(calls, arguments, Text(str(calls.first_index + number)))
            more = Repeat(sequence(separator, call, more), 0, 1)
        return sequence(first, more, closing)

    def _any_call(
        self, calls: Calls, arguments: Mapping[str, Expression], index: Expression
    ) -> Expression:
        pieces, options = list(filter(None, FIELD.split(calls.call))), []
        # A template that joins its tags with line breaks has one too many if there is no tag.
        spare = Repeat(Text("\n"), 0, 1) if isinstance(calls.notation, Tags) else EMPTY
        for name, expression in arguments.items():
            fields = {NAME: Text(name), ARGUMENTS: sequence(expression, spare), INDEX: index}
            fields[ID] = _pattern(calls.id_pattern)
            options.append(sequence(*(fields.get(p) or self._literal(p) for p in pieces)))
        return choice(*options)

    def _check_name(self, calls: Calls, name: str) -> None:
        start = (calls.opening + calls.call.replace(NAME, name)).lstrip()
        reasoning = self._layout.reasoning
        others = [self._layout.content[0], reasoning.opening if reasoning else ""]
        others = [other for other in others if after(other, calls.opening) is None]
        is_reserved = any(start.startswith(trimmed(other)) for other in others)
        if is_reserved or not re.fullmatch(calls.name_pattern, name):
            raise GrammarError(f"this chat format cannot write the tool name {name!r}; rename it")

    def _calls_opening(self, calls: Calls) -> Expression:
        # SentencePiece drops the first space of a text, also after a special token.
        marker, space, rest = calls.opening.partition(" ")
        if space and marker in self._tokens and isinstance(calls.notation, Literals):
            return sequence(self._opening(marker), Repeat(Text(" "), 0, 1), self._literal(rest))
        return self._opening(calls.opening)

    def _opening(self, text: str) -> Expression:
        return sequence(_blanks(text), self._literal(text.lstrip()))

    def _ending(self, closing: str) -> Expression:
        """Returns a closing text, and an optional end marker for hosts that do not stop at it."""
        parts = [self._literal(closing.rstrip()), _blanks(closing)] if closing.strip() else []
        if self._layout.ends:
            parts.append(Repeat(choice(*map(self._literal, self._layout.ends)), 0, 1))
        return sequence(*parts)


def _blanks(literal: str = "") -> Expression:
    """Returns optional whitespace, with room for as much as a literal has around it."""
    return Repeat(_BLANK, 0, max(_MAX_BLANKS, len(literal) - len(literal.strip())))


def _text_without(literals: list[str]) -> Expression:
    # The names of special tokens are banned as text too, since they would decode like the tokens.
    banned = tuple(dict.fromkeys(filter(None, map(trigger, literals))))
    return free_text.without(Strings(banned) if banned else None)


def _not_starting_with(starts: list[str], text: Expression) -> Expression:
    """Removes the texts that begin with one of `starts`, however its whitespace is laid out."""
    blanks = Repeat(_BLANK, 0, None)
    options = [
        sequence(*(sequence(blanks, Text(atom)) for atom in atoms(start) if atom.strip()))
        for start in starts
    ]
    anything = Repeat(ANY_CHARACTER, 0, None)
    return Difference(text, sequence(choice(*options), anything)) if options else text


@cache
def _pattern(regex: str) -> Expression:
    return definition_of(Grammar.from_regex(regex)).expression
