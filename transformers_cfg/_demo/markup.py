"""The HTML that the playground shows. All text from users and models goes through `_escape`."""

import html
from collections.abc import Sequence

from .._errors import GrammarError
from .._outputs import Completion
from .._workbench.linter import Review
from .._workbench.trace import Step, summary

CSS = """
pre.cfg { margin: 0 0 6px; padding: 8px 12px; overflow-x: auto; font: 13px/1.5 var(--font-mono);
  white-space: pre; border-left: 4px solid var(--edge, #9ca3af); border-radius: 4px;
  background: var(--background-fill-secondary); }
pre.cfg.text { white-space: pre-wrap; overflow-wrap: anywhere; min-height: 2.6em; }
pre.cfg.good { --edge: #16a34a; }
pre.cfg.warning { --edge: #d97706; }
pre.cfg.bad { --edge: #dc2626; }
pre.cfg .token { background: rgb(249 115 22 / calc(var(--removed) * 0.55)); }
pre.cfg .overruled { border-bottom: 2px solid #dc2626; }
p.cfg { margin: 0; font-size: 13px; opacity: 0.75; }
.html-container { padding: 0 !important; }
#beams ol { display: flex; flex-wrap: wrap; gap: 0 32px; }
#beams li { flex: 1 1 280px; }
"""

_ENDINGS = {
    "budget": "The text was steered to its end to fit the limit on tokens.",
    "length": "The text was cut short by the limit on tokens.",
}


def heading(title: str, model: str) -> str:
    return f"<b>{title}</b> &nbsp; {_escape(model)}"


def box(text: str, kind: str) -> str:
    return _pre(_escape(text), kind)


def findings(review: Review) -> str:
    is_broken = isinstance(review.grammar, GrammarError)
    return "".join(
        [
            box(f"error: {review.grammar}", "bad") if is_broken else box("It compiles.", "good"),
            *(box(f"warning: {message}", "warning") for message in review.warnings),
            *(box(f"note: {message}", "note") for message in review.notes),
        ]
    )


def generated(pieces: Sequence[tuple[Completion, list[Step]]]) -> str:
    """The text so far. Where there are steps, its colour is the probability that was removed."""
    spans = []
    unshown: list[Step] = []
    for piece, steps in pieces:
        count = len(piece.token_ids)
        unshown += steps[:count]
        if piece.text:  # a character may take several tokens
            spans.append(_token(piece.text, unshown))
            unshown = []
        spans += [_token("\u220e", [end]) for end in steps[count:]]
    steps = [step for _, each in pieces for step in each]
    reason = pieces[-1][0].finish_reason if pieces else None
    remarks = [summary(steps) if steps else "", _ENDINGS.get(reason or "", "")] if reason else []
    return _pre("".join(spans), "text") + f'<p class="cfg">{" ".join(remarks)}</p>'


def beams(completions: Sequence[Completion]) -> str:
    texts = dict.fromkeys(completion.text for completion in completions)
    return (
        "<b>Beams, the likeliest first</b><ol>"
        + "".join(f"<li>{box(text, 'text')}</li>" for text in texts)
        + "</ol>"
    )


def _token(text: str, steps: list[Step]) -> str:
    if not steps:
        return _escape(text)
    step = max(steps, key=lambda each: each.removed)
    title = (
        f"wanted {step.wanted} ({step.wanted_probability:.1%}), got {step.got} "
        f"({step.got_probability:.1%}); removed {step.removed:.1%}"
    )
    return (
        f'<span class="token{" overruled" * step.is_overruled}" '
        f'style="--removed: {step.removed:.2f}" title="{_escape(title)}">{_escape(text)}</span>'
    )


def _pre(markup: str, kind: str) -> str:
    return f'<pre class="cfg {kind}">\n{markup}</pre>'  # HTML drops one line end there


def _escape(text: str) -> str:
    """A lone surrogate could not be sent."""
    return html.escape(text.encode("utf-8", "replace").decode())
