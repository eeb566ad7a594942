"""A scripted model that wants a long invoice, for the tests of the token budget."""

import json
import string

import numpy as np
from tables import Table


def record(*optional, **properties):
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


NUMBER, TEXT = {"type": "number"}, {"type": "string"}
STATUS = {"enum": ["paid", "overdue"]}
LINES = {"type": "array", "items": record(item=TEXT, price=NUMBER)}
INVOICE = record(notes=TEXT, total=NUMBER, status=STATUS)

NOTES = "the goods came late and the box was wet so the buyer has held back all of the money " * 2
FACTS = {"total": 431, "status": "overdue"}
NOTED = [{"notes": NOTES[:length], **FACTS} for length in range(len(NOTES), -1, -1)]
LISTED = [{"lines": [{"item": "box", "price": 25}] * count, **FACTS} for count in range(9, -1, -1)]

CHARACTERS = [*string.printable[:97]]
WORDS = [
    *CHARACTERS,
    *(f" {word}" for word in dict.fromkeys(NOTES.split())),
    *("notes", "total", "status", "lines", "item", "price", "paid", "over", "due", "box"),
    *('{"', '":', ' "', '",', '":"', '","', ',"', '"}', "},", "\n ", "\n  "),
]


class Clerk(Table):
    """A model that writes the first of its `documents` that it still can."""

    def __init__(self, documents, pieces=WORDS, **layout):
        super().__init__(pieces)
        self.texts = [json.dumps(document, **layout) for document in documents]
        self._longest_first = sorted(pieces, key=len, reverse=True)
        self._known = {}

    def logits(self, row):
        text = b"".join(self.pieces[token] for token in row[1:] if token < self.end).decode()
        if text not in self._known:
            rests = (
                each[len(text) : len(text) + 9] for each in self.texts if each.startswith(text)
            )
            self._known[text] = logits = np.full(self.end + 1, -99, np.float32)
            for rank, token in enumerate(dict.fromkeys(map(self._first_token, rests))):
                logits[token] = -15 * min(rank, 5)
        return self._known[text].copy()

    def length(self, place):
        """The tokens of one of its documents."""
        return len(self.encode(self.texts[place]))

    def _first_token(self, text):
        piece = next(filter(text.startswith, self._longest_first), None)
        return self.end if piece is None else self.pieces.index(piece.encode())
