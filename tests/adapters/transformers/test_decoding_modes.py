"""`GrammarLogitsProcessor` in each mode of `generate`. Regular expressions judge the output."""

import warnings

import pytest
import torch
import transformers
from hosts import (
    PROMPTS,
    RECORD,
    ROOM,
    assert_match,
    decode,
    distilgpt2,
    finished_text,
    flan_t5,
    generate_ids,
    generate_texts,
    tiny_bart,
    tiny_gpt2,
    whisper,
)

from transformers_cfg import Grammar, GrammarError, GrammarLogitsProcessor

pytestmark = pytest.mark.main_mode

YES_NO = Grammar.from_gbnf('root ::= "yes" | "no"')
DIGITS = Grammar.from_gbnf("root ::= [0-9]{2,4}")
BEAMS = {"num_beams": 3, "num_return_sequences": 3}

MODES = {
    "greedy": {},
    "sampling": {"do_sample": True, "temperature": 2.0, "num_return_sequences": 3},
    "beam search": BEAMS,
    "beam sampling": {**BEAMS, "do_sample": True},
    "top-k and top-p": {"do_sample": True, "top_k": 3, "top_p": 0.5, "min_p": 0.1},
    "penalties": {**BEAMS, "repetition_penalty": 2.0, "length_penalty": 2.0},
}


def constrained(grammar, tokenizer, **options):
    return {"logits_processor": [GrammarLogitsProcessor(grammar, tokenizer, **options)]}


@pytest.mark.parametrize("mode", MODES)
def test_every_returned_row_of_a_padded_batch_is_valid(mode):
    model, tokenizer = distilgpt2()
    texts = generate_texts(model, tokenizer, **constrained(RECORD, tokenizer), **MODES[mode])
    assert len(texts) == len(PROMPTS) * MODES[mode].get("num_return_sequences", 1)
    assert_match(texts)


@pytest.mark.parametrize("mode", ["greedy", "beam search"])
def test_a_row_of_a_batch_is_what_it_would_be_alone(mode):
    model, tokenizer = distilgpt2()
    options = {**constrained(RECORD, tokenizer), **MODES[mode]}
    alone = [text for p in PROMPTS for text in generate_texts(model, tokenizer, [p], **options)]
    assert generate_texts(model, tokenizer, **options) == alone


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("pattern", ["a", "a|b", "yes|no"])
def test_more_beams_than_sentences(pattern, do_sample):
    _, tokenizer = distilgpt2()
    grammar = Grammar.from_gbnf("root ::= " + " | ".join(map(repr, pattern.split("|"))))
    options = {"num_beams": 8, "num_return_sequences": 8, "do_sample": do_sample}
    texts = generate_texts(tiny_gpt2(), tokenizer, **constrained(grammar, tokenizer), **options)
    assert_match(texts, pattern)


@pytest.mark.parametrize("mode", ["sampling", "beam search"])
def test_a_pad_token_that_is_ordinary_text(mode):
    model, tokenizer = distilgpt2()
    options = {"pad_token_id": tokenizer.convert_tokens_to_ids("a"), **MODES[mode]}
    assert_match(generate_texts(model, tokenizer, **constrained(RECORD, tokenizer), **options))


def test_a_row_that_stop_strings_end_leaves_the_others_alone():
    model, tokenizer = distilgpt2()
    grammars = [Grammar.from_gbnf('root ::= "a;" [a-z]{9}'), Grammar.from_gbnf('root ::= "!"{40}')]
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    output = model.generate(
        **inputs,
        **constrained(grammars, tokenizer),
        stop_strings=[";"],
        tokenizer=tokenizer,
        max_new_tokens=41,
    )
    rows = output[:, inputs.input_ids.shape[1] :].tolist()
    assert [finished_text(tokenizer, row) for row in rows] == ["a;", "!" * 40]


def test_several_end_tokens():
    _, tokenizer = distilgpt2()
    ends = [tokenizer.eos_token_id, tokenizer.convert_tokens_to_ids("Ċ")]
    rows = generate_ids(
        tiny_gpt2(),
        tokenizer,
        **constrained(YES_NO, tokenizer, eos_token_ids=ends),
        eos_token_id=ends,
        do_sample=True,
        num_return_sequences=8,
    )
    assert_match([finished_text(tokenizer, row, ends) for row in rows], "yes|no")
    assert {next(token for token in row if token in ends) for row in rows} == set(ends)


@pytest.mark.parametrize("num_beams", [1, 3])
def test_inputs_embeds(num_beams):
    model, tokenizer = distilgpt2()
    inputs = tokenizer(PROMPTS, return_tensors="pt", padding=True)
    output = model.generate(
        inputs_embeds=model.get_input_embeddings()(inputs.input_ids),
        attention_mask=inputs.attention_mask,
        **constrained(RECORD, tokenizer),
        num_beams=num_beams,
        max_new_tokens=ROOM,
    )
    assert_match([finished_text(tokenizer, row) for row in output.tolist()])


