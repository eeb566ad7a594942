"""`generate` says where the token budget overruled the model."""

import json
import pickle

import numpy as np
import pytest
from clerk import FACTS, INVOICE, LINES, LISTED, NOTED, NUMBER, STATUS, TEXT, Clerk, record
from tables import Table, TableBackend

from transformers_cfg import BudgetError, BudgetWarning, Grammar, generate, stream

pytestmark = pytest.mark.filterwarnings("error")

MODES = {
    "greedy": {},
    "token by token": {"forced_text": False},
    "scored": {"logprobs": 1},
    "sampling": {"temperature": 1.0, "top_k": 20, "seed": 0},
    "beams": {"num_beams": 2},
    "particles": {"num_particles": 4, "seed": 0},
    "whole choices": {"score_choices": True},
}
each_mode = pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
BILL = record(total=NUMBER, status=STATUS)
COMPACT = {"separators": (",", ":")}


def quietly(model, grammar, limit, **options):
    return generate(model, "x", grammar, max_new_tokens=limit, on_budget="ignore", **options)[0]


@each_mode
def test_a_cut_text_is_named_and_the_facts_after_it_are_right(mode):
    with pytest.warns(BudgetWarning, match=r"character \d+, in /notes\. .*max_new_tokens") as told:
        [result] = generate(Clerk(NOTED), "x", INVOICE, max_new_tokens=45, **mode)
    assert [each.filename for each in told] == [__file__]
    assert result.parsed in NOTED[1:]
    assert (result.finish_reason, result.overruled_fields) == ("budget", ("/notes",))
    assert result.text[result.overruled_at :].lstrip() == '", "total": 431, "status": "overdue"}'


@each_mode
def test_a_made_up_value_is_named(mode):
    model = Clerk([FACTS, FACTS | {"status": "paid"}], **COMPACT)
    result = quietly(model, BILL, model.length(1), **mode)
    assert (result.parsed["status"], result.overruled_fields) == ("paid", ("/status",))
    assert result.text.index("status") < result.overruled_at <= result.text.index("paid")


@each_mode
def test_a_mask_that_was_only_narrowed_gives_no_warning(mode):
    model = Clerk([FACTS], **COMPACT)
    [result] = generate(model, "x", BILL, max_new_tokens=model.length(0), **mode)
    assert (result.parsed, result.finish_reason) == (FACTS, "budget")
    assert (result.overruled_at, result.overruled_fields) == (None, ())


@pytest.mark.parametrize(
    ("schema", "documents", "spare", "fields"),
    [
        (record(lines=LINES, total=NUMBER, status=STATUS), LISTED, 80, ["/lines"]),
        (record(lines=LINES, total=NUMBER, status=STATUS), LISTED, 0, ["/lines"]),
        (
            record("item", "lines", item=TEXT, lines=LINES, total=NUMBER, status=STATUS),
            [{"item": "box", **FACTS}, FACTS],
            0,
            ["/item", "/lines"],
        ),
        (
            record("price", total=NUMBER, status=STATUS, price=NUMBER),
            [{**FACTS, "price": 5}, FACTS],
            0,
            ["/price"],
        ),
        (
            {"type": "array", "items": record(**{"a/b": NUMBER}), "minItems": 1},
            [[{"a/b": 431}], [{"a/b": 4}]],
            0,
            ["/0/a~1b"],
        ),
        ({"type": "object", "additionalProperties": NUMBER}, [{"a": 1}, {}], 0, [""]),
    ],
)
def test_the_fields_that_were_cut_or_left_out(schema, documents, spare, fields):
    model = Clerk(documents, **COMPACT)
    result = quietly(model, schema, model.length(-1) + spare)
    assert result.parsed in documents[1:]
    assert list(result.overruled_fields) == fields


def test_a_value_that_came_with_a_longer_token_is_named():
    model = Table(['{"ok":', " ", " true", "true", "}", *'{"ok:truefalsx'])
    model.logits = lambda row: -np.arange(model.end + 1, dtype=np.float32)
    result = quietly(model, record(ok={"type": "boolean"}), 3, forced_text=False)
    assert (result.text, result.overruled_fields) == ('{"ok": true}', ("/ok",))


