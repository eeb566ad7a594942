"""Unicode properties and POSIX classes, judged by the `regex` module and by pydantic."""

import itertools
import json
import re
from typing import Annotated

import lark
import pytest
import regex
from pydantic import Field, TypeAdapter, ValidationError

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._readers.regex.posix import POSIX_MEMBERS

TEXTS = ["".join(t) for n in range(3) for t in itertools.product("aZpL1٣ -_\\λΩ한#", repeat=n)]
PATTERNS = [
    *(r"\p{L}+", r"\P{L}", r"\pL\PN", r"\p{^Lu}", r"\P{^Lu}", r"\p{Script=Greek}\p{sc:Hangul}?"),
    *(r"[\p{L} ]+", r"[^\p{L}]", r"[^\P{Ll}a]", r"[\p{Nd}\p{Lu}]{2}", r"\p{Lu}|\p{N}|_"),
    *(r"[\p{N}-_]", r"[a-\p{N}]", r"[\p{Lu}-\p{N}]", r"[-\p{N}-]", r"\p{L}-", r"-\p{L}"),
    *(r"(?!\p{Greek})\p{L}.", r".(?<=\p{N}).", r"\\pL?", r"[\\pL]", r"\\\p{L}", r"\--?\p{N}?"),
]


def accepted(grammar, spell=str):
    return [text for text in TEXTS if grammar.accepts(spell(text))]


def as_json(text):
    return json.dumps(text, ensure_ascii=False)


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_property_means_the_same_in_a_regex_and_a_schema(pattern):
    expected = [text for text in TEXTS if regex.fullmatch(pattern, text)]
    assert expected
    assert accepted(Grammar.from_regex(pattern)) == expected
    schema = {"type": "string", "pattern": f"^(?:{pattern})$"}
    assert accepted(Grammar.from_json_schema(schema), as_json) == expected


@pytest.mark.parametrize(
    "pattern",
    [
        r"(?i)\p{Lu}+",
        r"(?i:[^\p{Greek}z])",
        "(?x: \\p{L} # a [ in a comment, and \\p{Nothing}\n [#\\p{N}] )",
        r"[\ud800-\udfff]|\ud801|\p{Lu}",
        "[\ud800a]\\p{N}",
    ],
    ids=ascii,
)
def test_a_property_with_flags_and_surrogates(pattern):
    expected = [text for text in TEXTS if regex.fullmatch(pattern, text)]
    assert accepted(Grammar.from_regex(pattern)) == expected


def test_properties_in_lark():
    text = r"""
start: WORD MARK? | /\p{Nd}/
WORD: /\p{Lu}/ | /[\p{Script=Greek}_]/ | "a"
MARK: /\P{L}/
"""
    parser = lark.Lark(text, regex=True)

    def parses(candidate):
        try:
            return bool(parser.parse(candidate))
        except lark.LarkError:
            return False

    assert accepted(Grammar.from_lark(text)) == list(filter(parses, TEXTS))


@pytest.mark.parametrize(
    ("pattern", "column", "message"),
    [
        (r"\p{L}+\p{Lettre}", 7, "no Unicode property 'Lettre'"),
        (r"\p{Greek}-\pL(", 14, "unterminated subpattern"),
        (r"[\p{L}-a]\q", 10, "bad escape"),
        (r"a\P{L", 2, "property is written as"),
        (r"[a--\p{L}]", 2, "bad character range"),
        (r"[\--\p{L}]", 5, "cannot end a range"),
        (r"a[_[:alpha:]]", 4, "no POSIX classes; write A-Za-z for"),
        (r"[[:^digit:]]", 2, "write a class without 0-9"),
    ],
)
@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_an_error_has_its_column_in_the_pattern_as_written(pattern, column, message):
    with pytest.raises(GrammarError, match=message) as caught:
        Grammar.from_regex(pattern)
    assert caught.value.column == column


def test_lark_reads_a_posix_class_as_llguidance_does():
    assert accepted(Grammar.from_lark("start: /[[:alpha:]]+/")) == accepted(
        Grammar.from_regex("[A-Za-z]+")
    )


@pytest.mark.parametrize("pattern", [r"[\[:alpha:]]", "[:alpha:]", r"\[[:alpha:]]"])
def test_what_only_looks_like_a_posix_class(pattern):
    plain = Grammar.from_regex(pattern)
    in_schema = Grammar.from_json_schema({"type": "string", "pattern": f"^{pattern}$"})
    for text in ["a", "a]", "b", "[a]", ":]"]:
        expected = bool(re.fullmatch(pattern, text))
        assert plain.accepts(text) == in_schema.accepts(as_json(text)) == expected


@pytest.mark.parametrize("form", ["[[:{}:]]", "[[:^{}:]]", "[^é[:{}:]_]", "[[:{}:][:digit:]-]"])
@pytest.mark.parametrize("name", POSIX_MEMBERS)
def test_a_posix_class_in_a_schema_is_pydantics(name, form):
    adapter = TypeAdapter(Annotated[str, Field(pattern=f"^{form.format(name)}$")])
    grammar = Grammar.from_json_schema(adapter)
    for text in [*map(chr, range(130)), "é", "٣", "a]"]:
        try:
            is_valid = adapter.validate_python(text) == text
        except ValidationError:
            is_valid = False
        assert grammar.accepts(as_json(text)) == is_valid, text


def test_an_unknown_posix_class_in_a_schema():
    with pytest.raises(GrammarError, match=r"#/pattern: .*did you mean 'alpha'"):
        Grammar.from_json_schema({"pattern": "[[:alfa:]]"})


def test_properties_count_against_the_limit(limits):
    limits(expansion=2000)
    Grammar.from_regex(r"\p{L}" * 50)
    with pytest.raises(GrammarError, match="too many large classes"):
        Grammar.from_regex("".join(rf"[\p{{L}}{chr(0x2190 + n)}]" for n in range(50)))
