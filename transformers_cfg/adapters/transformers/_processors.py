"""Logits processors for transformers' `generate`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import torch
from transformers import LogitsProcessor

from transformers_cfg._errors import warn
from transformers_cfg._masks.bitmasks import ALL_BANNED, Bitmask
from transformers_cfg._masks.constraints import ConstraintFactory
from transformers_cfg._masks.logits import is_banned, mask_logits, overrule_bans
from transformers_cfg._masks.overruling import Alarm, Judge, removed_token
from transformers_cfg._masks.row_masks import RowMasks
from transformers_cfg._masks.sequence import DeadEnd
from transformers_cfg._masks.typed import as_grammars
from transformers_cfg._tokens.text import spelling_of
from transformers_cfg._tokens.vocabulary import as_vocabulary, table_of

from ._callers import (
    generate_has_finished,
    generate_prompt_length,
    generate_temperature,
    pipeline_keeps_leading_space,
    turn_off_pipeline_clean_up,
)


class MaskingProcessor(LogitsProcessor):
    """A logits processor that applies the masks of a `RowMasks`, for one `generate` at a time.

    `judges` has one for each row, to hear where the token budget overrules the model. Without
    them, the user gets a warning.
    """

    _alarm: Alarm | None = None  # of the current call

    def __init__(self, rows: RowMasks, judges: Sequence[Judge] | None = None) -> None:
        self._rows, self._judges = rows, judges
        self._warned = False

    def __call__(self, input_ids: torch.Tensor, scores: torch.Tensor) -> Any:
        if not isinstance(scores, torch.Tensor) or scores.ndim != 2:
            raise TypeError(
                "expected logits as a torch tensor with a row for each sequence, as transformers "
                "gives them; other engines have their hooks in transformers_cfg.adapters"
            )
        ids = (input_ids if input_ids.is_cpu else input_ids.cpu()).numpy()
        masks = self._masks(ids, scores.shape[1])
        if not self._rows.generated_length:
            turn_off_pipeline_clean_up()
            self._alarm = None
        self._judge(ids, scores)
        masked, starved = mask_logits(scores, masks)
        return self._rescue(ids, scores, masked, masks, starved) if starved else masked

    def reset(self) -> None:
        """Says that the next ids begin a new call."""
        self._rows.reset()

    def set_begin_index(self, begin_index: int) -> None:
        """Whisper calls this with the length of each segment's prompt."""
        self._rows.reset(begin_index)

    def _masks(self, ids: Any, width: int) -> Bitmask:
        rows = self._rows
        if rows.vocabulary is not None and table_of(rows.vocabulary).opening_bytes:
            rows.keep_leading_space(pipeline_keeps_leading_space())
        try:
            masks = rows.masks(ids, width, generate_has_finished)
            has_live_row = any(rows.is_live(row, ids[row]) for row in range(len(ids)))
            if has_live_row or not self._is_new_call(ids):
                return masks
        except DeadEnd:
            if not self._is_new_call(ids):
                raise
        rows.reset()
        return rows.masks(ids, width)

    def _judge(self, ids: Any, scores: torch.Tensor) -> None:
        for row, state in enumerate(self._rows.states):
            # A judge hears of each step, since the last one at this place may have been a draft.
            if state is None or not (state.is_narrowed or self._judges):
                continue
            wanted = None
            if state.is_narrowed:
                own = scores[row].float().numpy(force=True)
                wanted = removed_token(state, own, self._temperature())
            tokens = ids[row, ids.shape[1] - state.length :].tolist()
            if self._judges:
                self._judges[row](tokens, wanted)
            elif self._judges is None:
                self._alarm = self._alarm or self._new_alarm()
                self._alarm(tokens, wanted)

    def _new_alarm(self) -> Alarm:
        assert self._rows.vocabulary
        return Alarm(self._rows.vocabulary)

    def _temperature(self) -> float:
        return generate_temperature()

    def _is_new_call(self, ids: Any) -> bool:
        """Tells a prompt that holds the last output from a step past the end of that output.

        Their ids can be the same: on mps and compiled CUDA, `generate` takes one step too many.
        """
        return self._rows.may_be_a_prompt and generate_prompt_length() == ids.shape[1]

    def _rescue(
        self, ids: Any, scores: torch.Tensor, masked: torch.Tensor, masks: Bitmask, rows: list[int]
    ) -> torch.Tensor:
        """Mends the rows in which earlier processors have banned every legal token."""
        if (forced := self._forced_opening(scores)) is not None:
            self._rows.let_through(forced)
            return scores.clone()
        overrule_bans(masked, masks, rows)
        if not self._warned and any(self._rows.is_live(row, ids[row]) for row in rows):
            self._warned = True
            warn(ALL_BANNED)
        return masked

    def _forced_opening(self, scores: torch.Tensor) -> int | None:
        """The special token that the host forces first: it scores 0, and all others are banned."""
        if self._rows.generated_length:
            return None
        possible = (~is_banned(scores)).any(dim=0).nonzero().flatten()
        if len(possible) != 1 or scores[:, possible].any():
            return None
        token, vocabulary = int(possible), self._rows.vocabulary
        is_text = vocabulary is not None and spelling_of(vocabulary, token)
        return None if is_text or token in self._rows.ends else token


