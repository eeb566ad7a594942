"""Separates what the model writes from the prompt, and from the reasoning."""

from transformers_cfg._errors import GrammarError

from ..layout import ReasoningState
from ..markers import MARKER, after, before, without_prefix, without_suffix
from .probes import CONTENT, ChatMessage, Probes, answer
from .reasoning import Found


class Turns:
    """The renderings of turns, each cut down to its body: what follows the reasoning.

    The generation prompt need not be a prefix of a rendered turn, since either may have markers of
    reasoning that the other lacks. So the two are aligned at the text before those markers.
    """

    def __init__(self, probes: Probes, found: Found | None) -> None:
        self.probes, self.reasoning = probes, found.reasoning if found else None
        self.samples = found.samples if found else ()
        self.state: ReasoningState = "closed"
        self.header = probes.prompt
        self.epilogue = ""  # is removed from each body, once it is known
        if found:
            self._split_prompt(found)
        # A prompt may have more before its header, such as an instruction after the question.
        lead = (probes.turn(answer()) or "").partition(CONTENT)[0]
        if MARKER.search(lead) and before(lead, self.header):
            self.header = lead

    def _split_prompt(self, found: Found) -> None:
        probes = self.probes
        opening, closing = found.reasoning.opening, found.reasoning.closing
        # This comes first, since reasoning may be a message, and close with the same header.
        if found.header is not None and after(probes.prompt, found.header) is not None:
            self.state = "optional"
        elif (header := before(closing, probes.prompt)) is not None:
            self.header = without_suffix(opening, header)
        elif (header := before(opening, probes.prompt)) is not None:
            self.header, self.state = header, "opened"
        elif found.header is None:
            self.state = "optional"

    def body(self, message: ChatMessage) -> str | None:
        """Returns the body of this turn and the turn's end, or None if the template refuses it."""
        text = self.probes.turn(message)
        if text is None:
            return None
        rest = after(self.probes.prompt, text) if self.state == "closed" else None
        rest = after(self.header, text) if rest is None else rest
        if rest is None:
            raise GrammarError(
                f"after a user's message, the template's prompt has {self.header[-200:]!r}, but "
                f"its rendering of the answer has {text[:200]!r}"
            )
        if self.reasoning:
            rest = without_prefix(self.reasoning.opening, rest)
            rest = without_prefix(self.reasoning.closing, rest)
        return without_suffix(self.epilogue, rest)
