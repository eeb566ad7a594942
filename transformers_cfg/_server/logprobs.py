"""The scores of generated tokens, in the forms of OpenAI's routes."""

from bisect import bisect_left, bisect_right
from itertools import accumulate
from typing import Any

from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._tokens.text import name_of, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary

Json = dict[str, Any]

_IMPOSSIBLE = -9999.0  # OpenAI's number for minus infinity, which JSON lacks


class Logprobs:
    """The scored tokens of one choice. Only under a grammar is a special token part of its text."""

    def __init__(self, vocabulary: Vocabulary, is_chat: bool, has_grammar: bool) -> None:
        self._vocabulary, self._is_chat, self._has_grammar = vocabulary, is_chat, has_grammar
        self._entries: list[Json] = []
        self._offsets: list[int] = []
        self._characters = 0

    def add(self, piece: Completion) -> Json:
        """Takes a piece, and returns the scores of its own tokens."""
        start = len(self._entries)
        scores = piece.token_logprobs or [], piece.top_logprobs or []
        for token, logprob, likeliest in zip(piece.token_ids, *scores, strict=True):
            others = [self._entry(*each) for each in likeliest.items()]
            entry = {**self._entry(token, logprob), "top_logprobs": others}
            self._entries.append(entry)
            self._offsets.append(self._characters)
            if self._has_grammar or spelling_of(self._vocabulary, token):
                # A character counts at its first byte, since a token may end inside one.
                self._characters += sum(byte & 0xC0 != 0x80 for byte in entry["bytes"])
        return self.since(start)

    def since(self, start: int) -> Json:
        entries = self._entries[start:]
        if self._is_chat:
            return {"content": entries, "refusal": None}
        return {
            "tokens": [entry["token"] for entry in entries],
            "token_logprobs": [entry["logprob"] for entry in entries],
            "top_logprobs": [
                {each["token"]: each["logprob"] for each in (*entry["top_logprobs"], entry)}
                for entry in entries
            ],
            "text_offset": self._offsets[start:],
        }

    def _entry(self, token: int, logprob: float) -> Json:
        spelling = spelling_of(self._vocabulary, token, opens=not self._characters)
        if spelling is None:
            spelling = name_of(self._vocabulary, token).encode()
        return {
            "token": spelling.decode(errors="backslashreplace"),
            "logprob": max(_IMPOSSIBLE, logprob),
            "bytes": list(spelling),
        }


def split_at(text: str, entries: list[Json]) -> tuple[list[Json], list[Json]]:
    """Of the latest entries, those whose tokens wrote `text`, and those that follow them."""
    wanted = text.encode()
    start = b"".join(bytes(entry["bytes"]) for entry in entries).rfind(wanted)
    if start < 0:  # it began in an earlier token
        return entries, []
    ends = list(accumulate(len(entry["bytes"]) for entry in entries))
    first, last = bisect_right(ends, start), bisect_left(ends, start + len(wanted))
    return entries[first : last + 1], entries[last + 1 :]
