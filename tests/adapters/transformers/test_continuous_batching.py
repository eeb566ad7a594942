"""`generate_batch` and `add_request` on an attached model, in transformers' own scheduler."""

import json
from typing import Literal

import pytest
import torch
import transformers
from hosts import RECORD, RECORD_PATTERN, assert_match, decode
from random_models import random_model, small_cache, tokenizer
from transformers import GenerationConfig

from transformers_cfg import Grammar, GrammarError, Matcher, attach
from transformers_cfg._masks.sequence import SequenceState

pytestmark = pytest.mark.main_mode

IS_OLD = transformers.__version__.startswith("4.")
needs_hook = pytest.mark.skipif(IS_OLD, reason="transformers 4 has no hook")

PATTERNS = [r"[a-z]{20}[0-9]{10}!", r"(\([0-9]\)){9}", r"<[a-z ]+>"]
GRAMMARS = list(map(Grammar.from_regex, PATTERNS))
PROMPTS = [tokenizer().encode(text) for text in ("A", "Zebra", "Much longer " * 4)]


@pytest.fixture
def model():
    model = random_model()
    attach(model, tokenizer())
    return model


def run(model, prompts=PROMPTS, cache=None, settings=(), **options):
    config = GenerationConfig(**{"max_new_tokens": 40, "eos_token_id": 0, **dict(settings)})
    return list(model.generate_batch(prompts, config, cache or small_cache(64), **options).values())


def text_of(result):
    assert (result.error, result.status.name) == (None, "FINISHED")
    return decode(tokenizer(), result.generated_tokens)


def alone(model, prompt, grammar):
    output = model.generate(torch.tensor([prompt]), grammar=grammar, max_new_tokens=40)
    return output[0, len(prompt) :].tolist()


def assert_each_matches(results, patterns):
    for result, pattern in zip(results, patterns, strict=True):
        assert_match([text_of(result)], pattern)


@pytest.mark.skipif(not IS_OLD, reason="needs transformers 4")
def test_transformers_4_is_refused(model):
    with pytest.raises(ValueError, match=r"generate_batch would ignore .* transformers 4\.57"):
        model.generate_batch(PROMPTS, grammar=RECORD)
    with pytest.raises(ValueError, match=r"add_request would ignore .* transformers 4\.57"):
        model.init_continuous_batching().add_request(PROMPTS[0], grammar=RECORD)


@needs_hook
def test_each_prompt_gets_what_generate_gives_it(model):
    prompts, grammars = [*PROMPTS, PROMPTS[0]], [*GRAMMARS, None]
    results = run(model, prompts, grammar=grammars)
    assert_each_matches(results[:3], PATTERNS)
    expected = [alone(model, *each) for each in zip(prompts, grammars, strict=True)]
    assert [result.generated_tokens for result in results] == expected
    assert run(model, prompts)[3].generated_tokens == expected[3]


@needs_hook
def test_preempted_requests_keep_their_state_and_their_budget(model, monkeypatch):
    from transformers.generation.continuous_batching.requests import RequestState

    restart, lengths = RequestState.create_equivalent_initial_request, []

    def counting(state):
        lengths.append(len(state.generated_tokens))
        return restart(state)

    monkeypatch.setattr(RequestState, "create_equivalent_initial_request", counting)
    prompts, grammars = [[n, n + 1] for n in range(40, 46)], GRAMMARS * 2
    results = run(model, prompts, small_cache(10), grammar=grammars)
    assert sum(length > 0 for length in lengths) >= 2
    assert_each_matches(results, PATTERNS * 2)
    expected = [alone(model, *each) for each in zip(prompts, grammars, strict=True)]
    assert [result.generated_tokens for result in results] == expected


@needs_hook
def test_forked_samples_have_their_own_states(model):
    settings = {"do_sample": True, "top_k": 8, "top_p": 0.9, "num_return_sequences": 3}
    results = run(model, settings=settings, grammar=RECORD)
    texts = list(map(text_of, results))
    assert_match(texts)
    assert len(texts) == 9 and len(set(texts)) > 3


@needs_hook
def test_the_grammar_wins_over_a_ban_on_every_legal_token(model):
    settings = {"suppress_tokens": tokenizer().encode("["), "do_sample": True, "top_p": 0.5}
    cache = small_cache(64, drop_unsupported_processors=False)
    assert_each_matches(run(model, PROMPTS, cache, settings, grammar=RECORD), [RECORD_PATTERN] * 3)


@needs_hook
def test_the_static_shapes_of_a_compiled_step(model):
    eager = transformers.CompileConfig(backend="eager", mode=None, fullgraph=False, dynamic=True)
    cache = small_cache(64, decode_compile_config=eager, max_requests_per_batch=4)
    with torch.compiler.set_stance("force_eager"):  # tracing it would take many seconds
        assert_each_matches(run(model, cache=cache, grammar=GRAMMARS, warmup=False), PATTERNS)


@needs_hook
def test_the_budget_finishes_the_text_and_says_so(model, caplog):
    options = {"grammar": Grammar.from_regex("[a-z]+~~~"), "max_new_tokens": 6}
    assert_each_matches(run(model, PROMPTS[:1], **options), ["[a-z]+~~~"])
    assert "the token budget overruled the model" in caplog.text
    attach(model, tokenizer(), budget=False)
    assert_each_matches(run(model, PROMPTS[:1], **options), ["[a-z]+"])


