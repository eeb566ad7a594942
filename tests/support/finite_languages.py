"""Random combinations of regular grammars, each also as the plain set of its sentences."""

from itertools import product

from transformers_cfg._definition import Definition
from transformers_cfg._expression.nodes import (
    Characters,
    Choice,
    Difference,
    Intersection,
    Repeat,
    Sequence,
    Span,
    Strings,
    Tagged,
    Text,
)
from transformers_cfg._grammar import grammar_of

LETTERS = "abéü"
LONGEST = 5  # characters; the sets leave longer sentences out


def finite_language(rng):
    """A function that makes the grammar, and the UTF-8 of all its sentences."""
    expression, sentences, whole = _draw(rng, depth=3)
    if not whole:
        letter = Characters(tuple((ord(c), ord(c)) for c in LETTERS))
        expression = Intersection(expression, Repeat(letter, 0, LONGEST))
    return lambda: grammar_of(Definition(expression)), {sentence.encode() for sentence in sentences}


def random_tokens(rng, singles):
    """An end token, these single bytes, and slices of text that begin and end anywhere."""
    data = _word(rng, 12, 12).encode()
    slices = [data[at : at + rng.randint(2, 5)] for at in rng.choices(range(len(data)), k=12)]
    return [None, *(bytes([byte]) for byte in singles), *slices]


def _word(rng, least, most):
    return "".join(rng.choices(LETTERS, k=rng.randint(least, most)))


def _joined(left, right):
    by_length = [[b for b in right if len(b) <= n] for n in range(LONGEST + 1)]
    return {a + b for a in left for b in by_length[LONGEST - len(a)]}


def _longest(sentences):
    return max(map(len, sentences), default=0)


def _draw(rng, depth):
    """An expression, its short sentences, and whether those are known to be all."""
    if depth == 0 or rng.random() < 0.15:
        return _leaf(rng)
    (a, left, a_whole), (b, right, b_whole) = _draw(rng, depth - 1), _draw(rng, depth - 1)
    match rng.choice("|+&--**"):
        case "|":
            return Choice((a, b)), left | right, a_whole and b_whole
        case "+":
            whole = a_whole and b_whole and _longest(left) + _longest(right) <= LONGEST
            return Sequence((a, b)), _joined(left, right), whole
        case "&":
            return Intersection(a, b), left & right, a_whole or b_whole
        case "-":
            return Difference(a, b), left - right, a_whole
    least, most = rng.choice([(0, None), (1, None), (0, 2), (2, 3)])
    sentences, rounds = set(), {""}
    for count in range((most or LONGEST) + 1):
        sentences |= rounds if count >= least else set()
        rounds = _joined(rounds, left)
    whole = a_whole and most is not None and _longest(left) * most <= LONGEST
    return Repeat(a, least, most), sentences, whole


def _leaf(rng):
    text = _word(rng, 1, 4)
    match rng.choice(["text", "class", "class", "strings", "span", "tagged"]):
        case "text":
            return Text(text[1:]), {text[1:]}, True
        case "class":
            return Characters(tuple((ord(c), ord(c)) for c in sorted(set(text)))), set(text), True
        case "strings":
            words = [_word(rng, 0, 4) for _ in range(rng.randint(1, 9))]
            return Strings(tuple(words)), set(words), True
        case "span":
            ends = product(range(len(text) + 1), repeat=2)
            return Span(text), {text[i:j] for i, j in ends if i < j}, True
    x, y = _word(rng, 2, 2)
    short = {f"{x}{y}", f"a{x}b{y}", f"{x}a{y}b", f"a{x}{y}b"}  # and two tags make six letters
    return Tagged(x + y, (("a", "b"),)), short, False
