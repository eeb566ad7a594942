"""The expression for each type of format."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

from transformers_cfg._errors import Source
from transformers_cfg._expression.free_text import dispatch, token_dispatch
from transformers_cfg._expression.nodes import (
    ANY_CHARACTER,
    Expression,
    Intersection,
    Repeat,
    choice,
    sequence,
)
from transformers_cfg._work_meter import SCAN, WorkMeter

from ..gbnf.xgrammar import XGrammarReader
from ..guards import check_size
from ..regex.python import PatternReader
from .fields import Field
from .markers import Markers
from .schemas import Schemas
from .triggers import Call, triggered_text


class _Ends(NamedTuple):
    """The ends of the nearest tag around a format, which its free text must not run over."""

    strings: tuple[str, ...] = ()
    tokens: tuple[Field, ...] = ()


class _Tag(NamedTuple):
    begin: Field  # a string, or the id or name of a token
    begins_with_token: bool
    rest: Expression  # the content and the end


class Formats:
    """The reader of the formats of one structural tag."""

    def __init__(self, markers: Markers, meter: WorkMeter) -> None:
        self._markers, self._meter = markers, meter
        self._patterns = PatternReader(meter)
        self._schemas = schemas = Schemas(markers, meter)
        self._readers: dict[str, Callable[[Field, _Ends], Expression]] = {
            "const_string": lambda format, _: markers.literal(format["value"]),
            "regex": self._regex,
            "grammar": self._grammar,
            "json_schema": lambda format, _: schemas.of_format(format, "json"),
            "qwen_xml_parameter": lambda format, _: schemas.of_format(format, "qwen_xml"),
            "any_text": self._any_text,
            "token": lambda format, _: markers.token(format["token"]),
            "exclude_token": self._exclude_token,
            "any_tokens": self._any_tokens,
            "sequence": lambda format, ends: sequence(*self._elements(format, ends)),
            "or": lambda format, ends: choice(*self._elements(format, ends)),
            "optional": partial(self._repetition, 0, 1),
            "star": partial(self._repetition, 0, None),
            "plus": partial(self._repetition, 1, None),
            "repeat": self._repeat,
            "tag": lambda format, _: self._any_tag(self._tag(format)),
            "tags_with_separator": self._tags_with_separator,
            "triggered_tags": self._triggered_tags,
            "token_triggered_tags": self._token_triggered_tags,
            "dispatch": self._dispatch,
            "token_dispatch": self._token_dispatch,
        }

    def whole(self, top: Field) -> Expression:
        """Reads a structural tag in its present or its legacy form, or a format by itself."""
        if top.get("type", "structural_tag").value != "structural_tag":
            return self._format(top, _Ends())
        if top.has("structures"):
            tags = list(map(self._structure, top["structures"].items()))
            expression = self._text_with_tags(top, tags, ())
        else:
            expression = self._format(top["format"], _Ends())
        top.refuse_unknown_keys()
        return expression

    def _format(self, format: Field, ends: _Ends) -> Expression:
        self._meter.spend(1 + sum(map(len, ends)) * SCAN)
        expression = self._readers[format["type"].one_of(self._readers)](format, ends)
        format.refuse_unknown_keys()
        return expression

    def _regex(self, format: Field, _: _Ends) -> Expression:
        pattern = format["pattern"]
        source = Source(pattern.text(may_be_empty=True), "<regex>")
        with pattern.locating_errors():
            return self._patterns.expression(source, re.DOTALL | re.ASCII)

    def _grammar(self, format: Field, _: _Ends) -> Expression:
        syntax, grammar = format.get("syntax", "ebnf").one_of(("ebnf", "lark")), format["grammar"]
        source = Source(grammar.text())
        with grammar.locating_errors():
            check_size(source)
            if syntax == "lark":
                from ..lark.reader import Reader as LarkReader  # lark is slow to import

                # XGrammar has only this dialect. The directive comes last, to keep line numbers.
                return LarkReader(Source(f"{source.text}\n%llguidance {{}}")).read()
            reader = XGrammarReader(source, WorkMeter(source.name), keep_lexemes=False, bound=())
            reader.read_rules()
            return reader.expression("root")

    def _any_text(self, format: Field, ends: _Ends) -> Expression:
        banned, max_chars = format.excludes() + ends.strings, format.limit("max_chars")
        if (max_tokens := format.limit("max_tokens")) is not None:
            if banned or max_chars is not None:
                raise format["max_tokens"].error(
                    "tokens cannot be counted in text that has max_chars, excludes, or a tag's end "
                    'as a string. Use max_chars, or "any_tokens" with a token as the end'
                )
            return Repeat(self._markers.any_token_except([*ends.tokens]), 0, max_tokens)
        limited = Repeat(ANY_CHARACTER, 0, max_chars)
        if not banned:
            return limited
        text = dispatch({}, banned, False, self._meter)
        return text if max_chars is None else Intersection(text, limited)

    def _exclude_token(self, format: Field, ends: _Ends) -> Expression:
        excluded = format.optional_items("exclude_tokens")
        return self._markers.any_token_except([*excluded, *ends.tokens])

    def _any_tokens(self, format: Field, ends: _Ends) -> Expression:
        return Repeat(self._exclude_token(format, ends), 0, format.limit("max_tokens"))

    def _elements(self, format: Field, ends: _Ends) -> list[Expression]:
        return [self._format(each, ends) for each in format["elements"].items()]

    def _repetition(self, least: int, most: int | None, format: Field, ends: _Ends) -> Expression:
        return Repeat(self._format(format["content"], ends), least, most)

    def _repeat(self, format: Field, ends: _Ends) -> Expression:
        least, most = format["min"].count(), format["max"].count(-1)
        if 0 <= most < least:
            raise format["max"].error(f"this is below min ({least}); write -1 for no maximum")
        return self._repetition(least, None if most < 0 else most, format, ends)

    def _tag(self, tag: Field) -> _Tag:
        tag.get("type", "tag").one_of(("tag",))
        begin, end = tag["begin"], tag["end"]
        if isinstance(end.value, Mapping):
            token = _token_in(end)
            ends, closing = _Ends(tokens=(token,)), self._markers.token(token)
        else:
            options = end.items() if isinstance(end.value, (list, tuple)) else [end]
            closing = choice(*map(self._markers.literal, options))
            ends = _Ends(tuple(each.value for each in options if each.value))
        rest = sequence(self._format(tag["content"], ends), closing)
        tag.refuse_unknown_keys()
        is_token = isinstance(begin.value, Mapping)
        return _Tag(_token_in(begin) if is_token else begin, is_token, rest)

    def _structure(self, structure: Field) -> _Tag:
        """Reads a tag of the legacy form."""
        content = self._schemas.of_structure(structure["schema"])
        begin, end = structure["begin"], self._markers.literal(structure["end"])
        structure.refuse_unknown_keys()
        return _Tag(begin, False, sequence(content, end))

    def _tags(self, format: Field) -> list[_Tag]:
        return list(map(self._tag, format["tags"].items()))

    def _any_tag(self, *options: _Tag) -> Expression:
        token, literal = self._markers.token, self._markers.literal
        return choice(
            *(
                sequence(token(begin) if is_token else literal(begin), rest)
                for begin, is_token, rest in options
            )
        )

    def _tags_with_separator(self, format: Field, _: _Ends) -> Expression:
        tags = one = self._any_tag(*self._tags(format))
        separator = format["separator"]
        separator.text(may_be_empty=True)
        if not format.flag("stop_after_first"):
            tags = sequence(one, Repeat(sequence(self._markers.literal(separator), one), 0, None))
        return tags if format.flag("at_least_one") else Repeat(tags, 0, 1)

    def _triggered_tags(self, format: Field, ends: _Ends) -> Expression:
        return self._text_with_tags(format, self._tags(format), ends.strings)

    def _text_with_tags(self, format: Field, tags: list[_Tag], ends: tuple[str, ...]) -> Expression:
        triggers = dict.fromkeys(each.text() for each in format["triggers"].items())
        calls = []
        for tag in tags:
            if tag.begins_with_token:
                raise tag.begin.error('this tag begins with a token; use "token_triggered_tags"')
            self._meter.spend(len(triggers) * SCAN)
            found = list(filter(tag.begin.text().startswith, triggers))
            if len(found) != 1:
                raise tag.begin.error(f"exactly one trigger must start this, but {len(found)} do")
            calls.append(Call(found[0], tag.begin, tag.rest))
        banned = format.excludes() + ends
        free = partial(
            triggered_text, triggers, calls, banned, markers=self._markers, meter=self._meter
        )
        return self._counting(format, tags, free)

    def _token_triggered_tags(self, format: Field, ends: _Ends) -> Expression:
        tags, triggers = self._tags(format), format["trigger_tokens"].items()
        keys = set().union(*map(self._markers.keys, triggers))
        for tag in tags:
            if not tag.begins_with_token:
                raise tag.begin.error('this tag begins with text; use "triggered_tags"')
            if not self._markers.keys(tag.begin) <= keys:
                raise tag.begin.error("this token is no trigger; add it to trigger_tokens")
        excluded = [*triggers, *format.optional_items("exclude_tokens"), *ends.tokens]
        free = self._markers.any_token_except(excluded)
        return self._counting(
            format, tags, lambda loops: token_dispatch(free, self._any_tag(*tags), loops)
        )

    def _counting(
        self, format: Field, tags: list[_Tag], with_calls: Callable[[bool], Expression]
    ) -> Expression:
        """Applies `at_least_one` and `stop_after_first`. `with_calls` takes whether it loops."""
        loops = not format.flag("stop_after_first")
        if not format.flag("at_least_one"):
            return with_calls(loops)
        first = self._any_tag(*tags)
        return sequence(first, with_calls(True)) if loops else first

    def _dispatch(self, format: Field, ends: _Ends) -> Expression:
        rules = self._rules(format, ends, lambda trigger: frozenset([trigger.text()]))
        calls = [Call(trigger.text(), trigger, rest) for trigger, rest in rules]
        triggers, loops = [call.trigger for call in calls], format.flag("loop", True)
        return triggered_text(triggers, calls, format.excludes(), loops, self._markers, self._meter)

    def _token_dispatch(self, format: Field, ends: _Ends) -> Expression:
        rules = self._rules(format, ends, self._markers.keys)
        excluded = [trigger for trigger, _ in rules] + format.optional_items("exclude_tokens")
        free = self._markers.any_token_except(excluded)
        calls = choice(*(sequence(self._markers.token(trigger), rest) for trigger, rest in rules))
        return token_dispatch(free, calls, format.flag("loop", True))

    def _rules(
        self, format: Field, ends: _Ends, keys_of: Callable[[Field], frozenset[int | str]]
    ) -> list[tuple[Field, Expression]]:
        """Reads pairs of a trigger and a format. Two triggers are the same if they share a key."""
        rules, seen = [], set[int | str]()
        for rule in format["rules"].items():
            if len(pair := rule.items()) != 2:
                raise rule.error("a rule must be a list of two items: a trigger and a format")
            if not seen.isdisjoint(keys := keys_of(pair[0])):
                raise pair[0].error('an earlier rule has this trigger; join the two with an "or"')
            seen |= keys
            rules.append((pair[0], self._format(pair[1], ends)))
        return rules


def _token_in(format: Field) -> Field:
    """Returns the id or name in a format of the type "token", as a tag's begin or end may be."""
    format.get("type", "token").one_of(("token",))
    token = format["token"]
    format.refuse_unknown_keys()
    return token
