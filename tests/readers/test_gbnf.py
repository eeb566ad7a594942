"""The GBNF dialect: what each form means, and what each mistake is told."""

import pytest

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary

MEANINGS = [
    (r'"\n\r\t\\\"\[\]\-"', ['\n\r\t\\"[]-'], []),
    (r'"\xE9\u65E5\U0001F600"', ["é日😀"], []),
    (r'"\ud83d\ude00" | "\U00110000" | "a"', ["a"], ["😀"]),
    (r"[\x00]", ["\0"], [""]),
    ('"a\tb\nc"', ["a\tb\nc"], []),
    ('"a""b"', ["ab"], ["a b"]),
    ("[-a] [a-] [a\\-c]", ["---", "aac"], ["aab"]),
    ("[a-c-z]", ["b", "-", "z"], ["d"]),
    ("[--/] [+-\\]]", [".A"], [",A"]),
    ('[c-a] | "x"', ["x"], ["a", "b", "c"]),
    ("[^c-a]", ["b"], [""]),
    ("[^a-c]", ["d", "\n", "😀"], ["c"]),
    ("[a^] [^^]", ["^a"], ["^^"]),
    ("[] [^]", [""], ["a"]),
    ('[[] ["] [ #]', ['["#'], []),
    ("...", ["a\n😀"], ["ab"]),
    ('| "a" || ("b" |) ()', ["", "a", "b"], ["ab"]),
    ('"ab"*', ["", "abab"], ["abb"]),
    ('"a"{2}{3}', ["a" * 6], ["a" * 5, "a" * 7]),
    ('"a"{2}?', ["", "aa"], ["a"]),
    ('"a"{0}', [""], ["a"]),
    ('"a" { 2 , }', ["aa", "aaaaa"], ["a"]),
    ('"a"{0,2001}', ["a" * 2001], ["a" * 2002]),
    ('\n  # why\n  "a" | # or\n\n  ("b"\n"c")', ["a", "bc"], [""]),
    ('\n| "a"', ["", "a"], []),
    ('"a" |', ["", "a"], []),
    ('1st -\r1st ::= "a"\r\n  - ::= "b"', ["ab"], []),
    # Extensions
    ('my_rule नाम\nmy_rule ::= "a"\nनाम ::= "b"', ["ab"], []),
    ('root "a" | "b"', ["b", "baa"], ["a"]),
    ('x root "a" | "b"\nx ::= y\ny ::= "c" |', ["cba", "ba", "cbaa"], ["ccba"]),
    ('("a" |)* "b"*+', ["aabb"], ["ba"]),
    ('"a"\n  | "b"\n  # more\n  | "c"', ["a", "b", "c"], [""]),
    ('"a"{,2}', ["", "aa"], ["aaa"]),
    (r"""'a"' '\''""", ["a\"'"], []),
    (r'"\/\." [\^\(]', ["/.^"], []),
    ('"a" | "b" never\nnever ::= "c" never', ["a"], ["b"]),
]


@pytest.mark.filterwarnings("ignore:.*matches the empty text")
@pytest.mark.parametrize(("body", "accept", "reject"), MEANINGS, ids=[m[0] for m in MEANINGS])
def test_meaning(body, accept, reject):
    grammar = Grammar.from_gbnf("root ::= " + body)
    assert [text for text in accept + reject if grammar.accepts(text)] == accept


MISTAKES = [
    ('root ::= "a', "1:10", "to close this literal"),
    ("root ::= [a", "1:10", "to close this class"),
    ('root ::= ("a"\nnext ::= "b"', "1:10", r"a \) to close"),
    ('root ::= "a")', "1:13", "expected a"),
    ('root = "a"', "1:6", "expected ::="),
    ('root ::= "a";', "1:13", "semicolon"),
    ('root ::= "a" |\nnext ::= "b"', "2:6", "previous rule to end"),
    ("root ::= *", "1:10", "expected a"),
    ('root ::= "a"{}', "1:13", "expected a count"),
    ('root ::= "a"{3,2}', "1:13", "smaller count first"),
    (r"root ::= [\d]", "1:11", r"write \[0-9\]"),
    (r'root ::= "\S"', "1:11", r"write \[\^ "),
    (r'root ::= "\q"', "1:11", "expected an escape"),
    (r'root ::= "\x4"', "1:11", "2 hex digits"),
    ("root ::= <[2-1]>", "1:12", "smaller one first"),
    ("root ::= <[1, 2]>", "1:14", "no blanks"),
    ('root ::= !"a"', "1:10", "token reference"),
    ('root ::= "é" numbr\r\nnumber ::= [0-9]', "1:14", "did you mean 'number'"),
    ('root ::= "a"\nunused ::= missing', "2:12", "'missing' is not defined"),
    ('Root ::= "a"', "1:1", "did you mean 'Root'"),
    ("", "1:1", "no start rule"),
]


