"""The alternatives of a finite choice, in the tokens that the model's tokenizer gives for them.

The last token of an alternative may also be any longer one, since a model writes `",` where an
alternative ends with `"`.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from transformers_cfg._errors import GrammarError
from transformers_cfg._masks.forced_text import tokenize_after
from transformers_cfg._masks.sequence import SequenceState
from transformers_cfg._runtime.outputs import Output
from transformers_cfg._runtime.stepper import Path
from transformers_cfg._tokens.text import has_text, spelling_of

from .hypotheses import before_stop

_MOST_ALTERNATIVES = 512


class Alternative(NamedTuple):
    path: Path  # all of its tokens but the last
    last: tuple[int, ...]  # the tokens that finish it: end tokens, if it ends the text


@dataclass
class Speller:
    """Spells the alternatives that follow an output. `encode` is the model's tokenizer."""

    output: Output
    encode: Callable[[str], list[int]]

    def alternatives(
        self, state: SequenceState, favourite: int, is_cut_at_limit: bool = False
    ) -> list[Alternative]:
        """Those of the choice at this state. The model's `favourite` token decides the layout.

        `is_cut_at_limit` is for a state with no budget, whose alternatives may be too long.
        """
        # Alternatives may meet a limit on the kernel's work where the real text would not.
        with suppress(GrammarError):
            texts = state.alternatives(self._spelling(favourite, ()), _MOST_ALTERNATIVES)
            if len(texts) > 1:
                written = self.output.written()
                spelled = (
                    self._spell(state.fork(), written, *text, is_cut_at_limit) for text in texts
                )
                # Texts that differ only after the place where they are cut count once.
                return list(dict.fromkeys(each for each in spelled if each.last))
        return []

    def _spell(
        self, state: SequenceState, written: bytes, text: bytes, is_end: bool, is_cut_at_limit: bool
    ) -> Alternative:
        """The tokens of a text. It has no last ones if the budget or vocabulary rules it out."""
        output, path = self.output, list[int]()
        context = output.context(output.tokens)
        usual = iter(tokenize_after(text, context, output.vocabulary, self.encode)[0])
        while text:
            token = next(usual, None)
            if token is None or not state.fork().advance(token):
                usual, token = iter(()), self._longest_token(state, path, text)
            if token is None:
                break
            rest = text[len(self._spelling(token, path)) :]
            if not rest and not is_end:
                break
            written += output.spell(token, output.tokens + path)
            is_at_limit = len(output.tokens) + len(path) + 1 >= output.max_new_tokens
            is_cut = is_at_limit and (is_cut_at_limit if rest else output.fills_context)
            if is_cut or before_stop(written, output)[1]:
                return Alternative(tuple(path), (token,))
            state.advance(token)
            path.append(token)
            text = rest
        if is_end:
            ends = output.vocabulary.eos_token_ids
            last = (token for token in ends if not text and state.fork().advance(token))
        else:
            last = (t for t in state.allowed_tokens() if self._spelling(t, path).startswith(text))
        return Alternative(tuple(path), tuple(last))

    def _longest_token(self, state: SequenceState, path: list[int], text: bytes) -> int | None:
        """The longest allowed token that begins the text, for where the tokenizer's will not do."""
        spellings = ((self._spelling(token, path), token) for token in state.allowed_tokens())
        fitting = (pair for pair in spellings if pair[0] and text.startswith(pair[0]))
        return max(fitting, default=(b"", None))[1]

    def _spelling(self, token: int, path: Sequence[int]) -> bytes:
        """The bytes that the grammar sees for a token after this path."""
        vocabulary = self.output.vocabulary
        opens = not has_text(vocabulary, self.output.tokens) and not has_text(vocabulary, path)
        return spelling_of(vocabulary, token, opens=opens) or b""
