"""The readers of GBNF, the grammar format of llama.cpp, and of XGrammar's dialect of it."""

from collections.abc import Collection

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._work_meter import WorkMeter

from .macros import MACROS
from .reader import Reader
from .xgrammar import XGrammarReader


def read_gbnf(source: Source, *, keep_lexemes: bool = False, bound: Collection[str] = ()) -> Reader:
    """Returns a reader that has read all rules: XGrammar's, if llama.cpp would refuse the text."""
    meter = WorkMeter(source.name)
    plain = Reader(source, meter, keep_lexemes=keep_lexemes, bound=bound)
    dialect = XGrammarReader(source, meter, keep_lexemes=keep_lexemes, bound=bound)
    first_error = None
    try:
        plain.read_rules()
        if not _only_looks_like_gbnf(plain):
            return plain
    except GrammarError as error:
        first_error = error
    try:
        dialect.read_rules()
    except GrammarError as error:
        has_no_place = error.line is None  # a limit, or a mistake in rules=
        if first_error is None and not (has_no_place or dialect.is_evident):
            return plain
        if first_error is None or dialect.is_evident or _came_further(dialect, plain):
            raise error from None
        raise first_error from None
    return dialect


def _only_looks_like_gbnf(plain: Reader) -> bool:
    """Tells whether a text that was read as GBNF has a sign of XGrammar's EBNF all the same."""
    # XGrammar writes [^] for any character, and llama.cpp takes no _ in a name.
    if plain.has_empty_class and any("_" in name for name in plain.rules):
        return True
    # Regex("a") reads as an undefined rule and a group, which is no error if rules= replaces it.
    return bool(plain.holes and MACROS.keys() & plain.rules.keys() - plain.defined_at.keys())


def _came_further(one: Reader, other: Reader) -> bool:
    """Of two readers that failed, the one that came further has the more useful error."""
    if one.is_parsed != other.is_parsed:
        return one.is_parsed
    return one.source.position(one.offset)[0] > other.source.position(other.offset)[0]
