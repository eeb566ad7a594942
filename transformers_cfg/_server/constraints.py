"""The grammar that a request asks for. It is always given as text: a request never names a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import BudgetTooSmall

from .errors import ApiError
from .requests import Request

KeyOrder = Literal["declared", "required", "any"]


def content_grammar(request: Request, key_order: KeyOrder) -> Grammar | None:
    wanted = request.response_format
    schema = wanted.json_schema.schema_ if wanted.json_schema else wanted.schema_
    with blaming("response_format"):
        if wanted.type == "text" and schema is not None:
            raise GrammarError('the type "text" takes no schema; use "json_schema"')
        if wanted.type == "json_schema" and schema is None:
            raise GrammarError('the type "json_schema" needs "json_schema": {"schema": {...}}')
        if wanted.type != "text":
            if request.grammar:
                raise GrammarError("give either this or a grammar, not both")
            schema = {"type": "object"} if schema is None else schema
            return Grammar.from_json_schema(schema, key_order=key_order)
    with blaming("grammar"):
        # As in llama.cpp, an empty grammar is none.
        return Grammar.from_gbnf(request.grammar) if request.grammar else None


@contextmanager
def blaming(param: str) -> Iterator[None]:
    try:
        yield
    except BudgetTooSmall:  # which is the fault of max_tokens
        raise
    except GrammarError as error:
        raise ApiError(400, f"{param}: {error}", param=param, code="invalid_grammar") from None
