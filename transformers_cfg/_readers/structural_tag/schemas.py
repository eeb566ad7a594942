"""The format `json_schema`, whose styles are notations of the schema reader."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple, replace
from functools import cache
from math import inf
from typing import Any

from transformers_cfg._errors import GrammarError, reworded
from transformers_cfg._expression.free_text import dispatch
from transformers_cfg._expression.nodes import Expression
from transformers_cfg._work_meter import SCAN, TOOL, WorkMeter

from ..json_schema import read_json_schema
from ..json_schema.notation import GEMMA, JSON, TYPE_NAMES, Literals, NestedTags, Tags, TypedTags
from ..json_schema.recipe import snapshot
from ..json_schema.report import STRICT_HINT
from .fields import Field
from .markers import Markers

_Style = Literals | Tags | NestedTags | TypedTags
_MINIMAX = "]<]minimax[>["
# The schema reader compares each constant with each exclude, and caches their automaton.
_MAX_EXCLUDES = 32
_MAX_EXCLUDED_CHARACTERS = 512


def _deepseek(element: str) -> Tags:
    labels = (("string", '" string="true">'),)
    return Tags(
        f'<{element} name="', '" string="false">', f"</{element}>", after_key_by_type=labels
    )


_STYLES: dict[str, _Style] = {
    "json": JSON,
    "qwen_xml": Tags("<parameter=", ">", "</parameter>", padding="\n"),
    "minimax_xml": Tags('<parameter name="', '">', "</parameter>"),
    "minimax_m3_xml": NestedTags(f"{_MINIMAX}<", ">", f"{_MINIMAX}</", ">", excludes=(_MINIMAX,)),
    "deepseek_xml": _deepseek("\uff5cDSML\uff5cparameter"),
    "deepseek_v4_1_xml": _deepseek("\uff5cDSML\uff5c parameter"),
    "glm_xml": Tags("<arg_key>", "</arg_key>\n<arg_value>", "</arg_value>"),
    "cohere_xml": TypedTags("<cofl:value", "</cofl:value>"),
    "kimi_k3_xml": Tags(
        '<|open|>argument key="',
        '" type="string"<|sep|>',
        "<|close|>argument<|sep|>",
        after_key_by_type=tuple((name, f'" type="{name}"<|sep|>') for name in TYPE_NAMES),
    ),
    "gemma": Literals(GEMMA.quotes, bare_keys=True),
}


class Schemas:
    """The reader of a tag's schemas. It reads each once, though a tag may repeat it for a tool."""

    def __init__(self, markers: Markers, meter: WorkMeter) -> None:
        self._markers, self._meter = markers, meter
        self._known: dict[object, Expression] = {}
        self._notation = cache(self._make_notation)

    def of_format(self, format: Field, style: str) -> Expression:
        schema = format["json_schema"]
        schema.expect(
            isinstance(schema.value, (Mapping, bool)), "a schema as an object or a boolean"
        )
        style = format.get("style", style).one_of(_STYLES)
        most = format.limit("max_whitespace_cnt")
        excludes = format.excludes()
        if len(excludes) > _MAX_EXCLUDES or sum(map(len, excludes)) > _MAX_EXCLUDED_CHARACTERS:
            raise format["excludes"].error(
                f"a schema can exclude at most {_MAX_EXCLUDES} strings, with "
                f"{_MAX_EXCLUDED_CHARACTERS} characters in all; give fewer, or use a pattern"
            )
        blanks = inf if most is None else most
        return self._read(schema, style, format.flag("any_order"), blanks, excludes)

    def of_structure(self, schema: Field) -> Expression:
        """Reads the schema of the legacy form, which may also be JSON text or a class."""
        schema.expect(isinstance(schema.value, (Mapping, bool, str, type)), "a schema")
        return self._read(schema, "json", False, inf, ())

    def _read(
        self, schema: Field, style: str, any_order: bool, blanks: float, excludes: tuple[str, ...]
    ) -> Expression:
        notation, tokens = self._notation(style, blanks, excludes)
        content = snapshot(schema.value, {})
        key = content or object(), notation, any_order
        if key in self._known:
            self._meter.spend(len(content or "") * SCAN)
            return self._known[key]
        self._meter.spend(TOOL)
        with schema.locating_errors():
            try:
                self._known[key], _ = read_json_schema(
                    schema.value,
                    key_order="any" if any_order else "declared",
                    additional_properties=False,
                    dialect="tool",
                    notation=notation,
                    tokens=tokens,
                )
            except GrammarError as error:  # a tag has no such option
                raise reworded(error, str(error).removesuffix(STRICT_HINT)) from None
        return self._known[key]

    def _make_notation(
        self, style: str, blanks: float, excludes: tuple[str, ...]
    ) -> tuple[_Style, frozenset[str]]:
        """Returns a style with these options, and the special tokens in its markers."""
        notation = _STYLES[style]
        pieces = _strings_in(astuple(notation))
        tokens = frozenset(name for piece in pieces for _, name in self._markers.find(piece))
        # The schema reader builds this automaton again, with no meter, so it is charged twice here.
        before = self._meter.spent
        dispatch({}, excludes, False, self._meter)
        self._meter.spend(TOOL + self._meter.spent - before)
        if isinstance(notation, Tags):
            values = replace(notation.values, max_blanks=blanks, excludes=excludes)
            return replace(notation, values=values, is_spaced=True), tokens
        if isinstance(notation, NestedTags):
            return replace(notation, excludes=notation.excludes + excludes), tokens
        return replace(notation, max_blanks=blanks, excludes=excludes), tokens


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, tuple):
        for each in value:
            yield from _strings_in(each)
