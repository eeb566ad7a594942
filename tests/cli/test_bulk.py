"""`transformers-cfg generate --input`, with a model that repeats its prompt."""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest
from helpers import ROOT, read_jsonl
from scripted import Scripted

from transformers_cfg._cli.main import main

TYPES = """
from pydantic import BaseModel, Field, field_validator

class Even(BaseModel):
    n: int = Field(description="An even number")

    @field_validator("n")
    @classmethod
    def is_even(cls, n):
        assert n % 2 == 0, "it is odd"
        return n
"""
MODEL = ["generate", "--model=echo", "--engine=scripted:ScriptedBackend"]
JOB = [*MODEL, "--grammar=bulk_types:Even", "--input=in.jsonl", "--output=out.jsonl"]
IN, OUT = Path("in.jsonl"), Path("out.jsonl")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, scripted_backend):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    Path("bulk_types.py").write_text(TYPES)
    IN.write_text(prompts(10))


@pytest.fixture
def model(monkeypatch):
    """The model that the command loads."""
    echo = Scripted(lambda prompt: prompt.rpartition("user: ")[2].strip())
    monkeypatch.setattr(
        "transformers_cfg._cli.generate.load_from_arguments", lambda _: (echo, None)
    )
    return echo


def prompts(count):
    lines = ({"id": n, "prompt": json.dumps({"n": 2 * 7 ** (n % 5)})} for n in range(count))
    return "".join(json.dumps(line) + "\n" for line in lines)


def test_each_line_gets_its_record_in_order(capfd):
    assert main(JOB) == 0
    records = read_jsonl(OUT)
    assert [(each["line"], each["id"]) for each in records] == [(n + 1, n) for n in range(10)]
    assert [each["parsed"]["n"] for each in records] == [2, 14, 98, 686, 4802] * 2
    assert capfd.readouterr().out == ""


def test_every_form_of_a_line_and_the_system_prompt(model, capfd):
    user = {"role": "user", "content": '{"n": 2}'}
    own = [{"role": "system", "content": "Own."}, user]
    lines = [
        '{"n": 2}',
        [user],
        {"messages": own, "label": "é"},
        {"prompt": [user], "messages": None},
    ]
    IN.write_text("\n\n".join(map(json.dumps, lines)))
    assert main([*JOB[:-1], "--system=Be exact.", "--describe"]) == 0
    out, err = capfd.readouterr()
    records = list(map(json.loads, out.splitlines()))
    assert [(each["line"], each["parsed"]) for each in records] == [
        (n, {"n": 2}) for n in (1, 3, 5, 7)
    ]
    assert records[2]["extra"] == {"label": "é"} and "does not see the key 'label'" in err
    [seen] = model.batches
    assert all(each.startswith("system: Be exact.\n\nAnswer with JSON") for each in seen)
    assert "// An even number" in seen[0] and "Own.\nuser:" in seen[2]


BAD_LINES = {
    b'{"prompt": ': "column 12 is not JSON",
    b'{"prompt": "caf\xe9"}': "column 16 is not Unicode",
    b'{"id": "x", "text": "Hello"}': "neither prompt nor messages",
    b'{"prompt": "a", "messages": []}': "both prompt and messages",
    b'{"messages": [{"content": "a"}]}': "expected a text or messages",
    b'[{"role": "User", "content": "a"}]': "write 'user'",
    b'{"prompt": ""}': "empty",
    b"7": "expected a text or messages",
    b'{"prompt": "\\ud800", "id": NaN}': "",
    b"[" * 10**5: "nested too deeply",
    json.dumps("a" * 400).encode(): "no room in the model's context",
    json.dumps('{"n": 3}').encode(): "n: Assertion failed, it is odd",
}


def test_a_bad_line_gets_an_error_record_and_the_job_goes_on(capfd):
    good = prompts(1).encode()
    IN.write_bytes(b"".join(good + line + b"\n" for line in BAD_LINES))
    for _ in range(2):
        assert main([*JOB, "--load-option=context=300"]) == 1
        records = [json.loads(line, parse_constant=pytest.fail) for line in OUT.open()]
        assert [each["parsed"] for each in records[::2]] == [{"n": 2}] * len(BAD_LINES)
        for record, message in zip(records[1::2], BAD_LINES.values(), strict=True):
            assert message in record["error"] and "parsed" not in record
    assert (records[5]["id"], records[-1]["text"]) == ("x", '{"n": 3}')
    assert "error: line 2: column 12" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("encoding", "end"), [("utf-8-sig", "\r\n"), ("utf-16", "\r\n"), ("utf-8", "\r")]
)
def test_files_of_other_systems(encoding, end):
    IN.write_bytes(f'"é\u2028x"{end}"y"'.encode(encoding))
    assert main([*MODEL, "--regex=.+", *JOB[-2:]]) == 0
    assert [json.loads(line)["text"] for line in OUT.read_text().splitlines()] == ["é\u2028x", "y"]


def test_a_job_resumes_from_any_byte_with_the_same_seeds(model):
    job = [*JOB, "--temperature=1", "--seed=5"]
    assert main(job) == 0
    whole, seeds = OUT.read_bytes(), list(model.seeds)
    first = whole.index(b"\n")
    for size in (
        0,
        3,
        40,
        first,
        first + 1,
        first + 5,
        len(whole) // 2,
        len(whole) - 1,
        len(whole),
    ):
        OUT.write_bytes(whole[:size])
        model.seeds.clear()
        assert main(job) == 0
        assert OUT.read_bytes() == whole
        assert model.seeds == seeds[whole[:size].count(b"\n") :]


