"""Usage: fuzz.py SECONDS SEED. Feeds damaged grammars to the readers, and walks what they accept.

Each must give a `GrammarError`, or masks that agree with `advance` and never strand, under any
tuning, cache size and step limit. tests/check_sanitizers runs this on a sanitized kernel.
"""

import itertools
import json
import random
import sys
import time
import warnings
from pathlib import Path

from support.lexing_cases import OUTLINE, STATEMENTS, TREE, TreeIndenter
from support.llguidance_cases import CASES as LARK_CASES
from support.structural_tag_cases import FUZZED
from support.xgrammar_cases import CASES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary, _kernel, set_limits

ROOT = Path(__file__).parent.parent
# Its special tokens have the ids that they have in each random vocabulary.
TAG_VOCABULARY = Vocabulary([None, None, b"", b"a"], 0, special_tokens={"</f>": 0, "<g>": 1})
INDENTER = TreeIndenter()
READERS = {
    "gbnf": Grammar.from_gbnf,
    "regex": Grammar.from_regex,
    "lark": Grammar.from_lark,
    "lalr": lambda text: Grammar.from_lark(text, lexer="contextual"),
    "lalr with blocks": lambda text: Grammar.from_lark(text, lexer="contextual", postlex=INDENTER),
    "lark with blocks": lambda text: Grammar.from_lark(text, postlex=INDENTER),
    "schema": Grammar.from_json_schema,
    "tag": lambda text: Grammar.from_structural_tag(text, tokenizer=TAG_VOCABULARY),
}
PIECES = [
    *"()[]{}|*+?\"'\\^$.,:-<>!#\n\0 é😀\ud800",
    *("{0}", "{2,9}", "{4294967294}", "root", "::=", "<[1]>", "!<[2-300]>", "(?!", "(?<="),
    *(r"\b", r"\x80", r"\ud83d", "1e400", "-1", "null", "true", "[]", "{}"),
    *("&", "~", "[lazy]", "::_", "::1", " %if bit_set(0)", "%json {}", "<[^1]>", "\n%ignore / +/"),
    *('"not":', '"oneOf":', '"$ref":"#",', '"maxLength":3,', '"pattern":"a.",'),
]


def seeds():
    found = [("gbnf", path.read_text("utf-8")) for path in sorted(ROOT.glob("grammars/*.gbnf"))]
    found += [("gbnf", source) for source, _, _ in CASES.values()]
    found += [("tag", json.dumps(tag)) for tag in FUZZED[::2]]  # or they would outnumber GBNF
    found += [("lark", source) for source, _, _ in LARK_CASES.values()]
    lexed = [("lark", OUTLINE), ("lark", STATEMENTS), ("lalr", STATEMENTS)]
    found += 4 * [*lexed, ("lalr with blocks", TREE), ("lark with blocks", TREE)]
    for line in (ROOT / "tests/hard-cases.jsonl").read_bytes().splitlines():
        case = json.loads(line)
        source = case["source"]
        found.append((case["kind"], source if isinstance(source, str) else json.dumps(source)))
    return found


def damaged(rng, text):
    for _ in range(rng.choice([0, 1, 1, 2, 4])):
        at, source = rng.randint(0, len(text)), rng.randint(0, len(text))
        patch = rng.choice(["", rng.choice(PIECES), text[source : source + rng.randint(1, 20)]])
        text = text[:at] + patch + text[at + rng.choice([0, 0, 1, 5]) :]
    return text


def random_grammar(rng, sources):
    kind, text = rng.choice(sources)
    grammar = READERS[kind](damaged(rng, text))
    match rng.randrange(12):
        case 0:
            return grammar | random_grammar(rng, sources)
        case 1:
            return grammar.repeat() + random_grammar(rng, sources)
        case 2:
            return grammar & Grammar.from_regex(f".{{{rng.randrange(3)},{rng.randint(3, 30)}}}")
        case 3:
            return grammar - rng.choice([Grammar.span(text), Grammar.from_choices(text.split())])
        case 4:
            return Grammar.until(Grammar.token(1), max_tokens=3) + grammar
        case 5:
            text = damaged(rng, 'start: "(" (hole | start)* ")"\n%ignore /#[^(]*| +/')
            return Grammar.from_lark(text, rules={"hole": grammar})
    return grammar


def random_vocabulary(rng, sources):
    text = "".join(source for _, source in rng.sample(sources, 5)).encode() + "é日😀".encode()
    singles = rng.choice([range(256), range(256), range(128), rng.sample(range(256), 230)])
    slices = (text[at : at + rng.randint(2, 9)] for at in rng.choices(range(len(text)), k=150))
    tokens = [None, None, b"", *(bytes([byte]) for byte in singles), *slices]
    opening = [token and token.removeprefix(b" ") for token in tokens] * rng.randrange(2)
    return Vocabulary(tokens, 0, special_tokens={"<g>": 1}, _opening_bytes=opening)


def walk(rng, grammar, vocabulary):
    matcher = Matcher(grammar, vocabulary, max_new_tokens=rng.choice([None, 6, 30]))
    for step in range(20):
        allowed = matcher.allowed_tokens()
        assert allowed
        for token in rng.sample(range(len(vocabulary)), 20):
            assert matcher.fork().advance(token) == (token in allowed)
        matcher.forced_text()
        assert matcher.advance(rng.choice(allowed))
        if step % 7 == 6:
            matcher.rollback(rng.randrange(3))


def main(seconds, seed):
    warnings.simplefilter("ignore")
    sources, deadline, walked = seeds(), time.monotonic() + seconds, 0
    for case in itertools.count():
        if time.monotonic() > deadline:
            break
        rng = random.Random(f"{seed}/{case}")
        set_limits(step_work=10**7)
        if case % 10 == 0:  # not each time, so that grammars also meet each other's caches
            vocabulary = random_vocabulary(rng, sources)
            _kernel.tune(rng.choice([0, 4, 64]), rng.choice([0, 24]), rng.choice([0, 999, 10**5]))
        set_limits(cache_bytes=rng.choice([0, 10**5, 10**8]), step_work=10 ** rng.randint(3, 7))
        try:
            walk(rng, random_grammar(rng, sources), vocabulary)
            walked += 1
        except GrammarError:
            pass
        except Exception:
            print(f"seed {seed}, case {case}", file=sys.stderr)
            raise
    assert walked
    print(f"{case} grammars, of which {walked} were walked to the end")


if __name__ == "__main__":
    main(float(sys.argv[1]), int(sys.argv[2]))
