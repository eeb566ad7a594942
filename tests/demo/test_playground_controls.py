"""The playground's controls in headless Chromium, with a tiny model that the tests can hold."""

import asyncio
import re
import socket
import string
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from threading import Event

import pytest
from browsing import (
    DESKTOP,
    PHONE,
    chromium,
    constrained_text,
    generate,
    press,
    visit,
    write_grammar,
)
from hosts import always_prefers, load_tokenizer
from playwright.sync_api import expect
from servers import wait_for

from transformers_cfg._demo import runs, status
from transformers_cfg._demo.examples import EXAMPLES
from transformers_cfg._demo.generation import Generation, Settings
from transformers_cfg._demo.page import launch

pytestmark = pytest.mark.filterwarnings("ignore:::gradio.queueing")  # its use of pandas


class Gate:
    """Counts the model's steps, and holds it inside a chosen one."""

    def __init__(self):
        self.steps, self.holds = 0, lambda rows: False
        self.reached, self.opened = Event(), Event()

    def __call__(self, _, inputs, output):
        self.steps += 1
        if self.holds(len(output.logits)):
            self.reached.set()
            self.opened.wait()

    def hold_at(self, step):
        self.holds = lambda rows: self.steps == step

    def hold_in_beam_search(self):
        self.holds = lambda rows: rows > 1

    def wait(self):
        """Returns the number of the step that is held."""
        wait_for(self.reached.is_set)
        return self.steps


@pytest.fixture(scope="module")
def model():
    tokenizer = load_tokenizer("distilbert/distilgpt2")
    return always_prefers(tokenizer.convert_tokens_to_ids("7"), len(tokenizer), 50256), tokenizer


@pytest.fixture(scope="module")
def runner(model):
    with closing(runs.Runner(Generation(*model))) as runner:
        yield runner


@contextmanager
def serving(runner):
    with socket.create_server(("127.0.0.1", 0)) as listener:  # Gradio cannot take port 0
        port = listener.getsockname()[1]
    with closing(launch(runner, "a tiny model", "127.0.0.1", port)):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def url(runner):
    with serving(runner) as url:
        yield url


@pytest.fixture(scope="module")
def browser(url):
    with chromium() as browser:
        yield browser


@pytest.fixture
def gate(model, runner):
    wait_until_idle(runner)
    gate = Gate()
    with model[0].register_forward_hook(gate):
        yield gate
    gate.opened.set()


@pytest.fixture
def page(browser, url, request):
    device = getattr(request, "param", DESKTOP)
    with visit(browser, url, request.node.name, device) as page:
        yield page


@pytest.fixture
def other_page(browser, url, request):
    with visit(browser, url, f"{request.node.name}-other") as page:
        yield page


def on(*devices):
    names = ["phone" if device is PHONE else "desktop" for device in devices]
    return pytest.mark.parametrize("page", devices, indirect=True, ids=names)


def wait_until_idle(runner):
    wait_for(lambda: all(future.done() for future in runner._runs))


def expect_status(page, text):
    expect(page.locator("#status")).to_contain_text(text)


def hold_a_run(page, gate, stage):
    if stage == "beam search":
        gate.hold_in_beam_search()
    else:
        gate.hold_at({"constrained text": 5, "unconstrained text": 25}[stage])
    write_grammar(page, "Regex", "[0-9]{20}")
    generate(page, 20, 2)
    expect_status(page, f"Running: the {stage}.")
    return gate.wait()


@pytest.mark.parametrize("stage", ["constrained text", "unconstrained text", "beam search"])
def test_stop_stops_the_model_and_the_next_run_works(page, gate, stage):
    held = hold_a_run(page, gate, stage)
    expect(page.locator("#constrained pre")).to_contain_text("777")  # before the run is done
    press(page, "Stop")
    expect_status(page, "Stopping")
    gate.opened.set()
    expect_status(page, "Stopped.")
    assert gate.steps == held
    expect(page.locator("#beams li")).to_have_count(0)

    generate(page, 20, 2)
    expect_status(page, "Done.")
    expect(page.locator("#beams li").first).to_have_text("7" * 20)


