"""What a request may hold. Whatever is not listed here is refused, and never ignored."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, ValidationError, model_validator

from transformers_cfg._errors import did_you_mean

from .errors import ApiError

# Parameters that we do not have, with the values that ask for nothing. Clients send them anyway.
_NEUTRAL: dict[str, list[Any]] = {
    "best_of": [1],
    "echo": [False],
    "frequency_penalty": [0],
    "logit_bias": [{}],
    "logprobs": [False],
    "modalities": [["text"]],
    "presence_penalty": [0],
    "service_tier": ["auto", "default"],
    "store": [False],
    "suffix": [""],
    "top_logprobs": [0],
}
# Labels for the caller's own records, which have no bearing on the text.
_LABELS = {"metadata", "prompt_cache_key", "safety_identifier", "user"}

Schema = dict[str, Any] | bool

_T = TypeVar("_T")
# Listing an error for each of half a million items would hold up all clients for seconds.
_List = Annotated[list[_T], Field(fail_fast=True)]


class _Part(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_is_absent(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {name: value for name, value in given.items() if value is not None}


class _Echoed(_Part):
    """A part that clients send back from our answers, with fields of their own such as `parsed`."""

    model_config = ConfigDict(extra="ignore")


class NamedSchema(_Part):
    name: str = ""
    description: str = ""
    schema_: Schema = Field(alias="schema")
    strict: bool = True  # a schema is enforced either way


class ResponseFormat(_Part):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None
    schema_: Schema | None = Field(default=None, alias="schema")  # llama.cpp's server has it here


class StreamOptions(_Part):
    include_usage: bool = False
    include_obfuscation: Literal[False] = False


class Function(_Echoed):
    name: str
    arguments: str


class Custom(_Echoed):
    name: str
    input: str


class Call(_Echoed):
    id: str = ""
    function: Function | None = None
    custom: Custom | None = None


class Content(_Echoed):
    type: str
    text: str = ""


class Message(_Echoed):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | _List[Content] = ""
    name: str | None = None
    tool_calls: _List[Call] = []
    tool_call_id: str | None = None
    reasoning_content: str | None = Field(
        None, validation_alias=AliasChoices("reasoning_content", "reasoning")
    )

    def as_dict(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        others = self.model_dump(exclude={"role", "content"})
        return {"role": role, "content": self.text} | {k: v for k, v in others.items() if v}

    @property
    def text(self) -> str:
        if isinstance(self.content, str):
            return self.content
        if kinds := [part.type for part in self.content if part.type != "text"]:
            raise ApiError(400, f"this server reads only text, not {kinds[0]!r}", param="messages")
        return "".join(part.text for part in self.content)


class CustomTool(_Part):
    name: str
    description: str = ""
    format: dict[str, Any] | None = None


class Tool(_Part):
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


class Request(_Part):
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1.0, ge=0, le=2)
    top_p: float = Field(1.0, ge=0, le=1)
    top_k: int = Field(0, ge=0, lt=2**31)
    seed: int | None = None
    n: int = Field(1, ge=1)
    stop: str | Annotated[_List[str], Field(max_length=16)] | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    response_format: ResponseFormat = ResponseFormat(type="text")
    grammar: str = ""

    @model_validator(mode="before")
    @classmethod
    def _refuse_the_unknown(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        for name, value in given.items():
            if value is None or name in cls.model_fields or name in _LABELS:
                continue
            # Of the older endpoint, logprobs=0 asks for those of the chosen tokens.
            if value not in _NEUTRAL.get(name, []) or (name == "logprobs" and value is not False):
                hint = "" if name in _NEUTRAL else did_you_mean(name, cls.model_fields)
                message = f"this server cannot honour {name!r:.100}{hint or '; leave it out'}"
                raise ApiError(400, message, param=name[:100], code="unsupported_parameter")
        return {name: value for name, value in given.items() if name in cls.model_fields}


class CompletionRequest(Request):
    prompt: str | _List[str] | _List[int] | _List[_List[int]]


class ChatRequest(Request):
    messages: _List[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    tools: _List[Tool] = []
    tool_choice: str | dict[str, Any] = "auto"
    parallel_tool_calls: bool = True


R = TypeVar("R", bound=Request)


def parse(kind: type[R], body: bytes) -> R:
    try:
        return kind.model_validate_json(body)
    except ValidationError as error:
        # Of the ways to read a union, the one that went deepest is the one that was meant.
        fault = max(error.errors(), key=lambda each: len(each["loc"]))
        steps = map(str, fault["loc"])  # among which are the types of a union
        place = ".".join(step for step in steps if step not in ("str", "bool") and "[" not in step)
        message = f"{place or 'the body'}: {fault['msg'].removeprefix('Value error, ')}"
        raise ApiError(400, message, param=place or None) from None
