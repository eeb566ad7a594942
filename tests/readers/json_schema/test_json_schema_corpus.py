"""Conformance, through real token masks. The floors may only rise."""

import json
from collections import Counter
from random import Random

import pytest
from schema_oracle import Walker, dumps, validator_for

from transformers_cfg import Grammar, GrammarError

MASKBENCH_FLOORS = {"declared": 957, "required": 978, "any": 994}
SUITE_FLOOR = 246
UNEVALUATED_AND_DYNAMIC_FLOOR = 84
FORMAT_FLOOR = 19


def maskbench(corpus):
    for path in sorted((corpus / "maskbench").glob("*.json")):
        yield path.stem, json.loads(path.read_bytes())


def suite(corpus, pattern="*.json"):
    for path in sorted((corpus / "json-schema-test-suite").glob(pattern)):
        for group in json.loads(path.read_bytes()):
            yield path.stem, group


def judge(group, llama3, key_order="declared"):
    """Fails if an invalid instance is accepted."""
    tests = group.get("tests", [])
    try:
        grammar = Grammar.from_json_schema(group["schema"], whitespace="any", key_order=key_order)
    except GrammarError as error:
        is_empty = "no value satisfies" in str(error) or "no text matches" in str(error)
        return "right" if is_empty and not any(test["valid"] for test in tests) else "refused"
    wrong = [
        test for test in tests if llama3.accepts(grammar, dumps(test["data"])) != test["valid"]
    ]
    assert [test for test in wrong if not test["valid"]] == []
    return "too strict" if wrong else "right"


@pytest.mark.parametrize("key_order", MASKBENCH_FLOORS)
def test_maskbench(corpus, llama3, key_order):
    verdicts = Counter(judge(group, llama3, key_order) for _, group in maskbench(corpus))
    assert verdicts["right"] >= MASKBENCH_FLOORS[key_order], verdicts


def test_the_official_suite(corpus, llama3):
    main, harder = Counter(), Counter()
    for name, group in suite(corpus):
        verdict = judge(group, llama3)
        if name.startswith(("unevaluated", "dynamicRef")):
            harder[verdict] += 1
        elif name not in ("refRemote", "vocabulary", "format"):
            main[verdict] += 1
    assert main["right"] >= SUITE_FLOOR, main
    assert harder["right"] >= UNEVALUATED_AND_DYNAMIC_FLOOR, harder


def test_the_official_format_tests(corpus, llama3):
    verdicts = Counter(judge(group, llama3) for _, group in suite(corpus, "format/*.json"))
    assert verdicts["right"] >= FORMAT_FLOOR, verdicts


# Where undeclared keys may come first, a random walk seldom spells a required one, and so does not
# end. Without them, nearly all walks end and are validated.
@pytest.mark.parametrize(("key_order", "is_open"), [("declared", True), ("any", False)])
def test_random_walks_validate_and_meet_no_dead_end(corpus, llama3, key_order, is_open):
    walker, ended = Walker(llama3.vocabulary, llama3.token_bytes), 0
    for name, group in [*maskbench(corpus), *suite(corpus)]:
        try:
            grammar = Grammar.from_json_schema(
                group["schema"],
                whitespace="any",
                key_order=key_order,
                additional_properties=is_open,
            )
        except GrammarError:
            continue
        if (text := walker.walk(grammar, Random(name))) is not None:
            assert validator_for(group["schema"])(json.loads(text)), (name, text)
            ended += 1
    assert ended > 1200


def test_each_invalid_instance_of_the_suite_is_given_a_reason(corpus):
    explained = 0
    for name, group in suite(corpus):
        try:
            grammar = Grammar.from_json_schema(group["schema"], whitespace="any")
        except GrammarError:
            continue
        for text in (dumps(test["data"]) for test in group["tests"] if not test["valid"]):
            explanation = grammar.explain(text)
            assert "\nreason: " in explanation or "\nso far: " in explanation, (name, text)
            explained += 1
    assert explained > 400
