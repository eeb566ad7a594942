"""The adapters, one for each inference engine. None holds any grammar logic."""
