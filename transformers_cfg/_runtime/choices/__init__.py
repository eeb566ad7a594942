"""Scores a finite set of answers whole, on any engine's `Stepper`."""
