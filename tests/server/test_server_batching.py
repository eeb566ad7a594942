"""Requests that share forward passes, through the real openai client and a random model."""

import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from http.client import HTTPConnection
from types import SimpleNamespace

import openai
import psutil
import pytest
import torch
from random_models import random_model, tokenizer
from scripted import Scripted
from servers import serving, wait_for

from transformers_cfg import Grammar, generate
from transformers_cfg._runtime.sampling import Sampling
from transformers_cfg._server.sharing import share
from transformers_cfg._work_meter import WorkMeter
from transformers_cfg.adapters.transformers import _paged
from transformers_cfg.adapters.transformers._callers import VERSION
from transformers_cfg.adapters.transformers._paged import MOST_TOKENS, PagedModel

pytestmark = pytest.mark.filterwarnings("ignore:deprecated")  # the client on /v1/completions
IS_OLD = VERSION < (5, 27)
needs_paging = pytest.mark.skipif(
    IS_OLD, reason="an older transformers serves one request at a time"
)

LONG = {"grammar": "root ::= ([a-z] [0-9]){400}", "max_tokens": 900}
FIELDS = {"name": {"type": "string"}, "pet": {"enum": ["cat", "camel"]}, "age": {"type": "integer"}}
OWNER = Grammar.from_json_schema({"type": "object", "properties": FIELDS, "required": list(FIELDS)})
BODIES = [
    {"prompt": "Free", "temperature": 0, "max_tokens": 5},
    {"prompt": "A long prompt. " * 60, "grammar": 'root ::= "<" [a-z ]+ ">"', "temperature": 0},
    {"prompt": "Forced", "grammar": 'root ::= ([a-z] " and then "){3}', "seed": 1},
    {"prompt": ["One", "Two"], "grammar": "root ::= [0-9]{1,30}", "n": 2, "seed": 2, "top_k": 4},
    {"prompt": "Stop", "grammar": "root ::= [a-e]+", "stop": "c", "seed": 3, "top_p": 0.9},
    {"prompt": "Bias", "logit_bias": {"70": 6}, "frequency_penalty": 1, "min_p": 0.1, "seed": 0},
    {
        "prompt": "Cut",
        "grammar": 'root ::= [a-z]+ "~~~"',
        "max_tokens": 6,
        "temperature": 0.5,
        "seed": 4,
    },
]


class Passes:
    """Notes how many rows each pass has, or None for an ordinary one. It can hold the model."""

    def __init__(self, model):
        self.rows, self.tokens, self.open = [], [], threading.Event()
        self.open.set()
        model.register_forward_pre_hook(self._note, with_kwargs=True)

    def _note(self, model, args, kwargs):
        self.rows.append(len(kwargs["cu_seq_lens_q"]) - 1 if "cu_seq_lens_q" in kwargs else None)
        self.tokens.append(kwargs["input_ids"].shape[1])
        assert self.open.wait(120)


@contextmanager
def server(model=None, **options):
    model = model or random_model(max_position_embeddings=2048)
    with serving(model, tokenizer(), **options) as client, ThreadPoolExecutor(8) as client.pool:
        client.model, client.passes = model, Passes(model)
        try:
            yield client
        finally:
            client.passes.open.set()


def ask(client, body):
    body = {"prompt": "a", "max_tokens": 40, **body}
    answer = client.completions.create(model="org/smol", prompt=body["prompt"], extra_body=body)
    return [choice.model_dump() for choice in answer.choices], answer.usage


def post(client, body):
    connection = HTTPConnection(client.base_url.host, client.base_url.port, timeout=120)
    connection.request("POST", "/v1/completions", json.dumps({"prompt": "a", **body}))
    return connection


def scheduler(client):
    return client.service._backend._scheduler


def jobs(client):
    """How many requests have their share of the model, and how many wait for it."""
    return len(scheduler(client).running), len(scheduler(client)._waiting)


