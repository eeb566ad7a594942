"""Hostile patterns and grammars are read, or refused by the name of a limit."""

import json
import random
from concurrent.futures import CancelledError
from functools import reduce
from threading import Event

import pytest
from structural_tag_cases import TEXT, const, in_turn, of, schema, tag, triggered

from transformers_cfg import Grammar, GrammarError, set_limits
from transformers_cfg._readers.lark import modules
from transformers_cfg._readers.regex import read_ecma_search
from transformers_cfg._readers.regex.unicode import with_property
from transformers_cfg._work_meter import WorkMeter, shared_allowance

DEEP = 200_000


@pytest.fixture
def small_limits():
    before = set_limits(expansion=10_000, source_size=500_000)
    yield
    set_limits(**before)


def chain(line, last, count=60):
    return "\n".join(line.format(this=n, next=n + 1) for n in range(count)) + f"\n{last}"


HOSTILE_PATTERNS = {
    "parentheses": ("(" * DEEP + ")" * DEEP, "limit expansion"),
    "fewer parentheses": ("(" * 300 + ")" * 300, "limit nesting"),
    "lookaheads": ("(?=" * 201 + ")" * 201, "limit nesting"),
    "size": ("a" * 500_001, "limit source_size"),
    "count": ("a{99999999999}", "limit of 4,294,967,294"),
    "digits": ("a{" + "9" * 5000 + "}", "limit of 4,294,967,294"),
    "subsets": ("(?:(?!a[ab]{40})[ab])*", "limit expansion"),
    "many automata": ("|".join(["(?:(?!a[ab]{5})[ab])*"] * 500), "limit expansion"),
    "boundaries": (r"\b" * 10_000 + "a", "limit expansion"),
    "classes": ("".join(rf"[\w{chr(0x3000 + n)}]" for n in range(2000)), "limit expansion"),
    "operators": ("a*" * 5000, "limit expansion"),
    "groups that are copied": ("(?:" * 100 + "a" * 5000 + ")" * 100, "limit expansion"),
    "brackets in classes": ("(?:[)]" * 100 + "a" * 5000 + ")" * 100, "limit expansion"),
    "brackets in comments": ("(?x)" + "(?:#)\n" * 100 + "a" * 5000 + ")" * 100, "limit expansion"),
    "common prefix": ("a" * 12_000 + "b|" + "a" * 12_000, "limit expansion"),
}
PADDING = "\n//" + "x" * 400_000
HOSTILE_LARK = {
    "parentheses": ("start: " + "(" * DEEP + '"a"' + ")" * DEEP, "limit nesting"),
    "doubling": ("start: T0\n" + chain("T{this}: T{next} T{next}", 'T60: "a"'), "limit expansion"),
    "chain": ("start: T0\n" + chain("T{this}: T{next}", 'T600: "a"', 600), "limit nesting"),
    "templates": ('start: t{"a"}\nt{x}: x | t{w{x}}\nw{x}: x x', "limit expansion"),
    "count": ('start: "a"~' + "9" * 5000, "limit of 4,294,967,294"),
    "backslashes": ('start: "' + "\\" * 200, "to close this literal"),
    "blank lines": ('start: "a"' + "\n" * 100_000, "limit expansion"),
    "lazy": ("start: /.*?a[ab]{40}/", "limit expansion"),
    "ignored": ('start: "a"\n' + chain(r"%ignore /\u4e{this:02}+/", ""), "limit expansion"),
    "names": ('a: "a"\nstart: ' + "a " * 6000, "limit expansion"),
    "names without blanks": ('a: "a"\nA: "b"\nstart: ' + "aA" * 3000, "limit expansion"),
    "patterns": ("start: " + "|".join(rf"/\w{n}/" for n in range(1000)), "limit expansion"),
    "a comment buys no work": ("start: /" + "a*" * 5000 + "/" + PADDING, "limit expansion"),
    "endings": ('start: "a"\n%ignore /' + "b" * 5000 + "c?" * 50 + "/", "limit expansion"),
}
DIALECT = "%llguidance {}\nstart: "
LONG_LIST = "%json " + json.dumps({"prefixItems": [{"const": "a"}] * 100})
HOSTILE_LARK |= {
    f"llguidance: {name}": (DIALECT + text, f"limit {limit}")
    for name, (text, limit) in {
        "parentheses": ("(" * DEEP, "nesting"),
        "grammars": ("%lark { start: " * 300, "nesting"),
        "JSON": ("%json " + "[" * DEEP, "nesting"),
        "conditions": ("p::0\np::_: %if " + "not(" * 2000, "nesting"),
        "groups": ("/" + "(" * 300 + ")" * 300 + "/", "nesting"),
        "names": ("a " * 20_000, "expansion"),
        "literal": ('"' + "a" * 400_000 + '"', "expansion"),
        "doubling": ("T0\n" + chain("T{this}: T{next} T{next}", 'T60: "a"'), "expansion"),
        "classes": (" ".join(rf"/[\w{n}]/" for n in range(10)), "expansion"),
        "values": ('p::0\np::_: "a" p::incr(_) |', "expansion"),
        "pieces": ('%regex {"substring_words": "' + "a " * 5000 + '"}', "expansion"),
        "schemas": (" ".join(LONG_LIST.replace('"a"', str(n)) for n in range(50)), "expansion"),
        "rivals": (
            " ".join(f"r{n}?" for n in range(200))
            + "\n"
            + chain('r{this}[lazy]: /.*/ "{this}"', "", 200),
            "expansion",
        ),
    }.items()
}
EDGE = "start: /a\\b/ "
HOSTILE_LARK |= {
    f"edges: {name}": (text, "limit expansion")
    for name, text in {
        "a count in a rule": EDGE + '"-"~0..1000000',
        "a count in a terminal": EDGE + "/-{0,1000000}/",
        "subsets of terminals": EDGE + '("-" | "+")* "-" ("-" | "+")~40',
        "subsets of characters": EDGE + "/[-+]*-[-+]{40}/",
        "undecided": "start: (/a(?=.{40}a)/ | /b(?=.{40}b)/)* /c*/",
        "behind": "start: /[ab]/* /(?<=a.{40})c/",
    }.items()
}
HOSTILE_LALR = {
    "options": "start: " + " ".join(f'"{n}"?' for n in range(60)),
    "counts": 'start: ("a" | "b")~40',
    "large counts": "start: (" + "|".join(f'"{n}"' for n in range(20)) + ")~1000",
    "empty groups": 'start: "a" (((()~49)~49)~49)~49',
    "counts of zero": 'start: "a" (((("b"~0)~49)~49)~49)~49',
    "an unused rule": 'start: "a"\nunused: ("a" | "b")~40',
    "an unused terminal": 'start: "a"\n' + chain("T{this}: T{next} T{next}", 'T60: "a"'),
    "an unused template": 'start: "a"\nunused: t{"a"}\nt{x}: x | t{w{x}}\nw{x}: x x',
    "states": 'start: r0\nr0: ("a" | "b") r0 | "a" r1\n'
    + chain('r{next}: ("a" | "b") s{next}\ns{this}: r{next}', 's30: "c"', 30),
    "a slow keyword test": 'start: /(a*)*b/ | "' + "a" * 3000 + '"',
}
HOSTILE_GBNF = {
    "items": "." * 50_000,
    "alternatives": "|" * 50_000,
    "parentheses": "(" * 50_000,
    "operators": '"a"' + "*" * 50_000,
    "members": "[" + "a" * 100_000 + "]",
    "escapes": '"' + r"\n" * 100_000 + '"',
    "ids": "<[" + "1," * 50_000 + "1]>",
    "marks": "a" + "\u0301" * 50_000,
    "rules": '"a"' + "".join(f"\nr{n} ::= ." for n in range(10_000)),
}