def test_a_killed_job_loses_and_doubles_nothing():
    IN.write_text(prompts(200))
    program = [sys.executable, "-m", "transformers_cfg", *JOB, "--load-option=pause=0.005"]
    environment = os.environ | {"PYTHONPATH": str(ROOT / "tests/support")}
    with subprocess.Popen(program, env=environment) as job:
        while job.poll() is None and not (OUT.exists() and OUT.stat().st_size):
            time.sleep(0.01)
        job.kill()
    assert 0 < OUT.read_bytes().count(b"\n") < 200
    assert main(JOB) == 0
    assert [each["id"] for each in read_jsonl(OUT)] == list(range(200))


def test_a_file_of_the_first_version_resumes(model):
    stored = (ROOT / "tests/cli/records-1.jsonl").read_bytes()
    OUT.write_bytes(stored)
    assert main(JOB) == 0
    assert OUT.read_bytes().startswith(stored)
    assert [each["id"] for each in read_jsonl(OUT)] == list(range(10))
    assert sum(map(len, model.batches)) == 8


@pytest.mark.parametrize(
    "notes", [b"My notes", b"My notes\n", b'{"line": 1}\n', b"[1]\n", b"\xff\n"]
)
def test_another_file_is_replaced_only_when_asked(notes, capfd):
    OUT.write_bytes(notes)
    assert main(JOB) == 2
    assert OUT.read_bytes() == notes and "--overwrite" in capfd.readouterr().err
    assert main([*JOB, "--overwrite", "--max-new-tokens=1"]) == 2
    assert OUT.read_bytes() == notes
    assert main([*JOB, "--overwrite"]) == 0
    assert len(read_jsonl(OUT)) == 10


@pytest.mark.parametrize(
    ("lines", "more", "message"),
    [
        (prompts(10), ["--system=Other."], "another model, grammar or option"),
        (prompts(10), ["--key-order=any"], "another model, grammar or option"),
        (prompts(10).replace("686", "0"), [], "line 4 of out.jsonl is for another input"),
        (prompts(9), [], "line 10 of out.jsonl is for another input"),
        (prompts(10), ["--input=./out.jsonl", "--overwrite"], "both the input and the output"),
    ],
    ids=range(5),
)
def test_the_output_of_another_job_is_left_alone(lines, more, message, capfd):
    main(JOB)
    before = OUT.read_bytes()
    IN.write_text(lines)
    assert main([*JOB, *more]) == 2
    assert OUT.read_bytes() == before and message in capfd.readouterr().err


def test_of_two_jobs_on_one_file_one_stops(model, capfd):
    echo = model.answer

    def answer_after_another_job(prompt):
        model.answer = echo
        assert main(JOB) == 0
        return echo(prompt)

    model.answer = answer_after_another_job
    assert main(JOB) == 2
    assert [each["id"] for each in read_jsonl(OUT)] == list(range(10))
    assert "another program has written" in capfd.readouterr().err


def test_a_failure_of_the_engine_keeps_the_records_so_far(model, capfd):
    def answer(prompt):
        if len(model.batches) > 1:
            raise RuntimeError("out of memory")
        return '{"n": 2}'

    model.answer = answer
    assert main(JOB) == 2
    assert len(read_jsonl(OUT)) == 4 and "lower --batch-size" in capfd.readouterr().err


def test_retries(model):
    model.answer = lambda prompt: '{"n": 2}' if "it is odd" in prompt else '{"n": 1}'
    assert main([*JOB, "--retries=1"]) == 0


@pytest.mark.parametrize("name", ["bulk_types:Even", "./bulk_types.py:Even"])
def test_one_prompt_with_a_type(name, model, capfd):
    assert main([*MODEL, "--grammar", name, "--system=Be exact.", '--prompt={"n": 4}']) == 0
    assert capfd.readouterr().out == '{"n": 4}\n'
    assert model.batches == [['system: Be exact.\nuser: {"n": 4}\n']]
    assert main([*MODEL, "--grammar", name, '--prompt={"n": 3}']) == 2
    assert "it is odd" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([*JOB, "--grammar=nowhere:Even"], "cannot import nowhere:Even"),
        ([*JOB, "--grammar=bulk_types:Odd"], "no attribute 'Odd'"),
        ([*JOB, "--grammar=bulk_types:Field"], "name a type"),
        ([*JOB, "--grammar=json", "--describe"], "--describe is only for a schema"),
        ([*JOB, "--input=none.jsonl"], "none.jsonl"),
        ([*JOB, f"--input={os.devnull}"], "has no prompts"),
        ([*JOB, "--num-beams=2"], "cannot search with beams"),
        ([*JOB, "--trace"], "single text"),
        ([*MODEL, "--grammar=json", "--prompt=a", "--output=out.jsonl"], "only for --input"),
    ],
)
def test_a_mistake_in_the_command_writes_nothing(arguments, message, capfd):
    assert main(arguments) == 2
    assert message in capfd.readouterr().err and not OUT.exists()
