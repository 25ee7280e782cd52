"""The page, left open on a real cluster that changes under it."""

import re

from playwright.sync_api import expect

from tests.browser import ask, browser_fixture, page_fixture  # noqa: F401
from tests.builders import gang, nodes, pod


def test_open_answers_follow_the_cluster(cluster, replica, page):
    cluster.with_nodes(nodes("a1 a2"))
    page.goto(replica.berth.url)
    page.get_by_label("This Berth needs its token").fill(replica.release.token)
    page.get_by_role("button", name="Use token").click()
    ask(page, 2)
    expect(page.locator("#answer")).to_contain_text("✓ Fits")
    cluster.create(pod("busy", on="a1"))
    expect(page.locator("#answer")).to_contain_text("✗ Does not fit")
    expect(page.locator("#age")).to_have_text(re.compile(r"data \d s old"))

    cluster.create(gang("train", 2))
    page.get_by_role("link", name="Queue", exact=True).click()
    page.get_by_role("link", name="default/train").click()
    details = page.get_by_label("Details")
    expect(details).to_contain_text(re.compile("number 1 in line.*Waits for default/busy"))
    cluster.kubectl("delete", "pod", "busy", "--force", "--grace-period=0")
    expect(details).to_contain_text("2 of 2 pods running")
    cluster.kubectl("delete", "pod", "train-0", "train-1", "--force", "--grace-period=0")
    expect(details).to_contain_text("it has ended or was deleted")
    expect(details.locator(".bad")).to_have_count(0)
