"""The HTML that the playground shows. All text from users and models goes through `_escape`."""

import html
import re
from bisect import bisect_right
from collections.abc import Sequence

from transformers_cfg._errors import GrammarError, _width
from transformers_cfg._lint import Review
from transformers_cfg._runtime.choices.choose import Choice
from transformers_cfg._runtime.on_budget import describe
from transformers_cfg._runtime.outputs import Completion
from transformers_cfg._runtime.trace import Step, summary

CSS = """
pre.cfg { margin: 0 0 6px; padding: 8px 12px; font: 13px/1.5 var(--font-mono);
  white-space: pre-wrap; overflow-wrap: anywhere; border-left: 4px solid var(--edge, #9ca3af);
  border-radius: 4px; background: var(--background-fill-secondary); }
pre.cfg.text { min-height: 2.6em; }
pre.cfg.good { --edge: #16a34a; }
pre.cfg.going { --edge: #2563eb; }
pre.cfg.warning { --edge: #d97706; }
pre.cfg.bad { --edge: #dc2626; }
pre.cfg samp { display: inline-block; margin-left: 2ch; font: inherit; }
pre.cfg mark { color: white; background: var(--edge, #6b7280); }
pre.cfg .token { background: rgb(249 115 22 / calc(var(--removed) * 0.55)); cursor: pointer; }
pre.cfg .overruled { border-bottom: 2px solid #dc2626; }
pre.cfg .token:focus { outline: 2px solid #2563eb; }
pre.cfg .token:focus::after { content: attr(title); position: fixed; inset: auto 0 0; z-index: 10;
  padding: 12px 16px; color: white; background: #1f2937; text-align: center; }
p.cfg { margin: 0; font-size: 13px; opacity: 0.75; }
.html-container { padding: 0 !important; }
.html-container.pending { opacity: 1 !important; }
#examples { gap: 6px; align-items: center; }
#examples > * { flex: 0 0 auto; width: auto; min-width: 0; }
#choices ol { margin: 6px 0; padding: 0; }
#choices li { display: flex; gap: 12px; align-items: center; margin: 0 0 4px; }
#choices pre.cfg { flex: 1; min-width: 0; margin: 0; padding-block: 2px; }
#choices meter { flex: 0 0 25%; }
#choices data { flex: 0 0 7ch; text-align: right; font-variant-numeric: tabular-nums; }
#beams ol { display: flex; flex-wrap: wrap; gap: 0 32px; }
#beams li { flex: 1 1 280px; }
"""

_END_MARK = "\u220e"
LEGEND = (
    '<p class="cfg">The deeper a token\'s colour, the more probability the grammar removed there. '
    "It is underlined where the model's first choice was not allowed. "
    f"{_END_MARK} is the end token, with which the model ends its text. "
    "For a token's figures, tap it, point at it or reach it with the Tab key.</p>"
)

# The two lines that `Source.describe` puts under a message.
_EXCERPT = re.compile(r"^    (.*)\n    ( *)\^$", re.MULTILINE)


def heading(title: str, model: str) -> str:
    return f"<b>{title}</b> &nbsp; {_escape(model)}"


def box(text: str, kind: str) -> str:
    return _pre(_escape(text), kind)


def message(text: str, kind: str) -> str:
    """A message as HTML. The character above a caret is marked instead, so that lines may wrap."""
    pieces, end = [], 0
    for found in _EXCERPT.finditer(text):
        line, column = found[1], len(found[2])
        index = bisect_right(range(len(line)), column, key=lambda i: _width(line[: i + 1]))
        pieces += [
            _escape(text[end : found.start()]),
            f"<samp>{_escape(line[:index])}",
            f"<mark>{_escape(line[index : index + 1].strip()) or '&nbsp;'}</mark>",
            f"{_escape(line[index + 1 :])}</samp>",
        ]
        end = found.end()
    return _pre("".join(pieces) + _escape(text[end:]), kind)


def findings(review: Review) -> str:
    is_broken = isinstance(review.grammar, GrammarError)
    return "".join(
        [
            error(review.grammar) if is_broken else box("It compiles.", "good"),
            *(message(f"warning: {text}", "warning") for text in review.warnings),
            *(message(f"note: {text}", "note") for text in review.notes),
        ]
    )


def error(reason: object) -> str:
    return message(f"error: {reason}", "bad")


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
        spans += [_token(_END_MARK, [end]) for end in steps[count:]]
    steps = [step for _, each in pieces for step in each]
    is_finished = pieces and pieces[-1][0].finish_reason
    remarks = [summary(steps) if steps else "", _ending(pieces[-1][0])] if is_finished else []
    return _pre("".join(spans), "text") + f'<p class="cfg">{" ".join(remarks)}</p>'


def _ending(last: Completion) -> str:
    if last.finish_reason == "length":
        return "The text was cut short by the limit on tokens."
    if last.overruled_at is None:
        return ""
    return f"The text was steered to its end to fit the limit: {_escape(describe(last))}."


def choices(scored: Sequence[Choice]) -> str:
    rows = (
        f"<li>{_pre(_escape(each.text) or '<i>the empty text</i>', 'choice')}"
        f'<meter value="{each.probability:.6f}"></meter>'
        f'<data value="{each.probability:.6f}">{each.probability:.1%}</data></li>'
        for each in scored
    )
    return (
        f"<b>All {len(scored)} sentences, the likeliest first</b><ol>{''.join(rows)}</ol>"
        '<p class="cfg">Each sentence is scored whole, and the probabilities are shares among '
        "these sentences alone.</p>"
    )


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
        f'<span class="token{" overruled" * step.is_overruled}" tabindex="0" '
        f'style="--removed: {step.removed:.2f}" title="{_escape(title)}">{_escape(text)}</span>'
    )


def _pre(markup: str, kind: str) -> str:
    return f'<pre class="cfg {kind}">\n{markup}</pre>'  # HTML drops one line end there


def _escape(text: str) -> str:
    """The text as HTML. A lone surrogate, which could not be sent, is replaced."""
    return html.escape(text.encode("utf-8", "replace").decode())
