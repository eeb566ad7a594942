"""The parameters of OpenAI's and vLLM's clients, and the advice that errors give them."""

import json
import re
from http.client import HTTPConnection

import numpy as np
import openai
import pytest
import torch
from chat_templates import TEMPLATES, TOOLS, VALID, Speaker
from scripted import Scripted
from servers import serving

from transformers_cfg import generate
from transformers_cfg._runtime.adjustments import Adjustments
from transformers_cfg._runtime.clients import for_a_client

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client on /v1/completions

NAME = "org/smol"
ASK = [{"role": "user", "content": "Name a colour."}]
REPEATS = "a b a b a b a b a b a b"
JSON_OBJECT = {"response_format": {"type": "json_object"}}
PLAIN = "{% for m in messages %}{{ m.content }}{% endfor %}"


@pytest.fixture(scope="module")
def client(smollm):
    with serving(*smollm) as client:
        yield client


def ask(client, **body):
    body = {"temperature": 0, "max_tokens": 60, **body}
    return client.chat.completions.create(model=NAME, messages=ASK, extra_body=body).choices[0]


def complete(client, prompt, **body):
    body = {"temperature": 0, "max_tokens": 6, **body}
    return client.completions.create(model=NAME, prompt=prompt, extra_body=body).choices[0]


def refusal(client, **body):
    with pytest.raises(openai.BadRequestError) as caught:
        ask(client, **body)
    return caught.value.param, caught.value.body["message"]


def test_health_needs_no_key_and_fails_in_a_shutdown(scripted_backend):
    def status(path):
        connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=120)
        connection.request("GET", path)
        return connection.getresponse().status

    with serving(Scripted(""), None, api_key="sesame") as client:
        assert (status("/health"), status("/v1/models")) == (200, 401)
        client.service.stopped.set()
        assert status("/health") == 503


def test_the_logprobs_of_a_chat_are_those_of_generate(client, smollm):
    [expected] = generate(smollm[0], ASK, None, tokenizer=smollm[1], max_new_tokens=4, logprobs=3)
    options = {"model": NAME, "messages": ASK, "temperature": 0, "max_tokens": 4}
    options |= {"logprobs": True, "top_logprobs": 3}
    entries = client.chat.completions.create(**options).choices[0].logprobs.content
    assert "".join(entry.token for entry in entries) == expected.text
    assert [entry.logprob for entry in entries] == pytest.approx(expected.token_logprobs, abs=1e-3)
    for entry, likeliest in zip(entries, expected.top_logprobs, strict=True):
        assert [each.token for each in entry.top_logprobs] == list(map(smollm[1].decode, likeliest))
    chunks = client.chat.completions.create(**options, stream=True)
    assert [entry for chunk in chunks for entry in chunk.choices[0].logprobs.content] == entries
    assert ask(client, max_tokens=1).logprobs is None


def test_the_logprobs_of_forced_text_that_splits_a_character(client):
    options = {"grammar": 'root ::= "a🦩 b"', "max_tokens": 20}
    entries = ask(client, logprobs=True, **options).logprobs.content
    assert bytes(byte for entry in entries for byte in entry.bytes).decode() == "a🦩 b"
    assert all(entry.top_logprobs == [] and entry.logprob < 0 for entry in entries)
    scores = complete(client, "Say:", logprobs=0, **options).logprobs
    assert len(scores.tokens) > 3 and (scores.tokens[-1], scores.text_offset[-1]) == (" b", 2)
    pairs = zip(scores.tokens, scores.token_logprobs, strict=True)
    assert scores.top_logprobs == [{token: logprob} for token, logprob in pairs]


def test_the_repetition_penalty_is_that_of_transformers(client, smollm):
    model, tokenizer = smollm
    ids = torch.tensor([tokenizer.encode(REPEATS)])
    own = model.generate(ids, max_new_tokens=6, do_sample=False, repetition_penalty=3.0)
    text = complete(client, REPEATS, repetition_penalty=3).text
    assert text == tokenizer.decode(own[0, ids.shape[1] :]) != complete(client, REPEATS).text


@pytest.mark.parametrize("name", ["frequency_penalty", "presence_penalty"])
def test_a_penalty_reaches_the_model(client, name):
    texts = [complete(client, "Red, green,", max_tokens=8, **{name: n}).text for n in (-2, 2)]
    assert texts[0].count(",") > texts[1].count(",")


