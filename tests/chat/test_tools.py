"""Grammars for tool calls, and the parser of their output."""

import json
import random
from dataclasses import dataclass
from typing import Literal

import jsonschema
import pytest
from helpers import BYTES, masks_accept

from transformers_cfg import (
    Grammar,
    GrammarError,
    Matcher,
    Vocabulary,
    _work_meter,
    after_thinking,
    parse_tool_calls,
    tool_grammar,
)
from transformers_cfg._readers.json_schema.emit import numbers


def definition(name, parameters):
    return {"type": "function", "function": {"name": name, "parameters": parameters}}


SCHEMAS = {
    "weather": {"properties": {"city": {"type": "string"}}, "required": ["city"]},
    "weather_all": {"properties": {"days": {"type": "integer", "maximum": 7}}},
    'größe "x"': {"properties": {"next": {"$ref": "#"}}},
}
TOOLS = [definition(name, {"type": "object", **schema}) for name, schema in SCHEMAS.items()]


def call(name, **arguments):
    body = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


OSLO, WEEK = call("weather", city="Oslo"), call("weather_all", days=7)


def test_text_with_any_number_of_calls(llama3):
    case = {
        "accept": [
            "",
            "No <tool> is needed.",
            f"Let me see.\n{OSLO}\n{WEEK} Done.",
            call("weather", city="</tool_call><tool_call>"),
            call('größe "x"', next={"next": {}}),
        ],
        "reject": [
            call("weather", days=7),
            call("weather_all", days=8),
            call("weather", city="Oslo", extra=1),
            call("forecast"),
            f"{OSLO}<tool_call>",
            "<tool_call>hello</tool_call>",
            OSLO.removesuffix("</tool_call>"),
        ],
    }
    assert not llama3.mistakes(tool_grammar(TOOLS), case)


@pytest.mark.parametrize(
    ("options", "accepted"),
    [
        ({"tool_choice": "auto"}, ["Hi", OSLO, WEEK, f"{OSLO}\n{WEEK}", OSLO + OSLO]),
        ({"tool_choice": "none"}, ["Hi"]),
        ({"tool_choice": "required"}, [OSLO, WEEK, f"{OSLO}\n{WEEK}", OSLO + OSLO]),
        ({"tool_choice": "weather"}, [OSLO]),
        ({"tool_choice": {"type": "function", "function": {"name": "weather_all"}}}, [WEEK]),
        ({"parallel_tool_calls": False}, ["Hi", OSLO, WEEK]),
        ({"parallel_tool_calls": False, "tool_choice": "required"}, [OSLO, WEEK]),
    ],
)
def test_tool_choice(options, accepted):
    outputs = ["Hi", OSLO, WEEK, f"{OSLO}\n{WEEK}", OSLO + OSLO]
    assert list(filter(tool_grammar(TOOLS, **options).accepts, outputs)) == accepted


@dataclass
class Place:
    city: str


def book(
    where: Place, nights: int, room: Literal["single", "double"] = "single", *, pets: bool = False
):
    """Books a room."""


class Clock:
    def now(self):
        pass


def test_typed_functions():
    grammar = tool_grammar([book, Clock().now])
    assert grammar.accepts(call("book", where={"city": "Rome"}, nights=2))
    assert grammar.accepts(call("book", where={"city": ""}, nights=2, room="double", pets=True))
    assert grammar.accepts(call("now"))
    assert not grammar.accepts(call("now", zone="UTC"))
    assert not grammar.accepts(call("book", where={"city": "Rome"}))
    assert not grammar.accepts(call("book", where={"city": "Rome"}, nights="2"))
    assert not grammar.accepts(call("book", where={"city": "Rome"}, nights=2, room="suite"))
    assert not grammar.accepts(call("book", where={"city": "Rome", "x": 1}, nights=2))


def test_other_shapes_of_definition():
    flat = {"name": "flat", "input_schema": {"properties": {"a": {"type": "null"}}}}
    free = definition("free", {"type": "object", "additionalProperties": True})
    grammar = tool_grammar([flat, free, {"function": {"name": "bare"}}])
    assert all(map(grammar.accepts, [call("flat", a=None), call("free", b=[1]), call("bare")]))
    assert not any(map(grammar.accepts, [call("flat", a=1), call("bare", a=1)]))


