"""The grammars that every engine runs, each with a judge that does not use our kernel."""

import json
import re

import jsonschema

from transformers_cfg import Grammar

SCHEMA = {
    "type": "object",
    "properties": {
        "id": {"type": "integer", "minimum": 1, "maximum": 99},
        "ok": {"type": "boolean"},
    },
    "required": ["id", "ok"],
    "additionalProperties": False,
}
RECORD_GBNF = 'root ::= "[" [a-z]{1,6} ("," [0-9]{1,2}){0,2} "]"'
RECORD = Grammar.from_gbnf(RECORD_GBNF)
EMOJI = Grammar.from_gbnf("root ::= [😀-😏🦀-🦐]{1,2}")
ENDLESS = Grammar.from_gbnf('root ::= "[" [a-z] [a-z ]* "~"')  # no model wants to end it


def is_record(text):
    return bool(re.fullmatch(r"\[[a-z]{1,6}(,[0-9]{1,2}){0,2}\]", text))


def is_emoji(text):
    return bool(re.fullmatch("[😀-😏🦀-🦐]{1,2}", text))


def is_endless(text):
    return bool(re.fullmatch(r"\[[a-z][a-z ]*~", text))


def fits_schema(text):
    return jsonschema.Draft202012Validator(SCHEMA).is_valid(json.loads(text))


CASES = [
    (RECORD, is_record),
    (Grammar.from_json_schema(SCHEMA, whitespace="compact"), fits_schema),
    (EMOJI, is_emoji),
]


def counting_down(vocabulary, fail_at=None):
    """A user's constraint for the text "321"."""
    digits = {n: vocabulary._table.token_bytes.index(b"%d" % n) for n in (1, 2, 3)}

    class Countdown:
        def __init__(self):
            self.left = 3

        def allowed_tokens(self):
            if self.left == fail_at:
                raise KeyError("the user's own error")
            return [digits[self.left]] if self.left else vocabulary.eos_token_ids

        def advance(self, token_id):
            self.left -= 1

    return Countdown
