"""`GrammarLogitsProcessor` in a whole vLLM engine, through whichever interface that has."""

import json
import shutil
from importlib.metadata import distribution

import pytest
from cases import (
    EMOJI,
    ENDLESS,
    RECORD,
    RECORD_GBNF,
    SCHEMA,
    fits_schema,
    is_emoji,
    is_endless,
    is_record,
)

from transformers_cfg import Grammar, generate
from transformers_cfg._runtime.registry import backend_class


@pytest.fixture
def adapter(engine):
    from transformers_cfg.adapters.vllm import _processor

    return _processor


def ask(llm, *requests, prompt="A"):
    """Each request is its `extra_args`, and any further sampling parameters."""
    from vllm import SamplingParams

    defaults = {"max_tokens": 40, "seed": 1}
    params = [SamplingParams(extra_args=extra, **defaults | more) for extra, more in requests]
    results = llm.generate([prompt] * len(params), params, use_tqdm=False)
    return [[output.text for output in result.outputs] for result in results]


def test_a_mixed_batch_in_every_format(model, adapter):
    cases = [
        ({"grammar_gbnf": RECORD_GBNF}, is_record),
        ({"grammar_json_schema": json.dumps(SCHEMA), "grammar_whitespace": "compact"}, fits_schema),
        ({"grammar_regex": "[0-9]{3}"}, str.isdigit),
        ({"grammar_lark": 'start: "(" INT ")"\nINT: /[0-9]/'}, lambda text: text[::2] == "()"),
        ({"grammar_choices": ["yes", "no"]}, ["yes", "no"].__contains__),
        (adapter.grammar_args(EMOJI + "!"), lambda text: is_emoji(text[:-1])),
    ]
    free = None, {"temperature": 0, "max_tokens": 9}
    [alone] = ask(model, free)
    # There are more requests than slots, so free ones take over the slots of constrained ones.
    answers = ask(model, *(each for extra, _ in cases for each in [(extra, {"n": 2}), free]))
    assert answers[1::2] == [alone] * len(cases)
    for (_, judge), texts in zip(cases, answers[::2], strict=True):
        assert len(texts) == 2
        assert all(map(judge, texts)), texts


def test_chunked_prefill_and_preemption(model, monkeypatch):
    scheduler = model.llm_engine.engine_core.engine_core.scheduler
    preempt, preempted = scheduler._preempt_request, []

    def spy(request, *arguments, **options):
        preempted.append(request.num_output_tokens)
        return preempt(request, *arguments, **options)

    monkeypatch.setattr(scheduler, "_preempt_request", spy)
    prompts = [[token] * 56 for token in (100, 200, 300)]  # two chunks, and soon a third block
    together = generate(model, prompts, ENDLESS, max_new_tokens=20)
    assert any(preempted)
    alone = [generate(model, prompt, ENDLESS, max_new_tokens=20)[0] for prompt in prompts]
    assert [each.token_ids for each in together] == [each.token_ids for each in alone]


def test_a_step_makes_one_transfer_and_masks_in_place(model, adapter, monkeypatch):
    """The logits move to a device that has no data, where any read of them raises."""
    import torch

    apply, counts = adapter.GrammarLogitsProcessor.apply, []

    class Reads(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, arguments=(), options=None):
            counts[-1] += function.__name__ in ("tolist", "item", "cpu", "__int__", "__bool__")
            return function(*arguments, **options or {})

    def spy(processor, logits, *context):
        counts.append(0)
        with Reads():
            apply(processor, logits.to("meta"), *context)
        assert apply(processor, logits, *context) is logits
        return logits

    monkeypatch.setattr(adapter.GrammarLogitsProcessor, "apply", spy)
    digits = {"grammar_regex": "[0-9]{5}"}, {}
    first, _, last = ask(model, digits, (None, {"max_tokens": 3}), digits)
    assert (first[0] + last[0]).isdigit()
    is_new = getattr(model.llm_engine.vllm_config, "use_v2_model_runner", True)
    assert set(counts) == {1 if is_new else 0}


def test_speculative_drafts(model, adapter, model_path, load_options, monkeypatch):
    if not getattr(model.llm_engine.vllm_config, "use_v2_model_runner", True):
        pytest.skip("the old interface refuses speculative decoding")
    drafts = {"method": "draft_model", "model": model_path, "num_speculative_tokens": 3}
    options = {**load_options, "speculative_config": drafts, "num_gpu_blocks_override": 32}
    drafting, _ = backend_class("vllm").load(model_path, "auto", options)

    # Drafts know no grammar. Most fit the first of these, and hardly any the others.
    arguments = ["A", "B", "C"], [Grammar.from_regex("[^.]{30}[.]"), RECORD, ENDLESS]
    rows, fill = [], adapter.RequestMasks.fill
    monkeypatch.setattr(adapter.RequestMasks, "fill", lambda *a: rows.append(len(a[1])) or fill(*a))
    greedy = generate(drafting, *arguments, max_new_tokens=20)
    assert max(rows) == 4
    assert len(rows) < sum(len(completion.token_ids) + 1 for completion in greedy)
    assert greedy == generate(model, *arguments, max_new_tokens=20)
    _, record, endless = generate(drafting, *arguments, max_new_tokens=20, temperature=1.0, seed=1)
    assert (is_record(record.text), is_endless(endless.text)) == (True, True)
    scored, plain = (generate(llm, "A", EMOJI, logprobs=0)[0] for llm in (drafting, model))
    assert scored.token_logprobs == pytest.approx(plain.token_logprobs, abs=1e-4)


