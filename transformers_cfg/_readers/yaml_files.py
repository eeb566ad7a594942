"""Reads a YAML file as JSON data, and keeps the offset of each part for messages.

PyYAML parses the syntax. The values are made here, because PyYAML's own follow YAML 1.1, in which
`no` is false and `12:30` is 750, and because it takes repeated keys and aliases of any size.
Scalars follow the core schema of YAML 1.2, and keys are strings, as OpenAPI recommends.
"""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from transformers_cfg._errors import GrammarError, Source
from transformers_cfg._limits import limits, over_limit

from .guards import check_size, refusing_deep_nesting
from .typos import unexpected

_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)  # the first needs libyaml, and is faster
_TAG = "tag:yaml.org,2002:"
_TYPES = {"null": type(None), "bool": bool, "int": int, "float": float, "seq": list, "map": dict}
_WORDS = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
}
_INTEGER = re.compile(r"[-+]?[0-9]+|0o[0-7]+|0x[0-9a-fA-F]+")
_FLOAT = re.compile(r"[-+]?(\.[0-9]+|[0-9]+(\.[0-9]*)?)([eE][-+]?[0-9]+)?")
_NOT_FINITE = re.compile(r"[-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN)")
_LEADING_ZERO = re.compile(r"[-+]?0[0-9]+")
_VALUE_AS_COMMENT = re.compile(r"[ \t]+#(?![ \t#])")  # as in `$ref: #/$defs/a`
_COLON = re.compile(r"\s*:")
# What a web page or a word processor makes of an indent, and of the quotes around a whole value.
_PASTED = re.compile("[\xa0\u200b\ufeff]|[\u201c\u2018][^\u201d\u2019]*[\u201d\u2019]$")
_MAX_DIGITS = 1000


