"""What a request may hold. Whatever is not listed here is refused, and never ignored."""

from typing import Annotated, Any, ClassVar, Literal, TypeVar

from pydantic import (
    AliasChoices,
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    field_validator,
    model_validator,
)

from transformers_cfg._errors import did_you_mean

from .errors import ApiError
from .images import Images

# Parameters that we do not have, with the values that ask for nothing. Clients send them anyway.
_NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "echo": [False],
    "modalities": [["text"]],
    "service_tier": ["auto", "default"],
    "store": [False],
    "suffix": [""],
    "top_logprobs": [0],
}
# Labels for the caller's own records, which have no bearing on the text.
_LABELS = {"metadata", "prompt_cache_key", "safety_identifier", "user"}

Schema = dict[str, Any] | bool
Detail = Literal["auto", "low", "high", "original"]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
OverruledAs = Literal["stop", "length"]

MOST_LOGPROBS = 20
_TYPES = ("str", "bool", "ImageUrl")  # members of unions, which pydantic puts into an error's place

_T = TypeVar("_T")
# Listing an error for each of half a million items would hold up all clients for seconds.
Items = Annotated[list[_T], Field(fail_fast=True)]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class Echoed(Part):
    """A part that clients send back from our answers, with fields of their own such as `parsed`."""

    model_config = ConfigDict(extra="ignore")


class NamedSchema(Part):
    name: str = ""
    description: str = ""
    schema_: Schema = Field(alias="schema")
    strict: bool = True  # a schema is enforced either way


class ResponseFormat(Part):
    type: Literal["text", "json_object", "json_schema", "structural_tag"]
    json_schema: NamedSchema | None = None
    schema_: Schema | None = Field(default=None, alias="schema")  # llama.cpp's server has it here
    # A structural tag has a format, or in its older form the other two.
    format: dict[str, Any] | None = None
    structures: Items[Any] | None = None
    triggers: Items[Any] | None = None


class StructuredOutputs(Part):
    """The constraint in the form of vLLM's server."""

    json_: Schema | str | None = Field(default=None, alias="json")
    json_object: bool = False
    regex: str | None = None
    choice: Items[str] | None = None
    grammar: str | None = None
    structural_tag: str | dict[str, Any] | None = None
    disable_any_whitespace: bool = False
    disable_additional_properties: bool = False
    disable_fallback: bool = False  # we have none

    @model_validator(mode="after")
    def _require_one_kind(self) -> "StructuredOutputs":
        others = [self.regex, self.choice, self.grammar, self.structural_tag]
        if sum(each is not None for each in (self.json_, self.json_object or None, *others)) != 1:
            raise ValueError(
                "give exactly one of json, json_object, regex, choice, grammar and structural_tag"
            )
        is_json = all(each is None for each in others)
        if not is_json and (self.disable_any_whitespace or self.disable_additional_properties):
            raise ValueError("only json and json_object take the disable_ options; leave them out")
        return self


class StreamOptions(Part):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Function(Echoed):
    name: str
    arguments: str


class Custom(Echoed):
    name: str
    input: str


class Call(Echoed):
    id: str = ""
    function: Function | None = None
    custom: Custom | None = None


class ImageUrl(Part):
    url: str
    detail: Detail = "auto"


class Content(Echoed):
    type: str
    text: str = ""
    image_url: ImageUrl | str = ""


