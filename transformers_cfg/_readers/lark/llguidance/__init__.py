"""Reads llguidance's dialect of Lark, which docs/llguidance.md describes.

`parser` makes the same trees as lark's parser, with a few more kinds of node. `terminals` and
`rules` extend the stages of plain Lark to those, and `openings` then adjusts the finished rules.
"""
