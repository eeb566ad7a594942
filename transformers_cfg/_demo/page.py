"""Lays the playground out, and starts it."""

from functools import partial
from typing import Any

import gradio as gr

from .._errors import GrammarError
from . import actions, markup
from .examples import EXAMPLES

_FORMATS = [("GBNF", "gbnf"), ("Lark", "lark"), ("Regex", "regex"), ("JSON Schema", "schema")]
_LEGEND = (
    "The deeper a token's colour, the more probability the grammar removed there. It is underlined "
    "where the model's first choice was not allowed. Point at a token for the figures."
)


def launch(model: Any, tokenizer: Any, name: str, host: str, port: int) -> gr.Blocks:
    """Starts the server in a thread. The page loads nothing from elsewhere, and reports nothing."""
    page = _build(actions.Runner(model, tokenizer), name)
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
        css=markup.CSS,
        theme=gr.themes.Base(font=["system-ui", "sans-serif"], font_mono=["monospace"]),
    )
    return page


def _build(runner: actions.Runner, name: str) -> gr.Blocks:
    title, first = next(iter(EXAMPLES.items()))
    heading = "transformers-cfg playground"
    page = gr.Blocks(title=heading, analytics_enabled=False, fill_width=True)
    with page:
        gr.HTML(markup.heading(heading, name))
        with gr.Row():
            with gr.Column():
                example = gr.Dropdown(list(EXAMPLES), value=title, label="Example")
                format = gr.Radio(_FORMATS, value=first.format, show_label=False)
                source = gr.Code(first.grammar, label="Grammar", lines=8, elem_id="grammar")
                findings = gr.HTML(elem_id="findings")
                text = gr.Textbox(first.test, label="Test a string")
                verdict = gr.HTML(elem_id="verdict")
                draw = gr.Button("Random sentence", size="md")
            with gr.Column():
                prompt = gr.Textbox(first.prompt, label="Prompt")
                with gr.Row():
                    settings = _settings(runner.engine.has_beams)
                with gr.Row():
                    start, stop = gr.Button("Generate", variant="primary"), gr.Button("Stop")
                with gr.Row():
                    panels = [_panel("Constrained"), _panel("Unconstrained")]
                gr.HTML(f'<p class="cfg">{_LEGEND}</p>')
        panels.append(gr.HTML(elem_id="beams"))

        quiet: dict[str, Any] = {"show_progress": "hidden", "api_visibility": "private"}
        example.change(_example, example, [format, source, prompt, text], **quiet)
        edits = [page.load, format.change, source.change, text.change]
        checked = [format, source, text]
        gr.on(
            edits, actions.check, checked, [findings, verdict], trigger_mode="always_last", **quiet
        )
        draw.click(_random_sentence, [format, source], text, **quiet)
        inputs = [format, source, prompt, *settings]
        run = gr.on([start.click, prompt.submit], runner.run, inputs, panels, **quiet)
        stop.click(None, cancels=run, **quiet)
    return page


def _settings(has_beams: bool) -> list[gr.Number]:
    number = partial(gr.Number, minimum=1, precision=0, min_width=100)
    return [
        number(64, label="Max tokens", maximum=512),
        number(0, label="Temperature", minimum=0, maximum=2, step=0.1, precision=None),
        number(3 if has_beams else 1, label="Beams", maximum=8, visible=has_beams),
    ]


def _panel(title: str) -> gr.HTML:
    with gr.Column(min_width=200):
        gr.HTML(f"<b>{title}</b>")
        return gr.HTML(markup.generated([]), elem_id=title.lower())


def _example(title: str) -> tuple[str, ...]:
    return tuple(EXAMPLES[title])


def _random_sentence(format: Any, source: str) -> Any:
    try:
        return actions.random_sentence(format, source)
    except GrammarError:
        # Gradio shows this as HTML, so it must not quote the grammar.
        raise gr.Error("This grammar gives no sample.", print_exception=False) from None
