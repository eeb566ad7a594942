"""The reader of GBNF, the grammar format of llama.cpp."""
