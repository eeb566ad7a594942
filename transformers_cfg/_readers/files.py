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
_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)
_UNINDENTED_FENCE = re.compile(r"^(```|~~~)", re.MULTILINE)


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


@contextmanager
def naming_the_cause(source: Source, format: Format) -> Iterator[None]:
    """Adds the file's name to an error, or replaces the error if the whole file is at fault."""
    try:
        yield
    except GrammarError as error:
        cause = _cause(source, format) or _with_line(source, error)
        raise with_name(source.name, cause, note_on_quotes(source, cause)) from None


def _cause(source: Source, format: Format) -> GrammarError | None:
    text, name = source.text, source.name
    if not text.strip():
        return about(name, GrammarError(f"{name} is empty"))
    own, others = KINDS[format], [YAML_SCHEMA, *KINDS.values()]
    fence = _FENCE.search(text)
    if is_yaml(name):  # which may be JSON, may look like Lark, and may have Markdown in its strings
        own, others = YAML_SCHEMA, [KINDS["gbnf"]]
        fence = _UNINDENTED_FENCE.search(text)
    if fence:
        return source.error(fence.start(1), "remove the Markdown fence, and any prose around it")
    if not own.sign.search(text):
        for kind in others:
            if kind.sign.search(text):
                message = (
                    f"{name} looks like {kind.title}, but its name has it read as "
                    f"{own.title}; give it the extension {kind.extension}"
                )
                return about(name, GrammarError(message))
    return _json_fault(source) if own is KINDS["schema"] else None


def _with_line(source: Source, error: GrammarError) -> GrammarError:
    """Adds the line to an error that has only a JSON pointer into a YAML file."""
    if not (is_yaml(source.name) and error.pointer and error.pointer.startswith("#")):
        return error
    from .yaml_files import YamlFile

    keys = (key.replace("~1", "/").replace("~0", "~") for key in error.pointer.split("/")[1:])
    located = source.error(YamlFile(source).path_to(keys)[-1], str(error))
    located.pointer = error.pointer
    return located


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
    return sorted(_builtin_files())


def read_builtin(name: str) -> Source:
    """Returns the source of a built-in grammar. The extension of its name gives its format."""
    names = builtin_names()
    if name not in names:
        hint = did_you_mean(name, names) or f"; there are: {', '.join(names)}"
        raise GrammarError(f"there is no built-in grammar {name!r}{hint}")
    file = resources.files("transformers_cfg.grammars") / _builtin_files()[name]
    return Source(file.read_text(encoding="utf-8"), file.name)


def _builtin_files() -> dict[str, str]:
    """Of two files with one name, that in Lark counts: the other is a subset for llama.cpp."""
    files = [Path(file.name) for file in resources.files("transformers_cfg.grammars").iterdir()]
    return {f.stem: f.name for suffix in (".gbnf", ".lark") for f in files if f.suffix == suffix}
