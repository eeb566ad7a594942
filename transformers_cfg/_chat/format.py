"""`ChatFormat`: how a model writes its reasoning, its answer and its tool calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from copy import copy
from dataclasses import replace
from typing import Any

from transformers_cfg._analysis.bytewise import viable_prefix
from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._grammar import Grammar, definition_of, grammar_of
from transformers_cfg._masks.typed import KEY_ORDER
from transformers_cfg._readers.json_schema.notation import BLANKS
from transformers_cfg._tokens.text import text_or_name
from transformers_cfg._tokens.vocabulary import Vocabulary, as_vocabulary, table_of
from transformers_cfg._work_meter import TOOL, WorkMeter, shared_allowance

from .custom_tools import custom_arguments, split_tools
from .description import describe
from .layout import ARGUMENTS, NAME, Layout, ReasoningState, literals_of
from .markers import before
from .message import Message
from .sources import layout_of, template_of
from .stated import stated_layout
from .template import Render
from .tool_arguments import arguments_grammar
from .tool_choice import ToolChoice, read_tool_choice
from .tool_definitions import Tool
from .tools import HERMES
from .turn_grammar import TurnGrammar
from .turn_parser import TurnParser


class ChatFormat:
    """The way in which a model writes a turn. It gives both a grammar and a parser for the turn.

    `from_tokenizer` and `from_template` derive it from a chat template. The constructor states one:

    - `call` is the text of one call, with the fields `{name}` and `{arguments}`, and perhaps `{id}`
      or `{index}`. `separator` stands between two calls, or is None if there is one at most.
    - `arguments` is "json", "python", "gemma", or the tag of one argument, with the fields `{key}`
      and `{value}`.
    - `calls`, `content` and `reasoning` are the opening and closing texts of those parts.
    - `thinking` says how the prompt leaves the reasoning: "optional", "opened" or "closed".
    - Markers that are special tokens of the `tokenizer` become token references.

    >>> format = ChatFormat(call="<function={name}>{arguments}</function>")
    >>> format.parse('<function=add>{"a": 1}</function>').tool_calls
    [ToolCall(name='add', arguments={'a': 1})]
    """

    def __init__(
        self,
        *,
        call: str | None = None,
        arguments: str = "json",
        separator: str | None = "\n",
        calls: tuple[str, str] = ("", ""),
        content: tuple[str, str] = ("", ""),
        reasoning: tuple[str, str] | None = None,
        thinking: ReasoningState = "optional",
        tokenizer: Any = None,
    ) -> None:
        layout = stated_layout(call, arguments, separator, calls, content, reasoning, thinking)
        self._set(layout, None if tokenizer is None else as_vocabulary(tokenizer))

    @classmethod
    def from_tokenizer(cls, tokenizer: Any, **variables: Any) -> ChatFormat:
        """The format of the chat template of a `tokenizer`, whose special tokens it refers to.

        `variables` are those that the template gets for the prompt, such as `enable_thinking`, or
        another `chat_template`. A format that cannot be derived raises a `GrammarError`.

        >>> ChatFormat.from_tokenizer(tokenizer).parse("Hello.<|im_end|>").content
        'Hello.'
        """
        vocabulary = Vocabulary.from_tokenizer(tokenizer)
        return _whole(format_of(*template_of(tokenizer, vocabulary, variables), vocabulary))

    @classmethod
    def from_template(cls, jinja_text: str, **variables: Any) -> ChatFormat:
        """The format of the chat template `jinja_text`. All its markers are text.

        `variables` are those that the template gets for the prompt, such as `enable_thinking`. A
        format that cannot be derived raises a `GrammarError`.

        >>> ChatFormat.from_template(tokenizer.chat_template).grammar().accepts("Hello.")
        True
        """
        if not isinstance(jinja_text, str):
            raise TypeError(f"expected the template as a str, not {type(jinja_text).__name__}")
        return _whole(format_of(jinja_text, variables, None))

    def grammar(
        self,
        tools: Iterable[Tool] | None = None,
        *,
        tool_choice: ToolChoice = "auto",
        response: Any = None,
        parallel_tool_calls: bool = True,
        **schema_options: Any,
    ) -> Grammar:
        """The grammar of a turn: the reasoning if any, and then content or calls of the `tools`.

        `tool_choice` is "auto", "none", "required", one tool, or OpenAI's "allowed_tools". Without
        `parallel_tool_calls` there is one call at most. `response` is a grammar, a schema or a type
        for the content, which is then an alternative to calls. `schema_options` are those of
        `Grammar.from_json_schema`, for the tools. What cannot be enforced raises a `GrammarError`.

        >>> format = ChatFormat(reasoning=("<think>", "</think>"))
        >>> format.grammar(response=list[int]).accepts("<think>Two primes.</think>[2, 3]")
        True
        """
        layout, tools = self._layout_for(response), [] if tools is None else tools
        functions, custom = split_tools(tools)
        chosen = read_tool_choice(tool_choice, functions, parallel_tool_calls)
        if chosen.names and not layout.calls:
            raise GrammarError(f"{layout.why_no_calls}; state a format with ChatFormat(call=...)")
        if not functions and layout.calls and not layout.calls.has_marker:
            layout = replace(layout, calls=None)  # so that the content may begin with a bracket
        arguments: dict[str, Expression] = {}
        with shared_allowance():
            meter, options = WorkMeter("the list of tools"), {"key_order": "any", **schema_options}
            for name in chosen.names:
                assert layout.calls
                notation = layout.calls.notation
                meter.spend(TOOL, "is too long")
                if name in custom:
                    arguments[name] = custom_arguments(name, custom[name], notation, self._tokens)
                else:
                    each = arguments_grammar(name, functions[name], options, notation, self._tokens)
                    arguments[name] = definition_of(each).expression
        if response is not None and not isinstance(response, Grammar):
            response = Grammar.from_json_schema(response, key_order=KEY_ORDER)
        content = None if response is None else definition_of(response).expression
        turn = TurnGrammar(layout, self._tokens).turn(arguments, chosen, content)
        return grammar_of(Definition(turn, "<chat format>"))

    def parse(
        self,
        text: str,
        tools: Iterable[Tool] | None = None,
        *,
        response: Any = None,
        **schema_options: Any,
    ) -> Message:
        """The reasoning, content and calls in the `text` of a turn, with special tokens by name.

        `tools`, `response` and `schema_options` are those of the grammar. The tools tell the type
        of an argument where the notation does not. A call that is cut short or malformed raises a
        `ValueError`.

        >>> ChatFormat(call="[CALL]{name}{arguments}").parse("Wait. [CALL]now{}")
        Message(reasoning='', content='Wait.', tool_calls=[ToolCall(name='now', arguments={})])
        """
        parser = self.parser(tools, response=response, **schema_options)
        parser.feed(text)
        parser.finish()
        return parser.message

    def parser(
        self, tools: Iterable[Tool] | None = None, *, response: Any = None, **schema_options: Any
    ) -> TurnParser:
        """An incremental parser of one turn, with the `tools`, `response` and `schema_options`.

        Its `feed(text)` and `finish()` return what is new, and its `message` holds the sum.

        >>> parser = ChatFormat(reasoning=("<think>", "</think>")).parser()
        >>> [(delta.kind, delta.text) for delta in parser.feed("<think>Hm.</thi")]
        [('reasoning', 'Hm.')]
        """
        schemas = None if tools is None else split_tools(tools)[0]
        return TurnParser(self._layout_for(response), schemas, schema_options, response is not None)

    def __str__(self) -> str:
        return describe(self._layout, self._tokens)

    def _layout_for(self, response: Any) -> Layout:
        layout = self._layout
        if layout.may_begin_with_blanks and _has_leading_blanks(response):
            return replace(layout, has_exact_gap=True)
        return layout

    def _set(self, layout: Layout, vocabulary: Vocabulary | None) -> ChatFormat:
        names = table_of(vocabulary).special_tokens if vocabulary else ()
        texts = "\0".join(literals_of(layout))
        self._layout, self._tokens = layout, frozenset(name for name in names if name in texts)
        return self


def format_of(
    template: str | Render, variables: Mapping[str, Any], vocabulary: Vocabulary | None
) -> ChatFormat:
    """Returns a template's format. If only its calls cannot be derived, using tools raises."""
    ends = [text_or_name(vocabulary, end) for end in vocabulary.eos_token_ids] if vocabulary else []
    return object.__new__(ChatFormat)._set(layout_of(template, variables, ends), vocabulary)


