import calendar
import json
import re
from fractions import Fraction
from itertools import product
from random import Random

import pytest
from random_schemas import WALKER
from schema_oracle import dumps, validator_for

from transformers_cfg import Grammar

BOUNDS = [0, 1, 9, 10, 99, 100, 101, 1005, 0.5, 0.05, 0.0007, 1.001, 9.99, 10.5, 250.25, 1e-7, 2e21]
BOUNDS += [-bound for bound in BOUNDS]


def numerals_near(bound):
    for step in (0, 1, 0.1, 0.001, 1e-9, 90, bound / 2, bound * 9):
        for value in (bound - step, bound + step):
            yield from (f"{value:.0f}", f"{value:.1f}", f"{value:.4f}", f"{value:.10f}")
            yield from (repr(value), f"{value:.3e}", f"{value:.0E}") if value else ()


@pytest.mark.parametrize("kind", ["number", "integer"])
def test_bounds_are_exact(kind):
    rng = Random(0)
    for _ in range(100):
        low, high = sorted(rng.sample(BOUNDS, 2))
        lower = rng.choice(["minimum", "exclusiveMinimum", "ignored"])
        upper = rng.choice(["maximum", "exclusiveMaximum", "ignored"])
        schema = {"type": [kind, "null"], lower: low, upper: high}
        grammar, is_valid = Grammar.from_json_schema(schema), validator_for(schema)
        for text in {*numerals_near(low), *numerals_near(high)}:
            if text[0] == "-" and not float(text):
                continue
            expected = is_valid(json.loads(text)) and (
                kind == "number" or text.strip("-").isdigit()
            )
            assert grammar.accepts(text) == expected, (schema, text)


@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"exclusiveMaximum": 1}, "0.9999999999999999", "0.99999999999999999"),
        ({"exclusiveMinimum": 0}, "0." + "0" * 300 + "1", "0." + "0" * 400 + "1"),
        ({"exclusiveMinimum": 0}, "1e-300", "1e-400"),
        ({"minimum": 2**53 + 1}, str(2**53 + 1), f"{2**53 + 1}.0"),
        ({"maximum": 1e23}, str(int(1e23)), str(10**23)),
        ({"not": {"type": "integer"}}, "1.00000000001", "1.00000000000000000001"),
        ({"not": {"const": 4}}, "4.000001", "4.00000000000000000001"),
        ({"multipleOf": 7}, "7" * 30, "7" * 30 + ".0"),
    ],
)
def test_rounding_to_a_double_never_makes_a_number_invalid(schema, good, bad):
    grammar, is_valid = Grammar.from_json_schema(schema), validator_for(schema)
    assert grammar.accepts(good) and is_valid(json.loads(good))
    assert not grammar.accepts(bad) and not is_valid(json.loads(bad))


@pytest.mark.parametrize("size", [1, 3, 20, 700, 1024, 0.5, 0.01, 0.125, 1.5, 0.07])
@pytest.mark.parametrize("bounds", [{}, {"minimum": -3, "maximum": 7}, {"minimum": 2}])
def test_multiples_are_those_of_the_decimal_numeral(size, bounds):
    among, outside = (
        Grammar.from_json_schema({**bounds, **condition})
        for condition in ({"multipleOf": size}, {"not": {"type": "number", "multipleOf": size}})
    )
    values = [*range(-30, 30), *(n / 8 for n in range(-40, 60)), *(n * size for n in range(-9, 99))]
    for value, places in product(values, range(5)):
        exact = Fraction(text := f"{value:.{places}f}")
        if exact or text[0] != "-":
            inside = bounds.get("minimum", exact) <= exact <= bounds.get("maximum", exact)
            is_multiple = exact % Fraction(str(size)) == 0
            assert among.accepts(text) == (inside and is_multiple), text
            assert outside.accepts(text) == (inside and not is_multiple), text


def test_a_class_matches_each_spelling_of_its_characters_and_no_other():
    edges = [0x1F, 0x22, 0x2F, 0x5C, 0x7F, 0xFF, 0xABC, 0xD7FF, 0xE000, 0xFFFF, 0x103FF, 0x1F98A]
    codes = {edge + step for edge in edges for step in (-1, 0, 1)} - {0xD800, 0xDFFF} | {0x10FFFF}
    rng = Random(0)
    for _ in range(60):
        low, high = sorted(rng.sample(sorted(codes), 2))
        grammar = Grammar.from_json_schema({"pattern": f"^[\\u{{{low:x}}}-\\u{{{high:x}}}]$"})
        for code in codes:
            units = chr(code).encode("utf-16-be").hex(" ", 2).split()
            escapes = ["".join(f"\\u{case(u)}" for u in units) for case in (str.lower, str.upper)]
            for text in [dumps(chr(code)), *(f'"{escape}"' for escape in escapes)]:
                assert grammar.accepts(text) == (low <= code <= high), (low, high, text)
        assert not grammar.accepts(r'"\ud83e"')


@pytest.mark.parametrize(
    "pattern", ["^a", "b", "^a[ab]*b$", "^(a|b){2,4}$", "^(ab)+$", "^a*b*$", "^(?!aa)b?a*$", "^ab$"]
)
def test_a_pattern_and_lengths_hold_together(pattern):
    texts = ["".join(letters) for length in range(7) for letters in product("ab", repeat=length)]
    for least, most in [(0, 1), (0, 3), (2, 2), (3, 5), (4, 2**40)]:
        schema = {"pattern": pattern, "minLength": least, "maxLength": most}
        grammar = Grammar.from_json_schema(schema)
        expected = [t for t in texts if re.search(pattern, t) and least <= len(t) <= most]
        assert [text for text in texts if grammar.accepts(f'"{text}"')] == expected


