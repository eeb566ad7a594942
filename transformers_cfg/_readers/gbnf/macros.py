"""The macros of XGrammar's EBNF, such as `TagDispatch(...)`: what their arguments mean."""

import re
from collections.abc import Callable
from typing import Any

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.free_text import dispatch, runs_of, token_dispatch
from transformers_cfg._expression.nodes import (
    Characters,
    Expression,
    Intersection,
    Repeat,
    Rule,
    Tokens,
    choice,
    sequence,
)
from transformers_cfg._work_meter import WorkMeter

_DISPATCH_OPTIONS = {"loop_after_dispatch": True, "excludes": ()}
# For each macro: its named arguments with their defaults, and a right call for an error to show.
MACROS: dict[str, tuple[dict[str, Any], str]] = {
    "TagDispatch": (
        _DISPATCH_OPTIONS,
        '("<a>", rule), loop_after_dispatch=true, excludes=("<b>",)',
    ),
    "TokenTagDispatch": (_DISPATCH_OPTIONS, "(7, rule), loop_after_dispatch=true, excludes=(8,)"),
    "Token": ({}, "7, 8"),
    "ExcludeToken": ({}, "7, 8"),
    "Regex": ({"json_string": False, "flags": ""}, '"[a-z]+", json_string=false, flags="is"'),
    "Substring": ({}, '"one ", "two"'),
}
_FLAGS = {"i": re.IGNORECASE, "s": re.DOTALL, "u": 0}
_UNESCAPED_IN_JSON = Characters(_ranges.complement(((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))))


class Macro:
    """One call of a macro. An argument is a str, an int, a bool, a rule, or a tuple of those."""

    def __init__(self, name: str, source: Source, offset: int, meter: WorkMeter) -> None:
        self.name, self.source, self.offset, self.meter = name, source, offset, meter
        self.arguments: list[Any] = []
        self.named: dict[str, Any] = {}
        self.references: list[Tokens] = []

    def expand(self) -> Expression:
        defaults, _ = MACROS[self.name]
        for name, value in self.named.items():
            if name not in defaults:
                raise self._error(f"has no argument {name!r}")
            if type(value) is not type(defaults[name]):
                raise self._error(f"cannot take this value for {name}")
        options = defaults | self.named
        if self.name == "TagDispatch":
            pairs, excludes = self._triggers(_is_text, options["excludes"])
            return dispatch(pairs, excludes, options["loop_after_dispatch"], self.meter)
        if self.name == "TokenTagDispatch":
            pairs, excludes = self._triggers(_is_id, options["excludes"])
            return self._token_dispatch(pairs, excludes, options["loop_after_dispatch"])
        if self.name == "Regex":
            return self._regex(**options)
        if self.name == "Substring":
            return self._substring()
        if not (self.arguments and all(map(_is_id, self.arguments))):
            raise self._error("takes one or more token ids")
        return self._tokens(self.arguments, negated=self.name == "ExcludeToken")

    def _triggers(
        self, is_trigger: Callable[[Any], bool], excludes: tuple[Any, ...]
    ) -> tuple[dict[Any, Expression], tuple[Any, ...]]:
        pairs: dict[Any, Expression] = {}
        for pair in self.arguments:
            match pair:
                case (trigger, Rule() as rule) if is_trigger(trigger):
                    if pairs.setdefault(trigger, rule) is not rule:
                        raise self._error(f"has two rules for the trigger {trigger!r}")
                case _:
                    raise self._error("takes pairs of a trigger and a rule")
        if not all(map(is_trigger, excludes)):
            raise self._error("cannot take this value for excludes")
        if both := pairs.keys() & excludes:
            raise self._error(f"has {min(both)!r} both as a trigger and in excludes")
        return pairs, excludes

    def _token_dispatch(
        self, pairs: dict[int, Expression], excludes: tuple[int, ...], loops: bool
    ) -> Expression:
        free = self._tokens([*pairs, *excludes], negated=True)
        call = choice(*(sequence(self._tokens([token]), rule) for token, rule in pairs.items()))
        return token_dispatch(free, call, loops)

    def _tokens(self, ids: list[int], negated: bool = False) -> Tokens:
        which = tuple(range(token, token + 1) for token in ids)
        self.references.append(Tokens(which, negated, self.source, self.offset))
        return self.references[-1]

    def _regex(self, json_string: bool, flags: str) -> Expression:
        from ..regex.python import PatternReader

        if [type(argument) for argument in self.arguments] != [str]:
            raise self._error("takes one pattern")
        if not _FLAGS.keys() >= set(flags):
            raise self._error("knows only the flags i, s and u")
        bits = sum(_FLAGS[flag] for flag in set(flags)) if "flags" in self.named else re.DOTALL
        pattern = Source(self.arguments[0], "its pattern")
        try:
            node = PatternReader(self.meter).expression(pattern, bits | re.ASCII)
        except GrammarError as error:
            raise self.source.error(self.offset, f"in this Regex: {error}") from None
        return Intersection(node, Repeat(_UNESCAPED_IN_JSON, 0, None)) if json_string else node

    def _substring(self) -> Expression:
        if not all(isinstance(chunk, str) for chunk in self.arguments):
            raise self._error("takes literals")
        return runs_of(self.arguments)

    def _error(self, fault: str) -> GrammarError:
        example = f"{self.name}({MACROS[self.name][1]})"
        return self.source.error(self.offset, f"{self.name} {fault}; write it as in {example}")


def _is_text(value: Any) -> bool:
    return isinstance(value, str) and value != ""


def _is_id(value: Any) -> bool:
    return type(value) is int and value < 2**32
