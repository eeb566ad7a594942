"""The grammar that a request asks for. It is always given as text: a request never names a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from transformers_cfg._chat.tools import tool_grammar
from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of

from .chat import CLOSING, OPENING
from .errors import ApiError
from .requests import ChatRequest, Request

KeyOrder = Literal["declared", "required", "any"]


def content_grammar(request: Request, key_order: KeyOrder) -> Grammar | None:
    wanted = request.response_format
    schema = wanted.json_schema.schema_ if wanted.json_schema else wanted.schema_
    with _blaming("response_format"):
        if wanted.type == "text" and schema is not None:
            raise GrammarError('the type "text" takes no schema; use "json_schema"')
        if wanted.type == "json_schema" and schema is None:
            raise GrammarError('the type "json_schema" needs "json_schema": {"schema": {...}}')
        if wanted.type != "text":
            if request.grammar:
                raise GrammarError("give either this or a grammar, not both")
            schema = {"type": "object"} if schema is None else schema
            return Grammar.from_json_schema(schema, key_order=key_order)
    with _blaming("grammar"):
        # As in llama.cpp, an empty grammar is none.
        return Grammar.from_gbnf(request.grammar) if request.grammar else None


def chat_grammar(
    request: ChatRequest, vocabulary: Vocabulary, key_order: KeyOrder
) -> Grammar | None:
    """The grammar of a chat's answer: content in its format or tool calls, but not both."""
    content = content_grammar(request, key_order)
    choice = request.tool_choice
    if choice in ("auto", "none") and not request.tools:
        return content
    opening, closing = (
        Grammar.token(tag) if tag in table_of(vocabulary).special_tokens else tag
        for tag in (OPENING, CLOSING)
    )
    with _blaming("tools"):
        calls = tool_grammar(
            [tool.model_dump() for tool in request.tools],
            tool_choice="required" if content and choice == "auto" else choice,
            parallel_tool_calls=request.parallel_tool_calls,
            delimiters=(opening, closing),
            key_order=key_order,
        )
    if content and choice == "none":
        return content
    return content | calls if content and choice == "auto" else calls


@contextmanager
def _blaming(param: str) -> Iterator[None]:
    try:
        yield
    except GrammarError as error:
        raise ApiError(400, f"{param}: {error}", param=param, code="invalid_grammar") from None
