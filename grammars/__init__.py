"""The built-in grammars, one GBNF file each. `Grammar.builtin` loads them."""
