"""`/v1/responses` through the real openai client, from a model that follows a script."""

import json
from itertools import groupby

import openai
import pytest
from chat_templates import TEMPLATES, TOOLS, VALID, Speaker
from openai.types.responses import Response
from pydantic import BaseModel
from scripted import Scripted, ScriptedBackend
from servers import serving

from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.scores import Score

pytestmark = pytest.mark.usefixtures("scripted_backend")

NAME = "org/smol"
NOTE = ("take_note", {"text": 'Say "hi"\n\ndata: 1', "weight": 1.5})
FLAT_TOOLS = [{"type": "function", **tool["function"]} for tool in TOOLS]
JSON_OBJECT = {"text": {"format": {"type": "json_object"}}}


def respond(client, input="Book a room.", **options):
    """The response, and the events of the same request as a stream, which must add up to it."""
    options = {"model": NAME, "input": input, "temperature": 0, **options}
    response = client.responses.create(**options)
    events = list(client.responses.create(stream=True, **options))
    for each in (response, *events):  # the client itself does not check the fields
        type(each).model_validate(each.to_dict())
    assert [event.sequence_number for event in events] == list(range(len(events)))
    assert events[-1].type == f"response.{response.status}"
    assert texts_of(events[-1].response) == texts_of(response)
    deltas = [event for event in events if event.type.endswith(".delta")]
    joined = ["".join(e.delta for e in own) for _, own in groupby(deltas, lambda e: e.item_id)]
    assert joined == [text for _, text in texts_of(response) if text]
    return response, events


def texts_of(response: Response):
    def text(item):
        if item.type == "function_call":
            return item.arguments
        return item.input if item.type == "custom_tool_call" else item.content[0].text

    return [(item.type, text(item)) for item in response.output]


def test_text_and_its_events():
    with serving(model := Scripted("Hé"), None) as client:
        response, events = respond(client, "Hello", instructions="Be brief.", store=False)
        system = [{"role": "developer", "content": "Be kind."}, {"role": "user", "content": "Hi"}]
        respond(client, system, instructions="Be brief.")
    assert (response.output_text, response.status) == ("Hé", "completed")
    assert model.batches[0] == ["system: Be brief.\nuser: Hello\n"]
    assert model.batches[-1] == ["system: Be brief.\n\nBe kind.\nuser: Hi\n"]
    assert (response.usage.input_tokens, response.usage.output_tokens) == (30, 3)
    assert [event.type.removeprefix("response.") for event in events] == [
        *("created", "in_progress", "output_item.added", "content_part.added"),
        *("output_text.delta", "output_text.delta", "output_text.done"),
        *("content_part.done", "output_item.done", "completed"),
    ]


def test_an_empty_text_is_a_message():
    with serving(Scripted(""), None) as client:
        assert texts_of(respond(client)[0]) == [("message", "")]


def test_a_format_holds_after_the_reasoning():
    class Room(BaseModel):
        nights: int

    options = {"model": NAME, "input": "Book.", "text_format": Room}
    with serving(Scripted('Hm.</muse>{"nights": 2x', template=TEMPLATES["tags"]), None) as client:
        options["extra_body"] = {"overruled_as": "stop", "max_output_tokens": 60}
        parsed = client.responses.parse(**options).output_parsed
        with client.responses.stream(**options) as events:
            response = events.get_final_response()
    assert isinstance(parsed, Room) and response.output_parsed == parsed
    assert texts_of(response)[0] == ("reasoning", "Hm.")
    assert response.usage.output_tokens_details.reasoning_tokens == len("Hm.")


def test_calls_and_reasoning_go_back_to_the_template_as_one_turn():
    template = TEMPLATES["tags"]
    text = Speaker(template).says(VALID, NOTE, reasoning="Let me see.", content="At once.")
    with serving(model := Scripted(text, template=template), None) as client:
        response, _ = respond(client, tools=FLAT_TOOLS)
        calls = response.output[2:]
        results = [
            {"type": "function_call_output", "call_id": call.call_id, "output": output}
            for call, output in zip(
                calls, ["Booked", [{"type": "input_text", "text": "Noted"}]], strict=True
            )
        ]
        respond(
            client,
            [{"role": "user", "content": "Go"}, *response.output, *results],
            tools=FLAT_TOOLS,
        )
    assert texts_of(response)[:2] == [("reasoning", "Let me see."), ("message", "At once.")]
    assert [(call.name, json.loads(call.arguments)) for call in calls] == [VALID, NOTE]
    after = model.batches[-1][0].partition(text)[2]
    assert 0 < after.index("Booked") < after.index("Noted")


@pytest.mark.parametrize(
    "choice",
    [
        {"type": "function", "name": "take_note"},
        {
            "type": "allowed_tools",
            "mode": "required",
            "tools": [{"type": "function", "name": "take_note"}],
        },
    ],
)
def test_tool_choice(choice):
    template = TEMPLATES["json"]
    with serving(Scripted(Speaker(template).says(VALID), template=template), None) as client:
        response, _ = respond(client, tools=FLAT_TOOLS, tool_choice=choice, max_output_tokens=200)
    assert {item.name for item in response.output} == {"take_note"}


