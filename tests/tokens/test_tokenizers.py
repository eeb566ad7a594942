"""The bytes of each kind of tokenizer, against its own `decode`."""

import gc
import random
import weakref
from functools import cache

import pytest
import sentencepiece
import tiktoken
import tokenizers
import transformers
from hosts import llama_tokenizer, mistral_file, mistral_tokenizer
from tokenizers import decoders, models
from transformers import AutoTokenizer, ByT5Tokenizer, PreTrainedTokenizerFast

from transformers_cfg import Grammar, GrammarError, Matcher, Vocabulary

pytestmark = pytest.mark.main_mode

SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def sentencepiece_model():
    return sentencepiece.SentencePieceProcessor(str(mistral_file("tokenizer.model.v1")))


def byte_fallback():
    """Mistral's first vocabulary, with the decoder of Llama 2's tokenizer.json."""
    model = sentencepiece_model()
    pieces = {model.id_to_piece(token): token for token in range(model.vocab_size())}
    backend = tokenizers.Tokenizer(models.BPE(pieces, [], byte_fallback=True))
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", left=1)])
    return PreTrainedTokenizerFast(
        tokenizer_object=backend, unk_token="<unk>", bos_token="<s>", eos_token="</s>"
    )


def pretrained(name, **options):
    return lambda: AutoTokenizer.from_pretrained(name, **options)


KINDS = {
    "byte-level": pretrained(SMOLLM),
    "gpt2": pretrained("distilbert/distilgpt2"),
    "whisper": pretrained("openai/whisper-tiny"),
    "unigram": pretrained("google/flan-t5-small"),
    "wordpiece": pretrained("google-bert/bert-base-uncased", eos_token="[SEP]"),
    "byte fallback": byte_fallback,
    "llama": llama_tokenizer,
    "byt5": ByT5Tokenizer,
    "tekken": lambda: mistral_tokenizer("tekken_240911.json"),
    "sentencepiece": lambda: mistral_tokenizer("tokenizer.model.v1"),
}
HAVE_ALL_BYTES = ["gpt2", "byte fallback", "llama", "byt5", "tekken", "sentencepiece"]


@cache
def load(kind):
    tokenizer = KINDS[kind]()
    return tokenizer, Vocabulary.from_tokenizer(tokenizer)


def decode(tokenizer, tokens):
    return tokenizer.decode(tokens, skip_special_tokens=True, clean_up_tokenization_spaces=False)


def spell(vocabulary, tokens):
    first = (vocabulary._table.opening_bytes or vocabulary._table.token_bytes)[tokens[0]]
    return first + b"".join(vocabulary._table.token_bytes[token] for token in tokens[1:])


def random_sentence(grammar, vocabulary, rng):
    matcher, tokens = Matcher(grammar, vocabulary), []
    while (token := rng.choice(matcher.allowed_tokens())) not in vocabulary.eos_token_ids:
        assert matcher.advance(token)
        tokens.append(token)
    return tokens


@pytest.mark.parametrize("kind", KINDS)
def test_random_sequences_spell_what_decode_gives(kind):
    tokenizer, vocabulary = load(kind)
    text = [token for token, spelling in enumerate(vocabulary._table.token_bytes) if spelling]
    # Odd decoding rules concern the short tokens, which a uniform choice would seldom meet.
    short = [token for token in text if len(vocabulary._table.token_bytes[token].strip()) <= 1]
    blank = [token for token in text if vocabulary._table.token_bytes[token] == b" "] or short
    rng, compared = random.Random(0), 0
    for _ in range(1500):
        pools = rng.choices([text, short, blank], [6, 2, 1], k=rng.randint(1, 5))
        tokens = [rng.choice(pool) for pool in pools]
        try:
            expected = spell(vocabulary, tokens).decode()
        except UnicodeDecodeError:
            continue
        assert decode(tokenizer, tokens) == expected, tokens
        compared += 1
    assert compared > 200


@pytest.mark.parametrize("kind", HAVE_ALL_BYTES)
def test_characters_split_across_tokens(kind):
    tokenizer, vocabulary = load(kind)
    grammar, rng = Grammar.from_gbnf(r'root ::= " é 🦩\n鬱\u00ad\u0085"'), random.Random(0)
    for _ in range(30):
        tokens = random_sentence(grammar, vocabulary, rng)
        assert decode(tokenizer, tokens) == " é 🦩\n鬱\xad\x85"


@pytest.mark.parametrize("kind", ["byte-level", "unigram", "wordpiece", "byte fallback", "byt5"])
def test_no_walk_through_the_masks_meets_a_dead_end(kind):
    tokenizer, vocabulary = load(kind)
    sentences = {"the cat", "a, b", "x {y}", "one\ntwo", "so ,then"}
    grammar = Grammar.from_gbnf("root ::= " + " | ".join(map(repr, sorted(sentences))))
    rng = random.Random(0)
    found = {decode(tokenizer, random_sentence(grammar, vocabulary, rng)) for _ in range(100)}
    assert {"the cat", "a, b"} <= found <= sentences


