"""Says which keyword of a JSON Schema, or which restriction of ours, refuses a text.

`instance` parses the text as far as it is JSON, `validator` and `assertions` find a keyword that it
fails, `restrictions` finds what the grammar asks beyond the schema, and `reason` picks among them.
"""