@pytest.mark.parametrize(("text", "place", "message"), MISTAKES, ids=[m[0] for m in MISTAKES])
def test_mistake(text, place, message):
    with pytest.raises(GrammarError, match=f"^<grammar>:{place}: .*{message}"):
        Grammar.from_gbnf(text)


def test_the_caret_stands_under_the_fault_after_wide_characters():
    with pytest.raises(GrammarError) as caught:
        Grammar.from_gbnf('root ::= "日本" ;')
    assert str(caught.value).splitlines()[1:] == ['    root ::= "日本" ;', " " * 20 + "^"]


def test_a_grammar_with_no_sentence_is_an_error():
    with pytest.raises(GrammarError, match="no text matches"):
        Grammar.from_gbnf('root ::= "a" root')


def test_the_second_definition_wins_with_a_warning():
    with pytest.warns(UserWarning, match="2:1: .* replaces the one on line 1"):
        grammar = Grammar.from_gbnf('\ufeffroot ::= "a"\nroot ::= "b"')
    assert grammar.accepts("b")
    assert not grammar.accepts("a")


def test_another_start_rule():
    assert Grammar.from_gbnf('a ::= "x"\nb ::= a a', start="b").accepts("xx")


TOKENS = [None, None, None, b"a", b"<b>", b"<", b"b>", b"\xc3", b"\xa9", b""]
NAMED = Vocabulary(TOKENS, 0, special_tokens={"<think>": 1})


@pytest.mark.parametrize(
    ("body", "read", "allowed"),
    [
        ("<think>", [], [1]),
        ("<[2-3,99]>", [], [2, 3]),
        (".*", [], [0, 3, 4, 5, 6, 7]),
        ("!<[3]>", [], [1, 4, 5, 6]),
        ("!<[3]>*", [7], [8]),
        ('"<b>"', [], [4, 5]),
        ('"<b>"\nunused ::= <b>', [], [5]),
        ('"a" <b>', [3], [4]),
    ],
)
def test_token_references(body, read, allowed):
    matcher = Matcher(Grammar.from_gbnf("root ::= " + body), NAMED)
    assert all(map(matcher.advance, read))
    assert matcher.allowed_tokens() == allowed


def test_a_name_that_is_no_token():
    with pytest.raises(GrammarError, match=r"1:10: .*did you mean '<think>'"):
        Matcher(Grammar.from_gbnf("root ::= <thnik>"), NAMED)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('root ::= "a b\nb ::= "c"', "^<grammar>:1:10: this runs on into the next rule"),
        ('root ::= b [a-z\nb ::= [0-9] c\nc ::= "c"', "^<grammar>:1:12: this runs on"),
        ('root ::= "a"\u200b', "invisible character"),
        ('<root> ::= "a"', "unlike in BNF"),
        ('root ::= ok a\na ::= ok a\nok ::= "x"', "a way to finish: 'root', 'a'$"),
    ],
)
def test_errors_name_their_likely_cause(text, message):
    with pytest.raises(GrammarError, match=message):
        Grammar.from_gbnf(text)


def test_after_a_special_token_the_text_still_opens():
    """As in WordPiece, no token can put a space at the very start."""
    vocabulary = Vocabulary([None, None, b" a", b"b"], 0, _opening_bytes=[None, None, b"a", b"b"])
    for body, allowed in [('<[1]>+ " a" | "b"', [3]), ('<[1]> <[1]> "a"', [1])]:
        matcher = Matcher(Grammar.from_gbnf("root ::= " + body), vocabulary)
        assert matcher.allowed_tokens() == allowed
        assert [token for token in range(4) if matcher.fork().advance(token)] == allowed


@pytest.mark.parametrize("written", ["[^]", "[]"])
def test_an_empty_class_warns_at_the_users_line(written, tmp_path):
    text = f'root ::= "a" {written}*'
    (tmp_path / "a.gbnf").write_text(text)
    for read in (lambda: Grammar.from_gbnf(text), lambda: Grammar.from_file(tmp_path / "a.gbnf")):
        with pytest.warns(UserWarning, match=r"1:14: .* matches the empty text") as caught:
            assert read().accepts("a")
        assert [warning.filename for warning in caught] == [__file__]
