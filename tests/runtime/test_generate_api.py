"""`generate` and `stream`, on transformers. tests/engines has the other engines."""

import json
import re
import signal
import subprocess
import sys
import threading
from contextlib import nullcontext

import pytest
import torch
from hosts import tiny_llama
from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    GenerationConfig,
)

from transformers_cfg import Completion, Grammar, GrammarError, generate, stream
from transformers_cfg._cli.models import load_model
from transformers_cfg._runtime.generate import join
from transformers_cfg._runtime.registry import engine_names

pytestmark = pytest.mark.main_mode

ANSWER = Grammar.from_gbnf('root ::= "yes" | "no"')
WORDS = Grammar.from_gbnf('root ::= [a-z]{2,5} (" " [a-z]{2,5}){3} "."')
WORDS_PATTERN = r"[a-z]{2,5}( [a-z]{2,5}){3}\."
ENDLESS = Grammar.from_gbnf('root ::= "[" [a-z ]* "]"')
CHAT = [{"role": "user", "content": "What is the capital of France?"}]


@pytest.fixture(scope="module")
def tiny(smollm):
    """Random weights know no grammar, so only the masks can make their text valid."""
    model = tiny_llama(smollm[1])
    model.config.max_position_embeddings = 64
    return model


@pytest.fixture
def call(tiny, smollm):
    def run(prompt, grammar, function=generate, **options):
        return function(tiny, prompt, grammar, tokenizer=smollm[1], **options)

    return run


def texts(completions):
    return [completion.text for completion in completions]


def test_a_chat_with_the_models_own_tokenizer(smollm):
    model, tokenizer = smollm
    city = Grammar.from_gbnf('root ::= "{\\"city\\": \\"" [A-Z] [a-z]+ "\\"}"')
    [completion] = generate(model, CHAT, city)
    assert isinstance(completion, Completion)
    assert json.loads(completion.text) == {"city": "Paris"}
    assert completion.finish_reason == "stop"
    assert tokenizer.decode(completion.token_ids) == completion.text
    prompt = tokenizer.apply_chat_template(CHAT, add_generation_prompt=True, return_dict=True)
    assert completion.prompt_length == len(prompt["input_ids"])


def test_free_text_is_what_the_model_itself_writes(smollm):
    model, tokenizer = smollm
    inputs = tokenizer("Once upon a", return_tensors="pt")
    expected = model.generate(**inputs, max_new_tokens=5, do_sample=False)[0, 3:].tolist()
    [completion] = generate(model, "Once upon a", None, tokenizer=tokenizer, max_new_tokens=5)
    assert (completion.token_ids, completion.finish_reason) == (expected, "length")


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"do_sample": True, "num_return_sequences": 3},
        {"temperature": 1.5, "top_k": 20, "top_p": 0.9, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 2},
        {"num_beams": 2, "do_sample": True},
        {"repetition_penalty": 1.5},
    ],
    ids=str,
)
def test_each_prompt_gets_its_sequences_under_its_own_grammar(call, options):
    count = options.get("num_return_sequences", 1)
    completions = call(["A", CHAT], [WORDS, ANSWER], seed=1, **options)
    assert [completion.index for completion in completions] == list(range(2 * count))
    assert all(re.fullmatch(WORDS_PATTERN, text) for text in texts(completions[:count]))
    assert set(texts(completions[count:])) <= {"yes", "no"}
    assert {completion.finish_reason for completion in completions} == {"stop"}


def test_more_beams_than_sentences(call):
    letter = Grammar.from_gbnf('root ::= "a" | "b"')
    assert set(texts(call("A", letter, num_beams=4, num_return_sequences=4))) == {"a", "b"}
    options = {"num_beams": 12, "num_return_sequences": 12, "max_new_tokens": 6, "do_sample": True}
    pair = Grammar.from_gbnf('root ::= "a" | "(b)"')
    assert set(texts(call("A", pair, seed=1, **options))) == {"a", "(b)"}


def test_a_batch_gives_what_its_prompts_give_alone(call, smollm):
    prompts = ["A", "A rather longer prompt", smollm[1].encode("Some ids")]
    alone = [call(prompt, WORDS)[0].text for prompt in prompts]
    assert texts(call(prompts, WORDS)) == alone
    assert len(set(alone)) == 3
    assert call([], WORDS) == []


