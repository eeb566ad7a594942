"""The decoding loops. They run on any engine's `Stepper`, and know no engine."""