def test_the_penalties_follow_their_formulas():
    logits = np.array([4, -4, 1, 1, 1], np.float32)

    def after(**options):
        return Adjustments(**options).penalize([0, 1, 9], [2, 3, 2, 9], logits).tolist()

    assert after(frequency_penalty=0.5) == [4, -4, 0, 0.5, 1]
    assert after(presence_penalty=0.5) == [4, -4, 0.5, 0.5, 1]
    assert after(repetition_penalty=2) == [2, -8, 0.5, 0.5, 1]
    assert after(logit_bias={4: -3, 9: 1}) == [4, -4, 1, 1, -2]
    scores = np.log(np.array([0.6, 0.31, 0.09], np.float32))
    assert np.isfinite(Adjustments(min_p=0.5).cut_off(scores)).tolist() == [True, True, False]


def test_a_bias_decides_only_among_what_the_grammar_allows(client, smollm):
    seven, word = (str(smollm[1].encode(text)[0]) for text in ("7", "cat"))
    assert complete(client, "1+1=", logit_bias={seven: 100}).text == "777777"
    digits = {"grammar": "root ::= [0-9]"}
    assert complete(client, "1+1=", logit_bias={word: 100, seven: 50}, **digits).text == "7"


def test_min_p_narrows_a_sample(client):
    hot = {"temperature": 2, "seed": 1, "top_k": -1, "stop": ""}
    greedy = complete(client, "Once").text
    assert complete(client, "Once", min_p=1, **hot).text == greedy
    assert complete(client, "Once", **hot).text != greedy


@pytest.mark.parametrize(
    "body",
    [
        {"logprobs": True},
        {"min_p": 0.1},
        {"logit_bias": {"1": 1}},
        *({f"{kind}_penalty": 1.5} for kind in ("frequency", "presence", "repetition")),
    ],
    ids=min,
)
def test_an_engine_with_no_logits_refuses_what_needs_them(scripted_backend, body):
    with serving(Scripted("Red"), None) as client:
        assert refusal(client, **body)[1].endswith(f"logits; leave out {min(body)}")


DIGITS = {"type": "regex", "pattern": "[0-9]{2}"}
TAG = {"format": {"type": "tag", "begin": "<n>", "content": DIGITS, "end": "</n>"}}
OLDER_TAG = {"structures": [{"begin": "<n>", "schema": {"const": 1}, "end": "."}]}
RECORD = {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}


@pytest.mark.parametrize(
    ("wanted", "good", "bad"),
    [
        ({"regex": "[0-9]+"}, "12", "1a"),
        ({"choice": ['a"|b', "c.*"]}, 'a"|b', "cat"),
        ({"grammar": '# a comment\nroot ::= "a"+'}, "aa", "ab"),
        ({"grammar": 'start: "::=" "a"+'}, "::=aa", "::=b"),
        ({"grammar": 'start: %json {"type": "integer"}'}, "12", "1a"),
        ({"json": RECORD}, '{"a": 1, "b": 2}', '{"b": 2}'),
        ({"json": json.dumps(RECORD), "disable_any_whitespace": True}, '{"a":1}', '{"a": 1}'),
        ({"json": RECORD, "disable_additional_properties": True}, '{"a": 1}', '{"a": 1, "b": 2}'),
        ({"json_object": True}, "{}", "[]"),
        ({"structural_tag": json.dumps({"type": "structural_tag", **TAG})}, "<n>12</n>", "<n>1"),
        ({"type": "structural_tag", **TAG}, "<n>12</n>", "<n>1"),
        ({"type": "structural_tag", **OLDER_TAG, "triggers": ["<n"]}, "So <n>1.", "So <n>2."),
    ],
)
def test_each_kind_of_structured_output(scripted_backend, wanted, good, bad):
    body = {"response_format" if "type" in wanted else "structured_outputs": wanted}
    with serving(model := Scripted(good), None) as client:
        assert ask(client, **body).message.content == good
        assert complete(client, "Go", max_tokens=60, **body).text == good
        model.answer = lambda _: bad
        assert ask(client, **body).message.content != bad


@pytest.mark.parametrize("tools", [None, TOOLS], ids=["alone", "tools"])
@pytest.mark.parametrize("text", ["red", "red\n", " red"])
def test_a_choice_waits_for_the_reasoning(scripted_backend, text, tools):
    with serving(Scripted(f"Hm.</muse>{text}", template=TEMPLATES["tags"]), None) as client:
        message = ask(client, structured_outputs={"choice": ["blue", text]}, tools=tools).message
    assert (message.reasoning_content, message.content) == ("Hm.", text)


