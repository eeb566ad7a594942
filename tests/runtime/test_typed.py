"""Types and schemas in place of a grammar, and the objects that come back."""

import json
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, Literal, NewType

import pytest
from hosts import distilgpt2, generate_texts
from pydantic import BaseModel, Field, TypeAdapter, ValidationError, field_validator
from scripted import Scripted

from transformers_cfg import (
    Grammar,
    GrammarLogitsProcessor,
    InvalidOutput,
    attach,
    generate,
    stream,
)

pytestmark = pytest.mark.usefixtures("scripted_backend")


class Line(BaseModel):
    item: str
    count: int


class Order(BaseModel):
    lines: list[Line]
    status: Literal["open", "paid"]
    note: str | None = None


class Even(BaseModel):
    number: int

    @field_validator("number")
    @classmethod
    def is_even(cls, number):
        if number % 2:
            raise ValueError("it must be even")
        return number


@dataclass
class Loan:
    advance: int = 0  # the name of a TokenConstraint's method


def chat(text):
    return [{"role": "user", "content": text}]


ORDER = {"lines": [{"item": "Tea 2-3 é😀\n", "count": 120}, {"item": "", "count": -7}]}
ORDER |= {"status": "paid", "note": None}


@pytest.mark.parametrize(
    ("given", "text", "expected"),
    [
        (Order, json.dumps(ORDER), Order(**ORDER)),
        (Grammar.from_json_schema(Order), json.dumps(ORDER), Order(**ORDER)),
        (Order.model_json_schema(), json.dumps(ORDER), ORDER),
        (Loan, '{"advance": 3}', Loan(3)),
        (set[int], "[1, 2]", {1, 2}),
        (int | None, "null", None),
        (Literal["a", "b"], '"b"', "b"),
        (Annotated[int, Field(ge=5)], "7", 7),
        (NewType("Id", int), "7", 7),
        (TypeAdapter(tuple[int, bool]), "[1, true]", (1, True)),
        (Grammar.from_regex("[0-9]"), "7", None),
    ],
)
def test_parsed_is_the_object(given, text, expected):
    [completion] = generate(Scripted(text), "Go", given)
    *_, last = stream(Scripted(text), "Go", given)
    assert completion.text == text
    assert completion.parsed == last.parsed == expected
    assert type(completion.parsed) is type(expected)


def test_a_constraint_that_lacks_a_method_is_not_read_as_a_type():
    @dataclass
    class Unfinished:
        def allowed_tokens(self):
            return [1]

    with pytest.raises(TypeError, match=r"advance\(token_id\)"):
        generate(Scripted("{}"), "Go", Unfinished)


def test_each_prompt_may_have_its_own_type():
    model = Scripted(lambda prompt: prompt)
    found = generate(model, ["[1]", "free", "2"], [set[int], None, {"type": "integer"}])
    assert [each.parsed for each in found] == [{1}, None, 2]


def test_optional_keys_may_come_in_any_order():
    text = '{"note": "n", "lines": [], "status": "open"}'
    assert generate(Scripted(text), "Go", Order)[0].parsed.note == "n"


@pytest.mark.parametrize("options", [{}, {"num_beams": 2}, {"token_healing": True}], ids=str)
def test_a_real_model_gives_an_object(options):
    model, tokenizer = distilgpt2()
    kind = tuple[Literal["red", "blue"], bool]
    [completion] = generate(model, "JSON: ", kind, tokenizer=tokenizer, **options)
    assert completion.parsed == tuple(json.loads(completion.text))


def test_attach_and_the_processor_take_a_type():
    model, tokenizer = distilgpt2()
    kind = tuple[Literal["red", "blue"], bool]
    processor = GrammarLogitsProcessor(kind, tokenizer, max_new_tokens=19)
    texts = generate_texts(model, tokenizer, logits_processor=[processor])
    with attach(model, tokenizer):
        texts += generate_texts(model, tokenizer, grammar=[kind, kind], max_new_tokens=40)
    assert all(map(TypeAdapter(kind).validate_json, texts))


def test_a_validator_s_error_keeps_all_the_texts():
    model, prompts = Scripted(lambda prompt: f'{{"number": {prompt}}}'), ["2", "3", "4", "5"]
    for run in (generate, lambda *arguments: list(stream(*arguments))):
        with pytest.raises(
            InvalidOutput, match=r"completion 1 .* number: .*must be even"
        ) as raised:
            run(model, prompts, Even)
        error = raised.value
        assert error.text == '{"number": 3}' and isinstance(error.__cause__, ValidationError)
        assert [each.parsed and each.parsed.number for each in error.completions] == [
            2,
            None,
            4,
            None,
        ]
        assert sorted(error.errors) == [1, 3]


def test_a_text_that_is_cut_short_is_no_object():
    with pytest.raises(InvalidOutput, match="cut short") as raised:
        generate(Scripted("12345"), "Go", int, max_new_tokens=3, budget=False)
    assert raised.value.text == "123"


def test_with_a_grammar_a_validator_only_warns():
    with pytest.warns(UserWarning, match="must be even"):
        [completion] = generate(Scripted('{"number": 3}'), "Go", Grammar.from_json_schema(Even))
    assert (completion.text, completion.parsed) == ('{"number": 3}', None)


def test_a_retry_tells_the_model_the_reason_and_keeps_the_valid_texts():
    def answer(prompt):
        return f'{{"number": {8 if "must be even" in prompt else prompt[6]}}}'

    model = Scripted(answer)
    found = generate(model, [chat("3"), chat("2"), chat("5")], Even, retries=3)
    assert [(each.index, each.parsed.number) for each in found] == [(0, 8), (1, 2), (2, 8)]
    assert list(map(len, model.batches)) == [3, 2]
    assert 'assistant: {"number": 3}' in model.batches[1][0]


@pytest.mark.parametrize("prompt", ["Go", chat("Go")])
def test_retries_sample_anew_until_they_are_used_up(prompt):
    model = Scripted('{"number": 3}', context=30)  # which has no room for the reason
    with pytest.raises(InvalidOutput):
        generate(model, prompt, Even, retries=2, temperature=1, seed=0)
    assert len(set(model.seeds)) == len(model.batches) == 3


def test_a_stream_cannot_retry():
    with pytest.raises(ValueError, match="leave out retries"):
        stream(Scripted("1"), "Go", int, retries=1)


def is_part(old, new):
    if isinstance(old, dict):
        return all(key in new and is_part(value, new[key]) for key, value in old.items())
    if isinstance(old, list):
        return len(old) <= len(new) and all(map(is_part, old, new))
    return new.startswith(old) if isinstance(old, str) else old == new


@pytest.mark.parametrize("options", [{}, {"indent": 1, "ensure_ascii": False}], ids=str)
def test_in_a_stream_parsed_only_grows(options):
    value = ORDER | {"ratio": [1.5e-7, 10, True], "e1": "1e5"}
    model = Scripted(json.dumps(value, **options))
    known = [each.parsed for each in stream(model, "Go", dict, max_new_tokens=999)]
    assert known[0] == {} and known[-1] == value
    assert all(is_part(old, new) for old, new in pairwise(known))
    assert {"lines": [{"item": "Te"}]} in known
