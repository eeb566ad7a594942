"""Finds the steps at which the token budget overrules the model, in a host's own loop.

The budget narrows a mask when it removes any token. It overrules the model only when it removes
the token that the model would have taken under the grammar alone.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

from transformers_cfg._errors import BudgetWarning, warn
from transformers_cfg._tokens.text import has_text, spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary

from .bitmasks import contains, mask_scores, unpack, word_count
from .sequence import SequenceState

# Takes the tokens so far, and the next one that the model wanted if the budget removed it.
Judge = Callable[[Sequence[int], int | None], None]

CONSEQUENCE = "is valid, but from there on it may be cut short or made up"

_NOTABLE = 0.01  # the share of a distribution whose removal counts, where the draw is unknown
_SHOWN = 40  # characters before an offset in a message


def removed_token(
    state: SequenceState, scores: NDArray[np.float32], temperature: float
) -> int | None:
    """The token that the budget has kept the model from, or None. Greedy has a temperature of 0.

    A host's sampler does not say what it would have drawn. So the likeliest removed token counts
    if the removed ones had a notable probability.
    """
    free, mask = np.empty((2, word_count(max(len(scores), state.width))), np.int32)
    state.without_budget().fill_bitmask(free)
    state.fill_bitmask(mask)
    scores, is_all_banned = mask_scores(scores, free)
    if is_all_banned:  # so the scores no longer show what the model wanted
        return None
    if not contains(mask, best := int(scores.argmax())):
        return best
    if not temperature or not np.isfinite(scores[best]):
        return None
    weights = np.exp((scores - scores[best]).astype(np.float64) / temperature)
    removed = np.where(unpack(mask)[: len(scores)], 0, weights)
    return int(removed.argmax()) if removed.sum() >= _NOTABLE * weights.sum() else None


def _warn(message: str) -> None:
    warn(message, BudgetWarning)


class Alarm:
    """A `Judge` that tells the user of the first token that the budget overrules."""

    def __init__(self, vocabulary: Vocabulary, tell: Callable[[str], None] = _warn) -> None:
        self._vocabulary, self._tell = vocabulary, tell
        self._has_told = False

    def __call__(self, tokens: Sequence[int], wanted: int | None) -> None:
        if wanted is None or self._has_told:
            return
        self._has_told = True
        spellings = (
            spelling_of(self._vocabulary, token, opens=not has_text(self._vocabulary, tokens[:n]))
            for n, token in enumerate(tokens)
        )
        text = b"".join(filter(None, spellings)).decode(errors="ignore")
        self._tell(
            f"the token budget overruled the model at character {len(text)}, after "
            f"{text[-_SHOWN:]!r}. The text {CONSEQUENCE}; raise the limit on new tokens"
        )
