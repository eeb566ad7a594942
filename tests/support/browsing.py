"""Drives the playground in headless Chromium.

Set SCREENSHOTS to a folder to keep a picture of each page at the end of its test.
"""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

CHROMIUM = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("google-chrome")
DESKTOP = {"viewport": {"width": 1200, "height": 760}}
PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}
PATIENCE = 120_000  # in milliseconds; only a test that fails waits so long

expect.set_options(timeout=PATIENCE)


@contextmanager
def chromium():
    if not CHROMIUM:
        pytest.skip("needs Chromium: install it, or set CHROMIUM to its path")
    with sync_playwright() as playwright:
        offline = ["--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=offline)


@contextmanager
def visit(browser, url, name, device=DESKTOP):
    """A new visitor's page. It must raise no error, and load nothing from elsewhere."""
    page = browser.new_page(**device)
    page.set_default_timeout(PATIENCE)
    requested, errors = [], []
    page.on("request", lambda request: requested.append(request.url))
    page.on("pageerror", errors.append)
    try:
        page.goto(url)
        expect(page.locator("#findings")).to_contain_text("It compiles.")
        yield page
        if (folder := os.environ.get("SCREENSHOTS")) and not page.is_closed():
            page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
    finally:
        page.close()
    assert [each for each in requested if not each.startswith((url, "data:", "blob:"))] == []
    assert errors == []


def press(page, button):
    page.get_by_role("button", name=button).click()


def write_grammar(page, format, source):
    page.get_by_label(format, exact=True).check()
    page.locator("#grammar .cm-content").click()
    page.keyboard.press("ControlOrMeta+a")
    page.keyboard.insert_text(source)


def generate(page, tokens, beams):
    page.get_by_label("Max tokens").fill(str(tokens))
    page.get_by_label("Beams").fill(str(beams))
    press(page, "Generate")


def constrained_text(page):
    expect(page.locator("#constrained")).to_contain_text("The grammar overruled the model at")
    return page.locator("#constrained pre").text_content().removesuffix("∎")