def test_allowed_tools_narrow_the_calls(scripted_backend):
    template = TEMPLATES["json"]
    with serving(Scripted(Speaker(template).says(VALID), template=template), None) as client:
        for name in ("take_note", VALID[0]):
            subset = {
                "mode": "required",
                "tools": [{"type": "function", "function": {"name": name}}],
            }
            choice = {"type": "allowed_tools", "allowed_tools": subset}
            message = ask(client, tools=TOOLS, tool_choice=choice, max_tokens=200).message
            assert {call.function.name for call in message.tool_calls} == {name}


def test_variables_reach_the_template_as_text(scripted_backend):
    template = PLAIN + "|{{ reasoning_effort }}|{{ persona }}"
    with serving(model := Scripted("Red", template=template), None) as client:
        ask(client, reasoning_effort="high", chat_template_kwargs={"persona": "{{ 7 * 7 }}"})
        assert model.batches == [["Name a colour.|high|{{ 7 * 7 }}"]]
        assert "did you mean 'persona'" in refusal(client, chat_template_kwargs={"person": 1})[1]
        assert "a string" in refusal(client, chat_template_kwargs={"persona": ["a"]})[1]


def test_reasoning_is_switched_by_either_parameter(scripted_backend):
    with serving(Scripted("Hm.</muse>Red", template=TEMPLATES["tags"]), None) as client:
        off = {"chat_template_kwargs": {"enable_thinking": False}}
        assert ask(client, reasoning_effort="low").message.content == "Red"
        for body in (off, {"reasoning_effort": "none"}):
            assert "reasoning_content" not in ask(client, **body).message.model_extra
        assert "contradicts" in refusal(client, reasoning_effort="low", **off)[1]


def test_reasoning_that_cannot_be_switched_off(scripted_backend):
    template = TEMPLATES["tags"].replace("enable_thinking is false", "false")
    with serving(Scripted("", template=template), None) as client:
        for body in ({"reasoning_effort": "none"}, {"chat_template_kwargs": {"thinking": False}}):
            assert refusal(client, **body)[0] == min(body)


def test_a_model_with_no_reasoning_takes_only_the_request_for_none(client):
    off = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
    assert ask(client, max_tokens=1, **off).message.content
    assert refusal(client, reasoning_effort="high")[0] == "reasoning_effort"


def test_a_variable_replaces_nothing_of_ours(client, smollm, monkeypatch):
    ours = ["chat_template", "messages", "tools", "add_generation_prompt", "eos_token", "tokenize"]
    reads = "".join(f"{{{{ {name} is defined }}}}" for name in [*ours, "persona"])
    monkeypatch.setattr(smollm[1], "chat_template", smollm[1].chat_template + reads)
    assert ask(client, max_tokens=1, chat_template_kwargs={"persona": "A poet"}).finish_reason
    for name in [*ours, "truncation", "return_tensors", "tokenizer_kwargs"]:
        assert f"takes no {name!r}" in refusal(client, chat_template_kwargs={name: "x"})[1]
    assert "special token" in refusal(client, chat_template_kwargs={"persona": "<|im_end|>"})[1]


@pytest.mark.parametrize(
    ("of_server", "of_request", "finish"),
    [
        ({}, {}, "stop"),
        ({}, {"overruled_as": "length"}, "length"),
        ({"overruled_as": "length"}, {}, "length"),
        ({"overruled_as": "length"}, {"overruled_as": "stop"}, "stop"),
    ],
)
def test_an_overruled_answer_can_be_reported_as_length(
    scripted_backend, of_server, of_request, finish
):
    with serving(Scripted(json.dumps({"a": "b" * 40})), None, **of_server) as client:
        body = {**JSON_OBJECT, **of_request}
        choice = ask(client, max_tokens=20, **body)
        assert choice.finish_reason == finish and json.loads(choice.message.content)
        assert complete(client, "Go", max_tokens=20, **body).finish_reason == finish
        assert ask(client, max_tokens=200, **body).finish_reason == "stop"


def test_a_budget_that_only_narrows_a_mask_is_no_length(client):
    body = {"grammar": 'root ::= "1" | "zq"{9}', "max_tokens": 3, "overruled_as": "length"}
    choice = complete(client, "3, 2, 1, 3, 2, ", **body)
    assert (choice.text, choice.finish_reason, choice.steered) == ("1", "stop", True)


