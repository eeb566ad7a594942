"""Random schemas and values over a tiny alphabet, so that keywords meet each other often.

Run as a script, with a number of seconds, it fuzzes the reader against the jsonschema library.
"""

import json
import sys
import time
import warnings
from collections import Counter
from contextlib import suppress
from itertools import count, islice, permutations, product
from random import Random

from helpers import BYTES
from schema_oracle import Walker, dumps, validator_for

from transformers_cfg import Grammar, GrammarError

KEYS = ["a", "b", "c", "xa"]
NUMBERS = [-10, -2, -1, 0, 1, 2, 3, 4, 6, 10, 12, 100, -1.5, -0.25, 0.001, 0.5, 1.5, 2.25]
STRINGS = ["", "a", "b", "ab", "ba", "xa", "abc", "1", "a1", "é", "🦊", '"', "a\n", "10.0.0.1"]
PATTERNS = ["a", "^a", "b$", "^x", "^[a-c]+$", r"\d", "^.$", "^(ab|ba)*$", "[^a]", "^a.*b$"]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]
DRAFTS = {
    4: "http://json-schema.org/draft-04/schema#",
    7: "http://json-schema.org/draft-07/schema#",
    2020: "https://json-schema.org/draft/2020-12/schema",
}
WALKER = Walker(BYTES, [None, *(bytes([byte]) for byte in range(256))])


def random_value(rng, depth=2, kind=None):
    kind = kind or rng.choice(
        ["word", "number", "number", "string", "array", "object"][: 4 + 2 * depth]
    )
    if kind == "array":
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(4))]
    if kind == "object":
        return {key: random_value(rng, depth - 1) for key in rng.sample(KEYS, rng.randrange(4))}
    return rng.choice({"word": [None, True, False], "number": NUMBERS, "string": STRINGS}[kind])


class Maker:
    def __init__(self, rng):
        self.rng = rng
        self.draft = rng.choice([4, 7, 2020, 2020, 2020])
        self.kind = rng.choice(["number", "string", "array", "object", "object"])

    def document(self):
        shared = self.schema(1, self.kind, may_refer=False)
        schema = self.schema(self.rng.choice([1, 2, 2, 3]), self.kind)
        schema = schema if isinstance(schema, dict) else {}
        if self.rng.random() < 0.6:
            schema["type"] = self.kind
        return {"$schema": DRAFTS[self.draft], **schema, "definitions": {"shared": shared}}

    def schema(self, depth, kind, may_refer=True):
        rng = self.rng
        if rng.random() < 0.06:
            return rng.random() < 0.5 if self.draft > 4 else {}
        schema = {}
        for _ in range(rng.choice([1, 1, 2, 2, 3])):
            logical = depth > 0 and rng.random() < 0.45
            options = self.logic(depth, kind, may_refer) if logical else self.plain(depth, kind)
            keyword = rng.choice(list(options))
            schema[keyword] = options[keyword]()
            if keyword == "if":
                schema |= {k: options["not"]() for k in ("then", "else") if rng.random() < 0.7}
        return schema

    def inner(self, depth):
        rng = self.rng
        if rng.random() < 0.05:
            return {"$ref": "#"}
        if depth <= 0 or rng.random() < 0.3:
            values = [random_value(rng, 0) for _ in range(3)]
            return rng.choice([{"type": rng.choice(TYPES)}, {"enum": values}, {}])
        return self.schema(depth - 1, rng.choice(["number", "string", "array", "object"]))

    def logic(self, depth, kind, may_refer):
        def same():
            return self.schema(depth - 1, kind, may_refer)

        def several():
            return [same() for _ in range(self.rng.randint(1, 3))]

        options = {"allOf": several, "anyOf": several, "oneOf": several, "not": same, "if": same}
        if may_refer:
            options["$ref"] = lambda: "#/definitions/shared"
        if kind == "object":
            keyword = "dependentSchemas" if self.draft > 7 else "dependencies"
            options[keyword] = lambda: {self.rng.choice(KEYS): same()}
        return options

    def plain(self, depth, kind):
        rng, new = self.rng, self.draft > 7

        def small():
            return rng.randrange(4)

        def number():
            return rng.choice(NUMBERS)

        def keys():
            return rng.sample(KEYS, rng.randint(1, 2))

        def inner():
            return self.inner(depth)

        def rest():
            return False if rng.random() < 0.5 else inner()

        def flag_or_number():
            return number() if self.draft > 4 else rng.random() < 0.7

        if rng.random() < 0.2:
            return {
                "type": lambda: rng.sample(TYPES, rng.randint(1, 4)),
                "enum": lambda: [random_value(rng, 1, k) for k in (kind, kind, kind, None)],
                "const": lambda: random_value(rng, 1, kind),
            }
        if kind == "number":
            return {
                **dict.fromkeys(["minimum", "maximum"], number),
                **dict.fromkeys(["exclusiveMinimum", "exclusiveMaximum"], flag_or_number),
                "multipleOf": lambda: rng.choice([1, 2, 3, 10, 0.5, 0.25, 1.5, 0.01]),
                "type": lambda: "integer",
            }
        if kind == "string":
            return {
                **dict.fromkeys(["minLength", "maxLength"], small),
                "pattern": lambda: rng.choice(PATTERNS),
                "format": lambda: rng.choice(["ipv4", "colour"]),
            }
        if kind == "array":
            return {
                **dict.fromkeys(["minItems", "maxItems", "minContains", "maxContains"], small),
                **dict.fromkeys(["items", "contains"], inner),
                "prefixItems" if new else "items": lambda: [inner() for _ in range(small())],
                "unevaluatedItems" if new else "additionalItems": rest,
                "uniqueItems": lambda: True,
            }
        return {
            **dict.fromkeys(["additionalProperties", "unevaluatedProperties"], rest),
            "properties": lambda: {key: inner() for key in keys()},
            "required": keys,
            "patternProperties": lambda: {rng.choice(PATTERNS): inner()},
            "propertyNames": lambda: self.schema(min(depth, 1), "string", may_refer=False),
            "dependentRequired" if new else "dependencies": lambda: {rng.choice(KEYS): keys()},
            "minProperties": lambda: rng.choice([1, 2, 3]),
            "maxProperties": small,
        }


