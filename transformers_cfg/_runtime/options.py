"""Checks the arguments of `generate` that are not about sampling."""

from typing import Any

from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.typed import is_factory, is_type_or_schema

from .backend import Backend
from .sampling import whole_number


def default_batch_size(backend: Backend, options: dict[str, Any]) -> int | None:
    """The backend's size, unless an option such as a tensor or a function may count on the rows."""
    counts_on_rows = any(
        callable(each) or hasattr(each, "shape") or hasattr(each, "get_seq_length")
        for name, value in options.items()
        for each in (value if isinstance(value, list | tuple) else [value])
        if name != "assistant_model"
    )
    return None if counts_on_rows else backend.batch_size


def drop_refused_options(backend: Backend, options: dict[str, Any]) -> None:
    for name in sorted(backend.refused_options.keys() & options.keys()):
        if (value := options.pop(name)) is not None and value is not False:
            raise ValueError(f"generate cannot take {name}; {backend.refused_options[name]}")


def one_for_each(grammar: Any, count: int, has_tools: bool) -> list[Any]:
    if grammar is ... and not has_tools:
        raise TypeError("give a grammar, a type or tools; for free text, give None as the grammar")
    grammar = None if grammar is ... else grammar
    is_list = isinstance(grammar, (list, tuple))
    if is_factory(grammar):
        return [grammar] * count
    for each in grammar if is_list else [grammar]:
        if not isinstance(each, Grammar | None) and not is_type_or_schema(each):
            raise TypeError(
                "expected a Grammar, a type, a schema dict, a list of them or a TokenConstraint "
                f"class, not {each!r:.60}; make a Grammar with Grammar.from_gbnf(text) or "
                "Grammar.from_json_schema(schema)"
            )
    if is_list and len(grammar) != count:
        raise ValueError(
            f"there are {len(grammar)} grammars for {count} prompts; give one for each prompt, "
            "or a single grammar for all"
        )
    return list(grammar) if is_list else [grammar] * count


def optional_count(options: dict[str, Any], name: str, least: int) -> int | None:
    return None if options[name] is None else whole_number(name, options[name], least)


def switch(options: dict[str, Any], name: str) -> bool | None:
    value = options.pop(name, None)
    if value is None or isinstance(value, bool):
        return value
    raise ValueError(f"{name} must be True or False, not {value!r:.60}")


def stop_strings(stop: Any) -> list[str]:
    strings = [] if stop is None else list(stop) if isinstance(stop, (list, tuple)) else [stop]
    if not all(isinstance(string, str) and string for string in strings):
        raise ValueError(
            f"stop must be a string that is not empty, or a list of them: {stop!r:.60}"
        )
    return strings