def after_prompt(format: ChatFormat, prompt: str, earlier_calls: int = 0) -> ChatFormat:
    """Returns the format of the turn that follows a rendered prompt, with this many calls in it."""
    layout = format._layout
    if reasoning := layout.reasoning:
        # Where reasoning is a message of its own, each prompt ends as the reasoning does.
        lead = before(reasoning.closing, prompt)
        is_alone = reasoning.closes_alone or layout.state != "optional"
        if lead is not None and (is_alone or before(reasoning.opening, lead) is not None):
            layout = replace(layout, state="closed")
        elif before(reasoning.opening, prompt) is not None:
            layout = replace(layout, state="opened")
        elif layout.state == "opened":
            layout = replace(layout, state="optional")
    if (calls := layout.calls) and calls.counts_earlier_calls:
        layout = replace(
            layout, calls=replace(calls, first_index=calls.first_index + earlier_calls)
        )
    format = copy(format)
    format._layout = layout
    return format


def with_hermes_calls(format: ChatFormat, vocabulary: Vocabulary) -> ChatFormat:
    """Returns a format that has no calls of its own, with those of Hermes."""
    call = f'{HERMES[0]}\n{{"name": "{NAME}", "arguments": {ARGUMENTS}}}\n{HERMES[1]}'
    own, hermes = format._layout, ChatFormat(call=call)._layout
    layout = replace(own, content=hermes.content, calls=hermes.calls, variants=hermes.variants)
    return copy(format)._set(layout, vocabulary)


def layout_in(format: ChatFormat) -> Layout:
    return format._layout


def _has_leading_blanks(response: Any) -> bool:
    """Whether a response may begin with a blank that matters, which one before JSON does not."""
    if not isinstance(response, Grammar) or (own := definition_of(response)).format == "schema":
        return False
    return any(viable_prefix(own.compiled, blank) for blank in BLANKS)


def _whole(format: ChatFormat) -> ChatFormat:
    if format._layout.lacks_calls:
        raise GrammarError(f"{format._layout.why_no_calls}\nState it with ChatFormat(call=...)")
    return format
