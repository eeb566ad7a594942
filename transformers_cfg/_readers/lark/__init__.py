"""Reads Lark grammars. docs/lark.md says how their meaning relates to lark's lexers.

lark parses the files and joins the patterns of terminals. Its later stages unroll counts and
multiply options out, and some take exponential time, so only `lexer="contextual"` uses them.
"""