@pytest.mark.parametrize("stage", ["constrained text", "beam search"])
def test_generate_replaces_the_run_that_is_going(page, gate, stage):
    held = hold_a_run(page, gate, stage)
    write_grammar(page, "Regex", "[A-Za-z]")  # with too many sentences to score
    expect(page.locator("#out-of-date")).to_contain_text("Out of date")
    generate(page, 1, 1)
    expect_status(page, "Queued behind 1 run.")
    gate.opened.set()
    expect_status(page, "Done.")
    assert constrained_text(page) in list(string.ascii_letters)
    assert gate.steps == held + 2  # one constrained token, and one free
    expect(page.locator("#out-of-date")).to_have_text("")


def test_visitors_take_turns_and_stop_only_their_own_runs(page, other_page, gate):
    hold_a_run(page, gate, "constrained text")
    write_grammar(other_page, "Regex", "yes")
    generate(other_page, 4, 1)
    expect_status(other_page, "Queued behind 1 run.")
    press(other_page, "Stop")
    expect_status(other_page, "Stopped.")
    generate(other_page, 4, 1)
    expect_status(other_page, "Queued behind 1 run.")
    gate.opened.set()
    for each, text in [(page, "7" * 20), (other_page, "yes")]:
        expect_status(each, "Done.")
        assert constrained_text(each) == text


def test_closing_the_page_stops_its_run(page, gate, runner):
    held = hold_a_run(page, gate, "beam search")
    page.close()
    wait_for(lambda: all(run.stop.is_set() for run in runner._runs.values()))
    gate.opened.set()
    wait_until_idle(runner)
    assert gate.steps == held


def test_output_is_out_of_date_while_its_inputs_differ(page):
    write_grammar(page, "Regex", "yes")
    generate(page, 4, 1)
    expect_status(page, "Done.")
    for label, changed in [("Prompt", "Why?"), ("Max tokens", "5"), ("Temperature", "1")]:
        field = page.get_by_label(label)
        before = field.input_value()
        field.fill(changed)
        expect(page.locator("#out-of-date")).to_contain_text("Out of date")
        field.fill(before)
        expect(page.locator("#out-of-date")).to_have_text("")
    press(page, "A date")
    expect(page.locator("#out-of-date")).to_contain_text("Out of date")


@on(PHONE, DESKTOP)
def test_messages_are_in_view_and_name_the_field(page):
    write_grammar(page, "GBNF", f'root ::= "{"a" * 70}" [0-9]{{90}}\n{"x" * 70} ::= "{"y" * 70}"')
    page.get_by_label("Test a string").fill("a" * 69 + "?" + "b" * 70)
    generate(page, 2, 1)
    expect(page.locator("#findings")).to_contain_text("is unreachable")
    expect(page.locator("#verdict mark")).to_have_text("?")
    expect(page.locator("#constrained")).to_contain_text('raise "Max tokens" to at least')
    expect_status(page, "Failed.")
    width = page.viewport_size["width"]
    overflows = "(e, w) => e.scrollWidth > e.clientWidth || e.getBoundingClientRect().right > w"
    assert [box for box in page.locator("pre.cfg").all() if box.evaluate(overflows, width)] == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_a_name_in_the_users_grammar_is_not_reworded(page):
    write_grammar(page, "GBNF", "root ::= max_new_tokens")
    generate(page, 2, 1)
    expect(page.locator("#constrained")).to_contain_text("'max_new_tokens' is not defined")


@on(PHONE)
def test_a_tokens_figures_need_no_mouse(page):
    write_grammar(page, "Regex", "7!")
    generate(page, 4, 1)
    expect_status(page, "Done.")
    tokens = page.locator("#constrained .token")

    def figures():
        return tokens.evaluate_all("all => all.map(t => getComputedStyle(t, '::after').content)")

    assert figures() == ["none"] * 3
    tokens.first.tap()
    assert ["got" in each for each in figures()] == [True, False, False]
    page.keyboard.press("Tab")
    assert re.search(r'wanted \\"7.*got \\"!.*removed 100', figures()[1])
    expect(page.locator("#legend")).to_contain_text(f"{tokens.last.text_content()} is the end")


def test_a_reload_keeps_what_was_typed(page):
    # It is longer than what the editor keeps in the document.
    source = "root ::= r0\n" + "".join(f"r{i} ::= r{i + 1}\n" for i in range(400)) + 'r400 ::= "é"'
    write_grammar(page, "GBNF", source)
    typed = {"Prompt": "Why?", "Max tokens": "9", "Temperature": "0.5", "Beams": "2"}
    typed["Test a string"] = "é"
    for label, value in typed.items():
        page.get_by_label(label).fill(value)
    page.reload()
    expect(page.get_by_label("GBNF", exact=True)).to_be_checked()
    for label, value in typed.items():
        expect(page.get_by_label(label)).to_have_value(value)
    expect(page.locator("#verdict")).to_contain_text("this is a sentence")


