"""One reader a grammar format. Each builds an expression; none prints another's syntax."""
