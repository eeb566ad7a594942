"""The playground in headless Chromium, started as a Space starts it, with a real model.

docs/images/playground.png is the screenshot of the first test; see browsing.py.
"""

import json
import os
import re

import pytest
from browsing import chromium, constrained_text, generate, press, visit, write_grammar
from helpers import ROOT
from playwright.sync_api import expect
from servers import running

from transformers_cfg import Grammar
from transformers_cfg._demo import actions
from transformers_cfg._demo.choices import few_sentences
from transformers_cfg._demo.examples import EXAMPLES

HOSTILE = "<img src=x onerror=window.hit=1>${window.hit=1}{{1}}&amp;"


@pytest.fixture(scope="module")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def url(browser, tmp_path_factory):
    environment = {**os.environ, "GRADIO_SERVER_PORT": "0"}
    environment.pop("GRADIO_SERVER_NAME", None)
    folder = tmp_path_factory.mktemp("space")
    with running([ROOT / "space/app.py"], folder, env=environment) as (_, url):
        assert url.startswith("http://127.0.0.1:")
        yield url
    assert "Traceback" not in (folder / "log.txt").read_text("utf-8")


@pytest.fixture
def page(browser, url, request):
    with visit(browser, url, request.node.name) as page:
        yield page


def test_generating_side_by_side_with_beams(page):
    page.get_by_label("Test a string").fill('{"name": "Ada", "born": "1815"}')
    expect(page.locator("#verdict")).to_contain_text("leaves the grammar")
    generate(page, 40, 3)
    assert json.loads(constrained_text(page)).keys() == {"name", "born", "field"}
    tokens = page.locator("#constrained .token")
    assert re.match(r'wanted ".*, got "\{.* removed \d', tokens.first.get_attribute("title"))
    colours = tokens.evaluate_all("all => all.map(t => getComputedStyle(t).backgroundColor)")
    assert len(set(colours)) > 3
    expect(page.locator("#unconstrained")).to_contain_text("Curie")
    expect(page.locator("#beams li").nth(1)).to_be_visible()
    for text in page.locator("#beams li").all_text_contents():
        assert json.loads(text).keys() == {"name", "born", "field"}
    expect(page.locator("#choices li")).to_have_count(0)


def shown_choices(page, count):
    expect(page.locator("#choices li")).to_have_count(count)
    shares = page.locator("#choices data").evaluate_all("all => all.map(each => +each.value)")
    return dict(zip(page.locator("#choices pre").all_text_contents(), shares, strict=True))


def test_a_few_sentences_are_shown_with_their_probabilities(page):
    write_grammar(page, "Regex", "Rome|Paris|Oslo")
    page.get_by_label("Prompt").fill("What is the capital of France? Answer in one word.")
    generate(page, 8, 1)
    assert next(iter(shown_choices(page, 3))) == "Paris"

    write_grammar(page, "Regex", "[A-Z][a-z]+")
    generate(page, 8, 1)
    expect(page.locator("#choices li")).to_have_count(0)

    press(page, "A label")
    generate(page, 8, 1)
    shown = shown_choices(page, 3)
    assert shown.keys() == {"Positive", "Negative", "Neutral"}
    assert list(shown.values()) == sorted(shown.values(), reverse=True)
    assert sum(shown.values()) == pytest.approx(1, abs=1e-4)
    expect(page.locator("#choices data").first).to_have_text(f"{max(shown.values()):.1%}")
    expect(page.locator("#status")).to_have_text("Done.")


@pytest.mark.parametrize(
    ("grammar", "sentences"),
    [
        (Grammar.from_regex("(é|日)b?|"), ["", "é", "éb", "日", "日b"]),
        (Grammar.from_json_schema({"enum": ["a", None]}), ['"a"', "null"]),
        (Grammar.from_gbnf('root ::= ("a" | "a") ("" | "")'), ["a"]),
        (Grammar.from_regex("[0-3][0-7]"), [f"{n:02o}" for n in range(32)]),
        (Grammar.from_regex("[0-3][0-7]|x"), None),
        (Grammar.from_regex("a*"), None),
        (Grammar.from_regex("a{1000000}|b"), None),
        (Grammar.from_gbnf('root ::= "(" root ")" | "x"'), None),
        (Grammar.token("</think>") | "a" | "b", None),
    ],
)
def test_which_grammars_have_few_sentences(grammar, sentences):
    assert few_sentences(grammar) == sentences


def test_a_schema_may_be_in_yaml():
    source = "type: object\nproperties:\n  a: {type: integer}"
    assert "#/properties/a/type" in actions.check("schema", source, '{"a": ""}')[1]
    assert "schema.yaml:3:7" in actions.check("schema", source.replace("integer", "int"), "")[0]


