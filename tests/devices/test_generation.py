"""Each way to generate, on each device and in each float type.

Random weights know no grammar, so only the masks can make their text valid.
"""

import asyncio
import json
import re

import pytest
import torch
import transformers
from hosts import PROMPTS, RECORD, ROOM, assert_match, generate_texts
from random_models import random_model, small_cache, tokenizer

from transformers_cfg import (
    BudgetWarning,
    Grammar,
    GrammarLogitsProcessor,
    Matcher,
    StatefulLogitsProcessor,
    Vocabulary,
    agenerate,
    astream,
    attach,
    choose,
    generate,
    stream,
)
from transformers_cfg._cli.main import main
from transformers_cfg._runtime.generate import join

pytestmark = pytest.mark.filterwarnings("error:Triton failed")

# How far rounding may move a token's log-probability.
TOLERANCES = {torch.float32: 0.002, torch.float16: 0.06, torch.bfloat16: 0.4}

FIELDS = {
    "name": {"type": "string", "pattern": "^[a-z]{1,6}$"},
    "pet": {"enum": ["cat", "cow", "camel", "dog"]},
    "age": {"type": "integer", "minimum": 1, "maximum": 99},
}
SCHEMA = {"properties": FIELDS, "required": list(FIELDS), "additionalProperties": False}
OWNER = Grammar.from_json_schema({"type": "object", **SCHEMA})
OWNER_PATTERN = r'\s*\{\s*"name"\s*:\s*"[a-z]{1,6}"\s*,\s*"pet"\s*:\s*"(cat|cow|camel|dog)"\s*,'
OWNER_PATTERN += r'\s*"age"\s*:\s*[1-9][0-9]?\s*\}\s*'
ENDLESS_PATTERN = r"\[[a-z ]+~~~~"
ENDLESS = Grammar.from_regex(r"\[[a-z ]{1,50}( [a-z]{50})*~~~~")

MODES = {
    "greedy": {},
    "sampling": {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "seed": 1},
    "penalties": {"repetition_penalty": 1.5, "do_sample": True, "min_p": 0.1, "seed": 1},
    "beams": {"num_beams": 3, "num_return_sequences": 2},
    "particles": {"num_particles": 4, "seed": 1},
    "whole choices": {"score_choices": True},
    "own loop": {"use_cache": True},  # any option that the shared loops do not know
    "own loop, beams": {"use_cache": True, "num_beams": 3},
}
each_mode = pytest.mark.parametrize("mode", MODES)


@pytest.fixture(params=TOLERANCES, ids=str)
def dtype(request):
    return request.param


@pytest.fixture
def model(device, dtype):
    return random_model().to(device, dtype)


def run(model, grammar=OWNER, prompts=PROMPTS, through=generate, **options):
    options = {"max_new_tokens": 80, "on_budget": "ignore", **options}
    return through(model, prompts, grammar, tokenizer=tokenizer(), **options)


def texts(completions):
    return [completion.text for completion in completions]


@torch.no_grad()
def plain_logprobs(model, prompt, tokens):
    """The scores of some tokens from one forward pass, with no cache and no padding."""
    ids = torch.tensor([tokenizer().encode(prompt) + tokens], device=model.device)
    logprobs = model(ids).logits[0, -len(tokens) - 1 : -1].float().log_softmax(1)
    return logprobs[range(len(tokens)), tokens].tolist()


def assert_scores(model, completions):
    for place, each in enumerate(completions):
        prompt = PROMPTS[place * len(PROMPTS) // len(completions)]
        wanted = plain_logprobs(model, prompt, each.token_ids)
        assert each.token_logprobs == pytest.approx(wanted, abs=TOLERANCES[model.dtype])


def test_the_processor_returns_a_masked_copy(device, dtype):
    scores = torch.ones(1, 400, dtype=dtype, device=device)
    processor = GrammarLogitsProcessor(RECORD, tokenizer())
    masked = processor(torch.tensor([[5]], device=device), scores)
    assert (masked.device, masked.dtype) == (scores.device, dtype)
    assert masked.isfinite().nonzero()[:, 1].tolist() == tokenizer().encode("[")
    assert scores.isfinite().all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "top_p": 0.9, "num_return_sequences": 3},
        {"num_beams": 3, "num_return_sequences": 3},
        {"prompt_lookup_num_tokens": 3, "prompts": ["[ab,1] [ab,1] "]},
    ],
    ids=["greedy", "sampling", "beams", "prompt lookup"],
)
def test_the_processors_and_attach(model, options):
    matcher = Matcher(RECORD, Vocabulary.from_tokenizer(tokenizer()))
    with attach(model, tokenizer()):
        attached = generate_texts(model, tokenizer(), grammar=RECORD, **options)
    assert_match(attached)
    for each in GrammarLogitsProcessor(RECORD, tokenizer()), StatefulLogitsProcessor(matcher.fork):
        assert generate_texts(model, tokenizer(), logits_processor=[each], **options) == attached


