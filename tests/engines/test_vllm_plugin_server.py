"""The structured-output plugin in `vllm serve`, with two data-parallel engines and `openai`."""

import json
import re
import shlex
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from cases import RECORD_GBNF, SCHEMA, fits_schema, is_record
from helpers import ROOT
from transformers import AutoTokenizer
from vllm_server import serving

CHAT = {"model": "model", "messages": [{"role": "user", "content": "Is it?"}], "seed": 1}
FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": SCHEMA}}
TOOLS = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA}}]
NO_REASONING = {"chat_template_kwargs": {"enable_thinking": False}}


def recipe(language):
    page = (ROOT / "docs/vllm-backend.md").read_text("utf-8").replace("\\\n", "")
    return re.search(rf"^```{language}\n(.*?)^```$", page, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture(scope="module")
def client(sentencepiece_path, load_options):
    """The server that the manual starts, with a small model."""
    switch, _, _, _, *arguments = shlex.split(recipe("sh"))
    options = load_options | {"data-parallel-size": 2, "api-server-count": 1}
    options |= {"gpu_memory_utilization": 0.05}
    # Otherwise vLLM wants a NUMA node for each engine.
    environment = {"VLLM_CPU_SIM_MULTI_NUMA": "1", "VLLM_CPU_OMP_THREADS_BIND": "auto"}
    environment |= {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0", **dict([switch.split("=")])}
    with serving(sentencepiece_path, options, arguments, environment) as client:
        yield client


@pytest.fixture(scope="module")
def token(sentencepiece_path):
    return AutoTokenizer.from_pretrained(sentencepiece_path).convert_tokens_to_ids


def complete(client, fields, max_tokens=16, prompt="A", headers=None, **more):
    answer = client.completions.create(
        model="model",
        prompt=prompt,
        max_tokens=max_tokens,
        seed=1,
        extra_headers=headers,
        extra_body={"structured_outputs": fields, **more},
    )
    return [choice.text for choice in answer.choices]


def test_the_client_in_the_manual(client):
    source = recipe("py").replace("http://127.0.0.1:8000/v1", str(client.base_url))
    names = {}
    exec(re.sub(r'model="[^"]*"', 'model="model"', source), names)
    assert isinstance(names["city"], names["City"])


@pytest.mark.parametrize("rank", ["0", "1"])
def test_each_engine_follows_the_grammar_and_the_budget(client, rank):
    headers = {"X-data-parallel-rank": rank}
    texts = complete(client, {"grammar": RECORD_GBNF}, 4, headers=headers, n=2)
    assert list(map(is_record, texts)) == [True, True]


def test_a_streamed_answer_after_reasoning_that_would_not_end(client, token):
    chunks = client.chat.completions.create(
        **CHAT, max_tokens=30, stream=True, response_format=FORMAT, logit_bias={token("Y"): 100}
    )
    deltas = [chunk.choices[0].delta for chunk in chunks]
    assert re.fullmatch("Y+", "".join(getattr(delta, "reasoning", "") or "" for delta in deltas))
    assert fits_schema("".join(delta.content or "" for delta in deltas))


def test_the_responses_route(client):
    text = {"format": {"type": "json_schema", "name": "answer", "schema": SCHEMA}}
    answer = client.responses.create(model="model", input="Hi", max_output_tokens=24, text=text)
    assert fits_schema(answer.output_text)


@pytest.mark.parametrize(
    "choice", ["auto", "required", {"type": "function", "function": {"name": "f"}}], ids=str
)
def test_a_tool_call(client, token, choice):
    wish = {token("<tool_call>"): 100} if choice == "auto" else {}
    answer = client.chat.completions.create(
        **CHAT, max_tokens=70, tools=TOOLS, tool_choice=choice, logit_bias=wish
    )
    call = answer.choices[0].message.tool_calls[0].function
    assert call.name == "f"
    assert fits_schema(call.arguments)


def test_an_option_that_would_be_lost_beside_tools_is_refused(client):
    def ask(**options):
        body = {"structured_outputs": {"json": SCHEMA, **options}, **NO_REASONING}
        return client.chat.completions.create(**CHAT, max_tokens=20, tools=TOOLS, extra_body=body)

    assert fits_schema(ask().choices[0].message.content)
    with pytest.raises(openai.BadRequestError, match="disable_any_whitespace cannot be enforced"):
        ask(disable_any_whitespace=True)


def test_a_structural_tag_that_xgrammar_refuses(client):
    tag = {"type": "structural_tag", "format": {"type": "regex", "pattern": "(?!a)[ab]{2}"}}
    answer = client.chat.completions.create(**CHAT, response_format=tag, extra_body=NO_REASONING)
    assert answer.choices[0].message.content in ("ba", "bb")


def test_a_completion_has_reasoning_only_between_its_markers(client, token):
    yes, wish = {"choice": ["Yes"]}, {token("<think>"): 100}
    assert complete(client, yes, 5, logit_bias={token("<think>"): -100}) == ["Yes"]
    assert re.fullmatch("(<think>)+</think>Yes", *complete(client, yes, 5, logit_bias=wish))
    assert re.fullmatch("(?s).+</think>Yes", *complete(client, yes, 5, prompt="A<think>"))
    assert complete(client, {"choice": ["<think>a"]}, 5, logit_bias=wish) == ["<think>a"]


def test_beam_search(client):
    beams = complete(client, {"choice": ["no", "Yes"]}, 3, use_beam_search=True, n=2)
    assert len(beams) == 2
    assert set(beams) <= {"no", "Yes"}
    search = {"use_beam_search": True}
    answer = client.chat.completions.create(
        **CHAT,
        max_tokens=4,
        response_format={"type": "json_object"},
        extra_body=search | NO_REASONING,
    )
    assert isinstance(json.loads(answer.choices[0].message.content), dict)
    with pytest.raises(openai.BadRequestError, match="after reasoning"):
        client.chat.completions.create(**CHAT, response_format=FORMAT, extra_body=search)


@pytest.mark.parametrize(
    ("fields", "more", "message"),
    [
        ({"grammar": "root ::= nope"}, {}, "1:10"),
        ({"grammar": "root ::= nope"}, {"n": 2}, "1:10"),
        ({"grammar": "root ::= nope"}, {"use_beam_search": True}, "1:10"),
        ({"grammar": "root ::= <nope>"}, {}, "is not one token"),
        ({"regex": "[0-9]{30}"}, {}, "raise max_tokens to at least 30"),
        ({"json": {"$ref": "other.json"}}, {}, 'in "[$]defs"'),
        ({"json": SCHEMA, "whitespace_pattern": " "}, {}, "whitespace_pattern"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_grammar_gets_a_400_and_harms_no_other(client, fields, more, message):
    with ThreadPoolExecutor() as pool:
        good = pool.submit(complete, client, {"regex": "[0-9]{2}"}, 2)
        with pytest.raises(openai.BadRequestError, match=message) as refusal:
            complete(client, fields, **more)
        assert "strict=False" not in str(refusal.value)
        assert good.result()[0].isdigit()


def test_a_fault_in_mid_text_gets_a_500_with_its_reason_and_harms_no_other(client, token):
    body = {"structured_outputs": {"choice": ["ab"]}, "allowed_token_ids": [token("a")]}
    with pytest.raises(openai.InternalServerError, match="ban every token"):
        client.completions.create(model="model", prompt="A", n=2, extra_body=body)
    with pytest.raises(openai.APIError, match="ban every token"):
        list(client.chat.completions.create(**CHAT, stream=True, extra_body=body | NO_REASONING))
    assert complete(client, {"choice": ["ab"]}) == ["ab"]


def test_a_stream_reports_a_bad_grammar(client):
    body = {"structured_outputs": {"regex": "("}}
    with pytest.raises(openai.APIError, match="<regex>:1:") as refusal:
        list(client.chat.completions.create(**CHAT, stream=True, extra_body=body))
    assert refusal.value.body["code"] == 400
