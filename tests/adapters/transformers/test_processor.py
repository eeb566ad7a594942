"""`GrammarLogitsProcessor`, called as hosts call it, on vocabularies that are easy to read."""

import copy
import pickle
import random
import warnings
from collections import Counter

import pytest
import torch
from hosts import CLOSE, END, NESTED, OPEN, PIECES, SMALL, A, B, Z, allowed, spell, tiny_gpt2

from transformers_cfg import Grammar, GrammarLogitsProcessor, Matcher, Vocabulary


def processor_for(gbnf, **options):
    return GrammarLogitsProcessor(Grammar.from_gbnf(gbnf), SMALL, **options)


def from_scratch(tokens):
    matcher = Matcher(NESTED, SMALL)
    return matcher.allowed_tokens() if all(map(matcher.advance, tokens)) else [END]


def sample_uniformly(gbnf, count, max_new_tokens):
    model = tiny_gpt2(len(PIECES), END)
    torch.nn.init.zeros_(model.lm_head.weight)
    output = model.generate(
        torch.tensor([[Z]]),
        logits_processor=[processor_for(gbnf)],
        do_sample=True,
        num_return_sequences=count,
        max_new_tokens=max_new_tokens,
    )
    return Counter(spell(row[1:]) for row in output.tolist() if END in row)


@pytest.mark.main_mode
def test_a_star_gives_every_length_in_proportion():
    texts = sample_uniformly('root ::= "a"*', 4000, 8)
    for length in range(6):
        expected = 4000 / 2 ** (length + 1)
        assert abs(texts["a" * length] - expected) < 4 * expected**0.5


def test_recursion_and_repetition_together():
    assert "((aaa))" in sample_uniformly('root ::= s\ns ::= "a"+ | "(" s ")"', 1000, 8)


def test_a_loop_does_not_swallow_what_follows_it():
    texts = sample_uniformly('root ::= w "a"\nw ::= [a-z]+', 200, 8)
    assert texts
    assert all(len(text) > 1 and text.endswith("a") for text in texts)


@pytest.mark.parametrize("prompt_length", [None, 2])
@pytest.mark.parametrize("seed", range(20))
def test_masks_depend_on_a_rows_tokens_alone(seed, prompt_length):
    rng = random.Random(seed)
    processor = GrammarLogitsProcessor(NESTED, SMALL, prompt_length=prompt_length)
    rows = [[Z, Z], [Z, Z], [CLOSE, B], [CLOSE, B]]
    for _ in range(60):
        assert allowed(processor, rows) == [from_scratch(row[2:]) for row in rows]
        move = rng.choice(["step", "step", "shuffle", "shuffle", "repeat", "rewind"])
        if move == "shuffle":
            rows = rng.choices(rows, k=rng.choice([3, 4, 4, 5]))
        if move == "rewind":
            length = rng.randint(2, len(rows[0]))
            rows = [row[:length] for row in rows]
        elif move != "repeat":
            strays = [Z] if rng.random() < 0.1 else []
            rows = [[*row, rng.choice(from_scratch(row[2:]) + strays)] for row in rows]


@pytest.mark.parametrize("reorder", [False, True])
def test_a_step_reads_only_the_new_token(monkeypatch, reorder):
    read, advance = [], Matcher.advance
    monkeypatch.setattr(
        Matcher, "advance", lambda m, token: read.append(token) or advance(m, token)
    )
    processor = GrammarLogitsProcessor(NESTED, SMALL)
    rows = [[Z] * 500, [Z] * 500]
    allowed(processor, rows)
    assert read == []
    for _ in range(50):
        rows = [[*rows[reorder], A], [*rows[not reorder], OPEN]]
        read.clear()
        allowed(processor, rows)
        assert sorted(read) == [A, OPEN]


def test_a_deep_copy_goes_its_own_way():
    processor = processor_for('root ::= "ab" | "(z"')
    allowed(processor, [[Z]])
    twin = copy.deepcopy(processor)
    assert allowed(processor, [[Z, A]]) == [[B]]
    assert allowed(twin, [[Z, OPEN]]) == [[Z]]


