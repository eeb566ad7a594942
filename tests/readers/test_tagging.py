"""Grammars that copy from a given text."""

import random

import pytest
from languages import check_masks, sentences

from transformers_cfg import Grammar, GrammarError, tagged_spans


def taggings(text, tags, start=0):
    """Every output, with its spans."""
    if start == len(text):
        yield "", []
        return
    for rest, spans in taggings(text, tags, start + 1):
        yield text[start] + rest, spans
    for end in range(start + 1, len(text) + 1):
        part = text[start:end]
        for label, (opening, closing) in tags.items():
            for rest, spans in taggings(text, tags, end):
                yield opening + part + closing + rest, [(start, end, label, part), *spans]


def test_a_span_is_any_part_of_the_text(tuning):
    rng = random.Random(0)
    for _ in range(30):
        text = "".join(rng.choices("aé🦊", k=rng.randint(1, 8)))
        parts = {text[start:end] for end in range(len(text) + 1) for start in range(end)}
        assert sentences(Grammar.span(text)) == parts
        check_masks(Grammar.span(text), parts, "aé🦊")


def test_tagging_texts_that_look_like_tags(tuning):
    rng = random.Random(0)
    tags = {"a": ("<a>", "</a>"), "aa": ("<aa>", "</aa>")}
    for text in ["", "<a>", "</a>", *("".join(rng.choices("<a>/é", k=3)) for _ in range(8))]:
        outputs = [output for output, _ in taggings(text, tags)]
        check_masks(Grammar.tagged(text, list(tags)), outputs, "<a>/é")


@pytest.mark.parametrize("text", ["<a>é", "</a>", "a<a", "[[]]"])
@pytest.mark.parametrize("tags", [{"a": ("<a>", "</a>")}, {"x": ("[", "]x"), "y": ("[", "]")}])
def test_spans_come_back_with_their_offsets(text, tags):
    readings = {}
    for output, spans in taggings(text, tags):
        readings.setdefault(output, []).append(spans)
    for output, possible in readings.items():
        assert tagged_spans(output, text, tags) in possible


def test_a_long_text_through_real_tokens(llama3):
    text = "Zoë said that 1 < 2 in <PER> Köln. " * 300
    output = text.replace("Zoë", "<PER>Zoë</PER>").replace("Köln", "<LOC>Köln</LOC>")
    grammar = Grammar.tagged(text, ["PER", "LOC"])
    assert llama3.accepts(grammar, output)
    assert not llama3.accepts(grammar, output.replace("</LOC>", "</PER>", 1))
    spans = tagged_spans(output, text, ["PER", "LOC"])
    assert spans[:2] == [(0, 3, "PER", "Zoë"), (29, 33, "LOC", "Köln")]
    assert len(spans) == 600


@pytest.mark.parametrize(("output", "message"), [("<A>ab", "cut short"), ("ax", "differ at 'x'")])
def test_an_output_that_is_not_the_text_is_refused(output, message):
    with pytest.raises(ValueError, match=message):
        tagged_spans(output, "ab", ["A"])


def test_bad_arguments():
    with pytest.raises(GrammarError, match="empty"):
        Grammar.span("")
    with pytest.raises(GrammarError, match="empty"):
        Grammar.tagged("a", {"x": ("", "]")})
    with pytest.raises(TypeError, match="a list of labels"):
        Grammar.tagged("a", "PER")
