import json

import pytest
from playwright.sync_api import expect, sync_playwright

from scheduler.kube import samples
from tests.builders import gang, node
from tests.tools import Berth, program

QUIET = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--no-first-run",
]
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def page(browser):
    opened, problems = browser.new_page(viewport={"width": 1400, "height": 860}), []
    opened.on("pageerror", lambda error: problems.append(error))
    opened.on("request", lambda request: request.url.startswith("http://127.0.0.1:") or problems.append(request.url))
    yield opened
    opened.close()
    assert problems == []


def ask(page, pods, required="cluster"):
    page.get_by_label("Pods", exact=True).fill(str(pods))
    page.get_by_label("All within one").select_option(label=required)
    page.get_by_role("button", name="Check").click()


def serving(tmp_path, documents, *arguments):
    (tmp_path / "dump.json").write_text(json.dumps(list(documents)))
    return Berth(tmp_path, "--snapshot=dump.json", *arguments, cwd=tmp_path)


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_form_lights_up_the_chosen_nodes(page, demo, tmp_path, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto(demo.url)
    expect(page.locator("#waiting")).to_contain_text("needs 8 nodes in one leaf")
    expect(page.locator(".node")).to_have_count(88)
    ask(page, 8, "leaf")
    expect(page.locator("#answer")).to_contain_text("Would help: uncordon c8")
    ask(page, 12)
    answer = demo.http.post("/v1/placements", json={"pods": 12, "gpus_per_pod": 8}).json()
    expect(page.locator(".node.chosen > span")).to_have_text([seat["node"] for seat in answer["assignments"]])
    page.screenshot(path=tmp_path / f"{scheme}.png")


def test_5000_nodes_are_drawn_only_where_one_looks(page, tmp_path):
    with serving(tmp_path, samples.fleet(5000, 0.5)) as berth:
        page.goto(berth.ready().url)
        expect(page.locator("#totals")).to_contain_text("on 5,000 nodes")
        assert page.locator(".node").count() == 0
        ask(page, 64)
        expect(page.locator(".node.chosen")).to_have_count(64)
        page.get_by_label("Find a node or gang").fill("gpu-04999")
        expect(page.locator(".node:not(.unmatched)")).to_have_text(["gpu-04999"])
        assert page.locator(".node").count() < 600
        page.screenshot(path=tmp_path / "large.png")


def test_names_stay_text_behind_the_token(page, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    (tmp_path / "token").write_text("sesame")
    (tmp_path / "settings.yaml").write_text("security: {token_file: token}")
    with serving(tmp_path, [node(markup, leaf=markup), *gang(markup, 2)], "--config=settings.yaml") as berth:
        page.goto(berth.ready().url)
        page.get_by_label("This Berth needs its token").fill("sesame")
        page.get_by_role("button", name="Use token").click()
        for part in ("#waiting", "summary", ".node"):
            expect(page.locator(part)).to_contain_text(markup)
        assert page.locator("img").count() == 0
