"""Lists the sentences of a grammar that has only a few, so that `choose` can score them."""

from transformers_cfg._analysis.bytewise import END, byte_language, matcher_after
from transformers_cfg._grammar import Grammar, definition_of

# These keep the scoring short, since it cannot be stopped.
MOST_SENTENCES = 32
MOST_BYTES = 100


def few_sentences(grammar: Grammar) -> list[str] | None:
    """Returns all sentences, or None if there are too many, or one is too long or has a token."""
    definition = definition_of(grammar)
    _, token_references = definition.compile()
    if token_references:
        return None
    sentences = []
    waiting = [(b"", matcher_after(byte_language(definition.expression), b""))]
    while waiting:
        prefix, matcher = waiting.pop()
        for byte in matcher.allowed_tokens():
            if byte == END:
                sentences.append(prefix.decode())
            else:
                waiting.append((prefix + bytes([byte]), longer := matcher.fork()))
                longer.advance(byte)
        # No prefix is a dead end, so each that waits stands for at least one more sentence.
        if len(sentences) + len(waiting) > MOST_SENTENCES or len(prefix) > MOST_BYTES:
            return None
    return sorted(sentences)
