"""Finds grammar files, and reads them as people save them."""

import codecs
import os
from importlib import resources
from pathlib import Path

from .._errors import GrammarError, Source, did_you_mean

# UTF-32's marks begin like UTF-16's, so they come first.
_MARKS = [
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def read_file(path: str | os.PathLike[str]) -> Source:
    name = os.fspath(path)
    data = Path(path).read_bytes()
    encoding = next((encoding for mark, encoding in _MARKS if data.startswith(mark)), "utf-8-sig")
    try:
        text = data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(encoding, "replace")
        shown = Source(data.decode(encoding, "replace"), name)
        raise shown.error(len(before), "this is not Unicode text; save the file as UTF-8") from None
    return Source(text, name)


def builtin_names() -> list[str]:
    files = resources.files("transformers_cfg.grammars").iterdir()
    return sorted(file.name.removesuffix(".gbnf") for file in files if file.name.endswith(".gbnf"))


def read_builtin(name: str) -> Source:
    names = builtin_names()
    if name not in names:
        cure = did_you_mean(name, names) or f"; there are: {', '.join(names)}"
        raise GrammarError(f"there is no built-in grammar {name!r}{cure}")
    file = resources.files("transformers_cfg.grammars") / f"{name}.gbnf"
    return Source(file.read_text(encoding="utf-8"), file.name)
