"""Free text in which a trigger starts a call. The trigger may be text, or have special tokens."""

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from transformers_cfg._errors import warn
from transformers_cfg._expression.free_text import dispatch
from transformers_cfg._expression.nodes import Expression, Repeat, choice, sequence
from transformers_cfg._work_meter import SCAN, WorkMeter

from .fields import Field
from .markers import Markers


class Call(NamedTuple):
    """The string in `begin`, which starts with `trigger`, and what follows that string."""

    trigger: str
    begin: Field
    rest: Expression


def triggered_text(
    triggers: Iterable[str],
    calls: Iterable[Call],
    banned: tuple[str, ...],
    loops: bool,
    markers: Markers,
    meter: WorkMeter,
) -> Expression:
    """Returns text without the `banned` strings, in which each trigger is the start of a call.

    Free text has no special token, so a call whose trigger has one needs no search for it. The
    spelling of such a trigger is banned, since it would decode like the start of a call.
    """
    after_text: dict[str, list[Expression]] = defaultdict(list)
    with_tokens: list[Expression] = []
    blocked: list[tuple[Field, str]] = []
    for trigger, begin, rest in calls:
        first_token, _ = next(markers.find(begin.text()), (len(trigger), ""))
        meter.spend(1 + len(banned) * len(trigger) * SCAN)
        if string := next((each for each in banned if each in trigger), None):
            blocked.append((begin, string))
        elif first_token >= len(trigger):
            after_text[trigger].append(sequence(markers.literal(begin, len(trigger)), rest))
        else:
            with_tokens.append(sequence(markers.literal(begin), rest))
    for begin, string in blocked[:1]:
        warn(
            f"{begin.place}: this never starts in free text, since its trigger contains "
            f"{string!r:.60}, which is excluded or ends the tag around it. Change one of the two"
        )

    banned = *banned, *(trigger for trigger in triggers if trigger not in after_text)
    rules = {trigger: choice(*options) for trigger, options in after_text.items()}
    text = dispatch(rules, banned, loops, meter)
    if not with_tokens:
        return text
    if loops:
        return sequence(text, Repeat(sequence(choice(*with_tokens), text), 0, None))
    if not rules:
        return sequence(text, Repeat(choice(*with_tokens), 0, 1))
    before = dispatch({}, (*banned, *rules), False, meter)
    return choice(text, sequence(before, choice(*with_tokens)))
