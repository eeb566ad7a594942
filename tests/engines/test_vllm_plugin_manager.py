"""The plugin's manager with vLLM's own requests and parsers, and with chosen tokens for a model."""

import json
import random
from importlib.metadata import distribution

import numpy as np
import pytest
from cases import SCHEMA, fits_schema
from conftest import SMOLLM

from transformers_cfg import GrammarError
from transformers_cfg._masks.bitmasks import unpack

DRAFTS = 3
CALL = {"type": "tag", "begin": "<tool_call>", "content": {"type": "const_string", "value": "f"}}
CALL = {"structural_tag": json.dumps({"format": CALL | {"end": "</tool_call>"}})}


class Driver:
    """One request, and the calls that the scheduler makes for it."""

    def __init__(self, path, fields, max_tokens=40, prompt="A", mode="auto", **settings):
        from vllm.engine.arg_utils import EngineArgs
        from vllm.sampling_params import SamplingParams, StructuredOutputsParams
        from vllm.v1.request import Request

        from transformers_cfg.adapters.vllm._plugin.manager import GrammarManager

        drafts = {"method": "ngram", "num_speculative_tokens": DRAFTS, "prompt_lookup_max": 2}
        arguments = EngineArgs(
            path, tokenizer_mode=mode, max_model_len=128, speculative_config=drafts
        )
        config = arguments.create_engine_config()
        vars(config.structured_outputs_config).update(settings)
        self.manager = GrammarManager(config)
        self.tokenizer = self.manager.tokenizer
        self.end = self.tokenizer.eos_token_id
        fields = StructuredOutputsParams(**fields)
        fields._backend = "transformers_cfg"
        params = SamplingParams(max_tokens=max_tokens, structured_outputs=fields)
        known = {"reasoning_parser_kwargs": {}}
        self.request = Request("r", self.tokenizer.encode(prompt), params, None, **known)
        self.manager.grammar_init(self.request)
        self.request.structured_output_request._grammar.result()
        assert self.request.structured_output_request.is_grammar_ready

    def tokens(self, *pieces):
        return self.tokenizer.convert_tokens_to_ids(list(pieces))

    def allowed(self, drafts=()):
        """For each row, the set of its allowed tokens."""
        rows = self.manager.grammar_bitmask({"r": self.request}, ["r"], {"r": list(drafts)})
        return [set(np.flatnonzero(unpack(row)).tolist()) for row in rows]

    def accept(self, tokens):
        return self.manager.accept_tokens(self.request, tokens)

    def writes(self, tokens):
        """Whether the masks allow these tokens and then the end."""
        return all(t in self.allowed()[0] and self.accept([t]) for t in [*tokens, self.end])


@pytest.mark.parametrize("parser", ["qwen3", "deepseek_r1"])
@pytest.mark.parametrize("max_tokens", [27, 60])
def test_random_reasoning_and_drafts_leave_a_whole_answer(sentencepiece_path, parser, max_tokens):
    for seed in range(3):
        driver = Driver(sentencepiece_path, {"json": SCHEMA}, max_tokens, reasoning_parser=parser)
        rng, output = random.Random(seed), []
        likely = driver.tokens("</think>", "<tool_call>", "{", '"', "Y", "Y")
        while len(output) < max_tokens and driver.end not in output:
            drafts = rng.choices(likely, k=DRAFTS)
            rows, step = driver.allowed(drafts), []
            for draft, row in zip([*drafts, None], rows, strict=True):
                agrees = draft in row and rng.random() < 0.5
                step.append(draft if agrees else rng.choice(sorted(row)))
                if step[-1] != draft:
                    break
            step = step[: max_tokens - len(output)]
            assert driver.accept(step)
            output += step
        text = driver.tokenizer.decode([token for token in output if token != driver.end])
        assert fits_schema(text.partition("</think>")[2]), text


def test_a_closing_marker_of_several_tokens_is_forced_whole(engine):
    driver = Driver(SMOLLM, {"choice": ["Yes"]}, 7, reasoning_parser="olmo3")
    [wish], output = driver.tokens("Yes"), []
    for _ in range(7):
        row = driver.allowed()[0]
        output.append(wish if wish in row else min(row))
        assert driver.accept(output[-1:])
    assert driver.tokenizer.decode(output) == "YesYesYes</think>Yes"


def test_a_tool_call_may_end_the_reasoning_only_if_the_grammar_begins_with_one(sentencepiece_path):
    driver = Driver(sentencepiece_path, CALL, reasoning_parser="qwen3")
    assert driver.writes(driver.tokens("Y", "<tool_call>", "f", "</tool_call>"))
    driver = Driver(sentencepiece_path, {"json": SCHEMA}, reasoning_parser="qwen3")
    assert driver.allowed()[0].isdisjoint([driver.end, *driver.tokens("<tool_call>")])


def test_a_tool_call_may_end_the_reasoning_for_as_long_as_it_fits(sentencepiece_path):
    fields = {"regex": "|<tool_call>f{9}"}
    driver = Driver(sentencepiece_path, fields, 12, reasoning_parser="qwen3")
    call, word = driver.tokens("<tool_call>", "Y")
    assert [call in row for row in driver.allowed([word] * 3)] == [True, True, True, False]


