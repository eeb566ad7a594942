"""Puts a call's prompts and grammars into the model's chat format, for tools and for reasoning."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from transformers_cfg._analysis.bytewise import viable_prefix
from transformers_cfg._chat import conversation
from transformers_cfg._chat.custom_tools import split_tools
from transformers_cfg._chat.format import (
    ChatFormat,
    after_prompt,
    format_of,
    layout_in,
    with_hermes_calls,
)
from transformers_cfg._chat.layout import Layout
from transformers_cfg._chat.message import Message
from transformers_cfg._chat.tool_choice import read_tool_choice
from transformers_cfg._chat.turn_parser import TurnParser
from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError, warn
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._threads import cached_property
from transformers_cfg._tokens.text import text_or_name

from .backend import Backend, Prompt
from .parsing import Form, content_start
from .prompts import encode_prompt, is_chat, is_open, with_system

_END_OF_PROMPT = 32  # tokens, which show whether the template has opened the reasoning
_THOUGHT = "Hm.\n"  # a grammar that may begin so has room for reasoning
_PROBE = [{"role": "user", "content": "?"}]


class Turns:
    """The chat format of one call. `tools` is None if the caller gave none, not even a list.

    `grammar_options` are for `ChatFormat.grammar`, and `stated` replaces the template's format.
    """

    def __init__(
        self,
        backend: Backend,
        variables: Mapping[str, Any],
        tools: Any,
        stated: ChatFormat | None,
        **grammar_options: Any,
    ) -> None:
        if not isinstance(stated, ChatFormat | None):
            raise TypeError(f"expected a ChatFormat as chat_format, not {stated!r:.60}")
        if tools is not None and "tools" in variables:
            raise ValueError("give tools or chat_template_kwargs['tools'], not both")
        self._backend, self._variables, self._stated = backend, variables, stated
        self._options, self._reads_turns = grammar_options, tools is not None
        self._tools = tools or []
        choice = grammar_options["tool_choice"]
        read_tool_choice(choice, split_tools(self._tools)[0], True)  # which raises for a mistake
        self._shown = [] if choice == "none" else conversation.definitions(self._tools)
        self._forms: dict[tuple[Form, Layout], Form] = {}

    def encode(self, prompt: Any) -> Prompt:
        """The tokens of a prompt, in which the model sees the tools and its earlier calls."""
        has_template = self._backend.has_chat_template or self._variables.get("chat_template")
        if not (is_chat(prompt) and has_template):
            if self._tools and not self._stated:
                raise ValueError(
                    "tools need a prompt of messages, and a model with a chat template; if your "
                    "own prompt lists them, also give chat_format"
                )
            return encode_prompt(self._backend, prompt, self._variables)
        if not (self._reads_turns or any(isinstance(each, Message) for each in prompt)):
            return encode_prompt(self._backend, prompt, self._variables)
        if self._tools and is_open(prompt, self._variables):
            raise ValueError("tools need a new turn; leave out continue_final_message")
        layout = layout_in(self._derived)
        writes_calls = layout.calls or (self._stated and layout.lacks_calls)
        messages = conversation.standard_messages(prompt)
        if not writes_calls:
            messages = conversation.in_text(messages)
        chat: Any = [conversation.in_layout(message, layout) for message in messages]
        if not self._shown:
            return encode_prompt(self._backend, chat, self._variables)
        if (layout.calls or self._stated) and self._lists_tools:
            return encode_prompt(self._backend, chat, {**self._variables, "tools": self._shown})
        is_hermes = not (layout.calls or self._stated)
        system = conversation.instructions(self._shown, explains_calls=is_hermes)
        return encode_prompt(self._backend, with_system(chat, system), self._variables)

    def form_after(self, prompt: Any, encoded: Prompt, plain: Form) -> Form:
        """The form of the turn that follows a prompt, given that of the answer alone."""
        is_free = plain.constraint is None and not (self._reads_turns or self._stated)
        if is_free or (is_open(prompt, self._variables) and not self._stated):
            return plain
        end = (text_or_name(self._backend.vocabulary, t) for t in encoded.ids[-_END_OF_PROMPT:])
        format = after_prompt(self._format, "".join(end), _count_calls(prompt))
        key = plain, layout_in(format)
        if key not in self._forms:
            self._forms[key] = self._form(format, plain)
        return self._forms[key]

    def _form(self, format: ChatFormat, plain: Form) -> Form:
        layout, response = layout_in(format), plain.constraint
        has_markers = (layout.reasoning and layout.state != "closed") or layout.content[0].strip()
        # A program that gives only a `Grammar` counts on a text that is a sentence of it.
        is_asked = self._reads_turns or plain.must_parse
        may_wait = is_asked and (plain.validate or response is None)
        if self._tools or self._stated or (has_markers and may_wait):
            if callable(response):
                raise ValueError("a TokenConstraint cannot be put into a turn; give a Grammar")
            grammar = format.grammar(self._tools, response=response, **self._options)
            parser = partial(format.parser, self._tools, response=response)
            if response and plain.validate:
                find = partial(_find_response, parser, definition_of(response))
                definition_of(grammar).find_response = find
            return replace(plain, constraint=grammar, turn_parser=parser)
        if layout.state == "opened" and not _may_think(response):
            warn(
                "the chat template has opened the model's reasoning, so the grammar constrains "
                "the thought; give a type or a schema dict, or chat_format, to wait for its end"
            )
        verbatim = partial(ChatFormat().parser, response=True)
        return replace(plain, turn_parser=verbatim) if self._reads_turns else plain

    @cached_property
    def _format(self) -> ChatFormat:
        """The format that is enforced."""
        if self._stated or not self._tools or layout_in(self._derived).calls:
            return self._stated or self._derived
        warn(
            f"{layout_in(self._derived).why_no_calls}. So the tools are described in the system "
            "message, and are called in the format of Hermes; give chat_format for another"
        )
        return with_hermes_calls(self._derived, self._backend.vocabulary)

    @cached_property
    def _derived(self) -> ChatFormat:
        """The template's format. It has no markers if the template is unknown, or shows none."""
        with suppress(GrammarError):  # if it is a fault in the template, encoding reports it
            if template := self._backend.chat_template(self._variables):
                return format_of(*template, self._backend.vocabulary)
        return ChatFormat()

    @cached_property
    def _lists_tools(self) -> bool:
        variables = self._variables, {**self._variables, "tools": self._shown}
        try:
            return len({self._backend.render_chat(_PROBE, each) for each in variables}) > 1
        except Exception:  # a template may insist on tools, or fail as encoding will report
            return True


def _find_response(
    new_parser: Callable[[], TurnParser], response: Definition, text: str
) -> tuple[int, str, Definition]:
    parser = new_parser()
    with suppress(ValueError):  # a turn with a call that is cut short has no response
        parser.feed(text)
        parser.finish()
    return content_start(text, parser.message), parser.message.content, response


def _count_calls(prompt: Any) -> int:
    messages = prompt if is_chat(prompt) else ()
    calls = (m.tool_calls if isinstance(m, Message) else m.get("tool_calls") for m in messages)
    return sum(len(each or ()) for each in calls)


def _may_think(constraint: Any) -> bool:
    if not isinstance(constraint, Grammar):
        return True
    return viable_prefix(definition_of(constraint).compiled, _THOUGHT) == _THOUGHT
