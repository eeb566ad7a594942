"""Binds a grammar to a vocabulary, or says why the vocabulary cannot write it."""

from transformers_cfg import _kernel
from transformers_cfg._analysis.notation import show_tokens
from transformers_cfg._analysis.terminals import texts_of
from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError, did_you_mean, warn
from transformers_cfg._expression.lowering import lower, utf8
from transformers_cfg._expression.nodes import MAY_END, Characters, Expression, Rule, Tokens, walk
from transformers_cfg._tokens.vocabulary import Vocabulary, compiled_vocabulary, table_of
from transformers_cfg._work_meter import WorkMeter

from .endings import cut_at_end_tokens

_SHOWN = 12  # characters named in one message


def bind(grammar: Definition, vocabulary: Vocabulary) -> _kernel.Language:
    language = grammar.languages.get(vocabulary)
    if language is None:
        compiled, tokens = grammar.compile()
        named = _ids_by_name(tokens, vocabulary)
        last: set[Expression] = set()
        if ends := _ends_of(grammar, named, vocabulary):
            expression, last = cut_at_end_tokens(grammar.expression, ends, WorkMeter(grammar.name))
            compiled, tokens = lower(expression)
        references = [(_ids(t, named, vocabulary), t.negated) for t in tokens]
        language = _kernel.Language(compiled, compiled_vocabulary(vocabulary), references)
        # A range of ids may have other tokens, which still match.
        early = (t for mark, t in ends.items() if mark not in last and _is_one_token(t))
        if end := next(early, None):
            fault = f"more text must follow {show_tokens(end)}, but that token ends the output"
            if not language.has_sentences:
                raise end.source.error(end.offset, f"{fault}. Use another one, or put it last")
            warn(end.source.describe(end.offset, f"{fault}, so it is never written here"))
        if not language.has_sentences:
            raise GrammarError(
                f"{grammar.name}: this vocabulary cannot spell any sentence of the grammar: "
                f"{_what_is_missing(grammar, vocabulary)}. Change the grammar, or use another model"
            )
        grammar.languages[vocabulary] = language
    return language


def _ids_by_name(references: list[Tokens], vocabulary: Vocabulary) -> dict[str, list[int]]:
    """The ids for each name: that of a special token, or else those of the tokens that spell it."""
    names = {tokens.which for tokens in references if isinstance(tokens.which, str)}
    special = table_of(vocabulary).special_tokens
    found = {name: [special[name]] for name in names & special.keys()}
    if spelled := {utf8(name): name for name in names - found.keys()}:
        for token, spelling in enumerate(table_of(vocabulary).token_bytes):
            if spelling in spelled:
                found.setdefault(spelled[spelling], []).append(token)
    return found


def _ids(
    tokens: Tokens, named: dict[str, list[int]], vocabulary: Vocabulary
) -> list[tuple[int, int]]:
    """The ids of a token reference, as ranges with a start and a stop."""
    if not isinstance(tokens.which, str):
        size = len(vocabulary)
        return [(min(ids.start, size), min(ids.stop, size)) for ids in tokens.which]
    if tokens.which in named:
        return [(token, token + 1) for token in named[tokens.which]]
    hint = (
        did_you_mean(tokens.which, table_of(vocabulary).special_tokens)
        or "; put it in quotes for text"
    )
    message = f"{tokens.which!r} is not one token of this vocabulary{hint}"
    raise tokens.source.error(tokens.offset, message)


def _ends_of(
    grammar: Definition, named: dict[str, list[int]], vocabulary: Vocabulary
) -> dict[Expression, Tokens]:
    """The rules from `may_end` that name an end token, each with its reference."""
    which = {
        tokens.which
        for tokens in grammar.compile()[1]
        for start, stop in _ids(tokens, named, vocabulary)
        if any(start <= end < stop for end in vocabulary.eos_token_ids)
    }
    nodes = walk(grammar.expression) if which else ()
    marks = (node for node in nodes if isinstance(node, Rule) and node.name == MAY_END)
    return {m: m.body for m in marks if isinstance(m.body, Tokens) and m.body.which in which}


def _is_one_token(tokens: Tokens) -> bool:
    return isinstance(tokens.which, str) or [ids.stop - ids.start for ids in tokens.which] == [1]


def _what_is_missing(grammar: Definition, vocabulary: Vocabulary) -> str:
    spellings = set(filter(None, table_of(vocabulary).token_bytes))
    missing = [
        character
        for character in _characters_named(grammar)
        if not can_write(utf8(character), spellings)
    ]
    if missing:
        more = ", ..." if len(missing) > _SHOWN else ""
        return f"it has no token for {', '.join(map(repr, missing[:_SHOWN]))}{more}"
    if grammar.compile()[1]:
        return "the tokens that it names are missing, end the text, or are also needed as text"
    return "its tokens cannot be put together in the order that the grammar needs"


def _characters_named(grammar: Definition) -> dict[str, None]:
    """The grammar's characters, in order. A wide class contributes only its first few."""
    texts: list[str] = []
    for node in walk(grammar.expression):
        texts.extend(texts_of(node))
        if isinstance(node, Characters) and node.ranges and node.ranges[0][0] > 0:
            texts.extend(chr(low) for low, _ in node.ranges[:_SHOWN])
    return dict.fromkeys("".join(texts))


def can_write(text: bytes, spellings: set[bytes]) -> bool:
    reached = [0]
    for end in range(1, len(text) + 1):
        if any(text[start:end] in spellings for start in reached):
            reached.append(end)
    return reached[-1] == len(text)
