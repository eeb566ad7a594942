"""Lays the playground out, and starts it."""

import json
from collections.abc import AsyncIterator
from functools import partial
from importlib import resources
from typing import Any

import gradio as gr

from transformers_cfg._errors import GrammarError

from . import actions, markup, status
from .examples import EXAMPLES
from .generation import MAX_TOKENS_LABEL, Settings
from .runs import Runner

_FORMATS = [("GBNF", "gbnf"), ("Lark", "lark"), ("Regex", "regex"), ("JSON Schema", "schema")]
_QUIET: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}


def launch(runner: Runner, name: str, host: str, port: int) -> gr.Blocks:
    """Starts the server in a thread. The page loads nothing from elsewhere, and reports nothing."""
    script = (resources.files(__package__) / "browser.js").read_text("utf-8")
    page = _build(runner, name)
    page.queue(max_size=64).launch(
        server_name=host,
        server_port=port,
        share=False,
        prevent_thread_lock=True,
        quiet=True,
        ssr_mode=False,
        enable_monitoring=False,
        run_history=False,
        footer_links=[],
        max_file_size=1,  # nothing is ever uploaded
        head=f"<script>{script}</script>",
        css=markup.CSS,
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
    )
    return page


def _build(runner: Runner, name: str) -> gr.Blocks:
    first = next(iter(EXAMPLES.values()))
    heading = "transformers-cfg playground"
    page = gr.Blocks(title=heading, analytics_enabled=False, fill_width=True)
    with page:
        gr.HTML(markup.heading(heading, name))
        with gr.Row():
            with gr.Column():
                with gr.Row(elem_id="examples"):
                    gr.HTML("Examples:")
                    examples = [gr.Button(title, size="sm", min_width=0) for title in EXAMPLES]
                format = gr.Radio(_FORMATS, value=first.format, show_label=False, elem_id="format")
                source = gr.Code(first.grammar, label="Grammar", lines=8, elem_id="grammar")
                findings = gr.HTML(elem_id="findings")
                # With more than one line, Enter adds a line.
                text = gr.Textbox(first.test, label="Test a string", lines=2, elem_id="test")
                verdict = gr.HTML(elem_id="verdict")
                draw = gr.Button("Random sentence", size="md")
            with gr.Column():
                prompt = gr.Textbox(first.prompt, label="Prompt", elem_id="prompt")
                with gr.Row():
                    settings: list[Any] = [format, source, prompt, *_numbers(runner.has_beams)]
                with gr.Row():
                    start = gr.Button("Generate", variant="primary", min_width=100)
                    stop = gr.Button("Stop", min_width=100)
                frame = [gr.HTML(status.READY, elem_id="status")]
                out_of_date = gr.HTML(elem_id="out-of-date")
                with gr.Row():
                    frame += [_panel("Constrained"), _panel("Unconstrained")]
                gr.HTML(markup.LEGEND, elem_id="legend")
                frame.append(gr.HTML(elem_id="choices"))
        frame.append(gr.HTML(elem_id="beams"))

        draft = [*settings, text]
        page.load(None, draft, draft, js="(...all) => playground.restoreDraft(all)")
        for button, example in zip(examples, EXAMPLES.values(), strict=True):
            button.click(
                None, None, [format, source, prompt, text], js=f"() => {json.dumps(example)}"
            )
        edits = [page.load, format.change, source.change, text.change]
        checked = [format, source, text]
        gr.on(
            edits, actions.check, checked, [findings, verdict], trigger_mode="always_last", **_QUIET
        )
        draw.click(_random_sentence, [format, source], text, **_QUIET)

        shown_run = _connect_runs(page, runner, [start.click, prompt.submit], stop, settings, frame)
        warning = json.dumps(status.OUT_OF_DATE)
        gr.on(
            [each.change for each in [shown_run, *settings]],
            None,
            [shown_run, *settings],
            out_of_date,
            js=f"(run, ...settings) => playground.isOutOfDate(run, settings) ? {warning} : ''",
        )
    return page


def _connect_runs(
    page: gr.Blocks,
    runner: Runner,
    starts: list[Any],
    stop: gr.Button,
    settings: list[Any],
    frame: list[gr.HTML],
) -> gr.Number:
    """Returns a hidden field with the number of the click whose run is shown."""
    click = gr.Number(0, precision=0, visible="hidden")

    async def on_start(request: gr.Request, number: int, *values: Any) -> AsyncIterator[Any]:
        async for shown in runner.run(str(request.session_hash), number, Settings(*values)):
            # Gradio sends a run's last values again at its end, over those of a newer run.
            yield (number, *shown) if shown else gr.skip()

    async def on_stop(request: gr.Request, number: int) -> None:
        await runner.stop(str(request.session_hash), number)

    async def on_leave(request: gr.Request) -> None:
        await runner.leave(str(request.session_hash))

    at_once: dict[str, Any] = {"trigger_mode": "multiple", "concurrency_limit": None, **_QUIET}
    numbered = "(_, ...settings) => playground.startRun(settings)"
    gr.on(starts, on_start, [click, *settings], [click, *frame], js=numbered, **at_once)
    stop.click(on_stop, click, js="() => playground.nextClick()", **at_once)
    page.unload(on_leave)
    return click


def _numbers(has_beams: bool) -> list[gr.Number]:
    number = partial(gr.Number, minimum=1, precision=0, min_width=90)
    fraction = partial(number, minimum=0, step=0.1, precision=None)
    return [
        number(64, label=MAX_TOKENS_LABEL, maximum=512, elem_id="max-tokens"),
        fraction(0, label="Temperature", maximum=2, elem_id="temperature"),
        number(
            3 if has_beams else 1, label="Beams", maximum=8, visible=has_beams, elem_id="beam-count"
        ),
    ]


def _panel(title: str) -> gr.HTML:
    with gr.Column(min_width=200):
        gr.HTML(f"<b>{title}</b>")
        return gr.HTML(markup.generated([]), elem_id=title.lower())


def _random_sentence(format: Any, source: str) -> Any:
    try:
        return actions.grammar_of(format, source).sample()
    except GrammarError:
        # Gradio shows this as HTML, so it must not quote the grammar.
        raise gr.Error("This grammar gives no sample.", print_exception=False) from None
