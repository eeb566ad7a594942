"""Judges the grammar of a Python type by pydantic, in both directions."""

import os
from random import Random

from pydantic import TypeAdapter
from random_schemas import WALKER

from transformers_cfg import Grammar

ROUNDS = int(os.environ.get("TYPE_ROUNDS", "1"))  # more make a longer search
_EDITS = [*'0019-+.:eTZ"/ aA_,', "", "", "00", "99999", "\\u00e9", "\\n"]


def check_both_ways(described, *values, **options):
    """Checks that the grammar takes what these values dump to, and that all it writes is valid."""
    adapter = described if isinstance(described, TypeAdapter) else TypeAdapter(described)
    grammar, rng = Grammar.from_json_schema(adapter, **options), Random(0)
    dumps = [
        adapter.dump_json(adapter.validate_python(value), by_alias=True, round_trip=True).decode()
        for value in values
    ]
    for text in dumps:
        assert grammar.accepts(text), f"blocked {text}: {grammar.explain(text)}"
    texts = [grammar.sample(seed) for seed in range(8 * ROUNDS)]
    texts += filter(None, (WALKER.walk(grammar, rng, steps=120) for _ in range(4 * ROUNDS)))
    # Small edits find the edges of a range, which a walk hardly ever meets.
    for _ in range(150 * ROUNDS):
        text = rng.choice(dumps if dumps and rng.random() < 0.7 else texts)
        at = rng.randrange(len(text))
        edited = text[:at] + rng.choice(_EDITS) + text[at + rng.randrange(2) :]
        if grammar.accepts(edited):
            texts.append(edited)
    for text in dict.fromkeys(texts):
        try:
            adapter.validate_json(text)
        except Exception as error:
            raise AssertionError(f"wrote {text}: {error}") from None
    return grammar
