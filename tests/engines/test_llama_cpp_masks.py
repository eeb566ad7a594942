"""Our masks equal those of llama.cpp's own grammar sampler, but where it departs from UTF-8."""

import ctypes
import random
from contextlib import contextmanager

import llama_cpp
import numpy as np
import pytest
from helpers import ROOT, read_jsonl
from on_a_cpu import LLAMA_CPP_SOURCE

from transformers_cfg import Grammar, Matcher
from transformers_cfg.adapters.llama_cpp import vocabulary_of

CANDIDATE = np.dtype([("id", np.int32), ("logit", np.float32), ("p", np.float32)])
WALKS, STEPS = 2, 12
ENDLESS_BRANCHES = "left factor recursive references"  # a corpus case; see the test on branches


@pytest.fixture(scope="module", params=["llama-bpe", "llama-spm"])
def llama(request):
    """The vocabularies of Llama 3 and Llama 2."""
    path = LLAMA_CPP_SOURCE / f"models/ggml-vocab-{request.param}.gguf"
    return llama_cpp.Llama(str(path), vocab_only=True, verbose=False)


@contextmanager
def their_sampler(llama, source):
    sampler = llama_cpp.llama_sampler_init_grammar(llama._model.vocab, source.encode(), b"root")
    assert sampler
    yield sampler
    llama_cpp.llama_sampler_free(sampler)


def their_mask(sampler, size):
    candidates = np.zeros(size, CANDIDATE)
    candidates["id"] = range(size)
    data = candidates.ctypes.data_as(llama_cpp.llama_token_data_p)
    llama_cpp.llama_sampler_apply(
        sampler, ctypes.byref(llama_cpp.llama_token_data_array(data, size, -1))
    )
    return set(np.flatnonzero(np.isfinite(candidates["logit"])).tolist())


def utf8_state(text):
    try:
        text.decode()
    except UnicodeDecodeError as error:
        return "unfinished" if error.reason == "unexpected end of data" else "ill-formed"
    return "whole"


def is_known_departure(source, text, spelling, we_allow):
    if spelling is None:  # it lets control tokens match text
        return not we_allow
    if b"\0" in spelling:  # it reads no further than a NUL
        return True
    if we_allow:  # a negated class refuses part of a character if it excludes any completion
        return utf8_state(text + spelling) == "unfinished" and "[^" in source
    return utf8_state(text + spelling) == "ill-formed"


def compare_along_random_texts(llama, source):
    """Returns how many masks it compared."""
    vocabulary, grammar = vocabulary_of(llama), Grammar.from_gbnf(source)
    spellings, ends = vocabulary._table.token_bytes, set(vocabulary.eos_token_ids)
    rng, compared = random.Random(0), 0
    for _ in range(WALKS):
        matcher, text = Matcher(grammar, vocabulary), b""
        with their_sampler(llama, source) as sampler:
            for _ in range(STEPS):
                ours, theirs = set(matcher.allowed_tokens()), their_mask(sampler, len(vocabulary))
                compared += 1
                assert ours & ends == theirs & ends, text
                assert [
                    (text, spellings[token], token in ours)
                    for token in ours ^ theirs
                    if not is_known_departure(source, text, spellings[token], token in ours)
                ] == []
                # Tokens with punctuation lead on through the grammar; most others stay in a loop.
                choices = [t for t in sorted(ours & theirs - ends) if b"\0" not in spellings[t]]
                marks = [t for t in choices if len(spellings[t]) < 3 and not spellings[t].isalnum()]
                if not choices:
                    break
                token = rng.choice(marks if marks and rng.random() < 0.7 else choices)
                llama_cpp.llama_sampler_accept(sampler, token)
                matcher.advance(token)
                text += spellings[token]
    return compared


def test_our_json_grammar(llama):
    assert compare_along_random_texts(llama, (ROOT / "grammars/json.gbnf").read_text("utf-8")) > 2


def test_only_llama_cpp_enters_a_branch_that_cannot_finish(llama):
    source, vocabulary = 'root ::= "ok" | loop\nloop ::= "x" loop', vocabulary_of(llama)
    ours = set(Matcher(Grammar.from_gbnf(source), vocabulary).allowed_tokens())
    with their_sampler(llama, source) as sampler:
        theirs = their_mask(sampler, len(vocabulary))
    assert (
        ours
        == {token for token in theirs if b"x" not in vocabulary._table.token_bytes[token]}
        != theirs
    )


def test_its_own_grammars(llama, corpus):
    files = sorted(corpus.glob("gbnf/llama.cpp/*.gbnf"))
    cases = read_jsonl(corpus / "gbnf/llama-cpp-cases.jsonl")
    cases = [case for case in cases if case["id"] != ENDLESS_BRANCHES]
    sources = [file.read_text("utf-8") for file in files] + [case["source"] for case in cases]
    compared = sum(compare_along_random_texts(llama, source) for source in sources)
    print(f"{len(sources)} grammars, {compared} masks")
    assert compared > 10 * len(sources)
