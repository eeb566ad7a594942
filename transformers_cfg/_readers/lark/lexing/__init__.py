"""Reads the Lark grammars in which a terminal depends on the text around it.

That is so with a lookaround at a terminal's edge, with lark's contextual lexer, and with its
`Indenter`. The kernel has no lexer, so the lexer's state becomes a part of the rules instead:

1. The rules become a `Network`, whose edges are terminals and calls. For the contextual lexer it
   comes from lark's LALR automaton (`lalr.py`), and otherwise from the rules as they are written.
   `flattening.py` then makes it smaller.
2. A `Lexer` says which patterns give a terminal, and which are ignored (`dynamic.py` and
   `contextual.py`). The `Scanner` makes automata of those, from one `Boundary` to the next.
3. `Moves` adds the lines and the brackets of the `Indenter`.
4. `Product` copies each rule for the states in which it can begin and end.

The result is an ordinary expression, so its masks are exact and have no dead ends.
"""
