"""The structured-output plugin in an `LLM`. It patches vLLM, so it needs a process of its own."""

import json
import re
from pkgutil import resolve_name

import pytest
from cases import RECORD_GBNF, SCHEMA, fits_schema, is_endless, is_record

from transformers_cfg import Grammar, set_limits

ENDLESS = 'root ::= "[" [a-z] [a-z ]* "~"'
DIGITS = {"type": "regex", "pattern": "[0-9]{2}"}


@pytest.fixture(scope="module")
def llm(engine, sentencepiece_path, load_options):
    """Its drafts come from the same model, so the grammar alone rejects them."""
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("TRANSFORMERS_CFG_VLLM", "1")
        import vllm.parser.harmony  # noqa: F401 (a parser that is loaded before the plugin)
        from vllm import LLM
        from vllm.platforms.cpu import CpuPlatform

        def schedule_as_on_a_gpu(config, update=CpuPlatform.check_and_update_config):
            update(config)
            config.scheduler_config.async_scheduling = True

        hook = staticmethod(schedule_as_on_a_gpu)
        monkeypatch.setattr(CpuPlatform, "check_and_update_config", hook)
        drafts = {"method": "draft_model", "model": sentencepiece_path, "num_speculative_tokens": 2}
        options = {"speculative_config": drafts, "num_gpu_blocks_override": 9}
        yield LLM(sentencepiece_path, **load_options | options)


@pytest.fixture
def scheduler(llm):
    found = llm.llm_engine.engine_core.engine_core.scheduler
    assert type(found.structured_output_manager).__name__ == "GrammarManager"
    assert type(found).__name__ == "AsyncScheduler"
    return found


def params(fields, **more):
    from vllm.sampling_params import SamplingParams, StructuredOutputsParams

    structured = fields and StructuredOutputsParams(**fields)
    return SamplingParams(structured_outputs=structured, **{"max_tokens": 20, "seed": 1} | more)


def ask(llm, *requests, prompt="A"):
    results = llm.generate([prompt] * len(requests), requests, use_tqdm=False)
    return [output for result in results for output in result.outputs]


def tag(begin, end):
    format = {"type": "tag", "begin": begin, "content": DIGITS, "end": end}
    return {"structural_tag": json.dumps({"type": "structural_tag", "format": format})}


def test_every_kind_of_request_in_one_batch(llm, scheduler):
    cases = [
        ({"json": SCHEMA}, fits_schema),
        ({"json_object": True}, lambda text: isinstance(json.loads(text), dict)),
        ({"regex": "[0-9]{3}"}, re.compile("[0-9]{3}").fullmatch),
        ({"choice": ["yes", " no"]}, ["yes", " no"].__contains__),
        ({"grammar": RECORD_GBNF}, is_record),
        ({"grammar": 'start: "(" %json {"const": 7} ")"'}, "(7)".__eq__),
        (tag("<n>", "</n>"), re.compile("<n>[0-9]{2}</n>").fullmatch),
    ]
    free = params(None, temperature=0, max_tokens=4)
    *outputs, beside = ask(llm, *(params(fields) for fields, _ in cases), free)
    for (_, judge), output in zip(cases, outputs, strict=True):
        assert judge(output.text), output
    assert beside.token_ids == ask(llm, free)[0].token_ids


def test_samples_are_whole_within_max_tokens_and_the_context(llm):
    outputs = ask(llm, params({"grammar": ENDLESS}, n=2, max_tokens=6))
    outputs += ask(llm, params({"grammar": ENDLESS}, max_tokens=99), prompt=[300] * 122)
    assert [is_endless(output.text) for output in outputs] == [True] * 3
    assert outputs[0].text != outputs[1].text


def test_accepted_drafts_and_preemption(llm, scheduler, monkeypatch):
    manager, preempt = scheduler.structured_output_manager, scheduler._preempt_request
    accept, counts, preempted = manager.accept_tokens, [], []

    def spy(request, *arguments, **options):
        preempted.append(request.num_output_tokens)
        return preempt(request, *arguments, **options)

    monkeypatch.setattr(scheduler, "_preempt_request", spy)
    monkeypatch.setattr(manager, "accept_tokens", lambda *a: counts.append(len(a[1])) or accept(*a))
    prompts = [[token] * 58 for token in (280, 290, 300, 310)]
    request = params({"grammar": 'root ::= [^.]{14} "."'}, temperature=0)
    together = [each.outputs[0] for each in llm.generate(prompts, request, use_tqdm=False)]
    assert any(preempted)
    assert {1, 3} <= set(counts)
    assert all(re.fullmatch(r"[^.]{14}\.", output.text) for output in together)


def test_a_tag_may_end_with_one_of_the_requests_stop_tokens(llm):
    stop = llm.get_tokenizer().convert_tokens_to_ids("<s>")
    request = params(tag("(", "<s>"), stop_token_ids=[stop], logit_bias={stop: 100})
    [output] = ask(llm, request)
    assert re.fullmatch(r"\([0-9]{2}", output.text)
    assert output.stop_reason == stop