def test_a_seed_repeats_and_leaves_torchs_own_sequence_alone(call):
    state = torch.get_rng_state()
    first, again, other = (call("A", WORDS, do_sample=True, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "options", [{"temperature": 0}, {"temperature": 1e-40}, {"top_k": 1}, {"top_p": 0}], ids=str
)
def test_the_narrowest_sampling_is_greedy(call, options):
    assert call("A", WORDS, do_sample=True, **options) == call("A", WORDS)


def test_the_models_sampling_defaults_do_not_count(call, tiny, monkeypatch):
    greedy, sampled = call("A", WORDS), call("A", WORDS, do_sample=True, seed=1)
    for name, value in {"do_sample": True, "top_k": 2, "temperature": 9.0, "num_beams": 2}.items():
        monkeypatch.setattr(tiny.generation_config, name, value)
    assert call("A", WORDS) == greedy
    assert call("A", WORDS, do_sample=True, seed=1) == sampled


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}], ids=str)
def test_the_budget_closes_the_sentence_and_says_so(call, options):
    [steered] = call("A", ENDLESS, max_new_tokens=4, **options)
    assert re.fullmatch(r"\[[a-z ]*\]", steered.text)
    assert len(steered.token_ids) <= 4
    assert steered.finish_reason == "budget"


def test_without_the_budget_the_text_is_cut_short(call):
    [cut] = call("A", ENDLESS, max_new_tokens=4, budget=False)
    assert re.fullmatch(r"\[[a-z ]*", cut.text)
    assert (len(cut.token_ids), cut.finish_reason) == (4, "length")


@pytest.mark.parametrize("budget", [True, False])
def test_a_sentence_that_just_fits_ends_naturally(call, budget):
    digits = Grammar.from_gbnf("root ::= [0-9]{3}")  # this tokenizer has a token for each digit
    [completion] = call("A", digits, max_new_tokens=3, budget=budget)
    assert (len(completion.text), completion.finish_reason) == (3, "stop")


def test_a_budget_that_no_sentence_fits_is_refused_at_once(call):
    with pytest.raises(GrammarError, match="10"):
        call("A", Grammar.from_gbnf("root ::= [0-9]{10}"), stream, max_new_tokens=3)


@pytest.mark.parametrize("max_new_tokens", [None, 500])
def test_the_context_limits_the_budget(call, max_new_tokens):
    [completion] = call([5] * 60, ENDLESS, max_new_tokens=max_new_tokens)
    assert (len(completion.token_ids), completion.finish_reason) == (4, "budget")
    with pytest.raises(ValueError, match="no room"):
        call([5] * 64, ENDLESS, max_new_tokens=max_new_tokens)


@pytest.mark.parametrize(("original", "context"), [(16, 64), (64, 256), (None, 256)])
def test_a_context_is_stretched_only_once(call, tiny, monkeypatch, original, context):
    rope = {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": original}
    monkeypatch.setattr(tiny.config, "rope_parameters", rope, raising=False)
    [completion] = call([5] * (context - 3), ENDLESS, max_new_tokens=None)
    assert (len(completion.token_ids), completion.finish_reason) == (3, "budget")


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"do_sample": True}], ids=str)
def test_the_pieces_of_a_stream_add_up(call, options):
    emoji = Grammar.from_gbnf("root ::= [🦀-🦐]{3}")  # no token has a whole one
    arguments = (["A", "B"], [emoji, WORDS])
    pieces = list(call(*arguments, stream, seed=1, **options))
    for whole in call(*arguments, seed=1, **options):
        own = [piece for piece in pieces if piece.index == whole.index]
        assert join(own) == whole
        assert not any(piece.finish_reason for piece in own[:-1])
        assert len(own) > 1 or "num_beams" in options
        assert re.fullmatch(f"[🦀-🦐]{{3}}|{WORDS_PATTERN}", whole.text)


@pytest.mark.parametrize("forced_text", [True, False])
def test_a_seeded_stream_and_its_reader_keep_their_own_random_numbers(call, forced_text):
    options = {"temperature": 5.0, "seed": 1, "forced_text": forced_text}
    torch.manual_seed(7)
    pieces, drawn = [], []
    for piece in call("A", WORDS, stream, **options):
        pieces.append(piece)
        drawn.append(torch.rand(1))
    abandoned = call("A", WORDS, stream, **options)
    next(abandoned)
    drawn.append(torch.rand(1))
    abandoned.close()
    drawn.append(torch.rand(1))
    assert [join(pieces)] == call("A", WORDS, **options)
    torch.manual_seed(7)
    assert drawn == [torch.rand(1) for _ in drawn]


def test_a_stream_runs_under_the_callers_autocast(call, tiny):
    types = []
    with tiny.lm_head.register_forward_hook(lambda _, __, logits: types.append(logits.dtype)):
        made_outside = call("A", None, stream, max_new_tokens=1)
        with torch.autocast("cpu", torch.bfloat16):
            list(made_outside)
            read_outside = call("A", None, stream, max_new_tokens=1)
        list(read_outside)
        list(call("A", None, stream, max_new_tokens=1))
    assert types == [torch.bfloat16, torch.bfloat16, torch.float32]


