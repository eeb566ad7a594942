"""Says which keyword of a JSON Schema, or which restriction of ours, refuses a text.

`instance` parses the text as far as it is JSON, and `validator` finds a keyword that it fails, with
`assertions` and `children`. `restrictions` finds what the grammar asks beyond the schema, and
`reason` picks among them.
"""