def orders(value):
    """The value with its keys in every order."""
    if isinstance(value, list):
        return map(list, product(*map(orders, value)))
    if not isinstance(value, dict):
        return [value]
    return (
        dict(zip(keys, values, strict=True))
        for keys in permutations(value)
        for values in product(*(orders(value[key]) for key in keys))
    )


def may_be_missed(schema):
    """A value is left out if it is valid in one way with a format and in another without."""
    text = json.dumps(schema)
    negates = any(f'"{keyword}"' in text for keyword in ("not", "oneOf", "if", "maxContains"))
    return negates and '"ipv4"' in text


def check(seed):
    """Fails on any disagreement, and otherwise returns what was compared."""
    rng, seen = Random(seed), Counter()
    maker = Maker(rng)
    schema = maker.document()
    is_valid = validator_for(schema)
    values = [random_value(rng, 2, rng.choice([maker.kind] * 4 + [None])) for _ in range(40)]
    key_order = rng.choice(["declared", "required", "any"])
    context = f"seed {seed}, {key_order}: {dumps(schema)}"
    try:
        grammar = Grammar.from_json_schema(schema, key_order=key_order)
    except GrammarError as error:
        if "strict=False" in str(error) or "limit" in str(error):
            return Counter(refused=1)
        grammar = None

    for value in values:
        if not is_valid(value):
            seen["invalid"] += 1
            assert not (grammar and grammar.accepts(dumps(value))), f"{dumps(value)}; {context}"
        elif grammar and any(grammar.accepts(dumps(v)) for v in islice(orders(value), 5000)):
            seen["valid"] += 1
        else:
            seen["missed"] += 1
            assert may_be_missed(schema), f"refuses {dumps(value)}; {context}"
    if rng.random() < 0.2:
        grammar = None
        with suppress(GrammarError):
            grammar = Grammar.from_json_schema(schema, additional_properties=False)
    for _ in range(8 if grammar else 0):
        if (text := WALKER.walk(grammar, rng)) is not None:
            seen["walks"] += 1
            assert is_valid(json.loads(text)), f"wrote {text}; {context}"
    return seen


def spoil(rng, value):
    """A copy in which a few parts are replaced with nonsense."""
    if rng.random() < 0.08:
        odd = [
            float("inf"),
            10**700,
            -1,
            1e300,
            5e-324,
            "#",
            "#/x",
            "\ud800",
            "(",
            {1: 2},
            b"",
            [[]],
        ]
        return rng.choice([*odd, random_value(rng), {"$id": "//["}, {"$dynamicRef": "#"}])
    if isinstance(value, dict):
        return {key: spoil(rng, item) for key, item in value.items()}
    return [spoil(rng, item) for item in value] if isinstance(value, list) else value


def check_nonsense(seed):
    """Whether a spoiled schema gives a grammar. Only a `GrammarError` may say no."""
    rng = Random(seed)
    schema = {key: spoil(rng, item) for key, item in Maker(rng).document().items()}
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            WALKER.walk(Grammar.from_json_schema(schema, strict=rng.random() < 0.5), rng, steps=30)
    except GrammarError:
        return False
    return True


if __name__ == "__main__":
    deadline, total = time.monotonic() + float(sys.argv[1]), Counter()
    for seed in count(int(sys.argv[2]) if len(sys.argv) > 2 else 0):
        try:
            total += check(seed) + Counter(schemas=1, spoiled=check_nonsense(seed))
        except AssertionError as failure:
            total["failures"] += 1
            print(failure)
        if time.monotonic() > deadline:
            sys.exit(dict(total))
