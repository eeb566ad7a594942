"""What is particular to vLLM in stepping. test_conformance.py has what all engines share."""

from contextlib import nullcontext

import pytest
import torch
from cases import counting_down

from transformers_cfg import Grammar, generate, stream
from transformers_cfg._runtime.registry import backend_for

WORD = Grammar.from_regex("[a-z]{3}")
KEYED = Grammar.from_regex("the name is [a-z]")


@pytest.fixture
def llm_engine(model):
    """The engine, which a test must leave as it found it."""
    engine = model.llm_engine
    yield engine
    assert engine.model_config.max_logprobs == 20
    assert not engine.has_unfinished_requests()


@pytest.fixture
def results(llm_engine, monkeypatch):
    """The results of each step of the engine that gave any."""
    step, seen = llm_engine.step, []

    def spy():
        if found := step():
            seen.append(found)
        return found

    monkeypatch.setattr(llm_engine, "step", spy)
    return seen


@pytest.fixture(scope="module")
def reference(model_path):
    from transformers import AutoModelForCausalLM

    return AutoModelForCausalLM.from_pretrained(model_path)


def assert_scored_as(reference, prompt, completion):
    tokens = completion.token_ids
    with torch.no_grad():
        logits = reference(torch.tensor([prompt + tokens])).logits[0, len(prompt) - 1 : -1]
    expected = logits.log_softmax(-1)[range(len(tokens)), tokens]
    assert completion.token_logprobs == pytest.approx(expected.tolist(), abs=1e-4)


def test_beams_read_their_prompt_from_the_prefix_cache(model, results, reference):
    prompt = list(range(500, 570))  # two full blocks
    [best] = generate(model, prompt, WORD, num_beams=2, logprobs=0)
    first, *later = (result.num_cached_tokens for step in results for result in step)
    assert (first, set(later)) == (0, {64})
    assert max(map(len, results)) == 2
    assert_scored_as(reference, prompt, best)


def test_forced_text_costs_no_request(model, results):
    [completion] = generate(model, "A", KEYED, forced_text=True)
    assert len(completion.token_ids) > 3
    assert len(results) == 1


def test_forced_text_is_scored_in_batches(model, results, reference, monkeypatch):
    monkeypatch.setattr("transformers_cfg.adapters.vllm._stepper._MOST_REQUESTS", 2)
    [completion] = generate(model, [100], KEYED, logprobs=0)
    assert max(map(len, results)) == 2
    assert_scored_as(reference, [100], completion)


def test_equal_rows_share_a_request(model, results):
    generate(model, ["A", "A"], WORD, logprobs=0)
    assert set(map(len, results)) == {1}


def test_plain_decoding_stays_in_vllms_own_loop(model, results):
    generate(model, "A", KEYED)
    assert len({result.request_id for step in results for result in step}) == 1
    assert results[0][0].outputs[0].logprobs is None


@pytest.mark.parametrize("mode", ["raw_logits", "processed_logits", "processed_logprobs"])
def test_every_logprobs_mode_gives_the_models_scores(
    model, llm_engine, reference, monkeypatch, mode
):
    sampler = llm_engine.model_executor.driver_worker.model_runner.sampler
    monkeypatch.setattr(sampler, "logprobs_mode", mode)
    [completion] = generate(model, [100], WORD, logprobs=0, temperature=0.5, top_k=2, seed=1)
    assert_scored_as(reference, [100], completion)


def test_a_generation_config_changes_no_score(model, llm_engine, reference, monkeypatch):
    defaults = {"repetition_penalty": 2.0, "temperature": 0.5, "top_k": 2}
    monkeypatch.setattr(llm_engine.model_config, "override_generation_config", defaults)
    monkeypatch.setattr(llm_engine.input_processor, "generation_config_fields", defaults)
    assert_scored_as(reference, [100], generate(model, [100], WORD, logprobs=0)[0])


def test_stepping_needs_no_processor(model, llm_engine, monkeypatch):
    monkeypatch.setattr(llm_engine.model_config, "logits_processors", None)
    assert generate(model, "A", counting_down(backend_for(model).vocabulary))[0].text == "321"