def together(client, bodies):
    """The futures of requests that are all in the batch before the first pass has ended."""
    client.passes.open.clear()
    futures = [client.pool.submit(ask, client, body) for body in bodies]
    wait_for(lambda: jobs(client) == (len(bodies), 0))
    client.passes.open.set()
    return futures


@needs_paging
@pytest.mark.parametrize("window", [None, 24], ids=["full attention", "sliding window"])
def test_a_batch_gives_the_answers_of_one_at_a_time(window):
    model = random_model("mistral", sliding_window=window, max_position_embeddings=2048)
    with server(model, max_batch=1) as client:
        expected = [ask(client, body) for body in BODIES]
    assert expected[-1][0][0]["steered"] and expected[0][0][0]["finish_reason"] == "length"
    with server(model, max_batch=8) as client:
        assert [future.result() for future in together(client, BODIES)] == expected
        assert None not in client.passes.rows and max(client.passes.rows) > 4
        assert max(client.passes.tokens) <= MOST_TOKENS < expected[1][1].prompt_tokens


@needs_paging
def test_forced_text_drafts_and_scores_in_the_shared_cache(monkeypatch):
    model = random_model()
    shared, chunks, read = share(model, tokenizer(), 2, 100).model, [], PagedModel.read
    monkeypatch.setattr(PagedModel, "read", lambda *a: chunks.extend(a[1]) or read(*a))
    options = {"tokenizer": tokenizer(), "max_new_tokens": 70, "on_budget": "ignore", "seed": 1}
    options |= {"temperature": 1.0, "repetition_penalty": 1.3}
    for logprobs in (None, 0):
        ours, plain = (
            generate(m, ["A", "Be"], OWNER, logprobs=logprobs, **options) for m in (shared, model)
        )
        assert [each.token_ids for each in ours] == [each.token_ids for each in plain]
        assert max(chunk.count for chunk in chunks) > 1
    assert ours[0].token_logprobs == pytest.approx(plain[0].token_logprobs, abs=0.002)


@needs_paging
def test_a_seed_repeats_free_text_whatever_else_is_in_the_batch():
    with server() as client:
        alone = ask(client, {"seed": 5})
        futures = together(client, [{"seed": 5}, {"seed": 6}, {}, {}])
        same, *others = (future.result() for future in futures)
    assert same == alone
    assert len({choices[0]["text"] for choices, _ in [same, *others]}) == 4


@needs_paging
@pytest.mark.parametrize("fault", ["exception", "NaN"])
def test_a_request_that_breaks_the_pass_fails_alone(fault):
    with server() as client:
        expected = ask(client, BODIES[2])
        [poison] = tokenizer().encode("#")

        def spoil(module, ids, embeddings):
            if fault == "exception" and poison in ids[0]:
                raise RuntimeError("out of memory")
            return embeddings.masked_fill((ids[0] == poison)[..., None], torch.nan)

        client.model.get_input_embeddings().register_forward_hook(spoil)
        bad_body = {"grammar": 'root ::= [a-z]{2} "#" [a-z]{9}'}
        good, bad = together(client, [BODIES[2], bad_body])
        assert good.result() == expected
        assert isinstance(bad.exception(), openai.InternalServerError)
        assert 2 in client.passes.rows and ask(client, BODIES[2]) == expected


@needs_paging
def test_a_client_that_leaves_frees_its_place_and_changes_no_other_answer():
    with server() as client:
        expected = ask(client, BODIES[2])
        client.passes.open.clear()
        leaving, staying = post(client, LONG), client.pool.submit(ask, client, BODIES[2])
        wait_for(lambda: jobs(client) == (2, 0))
        leaving.close()
        wait_for(lambda: client.service._queue.admitted == 1)
        client.passes.open.set()
        assert staying.result() == expected
        wait_for(lambda: jobs(client) == (0, 0))
        assert len(client.passes.rows) < 50


