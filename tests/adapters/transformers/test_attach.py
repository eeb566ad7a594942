"""`attach`: `grammar=` and `prefix_allowed_tokens_cls=` on one model's own `generate`."""

import copy
import inspect

import pytest
import torch
import transformers
from hosts import (
    END,
    PIECES,
    PROMPTS,
    RECORD,
    ROOM,
    SMALL,
    A,
    B,
    Z,
    always_prefers,
    assert_match,
    decode,
    distilgpt2,
    finished_text,
    flan_t5,
    generate_ids,
    generate_texts,
    llama_tokenizer,
    load_tokenizer,
    spell,
    tiny_bart,
    tiny_gpt2,
    whisper,
)

from transformers_cfg import (
    Grammar,
    GrammarError,
    GrammarLogitsProcessor,
    Matcher,
    Vocabulary,
    attach,
)

pytestmark = [pytest.mark.main_mode, pytest.mark.filterwarnings("ignore:Unfeasible length")]

ONLY_B = Grammar.from_gbnf('root ::= "b"')
PROMPT = torch.tensor([[Z]])


@pytest.fixture
def model():
    model = always_prefers(A)
    attach(model, SMALL)
    return model


@pytest.fixture
def gpt2():
    with attach(*distilgpt2()):
        yield distilgpt2()


def new_tokens(model, prompt=PROMPT, **options):
    return model.generate(prompt, max_new_tokens=3, **options)[0, prompt.shape[1] :].tolist()


@pytest.mark.parametrize(
    "mode",
    [
        {},
        {"do_sample": True, "num_return_sequences": 2},
        {"num_beams": 3, "num_return_sequences": 3},
        {"prompts": ["[ab,1] [ab,2] [ab,"], "prompt_lookup_num_tokens": 3},
    ],
    ids=["greedy", "sampling", "beams", "prompt lookup"],
)
def test_generate_takes_a_grammar(gpt2, mode):
    assert_match(generate_texts(*gpt2, grammar=RECORD, **mode))


def test_an_assistant_that_is_attached_too(gpt2):
    assistant = tiny_gpt2()
    attach(assistant, gpt2[1])
    drafted = generate_texts(*gpt2, PROMPTS[:1], grammar=RECORD, assistant_model=assistant)
    assert drafted == generate_texts(*gpt2, PROMPTS[:1], grammar=RECORD)


def test_a_grammar_for_each_prompt(gpt2):
    digits = Grammar.from_gbnf("root ::= [0-9]{2}")
    texts = generate_texts(*gpt2, grammar=[RECORD, digits], num_beams=2, num_return_sequences=2)
    assert_match(texts[:2])
    assert_match(texts[2:], "[0-9]{2}")
    with pytest.raises(ValueError, match="2 grammars, but 1 prompts"):
        generate_ids(*gpt2, PROMPTS[:1], grammar=[RECORD, digits], num_beams=2)


@pytest.mark.parametrize("mode", [{"do_sample": True}, {"length_penalty": -1.0}])
def test_spare_beams_are_repeats(model, mode):
    torch.manual_seed(0)
    output = model.generate(
        PROMPT.repeat(2, 1),
        grammar=[Grammar.from_gbnf('root ::= "a" | "(b)"'), ONLY_B],
        **{"num_beams": 12, "num_return_sequences": 12, **mode},
        max_new_tokens=6,
        return_dict_in_generate=True,
    )
    texts = [spell(row) for row in output.sequences[:, 1:].tolist()]
    assert (set(texts[:12]), set(texts[12:])) == ({"a", "(b)"}, {"b"})


def test_generate_takes_a_class(model):
    class OneB:
        done = False

        def allowed_tokens(self):
            return [] if self.done is None else [END] if self.done else [B]

        def advance(self, token_id):
            self.done = None if token_id == END else True

    assert new_tokens(model, prefix_allowed_tokens_cls=OneB, num_beams=2) == [B, END]


@pytest.mark.parametrize("batch_size", [1, 2])
def test_a_pipeline_takes_both(gpt2, batch_size):
    model, tokenizer = gpt2
    pipe = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    start = Matcher(RECORD, Vocabulary.from_tokenizer(tokenizer))
    options = {"batch_size": batch_size, "max_new_tokens": ROOM, "return_full_text": False}
    for constraint in [{"grammar": RECORD}, {"prefix_allowed_tokens_cls": start.fork}]:
        # A bare processor would take the second prompt for the first one's output.
        results = pipe(["List\n", "List\n["], **constraint, **options)
        assert_match([result["generated_text"] for [result] in results])


