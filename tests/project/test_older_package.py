"""Programs and scripts written for the older transformers-cfg package."""

import re

import numpy as np
import pytest
from hosts import END, SMALL, A, B, Z, allowed, assert_match, distilgpt2, generate_texts

from transformers_cfg import GrammarError
from transformers_cfg._cli import legacy, models
from transformers_cfg.generation.logits_process import GrammarConstrainedLogitsProcessor
from transformers_cfg.grammar_utils import IncrementalGrammarConstraint
from transformers_cfg.parser import parse_ebnf
from transformers_cfg.recognizer import StringRecognizer

ANIMALS = '# a comment ::= no rule\nroot ::= "The " an_animal "."\nan_animal ::= "cat" | "fish"\n'
PATTERN = r"The (cat|fish)\."
MODEL = "distilbert/distilgpt2"


def small(**options):
    constraint = IncrementalGrammarConstraint('root ::= "a" "b"', "root", SMALL)
    return GrammarConstrainedLogitsProcessor(constraint, **options)


@pytest.mark.main_mode
@pytest.mark.parametrize("execution_mode", ["full_mask", "speculation"])
def test_generating(execution_mode):
    model, tokenizer = distilgpt2()
    constraint = IncrementalGrammarConstraint(
        grammar_str=ANIMALS,
        start_rule_name="root",
        tokenizer=tokenizer,
        trie=None,
        homomorphism=None,
    )
    processor = GrammarConstrainedLogitsProcessor(constraint, None, execution_mode, "cpu")
    for _ in range(2):
        texts = generate_texts(model, tokenizer, logits_processor=[processor])
        assert_match(texts, PATTERN)
        assert constraint.string_recognizer._accept_string(texts[0])
        processor.reset()


def test_prompt_tokens_from_the_start_index_on_are_parsed():
    processor = small(valid_token_start_idx=1)
    for _ in range(2):
        assert allowed(processor, [[Z, A]]) == [[B]]
        processor.reset()


def test_the_adapter_for_llama_cpp_takes_arrays():
    processor, scores = small(adapter="llama-cpp-python"), np.zeros(14, np.float32)[::2]
    processor(np.array([Z], np.intc), scores)
    assert np.flatnonzero(processor(np.array([Z, A], np.intc), scores) == 0).tolist() == [B]


def test_a_failure_ends_the_text_where_llama_cpp_would_swallow_it():
    processor = small(adapter="llama-cpp-python", valid_token_start_idx=5)
    with pytest.warns(UserWarning, match="unfinished"):
        scores = processor(np.array([Z]), np.zeros(7, np.float32))
    assert np.flatnonzero(scores == 0).tolist() == [END]


@pytest.mark.parametrize("name", ["execution_mode", "adapter"])
def test_an_unknown_choice(name):
    with pytest.raises(ValueError, match=f"{name} is 'other'; give"):
        small(**{name: "other"})


def test_recognizing_strings():
    parsed = parse_ebnf(ANIMALS)
    assert list(parsed.symbol_table) == ["root", "an_animal"]
    root = StringRecognizer(parsed.grammar_encoding, parsed.symbol_table["root"])
    texts = ["", "The c", "The cat.", "The cat..", "The dog"]
    assert [root._accept_prefix(text) for text in texts] == [True, True, True, False, False]
    assert [root._accept_string(text) for text in texts] == [False, False, True, False, False]
    animal = StringRecognizer(parsed.grammar_encoding, parsed.symbol_table["an_animal"])
    assert animal._accept_string("fish")


def test_a_syntax_error_has_its_place():
    with pytest.raises(GrammarError, match=":1:10:"):
        parse_ebnf('root ::= "a')


@pytest.fixture
def run_generate(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "animals.ebnf").write_text(ANIMALS)

    def run(*flags):
        status = legacy.main(["generate", "-m", MODEL, "-g", "animals.ebnf", "-p", "Hi", *flags])
        return status, *capsys.readouterr()

    return run


def test_the_check_command(capsys):
    assert legacy.main(["check", MODEL]) == 0
    assert "is supported" in capsys.readouterr().out


def test_checking_a_folder_without_a_model(tmp_path, capsys):
    assert legacy.main(["check", str(tmp_path)]) == 2
    assert capsys.readouterr().err.startswith("error: ")


def test_the_generate_command(run_generate, tmp_path):
    flags = ["-d", "cpu", "-n", "8", "--repetition_penalty", "1.2", "--save_to", "out.txt"]
    status, out, _ = run_generate(*flags)
    layout = f"Prompt: Hi\n\nUnconstrained Generation:\n.+\n\nConstrained Generation:\n{PATTERN}\n"
    assert status == 0
    assert re.fullmatch(layout, out, re.DOTALL)
    assert (tmp_path / "out.txt").read_text() == out


def test_no_contrast_mode(run_generate):
    _, out, _ = run_generate("--no_contrast_mode", "--max_new_tokens", "8", "--device", "cpu")
    assert re.fullmatch(f"Prompt: Hi\n\nConstrained Generation:\n{PATTERN}\n", out)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--use_mlx"], "--use_mlx is not supported"),
        (["--save_to", "animals.ebnf"], "exists already"),
        (["--save_to", "nowhere/out.txt"], "there is no folder"),
        (["--use_4bit"], "pip install bitsandbytes"),
    ],
)
def test_refusals_come_before_loading(run_generate, monkeypatch, tmp_path, flags, message):
    monkeypatch.setattr(legacy, "find_spec", lambda name: None)
    status, out, err = run_generate(*flags)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert (tmp_path / "animals.ebnf").read_text() == ANIMALS


@pytest.mark.parametrize("bits", [4, 8])
def test_quantization_reaches_the_loader(run_generate, monkeypatch, bits):
    """The loader is a stand-in, since bitsandbytes is not installed for the tests."""
    seen = {}
    monkeypatch.setattr(legacy, "find_spec", lambda name: True)
    monkeypatch.setattr(models, "load_model", lambda *_, **kw: seen.update(kw) or distilgpt2())
    assert run_generate(f"--use_{bits}bit", "--no_contrast_mode")[0] == 0
    config = seen["quantization_config"]
    assert (config.load_in_4bit, config.load_in_8bit) == (bits == 4, bits == 8)


def test_the_symbol_table_has_the_rules_that_the_reader_sees():
    parsed = parse_ebnf('root ::= "a\nb ::= c" नाम\nनाम ::= "x"')
    assert list(parsed.symbol_table) == ["root", "नाम"]
