"""Reasoning and tool calls through the real openai client, from a model that follows a script."""

import json
import re

import pytest
from chat_templates import TEMPLATES, TOOLS, VALID, Speaker
from scripted import Scripted
from servers import serving

pytestmark = pytest.mark.usefixtures("scripted_backend")

ASK = [{"role": "user", "content": "Book a room."}]
NOTE = ("take_note", {"text": 'Say "hi" </tool_call>', "weight": 1.5})
HERMES = '<tool_call>\n{{"name": "{}", "arguments": {}}}\n</tool_call>'.format
JSON_OBJECT = {"response_format": {"type": "json_object"}}


def ask(client, messages=ASK, **options):
    """The choice, and the deltas of the same request as a stream, which must add up to it."""
    options = {"model": "org/smol", "messages": messages, "temperature": 0, **options}
    [choice] = client.chat.completions.create(**options).choices
    chunks = [each.choices[0] for each in client.chat.completions.create(stream=True, **options)]
    assert chunks[-1].finish_reason == choice.finish_reason
    return choice, [chunk.delta for chunk in chunks]


def calls_of(message):
    calls = message.tool_calls or ()
    return [(call.function.name, json.loads(call.function.arguments)) for call in calls]


def test_reasoning_and_arguments_come_in_pieces_and_go_back_to_the_template():
    template = TEMPLATES["tags"]
    text = Speaker(template).says(VALID, NOTE, reasoning="Let me see.", content="At once.")
    with serving(model := Scripted(text, template=template), None) as client:
        choice, deltas = ask(client, tools=TOOLS)
        message = choice.message
        results = [
            {"role": "tool", "tool_call_id": c.id, "content": "Done"} for c in message.tool_calls
        ]
        ask(client, [*ASK, message, *results], tools=TOOLS)
    assert (message.reasoning_content, message.content) == ("Let me see.", "At once.")
    assert (calls_of(message), choice.finish_reason) == ([VALID, NOTE], "tool_calls")
    assert [d.reasoning_content for d in deltas if "reasoning_content" in d.model_extra][:2] == [
        "L",
        "e",
    ]
    assert "".join(delta.content or "" for delta in deltas) == "At once."
    for index, whole in enumerate(message.tool_calls):
        first, *rest = (c for d in deltas for c in d.tool_calls or () if c.index == index)
        assert first.id and first.function.name == whole.function.name and len(rest) > 5
        assert "".join(c.function.arguments for c in (first, *rest)) == whole.function.arguments
    assert text in model.batches[-1][0]


def test_a_format_waits_for_the_reasoning_and_so_does_free_text():
    with serving(Scripted('Hm {.</muse>{"a": 1}', template=TEMPLATES["tags"]), None) as client:
        for options in (JSON_OBJECT, {}, {"tools": TOOLS, **JSON_OBJECT}):
            message = ask(client, **options)[0].message
            assert (message.reasoning_content, message.content) == ("Hm {.", '{"a": 1}')


def test_free_text_runs_out_in_the_middle_of_its_reasoning():
    with serving(Scripted("Let me see", template=TEMPLATES["tags"]), None) as client:
        choice, _ = ask(client, max_tokens=3)
    assert (choice.message.reasoning_content, choice.finish_reason) == ("Let", "length")


def test_overruled_at_counts_in_the_content():
    answer, template = json.dumps({"note": "a" * 300}), TEMPLATES["tags"]
    with serving(model := Scripted(f"Let me see.</muse>{answer}", template=template), None) as c:
        choice, _ = ask(c, max_tokens=200, **JSON_OBJECT)
        assert choice.overruled_fields[0] == "/note"
        assert len('{"note": "a') < choice.overruled_at < len(choice.message.content)
        assert answer.startswith(choice.message.content[: choice.overruled_at])
        model.answer = lambda _: "Hm. " * 99
        assert ask(c, max_tokens=200, **JSON_OBJECT)[0].overruled_at == 0


