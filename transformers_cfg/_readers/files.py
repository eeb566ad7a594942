"""Tells the kind of a grammar file, and reads it in any Unicode encoding and with any line ends."""

import json
import os
import re
from pathlib import Path
from typing import Literal, NamedTuple

from transformers_cfg._errors import Source
from transformers_cfg._limits import limits

from .guards import too_long

Format = Literal["gbnf", "lark", "schema", "regex"]


class _Kind(NamedTuple):
    title: str
    extension: str
    sign: re.Pattern[str]  # what nearly every file of this kind has


KINDS: dict[Format, _Kind] = {
    "schema": _Kind("a JSON Schema", ".json", re.compile(r"\A\s*\{")),
    "gbnf": _Kind("a GBNF grammar", ".gbnf", re.compile(r"^[ \t]*[-\w]+[ \t]*::=", re.MULTILINE)),
    "lark": _Kind(
        "a Lark grammar",
        ".lark",
        re.compile(
            r"^[ \t]*(?:[?!]*[\w.]+[ \t]*:(?![:=])|%import|%ignore|%llguidance)", re.MULTILINE
        ),
    ),
}
# Its sign is narrow, since nearly any YAML also looks like Lark.
YAML_SCHEMA = _Kind(
    "a JSON Schema in YAML",
    ".yaml",
    re.compile(
        r"^(?:\$\w+:|(?:properties|(?:any|one|all)Of):[ \t]*$|type: +(?:object|array|string)\b)",
        re.MULTILINE,
    ),
)


def is_yaml(path: str | os.PathLike[str]) -> bool:
    return Path(path).suffix.lower() in (".yaml", ".yml")


def format_of(path: str | os.PathLike[str]) -> Format:
    if is_yaml(path):
        return "schema"
    extension = Path(path).suffix.lower()
    return next((name for name, kind in KINDS.items() if kind.extension == extension), "gbnf")


def read_file(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    most = 4 * limits().source_size + 4  # in UTF-32, with a byte-order mark
    data = bytearray()
    with Path(path).open("rb") as file:
        while block := file.read(2**16):
            data += block
            if len(data) > most:
                raise too_long(name)
    encoding = json.detect_encoding(data)  # by the byte-order mark, or else by where zeros are
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        shown = Source(data.decode(encoding, "replace"), name)
        raise shown.error(len(before), "this is not Unicode text; save the file as UTF-8") from None
    # A line end inside a literal means the same whichever system saved it.
    text = text.replace("\r\n" if "\n" in text else "\r", "\n")
    return Source(text.lstrip("\ufeff"), name)
