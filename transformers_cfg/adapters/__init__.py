"""One thin module an inference engine. None holds any grammar logic."""
