"""Finds the texts around a model's reasoning."""

import re
from typing import NamedTuple

from ..layout import Reasoning
from ..markers import MARKER, after, before, common_start, through_first_marker, without_prefix
from .probes import CONTENT, KEY, NAMES, THOUGHT, VALUE, ChatMessage, Probes, answer, calling

# The variables by which templates switch reasoning on and off.
_ON = {"enable_thinking": True, "thinking": True}
_OFF = {"enable_thinking": False, "thinking": False}
_KEYS = ("reasoning_content", "reasoning", "thinking", "thought", "tool_plan")
_IN_PARTS = "content"  # the reasoning is a part of the content, with the type "thinking"
_PRINTED_PART = re.compile("""['"]thinking['"]""")  # by a template that expects a string
_TAG = re.compile(r"</?((?:[A-Za-z][\w:|-]*)?(?:think|thought)[\w:|-]*)>|\[/(THINK)\]")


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
    for each in (probes, on):
        for key in (*_KEYS, _IN_PARTS):
            prompts = [each.prompt, on.prompt, probes.switched(_OFF).prompt]
            if (samples := _samples(each, key)) and (found := _compare(samples, prompts, key)):
                return found
    # Many templates drop all reasoning from the history, and only name its tags.
    if tag := _TAG.search(on.prompt) or _TAG.search(source):
        pair = (f"<{tag[1]}>", f"</{tag[1]}>") if tag[1] else (f"[{tag[2]}]", f"[/{tag[2]}]")
        return Found(Reasoning(*pair))
    return None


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


def _compare(samples: list[_Sample], prompts: list[str], key: str) -> Found | None:
    lead = samples[0].text.partition(THOUGHT)[0]
    header = common_start(lead, *prompts, *(sample.plain for sample in samples if sample.plain))
    closing = common_start(*(_closing(sample, header) for sample in samples))
    if not closing.strip():
        return None
    is_always_there = after(lead + closing, samples[0].plain) is not None
    markers = list(MARKER.finditer(header))
    if not lead[len(header) :].strip():
        if not (is_always_there and markers):
            return None
        header = header[: markers[-1].start()]
    closes_alone = after(header + closing, samples[0].plain) is not None
    reasoning = Reasoning(lead[len(header) :], closing, closes_alone, key)
    texts = ((sample.message, without_prefix(header, sample.text)) for sample in samples)
    return Found(reasoning, header, tuple(texts))


def _closing(sample: _Sample, header: str) -> str:
    """Returns the text after the reasoning, less what is also there in a turn without any."""
    between = sample.text.partition(THOUGHT)[2].partition(sample.landmark)[0]
    plain = without_prefix(header, sample.plain.partition(sample.landmark)[0])
    own = before(plain, between)
    if own and own.strip():
        return own
    # The turn without reasoning has the closing too, so the comparison cannot show where it ends.
    return between if sample.landmark == CONTENT else through_first_marker(between)
