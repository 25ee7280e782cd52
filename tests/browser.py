"""Chromium on the page. A test that imports the fixtures fails on any script error, and on any outside request."""

import json

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.builders import flatten
from tests.tools import Berth, program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
expect.set_options(timeout=60_000)


@pytest.fixture(name="browser", scope="module")
def browser_fixture():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture(name="page")
def page_fixture(browser):
    opened, problems = browser.new_page(viewport={"width": 1400, "height": 860}), []
    opened.on("pageerror", lambda error: problems.append(error))
    opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
    yield opened
    opened.close()
    assert problems == []


def ask(page, pods, required="cluster"):
    page.get_by_role("link", name="Will it fit?").click()
    page.get_by_label("Pods", exact=True).fill(str(pods))
    page.get_by_label("All within one").select_option(label=required)
    page.get_by_role("button", name="Check").click()


def serving(tmp_path, documents, *arguments):
    (tmp_path / "dump.json").write_text(json.dumps(flatten(documents)))
    return Berth(tmp_path, "--snapshot=dump.json", *arguments, cwd=tmp_path)


def rows(page, table):
    return page.get_by_role("table", name=table, exact=True).locator("tbody tr")
