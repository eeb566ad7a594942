"""Names the cause of an error where the whole file is at fault, such as one of the wrong kind."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager

from transformers_cfg._errors import GrammarError, Source, about, with_name

from .files import KINDS, YAML_SCHEMA, Format, is_yaml
from .typos import note_on_quotes, unexpected

_TRAILING_COMMA = re.compile(r",\s*[\]}]")
_FENCE = re.compile(r"^[ \t]*(```|~~~)", re.MULTILINE)
_UNINDENTED_FENCE = re.compile(r"^(```|~~~)", re.MULTILINE)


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
