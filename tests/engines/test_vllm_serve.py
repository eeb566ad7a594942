"""`vllm serve`, with the `openai` client."""

import json
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from cases import RECORD_GBNF, SCHEMA, fits_schema, is_record
from transformers import AutoTokenizer
from vllm_server import serving

from transformers_cfg import Grammar, after_thinking
from transformers_cfg.adapters.vllm import grammar_args

ADAPTER = "transformers_cfg.adapters.vllm"


@pytest.fixture(scope="module")
def client(sentencepiece_path, load_options):
    options = {
        "logits-processors": f"{ADAPTER}:GrammarLogitsProcessor",
        "middleware": f"{ADAPTER}.refuse_beam_search",
        "reasoning-parser": "qwen3",
    }
    with serving(sentencepiece_path, load_options | options) as client:
        yield client


def complete(client, arguments, max_tokens=30, **more):
    body = {"vllm_xargs": arguments, **more}
    answer = client.completions.create(
        model="model", prompt="A", max_tokens=max_tokens, extra_body=body
    )
    return [choice.text for choice in answer.choices]


def test_a_streamed_chat(client):
    chunks = client.chat.completions.create(
        model="model",
        messages=[{"role": "user", "content": "Some JSON, please."}],
        max_tokens=40,
        stream=True,
        extra_body={"vllm_xargs": {"grammar_json_schema": json.dumps(SCHEMA)}},
    )
    assert fits_schema("".join(chunk.choices[0].delta.content or "" for chunk in chunks))


def chat(client, arguments, **variables):
    """The reasoning and the content."""
    answer = client.chat.completions.create(
        model="model",
        messages=[{"role": "user", "content": "Is it?"}],
        max_tokens=12,
        temperature=0,
        extra_body={"vllm_xargs": arguments, "chat_template_kwargs": variables},
    )
    return answer.choices[0].message.reasoning, answer.choices[0].message.content


@pytest.mark.parametrize("opening", ["", "<think>\n"])
def test_the_answer_comes_after_the_reasoning_and_within_the_limit(client, opening):
    reasoning, content = chat(client, {"grammar_choices": ["Yes"]}, opening=opening)
    assert reasoning
    assert "<think>" not in reasoning
    assert content == "Yes"


def test_no_reasoning_is_added_where_it_is_off_or_in_the_grammar(client):
    assert chat(client, {"grammar_choices": ["Yes"]}, enable_thinking=False) == (None, "Yes")
    tokens = Grammar.token("<think>"), Grammar.token("</think>")
    own = after_thinking(Grammar.from_choices(["Yes"]), delimiters=tokens, max_length=2)
    reasoning, content = chat(client, grammar_args(own))
    assert (len(reasoning or "") <= 2, content.strip()) == (True, "Yes")


@pytest.mark.parametrize("text", ["Yes", " Yes"])
def test_the_first_space_is_the_grammars(client, sentencepiece_path, text):
    spaced = AutoTokenizer.from_pretrained(sentencepiece_path).convert_tokens_to_ids("▁Yes")
    assert complete(client, {"grammar_choices": [text]}, logit_bias={spaced: 100}) == [text]


@pytest.mark.parametrize(
    ("arguments", "more", "message"),
    [
        ({"grammar_gbnf": "root ::= nope"}, {}, "1:10"),
        ({"grammar_gbnf": "root ::= <nope>"}, {}, "is not one token"),
        ({"grammar_regex": "[0-9]{30}"}, {"max_tokens": 5}, "30"),
        ({"grammar_regex": "(" * 5000}, {}, "grammar_regex"),
        ({"grammar_packed": '[["Sequence", [0]]]'}, {}, "not a packed grammar"),
        ({"grammar_file": "json.gbnf"}, {}, "exactly one of"),
        ({"grammar_regex": "a"}, {"structured_outputs": {"choice": ["b"]}}, "both"),
        ({"grammar_regex": "a"}, {"use_beam_search": True, "n": 2}, "beam search"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_bad_request_gets_a_400_and_harms_no_other(client, arguments, more, message):
    with ThreadPoolExecutor() as pool:
        good = pool.submit(complete, client, {"grammar_gbnf": RECORD_GBNF}, n=2)
        with pytest.raises(openai.BadRequestError, match=message):
            complete(client, arguments, **more)
        assert list(map(is_record, good.result())) == [True, True]