def test_offsets_count_characters_of_the_text():
    model, grammar = Table(["é", ".", "x"], script="é" * 9), Grammar.from_regex(r"é*\.")
    result = quietly(model, grammar, 4)
    assert (result.text, result.overruled_at, result.overruled_fields) == ("ééé.", 3, ())


def test_a_text_that_only_the_limit_ends_counts_as_overruled():
    model, grammar = Table(["a", "b", "x"], script="abab"), Grammar.from_regex("(ab)+")
    assert [quietly(model, grammar, n).overruled_at for n in (2, 3, 5)] == [2, 2, None]


def test_a_sample_is_overruled_just_if_it_differs_from_that_with_no_budget():
    model, grammar = Table(["a", "b", ".", "x"]), Grammar.from_regex(r"[ab]*\.")
    options = {"temperature": 1.0, "seed": 0, "num_return_sequences": 60, "on_budget": "ignore"}
    free = generate(model, "x", grammar, max_new_tokens=99, budget=False, **options)
    bound = generate(model, "x", grammar, max_new_tokens=3, **options)
    kept = [each.overruled_at is None for each in bound]
    assert kept == [one.text == other.text for one, other in zip(free, bound, strict=True)]
    assert 5 < sum(kept) < 55


def test_a_beam_that_won_only_because_its_rival_was_cut():
    model = Clerk([])
    model.texts = ["aaaaaa.", "b."]
    result = quietly(model, Grammar.from_regex(r"a+\.|b\."), 4, num_beams=2)
    assert (result.text, result.overruled_at) == ("b.", 0)


def test_an_engine_that_shows_no_logits_counts_each_narrowed_mask(monkeypatch):
    def run(backend, request):
        for output in request.outputs:
            state = output.start()
            while not output.finished:
                logits = backend.table.logits([0, *output.tokens])
                state.advance(token := max(state.allowed_tokens(), key=logits.__getitem__))
                output.add([token])

    monkeypatch.setattr(TableBackend, "can_step", False)
    monkeypatch.setattr(TableBackend, "run", run)
    result = quietly(Clerk(NOTED), INVOICE, 45)
    assert result.parsed in NOTED[1:]
    assert result.overruled_at <= result.text.index('", "total')
    assert "/notes" in result.overruled_fields
    assert quietly(Clerk(NOTED), INVOICE, 200).overruled_at is None


def test_the_error_keeps_the_whole_batch():
    grammars = [Grammar.from_choices(["box"]), INVOICE, INVOICE]
    with pytest.raises(BudgetError, match=r"completion 1: .* in /notes\..* 1 more") as caught:
        generate(Clerk(NOTED), ["x"] * 3, grammars, max_new_tokens=45, on_budget="raise")
    first, second, _ = pickle.loads(pickle.dumps(caught.value)).completions
    assert (first.text, first.overruled_at, second.parsed["total"]) == ("box", None, 431)


def test_a_stream_tells_on_its_last_piece():
    with pytest.warns(BudgetWarning, match="/notes"):
        *pieces, last = stream(Clerk(NOTED), "x", INVOICE, max_new_tokens=45)
    assert {each.overruled_at for each in pieces} == {None}
    assert last.overruled_at == quietly(Clerk(NOTED), INVOICE, 45).overruled_at

    text = ""
    with pytest.raises(BudgetError) as caught:
        for piece in stream(Clerk(NOTED), "x", INVOICE, max_new_tokens=45, on_budget="raise"):
            text += piece.text
    assert caught.value.completions[0].parsed == json.loads(text)


@pytest.mark.parametrize("call", [generate, stream])
def test_an_unknown_value_is_refused_before_the_model_runs(call):
    with pytest.raises(ValueError, match='on_budget must be "warn", "raise" or "ignore"'):
        call(Clerk(NOTED), "x", INVOICE, on_budget="error")
