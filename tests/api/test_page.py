import json
import re
import signal

import pytest
from playwright.sync_api import expect

from scheduler.kube import samples
from tests import hami
from tests.browser import ask, browser_fixture, page_fixture, rows, serving  # noqa: F401
from tests.builders import gang, node, nodes
from tests.tools import Berth


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_an_answer_states_its_question_and_shows_its_nodes(page, demo, scheme):
    page.emulate_media(color_scheme=scheme)
    page.goto(demo.url)
    ask(page, 8, "leaf")
    expect(page.locator("#answer")).to_contain_text(
        re.compile(r"8 pods of 8 GPUs, in one leaf · \d+ s old.*uncordon c8")
    )
    page.get_by_label("move dev/").check()
    expect(page.locator(".node.remedy", has_text="← vision-1")).to_have_count(1)
    ask(page, 12)
    answer = demo.http.post("/v1/placements", json={"pods": 12, "gpus_per_pod": 8}).json()
    page.reload()
    expect(page.locator(".node.chosen .name")).to_have_text([seat["node"] for seat in answer["assignments"]])
    page.get_by_label("Pods", exact=True).fill("13")
    expect(page.locator("#answer")).to_contain_text("The form has changed")


def test_shared_cards_are_shown_and_asked_about(page, tmp_path):
    with serving(tmp_path, [hami.shared_node("a1", 2), hami.placed("notebook", "a1", [1], 50_000)]) as server:
        page.goto(f"{server.ready().url}/#/map")
        page.locator(".node", has_text="a1").click()
        expect(page.locator(".cards li").last).to_contain_text("30,000 of 80,000 MiB free, 1 user")
        page.get_by_role("link", name="Will it fit?").click()
        page.get_by_label("GPUs per pod").fill("1")
        page.get_by_label("MiB of each GPU").fill("25000")
        ask(page, 4)
        expect(page.locator(".node.chosen .name")).to_have_text(["a1"])


def test_the_moves_are_listed_and_drawn(page, demo):
    page.goto(f"{demo.url}/#/moves")
    expect(page.get_by_role("heading", level=2)).to_have_text("Moving 2 jobs lets research/finetune start.")
    expect(rows(page, "Moves")).to_have_count(4)
    expect(page.locator(".node.chosen")).to_have_count(8)
    expect(rows(page, "Restarts")).to_have_count(2)
    expect(page.locator(".legend")).to_contain_text(re.compile("goes to research/finetune.*a pod leaves"))
    expect(page.locator(".node.remedy", has_text="← vision-1")).to_have_count(1)
    page.evaluate("new Promise(requestAnimationFrame)")
    expect(page.get_by_role("heading", level=2)).to_be_in_viewport()


def test_segments_and_ranks_can_be_told_apart(page, demo):
    page.goto(f"{demo.url}/#/fit?pods=4&gpus=8&segment_size=2&segment_level=leaf")
    expect(page.locator(".mark")).to_have_text([f"rank {rank} · seg {rank // 2 + 1}" for rank in range(4)])


def test_a_job_is_found_and_explained_and_a_refresh_moves_nothing(page, demo):
    page.goto(demo.url)
    page.get_by_label("State").select_option("waiting")
    expect(rows(page, "Jobs")).to_have_text([re.compile("^1research/finetune.*needs 8 nodes in one leaf")])
    page.get_by_role("link", name="research/finetune").click()
    expect(page.get_by_label("Details")).to_contain_text(re.compile("number 1 in line.*uncordon c8"))
    search = page.get_by_label("Find a job")
    search.fill("fine")
    search.select_text()
    with page.expect_response(re.compile("v1/queue")):
        pass
    expect(search).to_be_focused()
    assert search.evaluate("input => input.selectionEnd - input.selectionStart") == 4
    assert page.url.endswith("?state=waiting&job=research%2Ffinetune&q=fine")