class YamlFile:
    """The one document of a YAML source, as a `value` that JSON could write."""

    def __init__(self, source: Source) -> None:
        check_size(source)
        self._source = source
        self._offsets: dict[int, dict[str, int]] = {}  # by a container's id, and then by key
        self._anchors: dict[str, tuple[Any, int] | None] = {}  # with sizes; None while unfinished
        self._size = 0  # about that of the text so far, with its aliases written out
        if control := yaml.reader.Reader.NON_PRINTABLE.search(source.text):
            raise source.error(control.start(), "YAML allows no control character; delete it")
        self._events = yaml.parse(source.text, _LOADER)
        try:
            with refusing_deep_nesting(source.name):
                self._start, self.value = self._document()
        except yaml.MarkedYAMLError as error:
            raise self._syntax_error(error) from None

    def path_to(self, keys: Iterable[str | int]) -> list[int]:
        """Returns the offsets on the path from the root along these keys, as far as it exists."""
        value, offsets = self.value, [self._start]
        for key in map(str, keys):
            if not isinstance(value, (dict, list)) or key not in self._offsets[id(value)]:
                break
            offsets.append(self._offsets[id(value)][key])
            value = value[key] if isinstance(value, dict) else value[int(key)]
        return offsets

    def _document(self) -> tuple[int, Any]:
        found = None
        for event in self._events:
            if isinstance(event, yaml.NodeEvent) and (value := self._node(event, 0)) is not None:
                if found:
                    raise self._error(event, "this is a second document; keep one schema in a file")
                found = _offset(event), value
        if found is None:
            raise self._source.error(0, "there is no schema in this file")
        return found

    def _node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            return self._alias(event)
        if depth > limits().nesting:
            raise self._error(event, str(over_limit("nesting", "this is nested too deeply")))
        size_before = self._size
        self._size += 1 + len(getattr(event, "value", ""))
        if event.anchor:
            self._anchors[event.anchor] = None
        if isinstance(event, yaml.MappingStartEvent):
            value: Any = self._mapping(depth + 1)
        elif isinstance(event, yaml.SequenceStartEvent):
            value = self._sequence(depth + 1)
        else:
            value = self._scalar(event)
        if event.tag not in (None, "!"):
            self._check_tag(event, value)
        if event.anchor:
            self._anchors[event.anchor] = value, self._size - size_before
        return value

    def _alias(self, event: Any) -> Any:
        if event.anchor not in self._anchors:
            raise self._error(event, "no anchor above has this name; if it is text, quote it")
        if (anchored := self._anchors[event.anchor]) is None:
            raise self._error(event, "this alias is inside its own anchor; recurse with a $ref")
        value, size = anchored
        self._size += size
        if self._size > limits().source_size:
            fault = "the file is too long with its aliases written out"
            raise self._error(event, str(over_limit("source_size", fault)))
        return value

    def _sequence(self, depth: int) -> list[Any]:
        items: list[Any] = []
        offsets = self._offsets[id(items)] = {}
        while not isinstance(event := next(self._events), yaml.SequenceEndEvent):
            offsets[str(len(items))] = _offset(event)
            items.append(self._node(event, depth))
        return items

    def _mapping(self, depth: int) -> dict[str, Any]:
        members: dict[str, Any] = {}
        offsets = self._offsets[id(members)] = {}
        written: dict[str, int] = {}  # the keys that no merge has brought in
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            key = self._key(event, depth)
            value = self._node(next(self._events), depth)
            if key == "<<" and _is_plain(event):
                for merged in value if isinstance(value, list) else [value]:
                    if not isinstance(merged, dict):
                        raise self._error(event, "<< merges only a mapping, or a list of them")
                    for name in (name for name in merged if name not in members):
                        members[name], offsets[name] = merged[name], self._offsets[id(merged)][name]
            elif value is None and _is_plain(event) and self._lacks_space(event):
                raise self._error(event, "put a space after the colon, or quote this key")
            elif key in written:
                line, _ = self._source.position(written[key])
                fault = f"the key {key!r:.60} is also on line {line}"
                raise self._error(event, f"{fault}; remove one, or correct the indentation")
            else:
                members[key] = value
                written[key] = offsets[key] = _offset(event)
        return members

    def _key(self, event: Any, depth: int) -> str:
        if isinstance(event, yaml.ScalarEvent) and not event.tag:
            event.tag = "!"  # so that 200 and null stay as they are written
        if not isinstance(key := self._node(event, depth), str):
            raise self._error(event, "a key must be a string; put it in quotes")
        return key

    def _lacks_space(self, key: Any) -> bool:
        """Tells whether a key has taken in its value, as in `{maxLength:3}`."""
        return ":" in key.value and not _COLON.match(self._source.text, key.end_mark.index)

    def _scalar(self, event: Any) -> Any:
        text: str = event.value
        if _is_plain(event) and _PASTED.match(text):
            raise unexpected(self._source, _offset(event), "this would become a part of the text")
        if event.tag in ("!", f"{_TAG}str") or not (event.tag or _is_plain(event)):
            return text
        if not text and _VALUE_AS_COMMENT.match(self._source.text, _offset(event)):
            raise self._error(event, "# starts a comment, so this is empty; quote the value")
        if text in _WORDS:
            return _WORDS[text]
        if _LEADING_ZERO.fullmatch(text):
            fault = "versions of YAML disagree about a number with a leading zero"
            raise self._error(event, f"{fault}; quote it if it is a string, or remove the zero")
        if _INTEGER.fullmatch(text):
            if len(text) > _MAX_DIGITS:
                raise self._error(event, "this number has too many digits")
            return int(text, 0)
        if _NOT_FINITE.fullmatch(text):
            return float(text.replace(".", ""))
        return float(text) if _FLOAT.fullmatch(text) else text

    def _check_tag(self, event: Any, value: Any) -> None:
        name = event.tag.removeprefix(_TAG)
        is_number = name == "float" and type(value) is int
        if type(value) is not {**_TYPES, "str": str}.get(name) and not is_number:
            fault = f"the tag {event.tag.replace(_TAG, '!!'):.60} gives no JSON value here"
            raise self._error(event, f"{fault}; remove it, or quote it if it is text")

    def _syntax_error(self, error: Any) -> GrammarError:
        text, offset = self._source.text, error.problem_mark.index
        fault = f"this is not YAML ({error.problem}"
        if error.context_mark and error.context_mark.line != error.problem_mark.line:
            fault += f", {error.context} from line {error.context_mark.line + 1}"
        if text.startswith("\t", offset):
            return self._source.error(offset, f"{fault}); indent with spaces, not tabs")
        hint = "check the indentation, and put a pattern or a text with ': ' in single quotes"
        return unexpected(self._source, offset, f"{fault}); {hint}")

    def _error(self, event: Any, message: str) -> GrammarError:
        return self._source.error(_offset(event), message)


def _offset(event: Any) -> int:
    return int(event.start_mark.index)


def _is_plain(event: Any) -> bool:
    return isinstance(event, yaml.ScalarEvent) and not event.style
