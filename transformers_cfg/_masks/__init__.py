"""Token masks: the state of each sequence, and the tokens that may come next."""