def test_the_first_token_may_have_the_space_that_decode_strips():
    tokenizer, vocabulary = load("unigram")
    matcher = Matcher(Grammar.from_gbnf("root ::= [0-9]+"), vocabulary)
    spaced = tokenizer.convert_tokens_to_ids("▁12")
    assert matcher.advance(spaced)
    assert not matcher.advance(spaced)


def test_a_byte_level_decoder_keeps_the_first_space():
    tokenizer, vocabulary = load("byte-level")
    assert not Matcher(Grammar.from_gbnf('root ::= "a"'), vocabulary).advance(
        *tokenizer.encode(" a")
    )


def test_a_missing_character_is_named():
    with pytest.raises(GrammarError, match=r"no token for '\{'"):
        Matcher(Grammar.from_gbnf('root ::= "{" [a-z]+'), load("unigram")[1])


@pytest.mark.parametrize(
    ("kind", "special"),
    [
        ("byte-level", "<reponame>"),
        ("whisper", "<|0.02|>"),
        ("unigram", "<unk>"),
        ("byt5", "<extra_id_0>"),
        ("tekken", "[INST]"),
        ("sentencepiece", "<unk>"),
    ],
)
def test_special_tokens_never_match_text(kind, special):
    _, vocabulary = load(kind)
    token = vocabulary._table.special_tokens[special]
    assert not Matcher(Grammar.from_gbnf("root ::= .*"), vocabulary).advance(token)


def test_a_bare_tokenizer_of_the_tokenizers_library():
    tokenizer, vocabulary = load("unigram")
    bare = Vocabulary.from_tokenizer(tokenizer.backend_tokenizer, 1)
    assert bare._table.token_bytes == vocabulary._table.token_bytes
    assert bare._table.opening_bytes == vocabulary._table.opening_bytes
    with pytest.raises(ValueError, match="give eos_token_ids"):
        Vocabulary.from_tokenizer(tokenizer.backend_tokenizer)


def test_a_bare_sentencepiece_model():
    bare, (_, vocabulary) = Vocabulary.from_tokenizer(sentencepiece_model()), load("sentencepiece")
    assert bare._table.token_bytes == vocabulary._table.token_bytes
    assert bare._table.opening_bytes == vocabulary._table.opening_bytes
    assert bare.eos_token_ids == (2,)


def test_tiktoken(llama3):
    ranks = {piece: token for token, piece in enumerate(llama3.token_bytes[:20_000])}
    special = {"<|endoftext|>": 20_005, "<|tool|>": 20_009}
    encoding = tiktoken.Encoding("x", pat_str=".", mergeable_ranks=ranks, special_tokens=special)
    vocabulary, rng = Vocabulary.from_tokenizer(encoding), random.Random(0)
    assert (len(vocabulary), vocabulary.eos_token_ids) == (20_010, (20_005,))
    assert Matcher(Grammar.from_gbnf("root ::= <|tool|>"), vocabulary).allowed_tokens() == [20_009]
    for _ in range(500):
        tokens = rng.choices(range(20_000), k=5)
        assert spell(vocabulary, tokens) == encoding.decode_bytes(tokens)


def test_a_processor_stands_for_its_tokenizer():
    processor = transformers.AutoProcessor.from_pretrained("openai/whisper-tiny")
    assert (
        Vocabulary.from_tokenizer(processor)._table.token_bytes
        == load("whisper")[1]._table.token_bytes
    )


def test_the_vocabulary_is_kept_until_tokens_are_added():
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    first = Vocabulary.from_tokenizer(tokenizer)
    assert Vocabulary.from_tokenizer(tokenizer) is first
    assert Vocabulary.from_tokenizer(tokenizer, [0, 2]).eos_token_ids == (0, 2)
    assert Vocabulary.from_tokenizer(tokenizer, [0, 2]) is Vocabulary.from_tokenizer(
        tokenizer, (0, 2)
    )

    tokenizer.add_tokens(["<think>", "déjà vu"])
    second = Vocabulary.from_tokenizer(tokenizer)
    assert second._table.token_bytes[len(first) :] == [b"<think>", "déjà vu".encode()]

    kept = weakref.ref(second)
    del tokenizer, second
    gc.collect()
    assert kept() is None


def test_a_decoder_that_is_no_table_is_refused():
    backend = tokenizers.Tokenizer(models.WordLevel({"a": 0, "b": 1, "c": 2}, "a"))
    backend.decoder = decoders.CTC()
    with pytest.raises(ValueError, match="a grammar cannot follow it"):
        Vocabulary.from_tokenizer(backend, 2)


def test_a_name_is_no_tokenizer():
    with pytest.raises(TypeError, match=r"AutoTokenizer\.from_pretrained"):
        Vocabulary.from_tokenizer("gpt2")
