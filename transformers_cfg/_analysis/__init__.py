"""Analyses of an expression: why it rejects a text, and what its sentences look like."""