def test_a_stream_runs_on_the_callers_current_device(call, monkeypatch):
    """The CPU's module stands in for that of an accelerator, which has a device for each thread."""
    entered = []
    monkeypatch.setattr(torch.cpu, "current_device", lambda: threading.current_thread())
    monkeypatch.setattr(
        torch.cpu,
        "device",
        lambda device: nullcontext(entered.append((device, threading.current_thread()))),
        raising=False,
    )
    list(call("A", ANSWER, stream))
    assert entered
    assert all(device is threading.current_thread() is not thread for device, thread in entered)


def test_closing_a_stream_stops_the_model(call, tiny):
    passes = []
    threads = threading.active_count()
    with tiny.register_forward_hook(lambda *_: passes.append(1)):
        pieces = call("A", None, stream, max_new_tokens=50)
        assert not passes
        next(pieces)
        pieces.close()
    assert len(passes) == 1
    assert threading.active_count() == threads


def test_ctrl_c_stops_a_beam_search_in_a_stream(call, tiny):
    passes = []

    def interrupt(*_):
        passes.append(1)
        if len(passes) == 2:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with tiny.register_forward_hook(interrupt), pytest.raises(KeyboardInterrupt):
            next(call("A", ENDLESS, stream, num_beams=2, max_new_tokens=50))
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(passes) == 2


def test_the_tokenizer_is_loaded_from_where_the_model_is(tiny, smollm, tmp_path):
    for part in (tiny, smollm[1]):
        part.save_pretrained(tmp_path / "inner")
    model, tokenizer = load_model(str(tmp_path), "cpu", subfolder="inner")
    assert texts(generate(model, "A", ANSWER, tokenizer=tokenizer)) in (["yes"], ["no"])


def test_an_error_in_a_stream_reaches_its_reader(call):
    with pytest.raises(ValueError, match="no_such_option"):
        list(call("A", WORDS, stream, no_such_option=1))


def test_stop_strings_across_tokens(call):
    digits = Grammar.from_gbnf('root ::= "1213" "1214"?')
    assert [(c.text, c.finish_reason) for c in call("A", digits, stop=["13", "9"])] == [
        ("12", "length")
    ]
    longer = Grammar.from_gbnf('root ::= "1213"')
    assert texts(call("A", longer, stop="134")) == ["1213"]
    [free] = call("A", None, max_new_tokens=8)
    stop = free.text[7:12]
    [stopped] = call("A", None, stop=stop)
    assert (stopped.text, stopped.finish_reason) == (free.text.partition(stop)[0], "stop")


@pytest.mark.parametrize(
    ("pattern", "wanted", "stop", "expected"),
    [
        ("a+;?", "aa;", ";", ("aa", "stop")),
        ("a+;", "aa;", ";", ("aa", "length")),
        ("inter(national)?", "international", "national", ("inter", "stop")),  # inside a token
        ("inter(national)?", "international", "tional", ("interna", "length")),
    ],
)
def test_a_stop_string_after_a_token_reference(call, smollm, pattern, wanted, stop, expected):
    script = smollm[1].encode(f"<|im_start|>{wanted}<|im_end|>")

    def follow_script(ids, scores):
        return scores.index_fill(1, torch.tensor(script[ids.shape[1] - 1]), 1e4)

    grammar = Grammar.token("<|im_start|>") + Grammar.from_regex(pattern)
    [completion] = call([5], grammar, stop=stop, logits_processor=[follow_script])
    assert (completion.text, completion.finish_reason) == (
        f"<|im_start|>{expected[0]}",
        expected[1],
    )


def test_a_special_token_that_the_grammar_names_is_in_the_text(call):
    assert texts(call("A", Grammar.from_gbnf('root ::= "a" <|im_start|> "b"'))) == [
        "a<|im_start|>b"
    ]


def test_a_users_own_constraint(call, smollm):
    class Countdown:
        def __init__(self):
            self.left = 3

        def allowed_tokens(self):
            return smollm[1].encode(str(self.left)) if self.left else [smollm[1].eos_token_id]

        def advance(self, token_id):
            self.left -= 1

    assert texts(call(["A", "B"], Countdown, num_beams=2)) == ["321", "321"]


def test_drafts_of_several_tokens(call):
    grammar = Grammar.from_gbnf('root ::= "1 2 3 " [a-z]{3}')
    assert call("1 2 3 1 2", grammar, prompt_lookup_num_tokens=4) == call("1 2 3 1 2", grammar)


def test_an_engine_that_drops_the_constraint_is_caught(call, monkeypatch):
    monkeypatch.setattr(
        "transformers_cfg.adapters.transformers._processors.mask_logits",
        lambda scores, _: (scores, []),
    )
    with pytest.raises(RuntimeError, match="the grammar does not allow"):
        call("A", ANSWER, forced_text=False)