def test_a_custom_tool():
    grammar = {"type": "grammar", "syntax": "regex", "definition": 'say "[a-z]+"'}
    tools, template = [{"type": "custom", "name": "run", "format": grammar}], TEMPLATES["json"]
    text = Speaker(template).says(("run", {"input": 'say "hi"'}))
    with serving(model := Scripted(text, template=template), None) as client:
        response, _ = respond(client, tools=tools)
        [call] = response.output
        result = {"type": "custom_tool_call_output", "call_id": call.call_id, "output": "Done"}
        respond(client, [{"role": "user", "content": "Go"}, call, result], tools=tools)
    assert texts_of(response) == [("custom_tool_call", 'say "hi"')]
    assert "Done" in model.batches[-1][0].partition(text)[2]


def test_an_answer_that_is_cut_short_or_overruled_is_incomplete():
    with serving(Scripted(json.dumps({"a": "b" * 40})), None) as client:
        for options in ({}, JSON_OBJECT):
            response, _ = respond(client, max_output_tokens=20, **options)
            assert response.status == response.output[0].status == "incomplete"
            assert response.incomplete_details.reason == "max_output_tokens"
        assert json.loads(response.output_text) and response.overruled_fields[0] == "/a"
        body = {"overruled_as": "stop"}
        response, _ = respond(client, max_output_tokens=20, extra_body=body, **JSON_OBJECT)
        assert response.status == "completed"


def test_logprobs_are_those_of_the_tokens_of_the_text(monkeypatch):
    add = Output.add

    def scored(self, tokens):
        add(self, tokens, [Score(t, -t, {t: -t}, 1, False) for t in tokens])

    monkeypatch.setattr(Output, "add", scored)
    monkeypatch.setattr(ScriptedBackend, "run_has_scores", True)
    text = "é <u s"  # the parser holds back a blank, and what may begin a call
    with serving(Scripted(f"Hm.</muse> {text}", template=TEMPLATES["tags"]), None) as client:
        options = {"include": ["message.output_text.logprobs"], "top_logprobs": 1}
        response, events = respond(client, tools=FLAT_TOOLS, **options)
    entries = response.output[1].content[0].logprobs
    assert [(e.bytes, e.logprob) for e in entries] == [([b], -b - 1) for b in text.encode()]
    deltas = [event for event in events if event.type == "response.output_text.delta"]
    assert [e.token for delta in deltas for e in delta.logprobs] == [e.token for e in entries]


def test_a_failure_in_a_stream_raises_in_the_client(monkeypatch):
    add = Output.add
    monkeypatch.setattr(Output, "add", lambda self, new: 1 / 0 if self.tokens else add(self, new))
    with serving(Scripted("Hello"), None) as client:
        events = client.responses.create(model=NAME, input="Hi", stream=True)
        with pytest.raises(openai.APIError, match="generation failed"):
            list(events)


def text_format(**fields):
    return {"text": {"format": {"type": "json_schema", "name": "a", **fields}}}


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"previous_response_id": "resp_1"}, "previous_response_id", "whole conversation"),
        ({"store": True}, "store", "stores nothing"),
        ({"truncation": "auto"}, "truncation", "leave it out"),
        ({"max_tokens": 5}, "max_tokens", "use max_output_tokens"),
        ({"max_output_tokens": 1001}, "max_output_tokens", "max_output_tokens is over"),
        ({"max_output_tokens": 1, **JSON_OBJECT}, None, "raise max_output_tokens"),
        ({"input": []}, "input", ""),
        ({"input": [{"type": "item_reference", "id": "1"}]}, "input.0", "each in full"),
        (
            {"input": [{"type": "function_call", "name": "f", "call_id": "1"}]},
            "input.0.arguments",
            "required",
        ),
        ({"input": [{"type": "reasoning", "encrypted_content": "x"}]}, "input.0", "encrypted"),
        ({"input": [{"role": "user", "content": [{"type": "input_file"}]}]}, "input", "input_file"),
        (
            {"input": [{"role": "assistant", "content": "", "tool_calls": [{"id": "1"}]}]},
            "input.0",
            '"function_call"',
        ),
        ({"tools": TOOLS}, "tools", '{"type": "function", "name": '),
        ({"tools": [{"type": "web_search"}]}, "tools.0", "not 'web_search'"),
        ({"reasoning": {"effort": "high"}}, "reasoning.effort", "no setting for reasoning.effort"),
        (text_format(), "text.format", 'needs "schema"'),
        ({**text_format(schema={"type": "text"}), "stream": True}, "text.format", "text.format: "),
    ],
)
def test_what_cannot_be_honoured_is_refused(body, param, message):
    with serving(Scripted(""), None) as client, pytest.raises(openai.BadRequestError) as caught:
        client.responses.create(model=NAME, input="Hi", extra_body=body)
    assert caught.value.param == param and message in caught.value.body["message"]