def test_every_request_has_the_lora(model, llm_engine, monkeypatch):
    add, loras = llm_engine.add_request, []

    def spy(*arguments, lora_request):
        loras.append(lora_request)
        return add(*arguments)

    monkeypatch.setattr(llm_engine, "add_request", spy)
    generate(model, "A", WORD, num_beams=2, lora_request="adapter")
    generate(model, "A", WORD, lora_request="adapter")
    assert set(loras) == {"adapter"}


def test_a_sampling_parameter_is_never_dropped(model, llm_engine):
    with pytest.raises(ValueError, match="min_p needs the engine's own loop"):
        generate(model, "A", WORD, num_beams=2, min_p=0.1)
    with pytest.raises(ValueError, match=r"TokenConstraint class cannot go.*min_p"):
        generate(model, "A", counting_down(backend_for(model).vocabulary), min_p=0.1)
    with pytest.raises(ValueError, match="cannot take prompt_logprobs"):
        generate(model, "A", WORD, prompt_logprobs=1)


@pytest.mark.parametrize(
    ("part", "name", "value", "message"),
    [
        ("model_config", "logits_processors", ["my:Processor"], "my:Processor"),
        ("parallel_config", "enable_batch_sharded_sampling", True, "batch_sharded"),
        ("", "watermark_config", object(), "watermark"),
    ],
    ids=["processor", "sharded", "watermark"],
)
def test_a_setting_that_stepping_would_lose_is_refused(
    model, llm_engine, monkeypatch, part, name, value, message
):
    config = llm_engine.vllm_config
    monkeypatch.setattr(getattr(config, part) if part else config, name, value)
    with pytest.raises(ValueError, match=message):
        generate(model, "A", WORD, logprobs=0, do_sample=True)


def test_an_installed_processor_is_never_dropped(model, llm_engine, monkeypatch):
    monkeypatch.setattr("transformers_cfg.adapters.vllm._backend._plugins", lambda: ["my:Plugin"])
    with pytest.raises(ValueError, match="my:Plugin"):
        generate(model, "A", WORD, num_beams=2)


def test_it_warns_without_a_prefix_cache(model, llm_engine, monkeypatch):
    monkeypatch.setattr(llm_engine.vllm_config.cache_config, "enable_prefix_caching", False)
    with pytest.warns(UserWarning, match="enable_prefix_caching"):
        generate(model, "A", Grammar.from_choices(["ok"]), forced_text=True)


def test_an_interruption_leaves_no_request(model, llm_engine, monkeypatch):
    def interrupt():
        assert llm_engine.get_num_unfinished_requests() == 2
        raise KeyboardInterrupt

    monkeypatch.setattr(llm_engine, "step", interrupt)
    with pytest.raises(KeyboardInterrupt):
        generate(model, ["A", "B"], WORD, num_beams=2)


def test_a_paused_stream_holds_nothing_and_takes_no_others_results(model, llm_engine):
    long = Grammar.from_regex("[0-9]{9}")
    stepping, plain = stream(model, "A", long, logprobs=0), stream(model, "A", long)
    next(stepping)
    assert llm_engine.model_config.max_logprobs == 20
    next(plain)
    with pytest.raises(ValueError, match="busy"):
        next(stepping)
    plain.close()


def test_a_vllm_that_keeps_its_limit_fails_clearly(model, llm_engine, monkeypatch):
    monkeypatch.setattr("transformers_cfg.adapters.vllm._stepper._unlimited_logprobs", nullcontext)
    with pytest.raises(Exception, match="logprobs of 1056, which is greater than max allowed"):
        generate(model, "A", WORD, logprobs=0)


def test_a_vllm_that_gives_fewer_logprobs_fails_clearly(model, llm_engine, monkeypatch):
    add = llm_engine.add_request

    def add_with_a_cap(name, prompt, params, **options):
        params.logprobs = 20
        return add(name, prompt, params, **options)

    monkeypatch.setattr(llm_engine, "add_request", add_with_a_cap)
    with pytest.raises(RuntimeError, match="21 logprobs for a vocabulary of 1056"):
        generate(model, "A", WORD, logprobs=0)