def test_what_describes_no_arguments_is_passed_over():
    anthropic = {"type": "custom", "name": "a", "input_schema": SCHEMAS["weather"]}
    bare = {"name": "b", "strict": True, "title": "B", "annotations": {"readOnlyHint": True}}
    grammar = tool_grammar([anthropic, bare, definition("c", {}), definition("d", None)])
    assert all(map(grammar.accepts, [call("a", city="Oslo"), *map(call, "bcd")]))
    assert not any(grammar.accepts(call(name, x=1)) for name in "abcd")


@pytest.mark.parametrize("key_order", ["declared", "required", "any"])
def test_the_tools_of_a_real_server_load_together(corpus, key_order):
    tools = json.loads((corpus / "tools/github-mcp-server.json").read_text("utf-8"))
    assert len(tools) == 117
    grammar = tool_grammar(tools, key_order=key_order)
    swapped = call("list_branches", repo="r", owner="o")
    assert grammar.accepts(swapped) == (key_order == "any")
    optional_first = call("list_branches", perPage=1, owner="o", repo="r", page=1)
    assert grammar.accepts(optional_first) == (key_order != "declared")
    assert grammar.accepts(call("get_me"))
    assert not grammar.accepts(call("get_me", bogus=2))


@pytest.mark.parametrize(
    "argument",
    [
        True,
        {"type": "array", "uniqueItems": True, "items": {"enum": list("abcdef")}},
        {"type": "string", "pattern": "^(?!a)" + "[ab]c?" * 20},
    ],
)
def test_all_tools_share_one_allowance(limits, argument):
    limits(expansion=10_000)
    tools = [definition(f"t{n}", {"properties": {"a": argument}}) for n in range(400)]
    with pytest.raises(GrammarError, match=r"what was read before it \(the limit expansion"):
        tool_grammar(tools)
    assert tool_grammar(tools[:1]).accepts(call("t0"))  # no refusal was cached
    assert tool_grammar(tools, tool_choice="t399").accepts(call("t399"))


def test_the_charge_for_tools_does_not_depend_on_which_nodes_are_shared():
    low, high = {"minimum": 1.5, "maximum": 700}, {"minimum": 2.5, "maximum": 700}
    tools = [definition(name, {"properties": {"a": low, "b": high}}) for name in "xy"]

    def charge():
        with _work_meter.shared_allowance():
            tool_grammar(tools)
            return _work_meter._shared.get().spent

    numbers._in_range.cache_clear()
    shared = charge()
    numbers._in_range.cache_clear()
    Grammar.from_json_schema(low)
    numbers._exponents.cache_clear()  # so the two ranges now get different nodes for them
    assert charge() == shared


def test_other_delimiters():
    options = {"delimiters": ("```tool\n", "\n```"), "arguments_key": "parameters"}
    text = 'So: ```tool\n{"name": "weather", "parameters": {"city": "```"}}\n``` ok'
    assert tool_grammar(TOOLS, **options).accepts(text)
    parsed = parse_tool_calls(text, delimiters=options["delimiters"])
    assert parsed == ("So:  ok", [("weather", {"city": "```"})])


def test_a_special_token_opens_a_call():
    vocabulary = Vocabulary([*BYTES._table.token_bytes, None], 0, special_tokens={"<|call|>": 257})
    delimiters = (Grammar.token("<|call|>"), "")
    grammar = tool_grammar(TOOLS, delimiters=delimiters)
    body = '{"name": "weather_all", "arguments": {}}'
    assert masks_accept(grammar, vocabulary, [66, 257, *(byte + 1 for byte in body.encode())])
    assert not masks_accept(grammar, vocabulary, [257, 66])
    assert not grammar.accepts("<|call|>spelled out")
    parsed = parse_tool_calls(f"A<|call|>{body}", delimiters=delimiters)
    assert parsed == ("A", [("weather_all", {})])


def test_thinking_before_calls():
    grammar = after_thinking(tool_grammar(TOOLS, tool_choice="required"))
    assert grammar.accepts(f"<think>I need a <tool_call>.</think>\n\n{OSLO}")
    assert not grammar.accepts("<think>No.</think>Hi")


