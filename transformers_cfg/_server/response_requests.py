"""What a request to `/v1/responses` may hold, and the chat request that asks for the same."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Discriminator, Field, Tag, field_validator, model_validator

from .errors import ApiError
from .requests import (
    MOST_LOGPROBS,
    Call,
    ChatOptions,
    ChatRequest,
    Content,
    Custom,
    Detail,
    Echoed,
    Effort,
    Function,
    ImageUrl,
    Items,
    Message,
    NamedSchema,
    Part,
    ResponseFormat,
    Schema,
    Tool,
)

# A chat request's names in an error, with those that this route has for them.
NAMES = {
    "max_tokens": "max_output_tokens",
    "messages": "input",
    "reasoning_effort": "reasoning.effort",
    "response_format": "text.format",
}
_TEXTS = ("input_text", "output_text", "reasoning_text", "summary_text")
_STATELESS = "this server stores nothing, so send the whole conversation as input"


class ItemContent(Echoed):
    type: str
    text: str = ""
    image_url: str = ""
    detail: Detail = "auto"

    def as_chat(self) -> Content:
        if self.type == "input_image":
            image = ImageUrl(url=self.image_url, detail=self.detail)
            return Content(type="image_url", image_url=image)
        return Content(type="text" if self.type in _TEXTS else self.type, text=self.text)


class MessageItem(Echoed):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | Items[ItemContent]

    @model_validator(mode="before")
    @classmethod
    def _refuse_calls(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("tool_calls"):
            raise ValueError('give each of its tool_calls as an item of the type "function_call"')
        return given


class ReasoningItem(Echoed):
    content: Items[ItemContent] = Field([])
    summary: Items[ItemContent] = Field([])
    encrypted_content: str = ""


class FunctionCallItem(Function):
    call_id: str


class CustomCallItem(Custom):
    call_id: str


class OutputItem(Echoed):
    call_id: str
    output: str | Items[ItemContent]


def _kind_of(item: Any) -> str:
    # `parse` leaves a step with a bracket out of an error's place.
    kind = (item.get("type") or "message") if isinstance(item, dict) else None
    return (
        "[output]" if kind in ("function_call_output", "custom_tool_call_output") else f"[{kind}]"
    )


Item = Annotated[
    Annotated[MessageItem, Tag("[message]")]
    | Annotated[ReasoningItem, Tag("[reasoning]")]
    | Annotated[FunctionCallItem, Tag("[function_call]")]
    | Annotated[CustomCallItem, Tag("[custom_tool_call]")]
    | Annotated[OutputItem, Tag("[output]")],
    Discriminator(
        _kind_of,
        custom_error_type="unsupported_item",
        custom_error_message="give a message, reasoning, the call of a function or a custom tool, "
        "or a call's output, each in full",
    ),
]


class TextFormat(Part):
    type: Literal["text", "json_object", "json_schema"]
    name: str = ""
    description: str = ""
    schema_: Schema | None = Field(default=None, alias="schema")
    strict: bool = True  # a schema is enforced either way

    def as_chat(self) -> ResponseFormat:
        if self.schema_ is not None:
            return ResponseFormat(type=self.type, json_schema=NamedSchema(schema=self.schema_))
        if self.type == "json_schema":
            message = 'text.format: the type "json_schema" needs "schema": {...}'
            raise ApiError(400, message, param="text.format")
        return ResponseFormat(type=self.type)


class Text(Part):
    format: TextFormat = TextFormat(type="text")
    verbosity: Literal["medium"] = "medium"


class Reasoning(Part):
    effort: Effort | None = None
    summary: Literal["auto"] | None = None  # the answer has the whole thought


class ResponseRequest(ChatOptions):
    neutral: ClassVar = {
        **ChatOptions.neutral,
        "background": [False],
        "truncation": ["disabled"],
    }
    hints: ClassVar = {
        **{theirs: f"use {ours}" for theirs, ours in NAMES.items()},
        **dict.fromkeys(("store", "previous_response_id", "conversation"), _STATELESS),
    }

    input: str | Annotated[Items[Item], Field(min_length=1)]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1)
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    # Clients ask for the encrypted thought to send it back, and here they can send it as text.
    include: Items[Literal["message.output_text.logprobs", "reasoning.encrypted_content"]] = Field(
        []
    )

    @field_validator("tools", mode="before")
    @classmethod
    def _nest_definitions(cls, given: Any) -> Any:
        return list(map(_nested, given)) if isinstance(given, list) else given

    def as_chat(self) -> ChatRequest:
        shared = {name: getattr(self, name) for name in ChatOptions.model_fields}
        shared["overruled_as"] = self.overruled_as or "length"
        try:
            messages = self._messages()
        except ApiError as error:
            raise error.renamed(NAMES) from None
        return ChatRequest(
            **shared,
            messages=messages,
            max_tokens=self.max_output_tokens,
            response_format=self.text.format.as_chat(),
            reasoning_effort=self.reasoning.effort,
            logprobs="message.output_text.logprobs" in self.include,
            top_logprobs=self.top_logprobs,
        )

    def echo(self) -> dict[str, Any]:
        """The settings that a response repeats."""
        names = {"instructions", "max_output_tokens", "parallel_tool_calls", "reasoning"}
        return {
            **self.model_dump(include=names | {"temperature", "tool_choice", "top_p"}),
            "text": self.text.model_dump(by_alias=True, exclude_none=True),
            "tools": list(map(_flat, self.tools)),
        }

    def _messages(self) -> list[Message]:
        items = self.input
        if isinstance(items, str):
            items = [MessageItem(role="user", content=items)]
        messages = [Message(role="system", content=self.instructions)] if self.instructions else []
        for index, item in enumerate(items):
            if isinstance(item, OutputItem):
                content = _content(item.output)
                messages.append(Message(role="tool", content=content, tool_call_id=item.call_id))
            elif isinstance(item, MessageItem) and item.role != "assistant":
                message = Message(role=item.role, content=_content(item.content))
                if index == 0 and messages and item.role != "user":
                    # Many templates read only one system message.
                    messages[0].content = f"{self.instructions}\n\n{message.text}"
                else:
                    messages.append(message)
            else:
                if not messages or messages[-1].role != "assistant":
                    messages.append(Message(role="assistant"))
                _add_to_turn(messages[-1], item, index)
        return messages


def _add_to_turn(
    turn: Message, item: MessageItem | ReasoningItem | FunctionCallItem | CustomCallItem, index: int
) -> None:
    """Adds an item to the assistant's turn, which a chat template takes as one message."""
    if isinstance(item, FunctionCallItem):
        turn.tool_calls.append(Call(id=item.call_id, function=item))
    elif isinstance(item, CustomCallItem):
        turn.tool_calls.append(Call(id=item.call_id, custom=item))
    elif isinstance(item, MessageItem):
        text = Message(role="assistant", content=_content(item.content)).text
        turn.content = "\n".join(filter(None, [turn.text, text]))
    else:
        thought = "\n\n".join(part.text for part in item.content or item.summary)
        if item.encrypted_content and not thought:
            message = f"input.{index}: this server cannot read encrypted reasoning; leave it out"
            raise ApiError(400, message, param=f"input.{index}")
        turn.reasoning_content = "\n\n".join(filter(None, [turn.reasoning_content, thought]))


def _content(given: str | list[ItemContent]) -> str | list[Content]:
    return given if isinstance(given, str) else [part.as_chat() for part in given]


def _nested(tool: Any) -> Any:
    """A tool as a chat has it, with its definition under its type."""
    if not isinstance(tool, dict) or (kind := tool.get("type")) not in ("function", "custom"):
        return tool
    if not tool.get("name"):
        raise ValueError(f'this route takes a tool as {{"type": "{kind}", "name": ..., ...}}')
    fields = {name: value for name, value in tool.items() if name != "type" and value is not None}
    return {"type": kind, kind: fields}


def _flat(tool: Tool) -> dict[str, Any]:
    return {"type": tool.type, **tool.model_dump(exclude_unset=True)[tool.type]}
