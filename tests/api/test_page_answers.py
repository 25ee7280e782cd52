"""What the page says is true, can be found, and can be read at every width."""

import json
import os
import re
import time

import pytest
from playwright.sync_api import expect

from scheduler.kube import samples
from scheduler.model import keys
from tests.browser import ask, browser_fixture, page_fixture, rows, serving  # noqa: F401
from tests.builders import flatten, gang, node, nodes, pod
from tests.tools import Berth

A100 = "NVIDIA-A100-SXM4-80GB"
CORDONED = {"spec": {"unschedulable": True}}
NOT_READY = {"status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}


def on_eks(number):
    return f"ip-10-0-113-{number}.us-west-2.compute.internal"


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    folder, team = tmp_path_factory.mktemp("site"), {keys.QUEUE: "vision"}
    booking = {"name": "swap", "domain": "leaf=r9", "from": "2099-01-05T09:00:00Z", "until": "2099-01-05T17:00:00Z"}
    queues = {"vision": {"guaranteed": {"H100": 8}}, "speech": {"guaranteed": {"H100": 40}, "limit": {"A100": 0}}}
    (folder / "settings.yaml").write_text(json.dumps({"queues": queues, "bookings": [booking]}))
    documents = [
        [node(on_eks(number), leaf=f"r{number // 2}") for number in range(4)],
        node(on_eks(4), leaf="r2", product=A100),
        node(on_eks(5), leaf="r2", **NOT_READY),
        node(on_eks(6), leaf="r2", **CORDONED),
        gang("train-7", 1, on=[on_eks(0)], labels=team),
        gang("train-70", 1, on=[on_eks(1)], labels=team),
        gang("hurt", 2, on=[on_eks(2), on_eks(5)], labels=team),
        gang("partial", 3, count=2),
        [gang(f"wide-{number:03}", 3) for number in range(130)],
    ]
    with serving(folder, documents, "--config=settings.yaml") as server:
        yield server.ready()


def test_a_gang_on_two_gpu_models_gets_no_plain_tick_and_a_model_can_be_chosen(page, site):
    page.goto(site.url)
    ask(page, 2)
    answer = page.locator("#answer")
    expect(answer).to_contain_text(re.compile(f"⚠ Fits, but.*different GPU models.*1 node with {A100}"))
    page.get_by_label("GPU model").select_option(A100)
    ask(page, 1)
    expect(answer).to_contain_text("✓ Fits")
    answer.locator("summary").click()
    expect(answer.get_by_text(on_eks(4))).to_be_visible()
    page.get_by_role("link", name="Map", exact=True).click()
    page.get_by_role("link", name="Will it fit?").click()
    expect(answer).to_contain_text(f"1 pod of 8 GPUs, {A100}")


def test_a_refusal_names_the_form_s_own_field(page, site):
    page.goto(f"{site.url}/#/fit?pods=2&gpus=99999")
    expect(page.locator("#answer .bad")).to_contain_text("“GPUs per pod”: Input should be less")
    page.goto(f"{site.url}/#/fit?pods=2&gpus=8&segment_size=2")
    expect(page.locator("#answer .bad")).to_have_text("give “Segment size” and “Each within one” together")


@pytest.mark.parametrize(
    ("search", "found"),
    [("train-7", [0]), ("train-", [0, 1]), ("hurt-0", [2]), ("r1", [2, 3]), ("leaf=r0", [0, 1]), ("a100", [4])],
)
def test_the_map_finds_a_job_a_pod_a_domain_and_a_model(page, site, search, found):
    page.goto(f"{site.url}/#/map")
    page.get_by_label("Find a node").fill(search)
    expect(page.locator(".node:not(.unmatched) .name")).to_have_text([f"ip-10-0-113-{number}" for number in found])


def test_every_match_of_a_large_cluster_is_shown_and_a_search_scrolls_again(page, tmp_path):
    spread = gang("spread", 30, 0, on=[f"gpu-{32 * leaf:05}" for leaf in range(30)], requests={"nvidia.com/gpu": 1})
    with serving(tmp_path, [*samples.fleet(1000, 0), spread]) as server:
        page.goto(f"{server.ready().url}/#/map?q=spread")
        expect(page.locator(".node:not(.unmatched)")).to_have_count(30)
        search = page.get_by_label("Find a node")
        for again in (lambda: search.fill("gpu-00999"), lambda: search.press("Enter")):
            page.set_viewport_size({"width": 1000, "height": 240})
            page.evaluate("scrollTo(0, 0)")
            again()
            expect(page.locator(".node.current", has_text="gpu-00999")).to_be_in_viewport()


def test_an_old_dump_says_its_age_and_raises_no_alarm(page, tmp_path):
    (dump := tmp_path / "dump.json").write_text(json.dumps(flatten(nodes("a1"))))
    os.utime(dump, (then := time.time() - 5 * 86400, then))
    with Berth(tmp_path, "--snapshot=dump.json", cwd=tmp_path) as server:
        page.goto(f"{server.ready().url}/#/map")
        expect(page.locator("#age")).to_have_text("data 5 d old")
        expect(page.locator("#banner")).to_have_count(0)


def test_a_node_shows_all_its_moves(page, demo):
    plan = demo.http.post("/v1/defrag", json={}).json()
    twice = [{"name": f"dev/p{number}", "job": "dev/p", "from": "a1", "to": "a2"} for number in range(2)]
    page.route("**/v1/defrag", lambda route: route.fulfill(json=plan | {"moves": twice}))
    page.goto(f"{demo.url}/#/moves?node=a2")
    expect(page.get_by_label("Details")).to_contain_text(re.compile("dev/p0 moves from a1.*dev/p1 moves from a1"))
    expect(page.locator(".mark", has_text="→ 2 pods")).to_have_count(1)


@pytest.mark.parametrize("width", [390, 900, 1000, 1100, 1400])
def test_a_link_shows_its_row_with_a_reason_that_can_be_read_and_its_blocker(page, site, width):
    page.set_viewport_size({"width": width, "height": 800})
    page.goto(f"{site.url}/#/queue?job=default/wide-129")
    row, panel = page.locator("tr[aria-current]"), page.get_by_label("Details")
    expect(row).to_contain_text("wide-129")
    expect(row).to_be_in_viewport()
    expect(panel).to_be_focused()
    expect(panel).to_contain_text("in line")
    why, over = row.locator("[data-heading=Why]").bounding_box(), panel.bounding_box()
    assert why["width"] >= 200
    assert why["x"] + why["width"] <= over["x"] or why["y"] + why["height"] <= over["y"]
    assert page.evaluate("document.documentElement.scrollWidth") <= width


def test_quota_tells_a_limit_of_0_from_none_and_names_lenders_units_and_zones(page, site):
    page.goto(f"{site.url}/#/quota")
    vision, speech = (
        rows(page, "Queues").filter(has=page.get_by_role("link", name=name)) for name in ("vision", "speech")
    )
    expect(speech.locator("[data-heading=Limit]")).to_have_text("0 A100")
    expect(vision.locator("[data-heading=Limit]")).to_have_text("none")
    expect(vision.locator("[data-heading=Used]")).to_have_text("24 GPUs (24 H100)")
    expect(vision.locator("[data-heading=Borrowed]")).to_contain_text("H100 from speech")
    expect(vision.locator("[data-heading='Past use']")).to_have_text(re.compile("GPUs?$"))
    expect(rows(page, "Bookings").locator("[data-heading=From]")).to_have_text(re.compile("[AP]M [A-Z]{3}"))
    page.get_by_text("GPU-hours on each day").press("Enter")
    expect(rows(page, "Days").first).to_contain_text("vision: ")


def test_refused_settings_are_flagged(page, tmp_path):
    (tmp_path / "settings.yaml").write_text("queues: {lab: {limit: 8}}")
    with serving(tmp_path, nodes("a1"), "--config=settings.yaml") as server:
        page.goto(f"{server.ready().url}/#/quota")
        (tmp_path / "settings.yaml").write_text("queues: {lab: {limit: lots}}")
        expect(page.locator("main")).to_contain_text("⚠ the last good settings stay in force")


def test_each_problem_is_listed_once_with_its_next_step(page, site):
    page.goto(f"{site.url}/#/problems")
    expect(rows(page, "Degraded gangs")).to_have_text([re.compile("^default/hurt.*restart or delete")])
    expect(rows(page, "Incomplete gangs")).to_have_text([re.compile("^default/partial.*get events")])
    expect(rows(page, "Jobs that cannot start")).to_have_count(0)
    steps = [f"kubectl describe node {on_eks(5)}", f"kubectl uncordon {on_eks(6)}"]
    expect(rows(page, "Nodes in trouble")).to_contain_text(steps)
    page.get_by_role("link", name="See what draining it would do").click()
    expect(page.get_by_role("heading", level=2)).to_contain_text("Draining 1 node")


def test_a_drain_is_planned_for_a_domain_and_its_command_is_quoted(page, tmp_path):
    fleet = [node("a1", leaf="it's"), node("b1"), pod("p", on="a1", owner="ReplicaSet/web")]
    with serving(tmp_path, fleet) as server:
        page.goto(f"{server.ready().url}/#/drain")
        page.get_by_label("Nodes, or a domain").fill("leaf=it's")
        page.get_by_role("button", name="Plan the drain").click()
        expect(rows(page, "Drained jobs")).to_have_text([re.compile("^default/p.*starts on b1")])
        expect(page.locator("p > code")).to_have_text("berth drain --domain 'leaf=it'\\''s' --apply")
        expect(page.locator(".mark")).to_have_count(2)


def test_one_slow_answer_does_not_put_off_the_next(page, site):
    asked = []

    def first_takes_seven_seconds(route):
        asked.append(page.evaluate("Date.now()"))
        if len(asked) == 1:
            page.clock.run_for(7000)
        route.continue_()

    page.clock.install()
    page.route("**/v1/topology?", first_takes_seven_seconds)
    page.goto(f"{site.url}/#/map")
    expect(page.locator(".node")).to_have_count(7)
    with page.expect_request("**/v1/topology?", timeout=50_000):
        page.clock.run_for(6000)