def test_a_prompt_that_is_the_last_output(model):
    first = model.generate(PROMPT, grammar=ONLY_B, max_new_tokens=3)
    assert new_tokens(model, first, grammar=ONLY_B) == [B, END]


def test_inputs_embeds(model):
    embeds = model.get_input_embeddings()(PROMPT)
    output = model.generate(inputs_embeds=embeds, grammar=ONLY_B, max_new_tokens=3)
    assert output.tolist() == [[B, END]]


@pytest.mark.parametrize("where", ["model", "argument", "generation_config", "nowhere"])
def test_the_end_tokens_are_those_that_stop_the_call(model, where):
    options, expected = {}, [B, A]
    if where == "model":
        model.generation_config.eos_token_id = [END, A]
    elif where == "argument":
        options["eos_token_id"] = A
    elif where == "generation_config":
        options[where] = transformers.GenerationConfig(eos_token_id=A)
    else:
        model.generation_config.eos_token_id, expected = None, [B, END]
    assert new_tokens(model, grammar=ONLY_B, **options) == expected


def test_the_users_processors_run_first_and_their_list_is_kept(model):
    processors = [lambda ids, scores: torch.zeros_like(scores)]
    assert new_tokens(model, grammar=ONLY_B, logits_processor=processors) == [B, END]
    assert len(processors) == 1
    output = model.generate(PROMPT, None, processors, grammar=ONLY_B, max_new_tokens=3)
    assert spell(output[0, 1:].tolist()) == "b"


@pytest.mark.filterwarnings("ignore:.*overruled")
@pytest.mark.parametrize("load", [flan_t5, tiny_bart])
def test_encoder_decoders(load):
    model, tokenizer = load()
    with attach(model, tokenizer):
        rows = generate_ids(model, tokenizer, grammar=RECORD, num_beams=2, max_new_tokens=ROOM + 2)
    assert_match([finished_text(tokenizer, row) for row in rows])


@pytest.mark.filterwarnings("ignore:.*overruled")
def test_whisper():
    model, tokenizer = whisper()
    with attach(model, tokenizer):
        output = model.generate(torch.zeros(1, 80, 3000), grammar=RECORD, language="en")
    assert_match([decode(tokenizer, output[0])])


def test_a_missing_character_is_named_before_the_model_runs():
    model = tiny_gpt2(len(PIECES), END)
    attach(model, SMALL)
    model.forward = None
    with pytest.raises(GrammarError, match="no token for 'q'"):
        model.generate(PROMPT, grammar=Grammar.from_gbnf('root ::= "q"'))


@pytest.mark.parametrize(
    "constraint",
    [
        {"grammar": ONLY_B},
        {"prefix_allowed_tokens_cls": Matcher(ONLY_B, SMALL).fork},
        {"logits_processor": [GrammarLogitsProcessor(ONLY_B, SMALL)]},
    ],
    ids=lambda constraint: next(iter(constraint)),
)
def test_paths_that_would_ignore_the_constraint_raise(model, constraint):
    with pytest.raises(ValueError, match=r'"paged" would ignore the constraint'):
        model.generate(PROMPT, cache_implementation="paged", **constraint)
    if "grammar" not in constraint:
        with pytest.raises(ValueError, match="generate_batch would ignore the constraint"):
            model.generate_batch([[Z]], **constraint)


@pytest.mark.parametrize(
    "constraint",
    [{"grammar": ONLY_B}, {"prefix_allowed_tokens_cls": Matcher(ONLY_B, SMALL).fork}],
    ids=lambda constraint: next(iter(constraint)),
)
def test_a_generation_config_can_hold_the_constraint(model, constraint):
    """That is how TRL passes its `generation_kwargs`."""
    config = transformers.GenerationConfig(max_new_tokens=3, **constraint)
    assert model.generate(PROMPT, generation_config=config)[0, 1:].tolist() == [B, END]
    assert model.generate(PROMPT, config)[0, 1:].tolist() == [B, END]
    if "grammar" not in constraint:
        with pytest.raises(ValueError, match="generate_batch would ignore the constraint"):
            model.generate_batch([[Z]], config)
    model.generation_config = config
    assert new_tokens(model) == [B, END]
    assert new_tokens(model, **dict.fromkeys(constraint)) == [A, A, A]


