"""Finds grammar files, and reads them in any Unicode encoding and with any line ends."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Literal, NamedTuple

from transformers_cfg._errors import GrammarError, Source, about, did_you_mean, with_name
from transformers_cfg._limits import limits

from .guards import too_long
from .typos import note_on_quotes, unexpected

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
        re.compile(r"^[ \t]*(?:[?!]*[\w.]+[ \t]*:(?![:=])|%import|%ignore)", re.MULTILINE),
    ),
}
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)


def format_of(path: str | os.PathLike[str]) -> Format:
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


@contextmanager
def naming_the_cause(source: Source, format: Format) -> Iterator[None]:
    """Adds the file's name to an error, or replaces the error if the whole file is at fault."""
    try:
        yield
    except GrammarError as error:
        cause = _cause(source, format) or error
        raise with_name(source.name, cause, note_on_quotes(source, cause)) from None


def _cause(source: Source, format: Format) -> GrammarError | None:
    text, name = source.text, source.name
    if not text.strip():
        return about(name, GrammarError(f"{name} is empty"))
    if fence := _FENCE.search(text):
        return source.error(fence.start(1), "remove the Markdown fence, and any prose around it")
    if not KINDS[format].sign.search(text):
        for kind in KINDS.values():
            if kind.sign.search(text):
                message = (
                    f"{name} looks like {kind.title}, but its name has it read as "
                    f"{KINDS[format].title}; give it the extension {kind.extension}"
                )
                return about(name, GrammarError(message))
    return _json_fault(source) if format == "schema" else None


def _json_fault(source: Source) -> GrammarError | None:
    try:
        json.loads(source.text)
    except json.JSONDecodeError as error:
        # Python 3.13 points at a trailing comma, and earlier versions at the bracket after it.
        last = max(len(source.text[: error.pos].rstrip()) - 1, 0)
        if source.text.startswith(("//", "/*", "#"), error.pos):
            fault = 'JSON has no comments; remove this one, or make it a "$comment"'
        elif any(_TRAILING_COMMA.match(source.text, at) for at in (last, error.pos)):
            fault = "JSON has no comma after the last item; remove it"
        else:
            fault = f"this is not JSON ({error.msg.removesuffix(' at').removesuffix(' starting')})"
        return unexpected(source, error.pos, fault)
    except (RecursionError, ValueError):
        pass  # the reader has named the limit
    return None


def builtin_names() -> list[str]:
    files = resources.files("transformers_cfg.grammars").iterdir()
    return sorted(file.name.removesuffix(".gbnf") for file in files if file.name.endswith(".gbnf"))


def read_builtin(name: str) -> Source:
    names = builtin_names()
    if name not in names:
        hint = did_you_mean(name, names) or f"; there are: {', '.join(names)}"
        raise GrammarError(f"there is no built-in grammar {name!r}{hint}")
    file = resources.files("transformers_cfg.grammars") / f"{name}.gbnf"
    return Source(file.read_text(encoding="utf-8"), file.name)
