"""`score_choices` against `choose`, and against models whose first token misleads."""

import json
import string
from collections import Counter

import jsonschema
import numpy as np
import pytest
from hosts import distilgpt2, flan_t5, llama_tokenizer, tiny_llama
from tables import Table

from transformers_cfg import Grammar, choose, generate, stream, tool_grammar
from transformers_cfg._runtime.generate import join

PIECES = [*string.printable[:98], '":', '",', ' "', '"}', "card", " lost", "art"]
LABELS = ["card", "card lost", "card lost or stolen", "cash", "art", "a, b", "a, c", "", "a b\n"]
TRAITS = [{}, {"can_cut": False, "is_ragged": False}, {"shortest_draft": 4}]


class Believer(Table):
    """A model that writes one of some texts, by their probabilities, and hardly any other."""

    def __init__(self, beliefs, **traits):
        super().__init__(PIECES, **traits)
        self.paths = {(*self.encode(text), self.end): p for text, p in beliefs.items()}

    def logits(self, row):
        odds, written = np.full(self.end + 1, 1e-9), tuple(row[1:])
        for path, probability in self.paths.items():
            if path[: len(written)] == written:
                odds[path[len(written)]] += probability
        if odds.max() < 1e-6:  # it is lost, and must not stay on a blank for ever
            odds[[self.pieces.index(blank.encode()) for blank in " \t\r\n"]] = 1e-12
        return np.log(odds).astype(np.float32)


