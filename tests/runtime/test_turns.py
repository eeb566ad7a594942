"""`generate` with tools, and after a template that opens reasoning."""

import asyncio
import json
import re
import tracemalloc
from contextlib import suppress
from typing import Literal

import pytest
from chat_templates import CONTENT, TEMPLATES, TOOLS, VALID, Speaker, each_call, template
from helpers import ROOT
from hosts import distilgpt2, mistral_tokenizer, tiny_llama
from pydantic import BaseModel
from scripted import Scripted
from transformers import AutoModelForCausalLM

from transformers_cfg import (
    ChatFormat,
    Grammar,
    GrammarError,
    InvalidOutput,
    Message,
    after_thinking,
    agenerate,
    generate,
    stream,
)

pytestmark = pytest.mark.usefixtures("scripted_backend")

ASK = [{"role": "user", "content": "What is the weather in Rome?"}]
THINKER = TEMPLATES["tags"]


def weather(city: Literal["Oslo", "Rome"]):
    """Tells the weather in a city."""


class Answer(BaseModel):
    degrees: int


def two_turns(source):
    """The model writes a call as its template does, and then reads that call and its result."""
    speaker = Speaker(source)
    model = Scripted(speaker.says(VALID), template=source)
    options = {"tools": TOOLS, "max_new_tokens": 600}
    [first] = generate(model, ASK, **options)
    assert first.parsed.tool_calls == [VALID] and first.message == first.parsed
    generate(model, [*ASK, first.message, {"role": "tool", "content": "Booked."}], **options)
    [before], [after] = model.batches
    assert "book_room" in before and "Booked." in after
    assert after.count("Oslo") > before.count("Oslo")


@pytest.mark.parametrize("name", TEMPLATES)
def test_a_call_is_parsed_and_goes_back_to_the_template(name):
    two_turns(TEMPLATES[name])


def test_so_it_does_in_the_templates_of_real_models(corpus):
    failed, count = {}, 0
    for path in sorted(corpus.glob("chat-templates/*.jinja")):
        source = path.read_text("utf-8")
        with suppress(GrammarError):
            if Speaker(source).layout.calls:
                count += 1
                try:
                    two_turns(source)
                except (AssertionError, ValueError) as error:
                    failed[path.name] = repr(error)[:200]
    assert not failed and count >= 60


def test_the_manual_s_tool_loop_on_a_model_that_was_trained_for_it():
    model = AutoModelForCausalLM.from_pretrained("ibm-granite/granite-4.0-350m", dtype="float32")
    page = (ROOT / "docs/engines.md").read_text("utf-8").partition("### Tools and reasoning")[2]
    names = {"model": model, "generate": generate}
    exec(re.search(r"```py\n(.*?)```", page, re.DOTALL)[1], names)
    _, call, _ = names["chat"]
    assert call.tool_calls == [("weather", {"city": "Rome"})]
    assert "sunny" in names["message"].content


@pytest.mark.parametrize(
    "file", ["tekken_240911.json", "mistral_instruct_tokenizer_240323.model.v3"]
)
def test_a_tool_loop_on_the_tokenizer_of_mistral_common(file):
    tokenizer = mistral_tokenizer(file)
    model, seen = tiny_llama(tokenizer), []
    model.config.max_position_embeddings = 1024
    options = {"tokenizer": tokenizer, "tools": [weather], "tool_choice": "required"}
    options |= {"parallel_tool_calls": False, "max_new_tokens": 100}
    chat = list(ASK)
    for _ in range(2):
        [completion] = generate(model, chat, **options)
        [call] = completion.parsed.tool_calls
        assert call in [("weather", {"city": "Oslo"}), ("weather", {"city": "Rome"})]
        assert tokenizer.convert_tokens_to_ids("[TOOL_CALLS]") in completion.token_ids
        assert re.fullmatch("[A-Za-z0-9]{9}", call.id)
        chat += [completion.parsed, {"role": "tool", "content": "21 degrees"}]
        seen.append(completion.prompt_length)
    assert seen[1] > seen[0] + 20


def test_tools_of_every_form_reach_the_template_in_one():
    source = "{{ tools | tojson }}\n" + TEMPLATES["json"]
    schema = {"properties": {"a": {}}}
    tools = [weather, {"name": "mcp", "inputSchema": schema}, {"type": "custom", "name": "free"}]
    generate(model := Scripted("Hi", template=source), ASK, tools=iter(tools))
    shown = [each["function"] for each in json.loads(model.batches[0][0].partition("\n")[0])]
    assert [(each["name"], *each["parameters"]["properties"]) for each in shown] == [
        *(("weather", "city"), ("mcp", "a"), ("free", "input"))
    ]
    assert shown[0]["description"] == "Tells the weather in a city."
    assert "<tools>" not in model.batches[0][0]


