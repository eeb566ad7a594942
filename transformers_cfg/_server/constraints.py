"""The grammar that a request asks for. It is always given as text: a request never names a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Literal

from transformers_cfg._errors import GrammarError
from transformers_cfg._grammar import Grammar
from transformers_cfg._masks.matcher import BudgetTooSmall
from transformers_cfg._runtime.clients import for_a_client, read_gbnf_or_lark
from transformers_cfg._tokens.vocabulary import Vocabulary

from .errors import ApiError
from .requests import Request, StructuredOutputs

KeyOrder = Literal["declared", "required", "any"]


def content_grammar(
    request: Request, key_order: KeyOrder, vocabulary: Vocabulary
) -> Grammar | None:
    wanted = request.response_format
    schema = wanted.json_schema.schema_ if wanted.json_schema else wanted.schema_
    with blaming("response_format"):
        if wanted.type in ("text", "structural_tag") and schema is not None:
            raise GrammarError(f'the type "{wanted.type}" takes no schema; use "json_schema"')
        if wanted.type == "json_schema" and schema is None:
            raise GrammarError('the type "json_schema" needs "json_schema": {"schema": {...}}')
        tag = wanted.model_dump(include={"format", "structures", "triggers"}, exclude_none=True)
        if tag and wanted.type != "structural_tag":
            raise GrammarError(f'only the type "structural_tag" takes "{min(tag)}"')
        if wanted.type != "text":
            if request.grammar or request.structured_outputs:
                other = "a grammar" if request.grammar else "structured_outputs"
                raise GrammarError(f"give either this or {other}, not both")
            if wanted.type == "structural_tag":
                tag["type"] = wanted.type
                return Grammar.from_structural_tag(tag, tokenizer=vocabulary)
            schema = {"type": "object"} if schema is None else schema
            return Grammar.from_json_schema(schema, key_order=key_order)
    if request.structured_outputs:
        with blaming("structured_outputs"):
            if request.grammar:
                raise GrammarError("give either this or a grammar, not both")
            return _structured(request.structured_outputs, key_order, vocabulary)
    with blaming("grammar"):
        # As in llama.cpp, an empty grammar is none.
        return Grammar.from_gbnf(request.grammar) if request.grammar else None


def _structured(wanted: StructuredOutputs, key_order: KeyOrder, vocabulary: Vocabulary) -> Grammar:
    if wanted.regex is not None:
        return Grammar.from_regex(wanted.regex)
    if wanted.choice is not None:
        return Grammar.from_choices(wanted.choice)
    if wanted.grammar is not None:
        return read_gbnf_or_lark(wanted.grammar)
    if wanted.structural_tag is not None:
        return Grammar.from_structural_tag(wanted.structural_tag, tokenizer=vocabulary)
    return Grammar.from_json_schema(
        {"type": "object"} if wanted.json_object else wanted.json_,
        key_order=key_order,
        whitespace="compact" if wanted.disable_any_whitespace else "bounded",
        additional_properties=False if wanted.disable_additional_properties else None,
    )


@contextmanager
def blaming(param: str) -> Iterator[None]:
    try:
        yield
    except BudgetTooSmall:  # which is the fault of max_tokens
        raise
    except GrammarError as error:
        message = f"{param}: {for_a_client(error)}"
        raise ApiError(400, message, param=param, code="invalid_grammar") from None
