"""Our server on each engine, with the `openai` client."""

import json
import re
from typing import Literal

import openai
import pytest
from pydantic import BaseModel
from servers import serving

pytestmark = pytest.mark.filterwarnings("ignore:.*format of Hermes", "ignore:deprecated")

NAME = "org/smol"
ASK = [{"role": "user", "content": "Yes?"}]


class Verdict(BaseModel):
    ok: Literal["yes", "no"]


@pytest.fixture(scope="module")
def client(engine, request):
    if engine not in ("transformers", "llama.cpp"):
        pytest.skip("the server's code is the same for all engines, so two are enough")
    with serving(*request.getfixturevalue("loaded"), max_tokens=64) as client:
        yield client


def test_a_format_on_both_routes(client):
    answer = client.chat.completions.parse(model=NAME, messages=ASK, response_format=Verdict)
    assert isinstance(answer.choices[0].message.parsed, Verdict)
    options = {"text_format": Verdict, "extra_body": {"overruled_as": "stop"}}
    with client.responses.stream(model=NAME, input=ASK, **options) as events:
        assert isinstance(events.get_final_response().output_parsed, Verdict)


def test_a_call_of_a_tool(client):
    schema = {"properties": {"a": {"enum": [1, 2]}}, "required": ["a"]}
    tool = {"type": "function", "name": "f", "parameters": schema}
    choice = {"type": "function", "name": "f"}
    [call] = client.responses.create(model=NAME, input=ASK, tools=[tool], tool_choice=choice).output
    assert json.loads(call.arguments)["a"] in (1, 2)


def test_sampling_parameters_and_logprobs(client):
    [seven] = client.service.served.backend.encode_text("7")

    def digits(**body):
        body = {"structured_outputs": {"regex": "[0-9]{6}"}, "temperature": 0, **body}
        return client.completions.create(model=NAME, prompt="1, 1, ", extra_body=body).choices[0]

    plain = digits(logprobs=2)
    assert re.fullmatch("[0-9]{6}", plain.text) and "".join(plain.logprobs.tokens) == plain.text
    assert digits(logit_bias={seven: 100}).text == "777777" != plain.text
    assert digits(temperature=2, min_p=1).text == plain.text
    spread, heaped = (digits(frequency_penalty=n, presence_penalty=n).text for n in (2, -2))
    assert len(set(spread)) > len(set(heaped))


def test_what_the_model_cannot_take_is_refused(client):
    for body in ({"reasoning_effort": "high"}, {"chat_template_kwargs": {"chat_template": "Hi"}}):
        with pytest.raises(openai.BadRequestError, match="chat template"):
            client.chat.completions.create(model=NAME, messages=ASK, extra_body=body)
