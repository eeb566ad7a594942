"""Vocabularies: the bytes of each token, read from any kind of tokenizer."""
