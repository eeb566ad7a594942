"""Our reader of XGrammar's EBNF against XGrammar itself, which vLLM installs."""

import random

import pytest
import xgrammar
from xgrammar_cases import CASES

from transformers_cfg import Grammar

BYTES = [bytes([byte]) for byte in range(256)]
COMPILER = xgrammar.GrammarCompiler(
    xgrammar.TokenizerInfo([*BYTES, b"<end>"], stop_token_ids=[256]), max_threads=1
)
SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": -3, "maximum": 120},
        "code": {"type": "string", "pattern": "^[a-c]+-\\d$"},
        "tags": {"type": "array", "items": {"enum": ["a", "é"]}, "minItems": 2},
        "rest": {},
    },
    "required": ["id", "code"],
}
TAG = {
    "type": "structural_tag",
    "format": {
        "type": "triggered_tags",
        "triggers": ["<f"],
        "tags": [{"begin": "<f=a>", "content": {"type": "any_text"}, "end": "</f>"}],
    },
}
PRINTED = {
    "json": (xgrammar.Grammar.builtin_json_grammar, ['{"a": [1.5e3, null]}']),
    "schema": (lambda: xgrammar.Grammar.from_json_schema(SCHEMA), ['{"id": 7, "code": "ab-1"}']),
    "regex": (lambda: xgrammar.Grammar.from_regex("a{2,}[^b]*.(c|d)?"), ["aaxyc"]),
    "tag": (lambda: xgrammar.Grammar.from_structural_tag(TAG), ["a<f=a>b</f>c"]),
    "lark": (lambda: xgrammar.Grammar.from_lark('start: a "c"\na[lazy]: /[ab]*b/'), ["aabc"]),
}


def assert_same_language(source, examples):
    """Compares the verdicts on the examples, on our samples, and on random edits of both."""
    ours, theirs = Grammar.from_gbnf(source), COMPILER.compile_grammar(source)
    rng, texts = random.Random(0), [*examples, *map(ours.sample, range(30))]
    letters = ["", *"".join(examples)]
    for text in texts * 10:
        at = rng.randint(0, len(text))
        texts.append(text[:at] + rng.choice(letters) + text[at + rng.randrange(2) :])
    verdicts = set()
    for text in texts:
        matcher = xgrammar.GrammarMatcher(theirs)
        verdict = all(map(matcher.accept_token, [*text.encode(), 256]))
        assert ours.accepts(text) == verdict, text
        verdicts.add(verdict)
    assert verdicts == {True, False}


@pytest.mark.parametrize(("source", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case(source, accept, reject):
    assert_same_language(source, accept + reject)


@pytest.mark.parametrize(("make", "examples"), PRINTED.values(), ids=PRINTED)
def test_a_grammar_that_xgrammar_prints(make, examples):
    assert_same_language(str(make()), examples)