def test_an_encoder_decoder():
    name = "google/flan-t5-small"
    model, tokenizer = load_model(name, "cpu")
    prompts = ["How many days are in a year?", "Is the sky blue? Answer yes or no."]
    grammars = [Grammar.from_gbnf("root ::= [0-9]+"), ANSWER]
    days, blue = generate(model, prompts, grammars, tokenizer=tokenizer, max_new_tokens=8)
    assert days.text == "365"
    assert blue.text in ("yes", "no")


def test_a_forced_first_token_is_not_part_of_the_text():
    name = "facebook/bart-large-cnn"
    sizes = {"d_model": 16, "encoder_layers": 1, "decoder_layers": 1}
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.from_pretrained(name, **sizes)).eval()
    model.generation_config = GenerationConfig.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name)
    with pytest.warns(UserWarning, match="min_length"):
        [completion] = generate(model, "A", ANSWER, tokenizer=tokenizer, num_beams=2)
    assert completion.text in ("yes", "no")


@pytest.mark.parametrize(
    ("prompt", "grammar", "options", "message"),
    [
        (None, ANSWER, {}, "expected a prompt"),
        ([{"content": "A"}], ANSWER, {}, "expected a prompt"),
        ([10**6], ANSWER, {}, "token ids must be"),
        ("\ud800", ANSWER, {}, "not Unicode"),
        ("A", 'root ::= "a"', {}, "Grammar.from_gbnf"),
        ("A", 7, {}, "from_json_schema"),
        ("A", [ANSWER, ANSWER], {}, "2 grammars for 1 prompts"),
        ("A", ANSWER, {"max_new_tokens": 0}, "max_new_tokens must be"),
        ("A", ANSWER, {"temperature": float("nan")}, "temperature must be"),
        ("A", ANSWER, {"top_p": 1.5}, "top_p must be"),
        ("A", ANSWER, {"top_k": 0.5}, "top_k must be"),
        ("A", ANSWER, {"stop": [""]}, "stop must be"),
        ("A", ANSWER, {"num_return_sequences": 2}, "do_sample=True"),
        ("A", ANSWER, {"num_return_sequences": 3, "num_beams": 2}, "raise num_beams"),
        ("A", ANSWER, {"cache_implementation": "paged"}, "paged"),
        ("A", ANSWER, {"max_length": 9}, "use max_new_tokens"),
        ("A", None, {"generation_config": GenerationConfig(grammar=ANSWER)}, "argument grammar"),
        ("A", ANSWER, {"output_scores": True}, "cannot take output_scores.*attach"),
        ("A", ANSWER, {"output_hidden_states": True}, "cannot take output_hidden_states"),
        ("A", ANSWER, {"return_dict_in_generate": True}, "cannot take return_dict_in_generate"),
        ("A", ANSWER, {"forced_eos_token_id": 0}, "cannot take forced_eos_token_id"),
    ],
)
def test_bad_arguments(call, prompt, grammar, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(prompt, grammar, **options)


def test_an_option_that_asks_for_nothing_is_taken(call):
    assert call("A", WORDS, output_scores=False, streamer=None) == call("A", WORDS)


def test_settings_of_a_generation_config_that_are_not_read_are_named(call):
    config = GenerationConfig(do_sample=True, repetition_penalty=1.5)
    with pytest.warns(UserWarning, match="does not read do_sample from generation_config"):
        call("A", WORDS, generation_config=config)


@pytest.mark.parametrize("module", ["mamba_finetune", "mamba", "vllm_export", "llama_cpp_tools"])
def test_a_subclass_in_a_module_that_is_named_like_another_engine(tiny, smollm, module):
    model = type("Mine", (type(tiny),), {"__module__": module})(tiny.config)
    assert generate(model, "A", ANSWER, tokenizer=smollm[1])[0].text in ("yes", "no")


def test_what_is_missing_is_named(tiny):
    with pytest.raises(TypeError, match=r"a loaded model.*transformers"):
        generate("gpt2", "A", ANSWER)
    with pytest.raises(ValueError, match="tokenizer="):
        generate(tiny, "A", ANSWER)
    with pytest.raises(ValueError, match="no chat template"):
        generate(
            tiny, CHAT, ANSWER, tokenizer=AutoTokenizer.from_pretrained("distilbert/distilgpt2")
        )


def test_importing_it_imports_no_engine():
    program = (
        "import sys; from transformers_cfg import generate, stream, Completion;"
        "from transformers_cfg._runtime.registry import engine_names;"
        "engine_names(); assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
    assert "transformers" in engine_names()