class Message(Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | Items[Content] = ""
    name: str | None = None
    tool_calls: Items[Call] = []
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(
        default=None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )

    def as_dict(self, images: Images) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        others = self.model_dump(exclude={"role", "content"})
        content = self._parts(images) if self.has_images else self.text
        return {"role": role, "content": content} | {k: v for k, v in others.items() if v}

    @property
    def has_images(self) -> bool:
        parts = self.content if self.role == "user" and isinstance(self.content, list) else []
        return any(part.type == "image_url" for part in parts)

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        return "".join(map(_text_of, self.content))

    def _parts(self, images: Images) -> list[dict[str, Any]]:
        assert not isinstance(self.content, str)
        parts: list[dict[str, Any]] = []
        for part in self.content:
            if part.type == "image_url":
                given = part.image_url
                image = ImageUrl(url=given) if isinstance(given, str) else given
                parts.append({"type": "image", "image": images.decode(image.url, image.detail)})
            else:
                parts.append({"type": "text", "text": _text_of(part)})
        return parts


def _text_of(part: Content) -> str:
    if part.type != "text":
        message = f"this server reads only text, and a user's images; not {part.type!r:.60} here"
        raise ApiError(400, message, param="messages")
    return part.text


class CustomTool(Part):
    name: str
    description: str = ""
    format: dict[str, Any] | None = None


class Tool(Part):
    type: Literal["function", "custom"]
    function: dict[str, Any] | None = None
    custom: CustomTool | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_other_types(cls, given: Any) -> Any:
        if isinstance(given, dict) and given.get("type") not in (None, "function", "custom"):
            raise ValueError(
                f"this server has only function and custom tools, not {given['type']!r:.60}; leave "
                'this one out, or define it with "type": "function"'
            )
        return given

    @model_validator(mode="after")
    def _require_one_definition(self) -> "Tool":
        if self.model_fields_set != {"type", self.type}:
            raise ValueError(f'define this tool under "{self.type}" alone')
        return self


class Options(Part):
    """The parameters that all routes have."""

    neutral: ClassVar = _NEUTRAL
    hints: ClassVar[dict[str, str]] = {}  # what to do in place of a parameter that we refuse

    model: str | None = None
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=-1, lt=2**31)  # vLLM's clients say -1 for all tokens
    min_p: float = Field(0.0, ge=0, le=1)
    frequency_penalty: float = Field(0.0, ge=-2, le=2)
    presence_penalty: float = Field(0.0, ge=-2, le=2)
    repetition_penalty: float = Field(1.0, ge=0.01, le=100)
    logit_bias: dict[str, Any] = {}  # `ServedModel` checks it, since it knows the vocabulary
    seed: int | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    grammar: str = ""
    structured_outputs: StructuredOutputs | None = None
    overruled_as: OverruledAs | None = None

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_unknown(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            if value is None or name in cls.model_fields or name in _LABELS:
                continue
            if value not in cls.neutral.get(name, []):
                hint = "" if name in cls.neutral else did_you_mean(name, cls.model_fields)
                hint = f"; {cls.hints[name]}" if name in cls.hints else hint
                message = f"this server cannot honour {name!r:.100}{hint or '; leave it out'}"
                raise ApiError(400, message, param=name[:100], code="unsupported_parameter")
        return {name: value for name, value in given.items() if name in cls.model_fields}


class ChatOptions(Options):
    """The parameters that the two routes for conversations have."""

    tools: Items[Tool] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True
    chat_template_kwargs: dict[str, Any] = {}


class Request(Options):
    max_tokens: int | None = Field(None, ge=1)
    n: int = Field(1, ge=1)
    stop: str | Annotated[Items[str], Field(max_length=16)] | None = None
    response_format: ResponseFormat = ResponseFormat(type="text")

    @property
    def has_format(self) -> bool:
        return bool(self.grammar or self.structured_outputs) or self.response_format.type != "text"


class CompletionRequest(Request):
    prompt: str | Items[str] | Items[int] | Items[Items[int]]
    logprobs: int | None = Field(None, ge=0, le=MOST_LOGPROBS)

    @field_validator("logprobs", mode="before")
    @classmethod
    def _false_is_absent(cls, given: Any) -> Any:
        return None if given is False else given

    @property
    def likeliest(self) -> int | None:
        """How many of the likeliest tokens to report at each step; None for no scores."""
        return self.logprobs


class ChatRequest(Request, ChatOptions):
    messages: Items[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    reasoning_effort: Effort | None = None

    @property
    def likeliest(self) -> int | None:
        return self.top_logprobs if self.logprobs or self.top_logprobs else None


R = TypeVar("R", bound=Options)


def parse(kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        # Of the ways to read a union, the one that went deepest is the one that was meant.
        fault = max(error.errors(), key=lambda each: len(each["loc"]))
        steps = map(str, fault["loc"])  # among which are the types of a union
        place = ".".join(step for step in steps if step not in _TYPES and "[" not in step)
        message = f"{place or 'the body'}: {fault['msg'].removeprefix('Value error, ')}"
        raise ApiError(400, message, param=place or None) from None
