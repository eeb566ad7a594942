"""Random grammars, each as GBNF for the product and as plain rules for the reference."""

from itertools import pairwise

from hypothesis import strategies as st
from reference import Chars, Token

# One, two, three and four bytes, with neighbours that share their first bytes.
LETTERS = "aab(éü€😀"
# Letters on both sides of each edge between the kernel's classes of characters.
EDGES = "\0\t\x0e /019:AFGZafgz\x7f\x80\xbf\xc0\u0fff\u1000\u3fff\u4000\uf000\U0010ffff"
STRING_LETTERS = "aagz1 /é€"
NAMES = ["root", "x", "y", "z"]


def trees(names, token_ids, letters):
    letter = st.sampled_from(letters)
    leaves = [
        st.tuples(st.just("text"), st.text(letter, max_size=3)),
        st.tuples(st.just("text"), letter),
        st.tuples(
            st.just("class"),
            st.lists(st.tuples(letter, letter), min_size=1, max_size=2),
            st.booleans(),
        ),
        st.tuples(st.just("rule"), st.sampled_from(names)),
        st.tuples(st.just("rule"), st.sampled_from(names[::-1])),
    ]
    if token_ids:
        ids = st.frozensets(st.sampled_from(token_ids), min_size=1, max_size=2)
        leaves.append(st.tuples(st.just("token"), ids, st.booleans()))

    def branches(tree):
        return st.one_of(
            st.tuples(st.just("sequence"), st.lists(tree, min_size=2, max_size=3)),
            st.tuples(st.just("choice"), st.lists(tree, min_size=2, max_size=3)),
            st.tuples(
                st.just("repeat"),
                tree,
                st.sampled_from([0, 0, 1, 2, 7]),
                st.sampled_from([None, 1, 2, 6, 0]),
            ),
        )

    return st.recursive(st.one_of(leaves), branches, max_leaves=5)


@st.composite
def grammars(draw, token_ids=(), letters=LETTERS):
    names = NAMES[: draw(st.integers(1, len(NAMES)))]
    body = st.lists(trees(names, token_ids, letters), min_size=1, max_size=3)
    return _written({name: ("choice", draw(body)) for name in names})


@st.composite
def strings(draw):
    """Counted characters out of whole classes, some with escapes, and then one of a few words."""
    ranges = st.sampled_from(["az", "af", "19", "  ", "\xc0\u0fff", "\x80\U0010ffff", "\xe9\xe9"])
    text = st.tuples(
        st.just("text"), st.text(st.sampled_from(STRING_LETTERS), min_size=1, max_size=2)
    )
    plain = "class", draw(st.lists(ranges, min_size=1, max_size=3)), draw(st.booleans())
    character = "choice", [plain, *draw(st.lists(text, max_size=2))]
    counts = draw(st.integers(0, 3)), draw(st.sampled_from([None, 0, 1, 3, 9, 13]))
    end = "choice", draw(st.lists(text, min_size=1, max_size=3))
    string = "sequence", [("repeat", character, *counts), end]
    return _written({"root": ("repeat", string, 1, draw(st.sampled_from([0, None])))})


def _written(bodies):
    rules = {}
    for name, tree in bodies.items():
        rules[name] = [_symbols(tree, rules)]
    return "".join(f"{name} ::= {_gbnf(tree)}\n" for name, tree in bodies.items()), rules


def _escaped(text):
    return "".join(c if c.isprintable() else f"\\U{ord(c):08x}" for c in text)


def _gbnf(tree):
    match tree:
        case "text", text:
            return f'"{_escaped(text)}"'
        case "class", ranges, negated:
            members = "".join(f"{_escaped(low)}-{_escaped(high)}" for low, high in ranges)
            return f"[{'^' * negated}{members}]"
        case "rule", name:
            return name
        case "token", ids, negated:
            return "!" * negated + f"<[{','.join(map(str, ids))}]>"
        case "sequence", parts:
            return "(" + " ".join(map(_gbnf, parts)) + ")"
        case "choice", parts:
            return "(" + " | ".join(map(_gbnf, parts)) + ")"
        case "repeat", body, least, extra:
            return f"{_gbnf(body)}{{{least},{'' if extra is None else least + extra}}}"


def _symbols(tree, rules):
    """One alternative. Helper rules go into `rules`."""

    def helper(options):
        name = f"_{len(rules)}"
        rules[name] = options
        return name

    match tree:
        case "text", text:
            return tuple(Chars(((ord(c), ord(c)),)) for c in text)
        case "class", ranges, negated:
            ranges = [(ord(low), ord(high)) for low, high in ranges]
            if negated:
                cuts = sorted({0, 0x110000, *(a for a, _ in ranges), *(b + 1 for _, b in ranges)})
                pieces = [(low, end - 1) for low, end in pairwise(cuts)]
                ranges = [piece for piece in pieces if not Chars(tuple(ranges)).meets(*piece)]
            return (Chars(tuple(ranges)),)
        case "rule", name:
            return (name,)
        case "token", ids, negated:
            return (Token(ids, negated),)
        case "sequence", parts:
            return tuple(symbol for part in parts for symbol in _symbols(part, rules))
        case "choice", parts:
            return (helper([_symbols(part, rules) for part in parts]),)
        case "repeat", body, least, extra:
            once = (helper([_symbols(body, rules)]),)
            if extra is not None:
                return (helper([once * count for count in range(least, least + extra + 1)]),)
            loop = helper([()])
            rules[loop].append((loop, *once))
            return (*once * least, loop)


@st.composite
def split_tokens(draw, letters=LETTERS):
    """Every byte, and slices of text that begin and end anywhere, also inside a character."""
    data = draw(st.text(st.sampled_from(letters), min_size=4, max_size=16)).encode()
    cut = st.tuples(st.integers(0, len(data) - 1), st.integers(2, 6))
    slices = [data[at : at + size] for at, size in draw(st.lists(cut, max_size=20))]
    few = st.sampled_from(draw(st.lists(st.sampled_from(letters), min_size=2, max_size=5)))
    words = draw(st.lists(st.text(few, min_size=2, max_size=4), max_size=20))
    singles = [bytes([byte]) for byte in range(256)]
    return [None, None, b"", *singles, *slices, *(word.encode() for word in words)]