def nested(wrap, depth):
    return reduce(lambda inner, _: wrap(inner), range(depth), const("a"))


WORDS = [f"<{n}>" for n in range(3000)]
HOSTILE_TAGS = {
    "depth": (nested(lambda inner: of("star", content=inner), 300), "limit nesting"),
    "depth as text": ('{"format": ' * 40_000, "limit nesting"),
    "size": (" " * 500_001, "limit source_size"),
    "doubling": (nested(lambda inner: in_turn(inner, inner), 60), "limit expansion"),
    "a literal": (const("a" * 400_000), "limit expansion"),
    "excludes": (of("any_text", excludes=WORDS), "limit expansion"),
    "a long exclude": (of("any_text", excludes=["ab" * 5000]), "limit expansion"),
    "a schema's excludes": (schema(True, excludes=WORDS), "at most 32 strings"),
    "ends": (tag("", in_turn(*[TEXT] * 100), WORDS[:100]), "limit expansion"),
    "triggers": (triggered(WORDS[:900], *(tag(w, TEXT, "") for w in WORDS[:900])), "expansion"),
    "schemas": (in_turn(*(schema({"const": word}) for word in WORDS[:500])), "limit expansion"),
    "patterns": (in_turn(*[of("regex", pattern="a*" * 100)] * 100), "limit expansion"),
    "grammars": (in_turn(*[of("grammar", grammar="root ::= " + ".?" * 300)] * 99), "expansion"),
    "count": (of("repeat", min=10**5000, max=-1, content=TEXT), "to 4,294,967,294"),
}