def test_a_client_s_ids_and_arguments_are_fitted_to_the_template():
    source = TEMPLATES["id"].replace("{{ m.content }}<", "{{ m.tool_call_id }} {{ m.name }}<")
    source = source.replace("{{ m.tool_call_id }}", "{{ m.content }} {{ m.tool_call_id }}")
    call = {"id": "call_of-a-client", "function": {"name": "weather", "arguments": '{"a": 1}'}}
    chat = [*ASK, {"role": "assistant", "content": None, "tool_calls": [call]}]
    chat += [{"role": "tool", "tool_call_id": call["id"], "content": "Warm"}]
    generate(model := Scripted("Hi", template=source), chat, tools=[weather])
    assert re.search(r'\{"a": 1\}, "id": "([0-9a-f]{9})".*Warm \1 weather', model.batches[0][0])


def test_a_template_with_no_calls_has_them_as_text_with_a_warning():
    model = Scripted(
        '<tool_call>\n{"name": "weather", "arguments": {"city": "Rome"}}\n</tool_call>'
    )
    with pytest.warns(UserWarning, match="format of Hermes"):
        [first] = generate(model, ASK, tools=[weather])
        results = [{"role": "tool", "content": each} for each in ("a", {"b": 1})]
        generate(model, [*ASK, first.parsed, *results], tools=[weather])
    [prompt] = model.batches[1]
    assert prompt.startswith("system: You can call") and f"assistant: {first.text}\n" in prompt
    assert 'user: <tool_response>\na\n</tool_response>\n<tool_response>\n{"b": 1}' in prompt


@pytest.mark.parametrize("prompt", [ASK, "A prompt that lists the tools"])
def test_a_stated_format_goes_before_the_template_s(prompt):
    stated = ChatFormat(call="[GO]{name}{arguments}")
    model = Scripted('[GO]weather{"city": "Oslo"}', template=TEMPLATES["json"])
    [completion] = generate(model, prompt, tools=[weather], chat_format=stated)
    assert completion.parsed.tool_calls == [("weather", {"city": "Oslo"})]


def test_the_index_of_a_call_counts_the_earlier_ones():
    counting = (
        "{% set n.calls = n.calls + 1 %}<|use|>{{ name }}#{{ n.calls }}{{ arguments | tojson }}"
    )
    source = "{% set n = namespace(calls=0) %}" + template(CONTENT + each_call(counting))
    model = Scripted('<|use|>weather#1{"city": "Oslo"}', template=source)
    [first] = generate(model, ASK, tools=[weather])
    chat = [*ASK, first.parsed, {"role": "tool", "content": "Cold"}]
    texts = [each.text for each in generate(model, [ASK, chat], tools=[weather])]
    assert texts == [first.text, first.text.replace("1", "2")]


@pytest.mark.parametrize("given", [Answer, Answer.model_json_schema()])
def test_a_type_waits_for_the_reasoning_that_the_template_has_opened(given):
    model = Scripted('It is {warm}.</muse>\n{"degrees": 21}', template=THINKER)
    [completion] = generate(model, ASK, given)
    assert dict(completion.parsed) == {"degrees": 21}
    assert completion.message == Message("It is {warm}.", '{"degrees": 21}')
    pieces = list(stream(model, ASK, given))
    assert (pieces[1].parsed, pieces[1].message) == (None, Message("It"))
    assert dict(pieces[-1].parsed) == {"degrees": 21}


def test_beside_tools_a_type_is_for_the_answer_that_is_no_call():
    source = TEMPLATES["json"]
    texts = iter([Speaker(source).says(VALID), '{"degrees": 21}'])
    model = Scripted(lambda _: next(texts), template=source)
    call, answer = generate(model, [ASK, ASK], Answer, tools=TOOLS)
    assert (call.parsed.tool_calls, answer.parsed) == ([VALID], Answer(degrees=21))


def test_with_reasoning_switched_off_the_text_is_the_object():
    model = Scripted('{"degrees": 21}', template=THINKER)
    [completion] = generate(model, ASK, Answer, chat_template_kwargs={"enable_thinking": False})
    assert (completion.text, completion.message) == ('{"degrees": 21}', None)


def test_the_budget_ends_a_long_thought_in_time_for_the_object():
    model = Scripted("Hm. " * 99, template=THINKER)
    [completion] = generate(model, ASK, Answer, max_new_tokens=60, on_budget="ignore")
    assert isinstance(completion.parsed, Answer) and completion.overruled_at


@pytest.mark.parametrize("name", ["tags", "channels"])
def test_the_overruled_fields_are_those_of_the_answer(name):
    schema = {"type": "object", "properties": {"note": {"type": "string"}}, "required": ["note"]}
    schema["additionalProperties"], answer = False, json.dumps({"note": "a" * 300})
    text = Speaker(TEMPLATES[name]).says(reasoning='So {"x": "é"}', content=answer)
    model, limit = Scripted(text, template=TEMPLATES[name]), text.index("aaa") + 150
    [completion] = generate(model, ASK, schema, max_new_tokens=limit, on_budget="ignore")
    assert completion.message.reasoning and completion.overruled_fields == ("/note",)


