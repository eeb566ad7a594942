"""Says how much of a grammar a model's tokenizer can write."""

from collections.abc import Callable, Iterator
from itertools import islice

from transformers_cfg._analysis.notation import show_text
from transformers_cfg._analysis.terminals import texts_of, writable
from transformers_cfg._errors import GrammarError
from transformers_cfg._expression import ranges as _ranges
from transformers_cfg._expression.nodes import Characters, walk
from transformers_cfg._grammar import Grammar, definition_of
from transformers_cfg._masks.language import can_write
from transformers_cfg._masks.matcher import Matcher
from transformers_cfg._tokens.vocabulary import Vocabulary, table_of

_NARROW = 128  # a class of more characters does not mean each of them in particular
_SHOWN = 12


def spelling_report(grammar: Grammar, vocabulary: Vocabulary) -> tuple[bool, str]:
    """Whether the vocabulary can spell any sentence, and the words to follow the model's name."""
    try:
        Matcher(grammar, vocabulary)
    except GrammarError as error:
        return False, f"cannot spell the grammar\n{error}"
    named: set[str] = set()
    wide: set[tuple[int, int]] = set()
    for node in walk(definition_of(grammar).expression):
        named.update(*texts_of(node))
        if isinstance(node, Characters):
            if sum(high - low + 1 for low, high in node.ranges) > _NARROW:
                wide.update(node.ranges)
            else:
                named.update(_characters(node.ranges))

    is_missing = _lacks(vocabulary)
    if missing := _some(filter(is_missing, _characters(_ranges.of_characters(named)))):
        return True, f"can spell only a part of the grammar: it has no token for {missing}"
    printable = filter(str.isprintable, _characters(_ranges.union(wide)))
    if missing := _some(filter(is_missing, printable)):
        return True, f"can spell the grammar, but not all that its wide classes allow: {missing}"
    return True, "can spell the grammar"


def _characters(ranges: _ranges.Ranges) -> Iterator[str]:
    return (chr(code) for low, high in writable(ranges) for code in range(low, high + 1))


def _some(characters: Iterator[str]) -> str:
    shown = [show_text(character) for character in islice(characters, _SHOWN)]
    return ", ".join(shown) + " and more" * any(characters)


def _lacks(vocabulary: Vocabulary) -> Callable[[str], bool]:
    """A character can be written if a token has it, or if its bytes split into tokens."""
    tokens = set(filter(None, table_of(vocabulary).token_bytes))
    inside = set("".join(token.decode("utf-8", "ignore") for token in tokens))
    return lambda character: character not in inside and not can_write(character.encode(), tokens)
