"""The classes of POSIX, such as `[:alpha:]`."""

import re

from transformers_cfg._expression import ranges as _ranges

POSIX = re.compile(r"\[:(?P<negated>\^?)(?P<name>[A-Za-z]+):\]")
# These are ASCII, as in the engines of Go and Rust, and so in pydantic.
POSIX_MEMBERS = {
    "alnum": "0-9A-Za-z",
    "alpha": "A-Za-z",
    "ascii": r"\x00-\x7f",
    "blank": r" \t",
    "cntrl": r"\x00-\x1f\x7f",
    "digit": "0-9",
    "graph": "!-~",
    "lower": "a-z",
    "print": " -~",
    "punct": r"!-/:-@\[-`{-~",
    "space": r" \t-\r",
    "upper": "A-Z",
    "word": "0-9A-Za-z_",
    "xdigit": "0-9A-Fa-f",
}


def posix_class(name: str) -> _ranges.Ranges:
    return _ranges.of_characters(re.findall(f"[{POSIX_MEMBERS[name]}]", bytes(range(128)).decode()))