def test_a_streamer():
    model, tokenizer = distilgpt2()
    streamer = transformers.TextIteratorStreamer(tokenizer, True, 1, skip_special_tokens=True)
    generate_ids(model, tokenizer, PROMPTS[:1], **constrained(RECORD, tokenizer), streamer=streamer)
    assert_match(["".join(streamer)])


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_a_model_in_half_precision(dtype):
    _, tokenizer = distilgpt2()
    model = tiny_gpt2().to(dtype)
    assert_match(generate_texts(model, tokenizer, **constrained(RECORD, tokenizer), **BEAMS))


def test_raw_logits_stay_raw():
    _, tokenizer = distilgpt2()
    output = tiny_gpt2().generate(
        torch.tensor([[5]]),
        **constrained(RECORD, tokenizer),
        max_new_tokens=2,
        return_dict_in_generate=True,
        output_logits=True,
        output_scores=True,
    )
    assert output.logits[0].isfinite().all()
    assert output.scores[0].isneginf().any()


@pytest.mark.parametrize("mode", ["greedy", "sampling", "beam search"])
def test_a_grammar_for_each_prompt(mode):
    model, tokenizer = distilgpt2()
    prompts = ["The answer is"] * 3
    options = {**MODES[mode], "max_new_tokens": 6}
    each = constrained([YES_NO, None, DIGITS], tokenizer)
    rows = generate_ids(model, tokenizer, prompts, **each, **options)
    n = len(rows) // 3
    assert_match([finished_text(tokenizer, row) for row in rows[:n]], "yes|no")
    assert_match([finished_text(tokenizer, row) for row in rows[2 * n :]], "[0-9]{2,4}")
    assert rows[n : 2 * n] == generate_ids(model, tokenizer, prompts, **options)[n : 2 * n]


LONG = Grammar.from_gbnf('root ::= ("one two " [a-z]{1,5} ", "){4} "end"')
LONG_PATTERN = "(one two [a-z]{1,5}, ){4}end"


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize("drafts", ["assistant", "prompt lookup"])
def test_drafts_are_rewound(drafts, do_sample):
    model, tokenizer = distilgpt2()
    prompts = ["one two three, one two four, one two, one two five, "]
    options = {**constrained(LONG, tokenizer), "do_sample": do_sample, "max_new_tokens": 70}
    if drafts == "assistant":
        assistant = tiny_gpt2()
        assistant.generation_config.assistant_confidence_threshold = 0
        assistant.generation_config.num_assistant_tokens = 4
        drafting = {"assistant_model": assistant}
    else:
        drafting = {"prompt_lookup_num_tokens": 4}
    texts = generate_texts(model, tokenizer, prompts, **options, **drafting)
    assert_match(texts, LONG_PATTERN)
    if not do_sample:
        assert texts == generate_texts(model, tokenizer, prompts, **options)


@pytest.mark.parametrize("do_sample", [False, True])
def test_an_assistant_with_another_tokenizer_works_or_is_refused(smollm, do_sample):
    model, tokenizer = smollm
    inputs = tokenizer("A list:", return_tensors="pt")
    try:
        output = model.generate(
            **inputs,
            **constrained(RECORD, tokenizer),
            assistant_model=tiny_gpt2(),
            assistant_tokenizer=distilgpt2()[1],
            tokenizer=tokenizer,
            do_sample=do_sample,
            max_new_tokens=ROOM,
        )
    except ValueError as error:
        assert "assistant model with another tokenizer is not supported" in str(error)
    else:
        assert_match([finished_text(tokenizer, output[0, inputs.input_ids.shape[1] :].tolist())])


def test_one_processor_for_call_after_call():
    _, tokenizer = distilgpt2()
    model, options = tiny_gpt2(), constrained(RECORD, tokenizer)
    calls = [(["A"], {}), (["A"], {}), (["B"], BEAMS), (PROMPTS, {}), (["A b c d"], {})]
    for prompts, mode in [*calls, (["A"], BEAMS), (["A b"], {})]:
        generate_ids(model, tokenizer, prompts, **options, max_new_tokens=2)  # left unfinished
        assert_match(generate_texts(model, tokenizer, prompts, **options, **mode))


def test_one_processor_for_the_turns_of_a_chat(smollm):
    model, tokenizer = smollm
    options, chat = constrained(YES_NO, tokenizer), []
    for question in ["Is ice cold?", "Is fire cold?", "Sure?"]:
        chat.append({"role": "user", "content": question})
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, tokenize=False)
        [answer] = generate_texts(model, tokenizer, [prompt], **options)
        assert answer in ("yes", "no")
        chat.append({"role": "assistant", "content": answer})


@pytest.mark.parametrize("batch_size", [1, 2])
def test_one_processor_for_a_pipeline_over_a_list(batch_size):
    model, tokenizer = distilgpt2()
    pipe = transformers.pipeline("text-generation", model=model, tokenizer=tokenizer)
    results = pipe(
        [*PROMPTS, "A list: of", "A list:", "A list:"],
        **constrained(RECORD, tokenizer),
        batch_size=batch_size,
        max_new_tokens=ROOM,
        return_full_text=False,
    )
    assert_match([result["generated_text"] for [result] in results])


