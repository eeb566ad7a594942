"""An engine with no network, to test the decoding loops alone. It checks their use of a stepper."""

import zlib

import numpy as np

from transformers_cfg import Backend, Vocabulary, register_backend
from transformers_cfg._runtime.stepper import Stepper


class Table:
    """A model whose logits are random numbers that depend on the whole row.

    With a `script`, it goes on with that text while it can. `traits` are the stepper's attributes.
    """

    def __init__(self, pieces, seed=0, sharpness=1.0, script="", **traits):
        self.pieces = [piece.encode() for piece in pieces]
        self.end = len(pieces)
        self.vocabulary = Vocabulary([*self.pieces, None], self.end)
        self.seed, self.sharpness, self.script, self.traits = seed, sharpness, script, traits
        self.passes = []

    def logits(self, row):
        rng = np.random.default_rng([self.seed, zlib.crc32(repr(row).encode())])
        logits = rng.normal(size=self.end + 1).astype(np.float32) * self.sharpness
        text = b"".join(self.pieces[token] for token in row[1:] if token < self.end).decode()
        if self.script.startswith(text) and self.script:
            logits[[*self.encode(self.script[len(text) :]), self.end][0]] += 50
        return logits

    def encode(self, text):
        """The longest piece at each place."""
        data, tokens = text.encode(), []
        while data:
            piece = max(filter(data.startswith, self.pieces), key=len)
            tokens.append(self.pieces.index(piece))
            data = data[len(piece) :]
        return tokens


class TableStepper(Stepper):
    def __init__(self, table):
        self.table, self.width = table, table.end + 1
        vars(self).update(table.traits)

    def start(self, outputs):
        assert len(outputs) <= (self.max_rows or len(outputs))
        self.rows, self.is_first = [list(output.prompt) for output in outputs], True

    def append(self, tokens, counts):
        assert self.is_ragged or len(set(map(len, tokens))) == 1
        self.table.passes.append(list(map(len, tokens)))
        logits = []
        for row, more, count in zip(self.rows, tokens, counts, strict=True):
            assert max(count, 1) <= len(more) + self.is_first
            row += more
            ends = range(len(row) - count + 1, len(row) + 1)
            logits.append(np.array([self.table.logits(row[:end]) for end in ends], np.float32))
        self.is_first = False
        return logits

    def select(self, rows):
        self.rows = [list(self.rows[row]) for row in rows]

    def cut(self, counts):
        assert self.can_cut
        self.rows = [row[: len(row) - n] for row, n in zip(self.rows, counts, strict=True)]


@register_backend
class TableBackend(Backend):
    can_step = True

    @staticmethod
    def handles(model):
        return isinstance(model, Table)

    def __init__(self, model, tokenizer):
        self.table, self.vocabulary = model, model.vocabulary

    def encode(self, text):
        return self.table.encode(text)

    def stepper(self, request, rows_each):
        return TableStepper(self.table)

    def prefers_stepping(self, request):
        return True

    def run(self, request):
        raise ValueError(f"unknown options: {request.options}")