@pytest.mark.parametrize("name", ["json", "name last", "tags", "python"])
def test_a_custom_tool_gets_a_text_in_its_grammar(name):
    grammar = {"type": "grammar", "grammar": {"syntax": "regex", "definition": 'say "[^"]{4}"'}}
    tools = [*TOOLS, {"type": "custom", "custom": {"name": "run", "format": grammar}}]
    speaker, text = Speaker(TEMPLATES[name]), 'say "é😀\n1"'
    model = Scripted(speaker.says(("run", {"input": text}), VALID), template=TEMPLATES[name])
    with serving(model, None) as client:
        choice, deltas = ask(client, tools=tools)
        custom, function = choice.message.tool_calls
        assert (custom.type, custom.custom.name, custom.custom.input) == ("custom", "run", text)
        assert json.loads(function.function.arguments) == VALID[1]
        parts = [c.custom for d in deltas for c in d.tool_calls or () if c.index == 0]
        assert parts[0]["name"] == "run" and "".join(each["input"] for each in parts) == text

        with client.chat.completions.stream(model="org/smol", messages=ASK, tools=tools) as events:
            [joined] = events.until_done().current_completion_snapshot.choices
        assert joined.message.tool_calls[0].custom == {"name": "run", "input": text}

        result = {"role": "tool", "tool_call_id": custom.id, "content": "Done"}
        ask(client, [*ASK, choice.message, result], tools=tools)
        assert model.answer("") in model.batches[-1][0]

        model.answer = lambda _: speaker.says(("run", {"input": "say it"}))
        named = {"type": "custom", "custom": {"name": "run"}}
        [call] = ask(client, tools=tools, tool_choice=named)[0].message.tool_calls
        assert re.fullmatch('say "[^"]{4}"', call.custom.input)


def test_an_id_has_the_form_that_the_template_wants():
    text = Speaker(TEMPLATES["id"]).says(VALID)
    with serving(Scripted(text, template=TEMPLATES["id"]), None) as client:
        assert re.fullmatch("[a-z0-9]{9}", ask(client, tools=TOOLS)[0].message.tool_calls[0].id)


CALL = HERMES(NOTE[0], json.dumps(NOTE[1]))


@pytest.mark.filterwarnings("ignore:.*format of Hermes")
@pytest.mark.parametrize(
    ("text", "options", "content", "calls", "finish"),
    [
        (f" 1 <t 2. {CALL}\n{CALL}", {}, "1 <t 2.", 2, "tool_calls"),
        ("No tool <tool", {}, "No tool <tool", 0, "stop"),
        ("It ran on and on", {"max_tokens": 9}, "It ran on", 0, "length"),
        (f"So {CALL}", {"stop": "Say"}, f"So {CALL.partition('Say')[0]}", 0, "length"),
        (CALL, JSON_OBJECT, None, 1, "tool_calls"),
        (" <b> ", {"extra_body": {"grammar": 'root ::= " <b> "'}}, " <b> ", 0, "stop"),
    ],
)
def test_a_template_with_no_calls_gets_those_of_hermes(text, options, content, calls, finish):
    with serving(Scripted(text), None) as client:
        choice, _ = ask(client, tools=TOOLS, **options)
    assert (choice.message.content, choice.finish_reason) == (content, finish)
    assert calls_of(choice.message) == [NOTE] * calls


@pytest.mark.parametrize(
    ("key_order", "in_format", "in_call"),
    [(None, False, True), ("declared", False, False), ("any", True, True)],
)
def test_the_key_order_holds_for_formats_and_tools(key_order, in_format, in_call):
    schema = {"properties": {"a": {"const": 1}, "b": {"const": 1}}, "additionalProperties": False}
    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    swapped, template = {"b": 1, "a": 1}, TEMPLATES["json"]
    with serving(model := Scripted("", template=template), None, key_order=key_order) as client:
        model.answer = lambda _: json.dumps(swapped)
        choice, _ = ask(client, response_format={"type": "json_object", "schema": schema})
        assert (json.loads(choice.message.content) == swapped) == in_format
        model.answer = lambda _: Speaker(template).says(("f", swapped))
        choice, _ = ask(client, tools=[tool])
        assert (calls_of(choice.message) == [("f", swapped)]) == in_call