def test_quota_use_and_bookings(page, tmp_path):
    booking = {"name": "swap", "domain": "leaf=B", "from": "2099-01-05T09:00:00Z", "until": "2099-01-05T17:00:00Z"}
    settings = {"queues": {"lab": {"guaranteed": 8}, "llm": {"parent": "lab"}}, "bookings": [booking]}
    (tmp_path / "settings.yaml").write_text(json.dumps(settings))
    job = gang("g", 2, on=["a1", "a2"], labels={"berth.dev/queue": "llm"})
    with serving(tmp_path, [nodes("a1 a2 b1"), job], "--config=settings.yaml") as berth:
        page.goto(f"{berth.ready().url}/#/quota?queue=lab")
        expect(rows(page, "Queues")).to_have_text(
            [re.compile("^lab16 GPUs8 GPUsnone8 GPUs"), re.compile("^llm16 GPUs")]
        )
        expect(rows(page, "Use")).to_contain_text(["llm"])
        page.get_by_role("link", name="Quota").click()
        expect(rows(page, "Bookings")).to_have_text([re.compile("^swapcomingleaf=B.*maintenance")])


def test_a_node_gives_its_details_to_the_keyboard_and_its_fault_is_drawn(page, demo):
    page.goto(f"{demo.url}/#/map")
    page.get_by_role("button", name=re.compile("^c7,")).focus()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_label("Details")).to_be_focused()
    expect(page.get_by_label("Details")).to_contain_text(re.compile("c8.*cordoned"))
    expect(page.locator(".node.faulty", has_text="c8")).to_contain_text("cordoned")
    page.keyboard.press("Escape")
    expect(page.get_by_label("Details")).to_have_count(0)
    expect(page.get_by_role("button", name=re.compile("^c8,"))).to_be_focused()


def test_each_view_fits_a_phone_and_a_tap_opens_a_node(browser, demo):
    with browser.new_page(viewport={"width": 390, "height": 780}, has_touch=True) as page:
        for view, shown in (
            ("queue", "tbody tr"),
            ("fit?pods=8", "#answer h2"),
            ("quota", "tbody tr"),
            ("moves", "tbody tr"),
            ("problems", "tbody tr"),
            ("drain?nodes=a1", "tbody tr"),
            ("history", "tbody tr"),
            ("use", "tbody tr"),
            ("map", ".node"),
        ):
            page.goto("about:blank")
            page.goto(f"{demo.url}/#/{view}")
            expect(page.locator(shown).first).to_be_visible()
            assert page.evaluate("document.documentElement.scrollWidth") <= 390, view
            assert page.locator("#top").bounding_box()["height"] < 100
        page.get_by_role("button", name=re.compile("^a1,")).tap()
        expect(page.get_by_label("Details")).to_contain_text("used by research/llm-pretrain")


def test_a_hung_or_stopped_service_raises_the_banner(page, tmp_path):
    with serving(tmp_path, nodes("a1 a2")) as berth:
        page.goto(f"{berth.ready().url}/#/fit?pods=2&gpus=8")
        expect(page.locator("#answer")).to_contain_text("Fits")
        berth.process.popen.send_signal(signal.SIGSTOP)
        expect(page.locator("#banner")).to_contain_text("Berth is not answering: no answer in")
        expect(page.locator("#banner")).to_be_in_viewport()
        expect(page.locator("#answer")).to_contain_text("Stale")
        expect(page.get_by_role("alert")).to_have_text("Berth is not answering: no answer in 8 s.")
        berth.process.popen.send_signal(signal.SIGCONT)
        expect(page.locator("#banner")).to_have_count(0)
        page.route("**/v1/**", lambda route: route.fulfill(status=502, body="<h1>Bad Gateway</h1>"))
        expect(page.locator("#banner")).to_contain_text("it answered 502")


