"""A program that was written against release 7a45eff finds all that it used."""

import re
from importlib.metadata import distribution

import pytest
from helpers import BYTES
from hosts import END, SMALL, A, always_prefers, tiny_llama
from released import NAMES, broken_promises, takes_all_calls_of

import transformers_cfg
from transformers_cfg import Grammar, GrammarError, Matcher
from transformers_cfg._server.app import create_app
from transformers_cfg._server.requests import ChatRequest, CompletionRequest
from transformers_cfg._server.service import Settings
from transformers_cfg.adapters.vllm._requests import grammar_args, read_request

MODEL_FLAGS = "--model --engine --device --load-option"
FLAGS = {
    "transformers-cfg": "--version",
    "transformers-cfg generate": f"{MODEL_FLAGS} --grammar --regex --choice --prompt --num-beams "
    "--max-new-tokens --no-budget --temperature --seed --trace",
    "transformers-cfg check": "grammar file --regex --choice --text --model",
    "transformers-cfg sample": "grammar --regex --choice -n --seed --json",
    "transformers-cfg serve": f"{MODEL_FLAGS} --host --port --name --api-key --max-tokens "
    "--max-body --max-queue",
    "transformers-cfg demo": f"{MODEL_FLAGS} --host --port",
    "transformers-cfg-cli check": "model",
    "transformers-cfg-cli generate": "-m --model_id -g --grammar_file_path -p --prompt -d --device "
    "-n --max_new_tokens --repetition_penalty --use_4bit --use_8bit --no_contrast_mode --save_to "
    "--use_mlx",
}
BUILT_IN = ["arithmetic", "c", "chess", "csv", "json", "json_array", "list", "russian", "sql"]
REQUEST_FIELDS = {
    *("model", "max_tokens", "temperature", "top_p", "top_k", "seed", "n", "stop", "stream"),
    *("stream_options", "response_format", "grammar"),
}


@pytest.mark.parametrize("module", NAMES)
def test_names_and_signatures(module):
    assert broken_promises(module, NAMES[module]) == []


def test_a_star_import_gives_each_name():
    names = set(re.findall(r"^ {8}(\w+)", NAMES["transformers_cfg"], re.MULTILINE))
    assert names <= set(transformers_cfg.__all__)


@pytest.mark.parametrize(
    ("function", "is_compatible"),
    [
        (lambda a, b=1, more=0, *, c=2, d=3: None, True),
        (lambda a, b=1, c=2: None, True),
        (lambda a, b=1: None, False),
        (lambda renamed, b=1, *, c=2: None, False),
        (lambda a, b=5, *, c=2: None, False),
        (lambda a, *, b=1, c=2: None, False),
        (lambda a, more=0, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, required: None, False),
    ],
)
def test_what_counts_as_a_break(function, is_compatible):
    assert takes_all_calls_of(function, lambda a, b=1, *, c=2: None) == is_compatible


def test_the_fields_of_what_is_returned():
    _, [call] = transformers_cfg.parse_tool_calls('<tool_call>{"name":"f","a":{}}</tool_call>')
    [span] = transformers_cfg.tagged_spans("<x>a</x>", "a", ["x"])
    assert (call._fields, span._fields) == (
        ("name", "arguments"),
        ("start", "end", "label", "text"),
    )
    both = transformers_cfg.all_of(Matcher(Grammar.from_regex("a"), SMALL))
    assert both.fork().advance(A) and both.allowed_tokens()[A]
    with transformers_cfg.attach(always_prefers(A, end=END), SMALL) as attachment:
        attachment.detach()
    assert issubclass(GrammarError, ValueError)


def test_limits(limits):
    names = ("source_size", "nesting", "expansion", "step_work", "step_bytes", "live_bytes")
    before = limits()
    assert limits(**{name: before[name] for name in (*names, "cache_bytes")}) == before


def test_built_in_grammars():
    for name in BUILT_IN:
        assert Matcher(Grammar.builtin(name), BYTES).allowed_tokens()


def test_extras():
    extras = distribution("transformers-cfg").metadata.get_all("Provides-Extra")
    assert {"server", "demo", "llama-cpp", "vllm", "exllamav2", "mamba"} <= set(extras)


@pytest.mark.parametrize("command", FLAGS)
def test_flags(command, capsys):
    program, *arguments = command.split()
    with pytest.raises(SystemExit):
        distribution("transformers-cfg").entry_points[program].load()([*arguments, "--help"])
    listed = re.findall(r"(?:^  |, )([-\w]+)", capsys.readouterr().out, re.MULTILINE)
    assert set(FLAGS[command].split()) <= set(listed)


def test_routes_and_their_fields(smollm):
    app = create_app(tiny_llama(smollm[1]), smollm[1], Settings("model", None, 1, 1, 1))
    assert {f"{method} {route.path}" for route in app.routes for method in route.methods} >= {
        "GET /v1/models",
        "GET /v1/models/{name:path}",
        "POST /v1/completions",
        "POST /v1/chat/completions",
    }
    chat = {"messages", "max_completion_tokens", "tools", "tool_choice", "parallel_tool_calls"}
    assert ChatRequest.model_fields.keys() >= REQUEST_FIELDS | chat
    assert CompletionRequest.model_fields.keys() >= REQUEST_FIELDS | {"prompt"}


@pytest.mark.parametrize(
    "arguments",
    [
        {"grammar_gbnf": 'top ::= "1"', "grammar_start": "top"},
        {"grammar_lark": 'top: "1"', "grammar_start": "top"},
        {"grammar_json_schema": "{}", "grammar_whitespace": "compact", "grammar_key_order": "any"},
        {"grammar_regex": "1", "grammar_budget": 0},
        {"grammar_choices": ["1"]},
        {"grammar_builtin": "json"},
        {"grammar_packed": grammar_args(Grammar.from_regex("1"))["grammar_packed"]},
    ],
    ids=lambda arguments: next(iter(arguments)),
)
def test_vllm_arguments(arguments):
    assert read_request(arguments)[0].accepts("1")
