"""Grammars that people wrote, through the masks of a real vocabulary."""

import pytest
from helpers import hard_cases, read_jsonl

from transformers_cfg import Grammar, GrammarError

pytestmark = pytest.mark.filterwarnings("ignore:.*replaces the one")


def test_every_grammar_is_wholly_right(corpus, llama3):
    folder = corpus / "gbnf"
    cases = read_jsonl(folder / "sentences.jsonl")
    found = {c["file"]: llama3.mistakes(Grammar.from_file(folder / c["file"]), c) for c in cases}
    assert len(found) >= 75
    assert {file: texts for file, texts in found.items() if texts} == {}


def test_the_other_files_give_their_place(corpus):
    right = {corpus / "gbnf" / case["file"] for case in read_jsonl(corpus / "gbnf/sentences.jsonl")}
    broken = set((corpus / "gbnf").rglob("*.?bnf")) - right
    assert len(broken) >= 2
    for path in broken:
        with pytest.raises(GrammarError, match=rf"{path.name}:\d+:\d+: .*\n.*\n *\^"):
            Grammar.from_file(path)


def test_the_cases_of_llama_cpp(corpus, llama3):
    cases = read_jsonl(corpus / "gbnf/llama-cpp-cases.jsonl")
    found = {c["id"]: llama3.mistakes(Grammar.from_gbnf(c["source"]), c) for c in cases}
    assert len(found) >= 18
    assert {name: texts for name, texts in found.items() if texts} == {}


@pytest.mark.parametrize("case", hard_cases("gbnf"), ids=lambda case: case["id"])
def test_hard_cases(case, llama3):
    assert llama3.mistakes(Grammar.from_gbnf(case["source"]), case) == []
