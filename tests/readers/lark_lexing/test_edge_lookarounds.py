"""Lookarounds at a terminal's edge, which see the text beside the terminal."""

import random
import re
from math import fsum
from unittest import mock

import pytest
from lexing_cases import all_texts, random_rules, written

from transformers_cfg import Grammar, GrammarError
from transformers_cfg._definition import Definition
from transformers_cfg._errors import Source
from transformers_cfg._grammar import grammar_of
from transformers_cfg._readers.lark.reader import Reader
from transformers_cfg._work_meter import WorkMeter

CASES = {
    "a keyword": (
        'start: NAME (AND NAME)*\nAND: /and\\b/\nNAME: /[x-z]+/\n%ignore " "',
        ["x and y", "xand y"],
        ["x andy"],
    ),
    "both sides": (
        'start: NAME (/\\band\\b/ NAME)*\nNAME: /[x-z]+/ | "()"\n%ignore " "',
        ["x and y", "()and()"],
        ["xand y", "x andy"],
    ),
    "a zero": ("start: (/0(?![1-9])/ | /[1-9]/)+", ["00", "10"], ["01", "101"]),
    "past the next terminal": ('start: /a(?=bbc)/ "b"* /[cd]/', ["abbc"], ["abc", "abbd", "abbbc"]),
    "across a gap": ('start: /f(?= *\\()/ ("(" | "[")\n%ignore " "', ["f  ("], ["f ["]),
    "far behind": ("start: /[ab]/* /(?<=ab)c/", ["abc", "bbabc"], ["bc", "bbc", "abac"]),
    "anchors": ('start: ("a" | /^b/ | /c\\Z/)*', ["baac"], ["ab", "ca"]),
    "the start of a line": ("start: (/(?m:^#)/ | /[a\\n]/)*", ["#a\n#"], ["a#"]),
    "longer than its terminal": ("start: /(?!--)./*", ["-a-"], ["a--"]),
    "nothing but a boundary": ("start: /[a-]/ /\\b/ /[a-]/", ["a-", "-a"], ["aa", "--"]),
    "$ in a first lookahead is the terminal's end": (
        'start: /(?!if$)[a-z]+\\b/+\n%ignore " "',
        ["iff i f"],
        ["if x", "x if"],
    ),
    "and so is the $ of each alternative": (
        'start: /(?!if$|or$)[a-z]+\\b/+\n%ignore " "',
        ["iff i f"],
        ["if x", "or x"],
    ),
    "a comment runs to its end": ('start: /a\\b/ "}"\n%ignore /#.*|\\n/', ["a#}\n}"], ["a#}"]),
    "an ignored terminal": ("start: /[ab]/+\n%ignore /(?<=a) /", ["a b"], ["b a", "a  b"]),
}


@pytest.mark.parametrize("name", CASES)
def test_through_real_masks(name, llama3):
    source, accept, reject = CASES[name]
    assert llama3.mistakes(Grammar.from_lark(source), {"accept": accept, "reject": reject}) == []


def test_a_way_that_the_neighbours_rule_out_is_never_begun():
    grammar = Grammar.from_lark('start: "x" /a\\b/ "b" | "y"')
    assert 'leaves the grammar at "x"' in grammar.explain("xab")
    with pytest.raises(GrammarError, match="no text matches"):
        Grammar.from_lark('start: /a\\b/ "b"')


def test_given_rules_keep_their_distance():
    source = 'start: /in\\b/ place /\\bnow/\n%ignore " "'
    for places in (["Oslo", "(Bly)"], ["Oslo", "(Bly)", "Rome"]):
        grammar = Grammar.from_lark(source, rules={"place": Grammar.from_choices(places)})
        assert grammar.accepts("in Oslo now") and grammar.accepts("in(Bly) now")
        assert not grammar.accepts("inOslo now") and not grammar.accepts("in Oslonow")
        assert grammar.accepts("in Rome now") == ("Rome" in places)


def test_llguidance_s_dialect_has_none():
    with pytest.raises(GrammarError, match=r"1:8: .*at its edge.*plain Lark"):
        Grammar.from_lark("start: /if\\b/{2}")


PATTERNS = [
    *(r"a", r"b+", r"-", r"[ab]", r"a\b", r"\bb", r"\b[ab]+\b", r"a\B", r"a(?!b)", r"b(?=-a)"),
    *(r"(?<!a)b", r"(?<=ab)-", r"(?<![ab]-)a", r"^a", r"-\Z", r"a+(?! *-)", r"a(?!b(?!a))"),
    *(r"(?<=a(?=b))[ab]", r"a(?!a)|b-", r"-?\b"),
]


def brute_force(rules, patterns, ignores, text):
    """Tries each split of the text, and asks `re` about each terminal in its place."""

    def matches(name, start, end):
        pattern = re.compile(f"(?:{patterns[name]})(?=.{{{len(text) - end}}}\\Z)")
        return pattern.match(text, start)

    def past_gaps(starts):
        spans = ((start, end) for start in starts for end in range(start, len(text) + 1))
        return {end for start, end in spans if not text[start:end].strip(" " * ignores)}

    ends = {(name, start): set() for name in rules for start in range(len(text) + 1)}

    def after(name, starts):
        if name in rules:
            return set().union(*(ends[name, start] for start in starts))
        places = ((at, end) for at in past_gaps(starts) for end in range(at, len(text) + 1))
        return {end for at, end in places if matches(name, at, end)}

    def after_items(items, places):
        for name, suffix in items:
            found = after(name, places)
            while suffix in ("*", "+") and (more := after(name, found) - found):
                found |= more
            places = found | places if suffix in ("?", "*") else found
        return places

    before = None
    while before != (before := sum(map(len, ends.values()))):
        for name, start in ends:
            ends[name, start].update(*(after_items(each, {start}) for each in rules[name]))
    return len(text) in past_gaps(ends["start", 0])


@pytest.mark.parametrize("seed", range(40))
def test_random_grammars_agree_with_re(seed):
    rng = random.Random(seed)
    patterns = dict(zip("ABC", rng.sample(PATTERNS, 3), strict=True))
    rules, ignores = random_rules(rng, list(patterns)), rng.random() < 0.5
    source = written(rules) + "".join(f"{name}: /{each}/\n" for name, each in patterns.items())
    try:
        accepts = Grammar.from_lark(source + '%ignore " "' * ignores).accepts
    except GrammarError as error:
        assert "no text matches" in str(error)
        accepts = set().__contains__
    for text in all_texts("ab- " if ignores else "ab-", 4):
        assert accepts(text) == brute_force(rules, patterns, ignores, text), (source, text)


def test_a_width_that_no_float_holds():
    huge = "(?:" * 40 + "a" + "){4000000000}" * 40
    assert Grammar.from_lark(f"start: /(?!b)(?:{huge})*c/").accepts("c")


def test_each_reading_gives_the_same_samples_for_the_same_work():
    source = r"""
    start: (/a(?=b)|a(?=c)|a(?=dd)|a(?=e)/ after | /f(?!g|\Z|hh|$)/ "g"?)+
    after: /[b-e]/ "1" | "b" "2" | "dd" | "c"
    """
    results, readers = set(), []
    for _ in range(20):
        readers.append(reader := Reader(Source(source)))  # which keeps its addresses in use
        with mock.patch.object(WorkMeter, "spend", autospec=True) as spend:
            grammar = grammar_of(Definition(reader.read()))
        work = fsum(call.args[1] for call in spend.call_args_list)
        results.add((round(work, 3), *map(grammar.sample, range(5))))
    assert len(results) == 1
