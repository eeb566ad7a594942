"""`from_regex` accepts what `re.fullmatch` accepts."""

import itertools
import random
import re
import sys

import pytest
from helpers import hard_cases
from languages import acceptor, sentences, texts

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._readers.regex import builder

ATOMS = [*"abA .^$", "", "[ab]", "[^a]", r"\w", r"\W", r"\s", r"\n", r"\b", r"\B", r"\A", r"\Z"]
ATOMS += ["(?<=a)", "(?<!b)", "(?<!a )", "(?<=[ab]|A)", r"(?<=\ba)", "(?<!a(?=b))"]
REPEATS = ["*", "+", "?", "{2}", "{1,2}", "{,2}", "{2,}", "*?", "+?", "??", "{1,3}?"]
GROUPS = ["(", "(?=", "(?!", "(?i:", "(?s:", "(?m:", "(?-i:", "(?a:"]
SHORT_TEXTS = texts("abA \n", 3) + texts("ab", 5)


def random_pattern(rng, depth, repeats=REPEATS, groups=GROUPS):
    def part():
        return random_pattern(rng, depth - 1, repeats, groups)

    kind = rng.random()
    if depth == 0 or kind < 0.15:
        return rng.choice(ATOMS if rng.random() < 0.6 else "ab")
    if kind < 0.5:
        return part() + part()
    if kind < 0.65:
        return f"(?:{part()}|{part()})"
    if kind < 0.85:
        return f"(?:{part()}){rng.choice(repeats)}"
    return f"{rng.choice(groups)}{part()})"


def disagreements(pattern, samples):
    accepts = acceptor(Grammar.from_regex, pattern)
    return [text for text in samples if accepts(text) != bool(re.fullmatch(pattern, text))]


@pytest.mark.parametrize("case", hard_cases("regex"), ids=lambda case: case["id"])
def test_hard_cases(case, llama3):
    assert not llama3.mistakes(Grammar.from_regex(case["source"]), case)


def test_random_patterns_agree_with_re():
    rng = random.Random(0)
    for _ in range(2000):
        pattern = rng.choice(["", "", "(?i)", "(?ms)"]) + random_pattern(rng, 4)
        assert not disagreements(pattern, SHORT_TEXTS), pattern


def test_counts_that_become_lengths_agree_with_re(monkeypatch):
    monkeypatch.setattr(builder, "_UNROLLED", 0)
    rng = random.Random(2)
    for _ in range(600):
        before, body, after = (random_pattern(rng, depth) for depth in (1, 2, 1))
        pattern = f"{before}(?:(?!{random_pattern(rng, 2)}){body}){rng.choice(REPEATS)}{after}"
        assert not disagreements(pattern, SHORT_TEXTS), pattern


def test_a_lookahead_in_a_long_repeat():
    grammar = Grammar.from_regex("<b>(?:(?!</b>).){2,100000}</b>")
    verdicts = [grammar.accepts(f"<b>{text}</b>") for text in ("a", "</", "a</b>b", "a" * 500)]
    assert verdicts == [False, True, False, True]


def test_masks_of_random_patterns_have_no_dead_ends():
    rng = random.Random(1)
    short = Grammar.from_regex("[abA \n]{0,3}")
    for _ in range(300):
        pattern = random_pattern(rng, 4)
        if expected := {text for text in texts("abA \n", 3) if re.fullmatch(pattern, text)}:
            assert sentences(Grammar.from_regex(pattern) & short) == expected, pattern


@pytest.mark.skipif(sys.version_info < (3, 11), reason="`re` has these from Python 3.11")
@pytest.mark.parametrize(
    "pattern",
    ["a*+a", "a*+b", "(?>a|ab)b", "(?>ab|a)b?", "(?:a|ab)++b", "a{1,2}+a", "(?>a*?)a", "a?+ab"],
)
def test_atomic_groups_and_possessive_repeats(pattern):
    assert not disagreements(pattern, texts("ab", 6))


@pytest.mark.parametrize(
    "pattern",
    [r"\w", r"\d", r"\S", r"[^\W\d_]", r"(?a)\w", "(?i)[a-z]", "(?ai)[a-z]", "(?i)[^k]", "(?i)ſ",
     "(?i)σ", "(?i)İ", "(?i)ß", "(?i)[ǅ-ǆ]", r"(?i)[\W]", "(?i)[𐐀-𐐃]", "(?i)𐐨", ".", "(?s)."],
)  # fmt: skip
def test_classes_and_case_folding_cover_unicode(pattern):
    codes = [*range(0x2200), *range(0x10400, 0x10450), *range(0xE000, 0x110000, 499)]
    assert not disagreements(pattern, map(chr, codes))


@pytest.mark.parametrize(
    ("pattern", "samples"),
    [
        (r"(?=.*[a-z])(?=.*[A-Z])(?=.*\d)(?=.*\W).{8,64}", ["aB3$aaaa", "aB3$aaa", "ab3$aaaa"]),
        (r"^(?!.*\.\.)(?!\.)[\w.]{1,64}(?<!\.)@\w+$", ["a.b@c", "a..b@c", ".a@c", "a.@c"]),
        (r"(?:(?!</end>).)*</end>", ["a</end</end>", "</end></end>", "a"]),
        (r"(?!000|666)\d{3}-(?!00)\d{2}", ["123-45", "666-45", "123-00"]),
        (r"(?x) \d+ \s  # a number" + "\n" + r" (?P<unit> k?g )", ["1 kg", "1  g", "٣ g"]),
        (r"(?:\b\w+\b[ ,]?){1,3}", ["é ü,x", "a b c d", "a  b"]),
        (r"\N{BULLET}\x41\101\u00e9", ["•AAé", "•AAe"]),
        ("a$\n?", ["a", "a\n", "a\n\n"]),
    ],
)
def test_patterns_that_people_write(pattern, samples):
    assert re.fullmatch(pattern, samples[0])
    assert not disagreements(pattern, samples)


def test_a_compiled_pattern_keeps_its_flags():
    grammar = Grammar.from_regex(re.compile("a . # any", re.IGNORECASE | re.DOTALL | re.VERBOSE))
    assert grammar.accepts("A\n")
    assert not grammar.accepts("a b")


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        (r"(a+)b\1", "1:6: a back-reference"),
        ("(?P<q>')(?P=q)", "1:9: a back-reference"),
        ("(a)?(?(1)b|c)", "1:5: a back-reference, or a condition"),
        ("ab(c", "1:3: missing \\)"),
        ("[z-a]", "1:2: bad character range"),
        (r"\p{L", "property is written as"),
        ("(?<name>a)", "a named group is"),
        ("a(?<!a)", "no text matches"),
    ],
)
def test_refusals_name_the_place_and_the_cause(pattern, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_regex(pattern)


def test_bytes_are_refused():
    with pytest.raises(TypeError, match="as a str"):
        Grammar.from_regex(re.compile(b"a"))


@pytest.mark.skipif(sys.version_info < (3, 11), reason="re has no atomic groups")
@pytest.mark.parametrize("body", ["(?:a*|b)*", "(?:|a)+b?", "(?:a?b?){1,3}", "(?:b|a*)*?b"])
def test_an_atomic_repeat_stops_after_an_empty_iteration(body):
    pattern = f"(?>{body})a?"
    texts = ["".join(each) for n in range(6) for each in itertools.product("ab", repeat=n)]
    accepted = list(filter(Grammar.from_regex(pattern).accepts, texts))
    assert accepted == list(filter(re.compile(pattern).fullmatch, texts))