@pytest.mark.parametrize("hint", ["reset", "prompt_length"])
def test_a_prompt_that_is_the_last_output(hint):
    _, tokenizer = distilgpt2()
    model, processor = tiny_gpt2(), GrammarLogitsProcessor(RECORD, tokenizer)
    first = model.generate(torch.tensor([[5]]), logits_processor=[processor], max_new_tokens=ROOM)
    if hint == "reset":
        processor.reset()
    else:
        processor = GrammarLogitsProcessor(RECORD, tokenizer, prompt_length=first.shape[1])
    second = model.generate(first, logits_processor=[processor], max_new_tokens=ROOM)
    assert_match([finished_text(tokenizer, second[0, first.shape[1] :].tolist())])


@pytest.mark.parametrize("mode", ["greedy", "beam search"])
def test_flan_t5(mode):
    model, tokenizer = flan_t5()
    options = {**constrained(RECORD, tokenizer), **MODES[mode], "max_new_tokens": ROOM + 1}
    for _ in range(2):
        assert_match(generate_texts(model, tokenizer, **options))


def test_flan_t5_may_open_with_a_word_marker():
    model, tokenizer = flan_t5()
    options = constrained(Grammar.from_gbnf("root ::= [0-9]+"), tokenizer)
    question = ["How many days are in a year?"]
    assert generate_texts(model, tokenizer, question, **options) == ["365"]


def test_a_character_that_t5_lacks_is_named_before_generating():
    with pytest.raises(GrammarError, match=r"no token for '\{'"):
        GrammarLogitsProcessor(Grammar.from_gbnf('root ::= "{}"'), flan_t5()[1])


@pytest.mark.parametrize("mode", [{"num_beams": 1}, {"num_return_sequences": 4}])
def test_bart_with_its_forced_bos_and_minimum_length(mode):
    model, tokenizer = tiny_bart()
    options = {**constrained(RECORD, tokenizer), **mode, "max_new_tokens": None}
    with pytest.warns(UserWarning, match="overruled"):
        rows = [row for _ in range(2) for row in generate_ids(model, tokenizer, **options)]
    assert {row[0] for row in rows} == {tokenizer.bos_token_id}
    assert_match([finished_text(tokenizer, row) for row in rows])


@pytest.mark.parametrize("num_beams", [1, 2])
def test_whisper_with_its_suppressed_tokens(num_beams):
    model, tokenizer = whisper()
    grammar = Grammar.from_gbnf(r'root ::= "{\"heard\":\"" [a-z]{1,4} "\"}"')
    torch.manual_seed(0)
    with pytest.warns(UserWarning, match="overruled"):
        output = model.generate(
            torch.randn(1, 80, 3000),
            **constrained(grammar, tokenizer),
            language="en",
            num_beams=num_beams,
        )
    assert_match([decode(tokenizer, output[0])], r'\{"heard":"[a-z]{1,4}"\}')


@pytest.mark.parametrize("mode", ["greedy", "beam search"])
@pytest.mark.parametrize("family", ["Mamba", "Mamba2", "FalconMamba"])
def test_mamba(family, mode):
    pytest.importorskip("transformers", minversion="5")  # 4 wants its own release of `kernels`
    _, tokenizer = distilgpt2()
    sizes = {"hidden_size": 8, "state_size": 4, "num_hidden_layers": 1, "vocab_size": 50280}
    if family == "Mamba2":
        sizes |= {"num_heads": 2, "head_dim": 8, "n_groups": 1, "chunk_size": 8}
    config = getattr(transformers, f"{family}Config")(
        **sizes, eos_token_id=50256, pad_token_id=50256
    )
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    assert_match(generate_texts(model, tokenizer, **constrained(RECORD, tokenizer), **MODES[mode]))


BANS = {
    "min_new_tokens": {"min_new_tokens": 15},
    "no_repeat_ngram_size": {"no_repeat_ngram_size": 1},
    "suppress_tokens": {"suppress_tokens": [58]},  # the token "["
}


@pytest.mark.parametrize("mode", ["greedy", "sampling", "beam search"])
@pytest.mark.parametrize("ban", BANS)
def test_the_grammar_wins_over_bans_with_one_warning(ban, mode):
    _, tokenizer = distilgpt2()
    options = constrained(Grammar.from_gbnf('root ::= "[q[q[q"'), tokenizer)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        texts = generate_texts(tiny_gpt2(), tokenizer, **options, **BANS[ban], **MODES[mode])
    assert set(texts) == {"[q[q[q"}
    assert sum("overruled" in str(warning.message) for warning in caught) == 1


@pytest.mark.parametrize("mode", ["sampling", "beam search"])
def test_bans_that_remove_invalid_values_has_made_finite(mode):
    _, tokenizer = distilgpt2()
    options = {**constrained(YES_NO, tokenizer), **MODES[mode], "remove_invalid_values": True}
    with pytest.warns(UserWarning, match="overruled"):
        texts = generate_texts(tiny_gpt2(), tokenizer, **options, min_new_tokens=15)
    assert_match(texts, "yes|no")
