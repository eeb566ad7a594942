"""The schema document: its drafts, references and keywords, which are read into formulas."""