def test_a_pattern_matches_anywhere_in_a_text():
    pieces = ["a", "b", ".", "(ab|b)", "(a+|)", "(b*c)", "(^a)", "(b$)", "(a(?!b))", "((?<=a)b)"]
    counts = ["", "", "*", "+", "?", "{2,}", "{2,3}", "{1,2}"]
    texts = ["".join(letters) for length in range(6) for letters in product("abc", repeat=length)]
    rng = Random(0)
    for _ in range(150):
        middle = "".join(rng.choice(pieces) + rng.choice(counts) for _ in range(rng.randint(1, 3)))
        pattern = rng.choice(["", "", "^", "c+|"]) + middle + rng.choice(["", "", "$"])
        grammar = Grammar.from_json_schema({"pattern": pattern})
        expected = [text for text in texts if re.search(pattern, text)]
        assert [text for text in texts if grammar.accepts(f'"{text}"')] == expected, pattern


def test_many_patterns_hold_together():
    patterns = [
        "a",
        "ab",
        "b$",
        "^c",
        "a.c",
        "^(ab|c)*$",
        "^.{2,4}$",
        "b{2,}",
        "(a?){2}c",
        "(?=.b)a",
    ]
    texts = ["".join(letters) for length in range(6) for letters in product("abc", repeat=length)]
    rng = Random(0)
    for _ in range(60):
        conditions = {pattern: rng.random() < 0.6 for pattern in rng.sample(patterns, 4)}
        parts = [{"pattern": p} if on else {"not": {"pattern": p}} for p, on in conditions.items()]
        schema = {"type": "string", "allOf": parts, **rng.choice([{}, {"maxLength": 4}])}
        grammar = Grammar.from_json_schema({"anyOf": [schema, {"type": "null"}]})
        for text in texts:
            holds = all(bool(re.search(p, text)) == on for p, on in conditions.items())
            fits = len(text) <= schema.get("maxLength", 5)
            assert grammar.accepts(f'"{text}"') == (holds and fits), (schema, text)


def test_dates_follow_the_calendar():
    grammar = Grammar.from_json_schema({"format": "date"})
    for year in range(1, 10000):
        assert grammar.accepts(f'"{year:04}-02-29"') == calendar.isleap(year)
    for month, day in product(range(14), range(33)):
        exists = 1 <= month <= 12 and 1 <= day <= calendar.monthrange(2031, month)[1]
        assert grammar.accepts(f'"2031-{month:02}-{day:02}"') == exists


FORMATS = {
    "date": ("2028-02-29", "0000-01-01"),
    "time": ("23:59:60Z", "12:00:00"),
    "date-time": ("2031-01-02T03:04:05.6+07:00", "2031-01-02T23:59:60Z"),
    "duration": ("P1Y2M3DT4H5M6S", "PT1D"),
    "email": ("a.b+c@example.org", "a..b@example.org"),
    "hostname": ("a" * 63 + ".org", "a" * 64 + ".org"),
    "ipv4": ("192.168.0.1", "192.168.0.01"),
    "ipv6": ("::ffff:192.168.0.1", "1::2::3"),
    "uri": ("https://u@[::1]:80/a%20b?q#f", "/relative"),
    "uri-reference": ("../a?q", "a b"),
    "uri-template": ("/a/{b,c:3}{?d*}", "/{a"),
    "uuid": ("2eb8aa08-aa98-11ea-b4aa-73b441d16380", "2eb8aa08aa9811eab4aa73b441d16380"),
    "json-pointer": ("/a~1b/0", "/a~2"),
    "relative-json-pointer": ("1/a", "01"),
    "regex": (r"^(a|[0-9]+)\.b{1,3}$", "(a"),
}


@pytest.mark.parametrize("name", FORMATS)
def test_a_format(name):
    schema = {"type": "string", "format": name}
    grammar, is_valid, rng = Grammar.from_json_schema(schema), validator_for(schema), Random(0)
    assert [grammar.accepts(dumps(text)) for text in FORMATS[name]] == [True, False]
    if name in ("uri-template", "relative-json-pointer"):
        return  # the library refuses {a:1000} and 102, which the RFCs allow
    texts = list(filter(None, (WALKER.walk(grammar, rng) for _ in range(40))))
    assert len(texts) > 20
    assert [text for text in texts if not is_valid(json.loads(text))] == []


def test_an_international_host_name_has_no_reserved_label():
    schema = {"format": "idn-hostname"}
    grammar, is_valid = Grammar.from_json_schema(schema), validator_for(schema)
    names = ["ab--c", "a.ab--c", "a--b", "abc--d", "a.b--c"]
    assert [grammar.accepts(dumps(name)) for name in names] == list(map(is_valid, names))


def test_a_listed_multiple_is_in_range_after_rounding():
    schema = {"multipleOf": 0.5, "exclusiveMinimum": 2**53, "maximum": 2**53 + 8}
    grammar, text = Grammar.from_json_schema(schema), f"{2**53}.5"
    assert not validator_for(schema)(json.loads(text))
    assert not grammar.accepts(text) and grammar.accepts(str(2**53 + 1))
