"""What many tests need: real vocabularies, and the verdict of the masks on a text."""

import json
from pathlib import Path

import numpy as np

from transformers_cfg import Matcher, Vocabulary

ROOT = Path(__file__).parents[2]

# Token 0 ends the text, and token n + 1 is byte n.
BYTES = Vocabulary([None, *(bytes([byte]) for byte in range(256))], 0)


def read_jsonl(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def hard_cases(kind):
    cases = read_jsonl(ROOT / "tests" / "hard-cases.jsonl")
    return [case for case in cases if case["kind"] == kind]


def masks_accept(grammar, vocabulary, tokens):
    """Whether each token in turn, and then an end token, is in the mask."""
    matcher = Matcher(grammar, vocabulary)
    mask = np.zeros((len(vocabulary) + 31) // 32, np.int32)
    for token in [*tokens, vocabulary.eos_token_ids[0]]:
        matcher.fill_bitmask(mask)
        allowed = bool(mask[token // 32] >> token % 32 & 1)
        assert matcher.advance(token) == allowed
        if not allowed:
            return False
    return True


class Llama3:
    """The 128,256 tokens of Llama 3, from Meta's llama-models package."""

    def __init__(self):
        from llama_models.llama3.tokenizer import Tokenizer

        encoding = Tokenizer.get_instance().model
        self.token_bytes = [encoding.decode_single_token_bytes(token) for token in range(128000)]
        self.token_bytes += [None] * 256
        self.vocabulary = Vocabulary(self.token_bytes, [128001, 128009])
        self.encode = encoding.encode_ordinary

    def accepts(self, grammar, text):
        return masks_accept(grammar, self.vocabulary, self.encode(text))

    def mistakes(self, grammar, case):
        """The strings of a case with `accept` and `reject` lists that the masks get wrong."""
        refused = [text for text in case["accept"] if not self.accepts(grammar, text)]
        return refused + [text for text in case["reject"] if self.accepts(grammar, text)]
