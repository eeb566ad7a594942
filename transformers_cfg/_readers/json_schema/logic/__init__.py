"""A schema as logic: formulas over shapes, and the algebra that brings them to normal form."""