def test_beam_search_against_a_ban(model):
    options = {"suppress_tokens": tokenizer().encode("["), "num_beams": 2}
    processor = GrammarLogitsProcessor(RECORD, tokenizer())
    with pytest.warns(UserWarning, match="overruled"):
        assert_match(generate_texts(model, tokenizer(), logits_processor=[processor], **options))


@each_mode
def test_a_batch_is_valid_and_has_the_models_own_scores(model, mode):
    completions = run(model, logprobs=2, **MODES[mode])
    assert_match(texts(completions), OWNER_PATTERN)
    assert_scores(model, completions)


@pytest.mark.gpu
@each_mode
def test_a_gpu_writes_the_same_text_as_a_cpu(mode):
    on_a_cpu = texts(run(random_model(), **MODES[mode]))
    assert texts(run(random_model().cuda(), **MODES[mode])) == on_a_cpu


@pytest.mark.parametrize("forced_text", [True, False])
def test_a_seed_repeats_in_a_stream_and_leaves_the_callers_numbers(model, forced_text):
    options = {"prompts": PROMPTS[0], "do_sample": True, "forced_text": forced_text}
    torch.manual_seed(0)
    numbers = [torch.rand(1, device=model.device).item() for _ in range(81)]
    torch.manual_seed(0)
    [whole], pieces = run(model, seed=1, **options), []
    for piece, number in zip(run(model, seed=1, through=stream, **options), numbers, strict=False):
        assert torch.rand(1, device=model.device).item() == number
        pieces.append(piece)
    assert len(pieces) > 1
    assert join(pieces).text == whole.text != run(model, seed=2, **options)[0].text


def test_drafts_save_passes_and_change_no_text(device, monkeypatch):
    model, passes = random_model().to(device), []
    model.register_forward_hook(lambda *_: passes.append(1))
    drafted, with_drafts = texts(run(model)), len(passes)
    monkeypatch.setattr("transformers_cfg._runtime.decoding.drafts.Drafter.draft", lambda *_: [])
    passes.clear()
    assert texts(run(model)) == drafted
    assert with_drafts < len(passes)


@pytest.mark.parametrize("mode", ["greedy", "beams", "own loop"])
def test_a_tight_budget(model, mode):
    with pytest.warns(BudgetWarning):
        completions = run(model, ENDLESS, max_new_tokens=7, on_budget="warn", **MODES[mode])
    assert_match(texts(completions), ENDLESS_PATTERN)
    assert {each.finish_reason for each in completions} == {"budget"}


def test_choose(model):
    answers = [" cat", " camel", " cow", " a cat and a dog"]
    choices = choose(model, PROMPTS[1], answers, tokenizer=tokenizer())
    assert sorted(texts(choices)) == sorted(answers)
    for choice in choices:
        tokens = [*tokenizer().encode(choice.text), 0]
        wanted = sum(plain_logprobs(model, PROMPTS[1], tokens))
        assert choice.logprob == pytest.approx(wanted, abs=2 * TOLERANCES[model.dtype])


def test_asyncio(model):
    async def streamed():
        return join([piece async for piece in run(model, prompts="A", through=astream)])

    async def both():
        return await asyncio.gather(run(model, prompts="A", through=agenerate), streamed())

    [whole], joined = asyncio.run(both())
    assert whole.text == joined.text == run(model, prompts="A")[0].text


@pytest.mark.gpu
def test_a_stream_runs_under_the_callers_autocast_and_cuda_stream():
    model, seen, side = random_model().cuda(), set(), torch.cuda.Stream()
    model.lm_head.register_forward_hook(
        lambda _, __, logits: seen.add((logits.dtype, torch.cuda.current_stream().stream_id))
    )
    side.wait_stream(torch.cuda.current_stream())
    with torch.autocast("cuda", torch.bfloat16), torch.cuda.stream(side):
        text = join(list(run(model, prompts="A", through=stream))).text
    assert re.fullmatch(OWNER_PATTERN, text)
    assert seen == {(torch.bfloat16, side.stream_id)}