def test_a_stream_does_not_keep_each_state_of_a_long_thought():
    model = Scripted("a" * 4000 + '</muse>{"degrees": 21}', template=THINKER)
    pieces = stream(model, ASK, Answer, max_new_tokens=5000)
    tracemalloc.start()
    try:
        assert sum(len(each.text) for each in pieces) > 4000
        assert tracemalloc.get_traced_memory()[1] < 4000**2 / 4
    finally:
        tracemalloc.stop()


def test_a_message_goes_back_into_a_chat_that_has_no_tools():
    model = Scripted('Hm.</muse>{"degrees": 21}', template=THINKER)
    [first] = generate(model, ASK, Answer)
    for chat in ([*ASK, first.message, *ASK], [first.message, *ASK]):
        assert generate(model, chat, Answer)[0].parsed == first.parsed
        assert first.text in model.batches[-1][0]


@pytest.mark.parametrize("calls", [None, []])
def test_an_answer_with_no_calls_is_not_rendered_as_one(calls):
    source = TEMPLATES["no marker"].replace("if not m.tool_calls", "if 'tool_calls' not in m")
    chat = [*ASK, {"role": "assistant", "content": "Where?", "tool_calls": calls}, *ASK]
    generate(model := Scripted("Hi", template=source), chat, tools=[weather])
    assert "Where?" in model.batches[0][0]


def test_tools_take_a_template_that_the_call_gives():
    model, tokenizer = distilgpt2()
    options = {"tokenizer": tokenizer, "chat_template_kwargs": {"chat_template": TEMPLATES["json"]}}
    [completion] = generate(model, ASK, tools=[weather], tool_choice="weather", **options)
    assert completion.message.tool_calls[0].name == "weather" and "<use>" in completion.text


def test_a_retry_has_the_tools_too():
    class Never(BaseModel):
        def model_post_init(self, context):
            raise ValueError("no")

    model = Scripted("{}", template=TEMPLATES["json"])
    with pytest.raises(InvalidOutput):
        generate(model, ASK, Never, tools=iter([weather]), retries=1)
    assert ["Oslo" in prompt for [prompt] in model.batches] == [True, True]


@pytest.mark.parametrize("tools", [[weather], []])
def test_with_tools_asyncio_needs_no_grammar_either(tools):
    model = Scripted("Hi", template=TEMPLATES["json"])
    assert asyncio.run(agenerate(model, ASK, tools=tools))[0].parsed == Message(content="Hi")


def test_a_grammar_inside_the_thought_gets_a_warning(recwarn):
    model, digit = Scripted("Hm.</muse>7", template=THINKER), Grammar.from_regex("[0-9]")
    generate(model, ASK, after_thinking(digit, thinking="opened", delimiters=("<muse>", "</muse>")))
    [waited] = generate(model, ASK, digit, chat_format=ChatFormat.from_template(THINKER))
    assert waited.parsed == Message("Hm.", "7") and not recwarn
    with pytest.warns(UserWarning, match="has opened the model's reasoning"):
        assert digit.accepts(generate(model, ASK, digit)[0].text)


def test_a_call_that_is_cut_short_raises():
    model = Scripted(Speaker(TEMPLATES["json"]).says(VALID), template=TEMPLATES["json"])
    with pytest.raises(InvalidOutput, match="cut short"):
        generate(model, ASK, tools=TOOLS, stop="Oslo")


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (ASK, {}, "give a grammar, a type or tools"),
        ("Text", {"tools": TOOLS}, "tools need a prompt of messages"),
        (ASK, {"tools": TOOLS[0]}, "put a single tool in a list"),
        (ASK, {"tools": TOOLS, "tool_choice": "book"}, "tool_choice"),
        (ASK, {"grammar": None, "tool_choice": "required"}, "no tools"),
        (ASK, {"tools": TOOLS, "chat_template_kwargs": {"tools": TOOLS}}, "not both"),
        (ASK, {"tools": TOOLS, "chat_template_kwargs": {"continue_final_message": 1}}, "new turn"),
        (ASK, {"tools": TOOLS, "chat_format": "hermes"}, "expected a ChatFormat"),
        (ASK, {"tools": TOOLS, "grammar": lambda: None}, "TokenConstraint"),
        ([*ASK, {"role": "assistant", "tool_calls": [{}]}], {"tools": TOOLS}, r"messages\[1\]"),
    ],
)
def test_mistakes(prompt, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        generate(Scripted("", template=TEMPLATES["json"]), prompt, **options)
