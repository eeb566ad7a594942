"""Our reader of structural tags against XGrammar itself, which vLLM installs."""

import json
import re
from itertools import product
from random import Random
from typing import get_args

import numpy as np
import pytest
import xgrammar
from structural_tag_cases import ARGUMENTS, CASES, STYLES, schema, whole
from structural_tags import RandomFormats, Spelling
from xgrammar.builtin_structural_tag import _structural_tag_marker_tokens, _structural_tag_registry
from xgrammar.structural_tag import Format, JSONSchemaFormat

from transformers_cfg import Grammar, Matcher, Vocabulary

TOOLS = [
    {"type": "function", "function": {"name": name, "parameters": parameters}}
    for name, parameters in {"go": ARGUMENTS, "stop": {"type": "object", "properties": {}}}.items()
]
CHOICES = ["auto", "none", "required", {"type": "function", "function": {"name": "go"}}]
MARKER = re.compile(r"\]<\]minimax\[>\[|｜DSML｜|<[|｜](?!DSML)[^<>]+>|</?[\w:]+\|?>")
# In these styles XGrammar also allows whitespace that the models do not write, and we do not.
COMPACT = {"gemma", "minimax_m3_xml", "cohere_xml", "gemma_4", "minimax_m3", "cohere"}
# XGrammar allows blanks around a raw string from an enum, though they are part of its value.
PADDED_ENUM = re.compile(r">\s*(km|mi)\s*<")


class Peer:
    """XGrammar's grammar for a tag, over the tokens of a `Spelling`."""

    def __init__(self, tag, spelling):
        self.spelling, self.end = spelling, spelling.ends[0]
        info = xgrammar.TokenizerInfo(spelling.spellings, stop_token_ids=[self.end])
        self.grammar = xgrammar.GrammarCompiler(info, max_threads=1).compile_structural_tag(tag)

    def accepts(self, tokens):
        matcher = xgrammar.GrammarMatcher(self.grammar)
        return all(map(matcher.accept_token, tokens)) and matcher.is_completed()

    def walk(self, rng, likely, unlikely=""):
        """The tokens of a random sentence, mostly `likely` ones, or None if it is too long."""
        matcher, tokens = xgrammar.GrammarMatcher(self.grammar), []
        mask = xgrammar.allocate_token_bitmask(1, len(self.spelling.spellings))
        while len(tokens) < 400:
            matcher.fill_next_token_bitmask(mask)
            bits = np.unpackbits(mask.numpy().view(np.uint8), bitorder="little")
            allowed = [each for each in np.flatnonzero(bits).tolist() if each < self.end]
            wanted = [each for each in allowed if chr(each) not in unlikely]
            if matcher.is_completed() and (not wanted or rng.random() < 0.05):
                return tokens
            if len(wanted) > 50:  # free text, or a string
                wanted = [each for each in wanted if each in likely]
            tokens.append(rng.choice(wanted or allowed))
            assert matcher.accept_token(tokens[-1])
        return None


def strings_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list, tuple)):
        for each in value.values() if isinstance(value, dict) else value:
            yield from strings_in(each)


def compare_walks(tag, rng, count, special, is_compact):
    """Requires each library to accept the other's random sentences, and returns their number."""
    plain = Grammar.from_structural_tag(tag)
    dumped = tag if isinstance(tag, dict) else tag.model_dump()
    # Whole markers are tokens, or a random walk would never come to one.
    words = {word for word in strings_in(dumped) if re.search("[<{]", word)}
    closings = re.findall(
        r'excludes=\("(.*?[^\\])"\)', str(xgrammar.Grammar.from_structural_tag(tag))
    )
    words |= {json.loads(f'"{closing}"') for closing in closings if '", "' not in closing}
    text, marked = Spelling(words=sorted(words)), Spelling(special)
    with_tokens = Grammar.from_structural_tag(tag, tokenizer=marked.vocabulary)
    peer, compared = Peer(tag, text), 0
    likely = {*b'az07",]} \n', *range(256, text.ends[0])}
    for _ in range(count):
        ours = marked.decode(marked.walk(with_tokens, rng, 400))
        assert peer.accepts(ours.encode()), ours
        sample = plain.sample(rng.randrange(10**6))
        assert peer.accepts(sample.encode()), sample
        assert marked.can_write(with_tokens, sample), sample
        compared += 2
        if (theirs := peer.walk(rng, likely, " \t\r\n" * is_compact)) is not None:
            theirs = PADDED_ENUM.sub(r">\1<", text.decode(theirs))
            assert plain.accepts(theirs) and marked.can_write(with_tokens, theirs), theirs
            compared += 1
    return compared


def test_the_cases_and_the_generator_cover_each_type_and_style():
    tags = [format for format, _, _ in CASES.values()]
    tags += [RandomFormats(Random(seed), [3, 4, 5]).format() for seed in range(50)]
    types = {kind.model_fields["type"].default for kind in get_args(get_args(Format)[0])}
    assert len(types) == 21 and types <= set(strings_in(tags))
    assert set(STYLES) == set(get_args(JSONSchemaFormat.model_fields["style"].annotation))