@pytest.mark.parametrize("name", HOSTILE_TAGS)
def test_hostile_structural_tags(name, small_limits):
    format, message = HOSTILE_TAGS[name]
    with pytest.raises(GrammarError, match=message):
        Grammar.from_structural_tag(format)


@pytest.mark.parametrize("name", HOSTILE_LALR)
def test_hostile_lalr_grammars(name, small_limits):
    with pytest.raises(GrammarError, match="limit expansion"):
        Grammar.from_lark(HOSTILE_LALR[name], lexer="contextual")


@pytest.mark.parametrize("name", HOSTILE_PATTERNS)
def test_hostile_patterns(name, small_limits):
    pattern, message = HOSTILE_PATTERNS[name]
    with pytest.raises(GrammarError, match=message):
        Grammar.from_regex(pattern)


@pytest.mark.parametrize("name", HOSTILE_LARK)
def test_hostile_lark_grammars(name, small_limits):
    text, message = HOSTILE_LARK[name]
    with pytest.raises(GrammarError, match=message):
        Grammar.from_lark(text)


@pytest.mark.parametrize("name", HOSTILE_GBNF)
def test_hostile_gbnf_grammars(name, small_limits):
    with pytest.raises(GrammarError, match="limit expansion"):
        Grammar.from_gbnf("root ::= " + HOSTILE_GBNF[name])


READERS = {
    "gbnf": lambda: Grammar.from_gbnf("root ::= " + '"a"? ' * 500),
    "lark": lambda: Grammar.from_lark("start: " + '"a"? ' * 100),
    "regex": lambda: Grammar.from_regex("a?" * 200),
    "schema": lambda: Grammar.from_json_schema({"prefixItems": [{"const": "a"}] * 100}),
    "tag": lambda: Grammar.from_structural_tag(in_turn(*[const("a")] * 200)),
}


@pytest.mark.parametrize("name", READERS)
def test_readers_can_share_one_allowance(name, small_limits):
    def read_many():
        for _ in range(60):
            READERS[name]()

    with pytest.raises(GrammarError, match="together with what was read"), shared_allowance():
        read_many()
    read_many()


def test_a_unicode_property_costs_the_same_when_it_is_cached():
    def cost(pattern):
        meter = WorkMeter("the pattern")
        read_ecma_search(pattern, meter)
        return meter.spent

    with_property.cache_clear()
    assert cost(r"\p{Greek}\p{Lu}") == cost(r"\p{Greek}\p{Lu}")


def test_a_standard_lark_grammar_costs_the_same_when_it_is_cached(limits):
    modules._standard.cache_clear()
    limits(expansion=200)  # less than it takes to parse common.lark
    with shared_allowance():
        assert Grammar.from_lark("start: DIGIT\n%import common.DIGIT").accepts("1")


@pytest.mark.parametrize("name", READERS)
def test_readers_can_be_cancelled(name):
    cancelled = Event()
    with shared_allowance(cancelled), shared_allowance():
        READERS[name]()
        cancelled.set()
        with pytest.raises(CancelledError):
            READERS[name]()
    READERS[name]()


def test_only_the_first_definitions_that_are_replaced_get_a_warning():
    with pytest.warns(UserWarning, match="replaces") as caught:
        assert Grammar.from_gbnf('root ::= "a"\n' * 1000 + 'root ::= "b"').accepts("b")
    assert len(caught) == 10


def test_a_huge_name_is_not_compared_with_others():
    name = "ab" * 5000
    with pytest.raises(GrammarError, match="is not defined; define it"):
        Grammar.from_gbnf(f'root ::= {name}\n{name}c ::= "a"')
    with pytest.raises(GrammarError, match="is not defined; define it"):
        Grammar.from_lark(f'start: {name}\n{name}c: "a"')