def test_5000_nodes_and_1000_gangs_can_be_searched(page, tmp_path):
    degraded = gang("zz-short", 2, count=1, on=["gpu-04999"], gpus=0)
    waiting = [gang(f"job-{number}", 2, 9) for number in range(1000)]
    with serving(tmp_path, [*samples.fleet(5000, 0.5), waiting, degraded]) as berth:
        page.goto(berth.ready().url)
        page.get_by_label("Find a job").fill("job-999")
        expect(rows(page, "Jobs")).to_have_text([re.compile("default/job-999")])
        page.get_by_role("link", name="Problems").click()
        expect(rows(page, "Degraded gangs")).to_have_text([re.compile("default/zz-short")])
        ask(page, 64)
        expect(page.locator(".node.chosen")).to_have_count(64)
        page.get_by_label("Find a node").fill("gpu-04999")
        expect(page.get_by_role("status")).to_have_text("1 of 1 node")
        expect(page.locator(".node.current")).to_be_in_viewport()
        assert page.locator(".node").count() < 600


def test_a_wrong_token_is_refused_and_names_stay_text(page, tmp_path):
    markup = "<img src=x onerror=alert(1)>"
    (tmp_path / "token").write_text("sesame")
    (tmp_path / "settings.yaml").write_text("security: {token_file: token}")
    with serving(tmp_path, [node(markup, leaf=markup), *gang(markup, 2)], "--config=settings.yaml") as berth:
        page.goto(berth.ready().url)
        for token in ("wrong", "сезам", "sesame"):
            page.get_by_label("This Berth needs its token").fill(token)
            with page.expect_response(re.compile("v1/queue")):
                page.get_by_role("button", name="Use token").click()
            expect(page.locator("main")).to_contain_text(markup if token == "sesame" else "Refused")
        page.get_by_role("link", name="Map").click()
        expect(page.locator("summary")).to_contain_text(markup[-20:])
        assert page.locator("img").count() == 0


def test_the_api_docs_need_no_internet(page, demo):
    page.goto(demo.url)
    page.get_by_role("link", name="API").click()
    expect(page.get_by_text("/v1/queue", exact=True)).to_be_visible()


def test_history_leads_from_a_victim_to_the_job_that_it_made_room_for_and_back(page, demo):
    page.goto(f"{demo.url}/#/history?since=30d")
    page.get_by_label("Show").select_option("stopped")
    victim = demo.http.get("/v1/history?since=30d&stopped=true").json()["jobs"]
    expect(rows(page, "Past jobs")).to_have_count(len(victim))
    name, newcomer = f"{victim[0]['namespace']}/{victim[0]['name']}", victim[0]["runs"][0]["stopped_by"]
    page.get_by_role("link", name=name, exact=True).click()
    details = page.get_by_label("Details")
    expect(details).to_contain_text(re.compile(f"Submitted.*Started on.*preempted for {newcomer}.*Started on.*Ended"))
    details.get_by_role("link", name=newcomer).click()
    expect(details).to_contain_text(f"Stopped to make room for it{name}")
    page.goto(f"{demo.url}/#/queue?job=research/finetune")
    expect(details).to_contain_text("Its past")


def test_history_lists_the_node_on_which_jobs_keep_failing(page, demo):
    page.goto(f"{demo.url}/#/history?since=30d")
    page.get_by_label("Show").select_option("failing nodes")
    expect(rows(page, "Failing nodes")).to_have_text([re.compile("^d5")])


def test_an_idle_job_leads_from_the_queue_to_its_owner_and_its_cost(page, tmp_path):
    (tmp_path / "settings.yaml").write_text("{prices: {H100: 2}, queues: {default: {budget: {gpu_hours: 0}}}}")
    with Berth(tmp_path, "--demo", "--config=settings.yaml", cwd=tmp_path) as server:
        page.goto(server.ready().url)
        page.get_by_role("link", name="idle for 65 h").click()
        expect(rows(page, "Idle jobs").first).to_contain_text(
            re.compile(r"notebook-1\s*dev-user-2.*260\.\d\d\s*Only listed")
        )
        expect(rows(page, "Underused jobs")).to_contain_text(["1/7 of a card would do"])
        page.get_by_role("link", name="Quota").click()
        expect(rows(page, "Budgets")).to_contain_text(["Spent: its jobs start only"])
        expect(page.get_by_role("table", name="Use", exact=True)).to_contain_text("Idle cost")