@pytest.mark.parametrize(("format", "accept", "reject"), CASES.values(), ids=CASES)
def test_a_case(format, accept, reject):
    peer = Peer(whole(format), Spelling())
    assert [text for text in accept + reject if peer.accepts(text.encode())] == accept


def sentences(matcher, is_complete, advance, tokens, length):
    """Yields each sentence of up to `length` of these tokens."""
    if is_complete(matcher):
        yield ()
    for token in tokens if length else ():
        if advance(fork := matcher.fork(), token):
            rests = sentences(fork, is_complete, advance, tokens, length - 1)
            yield from ((token, *rest) for rest in rests)


@pytest.mark.parametrize(("special", "length"), [([], 6), ([3, 4, 5], 4)], ids=["text", "tokens"])
def test_random_tags_have_the_same_short_sentences(special, length):
    spellings, names = [b"a", b"b", b"c"], {f"<{token}>": token for token in range(3, 8)}
    vocabulary = Vocabulary([*spellings, *[None] * 5], 7, special_tokens=names)
    info = xgrammar.TokenizerInfo([*spellings, *map(str.encode, names)], stop_token_ids=[7])
    compiler, tokens, found = xgrammar.GrammarCompiler(info, max_threads=1), [0, 1, 2, *special], 0
    for seed in range(400):
        tag = whole(RandomFormats(Random(seed), special).format(2 + seed % 2))
        peer = xgrammar.GrammarMatcher(compiler.compile_structural_tag(tag))
        theirs = set(
            sentences(peer, type(peer).is_completed, type(peer).accept_token, tokens, length)
        )
        matcher = Matcher(Grammar.from_structural_tag(tag, tokenizer=vocabulary), vocabulary)
        ours = set(sentences(matcher, Matcher.is_complete.fget, Matcher.advance, tokens, length))
        assert ours == theirs, tag
        found += len(ours)
    assert found > 50_000


@pytest.mark.parametrize("style", STYLES)
def test_a_style(style):
    tag = whole(schema(ARGUMENTS, style=style))
    special = ['<|"|>', "<arg_key>", "</arg_value>", "｜DSML｜", "]<]minimax[>[", "<|sep|>"]
    n = compare_walks(tag, Random(0), 40, special, style in COMPACT)
    assert n > 100


def tags_of(model, **options):
    settings = product(CHOICES, ["enabled", "disabled", "auto"], [True, False], [True, False])
    made = (
        xgrammar.get_model_structural_tag(
            model,
            TOOLS,
            choice,
            reasoning,
            parallel_tool_calls=is_parallel,
            exclude_special_tokens=excludes,
            **options,
        )
        for choice, reasoning, is_parallel, excludes in settings
    )
    return list({tag.model_dump_json(): tag for tag in made}.values())


@pytest.mark.parametrize("model", _structural_tag_registry)
def test_the_tags_of_a_model(model):
    rng, tags = Random(0), tags_of(model)
    special = sorted(
        {
            name
            for text in strings_in([t.model_dump() for t in tags])
            for name in MARKER.findall(text)
        }
    )
    compared = sum(compare_walks(tag, rng, 1, special, model in COMPACT) for tag in tags)
    assert compared > 2 * len(tags)


@pytest.mark.parametrize("model", _structural_tag_registry)
def test_any_order_and_bounded_whitespace(model):
    """XGrammar gives up the required keys here, so only our sentences must be its sentences."""
    options = {"any_order": True, "max_whitespace_cnt": 2}
    tag = xgrammar.get_model_structural_tag(model, TOOLS, CHOICES[-1], "disabled", **options)
    grammar, spelling, rng = Grammar.from_structural_tag(tag), Spelling(), Random(0)
    peer, texts = Peer(tag, spelling), []
    for _ in range(20):
        texts.append(spelling.decode(spelling.walk(grammar, rng, 700)))
        assert peer.accepts(texts[-1].encode()), texts[-1]
    assert any(text.find("count") < text.find("text") for text in texts)


@pytest.mark.parametrize("model", _structural_tag_marker_tokens)
def test_markers_that_are_given_as_tokens(model):
    spelling, rng = Spelling(_structural_tag_marker_tokens[model]), Random(0)
    tags = tags_of(model, token_markers=True)
    for tag in tags:
        grammar = Grammar.from_structural_tag(tag, tokenizer=spelling.vocabulary)
        tokens = spelling.walk(grammar, rng, 400)
        assert Peer(tag, spelling).accepts(tokens), spelling.decode(tokens)


def test_the_legacy_form_with_objects():
    item = xgrammar.StructuralTagItem(begin="<f=a>", schema=json.dumps(ARGUMENTS), end="</f>")
    ours = Grammar.from_structural_tag({"structures": [item], "triggers": ["<f"]})
    converted = xgrammar.StructuralTag.from_legacy_structural_tag([item], ["<f"])
    peer = Peer(converted, Spelling())
    call = '<f=a>{"text": "", "count": 3}</f>'
    texts = [f"a{call}b{call}", "", call.replace("3", "13"), "<f=b>"]
    assert [ours.accepts(text) for text in texts] == [True, True, False, False]
    assert [peer.accepts(text.encode()) for text in texts] == [True, True, False, False]
