"""Tools for people who write grammars. None of them is on the path of generation."""
