"""Derives a chat format from its template, by rendering probes and comparing the results.

A probe is a short conversation whose texts are easy to find again. What the template writes between
them are the literals of the format. `reasoning`, `content`, `arguments` and `calls` each find one
part, and `self_check` tests the whole against the template.
"""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..layout import Layout
from ..template import Render
from .calls import NoCalls, find_calls
from .content import find_content
from .probes import Probes
from .reasoning import find_reasoning
from .self_check import check_calls, check_content
from .turns import Turns


def derive(
    render: Render, source: str, variables: Mapping[str, Any], ends: tuple[str, ...]
) -> Layout:
    """Returns the layout. If only its tool calls cannot be derived, it has none, and says why.

    `source` is the template's text, if it has one. `ends` are the names of known end tokens.
    """
    probes = Probes(render, variables, ends)
    turns = Turns(probes, find_reasoning(probes, source))
    content = find_content(turns)
    turns.epilogue = content.epilogue
    around, ends = (content.opening, content.closing), tuple(filter(None, [content.end]))
    layout = Layout(turns.reasoning, turns.state, around, ends=ends)
    check_content(turns, layout)
    try:
        with_calls = find_calls(turns, layout, content)
        check_calls(turns, with_calls)
    except NoCalls as error:
        return replace(layout, why_no_calls=str(error))
    except ValueError as error:
        why = f"the tool calls of this chat template cannot be derived: {error}"
        return replace(layout, why_no_calls=why, lacks_calls=True)
    return with_calls
