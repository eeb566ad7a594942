"""Special tokens and end tokens in structural tags, and the formats that work on tokens."""

import json
import pickle
from itertools import product
from random import Random

import pytest
from helpers import masks_accept
from structural_tag_cases import DIGITS, TEXT, const, in_turn, of, tag, token, triggered
from structural_tags import RandomFormats, Spelling

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary
from transformers_cfg.adapters.vllm._packing import pack, unpack

SPELLING = Spelling(["<a>", "</a>", "<a>>", "|M|"], words=["<w>"])
HARMONY = Spelling(["<msg>", "<stop>", "<call>"], ends=["<call>"])
A, WORD = SPELLING.ids["<a>"], 256
CALL = tag("<a>f", DIGITS, "</a>")


def read(format, spelling=SPELLING):
    grammar = Grammar.from_structural_tag(format, tokenizer=spelling.vocabulary)
    return pickle.loads(pickle.dumps(grammar))


def accepted(format, *texts, spelling=SPELLING):
    grammar = read(format, spelling)
    return [text for text in texts if spelling.accepts(grammar, text)]


def test_a_name_in_a_literal_is_its_token():
    grammar = read(const("x<a>><a>y"))
    assert SPELLING.accepts(grammar, "x<a>><a>y") and not grammar.accepts("x<a>><a>y")
    with pytest.warns(UserWarning, match="every sentence has a token reference"):
        assert grammar.sample() == "x<a>><a>y"
    assert grammar.explain("xz").endswith("expected the token <a>>")
    assert Grammar.from_structural_tag(const("x<a>")).accepts("x<a>")


def test_a_real_tokenizer(smollm):
    tokenizer = smollm[1]
    format = triggered(["<repo_name>"], tag("<repo_name>", DIGITS, "<|im_end|>"))
    grammar = Grammar.from_structural_tag(format, tokenizer=tokenizer)
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert masks_accept(grammar, vocabulary, tokenizer.encode("It is <repo_name>12"))
    assert not masks_accept(grammar, vocabulary, tokenizer.encode("It is <repo_name>"))


@pytest.mark.parametrize("trigger", ["<a>", "<a>f", "<a", "<"])
def test_a_trigger_that_has_a_token_or_a_part_of_one(trigger):
    good, bad = ["", "x<a>f1</a>y<a>f2</a>"], ["<a>", "<a>g1</a>", "x</a>", "<a>f1"]
    assert accepted(triggered([trigger], CALL), *good, *bad) == good
    assert not read(triggered([trigger], CALL)).accepts("<a>f1</a>")


def test_a_token_in_the_middle_of_a_trigger():
    format = triggered(["<|M|f"], tag("<|M|f>", DIGITS, "</|M|f>"))
    assert accepted(format, "a<<|M|f>1</|M|f>", "a|M|f>1</|M|f>") == ["a<<|M|f>1</|M|f>"]


@pytest.mark.parametrize("triggers", [["<"], ["<a>", "<b"]])
def test_triggers_of_both_kinds(triggers):
    tags, (one, other) = (CALL, tag("<b|M|", DIGITS, ">")), ("<a>f1</a>", "<b|M|1>")
    single, several = ["x", f"x{one}", f"x{other}"], [one + other, f"{other}x{one}", f"{one}x"]
    assert accepted(triggered(triggers, *tags), *single, *several) == single + several
    assert accepted(triggered(triggers, *tags, stop_after_first=True), *single, *several) == single


def test_a_dispatch_on_a_special_token():
    format = of("dispatch", rules=[["<a>", DIGITS]], loop=False)
    assert accepted(format, "x", "x<a>1", "x<a>", "<a>1x") == ["x", "x<a>1"]


def test_free_text_cannot_spell_its_end():
    grammar = read(tag("", TEXT, "</a>"))
    assert SPELLING.accepts(grammar, "x</</a>")
    assert not masks_accept(grammar, SPELLING.vocabulary, [*b"</a>", SPELLING.ids["</a>"]])


def test_the_formats_for_tokens():
    other = of("exclude_token", exclude_tokens=["<a>", ord("x")])
    assert accepted(other, "y", "|M|", "<a>", "x", "", "yy") == ["y", "|M|"]
    run = tag(token(A), of("any_tokens", max_tokens=2), token("</a>"))
    assert accepted(run, "<a>x<a></a>", "<a>xyz</a>", "<a></a></a>") == ["<a>x<a></a>"]
    counted = tag("", of("any_text", max_tokens=1), token("</a>"))
    assert accepted(counted, "x</a>", "xy</a>", "</a></a>") == ["x</a>"]
    calls = of("token_dispatch", rules=[["<a>", DIGITS]], exclude_tokens=["|M|"])
    assert accepted(calls, "x<a>1y<a>2", "<a>x", "|M|") == ["x<a>1y<a>2"]


def test_tags_that_tokens_trigger():
    call = "<a>1</a>"
    format = of(
        "token_triggered_tags", trigger_tokens=[A], tags=[tag(token("<a>"), DIGITS, token("</a>"))]
    )
    texts = ["x", f"x{call}", call, f"{call}x{call}", "<a>x"]
    assert accepted(format, *texts) == texts[:4]
    assert accepted({**format, "at_least_one": True}, *texts) == texts[2:4]
    assert accepted({**format, "stop_after_first": True}, *texts) == texts[:3]


