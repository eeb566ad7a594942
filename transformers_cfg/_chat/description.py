"""Describes a chat format to a reader."""

import json

from transformers_cfg._readers.json_schema.notation import Keywords, Literals, Notation, Tags

from .layout import ARGUMENTS, ID, INDEX, NAME, Calls, Layout

_STATES = {"opened": "opened by the prompt", "closed": "switched off", "optional": "optional"}


def describe(layout: Layout, tokens: frozenset[str]) -> str:
    """Returns a line for each part of a turn, with a sample call."""
    lines = {"reasoning": "none", "content": shown("...".join(layout.content))}
    if reasoning := layout.reasoning:
        sample = shown(f"{reasoning.opening}...{reasoning.closing}")
        lines["reasoning"] = f"{sample}, {_STATES[layout.state]}"
    if calls := layout.calls:
        lines["tool call"] = shown(sample_call(calls))
        lines["arguments"] = notation_name(calls.notation)
        lines["parallel calls"] = "no" if calls.separator is None else "yes"
    else:
        lines["tool call"] = f"none: {layout.why_no_calls}"
    lines["end of turn"] = " ".join(layout.ends)
    lines["special tokens"] = " ".join(sorted(tokens))
    return "\n".join(f"{label + ':':16}{text}" for label, text in lines.items() if text)


def sample_call(calls: Calls) -> str:
    """Returns the text of the call `weather(city="Oslo")`."""
    text = calls.opening + calls.call + calls.closing
    fields = {NAME: "weather", ID: "call00001", INDEX: str(calls.first_index)}
    for field, value in {**fields, ARGUMENTS: _sample_arguments(calls.notation)}.items():
        text = text.replace(field, value)
    return text.strip()


def notation_name(notation: Notation) -> str:
    if isinstance(notation, Literals):
        if notation.bare_keys:
            return "bare keys"
        return "JSON" if notation.quotes[0].escapes == "json" else "Python dict"
    if isinstance(notation, Keywords):
        return "Python call"
    return "tags" if isinstance(notation, Tags) else "nested tags"


def _sample_arguments(notation: Notation) -> str:
    if isinstance(notation, Literals):
        marks = notation.quotes[0]
        key = "city:" if notation.bare_keys else f"{marks.opening}city{marks.closing}: "
        return f"{{{key}{marks.opening}Oslo{marks.closing}}}"
    if isinstance(notation, Keywords):
        marks = (notation.quotes or notation.values.quotes)[0]
        value = f"{marks.opening}Oslo{marks.closing}"
        return f"{notation.opening}city{notation.after_key}{value}{notation.closing}"
    if isinstance(notation, Tags):
        return (
            f"{notation.before_key}city{notation.before_value('string')}Oslo{notation.after_value}"
        )
    return notation.start_tag("city") + "Oslo" + notation.end_tag("city")


def shown(text: str) -> str:
    """Returns the text on one line, with its line breaks as escapes."""
    return "".join(c if c.isprintable() else json.dumps(c)[1:-1] for c in text)