@pytest.mark.parametrize("way", ["attach", "processor"])
@pytest.mark.parametrize("text", ["Yes", " Yes"])
def test_a_pipeline_returns_the_grammars_text_with_sentencepiece(way, text):
    tokenizer, grammar = llama_tokenizer(), Grammar.from_choices([text])
    model = always_prefers(tokenizer.convert_tokens_to_ids("▁Yes"), len(tokenizer), 2)
    pipe = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    attach(model, tokenizer)
    processor = GrammarLogitsProcessor(grammar, tokenizer)
    options = {"grammar": grammar} if way == "attach" else {"logits_processor": [processor]}
    [result] = pipe("Is it?", return_full_text=False, max_new_tokens=9, **options)
    assert result["generated_text"] == text
    output = model.generate(torch.tensor([[9]]), max_new_tokens=9, **options)
    assert decode(tokenizer, output[0, 1:]) == text


@pytest.mark.parametrize("prompts", ["A", ["A"]], ids=str)
def test_a_pipeline_keeps_the_spaces_before_punctuation(prompts):
    tokenizer = load_tokenizer("google/flan-t5-small", clean_up_tokenization_spaces=True)
    model = always_prefers(A, len(tokenizer), tokenizer.eos_token_id)
    pipe = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    attach(model, tokenizer)
    results = pipe(prompts, return_full_text=False, grammar=Grammar.from_choices(["so , then ."]))
    assert results in ([{"generated_text": "so , then ."}], [[{"generated_text": "so , then ."}]])


def test_a_custom_loop_that_runs_no_processors_raises(model):
    with pytest.raises(RuntimeError, match="was not constrained"):
        new_tokens(model, grammar=ONLY_B, custom_generate=lambda model, ids, **_: ids)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"grammar": 'root ::= "b"'}, TypeError, "Grammar.from_gbnf"),
        ({"prefix_allowed_tokens_cls": Matcher(ONLY_B, SMALL)}, TypeError, "must be a class"),
        ({"grammar": ONLY_B, "prefix_allowed_tokens_cls": object}, ValueError, "not both"),
        ({"grammar": ONLY_B, "assistant_tokenizer": object()}, ValueError, "another tokenizer"),
    ],
)
def test_mistaken_arguments(model, options, error, message):
    with pytest.raises(error, match=message):
        model.generate(PROMPT, **options)


def test_mistaken_models_and_tokenizers():
    with pytest.raises(TypeError, match=r"attach\(pipe.model"):
        attach(object(), SMALL)
    with pytest.raises(TypeError, match=r"AutoTokenizer\.from_pretrained"):
        attach(always_prefers(A), "gpt2")


def test_nothing_else_changes(model):
    assert new_tokens(model) == new_tokens(model, grammar=None) == [A, A, A]
    other = always_prefers(A)
    assert inspect.signature(model.generate) == inspect.signature(other.generate)
    with pytest.raises(ValueError, match="grammar"):
        new_tokens(other, grammar=ONLY_B)


def test_detaching_restores_the_model_even_after_attaching_twice():
    model = always_prefers(A)
    before = dict(vars(model))
    attach(model, SMALL)
    attach(model, SMALL).detach()
    assert vars(model) == before


def test_a_generate_that_was_replaced_before_is_used_and_restored():
    model, calls = always_prefers(A), []
    original = model.generate
    model.generate = own = lambda *args, **kwargs: calls.append(1) or original(*args, **kwargs)
    with attach(model, SMALL):
        assert new_tokens(model, grammar=ONLY_B) == [B, END]
    assert (calls, model.generate) == ([1], own)


def test_a_generate_with_variadic_arguments_gets_each_once():
    model = always_prefers(A)
    original = model.generate
    model.generate = lambda ids, count, *rest, **kw: original(ids, max_new_tokens=count, **kw)
    with attach(model, SMALL, budget=False):
        assert model.generate(PROMPT, 3, "more", grammar=ONLY_B).tolist() == [[Z, B, END]]


def test_a_deep_copy_generates_with_its_own_weights(model):
    twin = copy.deepcopy(model)
    twin.lm_head.bias.data[B] = 40
    either = Grammar.from_gbnf("root ::= [ab]")
    assert new_tokens(twin, grammar=either) == [B, END]
    assert new_tokens(model, grammar=either) == [A, END]


def test_a_compiled_model():
    model = torch.compile(always_prefers(A), backend="eager")
    with attach(model, SMALL):
        assert new_tokens(model, grammar=ONLY_B) == [B, END]
    with pytest.raises(ValueError, match="grammar"):
        new_tokens(model, grammar=ONLY_B)
