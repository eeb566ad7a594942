"""Grammars for lark's LALR parser and its `Indenter`, and ways to compare ours with them."""

import itertools
from importlib import resources

from lark import Lark
from lark.exceptions import LarkError
from lark.indenter import Indenter

LARKS_PYTHON = resources.files("lark.grammars").joinpath("python.lark").read_text("utf-8")


class TreeIndenter(Indenter):
    NL_type = "_NL"
    OPEN_PAREN_types = ("LPAR",)
    CLOSE_PAREN_types = ("RPAR",)
    INDENT_type = "_INDENT"
    DEDENT_type = "_DEDENT"
    tab_len = 2


TREE = r"""
start: _NL? tree+
tree: item _NL [_INDENT tree+ _DEDENT]
item: NAME | "(" item* ")"
NAME: /[a-z]+/
_NL: /(\r?\n[\t ]*)+/
%declare _INDENT _DEDENT
%ignore /[\t ]+/
"""
OUTLINE = r"""
%import transformers_cfg (indentation, indented, hanging)
start: items
items: item ("\n" indentation item)*
item: "-" hanging{items} | "a" (":\n" indented{items})?
"""
STATEMENTS = r"""
start: (/let\b/ NAME "=" sum ";" | "if" sum "{" start "}")*
sum: sum ("+" | "++") atom | atom
atom: NAME | /0(?![0-9])/ | /(?<!\w)"(?!"").*?"/ | "(" sum ")"
NAME: /[a-z]+/
%ignore /\s+|#.*/
"""


def lalr_judge(text, start="start", postlex=None):
    """Returns a function that says whether lark's LALR parser takes a text."""
    parser = Lark(text, parser="lalr", start=start, postlex=postlex)

    def parses(sentence):
        try:
            parser.parse(sentence)
        except (LarkError, AssertionError):  # the Indenter asserts that brackets are open
            return False
        return True

    return parses


def all_texts(pieces, longest):
    lengths = range(longest + 1)
    return ["".join(each) for n in lengths for each in itertools.product(pieces, repeat=n)]


def random_rules(rng, terminals):
    """Makes two rules. A body is a list of alternatives, and each item has a name and a suffix."""

    def item():
        return rng.choice([*terminals * 2, "part"]), rng.choice(["", "", "", "?", "*", "+"])

    return {
        name: [[item() for _ in range(rng.randint(1, 3))] for _ in range(rng.randint(1, 2))]
        for name in ("start", "part")
    }


def written(rules):
    bodies = {name: (" ".join(map("".join, each)) for each in body) for name, body in rules.items()}
    return "".join(f"{name}: {' | '.join(body)}\n" for name, body in bodies.items())
