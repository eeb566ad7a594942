"""Splits the prompts of a call into batches, so that memory follows the batch and not the job."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from itertools import groupby
from typing import Any, NamedTuple

from .backend import Backend, Prompt


class Batch(NamedTuple):
    places: list[int]  # of its prompts among those of the call, ascending
    longest: int  # the tokens of its longest prompt


class Batcher:
    """The prompts of a call as tokens, in batches of at most `size`, or in one if that is None."""

    def __init__(
        self,
        backend: Backend,
        prompts: Sequence[Any],
        encode: Callable[[Any], Prompt],
        max_new_tokens: int | None,
        size: int | None,
    ) -> None:
        self._backend, self._prompts, self._to_tokens = backend, prompts, encode
        self._max_new_tokens, self._size = max_new_tokens, size
        # Only one batch's tokens and images are kept. The other batches are encoded again in turn.
        self.encoded = lru_cache(size)(self._encode)

    def plan(self, on_prompt: Callable[[int, Prompt], None]) -> list[Batch]:
        """Checks every prompt, and groups those of similar lengths, so that little is padding.

        The longest come first, so that a lack of memory shows at once.
        """
        lengths = []
        for place in range(len(self._prompts)):
            lengths.append(len(self.encoded(place).ids))
            on_prompt(place, self.encoded(place))
        order = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True)
        if self._size is None or not order:
            return [Batch(sorted(order), max(lengths, default=0))]

        def has_room(place: int) -> bool:
            return self.limit_after(lengths[place]) == self._max_new_tokens

        # A prompt that nearly fills the context must not shorten the texts of those that do not.
        kinds = [list(places) for _, places in groupby(order, has_room)]
        return [
            Batch(sorted(places[start : start + self._size]), lengths[places[start]])
            for places in kinds
            for start in range(0, len(places), self._size)
        ]

    def limit_after(self, prompt_length: int) -> int:
        """The most new tokens after a prompt of this length."""
        room = self._backend.room_after(prompt_length)
        if room is not None and room < 1:
            raise ValueError(
                f"a prompt of {prompt_length} tokens leaves no room in the model's context; "
                f"shorten it by at least {1 - room} tokens"
            )
        if not (limits := [each for each in (room, self._max_new_tokens) if each]):
            raise ValueError("this model's context has no limit; give max_new_tokens")
        return min(limits)

    def _encode(self, place: int) -> Prompt:
        try:
            prompt = self._to_tokens(self._prompts[place])
            self.limit_after(len(prompt.ids))
        except (TypeError, ValueError) as error:
            if len(self._prompts) > 1:
                error.args = (f"prompts[{place}]: {error}",)
            raise
        return prompt