def test_a_requests_stop_tokens_wait_for_a_whole_sentence(model):
    [stop] = model.get_tokenizer().encode("x")
    wish = {"stop_token_ids": [stop], "logit_bias": {stop: 100.0}}
    [[text]] = ask(model, ({"grammar_regex": "[0-9]{3}x?"}, wish))
    assert text.removesuffix("x").isdigit()
    assert len(text.removesuffix("x")) == 3


@pytest.mark.parametrize("more", [{"ignore_eos": True}, {"min_tokens": 20}], ids=str)
def test_a_request_that_may_not_stop_adds_no_text(model, more):
    [[text]] = ask(model, ({"grammar_gbnf": RECORD_GBNF}, {**more, "max_tokens": 24}))
    assert is_record(text)


@pytest.mark.parametrize(
    ("extra", "more", "message"),
    [
        ({"grammar_gbnf": "root ::= nope"}, {}, "1:10"),
        ({"grammar_gbnf": "root ::= <nope>"}, {}, "is not one token"),
        ({"grammar_regex": "[0-9]{30}"}, {"max_tokens": 5}, "30"),
        ({"grammar_file": "json.gbnf"}, {}, "exactly one of"),
        ({"grammar": RECORD}, {}, "grammar_args"),
    ],
    ids=str,
)
def test_a_bad_request_is_refused_at_the_door(model, extra, more, message):
    with pytest.raises(Exception, match=message):
        ask(model, (extra, more))
    assert not model.llm_engine.has_unfinished_requests()


def test_a_fault_in_a_worker_ends_only_its_own_request(model, adapter, monkeypatch):
    monkeypatch.setattr(adapter, "_callers_model_config", lambda: None)
    requests = ({"grammar_gbnf": "root ::= <nope>"}, {}), ({"grammar_regex": "ok"}, {})
    with pytest.warns(UserWarning, match="configuration was not found"):
        answers = ask(model, *requests)
    assert answers == [[""], ["ok"]]


def test_generate_refuses_an_engine_without_the_processor(model, monkeypatch):
    monkeypatch.setattr(model.llm_engine.model_config, "logits_processors", None)
    with pytest.raises(ValueError, match="would ignore the grammar"):
        generate(model, "A", RECORD)


def test_a_diffusion_model_is_refused(model, adapter, monkeypatch):
    """A flag stands in for the model, which needs a GPU."""
    config = model.llm_engine.vllm_config
    monkeypatch.setitem(vars(config.model_config), "is_diffusion", True)
    with pytest.raises(ValueError, match="diffusion model"):
        adapter.GrammarLogitsProcessor(config, None)
    with pytest.raises(ValueError, match="diffusion model"):
        generate(model, "A", RECORD)
    with pytest.raises(ValueError, match="diffusion model"):
        generate(model, "A", RECORD, num_beams=2)
    with pytest.raises(Exception, match="diffusion model"):
        ask(model, ({"grammar_gbnf": RECORD_GBNF}, {}))


def test_mistrals_own_tokenizer(engine, load_options, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    data = distribution("mistral-common").locate_file("mistral_common/data")
    shutil.copy(data / "tokenizer.model.v1", tmp_path)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 1}
    LlamaForCausalLM(LlamaConfig(**sizes, num_hidden_layers=1)).save_pretrained(tmp_path)
    options = {**load_options, "tokenizer_mode": "mistral"}
    llm, _ = backend_class("vllm").load(str(tmp_path), "auto", options)
    tokenizer = llm.get_tokenizer()
    assert type(tokenizer).__name__ == "MistralTokenizer"

    [spaced] = tokenizer.encode("Yes", add_special_tokens=False)
    greedy = {"logit_bias": {spaced: 100.0}, "temperature": 0, "max_tokens": 2}
    assert ask(llm, ({"grammar_choices": ["Yes"]}, greedy)) == [["Yes"]]
    chat, yes = [{"role": "user", "content": "Is it?"}], Grammar.from_choices(["Yes"])
    [completion] = generate(llm, chat, yes, logit_bias=greedy["logit_bias"], max_new_tokens=1)
    assert (completion.text, completion.token_ids) == ("Yes", [spaced])
