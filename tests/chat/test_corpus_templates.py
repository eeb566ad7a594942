"""The chat templates of real models, and the table of their families in the docs."""

import json
from collections import defaultdict

import pytest
from chat_templates import TOOLS, VALID, Speaker, check_renderings, check_samples
from helpers import ROOT

from transformers_cfg import ChatFormat, Grammar, GrammarError, Message
from transformers_cfg._chat.description import notation_name, sample_call, shown

# These take no plain question: they are for speech, music or translation.
NOT_FOR_CHAT = {
    "MiniMaxAI-MiniMax-Music3-tts",
    "Zyphra-ZONOS3-Mini-tts",
    "google-translategemma-4b-it",
    "hexgrad-Kokoro-82M-tts",
    "n4ze3m-tiny-voca-tts",
}
WITH_CALLS = 69
# It writes the end token after the second call, so no model can write a third in its way.
MOST_CALLS = {"deepseek-ai-DeepSeek-R1-Distill-Llama-8B": 2}


@pytest.fixture(scope="module")
def sources(corpus):
    paths = sorted((corpus / "chat-templates").glob("*.jinja"), key=lambda path: path.stem.lower())
    return {path.stem: path.read_text("utf-8") for path in paths}


@pytest.fixture(scope="module")
def speakers(sources):
    """Those of the templates that write tool calls."""
    found = {name: Speaker(text) for name, text in sources.items() if name not in NOT_FOR_CHAT}
    return {name: speaker for name, speaker in found.items() if speaker.layout.calls}


def test_each_template_with_calls(speakers):
    assert len(speakers) >= WITH_CALLS
    for name, speaker in speakers.items():
        print(name)
        check_renderings(speaker, rounds=8, most_calls=MOST_CALLS.get(name, 3))
        check_samples(speaker.format, rounds=3)


def test_a_response_keeps_the_blank_that_it_begins_with(speakers):
    response = Grammar.from_regex(" Yes")
    for name, speaker in speakers.items():
        grammar = speaker.format.grammar(response=response)
        for text in map(grammar.sample, range(5)):
            assert response.accepts(speaker.format.parse(text, response=response).content), name


@pytest.mark.parametrize("enable_thinking", [True, False])
def test_reasoning_that_is_switched(sources, speakers, enable_thinking):
    for name in speakers:
        if "enable_thinking" in sources[name]:
            print(name)
            check_renderings(Speaker(sources[name], enable_thinking=enable_thinking), rounds=4)


def test_a_template_that_takes_no_question_raises(sources):
    for name in ("MiniMaxAI-MiniMax-Music3-tts", "google-translategemma-4b-it"):
        with pytest.raises(GrammarError, match="cannot render a user's message"):
            ChatFormat.from_template(sources[name])


def test_harmony_may_name_the_tool_after_the_channel(speakers):
    format = speakers["openai-gpt-oss-120b"].format
    text = (
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary "
        f"to=functions.{VALID[0]} <|constrain|>json<|message|>{json.dumps(VALID[1])}<|call|>"
    )
    assert format.grammar(TOOLS).accepts(text)
    assert format.parse(text, TOOLS) == Message("Hm.", "", [VALID])


def code(text):
    return "`` " + shown(text).replace("|", "\\|") + " ``"


def table(speakers):
    families = defaultdict(list)
    for name, speaker in speakers.items():
        calls = speaker.layout.calls
        families[code(sample_call(calls)), notation_name(calls.notation)].append((name, speaker))
    rows = ["| Templates | One call | Arguments | Reasoning |", "|---|---|---|---|"]
    for (call, notation), members in families.items():
        found = filter(None, (speaker.layout.reasoning for _, speaker in members))
        pairs = dict.fromkeys(code(f"{r.opening.strip()}...{r.closing.strip()}") for r in found)
        names = ", ".join(name for name, _ in members)
        rows.append(f"| {names} | {call} | {notation} | {', '.join(pairs)} |")
    return "\n".join(rows) + "\n"


def test_the_table_of_families_is_current(speakers, tmp_path):
    generated = tmp_path / "families.md"
    generated.write_text(table(speakers), "utf-8")
    page = (ROOT / "docs/chat-formats.md").read_text("utf-8")
    assert page.endswith(table(speakers)), f"replace the table with the one in {generated}"
