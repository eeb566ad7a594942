"""Token healing, for a prompt that ends inside what would be one token.

A model has hardly ever seen a space and then "Paris" as two tokens. So the prompt's last tokens
are taken off, and their text is put before the grammar, where the model may write " Paris".
"""

from bisect import bisect_right
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from weakref import WeakKeyDictionary

from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.sequence import Constraint
from transformers_cfg._tokens.text import spelling_of
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of

from .backend import Backend, Prompt

_MOST_TOKENS = 8  # that are taken off

_SORTED: WeakKeyDictionary[Vocabulary, list[bytes]] = WeakKeyDictionary()


def heal(
    backend: Backend,
    prompts: Sequence[Prompt],
    are_open: Sequence[bool],
    constraints: Sequence[Constraint],
) -> tuple[list[Prompt], list[Constraint]]:
    """The prompts that `are_open` without their ends, and grammars that begin with those ends."""
    if backend.has_encoder:  # its prompt and its text share no token
        return list(prompts), list(constraints)
    grammars = [each for each in constraints if isinstance(each, Grammar)]
    if len(grammars) < len(constraints):
        raise ValueError("token_healing needs a Grammar; for free text, give Grammar.free_text()")
    healed = [
        _without_end(prompt, backend.vocabulary) if is_open else prompt
        for prompt, is_open in zip(prompts, are_open, strict=True)
    ]
    after = cache(_after)
    return healed, [after(p.healed, g) for p, g in zip(healed, grammars, strict=True)]


def _without_end(prompt: Prompt, vocabulary: Vocabulary) -> Prompt:
    """The prompt without the most tokens whose text is the start of one longer token."""
    if vocabulary not in _SORTED:
        _SORTED[vocabulary] = sorted(filter(None, table_of(vocabulary).token_bytes))
    spellings, healed, end = _SORTED[vocabulary], replace(prompt, healed=""), b""
    for count in range(1, min(_MOST_TOKENS + 1, len(prompt.ids))):
        if not (spelling := spelling_of(vocabulary, prompt.ids[-count])):
            break
        end = spelling + end
        place = bisect_right(spellings, end)
        if place < len(spellings) and spellings[place].startswith(end):
            with suppress(UnicodeDecodeError):  # a grammar cannot begin inside a character
                healed = replace(prompt, ids=prompt.ids[:-count], healed=end.decode())
    return healed


def _after(end: str | None, grammar: Grammar) -> Grammar:
    if not end:
        return grammar
    joined, own = end + grammar, definition_of(grammar)
    # Errors keep their name, and drafts and beams keep what they know about a schema.
    new = definition_of(joined)
    new.name, new.format, new.recipe = own.name, own.format, own.recipe
    return joined
