"""The readers, one for each grammar format. Each builds an expression from its own syntax."""