def test_files_that_import_each_other_twice(tmp_path, small_limits):
    for level in range(40):
        for side in "ab":
            imports = f"%import .a{level + 1}.start -> x\n%import .b{level + 1}.start -> y"
            text = f"start: x y\n{imports}" if level < 39 else 'start: "a"'
            (tmp_path / f"{side}{level}.lark").write_text(text)
    with pytest.raises(GrammarError, match="imports too much"):
        Grammar.from_file(tmp_path / "a0.lark")


def test_a_file_that_is_too_long(tmp_path, small_limits):
    (tmp_path / "a.gbnf").write_bytes(b" " * 3_000_000)
    with pytest.raises(GrammarError, match="limit source_size"):
        Grammar.from_file(tmp_path / "a.gbnf")


def test_what_is_large_but_harmless_is_read():
    literal, words = "abc d" * 40_000, [f"word{n}" for n in range(10_000)]
    assert Grammar.from_regex(literal).accepts(literal)
    assert Grammar.from_lark(f'start: "{literal}"').accepts(literal)
    assert Grammar.from_regex("|".join(f"(?:{word})" for word in words)).accepts("word77")
    assert Grammar.from_lark("start: " + "|".join(f'"{w}"' for w in words)).accepts("word77")
    assert Grammar.from_regex("[ab]*a[ab]{200}").accepts("ba" + "b" * 200)
    assert Grammar.from_regex("((a{1,1000}){1,1000}){1,1000}").accepts("a" * 5000)
    assert Grammar.from_regex("(b|c" * 190 + "a" + ")*" * 190).accepts("ccb")
    assert Grammar.from_lark('start: (("a"~1..1000)~1..1000)~1..1000').accepts("a" * 5000)
    assert Grammar.from_lark("start: " + '("b" | "c" ' * 190 + '"a"' + ")*" * 190).accepts("ccb")
    doubling = "start: r0\n" + chain("r{this}: r{next} r{next}", 'r60: "a"')
    assert not Grammar.from_lark(doubling).accepts("a" * 1024)


PATTERN_PIECES = [*r"ab.^$|()[]{}*+?\-,12é", "(?", "(?i", "(?=", "(?<!", "(?>", r"\b", r"\w", r"\N"]
LARK_PIECES = [
    *'()[]{}|?*+~,.:"/\\ \n',
    "..",
    "->",
    "2",
    "-1",
    "start",
    " x ",
    " T ",
    '"a"',
    "/b*?/",
]
LARK_PIECES += ["\n%ignore ", "\n%import ", "\n%extend ", "\n%declare ", "\nx: ", "\nT: ", "i"]
LARK_SEED = (
    'start: x T~2 t{"a"}\nx: [T] "b".."c"\nt{y}: y+\nT: /a/i WS\n%import common.WS\n%ignore WS'
)

DIALECT_PIECES = [*LARK_PIECES, *"&<>@#_", "::", "%if ", "%json ", "%regex ", "[lazy]", "<[1]>"]
DIALECT_SEED = """%llguidance {"ignore_once": true}
start: x{1,2} p::0 <[^1-2]> %json {"enum": [1]} %lark { start: "a" }
x[suffix="b", max_chars=3]: T & ~/b[[:alpha:]]/
p::_: "a" p::incr([0:2]) %if lt(_, 2) | T
T: %regex {"substring_words": "a b"} "\\u0061"i
%ignore " "
"""


def edited(rng, text, pieces):
    for _ in range(rng.randint(1, 3)):
        at = rng.randint(0, len(text))
        text = text[:at] + rng.choice(["", *pieces]) + text[at + rng.choice([0, 0, 1, 3]) :]
    return text


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize(
    ("read", "seed", "pieces"),
    [
        (Grammar.from_regex, r"(a|[b-c])*(?=\d).{1,2}", PATTERN_PIECES),
        (Grammar.from_lark, LARK_SEED, LARK_PIECES),
        (Grammar.from_lark, DIALECT_SEED, DIALECT_PIECES),
    ],
    ids=["regex", "lark", "llguidance"],
)
def test_random_edits_give_a_grammar_or_a_grammar_error(read, seed, pieces):
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        try:
            read(edited(rng, seed, pieces))
        except GrammarError:
            refused += 1
    assert 100 < refused < 990
