"""Expressions: the one graph that every reader builds, and its lowering to the kernel."""