def test_a_name_may_be_that_of_a_text_token():
    format = in_turn(token("<w>"), of("any_tokens", exclude_tokens=["<w>", "<a>"]))
    verdicts = [
        masks_accept(read(format), SPELLING.vocabulary, tokens)
        for tokens in ([WORD, 97], [WORD, WORD], b"<w>")
    ]
    assert verdicts == [True, False, False]


def test_one_name_needs_no_tokenizer():
    grammar = Grammar.from_structural_tag(tag("", of("any_tokens"), token("</a>")))
    assert SPELLING.accepts(grammar, "x<a></a>") and not SPELLING.accepts(grammar, "</a></a>")


@pytest.mark.parametrize(
    ("name", "message"), [("<aa>", "did you mean '<a>'"), (999, "has only 262 tokens")]
)
def test_a_token_that_the_vocabulary_lacks(name, message):
    with pytest.raises(GrammarError, match=message) as caught:
        read(token(name))
    assert caught.value.pointer == "#/token"


def test_an_end_token_ends_the_text():
    tags = [tag("a<msg>", TEXT, "<stop>"), tag("f<msg>", DIGITS, "<call>")]
    format = of("tags_with_separator", tags=tags, separator=",", at_least_one=True)
    good = ["f<msg>1", "a<msg>x<stop>", "a<msg>x<stop>,f<msg>1"]
    bad = ["f<msg>", "a<msg>x", "f<msg>1,a<msg>x<stop>"]
    assert accepted(format, *good, *bad, spelling=HARMONY) == good
    tokens = HARMONY.walk(read(format, HARMONY), Random(0), 3)
    assert HARMONY.decode(tokens)[:6] in ("f<msg>", "a<msg>")
    by_id = tag("f", DIGITS, token(HARMONY.ids["<call>"]))
    assert accepted(by_id, "f1", "f", spelling=HARMONY) == ["f1"]


def test_an_end_token_that_text_must_follow():
    with pytest.raises(GrammarError, match=r"more text must follow <call>.*put it last"):
        accepted(tag("f", DIGITS, "<call>\n"), "", spelling=HARMONY)
    format = in_turn(tag("f", DIGITS, ["<stop>", "<call>"]), const("x"))
    with pytest.warns(UserWarning, match="more text must follow <call>"):
        assert accepted(format, "f1<stop>x", "f1", spelling=HARMONY) == ["f1<stop>x"]


@pytest.mark.parametrize("send", [lambda grammar: grammar, lambda grammar: unpack(pack(grammar))])
def test_an_end_token_that_the_reader_did_not_know(send):
    format = of("optional", content=tag("f", DIGITS, "<call>"))
    grammar = send(read(format, Spelling(["<call>"])))
    assert HARMONY.accepts(grammar, "f1") and not HARMONY.accepts(grammar, "f")


def test_a_packed_reference_to_an_end_token_with_an_empty_range():
    ids = [[1, 1], [HARMONY.ids["<call>"], HARMONY.ids["<call>"] + 1]]
    nodes = [["Sequence", [1, 3]], ["Rule", "%end", 2], ["Tokens", ids, False], ["Text", "x"]]
    with pytest.raises(GrammarError, match="cannot spell any sentence"):
        Matcher(unpack(json.dumps(nodes)), HARMONY.vocabulary)


def test_an_end_token_does_not_end_only_its_part_of_a_larger_grammar():
    turn = read(tag("f", DIGITS, ["<stop>", "<call>"]), HARMONY) + "x"
    with pytest.warns(UserWarning, match="more text must follow <call>"):
        assert HARMONY.accepts(turn, "f1<stop>x") and not HARMONY.accepts(turn, "f1x")


def is_sentence(grammar, vocabulary, tokens):
    matcher = Matcher(grammar, vocabulary)
    return all(map(matcher.advance, tokens)) and matcher.is_complete


@pytest.mark.filterwarnings("ignore:.*more text must follow")
def test_random_tags_with_an_end_token():
    """The same token is an end token in one vocabulary, and an ordinary special one in another."""
    spellings, names = [b"a", b"b", b"c", *[None] * 5], {f"<{n}>": n for n in range(3, 8)}
    plain, ending = (Vocabulary(spellings, ends, special_tokens=names) for ends in (7, [7, 5]))
    texts = [text for length in range(4) for text in product(range(5), repeat=length)]
    changed = 0
    for seed in range(150):
        # Only the ends of tags are token 5, since "any token" never matches an end token.
        maker = RandomFormats(Random(seed))
        call = tag("a", maker.format(1), token(5))
        repeated = of("repeat", min=seed % 3, max=[-1, 2][seed % 2], content=maker.format(1))
        either = of("or", elements=[call, const("b")])
        calls = of("repeat", min=seed % 3, max=[-1, 2][seed % 2], content=either)
        format = in_turn(*Random(seed).sample([calls, repeated, either], 2))
        whole = Grammar.from_structural_tag(format, tokenizer=plain)
        cut = Grammar.from_structural_tag(format, tokenizer=ending)
        for text in texts:
            without, with_end = (is_sentence(whole, plain, t) for t in (text, (*text, 5)))
            assert is_sentence(cut, ending, text) == (without or with_end), (format, text)
            changed += with_end and not without
    assert changed > 100