@needs_paging
@pytest.mark.parametrize(
    "stage", [(WorkMeter, "spend"), (Sampling, "seed_for")], ids=["grammar", "decoding"]
)
def test_a_slow_request_holds_up_no_other(monkeypatch, stage):
    original, is_stuck, goes_on = getattr(*stage), threading.Event(), threading.Event()

    def first_waits(*arguments):
        if not is_stuck.is_set():
            is_stuck.set()
            assert goes_on.wait(120)
        return original(*arguments)

    with server() as client:
        monkeypatch.setattr(*stage, first_waits)
        slow = client.pool.submit(ask, client, BODIES[2])
        assert is_stuck.wait(120)
        [choice], _ = ask(client, {"grammar": "root ::= [0-9]{9}"})
        assert re.fullmatch("[0-9]{9}", choice["text"]) and not slow.done()
        goes_on.set()
        assert slow.result()[0][0]["finish_reason"] == "stop"


@needs_paging
def test_later_prompts_do_not_overtake_a_long_one(monkeypatch):
    begun, read = [], PagedModel.read

    def noting(model, chunks):
        begun.extend(len(chunk.row.tokens) for chunk in chunks if chunk.count)
        return read(model, chunks)

    with server() as client:
        monkeypatch.setattr(PagedModel, "read", noting)
        client.passes.open.clear()
        lengths, futures, running = [1500, 600, 500], [], scheduler(client).running
        for length in lengths:
            body = {"prompt": "#" * length, "max_tokens": 1}
            futures.append(client.pool.submit(ask, client, body))
            wait_for(lambda: sum(bool(job.counts) for job in running) == len(futures))
        client.passes.open.set()
        assert all(future.result() for future in futures)
    assert begun == lengths


@needs_paging
def test_the_queue_counts_from_a_full_batch():
    with server(max_batch=2, max_queue=1) as client:
        client.passes.open.clear()
        futures = [client.pool.submit(ask, client, {}) for _ in range(3)]
        wait_for(lambda: client.service._queue.admitted == 3 and jobs(client) == (2, 0))
        with pytest.raises(openai.RateLimitError):
            ask(client, {})
        client.passes.open.set()
        assert all(future.result() for future in futures)
        assert max(client.passes.rows) == 2


@needs_paging
def test_a_request_too_large_for_the_cache_runs_alone_in_its_turn():
    large = {"n": 16, "max_tokens": 1000, "grammar": "root ::= [0-9]{3}"}
    with server(max_queue=2) as client:
        client.passes.open.clear()
        first = client.pool.submit(ask, client, {})
        wait_for(lambda: jobs(client) == (1, 0))
        second = client.pool.submit(ask, client, large)
        wait_for(lambda: jobs(client) == (1, 1))
        leaving = post(client, {})
        wait_for(lambda: jobs(client) == (1, 2))
        with pytest.raises(openai.RateLimitError):
            ask(client, {})
        leaving.close()
        wait_for(lambda: jobs(client) == (1, 1))
        client.passes.open.set()
        assert [len(choice["text"]) for choice in second.result()[0]] == [3] * 16
        count = first.result()[1].completion_tokens
        assert client.passes.rows[:count] == [1] * count
        assert set(client.passes.rows[count + 1 :]) == {None}


@needs_paging
@pytest.mark.parametrize("scarce", ["machine", "container"])
def test_the_cache_takes_a_quarter_of_the_memory_that_is_free(monkeypatch, tmp_path, scarce):
    token_bytes, used = 1024, 2**30
    free = 4 * 640 * token_bytes
    memory = psutil.virtual_memory()._replace(available=free if scarce == "machine" else 2**40)
    monkeypatch.setattr(psutil, "virtual_memory", lambda: memory)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda _: SimpleNamespace(rss=used))
    limit = tmp_path / "memory.max"
    limit.write_text("max\n" if scarce == "machine" else f"{used + free}\n")
    monkeypatch.setattr(_paged, "_CONTAINER_LIMIT", limit)
    assert share(random_model(), tokenizer(), 8, 1024).model.capacity == 640