def test_from_a_broken_grammar_to_valid_output(page):
    write_grammar(page, "GBNF", 'root ::= anser\nanswer ::= "yes" | "no"')
    expect(page.locator("#findings")).to_contain_text("1:10: the rule 'anser' is not defined")
    generate(page, 8, 1)
    expect(page.locator("#constrained")).to_contain_text("is not defined")

    write_grammar(page, "GBNF", 'root ::= answer\nanswer ::= "yes" | "no"\nspare ::= "x"')
    expect(page.locator("#findings")).to_contain_text("the rule 'spare' is unreachable")
    page.get_by_label("Test a string").fill("yep")
    expect(page.locator("#verdict")).to_contain_text("expected \"s\" in rule 'answer'")
    press(page, "Random sentence")
    expect(page.locator("#verdict")).to_contain_text("this is a sentence")
    generate(page, 8, 1)
    assert constrained_text(page) in ("yes", "no")


def test_picking_an_example_and_stopping(page):
    write_grammar(page, "Regex", "[0-9]{500}")
    expect(page.locator("#verdict")).to_contain_text("expected [0-9]")
    generate(page, 512, 1)
    expect(page.locator("#constrained")).to_contain_text(re.compile("[0-9]{3}"))
    press(page, "Stop")
    expect(page.locator("#status")).to_have_text("Stopped.")

    press(page, "Only emoji")
    expect(page.get_by_label("GBNF", exact=True)).to_be_checked()
    expect(page.locator("#verdict")).to_contain_text("this is a sentence")
    generate(page, 16, 1)
    assert re.fullmatch("[\U0001f300-\U0001f64f]{3,6}", constrained_text(page))


def test_text_from_users_and_models_stays_text(page):
    write_grammar(page, "GBNF", f"root ::= ; {HOSTILE}")
    expect(page.locator("#findings")).to_contain_text(HOSTILE)
    write_grammar(page, "GBNF", f'root ::= "{HOSTILE}"')
    page.get_by_label("Test a string").fill(HOSTILE + "!")
    expect(page.locator("#verdict")).to_contain_text("expected the end of the text")
    expect(page.locator("#verdict")).to_contain_text(HOSTILE)
    generate(page, 40, 2)
    assert constrained_text(page) == HOSTILE
    expect(page.locator("#beams")).to_contain_text(HOSTILE)
    write_grammar(page, "GBNF", f'root ::= "{HOSTILE}" | ""')
    generate(page, 40, 1)
    assert shown_choices(page, 2).keys() == {HOSTILE, "the empty text"}
    assert page.locator("img[src=x]").count() == 0
    assert page.evaluate("window.hit") is None


def test_files_beside_it_are_not_served(page, url):
    assert page.request.get(f"{url}/gradio_api/file=log.txt").status == 403


@pytest.mark.parametrize("example", EXAMPLES.values(), ids=list(EXAMPLES))
def test_an_example_has_no_mistakes_and_accepts_its_test_string(example):
    findings, verdict = actions.check(example.format, example.grammar, example.test)
    assert re.findall('class="cfg (.*?)"', findings + verdict) == ["good", "good"]


@pytest.mark.parametrize(
    ("format", "source", "message"),
    [
        ("lark", "start: item", "1:8"),
        ("lark", "%import .secret.X\nstart: X", "import"),
        ("regex", "a(b", "1:2"),
        ("schema", '{"type": }', "JSON"),
        ("gbnf", "\ud800", "1:1"),
        ("gbnf", "#" * 100_001, "at most"),
    ],
    ids=lambda value: ascii(value)[:20],
)
def test_errors_in_each_format(format, source, message):
    findings, verdict = actions.check(format, source, "")
    assert message in findings.encode().decode()
    assert ("error: " in findings, verdict) == (True, "")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a<b", "a<mark>&lt;</mark>b"),
        ("日本e\u0301!a", "日本e\u0301<mark>!</mark>a"),
        ("a\n^ a", "<mark>^</mark> a"),
        ("a a", "a<mark>&nbsp;</mark>a"),
        ("ab", "ab<mark>&nbsp;</mark>"),
    ],
)
def test_a_mark_takes_the_place_of_the_caret(text, shown):
    _, verdict = actions.check("regex", r"[\w\u0301\n]+;", text)
    assert f"\n<samp>{shown}</samp>\n" in verdict


@pytest.mark.parametrize(
    ("format", "source", "hint"),
    [
        ("schema", "root ::= anser", ["a GBNF grammar"]),
        ("regex", 'root ::= "a"', ["a GBNF grammar"]),
        ("gbnf", 'start: "a"', ["a Lark grammar"]),
        ("lark", '{"type": "null"}', ["a JSON Schema"]),
        ("regex", "name: [a-z]+", []),
        ("gbnf", "root ::= anser", []),
    ],
)
def test_a_grammar_of_another_format_is_recognized(format, source, hint):
    assert re.findall("looks like (.*?);", actions.check(format, source, "")[0]) == hint
