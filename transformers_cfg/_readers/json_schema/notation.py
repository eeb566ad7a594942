"""The notations in which a model writes the arguments of a tool call.

A notation lists the literal pieces of text around keys and values. The schema reader makes a
grammar of it, and `_chat.values` reads such a text back. Each example below writes the arguments
`{"K": "V", "N": 7}`.
"""

from dataclasses import dataclass
from itertools import permutations
from typing import Literal

TYPE_NAMES = ("string", "number", "boolean", "null", "array", "object")
BLANKS = " \t\n\r"
IN_NUMERAL = "-+.0123456789eE"


def _require(condition: object, rule: str) -> None:
    if not condition:
        raise ValueError(f"this notation cannot be read back: {rule}")


@dataclass(frozen=True)
class Quote:
    """The marks around a string. With no `escapes` it is raw, and never contains `closing`."""

    opening: str
    closing: str
    escapes: Literal["json", "python"] | None = None

    def __post_init__(self) -> None:
        _require(self.opening.strip() and self.closing, "a quote needs both of its marks")
        marks = {None: [self.opening], "json": ['"'], "python": ['"', "'"]}[self.escapes]
        is_pair = self.opening in marks and (self.closing == self.opening or not self.escapes)
        _require(is_pair, "escapes go with the quotes of their own language")


def _require_end_of_numeral(*pieces: str) -> None:
    for piece in pieces:
        _require(piece[0] not in IN_NUMERAL, f"{piece!r} would continue a numeral")


def _require_distinct(quotes: tuple[Quote, ...]) -> None:
    for one, other in permutations(quotes, 2):
        is_clear = (one.escapes and other.escapes) or not one.opening.startswith(other.opening)
        _require(is_clear, "a raw string needs an opening mark of its own")


@dataclass(frozen=True)
class Words:
    """The spellings of the three constants, of which each has JSON's, Python's or both."""

    true: tuple[str, ...] = ("true",)
    false: tuple[str, ...] = ("false",)
    null: tuple[str, ...] = ("null",)

    def __post_init__(self) -> None:
        for pair in (("true", "True"), ("false", "False"), ("null", "None")):
            words = self.spellings(pair[0])
            _require(words and set(words) <= set(pair), f"the words for {pair[0]} are {pair}")

    def spellings(self, constant: str) -> tuple[str, ...]:
        """Returns the spellings of a constant, given its JSON text."""
        return {"true": self.true, "false": self.false, "null": self.null}[constant]


JSON_WORDS = Words()
PYTHON_WORDS = Words(("True",), ("False",), ("None",))
EITHER_WORDS = Words(("true", "True"), ("false", "False"), ("null", "None"))


@dataclass(frozen=True)
class Literals:
    """Values with JSON's brackets, commas, colons and numerals.

        {"K": "V", "N": 7}         JSON
        {'K': 'V', 'N': 7}         PYTHON
        {K:<|"|>V<|"|>,N:7}        GEMMA

    A key is written like a string, unless keys are bare. Bare keys go with no whitespace.
    `max_blanks`, if set, replaces the reader's option for whitespace: each gap has up to that many
    blanks. No key or string, as it is written, contains one of the `excludes`.
    """

    quotes: tuple[Quote, ...] = (Quote('"', '"', "json"),)
    words: Words = JSON_WORDS
    bare_keys: bool = False
    max_blanks: float | None = None
    excludes: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _require(self.quotes, "strings need quotes")
        _require_distinct(self.quotes)
        _require(self.bare_keys or all(q.escapes for q in self.quotes), "raw quotes need bare keys")


JSON = Literals()
PYTHON = Literals((Quote("'", "'", "python"), Quote('"', '"', "python")), PYTHON_WORDS)
PYTHON_OR_JSON = Literals((*PYTHON.quotes, *JSON.quotes), EITHER_WORDS)
GEMMA = Literals((Quote('<|"|>', '<|"|>'),), Words(null=("null", "None")), bare_keys=True)


@dataclass(frozen=True)
class Keywords:
    """Python's keyword arguments, with their parentheses.

        (K='V', N=7)               Keywords()
        (K="V", N=7)               Keywords(JSON)

    `quotes` are for an argument that is itself a string, if they differ from those of `values`.
    """

    values: Literals = PYTHON
    quotes: tuple[Quote, ...] = ()
    opening: str = "("
    after_key: str = "="
    separator: str = ","  # whitespace may follow it
    closing: str = ")"

    def __post_init__(self) -> None:
        pieces = self.opening, self.after_key, self.separator, self.closing
        _require(all(map(str.strip, pieces)), "no piece of keyword arguments may be blank")
        _require_end_of_numeral(self.separator, self.closing)
        _require_distinct(self.quotes)