@needs_paging
def test_pages_are_reused():
    with server(max_batch=2) as client:
        body = {"prompt": "a" * 900, "max_tokens": 1, "temperature": 0}
        assert len({str(ask(client, body)) for _ in range(8)}) == 1
        assert client.service.served.model.capacity < 8 * 900 and None not in client.passes.rows


@needs_paging
def test_a_setting_that_the_batch_does_not_know_takes_the_other_path(monkeypatch):
    @dataclass(frozen=True)
    class Later(Sampling):
        novelty: float = 0.0

    model = random_model()
    shared, passes = share(model, tokenizer(), 2, 100).model, Passes(model)

    def is_batched(**options):
        passes.rows.clear()
        grammar = Grammar.from_regex("[a-z]{3}")
        generate(shared, "A", grammar, tokenizer=tokenizer(), max_new_tokens=5, **options)
        return None not in passes.rows

    assert is_batched()
    assert not any(is_batched(**each) for each in [{"num_beams": 2}, {"use_cache": True}])
    take = Later.take_from
    monkeypatch.setattr(Sampling, "take_from", take)
    assert is_batched()
    monkeypatch.setattr(Sampling, "take_from", lambda options: replace(take(options), novelty=1))
    assert not is_batched()


def with_own_mask():
    """It makes a causal mask for itself, so the rows of a packed pass see one another."""

    def unmask(module, args, kwargs):
        return args, kwargs | {"attention_mask": None}

    model = random_model()
    model.model.layers[0].self_attn.register_forward_pre_hook(unmask, with_kwargs=True)
    return model


def with_dynamic_rope_in_one_layer():
    types = {"sliding_attention": "default", "full_attention": "dynamic"}
    rope = {
        name: {"rope_type": each, "rope_theta": 1e4, "factor": 2.0} for name, each in types.items()
    }
    heads = {"num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 64}
    return random_model("gemma3_text", layer_types=list(types), rope_parameters=rope, **heads)


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: random_model(attn_implementation="eager"), "attention is eager"),
        pytest.param(lambda: random_model("mamba"), "this model", marks=needs_paging),
        (lambda: random_model("t5", decoder_start_token_id=0, num_decoder_layers=2), "encoder"),
        (with_own_mask, "logits are different"),
        pytest.param(with_dynamic_rope_in_one_layer, "scales its positions", marks=needs_paging),
        (lambda: random_model(sliding_window=24), "sliding_window"),
    ],
    ids=["eager", "recurrent", "encoder", "wrong logits", "dynamic RoPE", "unused window"],
)
def test_a_model_that_cannot_batch_is_served_in_turn(make, reason):
    with serving(make(), tokenizer()) as client:
        assert "one at a time" in client.service.summary
        assert IS_OLD or reason in client.service.summary
        assert re.fullmatch("[0-9]{2}", ask(client, {"grammar": "root ::= [0-9]{2}"})[0][0]["text"])


def test_another_engine_is_served_in_turn(scripted_backend):
    with serving(Scripted("Hello"), None) as client:
        assert "one at a time: only the engine transformers" in client.service.summary
        assert ask(client, {})[0][0]["text"] == "Hello"


@needs_paging
@pytest.mark.parametrize(
    ("may_widen", "capability", "free", "expected"),
    [
        (True, "AVX2", 2**33, torch.float32),
        (False, "AVX2", 2**33, torch.bfloat16),
        (True, "AVX512", 2**33, torch.bfloat16),
        (True, "AVX2", 1000, torch.bfloat16),
    ],
)
def test_a_small_model_is_widened_for_a_cpu(monkeypatch, may_widen, capability, free, expected):
    monkeypatch.setattr(torch.backends.cpu, "get_cpu_capability", lambda: capability)
    monkeypatch.setattr(_paged, "_free_bytes", lambda device: free)
    model = random_model().bfloat16()
    share(model, tokenizer(), 2, 100, may_widen)
    assert model.dtype == expected
