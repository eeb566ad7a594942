"""Finds the tags of reasoning in a template that never renders any reasoning."""

import re

from ..markers import MARKER, common_start
from .probes import CONTENT, THOUGHT, Probes, answer

Pair = tuple[str, str]

TOPIC = re.compile("think|thought|reason|analysis|scratchpad", re.IGNORECASE)
_COMMENT = re.compile(r"\{#.*?#\}", re.DOTALL)
_SWITCH = re.compile(r"(?<![a-z])no[_-]?(?:think|reason)", re.IGNORECASE)  # such as <no_think>
_PARTNERS = [("begin", "end"), ("start", "end"), ("BEGIN", "END"), ("START", "END")]


def find_tags(on: Probes, off: Probes, source: str) -> Pair | None:
    """Returns the opening and the closing tag, given the template with reasoning on and off.

    They are the pair whose text the history drops, or else the pair that the prompt closes when
    reasoning is off, or else a pair with a name such as "think".
    """
    text = on.prompt + off.prompt + _COMMENT.sub("", source)
    tags = [tag for tag in dict.fromkeys(MARKER.findall(text)) if not _SWITCH.search(tag)]
    pairs = list(dict.fromkeys(_pair(tag, text) for tag in tags))
    closed = [pair for pair in pairs if pair[1] in text]
    when_off = off.prompt[len(common_start(on.prompt, off.prompt)) :].rstrip()
    switched = [pair for pair in closed if pair[0] in text and when_off.endswith(pair[1])]
    # An opening alone counts only in the prompt, since elsewhere it may be a subscript or a switch.
    opened = [pair for pair in pairs if pair[0] in on.prompt]
    named = [pair for pair in opened + closed if TOPIC.search(pair[0])]
    return _dropped(on, closed) or next(iter(switched + named), None)


def _dropped(probes: Probes, pairs: list[Pair]) -> Pair | None:
    """Returns the pair whose closing makes the template drop the content that precedes it."""
    content = THOUGHT + "".join(closing + CONTENT for _, closing in pairs)
    text = probes.history([answer(content)]) or ""
    kept = text.count(CONTENT)
    return pairs[-kept] if THOUGHT not in text and 0 < kept <= len(pairs) else None


def _pair(tag: str, text: str) -> Pair:
    """Returns the pair to which a tag belongs, preferring an opening that is in the text."""
    if "/" in tag:
        return tag.replace("/", "", 1), tag
    words = [pair for pair in _PARTNERS if pair[0] in tag or pair[1] in tag]
    pairs = [(tag.replace(end, begin), tag.replace(begin, end)) for begin, end in words]
    with_slash = tag, re.sub(r"^(.\|?)", r"\1/", tag)
    return max(pairs, key=lambda pair: pair[0] in text, default=with_slash)
