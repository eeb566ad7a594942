"""Finds the texts around a model's reasoning."""

import re
from typing import NamedTuple

from ..layout import Reasoning
from ..markers import MARKER, after, before, common_start, through_first_marker, without_prefix
from .probes import CONTENT, KEY, NAMES, THOUGHT, VALUE, ChatMessage, Probes, answer, calling
from .reasoning_tags import TOPIC, find_tags

# The variables by which templates switch reasoning on and off.
_ON = {"enable_thinking": True, "thinking": True}
_OFF = {"enable_thinking": False, "thinking": False}
_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")
_IN_PARTS = "content"  # the reasoning is a part of the content, with the type "thinking"
_PRINTED_PART = re.compile("""['"]thinking['"]""")  # by a template that expects a string
_KEY_IN_SOURCE = re.compile(r"""(?:\.|\[['"]|get\(['"])(\w+)\b(?!\()""")


class Found(NamedTuple):
    """The reasoning of a template, and the renderings in which it was found."""

    reasoning: Reasoning
    header: str | None = None  # the text between the question and the opening
    samples: tuple[tuple[ChatMessage, str], ...] = ()  # a message, and its text after the header


class _Sample(NamedTuple):
    message: ChatMessage
    text: str
    plain: str  # the same turn with no reasoning
    landmark: str  # the first text of the probe that follows the reasoning


def find_reasoning(probes: Probes, source: str) -> Found | None:
    """Returns the reasoning that the template has when it is on, whether or not it is on now."""
    on = probes.switched(_ON)
    keys = [key for key in _KEYS if key in source or not source]
    keys += sorted(set(filter(TOPIC.search, _KEY_IN_SOURCE.findall(source))) - set(keys))
    for each in (probes, on):
        for key in (*keys, _IN_PARTS):
            if (samples := _samples(each, key)) and (found := _compare(each, samples, key)):
                return found
    # Many templates drop all reasoning from the history, and only name its tags.
    tags = find_tags(on, probes.switched(_OFF), source)
    return Found(Reasoning(*tags)) if tags else None


def _samples(probes: Probes, key: str) -> list[_Sample]:
    """Renders reasoning before content and before a call. A template may show it in only one."""
    samples = []
    for message, landmark in [(answer(), CONTENT), (calling({KEY: VALUE}), NAMES[0])]:
        thinking = _with_reasoning(message, key)
        text = probes.turn(thinking) or ""
        if landmark in text.partition(THOUGHT)[2] and not _PRINTED_PART.search(text):
            samples.append(_Sample(thinking, text, probes.turn(message) or "", landmark))
    return samples


def _with_reasoning(message: ChatMessage, key: str) -> ChatMessage:
    if key != _IN_PARTS:
        return {**message, key: THOUGHT}
    text = [{"type": "text", "text": message["content"]}] if message["content"] else []
    return {**message, "content": [{"type": "thinking", "thinking": THOUGHT}, *text]}


def _compare(probes: Probes, samples: list[_Sample], key: str) -> Found | None:
    lead, plain = samples[0].text.partition(THOUGHT)[0], samples[0].plain
    header = common_start(lead, probes.prompt, *(each.plain for each in samples if each.plain))
    closings = [_closing(sample, header, is_alone=len(samples) == 1) for sample in samples]
    closing = common_start(*closings)
    if not lead[len(header) :].strip() and after(lead + closing, plain) is not None:
        header = _before_constant_opening(probes, header)
    # The opening may be in the history, or only in the prompt.
    opening = lead[len(header) :] if lead[len(header) :].strip() else probes.prompt[len(header) :]
    if not (opening.strip() and closing.strip()):
        return None
    reasoning = Reasoning(opening, closing, after(header + closing, plain) is not None, key)
    texts = ((each.message, opening + without_prefix(lead, each.text)) for each in samples)
    return Found(reasoning, header, tuple(texts))


def _before_constant_opening(probes: Probes, header: str) -> str:
    """Cuts the opening off a header, where all turns have it even with no reasoning."""
    shared = common_start(header, probes.switched(_OFF).prompt)
    if MARKER.search(shared) and header[len(shared) :].strip():
        return shared
    return header[: max((marker.start() for marker in MARKER.finditer(header)), default=None)]


def _closing(sample: _Sample, header: str, is_alone: bool) -> str:
    """Returns the text after the reasoning, less what is also there in a turn without any."""
    between = sample.text.partition(THOUGHT)[2].partition(sample.landmark)[0]
    plain = without_prefix(header, sample.plain.partition(sample.landmark)[0])
    own = before(plain, between)
    if own and own.strip():
        return own
    # The turn without reasoning has the closing too, so only another sample shows where it ends.
    return through_first_marker(between) if is_alone and sample.landmark != CONTENT else between