def test_there_is_no_reasoning_after_a_closed_one_or_if_the_grammar_holds_it(sentencepiece_path):
    for more in {"prompt": "<think></think>"}, {"enable_in_reasoning": True}:
        driver = Driver(sentencepiece_path, {"choice": ["Y"]}, reasoning_parser="qwen3", **more)
        assert driver.writes(driver.tokens("Y"))


def test_the_closing_marker_counts_against_max_tokens(sentencepiece_path):
    driver = Driver(sentencepiece_path, {"choice": ["ab"]}, 3, reasoning_parser="qwen3")
    assert driver.allowed()[0] == {*driver.tokens("</think>")}
    with pytest.raises(GrammarError, match="raise max_tokens to at least 3"):
        Driver(sentencepiece_path, {"choice": ["ab"]}, 2, reasoning_parser="qwen3")


def test_drafts_are_trimmed_after_the_first_that_is_masked(sentencepiece_path):
    driver = Driver(sentencepiece_path, {"regex": "abc"})
    trim, (a, b, c) = driver.manager.trim_spec_tokens, driver.tokens(*"abc")
    assert trim(driver.request, [a, c, b]) == [a, c]
    assert trim(driver.request, [a, b, -1]) == [a, b]
    assert driver.writes([a, b, c])


@pytest.mark.parametrize(
    ("option", "text"),
    [
        ("disable_any_whitespace", '{"a": 1}'),
        ("disable_additional_properties", '{"a":1,"b":2}'),
    ],
)
def test_an_option_of_the_request_or_of_the_server(sentencepiece_path, option, text):
    def writes(text, fields, settings):
        schema = {"type": "object", "properties": {"a": {"type": "integer"}}}
        driver = Driver(sentencepiece_path, {"json": schema, **fields}, **settings)
        return driver.writes(driver.tokens(*text.replace(" ", "▁")))

    assert writes(text, {}, {})
    for places in ({option: True}, {}), ({}, {option: True}):
        assert (writes(text, *places), writes('{"a":1}', *places)) == (False, True)


@pytest.mark.parametrize(
    ("fields", "advice"),
    [
        ({"json": {"type": "string", "pattern": r"(a)\1"}}, "#/pattern: .* Take the keyword out$"),
        ({"grammar": "%declare X\nstart: X"}, "use %import transformers_cfg .* by its text, or"),
        ({"grammar": "%import other.x\nstart: x"}, "write its rules into this grammar"),
    ],
)
def test_advice_is_for_a_client_and_not_for_python(sentencepiece_path, fields, advice):
    with pytest.raises(GrammarError, match=advice):
        Driver(sentencepiece_path, fields)


def test_lark_may_quote_the_sign_of_a_gbnf_rule(sentencepiece_path):
    driver = Driver(sentencepiece_path, {"grammar": 'start: "a::=b"'})
    assert driver.writes(driver.tokens(*"a::=b"))


def test_the_lark_that_the_tekken_tool_parser_writes(engine, tmp_path):
    """mistral-common ships no vocabulary with these control tokens, so one is given them."""
    from mistral_common.tokens.tokenizers.base import SpecialTokens
    from transformers import LlamaConfig
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.parser.mistral import MistralParser
    from vllm.tokenizers.mistral import MistralTokenizer

    source = distribution("mistral-common").locate_file("mistral_common/data/tekken_240911.json")
    tekken = json.loads(source.read_text("utf-8"))
    names = list(dict.fromkeys(["<unk>", "<s>", "</s>", *(each.value for each in SpecialTokens)]))
    tekken["special_tokens"] = [
        {"rank": rank, "token_str": name, "is_control": True} for rank, name in enumerate(names)
    ]
    tekken["config"] |= {"version": "v13", "default_vocab_size": 4096}
    tekken = {name: tekken[name] for name in ("config", "vocab", "special_tokens")}
    (tmp_path / "tekken.json").write_text(json.dumps(tekken), "utf-8")
    LlamaConfig(architectures=["LlamaForCausalLM"], vocab_size=4096).save_pretrained(tmp_path)

    tools = [{"type": "function", "function": {"name": "f", "parameters": SCHEMA, "strict": True}}]
    chat = [{"role": "user", "content": "Hi"}]
    request = ChatCompletionRequest(messages=chat, tools=tools, tool_choice="required")
    tokenizer = MistralTokenizer.from_pretrained(str(tmp_path))
    lark = MistralParser(tokenizer).adjust_request(request).structured_outputs.grammar

    def writes(arguments):
        driver = Driver(str(tmp_path), {"grammar": lark}, mode="mistral")
        text = tokenizer.encode(arguments, add_special_tokens=False)
        return driver.writes([*driver.tokens("[TOOL_CALLS]", "f", "[ARGS]"), *text])

    assert writes('{"id": 7, "ok": true}')
    assert not writes('{"id": 700, "ok": true}')
