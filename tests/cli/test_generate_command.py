"""`transformers-cfg generate`, on transformers. tests/engines has the other engines."""

import json
import re
import subprocess
import sys
from importlib.util import find_spec

import pytest

from transformers_cfg._cli.main import main

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
GPT2 = "distilbert/distilgpt2"
LIST = r"\[[a-z]+( [a-z]+)+\]"


@pytest.fixture
def command(capfd):
    def run(*arguments, model=GPT2, prompt="A list: "):
        try:
            status = main(["generate", "--model", model, "--prompt", prompt, *arguments])
        except SystemExit as refusal:
            status = refusal.code
        return status, *capfd.readouterr()

    return run


def test_standard_output_has_the_text_alone():
    arguments = ["--model", SMOLLM, "--grammar", "json", "--max-new-tokens", "24"]
    arguments += ["--prompt", "Give the capital of France as JSON.", "--load-option=dtype=float32"]
    program = [sys.executable, "-m", "transformers_cfg", "generate", *arguments]
    done = subprocess.run(program, capture_output=True, text=True, check=True)
    json.loads(done.stdout)
    assert f"Loading {SMOLLM}" in done.stderr


def test_the_chat_template_is_used(command, smollm, monkeypatch):
    monkeypatch.setattr("transformers_cfg._cli.generate.load_from_arguments", lambda _: smollm)
    seen = []
    embeddings = smollm[0].get_input_embeddings()
    with embeddings.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0][0])):
        status, out, err = command("--choice=Rome", "--choice=Paris", prompt="France's capital?")
    assert (status, out, "note:" in err) == (0, "Paris\n", False)
    assert smollm[1].decode(seen[0]).endswith("capital?<|im_end|>\n<|im_start|>assistant\n")


@pytest.mark.parametrize("arguments", [[], ["--num-beams=2"]], ids=str)
def test_a_text_that_the_budget_closed_gets_a_notice(command, arguments):
    words = r"( [a-z]+)+~"
    status, out, err = command("--regex", words, "--max-new-tokens=4", *arguments)
    assert status == 0
    assert re.fullmatch(words + "\n", out)
    assert "note: the text was cut short, and closed after 4 tokens" in err
    assert "overruled the model from character" in err and "may be cut short or made up" in err


def test_a_limit_that_was_only_near_gets_another_notice(command):
    _, out, err = command("--regex", LIST, "--max-new-tokens=4")
    assert out == command("--regex", LIST, "--no-budget")[1]
    assert "did not overrule the model" in err and "cut short" not in err


def test_without_the_budget_an_unfinished_text_is_a_failure(command):
    status, out, err = command("--regex", LIST, "--max-new-tokens=2", "--no-budget")
    assert (status, out[0], "]" in out) == (1, "[", False)
    assert "may not be a whole sentence" in err


def test_a_seed_repeats_a_sample(command):
    arguments = "--regex", "[a-z]{12}", "--temperature=1.5", "--device=cpu"
    first, again, other = (command(*arguments, f"--seed={seed}")[1] for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--device=nowhere"], "cannot use --device nowhere"),
        (["--max-new-tokens=1"], "tokens"),
        (["--engine=other"], "cannot use the engine other"),
        (["--load-option=dtype"], "expected NAME=VALUE"),
        (["--load-option=no_such_option=1"], "cannot load the model"),
        (["--model=./no/such/folder"], "cannot load the model"),
    ],
    ids=str,
)
def test_mistakes_get_one_message(command, arguments, message):
    status, out, err = command("--regex", LIST[:2] + "a 1 b" + LIST[-2:], *arguments)
    assert (status, out) == (2, "")
    assert message in err


@pytest.mark.parametrize(
    ("engine", "package", "distribution"),
    [
        ("llama.cpp", "llama_cpp", "llama-cpp-python"),
        ("vllm", "vllm", "vllm"),
        ("exllamav2", "exllamav2", "exllamav2"),
        ("mamba", "mamba_ssm", "mamba-ssm"),
    ],
)
def test_a_missing_engine_gives_the_install_command(command, engine, package, distribution):
    if find_spec(package):
        pytest.skip("it is installed")
    status, out, err = command("--grammar=json", "--engine", engine)
    assert (status, out) == (2, "")
    assert err.endswith(f"pip install {distribution}\n")