@pytest.mark.parametrize("mode", ["greedy", "penalties", "beams"])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [
        ("mistral", {"sliding_window": 8}),
        ("t5", {"decoder_start_token_id": 0, "num_decoder_layers": 2}),
        ("mamba", {}),
    ],
    ids=["sliding window", "encoder", "recurrent"],
)
def test_other_kinds_of_model(device, kind, settings, mode):
    model = random_model(kind, **settings).to(device, torch.bfloat16)
    assert_match(texts(run(model, RECORD, **MODES[mode])))


@pytest.mark.parametrize("mode", ["penalties", "beams", "whole choices", "own loop"])
@pytest.mark.parametrize("offloaded", ["model.embed_tokens", "model.layers.1", "lm_head"])
def test_a_model_that_is_partly_offloaded(device, tmp_path, offloaded, mode):
    random_model().save_pretrained(tmp_path)
    main_place, spare = ("cpu", "disk") if device == "cpu" else (0, "cpu")
    parts = ["embed_tokens", "layers.0", "layers.1", "norm", "rotary_emb"]
    places = dict.fromkeys([*(f"model.{part}" for part in parts), "lm_head"], main_place)
    model = transformers.AutoModelForCausalLM.from_pretrained(
        tmp_path, device_map=places | {offloaded: spare}, offload_folder=tmp_path / "offloaded"
    )
    options = {"prompts": PROMPTS[1], **MODES[mode]}
    pieces = [piece for piece in run(model, through=stream, **options) if piece.index == 0]
    assert join(pieces).text == run(random_model(), **options)[0].text


def test_a_static_cache(model):
    """On a GPU, transformers then compiles the model, and learns of the end one step late."""
    torch.compiler.reset()
    passes, static = [], {"cache_implementation": "static", "max_new_tokens": ROOM}
    completions = run(model, RECORD, logprobs=1, **static)
    assert_match(texts(completions))
    assert_scores(model, completions)
    assert hasattr(model, "_compiled_call") == (model.device.type == "cuda")

    pieces = list(run(model, RECORD, through=stream, **static))
    assert [join([p for p in pieces if p.index == n]).text for n in (0, 1)] == texts(completions)
    with attach(model, tokenizer()):
        assert generate_texts(model, tokenizer(), grammar=RECORD, **static) == texts(completions)
    processors = [GrammarLogitsProcessor(RECORD, tokenizer()), lambda _, s: passes.append(1) or s]
    for _ in range(2):
        passes.clear()
        found = generate_texts(model, tokenizer(), logits_processor=processors, **static)
        assert found == texts(completions)
    is_late = model.device.type == "cuda" and hasattr(
        transformers.generation.utils, "DeferredStopCheck"
    )
    assert len(passes) == max(len(each.token_ids) for each in completions) + 1 + is_late
    assert_match(texts(run(model, ENDLESS, **static)), ENDLESS_PATTERN)


def test_the_command(device, dtype, tmp_path, capfd):
    model = random_model()
    model.save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    (tmp_path / "schema.json").write_text(json.dumps({"type": "object", **SCHEMA}))
    arguments = [f"--model={tmp_path}", f"--grammar={tmp_path / 'schema.json'}", "--prompt=A"]
    arguments += [f"--device={device}", f"--load-option=dtype={str(dtype).removeprefix('torch.')}"]
    seen = set()
    with torch.nn.modules.module.register_module_forward_hook(
        lambda module, _, output: (
            seen.add((output.device.type, output.dtype))
            if isinstance(module, torch.nn.Linear)
            else None
        )
    ):
        assert main(["generate", *arguments]) == 0
    assert re.fullmatch(OWNER_PATTERN, capfd.readouterr().out)
    assert seen == {(device, dtype)}


@pytest.mark.parametrize("graphs", [False, True], ids=["eager", "graphs"])
def test_continuous_batching(model, graphs):
    """A CPU has no graphs, and runs eagerly both times."""
    prompts = [tokenizer().encode(prompt[:12]) for prompt in PROMPTS] * 3
    sampling = transformers.GenerationConfig(do_sample=True, top_k=5, max_new_tokens=60)
    with attach(model, tokenizer()):
        results = model.generate_batch(
            prompts,
            sampling,
            small_cache(16, use_cuda_graph=graphs),
            grammar=[RECORD, OWNER, ENDLESS] * 2,
        )
    found = tokenizer().batch_decode(
        [each.generated_tokens for each in results.values()], skip_special_tokens=True
    )
    assert [each.error for each in results.values()] == [None] * 6
    assert_match(found[0::3])
    assert_match([json.dumps(json.loads(text)) for text in found[1::3]], OWNER_PATTERN)
    assert_match(found[2::3], ENDLESS_PATTERN)