def test_requests_with_different_stop_tokens_share_one_reading_of_a_tag(llm, monkeypatch):
    read, readings = Grammar.from_structural_tag, []
    monkeypatch.setattr(
        Grammar, "from_structural_tag", lambda *a, **k: readings.append(a) or read(*a, **k)
    )
    stop = llm.get_tokenizer().convert_tokens_to_ids("<s>")
    ask(llm, params(tag("[", "]")), params(tag("[", "]"), stop_token_ids=[stop]))
    assert len(readings) == 1


@pytest.mark.parametrize("more", [{"ignore_eos": True}, {"min_tokens": 6}], ids=str)
def test_a_request_that_may_not_stop_adds_no_text(llm, more):
    [output] = ask(llm, params({"choice": ["ok"]}, max_tokens=6, **more))
    assert output.text == "ok"


def test_a_prefill_for_another_engine_has_no_token_budget(llm):
    transfer = {"kv_transfer_params": {"do_remote_decode": True}}
    [output] = ask(llm, params({"regex": "a{9}"}, max_tokens=1, extra_args=transfer))
    assert (output.text, output.finish_reason) == ("a", "length")


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"grammar": "root ::= nope"}, "1:10"),
        ({"regex": "[0-9]{30}"}, "at least 30"),
        ({"choice": []}, "empty list"),
        ({"json": SCHEMA, "whitespace_pattern": " ?"}, "whitespace_pattern"),
        ({"regex": "a", "disable_any_whitespace": True}, "disable_any_whitespace"),
    ],
    ids=str,
)
def test_a_bad_request_raises(llm, fields, message):
    with pytest.raises(Exception, match=message):
        ask(llm, params(fields))
    assert not llm.llm_engine.has_unfinished_requests()


def test_a_limit_in_mid_text_fails_only_its_own_request(llm, scheduler):
    """Each step of the first grammar takes more work than the last."""
    growing = 'root ::= (("a"{1,1000} "b"?){1,1000} "c"?){1,1000}'
    a = llm.get_tokenizer().convert_tokens_to_ids("a")
    before = set_limits(step_work=30_000)
    try:
        failed, other = ask(
            llm,
            params({"grammar": growing}, max_tokens=90, logit_bias={a: 100}),
            params({"regex": "[0-9]{25}"}, max_tokens=30),
        )
    finally:
        set_limits(**before)
    assert failed.finish_reason == "error"
    assert re.fullmatch("a+", failed.text)
    assert "step_work" in failed.stop_reason
    assert "set_limits" not in failed.stop_reason
    assert (other.finish_reason, len(other.text)) == ("stop", 25)


def test_settings_that_ban_the_whole_grammar_fail_the_request(llm):
    b = llm.get_tokenizer().convert_tokens_to_ids("b")
    [output] = ask(llm, params({"choice": ["a"]}, allowed_token_ids=[b]))
    assert output.finish_reason == "error"


def test_a_grammar_that_does_not_fit_in_the_context_fails_with_its_reason(llm):
    [output] = ask(llm, params({"regex": "[0-9]{9}"}), prompt=[300] * 122)
    assert output.finish_reason == "error"
    assert "at least 9" in output.stop_reason


def test_a_grammar_is_refused_for_streaming_input(llm):
    from vllm.exceptions import VLLMValidationError
    from vllm.v1.engine.async_llm import AsyncLLM

    validate = AsyncLLM._validate_streaming_input_sampling_params
    validate(params(None))
    with pytest.raises(VLLMValidationError, match="streaming input"):
        validate(params({"regex": "a"}))


@pytest.mark.parametrize(
    "place", ["harmony:_adjust_output_format", "mistral:_mistral_response_format"]
)
def test_an_option_that_a_models_parser_would_drop_is_refused(llm, place):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.exceptions import VLLMValidationError

    convert, chat = resolve_name(f"vllm.parser.{place}"), [{"role": "user", "content": "Hi"}]
    convert(ChatCompletionRequest(messages=chat))
    convert(ChatCompletionRequest(messages=chat, structured_outputs={"json": SCHEMA}))
    fields = {"json": SCHEMA, "disable_additional_properties": True}
    with pytest.raises(VLLMValidationError, match="disable_additional_properties cannot be"):
        convert(ChatCompletionRequest(messages=chat, structured_outputs=fields))


def test_beam_search(llm):
    from vllm.sampling_params import BeamSearchParams, StructuredOutputsParams

    search = BeamSearchParams(2, 5, structured_outputs=StructuredOutputsParams(grammar=ENDLESS))
    [found] = llm.beam_search([{"prompt": "A"}], search)
    assert found.sequences
    assert all(is_endless(beam.text.removeprefix("A")) for beam in found.sequences)