@needs_hook
def test_add_request_with_limits_types_and_a_default(model):
    config = GenerationConfig(max_new_tokens=40, grammar=RECORD)  # with no end token
    with model.continuous_batching_context_manager(
        config, continuous_batching_config=small_cache(64)
    ) as manager:
        manager.add_request(PROMPTS[0], "typed", grammar=list[Literal[1, 2]])
        manager.add_request(PROMPTS[0], "short", 4, grammar=GRAMMARS[2])
        manager.add_request(PROMPTS[0], "default")
        manager.add_request(PROMPTS[0], "free", 3, grammar=None)
        manager.add_request(PROMPTS[0], "own end", grammar=GRAMMARS[1], eos_token_id=1)
        many = manager.add_requests(PROMPTS, grammar=GRAMMARS)
        with pytest.raises(GrammarError, match="max_new_tokens"):
            manager.add_request(PROMPTS[0], max_new_tokens=2, grammar=GRAMMARS[0])
        results = {
            each.request_id: each for each in (manager.get_result(timeout=60) for _ in range(8))
        }
    assert set(json.loads(text_of(results["typed"]))) <= {1, 2}
    assert_each_matches([results["short"], results["default"]], [PATTERNS[2], RECORD_PATTERN])
    assert len(results["short"].generated_tokens) <= 4
    assert results["free"].generated_tokens == alone(model, PROMPTS[0], None)[:3]
    assert results["default"].generated_tokens[-1] == 0
    assert results["own end"].generated_tokens[-1] == 1
    assert_each_matches([results[name] for name in many], PATTERNS)


@needs_hook
def test_a_failing_mask_fails_its_request_alone(model, monkeypatch):
    fill = SequenceState.fill_bitmask

    def failing(state, *arguments):
        if state.forced_text() == b")" and state.length > 3:
            raise GrammarError("over a limit")
        fill(state, *arguments)

    monkeypatch.setattr(SequenceState, "fill_bitmask", failing)
    grammars = [GRAMMARS[0], Grammar.from_regex(r"[0-9]{5}\)[a-z]"), GRAMMARS[2]]
    first, failed, last = run(model, grammar=grammars)
    assert (failed.status.name, failed.error) == ("FAILED", "over a limit")
    assert_each_matches([first, last], PATTERNS[::2])


@needs_hook
def test_mistakes_raise(model):
    with pytest.raises(ValueError, match="2 grammars for 3 prompts"):
        run(model, grammar=GRAMMARS[:2])
    with pytest.raises(TypeError, match="expected a Grammar"):
        run(model, grammar="root ::= [a-z]")
    with pytest.raises(GrammarError, match="max_new_tokens"):
        run(model, grammar=GRAMMARS, max_new_tokens=3)
    config = GenerationConfig(prefix_allowed_tokens_cls=Matcher)
    with pytest.raises(ValueError, match="add_request would ignore the constraint"):
        model.init_continuous_batching(config, small_cache(8)).add_request(PROMPTS[0])
    manager = model.init_continuous_batching(None, small_cache(8, use_async_batching=True))
    with pytest.raises(ValueError, match="use_async_batching"):
        manager.add_request(PROMPTS[0], grammar=RECORD)


@needs_hook
def test_a_kept_manager():
    model = random_model()
    run(model, persistent_manager=True, max_new_tokens=1)
    with attach(model, tokenizer()):
        with pytest.raises(ValueError, match="kept from before attach"):
            run(model, grammar=RECORD, persistent_manager=True)
        model.destroy_cached_continuous_batching_manager()
        run(model, persistent_manager=True, max_new_tokens=1)
        for _ in range(2):
            assert_each_matches(run(model, grammar=GRAMMARS, persistent_manager=True), PATTERNS)
    assert "init_continuous_batching" not in vars(model)


@needs_hook
@pytest.mark.parametrize("owner", ["the model", "the call that reuses a kept manager"])
def test_add_request_finds_a_default_that_its_manager_lacks(model, owner):
    config = GenerationConfig(max_new_tokens=40, eos_token_id=0)
    if owner == "the model":
        model.generation_config.grammar = RECORD
    else:
        run(model, persistent_manager=True, max_new_tokens=1)
        config.grammar = RECORD
    with model.continuous_batching_context_manager(
        config, continuous_batching_config=small_cache(64)
    ) as manager:
        manager.add_request(PROMPTS[0])
        assert_each_matches([manager.get_result(timeout=60)], [RECORD_PATTERN])


@needs_hook
def test_a_wrapped_model_is_constrained_or_refused():
    peft = pytest.importorskip("peft")
    model = peft.get_peft_model(random_model(), peft.LoraConfig(task_type="CAUSAL_LM"))
    with attach(model, tokenizer()):
        assert_each_matches(run(model, grammar=GRAMMARS), PATTERNS)
    outer = random_model()
    outer.generate_batch = random_model().generate_batch
    with attach(outer, tokenizer()), pytest.raises(RuntimeError, match="no output was constrained"):
        run(outer, grammar=GRAMMARS, max_new_tokens=2)
