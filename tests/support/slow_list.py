"""Reads tests/slow.txt."""

from pathlib import Path


def slow_tests():
    """Each entry, as FILE or FILE::FUNCTION."""
    lines = (Path(__file__).parents[1] / "slow.txt").read_text("utf-8").splitlines()
    return [entry for line in lines if (entry := line.partition("#")[0].strip())]
