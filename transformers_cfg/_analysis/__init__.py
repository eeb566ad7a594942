"""Questions about an expression: why it refuses a text, and what its sentences look like."""