def object_of(**properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


def text_of(model, grammar, **options):
    return generate(model, [0], grammar, **options)[0].text


@pytest.mark.parametrize("traits", TRAITS, ids=str)
def test_the_answer_is_that_of_choose(traits):
    differences = 0
    for seed in range(25):
        labels = LABELS[: 2 + seed % 8]
        model, grammar = Table(PIECES, seed, 3, **traits), Grammar.from_choices(labels)
        best = choose(model, [0], labels)[0].text
        assert text_of(model, grammar, score_choices=True) == best
        differences += text_of(model, grammar) != best
    assert differences > 5


@pytest.mark.parametrize("name", ["gpt2", "t5", "sentencepiece"])
def test_the_answer_is_that_of_choose_on_real_tokenizers(name):
    if name == "sentencepiece":
        model = tiny_llama(tokenizer := llama_tokenizer())
    else:
        model, tokenizer = distilgpt2() if name == "gpt2" else flan_t5()
    labels = ["card lost", "card lost or stolen", "cash machine", "top up", "the fee", "the end"]
    prompts = ["I was robbed. Intent:", "It costs too much, and that is:", "Where is an ATM?"]
    options = {"tokenizer": tokenizer, "score_choices": True, "logprobs": 0}
    completions = generate(model, prompts, Grammar.from_choices(labels), **options)
    best = [choices[0] for choices in choose(model, prompts, labels, tokenizer=tokenizer)]
    assert [c.text for c in completions] == [choice.text for choice in best]
    assert [c.logprob for c in completions] == pytest.approx([c.logprob for c in best], abs=1e-2)


TRAPS = {
    "an enum": (
        object_of(field={"enum": ["art", "physics"]}),
        {"field": "artery"},
        {"field": "physics"},
    ),
    "a boolean": (object_of(ok={"type": "boolean"}), {"ok": "TRAP"}, {"ok": False}),
    "a key": (
        object_of(name={"type": "integer"}, age={"type": "integer"}),
        {"nation": 1},
        {"age": 1},
    ),
    "a later item": (
        {"type": "array", "items": {"enum": ["cash", "loan"]}},
        ["loan", "cat"],
        ["loan", "loan"],
    ),
}


@pytest.mark.parametrize("traits", TRAITS, ids=str)
@pytest.mark.parametrize(
    ("layout", "whitespace"),
    [({}, "bounded"), ({"indent": 2}, "any"), ({"separators": (",", ":")}, "compact")],
    ids=str,
)
@pytest.mark.parametrize("kind", TRAPS)
def test_a_first_token_does_not_commit_the_model(kind, layout, whitespace, traits):
    schema, invalid, meant = TRAPS[kind]
    invalid, meant = (json.dumps(v, **layout).replace('"TRAP"', "the") for v in (invalid, meant))
    model = Believer({invalid: 0.7, meant: 0.3}, **traits)
    grammar = Grammar.from_json_schema(schema, whitespace=whitespace)
    assert text_of(model, grammar, max_new_tokens=60) != meant
    assert text_of(model, grammar, score_choices=True) == meant


def test_the_name_of_a_tool():
    call = '<tool_call>{{"name": "{}", "arguments": {{}}}}</tool_call>'.format
    tools = [{"name": name, "parameters": object_of()} for name in ("db.get_time", "db.weather")]
    model = Believer({call("db.get_weather"): 0.7, call("db.weather"): 0.3})
    grammar = tool_grammar(tools, tool_choice="required")
    assert "db.get_time" in text_of(model, grammar)
    assert text_of(model, grammar, score_choices=True) == call("db.weather")


@pytest.mark.parametrize(
    ("options", "shares"),
    [
        ({"temperature": 1.0}, [1 / 6, 2 / 6, 3 / 6]),
        ({"top_k": 2}, [0, 2 / 5, 3 / 5]),
        ({"top_p": 0.4}, [0, 0, 1]),
    ],
    ids=str,
)
def test_samples_follow_the_probabilities_of_whole_alternatives(options, shares):
    beliefs = {"artery": 0.4, "art": 0.1, "card": 0.2, "card lost": 0.3}
    model = Believer({f'{{"a": "{text}"}}': p for text, p in beliefs.items()})
    labels = list(beliefs)[1:]
    grammar = Grammar.from_json_schema({**object_of(a={"enum": labels}), "required": ["a"]})
    options = {"score_choices": True, "num_return_sequences": 300, "seed": 0, **options}
    counts = Counter(json.loads(c.text)["a"] for c in generate(model, [0], grammar, **options))
    assert [counts[label] / 300 for label in labels] == pytest.approx(shares, abs=0.07)


RECORD = object_of(
    kind={"enum": ["card", "card lost", "cash", 1, 12, None]},
    done={"type": "boolean"},
    note={"type": "string", "maxLength": 4},
    tags={"type": "array", "items": {"enum": ["art", "a"]}},
)


def test_a_model_that_agrees_costs_hardly_more_passes():
    script = json.dumps({"kind": "card lost", "done": True, "note": "ab", "tags": ["art", "a"]})
    plain, scored = (Table(PIECES, script=script) for _ in range(2))
    grammar = Grammar.from_json_schema(RECORD)
    assert text_of(plain, grammar) == text_of(scored, grammar, score_choices=True) == script
    assert len(scored.passes) <= 1.5 * len(plain.passes)


@pytest.mark.parametrize(
    "options",
    [{}, {"temperature": 1.0, "seed": 1}, {"forced_text": False}, {"logprobs": 1}],
    ids=str,
)
@pytest.mark.parametrize("limit", [2, 9, 14, 60])
def test_every_engine_gives_the_same_valid_texts_within_the_budget(limit, options):
    grammar, prompts = Grammar.from_json_schema(RECORD), [[token] for token in range(4)]
    options = {"score_choices": True, "max_new_tokens": limit, **options}
    first, *others = (generate(Table(PIECES, **t), prompts, grammar, **options) for t in TRAITS)
    assert all(other == first for other in others)
    for completion in first:
        jsonschema.validate(json.loads(completion.text), RECORD)
        assert len(completion.token_ids) <= limit
    streamed = join(list(stream(Table(PIECES), prompts[0], grammar, **options)))
    assert streamed.text == first[0].text


def test_without_a_budget_a_long_alternative_is_cut_short():
    grammar = Grammar.from_choices(["x" * 300, "y" * 300])
    [cut] = generate(
        Table(PIECES), [0], grammar, score_choices=True, max_new_tokens=3, budget=False
    )
    assert (len(cut.text), cut.finish_reason) == (3, "length")


def test_too_many_alternatives_are_left_to_masking():
    grammar = Grammar.from_choices(f"{n * n}" for n in range(100, 30_000))
    assert grammar.accepts(text_of(Table(PIECES), grammar, score_choices=True))


def test_the_engines_bans_count():
    model, tokenizer = distilgpt2()
    grammar, options = Grammar.from_choices([" New York", " New Zork"]), {"score_choices": True}
    bans = {"suppress_tokens": tokenizer.encode(" York")}
    for more, expected in [({}, " New York"), (bans, " New Zork")]:
        [answer] = generate(model, "I live in", grammar, tokenizer=tokenizer, **options, **more)
        assert answer.text == expected


def test_a_ban_on_every_alternative_is_overruled_with_a_warning():
    model, tokenizer = distilgpt2()
    arguments = model, "I live in", Grammar.from_choices([" Aardvark", " New York", " Zzz"])
    with pytest.warns(UserWarning, match="overruled"):
        [answer] = generate(*arguments, tokenizer=tokenizer, score_choices=True, min_new_tokens=9)
    assert answer.text == " New York"


@pytest.mark.parametrize(
    "options",
    [{"renormalize_logits": True}, {"min_p": 0.999, "temperature": 1.0, "num_return_sequences": 9}],
    ids=str,
)
def test_options_after_the_mask_apply_to_whole_alternatives(options):
    model, tokenizer = distilgpt2()
    labels = [" the qzx vbn", " London", " Paris", " Berlin"]
    best = choose(model, "I live in", labels, tokenizer=tokenizer)[0].text
    arguments = model, "I live in", Grammar.from_choices(labels)
    answers = generate(*arguments, tokenizer=tokenizer, score_choices=True, **options)
    assert {answer.text for answer in answers} == {best} != {labels[0]}


def test_a_text_that_fills_the_limit_pays_for_its_end():
    model, grammar = Believer({"xyz": 0.7, "a": 0.3}), Grammar.from_choices(["xy", "a"])
    for budget in (True, False):
        assert text_of(model, grammar, score_choices=True, max_new_tokens=2, budget=budget) == "a"


@pytest.mark.parametrize(
    "options",
    [{"max_new_tokens": 2}, {"max_new_tokens": 2, "budget": False}, {"stop": "y"}],
    ids=str,
)
def test_alternatives_that_are_cut_to_the_same_tokens_count_once(options):
    has_budget = options == {"max_new_tokens": 2}
    labels = ["a", *(f"xy{digit}" for digit in range(5)), *["xy"] * has_budget]
    model, grammar = Believer({"a": 0.5, "xy": 0.5}), Grammar.from_choices(labels)
    options = {"temperature": 1.0, "num_return_sequences": 200, "seed": 0, **options}
    texts = [c.text for c in generate(model, [0], grammar, score_choices=True, **options)]
    assert texts.count("a") / 200 == pytest.approx(0.5, abs=0.1)


def test_what_cannot_be_scored_whole_is_refused():
    with pytest.raises(ValueError, match="token by token; leave out score_choices"):
        text_of(Table(PIECES), Grammar.from_choices(LABELS), score_choices=True, num_beams=2)
    with pytest.raises(ValueError, match="does not list its alternatives"):
        text_of(Table(PIECES), lambda: None, score_choices=True)
