"""Binds a grammar to a vocabulary, or says why the vocabulary cannot write it."""

from transformers_cfg import _kernel
from transformers_cfg._analysis.terminals import texts_of
from transformers_cfg._definition import Definition
from transformers_cfg._errors import GrammarError, did_you_mean
from transformers_cfg._expression.lowering import utf8
from transformers_cfg._expression.nodes import Characters, Tokens, walk
from transformers_cfg._tokens.vocabulary import Vocabulary, compiled_vocabulary, table_of

_SHOWN = 12  # characters named in one message


def bind(grammar: Definition, vocabulary: Vocabulary) -> _kernel.Language:
    language = grammar.languages.get(vocabulary)
    if language is None:
        compiled, tokens = grammar.compile()
        named = _ids_by_name(tokens, vocabulary)
        references = [(_ids(t, named, vocabulary), t.negated) for t in tokens]
        for reference, (ids, _) in zip(tokens, references, strict=True):
            _refuse_unknown_end(reference, ids, vocabulary)
        language = _kernel.Language(compiled, compiled_vocabulary(vocabulary), references)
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


def _refuse_unknown_end(tokens: Tokens, ids: list[tuple[int, int]], vocabulary: Vocabulary) -> None:
    """A structural tag stops at the end tokens that its reader knew. Any other never matches."""
    is_in_tag = tokens.source.name == "<structural tag>" and not tokens.negated
    if is_in_tag and all(token in vocabulary.eos_token_ids for token, _ in ids):
        raise GrammarError(
            f"{tokens.source.name}: {tokens.source.text} is an end token of this model. Read the "
            "tag with tokenizer=Vocabulary.from_tokenizer(tokenizer, "
            f"{list(vocabulary.eos_token_ids)})"
        )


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
