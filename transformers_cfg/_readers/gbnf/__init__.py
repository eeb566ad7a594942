"""The readers of GBNF, the grammar format of llama.cpp, and of XGrammar's dialect of it."""

from collections.abc import Collection

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._work_meter import WorkMeter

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
        # XGrammar writes [^] for any character, and llama.cpp takes no _ in a name.
        if not (plain.has_empty_class and any("_" in name for name in plain.rules)):
            return plain
    except GrammarError as error:
        if error.line is None:  # a limit, or a mistake in rules=
            raise
        first_error = error
    try:
        dialect.read_rules()
    except GrammarError as error:
        if first_error is None:
            return plain
        came_further = source.position(dialect.offset)[0] > source.position(plain.offset)[0]
        raise (error if dialect.is_evident or came_further else first_error) from None
    return dialect
