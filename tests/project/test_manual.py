"""The manual's terminal sessions, and its examples that need a server."""

import json
import re
import shlex
import subprocess
import sys
from itertools import pairwise

import pytest
from helpers import ROOT
from servers import running

from transformers_cfg import Grammar
from transformers_cfg._cli.main import main


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text("utf-8").replace("\\\n", "")
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def commands_of(page, folder):
    """The arguments of each command, and what it prints. It saves the files that are shown."""
    _, *steps = re.split(r"^\$ ", "".join(blocks(page, "console")), flags=re.MULTILINE)
    assert steps
    for step in steps:
        command, _, shown = step.partition("\n")
        program, *arguments = shlex.split(command)
        if program == "cat":
            (folder / arguments[0]).write_text(shown, "utf-8")
        else:
            yield arguments, shown


@pytest.mark.parametrize("page", ["tutorial.md", "debugging.md"])
def test_a_session_prints_what_the_page_shows(page, tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    for arguments, shown in commands_of(page, tmp_path):
        status = main(arguments)
        output, errors = capfd.readouterr()
        if arguments[0] == "generate":  # what the model chooses can depend on the processor
            options = dict(pairwise(arguments))
            pattern = options.get("--regex")
            grammar = (
                Grammar.from_regex(pattern) if pattern else Grammar.from_file(options["--grammar"])
            )
            assert grammar.accepts(output[:-1]) and grammar.accepts(shown.splitlines()[0])
        else:
            assert (errors if status == 2 else output) == shown


def test_a_file_of_prompts_becomes_invoices(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", list(sys.path))
    [(arguments, _)] = commands_of("bulk.md", tmp_path)
    assert main(arguments) == 0
    names = {}
    exec(*blocks("bulk.md", "py"), names)
    assert list(names["invoices"]) == ["A-1", "A-2"]
    for invoice in names["invoices"].values():
        assert invoice.lines and invoice.issued.tzinfo is None and isinstance(invoice.tags, set)
        assert invoice.total == round(invoice.total, 2)


def test_the_examples_of_the_server(tmp_path):
    start, curl = (shlex.split(block.splitlines()[-1]) for block in blocks("server.md", "sh"))
    with running(["-m", "transformers_cfg", *start[1:], "--port", "0"], tmp_path) as (_, url):
        names = {}
        for block in blocks("server.md", "py"):
            exec(block.replace("http://127.0.0.1:8000/v1", url), names)
        assert names["call"].function.name == "weather"
        curl = [word.replace("http://127.0.0.1:8000/v1", url) for word in curl]
        answer = subprocess.run(curl, capture_output=True, check=True, timeout=120)
        assert json.loads(answer.stdout)["choices"][0]["text"] == " 4"


def test_the_recipe_for_batching(tmp_path):
    start = shlex.split(blocks("batching.md", "sh")[0])
    with running(["-m", "transformers_cfg", *start[1:], "--port", "0"], tmp_path) as (_, url):
        assert "Up to 8 requests are batched" in (tmp_path / "log.txt").read_text("utf-8")
        [client] = blocks("batching.md", "py")
        exec(client.replace("http://127.0.0.1:8000/v1", url), {})


def test_the_commands_of_the_readme(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    [commands] = [block for block in blocks("../README.md", "sh") if "my.gbnf" in block]
    save, *lines = commands.splitlines()
    subprocess.run(save, shell=True, check=True)
    check, generate, _, serve = (
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("transformers")
    )
    assert main(check) == 1
    assert 'expected "is"' in capfd.readouterr().out
    assert main(generate) == 0
    with running(["-m", "transformers_cfg", *serve, "--port", "0"], tmp_path) as (_, url):
        [client] = blocks("../README.md", "py")
        exec(client.replace("http://127.0.0.1:8000/v1", url), {})
    assert re.fullmatch("((Paris|Rome)\n){2}", capfd.readouterr().out)