def test_whatever_the_masks_allow_is_parsed_into_valid_calls():
    tokens = [*BYTES._table.token_bytes, b"<tool_call>", b"</tool_call>"]
    grammar, vocabulary, rng = tool_grammar(TOOLS), Vocabulary(tokens, 0), random.Random(0)
    names = set()
    for _ in range(60):
        matcher, written = Matcher(grammar, vocabulary), b""
        while len(written) < 150 or not matcher.is_complete:
            allowed = [token for token in matcher.allowed_tokens() if token]
            weights = [30 if token > 256 or tokens[token] in b'"}' else 1 for token in allowed]
            [token] = rng.choices(allowed, weights)
            assert matcher.advance(token)
            written += tokens[token]
        for name, arguments in parse_tool_calls(written.decode())[1]:
            jsonschema.validate(arguments, SCHEMAS[name])
            names.add(name)
    assert names == set(SCHEMAS)


@pytest.mark.parametrize("text", [OSLO[:20], OSLO[:-3], "<tool_call>[]</tool_call>"])
def test_a_broken_call_is_not_passed_over(text):
    with pytest.raises(ValueError, match="offset 3 is cut short or malformed"):
        parse_tool_calls("Hi " + text)


PICK = {"name": "pick", "format": {"type": "grammar", "syntax": "lark", "definition": 'start: "a"'}}


def spread(*values: int):
    pass


def opaque(clock: Clock):
    pass


@pytest.mark.parametrize(
    ("tools", "choice", "message"),
    [
        (TOOLS, "wether", "did you mean 'weather'"),
        (TOOLS, {"function": 1}, "tool_choice must be"),
        ([], "required", "no tools"),
        (TOOLS[0], "auto", "a list of tools"),
        (TOOLS * 2, "auto", "two tools are named 'weather'"),
        ([{"type": "function"}], "auto", r"tools\[0\] has no name"),
        ([{"type": "web_search"}], "auto", r"tools\[0\] has the type 'web_search'"),
        ([{"type": "bash_20250124", "name": "bash"}], "auto", "only function tools"),
        ([*TOOLS, {"type": "custom", **PICK}], "weather", r"tools\[3\] has the type 'custom'"),
        ([{"type": "custom", "custom": PICK}], "auto", "has the type 'custom'"),
        ([{"type": "custom", "name": "free_text"}], "auto", "has the type 'custom'"),
        ([{"function": PICK}], "auto", "its 'format' is not read"),
        ([{"name": "f", "schema": SCHEMAS["weather"]}], "auto", "its 'schema' is not read"),
        ([{"name": "f", "args_schema": Place}], "auto", "its 'args_schema' is not read"),
        ([{"name": "f", "params": '{"type": "object"}'}], "auto", "its 'params' is not read"),
        (
            [{"function": {"name": "f"}, "parameters": SCHEMAS["weather"]}],
            "auto",
            "its 'parameters' is not read",
        ),
        ([{"name": "f", "parameters": {}, "inputSchema": SCHEMAS["weather"]}], "auto", "two sch"),
        ([{"name": "f", "inputSchema": {"json": SCHEMAS["weather"]}}], "auto", "not a keyword"),
        ([definition("f", {"city": {"type": "string"}})], "auto", 'under "properties"'),
        *(([definition("f", bad)], "auto", "as a dict") for bad in (False, True, 0, "", [])),
        ([definition("f", {"type": "string"})], "auto", 'must have the type "object"'),
        (
            [definition("f", {"properties": {"a": {"$ref": "#/no"}}})],
            "auto",
            "the tool 'f': #/properties/a",
        ),
        ([spread], "auto", "'values' by position only"),
        ([opaque], "auto", "the tool 'opaque': pydantic cannot"),
        ([lambda: 0], "auto", "has no name"),
    ],
)
def test_refusals(tools, choice, message):
    with pytest.raises(GrammarError, match=message):
        tool_grammar(tools, tool_choice=choice)


@pytest.mark.parametrize(
    "more",
    [
        {"required": ["b"]},
        {"dependentSchemas": {"a": {"properties": {"b": {}}}}},
        {"type": ["object"], "additionalProperties": True},
    ],
)
def test_arguments_that_a_schema_asks_for_outside_its_properties(more):
    grammar = tool_grammar([{"name": "f", "parameters": {"properties": {"a": {}}, **more}}])
    assert grammar.accepts('<tool_call>{"name": "f", "arguments": {"a": 1, "b": 2}}</tool_call>')


def test_required_calls_need_no_delimiters():
    bare = ("", "")
    grammar = tool_grammar([{"name": "f"}], tool_choice="required", delimiters=bare)
    output = '{"name": "f", "arguments": {}}\n' * 2
    assert grammar.accepts(output)
    assert parse_tool_calls(output, delimiters=bare) == ("", [("f", {})] * 2)