def test_a_loss_of_connection_keeps_what_was_typed_before_and_during_it(page):
    write_grammar(page, "Regex", "before")
    expect(page.locator("#verdict")).to_contain_text('expected "before"')
    page.context.set_offline(True)
    page.keyboard.insert_text("-")
    expect(page.get_by_text("Connection to the server was lost")).to_be_visible()
    page.keyboard.insert_text("during")
    with page.expect_event("load"):
        page.context.set_offline(False)
    expect(page.locator("#verdict")).to_contain_text('expected "before-during"')


def test_an_engine_without_beams(browser, model):
    generation = Generation(*model)
    generation.has_beams = False
    with (
        closing(runs.Runner(generation)) as runner,
        serving(runner) as url,
        visit(browser, url, "without-beams") as page,
    ):
        write_grammar(page, "Regex", "yes")
        page.reload()
        expect(page.locator("#verdict")).to_contain_text('expected "yes"')
        page.get_by_label("Prompt").press("Enter")
        expect_status(page, "Done.")
        assert constrained_text(page) == "yes"
        expect(page.get_by_text("Beams")).to_have_count(0)


def test_a_regex_pasted_with_its_line_end(page):
    write_grammar(page, "Regex", "[0-9]{2}\n")
    expect(page.locator("#findings")).to_contain_text("the line end after the pattern is ignored")
    page.get_by_label("Test a string").fill("42")
    expect(page.locator("#verdict")).to_contain_text("this is a sentence")
    generate(page, 4, 1)
    assert constrained_text(page) == "77"


def test_enter_adds_a_line_to_the_test_string(page):
    write_grammar(page, "Regex", r"a\nb")
    field = page.get_by_label("Test a string")
    field.fill("a")
    field.press("Enter")
    field.press("b")
    expect(field).to_have_value("a\nb")
    expect(page.locator("#verdict")).to_contain_text("this is a sentence")


def test_the_page_opens_without_an_error_and_an_example_can_be_picked_again(page):
    title, example = next(iter(EXAMPLES.items()))
    for _ in range(2):
        expect(page.locator("#verdict")).to_contain_text("this is a sentence")
        expect(page.locator("pre.bad, pre.warning")).to_have_count(0)
        write_grammar(page, "Regex", "changed")
        expect(page.locator("#verdict")).to_contain_text('expected "changed"')
        press(page, title)
        expect(page.locator("#grammar .cm-line")).to_have_text(example.grammar.splitlines())


SETTINGS = Settings("regex", "[0-9]{3}", "Hello", 4, 0, 1)


def in_a_loop(coroutine):
    """Playwright's event loop may be running in this thread."""
    with ThreadPoolExecutor() as thread:
        return thread.submit(asyncio.run, coroutine).result()


def test_clicks_count_in_the_order_that_they_were_made(model):
    async def clicks(runner):
        await runner.stop("visitor", 2)
        assert [frame.status async for frame in runner.run("visitor", 1, SETTINGS)] == [
            status.STOPPED
        ]
        frames = runner.run("visitor", 5, SETTINGS)
        seen = [await anext(frames)]
        await runner.stop("visitor", 4)
        assert [frame async for frame in runner.run("visitor", 3, SETTINGS)] == [None]
        seen += [frame async for frame in frames]
        assert seen[-1].status == status.DONE

    with closing(runs.Runner(Generation(*model))) as runner:
        in_a_loop(clicks(runner))


def test_a_full_queue_refuses_and_closing_stops_every_run(model, gate):
    async def crowd(runner):
        await anext(runner.run("first", 1, SETTINGS))
        gate.wait()
        return [(await anext(runner.run(str(i), 1, SETTINGS))).status for i in range(32)]

    gate.hold_at(1)
    runner = runs.Runner(Generation(*model))
    assert in_a_loop(crowd(runner)) == [*map(status.queued, range(1, 32)), status.BUSY]
    with ThreadPoolExecutor() as thread:
        thread.submit(runner.close)
        wait_for(lambda: all(run.stop.is_set() for run in runner._runs.values()))
        gate.opened.set()
    assert gate.steps == 1