class GrammarLogitsProcessor(MaskingProcessor):
    """A logits processor that masks every token that could not continue the `grammar`.

    `grammar` may also be a type, a schema dict, or a list with one or None for each prompt.
    `tokenizer` may be a `Vocabulary`. `eos_token_ids` are the tokens at which `generate` stops; by
    default, the tokenizer's EOS. Only what follows the prompt is constrained, and the prompt is the
    first input seen unless `prompt_length` says otherwise. With `max_new_tokens`, a token is
    allowed only if a whole sentence still fits in that many, and a `BudgetWarning` tells you if
    that overrules the model.

    It raises a `GrammarError` if the tokenizer can spell no sentence, or none that fits.

    >>> processor = GrammarLogitsProcessor(Grammar.from_choices([" blue"]), tokenizer)
    >>> inputs = tokenizer("The sky is", return_tensors="pt")
    >>> output = model.generate(**inputs, logits_processor=[processor])
    >>> tokenizer.decode(output[0], skip_special_tokens=True)
    'The sky is blue'
    """

    def __init__(
        self,
        grammar: Any,
        tokenizer: Any,
        *,
        eos_token_ids: int | Iterable[int] | None = None,
        prompt_length: int | None = None,
        max_new_tokens: int | None = None,
    ) -> None:
        grammars = as_grammars(grammar)
        vocabulary = as_vocabulary(tokenizer, eos_token_ids)
        super().__init__(
            RowMasks(
                grammars, vocabulary, prompt_length=prompt_length, max_new_tokens=max_new_tokens
            )
        )


class StatefulLogitsProcessor(MaskingProcessor):
    """A logits processor that gives each beam its own `prefix_allowed_tokens_cls()`.

    The object is copied when its beam splits, and dropped when the beam dies. After one of the
    `eos_token_ids` it is asked nothing more. By default they are those of the `Matcher`s in it;
    with none, it is also given the end token, and under beam search must then allow some token.
    `prompt_length` says where the output begins. Allowing no token raises a `ValueError`.

    >>> blue = Matcher(Grammar.from_choices([" blue"]), Vocabulary.from_tokenizer(tokenizer))
    >>> inputs = tokenizer("The sky is", return_tensors="pt")
    >>> output = model.generate(**inputs, logits_processor=[StatefulLogitsProcessor(blue.fork)])
    >>> tokenizer.decode(output[0], skip_special_tokens=True)
    'The sky is blue'
    """

    def __init__(
        self,
        prefix_allowed_tokens_cls: ConstraintFactory,
        *,
        eos_token_ids: int | Iterable[int] | None = None,
        prompt_length: int | None = None,
    ) -> None:
        factory = as_factory(prefix_allowed_tokens_cls)
        super().__init__(
            RowMasks(factory, None, prompt_length=prompt_length, eos_token_ids=eos_token_ids)
        )


def as_factory(factory: ConstraintFactory) -> ConstraintFactory:
    if not callable(factory):
        raise TypeError(
            "prefix_allowed_tokens_cls must be a class, or a function that makes a new constraint "
            f"for each sequence, not a {type(factory).__name__} object"
        )
    return factory
