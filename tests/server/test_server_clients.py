"""LangChain, instructor and pydantic-ai, which are told only the server's address and a key."""

import os
from typing import Literal

import instructor
import pytest
from chat_templates import TEMPLATES, Speaker
from langchain_openai import ChatOpenAI
from pydantic import BaseModel
from pydantic_ai import Agent, NativeOutput
from scripted import Scripted
from servers import serving

pytestmark = pytest.mark.filterwarnings("ignore:.*format of Hermes")

NAME = "org/smol"
ASK = "Is the sky blue? Answer in JSON."
TEMPLATE = TEMPLATES["tags"]


class Verdict(BaseModel):
    """The answer to the question."""

    answer: Literal["yes", "no"]


def weather(city: str) -> str:
    """Tells the weather."""
    return f"Snow in {city}"


@pytest.fixture
def point_at(monkeypatch):
    """Gives the clients a server's address, and takes away any settings for tracing."""
    for name in list(os.environ):
        if name.startswith(("LANGSMITH_", "LANGCHAIN_", "LOGFIRE_", "OTEL_", "OPENAI_")):
            monkeypatch.delenv(name)
    monkeypatch.setenv("LANGSMITH_TRACING", "false")
    monkeypatch.setenv("OPENAI_API_KEY", "none")
    return lambda client: monkeypatch.setenv("OPENAI_BASE_URL", str(client.base_url))


@pytest.fixture
def real(smollm, point_at):
    # Some clients set no limit, and this model may repeat a call until the tokens run out.
    with serving(*smollm, max_tokens=48) as client:
        point_at(client)
        yield client


@pytest.fixture
def scripted(scripted_backend, point_at):
    """A model that thinks, calls a tool, and answers once it has seen the result."""
    says = Speaker(TEMPLATE).says
    call = says(("weather", {"city": "Oslo"}), reasoning="I must look.")
    answer = says(content="It snows.", reasoning="Now I know.")
    model = Scripted(lambda prompt: answer if "Snow in Oslo" in prompt else call, template=TEMPLATE)
    with serving(model, None) as client:
        point_at(client)
        yield model
    assert '"city"' in model.batches[0][0]


def test_instructor(real):
    messages = [{"role": "user", "content": ASK}]
    patched = instructor.from_provider(f"openai/{NAME}")
    assert str(patched.client.base_url) == str(real.base_url)
    assert isinstance(patched.create(messages=messages, response_model=Verdict), Verdict)


def test_langchain_gets_an_object(real):
    assert isinstance(ChatOpenAI(model=NAME).with_structured_output(Verdict).invoke(ASK), Verdict)


@pytest.mark.parametrize("options", [{}, {"use_responses_api": True}], ids=["chat", "responses"])
def test_langchain_calls_a_tool_and_streams(scripted, options):
    chat = ChatOpenAI(model=NAME, **options).bind_tools([weather])
    turn = chat.invoke("Oslo?")
    [call] = turn.tool_calls
    result = {"role": "tool", "tool_call_id": call["id"], "content": weather(**call["args"])}
    assert "".join(chunk.text for chunk in chat.stream(["Oslo?", turn, result])) == "It snows."


@pytest.mark.parametrize("output_type", [Verdict, NativeOutput(Verdict)], ids=["tool", "format"])
def test_pydantic_ai_gets_an_object(real, output_type):
    assert isinstance(
        Agent(f"openai:{NAME}", output_type=output_type).run_sync(ASK).output, Verdict
    )


@pytest.mark.parametrize("streams", [False, True])
def test_pydantic_ai_calls_a_tool(scripted, streams):
    agent = Agent(f"openai:{NAME}", instructions="Be brief.", tools=[weather])
    output = (
        agent.run_stream_sync("Oslo?").get_output() if streams else agent.run_sync("Oslo?").output
    )
    assert output == "It snows."
    assert "<muse>I must look.</muse>" in scripted.batches[-1][0]
