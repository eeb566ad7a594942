"""The grammar in the flat arguments of a request to an engine's server.

No argument can name a file.
"""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from transformers_cfg._errors import GrammarError, did_you_mean, reworded
from transformers_cfg._grammar import Grammar
from transformers_cfg._limits import limits, over_limit
from transformers_cfg._masks.typed import with_grammars

from ._packing import pack, unpack

_GRAMMARS_KEPT = 128

# Each argument that holds a grammar, with its reader and the options that the reader takes.
_FORMATS: dict[str, tuple[Callable[..., Grammar], set[str]]] = {
    "grammar_gbnf": (Grammar.from_gbnf, {"grammar_start"}),
    "grammar_lark": (Grammar.from_lark, {"grammar_start"}),
    "grammar_regex": (Grammar.from_regex, set()),
    "grammar_json_schema": (Grammar.from_json_schema, {"grammar_whitespace", "grammar_key_order"}),
    "grammar_choices": (Grammar.from_choices, set()),
    "grammar_builtin": (Grammar.builtin, set()),
    "grammar_packed": (unpack, set()),
}
_BUDGET = "grammar_budget"


def grammar_args(grammar: Any, *, budget: bool = True) -> dict[str, Any]:
    """The `extra_args`, or `vllm_xargs`, that make a request follow a grammar or a type.

    With `budget`, the sentence is completed within the request's `max_tokens`.
    """
    [grammar] = with_grammars([grammar])
    if not isinstance(grammar, Grammar):
        raise TypeError(
            f"expected a Grammar, a type or a schema dict, not {type(grammar).__name__}"
        )
    return {"grammar_packed": pack(grammar), _BUDGET: int(budget)}


def ours_among(arguments: Mapping[str, Any] | None) -> dict[str, Any]:
    """The arguments that begin with `grammar`. The others belong to other processors."""
    given = (arguments or {}).items()
    return {name: value for name, value in given if str(name).partition("_")[0] == "grammar"}


def read_request(arguments: Mapping[str, Any] | None) -> tuple[Grammar | None, bool]:
    """The grammar if there is one, and whether the token budget is enabled."""
    ours = ours_among(arguments)
    if not ours:
        return None, False
    budget = ours.pop(_BUDGET, 1)
    if budget not in (0, 1):
        raise GrammarError(f"{_BUDGET} must be 0 or 1, not {budget!r:.60}")
    format = _format_of(ours)
    try:
        key = json.dumps([format, ours.pop(format), ours])
    except (TypeError, ValueError, RecursionError):
        raise GrammarError(
            f"{format} must be plain data; for a Grammar, pass grammar_args(grammar)"
        ) from None
    return _compile(key), bool(budget)


def _format_of(arguments: dict[str, Any]) -> str:
    formats = [name for name in arguments if name in _FORMATS]
    if len(formats) != 1:
        raise GrammarError(
            f"give exactly one of {', '.join(_FORMATS)}; not {', '.join(arguments):.200}. For a "
            "Grammar object, pass grammar_args(grammar)"
        )
    options = _FORMATS[formats[0]][1]
    for name in sorted(arguments.keys() - options - set(formats)):
        hint = did_you_mean(name, [*options, _BUDGET]) or "; leave it out"
        raise GrammarError(f"{formats[0]} takes no {name:.60}{hint}")
    return formats[0]


@lru_cache(_GRAMMARS_KEPT)
def _compile(key: str) -> Grammar:
    format, source, options = json.loads(key)
    if len(source if isinstance(source, str) else key) > limits().source_size:
        raise over_limit("source_size", f"{format} is too long")
    kinds = {"grammar_choices": (list,), "grammar_json_schema": (str, dict, bool)}
    if not isinstance(source, kinds.get(format, (str,))):
        wanted = "a list of strings" if format == "grammar_choices" else "a string"
        raise GrammarError(f"{format} must be {wanted}, not {source!r:.60}")
    for name, value in options.items():
        if not isinstance(value, str):
            raise GrammarError(f"{name} must be a string, not {value!r:.60}")
    named = {name.removeprefix("grammar_"): value for name, value in options.items()}
    try:
        return _FORMATS[format][0](source, **named)
    except (TypeError, ValueError) as error:
        raise reworded(error, f"{format}: {error}") from None