@pytest.mark.parametrize(
    ("body", "param", "message"),
    [
        ({"logit_bias": {"cat": 1}}, "logit_bias", "not 'cat' to 1"),
        ({"logit_bias": {"49152": 1}}, "logit_bias", "from 0 to 49151"),
        ({"logit_bias": {"1": 101}}, "logit_bias", "-100 to 100"),
        ({"logit_bias": dict.fromkeys(range(1025), 1)}, "logit_bias", "at most"),
        ({"top_logprobs": 21}, "top_logprobs", "20"),
        ({"min_p": 2}, "min_p", "1"),
        ({"structured_outputs": {}}, "structured_outputs", "exactly one"),
        ({"structured_outputs": {"regex": "a", "json": {}}}, "structured_outputs", "exactly one"),
        ({"structured_outputs": {"regex": "a("}}, "structured_outputs", "1:2"),
        ({"structured_outputs": {"choice": []}}, "structured_outputs", "choice"),
        ({"structured_outputs": {"regex": "a"}, "grammar": "x"}, "structured_outputs", "not both"),
        ({"structured_outputs": {"regex": "a"}, **JSON_OBJECT}, "response_format", "not both"),
        (
            {"structured_outputs": {"json": {}, "whitespace_pattern": " "}},
            "structured_outputs.whitespace_pattern",
            "not permitted",
        ),
        ({"response_format": {"type": "text", **TAG}}, "response_format", "structural_tag"),
    ],
)
def test_a_bad_value_is_refused(client, body, param, message):
    found = refusal(client, **body)
    assert found[0] == param and message in found[1]


UNREADABLE = {"type": "string", "pattern": r"(a+)\1"}
AMBIGUOUS = {"oneOf": [{"type": "string"}, {"type": "string", "format": "date"}]}
PYTHON = r"\w+=[\w.{]|set_limits|Grammar\.|rules=|tokenizer=|max_new_tokens| --\w|Python"


def tool(parameters):
    return {"tools": [{"type": "function", "function": {"name": "f", "parameters": parameters}}]}


@pytest.mark.parametrize(
    ("wanted", "advice"),
    [
        ({"json": UNREADABLE}, "Take the keyword out$"),
        (tool({"properties": {"a": UNREADABLE}}), "Take the keyword out$"),
        ({"json": AMBIGUOUS}, "Write anyOf for oneOf"),
        ({"json": {"$ref": "urn:other"}}, r'Put its schema in "\$defs"'),
        ({"json": "schema.json"}, "not JSON"),
        ({"regex": "(" * 300 + ")" * 300}, "Simplify the grammar$"),
        ({"regex": "[a-z]{5000}"}, "raise max_tokens"),
        ({"grammar": "%import other.x\nstart: x"}, "write its rules into this grammar"),
        ({"grammar": "%declare X\nstart: X"}, "[Dd]efine it by its text, or"),
        ({"grammar": 'start[temperature=1]: "a"'}, "Give one in the request"),
        ({"tools": [{"type": "function", "function": {}}]}, "has no name; expected {"),
        ({"grammar": "start: @other"}, "write that one's rules here"),
    ],
)
@pytest.mark.filterwarnings("ignore:.*format of Hermes")
def test_advice_is_for_a_client_and_not_for_python(client, wanted, advice):
    _, message = refusal(client, **wanted if "tools" in wanted else {"structured_outputs": wanted})
    first = message.partition("\n")[0]  # the others quote the grammar
    assert re.search(advice, first) and not re.search(PYTHON, first)


@pytest.mark.parametrize(
    ("for_python", "expected"),
    [
        (
            "For indentation, give lark's Indenter as postlex=. Otherwise define it by its text or "
            "in rules=, or remove the rules that use it",
            "For indentation, use %import transformers_cfg (indentation, indented). Otherwise "
            "define it by its text, or remove the rules that use it",
        ),
        (
            "need plain Lark, with no lexer=, no postlex= and no lookaround at a terminal's edge",
            "need plain Lark, with no lookaround at a terminal's edge",
        ),
    ],
)
def test_advice_on_indentation_names_no_lexer(for_python, expected):
    assert for_a_client(ValueError(for_python)) == expected


def test_an_error_quotes_the_grammar_unchanged(client):
    line = 'root ::= "max_new_tokens" x'
    assert line in refusal(client, grammar=line)[1]
