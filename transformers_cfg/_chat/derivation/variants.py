"""Ways to write a call that models use although their template does not show them.

These cannot be derived, so they are recognized by their markers. Keep this list short.
"""

from dataclasses import replace

from ..layout import Calls


def variants_of(calls: Calls) -> tuple[Calls, ...]:
    # In OpenAI's Harmony format, the recipient may follow the role or the channel.
    if calls.opening == " to=functions." and calls.call.startswith("{name}<|channel|>commentary"):
        opening = "<|channel|>commentary to=functions."
        call = "{name} <|constrain|>json<|message|>{arguments}"
        return (replace(calls, opening=opening, call=call, separator=None),)
    return ()
