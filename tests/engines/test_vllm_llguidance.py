"""Our reader of llguidance's Lark against llguidance itself, which vLLM installs."""

import itertools
import random

import llguidance
import pytest
from llguidance_cases import CASES

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary

BYTES = [bytes([byte]) for byte in range(256)]
END, SPECIAL = 256, {"<t>": 257, "<u>": 258}
VOCABULARY = Vocabulary([*BYTES, None, None, None], END, special_tokens=SPECIAL)


class ByteTokenizer:
    eos_token_id, bos_token_id = END, None
    tokens = (*BYTES, b"<end>", *map(str.encode, SPECIAL))
    special_token_ids = (END, *SPECIAL.values())

    def __call__(self, text):
        return list(text if isinstance(text, bytes) else text.encode())


TOKENIZER = llguidance.LLTokenizer(llguidance.TokenizerWrapper(ByteTokenizer()))


def their_matcher(source):
    matcher = llguidance.LLMatcher(TOKENIZER, source, log_level=0)
    assert not matcher.is_error(), matcher.get_error()
    return matcher


def they_accept(matcher, tokens):
    matcher = matcher.deep_copy()
    return all(map(matcher.consume_token, tokens)) and matcher.is_accepting()


def their_sample(matcher, rng, letters):
    """A random walk through their masks, on the bytes of the examples. It may not get to an end."""
    matcher, text = matcher.deep_copy(), b""
    while len(text) < 40 and not (matcher.is_accepting() and rng.random() < 0.2):
        bias = matcher.compute_logit_bias()
        if not (allowed := [byte for byte in letters if bias[byte]]):
            break
        text += bytes([rng.choice(allowed)])
        matcher.consume_token(text[-1])
    return text.decode(errors="ignore")


@pytest.mark.parametrize(("source", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case(source, accept, reject):
    """Compares the verdicts on the examples, on samples of both sides, and on random edits."""
    ours, theirs, rng = Grammar.from_lark(source), their_matcher(source), random.Random(0)
    letters = "".join(accept + reject)
    texts = [*accept, *reject, *map(ours.sample, range(30))]
    texts += [their_sample(theirs, rng, letters.encode()) for _ in range(30)]
    for text in texts * 5:
        at = rng.randint(0, len(text))
        texts.append(text[:at] + rng.choice(["", *letters]) + text[at + rng.randrange(2) :])
    assert not [text for text in texts if ours.accepts(text) != they_accept(theirs, text.encode())]


@pytest.mark.parametrize(
    "source",
    [
        'start: <t> /[ab]*/ (<[258]> | <[0-3,257]> "a")',
        'start: <[^97,257]> <[*]> "b"?',
        'start: "a" <t> <u>{1,2} "b"\n%ignore " "',
    ],
)
def test_token_references(source):
    ours, theirs = Matcher(Grammar.from_lark(source), VOCABULARY), their_matcher(source)
    verdicts = set()
    for length in range(5):
        for tokens in itertools.product([*b"ab ", *SPECIAL.values()], repeat=length):
            verdict = they_accept(theirs, tokens)
            assert all(map(ours.fork().advance, [*tokens, END])) == verdict, tokens
            verdicts.add(verdict)
    assert verdicts == {True, False}


def random_body(rng, atoms, depth, operators=()):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(atoms)
    a, b = (random_body(rng, atoms, depth - 1, operators) for _ in range(2))
    forms = [
        "{} {}",
        "{} {}",
        "({} | {})",
        "({})*",
        "[{}]",
        "({}){{1,2}}",
        "({}){{2,}}",
        *operators,
    ]
    return rng.choice(forms).format(a, b)


def random_terminal(rng):
    """One terminal, between marks that leave their lexer no choice."""
    atoms = ['"a"', '"ab"', "/[ab]/", "/b+/", '%regex {"substring_chunks": ["a", "ba", "b"]}']
    body = random_body(rng, atoms, 3, ["({} & {})", "({} & ~({}))", "(~({}) & /[ab]*/)"])
    options = rng.choice(["", "", "[lazy]", '[suffix="ab"]'])
    return f'%llguidance {{}}\nstart: t "."\nt{options}: T\nT: "_" {body}', "_", "ab", "."


def random_rules(rng):
    """Rules over terminals of one character, which any lexer splits in the same way."""
    # llguidance mixes up two values of one rule that start together, so a call has its own mark.
    atoms = ['"a"', '"b"', "other", '("c" p::0)', '("c" "c" p::1)']
    return (
        f'start: ({random_body(rng, atoms, 2)}) "."\nother: "b" | {random_body(rng, atoms, 1)}\n'
        'p::_: "a" p::incr([0:2]) %if lt(_, 2) | "b" %if bit_set(1)\n%ignore "_"',
        "",
        "abc_",
        ".",
    )


def random_rivals(rng):
    """Lazy rules beside other terminals."""
    body = random_body(rng, ['"a"', '"b"', '"c"', "one", "one", "two"], 2)
    return f'start: {body} "."\none[lazy]: /[ab]*b/\ntwo[lazy]: /[abc]*cc/', "", "abc", "."


@pytest.mark.parametrize(
    ("make", "longest", "share_of_extra"),
    [(random_terminal, 5, 0), (random_rules, 3, 0), (random_rivals, 4, 0.05)],
)
def test_random_grammars(make, longest, share_of_extra):
    """We accept all that they do. With rivals we may accept more, since their lexer is greedy."""
    rng, accepted, extra = random.Random(0), 0, 0
    for _ in range(100):
        source, opening, letters, closing = make(rng)
        try:
            accepts = Grammar.from_lark(source).accepts
        except GrammarError as error:
            assert "no text matches" in str(error)
            accepts = ().__contains__
        theirs = their_matcher(source)
        for length in range(longest + 1):
            for middle in itertools.product(letters, repeat=length):
                text = opening + "".join(middle) + closing
                ours, verdict = accepts(text), they_accept(theirs, text.encode())
                assert ours == verdict or (ours and share_of_extra), (source, text)
                accepted, extra = accepted + verdict, extra + (ours != verdict)
    assert accepted > 200 and extra <= share_of_extra * accepted
