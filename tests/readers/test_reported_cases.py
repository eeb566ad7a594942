"""The grammars that users of other libraries have reported, through Llama 3's masks."""

from functools import partial

from helpers import read_jsonl

from transformers_cfg import Grammar

READERS = {
    "gbnf": Grammar.from_gbnf,
    "lark": Grammar.from_lark,
    "regex": Grammar.from_regex,
    "schema": partial(Grammar.from_json_schema, key_order="required"),
}


def test_all_are_right(corpus, llama3):
    cases = read_jsonl(corpus / "reported-cases.jsonl")
    assert {case["kind"] for case in cases} == set(READERS)
    for case in cases:
        assert llama3.mistakes(READERS[case["kind"]](case["source"]), case) == [], case["id"]