@dataclass(frozen=True)
class Tags:
    r"""A tag for each argument. With no arguments, the text is empty.

    Qwen3-Coder has `Tags("<parameter=", ">\n", "\n</parameter>\n", words=EITHER_WORDS)`:

        <parameter=K>\nV\n</parameter>\n<parameter=N>\n7\n</parameter>\n

    A string is raw text, which never contains `after_value` less the whitespace around it. Any
    other value is written in `values`. `words` are for an argument that is itself a constant, if
    they differ from those of `values`. `quotes` may stand around a string, as CDATA's marks do.

    `after_key_by_type` replaces `after_key` for some of the `TYPE_NAMES`. All these texts begin
    with the same character. DeepSeek has `(("string", '" string="true">'),)`:

        <parameter name="K" string="true">V</parameter>
        <parameter name="N" string="false">7</parameter>

    If it `is_spaced`, whitespace may stand around each tag, around any value but a string, and in
    place of a line break in `after_key`. `padding` may stand on each side of a string, and is then
    no part of it. Only structural tags use these two, and nothing reads such a text back.
    """

    before_key: str
    after_key: str
    after_value: str
    separator: str = ""
    values: Literals = JSON
    words: Words | None = None
    quotes: tuple[Quote, ...] = ()
    after_key_by_type: tuple[tuple[str, str], ...] = ()
    is_spaced: bool = False
    padding: str = ""

    def __post_init__(self) -> None:
        pieces = self.before_key.strip(), self.after_key, self.after_value
        _require(all(pieces), "a tag needs text before its key, after it, and after its value")
        _require_end_of_numeral(self.after_value)
        _require_distinct(self.quotes)
        _require(set(dict(self.after_key_by_type)) <= set(TYPE_NAMES), f"types are {TYPE_NAMES}")
        for one, other in permutations({self.after_key, *self.labels()}, 2):
            differ_later = one[:1] == other[:1] and not one.startswith(other.rstrip(BLANKS))
            _require(differ_later, f"{one!r} and {other!r} must begin alike and then differ")

    def labels(self) -> list[str]:
        """Returns each text that can stand between a key and its value."""
        return list(dict.fromkeys(map(self.before_value, TYPE_NAMES)))

    def types_after(self, label: str) -> frozenset[str]:
        """Returns the types that this text can precede, with "integer" beside "number"."""
        names = {name for name in TYPE_NAMES if self.before_value(name) == label}
        return frozenset(names | {"integer"} if "number" in names else names)

    def before_value(self, type_name: str) -> str:
        """Returns the text between a key and a value of this type."""
        return dict(self.after_key_by_type).get(type_name, self.after_key)


@dataclass(frozen=True)
class NestedTags:
    """Elements as in XML, for objects and lists at any depth. With no arguments, the text is empty.

    `NestedTags("<", ">", "</", ">")` writes `{"K": "V", "N": [7]}` as

        <K>V</K><N><item>7</item></N>

    A string is raw text, which never contains `before_end_key`. An object has undeclared keys only
    if its schema declares no key, or describes the others too.
    """

    before_key: str
    after_key: str
    before_end_key: str
    after_end_key: str
    item: str = "item"  # the key of each item of a list
    words: Words = JSON_WORDS
    excludes: tuple[str, ...] = ()  # as in `Literals`

    def __post_init__(self) -> None:
        pieces = self.before_key, self.after_key, self.before_end_key, self.after_end_key, self.item
        _require(all(map(str.strip, pieces)), "no piece of nested tags may be blank")
        _require_end_of_numeral(self.before_end_key)
        _require(not self.before_key.startswith(self.before_end_key), "the two tags must differ")

    def start_tag(self, key: str) -> str:
        return self.before_key + key + self.after_key

    def end_tag(self, key: str) -> str:
        return self.before_end_key + key + self.after_end_key

    @staticmethod
    def type_of_empty(types: frozenset[str]) -> str | None:
        """Returns the type of an element with no contents, where the schema allows these."""
        return next((name for name in ("string", "array", "object", "null") if name in types), None)


@dataclass(frozen=True)
class TypedTags:
    """One kind of element at any depth, whose attributes are its key and its type.

    `TypedTags("<v", "</v>")` writes `{"K": "V", "N": [7]}` as

        <v name="K" type="raw">V</v><v name="N" type="list"><v type="json">7</v></v>

    Whitespace may stand around each member. Only structural tags use it, and nothing reads it back.
    """

    opening: str
    closing: str
    max_blanks: float = 0
    excludes: tuple[str, ...] = ()  # as in `Literals`


Notation = Literals | Keywords | Tags | NestedTags


def slash_ends_tag(before_key: str) -> bool:
    """Tells whether a slash in place of a key would make an end tag, as it does after `<`."""
    return not before_key.endswith(("=", '"', "'", ">"))


def split_blanks(piece: str) -> tuple[str, str, str]:
    """Splits a piece into leading blanks, a marker that is not empty, and trailing blanks."""
    return piece.partition(piece.strip(BLANKS) or piece)