def test_rows_past_their_end_or_off_the_grammar_may_only_end():
    processor = processor_for('root ::= "a" "b"?')
    allowed(processor, [[Z]] * 2)
    assert allowed(processor, [[Z, A], [Z, B]]) == [[END, B], [END]]
    assert allowed(processor, [[Z, A, END], [Z, B, A]]) == [[END], [END]]
    assert allowed(processor, [[Z, A, END, B], [Z, B, A, B]]) == [[END], [END]]


def test_prompt_length_makes_the_rest_of_the_input_output():
    assert allowed(processor_for('root ::= "ab"', prompt_length=1), [[Z, A]]) == [[B]]
    with pytest.warns(UserWarning, match="already breaks the constraint"):
        allowed(processor_for('root ::= "ab"', prompt_length=1), [[Z, Z]])
    with pytest.raises(ValueError, match="prompt_length is 3, but the input has only 1"):
        allowed(processor_for('root ::= "ab"', prompt_length=3), [[Z]])


def test_wide_logits_are_masked_beyond_the_vocabulary_unless_the_row_is_free():
    processor = GrammarLogitsProcessor([Grammar.from_gbnf("root ::= .*"), None], SMALL)
    assert allowed(processor, [[Z], [Z]], width=70) == [list(range(7)), list(range(70))]


def test_narrow_logits_close_the_branches_that_need_the_missing_tokens():
    processor = processor_for('root ::= "az" | "b"')
    assert allowed(processor, [[Z]]) == [[A, B]]
    assert allowed(processor, [[Z]], width=Z) == [[B]]


def test_logits_without_the_end_token():
    processor = GrammarLogitsProcessor(NESTED, SMALL, eos_token_ids=Z)
    with pytest.raises(ValueError, match="end token 6 is out of reach"):
        allowed(processor, [[A]], width=Z)


def test_another_model_needs_a_reset():
    processor = processor_for('root ::= "b"')
    allowed(processor, [[Z]])
    with pytest.raises(ValueError, match="another tokenizer"):
        allowed(processor, [[A]], width=9)
    processor.reset()
    assert allowed(processor, [[A]], width=9) == [[B]]


def test_a_ban_on_the_end_token_of_a_finished_row_gives_no_warning():
    processor = processor_for('root ::= "a"*')
    allowed(processor, [[Z]])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scores = processor(torch.tensor([[Z, END]]), torch.tensor([[-torch.inf, *[0.0] * 6]]))
    assert scores.argmax() == END


@pytest.mark.parametrize(
    ("grammar", "error", "message"),
    [
        ('root ::= "a"', TypeError, "Grammar.from_gbnf"),
        (None, TypeError, "expected a Grammar"),
        ([], ValueError, "empty"),
        ([NESTED, NESTED], ValueError, "2 grammars, but 3 rows"),
    ],
)
def test_mistaken_grammars(grammar, error, message):
    with pytest.raises(error, match=message):
        allowed(GrammarLogitsProcessor(grammar, SMALL), [[Z]] * 3)


def test_a_vocabulary_can_be_pickled_for_a_worker():
    vocabulary = Vocabulary(
        [None, b"<b>", b" a"], 0, special_tokens={"<s>": 1}, _opening_bytes=[None, None, b"a"]
    )
    grammar = Grammar.from_gbnf('root ::= "a" <s>')
    processor = GrammarLogitsProcessor(grammar, pickle.loads(pickle.dumps(vocabulary)))
    steps = [allowed(processor, [[0, 2, 1][:length]], 3) for length in (1, 2, 3)]
    assert steps == [[[2]], [[1]], [[0]]]


@pytest.mark.parametrize("scores", [torch.zeros(Z + 1), torch.zeros(1, Z + 1).numpy()])
def test_the_logits_of_another_engine_are_refused(scores):
    with pytest.raises(TypeError, match="adapters"):
        GrammarLogitsProcessor(NESTED, SMALL)(torch.tensor([[A]]), scores)
