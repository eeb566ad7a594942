"""Renders a chat template in Jinja's sandbox, with the additions that transformers makes."""

import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from datetime import datetime
from functools import lru_cache
from typing import Any, NoReturn

from jinja2 import TemplateError, Undefined, meta, nodes
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import SandboxedEnvironment

from transformers_cfg._errors import GrammarError

# Takes the messages and the template's variables, and writes special tokens by their names.
Render = Callable[[Sequence[Mapping[str, Any]], Mapping[str, Any]], str]


@lru_cache(maxsize=16)
def renderer(source: str) -> Render:
    try:
        template = _environment().from_string(source)
    except (TemplateError, SyntaxError, RecursionError) as error:
        raise GrammarError(f"the chat template is not valid Jinja: {error}") from None
    return lambda messages, variables: template.render(
        deepcopy({**variables, "messages": messages})
    )


@lru_cache(maxsize=16)
def variables_of(source: str) -> frozenset[str]:
    """The names that a template may take from its caller."""
    renderer(source)  # which raises for a mistake
    return frozenset(meta.find_undeclared_variables(_environment().parse(source)))


def _environment() -> SandboxedEnvironment:
    # The sandbox is not the immutable one, since some templates append to lists of their own.
    # The optimizer would cost more than it saves in our few renderings.
    environment = SandboxedEnvironment(
        trim_blocks=True,
        lstrip_blocks=True,
        optimized=False,
        undefined=_Blank,
        extensions=["jinja2.ext.loopcontrols", _GenerationTag],
    )
    environment.filters.update(tojson=_to_json, from_json=json.loads)
    environment.globals.update(raise_exception=_raise, strftime_now=_strftime_now)
    return environment


class _Blank(Undefined):
    """A variable that was not given, such as the date. It counts as empty when texts are joined."""

    def __add__(self, other: Any) -> Any:
        return other

    __radd__ = __add__


class _GenerationTag(Extension):
    """The tag `{% generation %}`, which marks the assistant's text for training."""

    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        next(parser.stream)
        return nodes.Scope(parser.parse_statements(("name:endgeneration",), drop_needle=True))


def _to_json(value: Any, ensure_ascii: bool = False, indent: Any = None, **options: Any) -> str:
    # Filters such as `map` give generators, which become lists.
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, default=list, **options)


def _raise(message: str) -> NoReturn:
    raise TemplateError(message)


def _strftime_now(format: str) -> str:
    return datetime.now().strftime(format)
