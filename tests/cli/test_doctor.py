import json

import pytest

from scheduler.cli.doctor import examine, version_finding
from scheduler.cli.neighbours import configured
from scheduler.cli.options import Source
from scheduler.cli.tenancy import open_queues
from scheduler.model.settings import Settings
from tests.builders import gang, merged, nodes, pod
from tests.workloads.operators import VOLCANO, group

UNNAMED = "and is open to any namespace that no queue names"
QUEUES = {
    "an open guarantee": ({"a": {"guaranteed": 8}}, [f"queue a has a guarantee, {UNNAMED}"]),
    "a star": (
        {"a": {"guaranteed": 8, "urgent": True, "namespaces": ["*"]}},
        ["queue a has a guarantee and is urgent, and is open to every namespace"],
    ),
    "inherited urgency": (
        {"top": {"urgent": True, "namespaces": ["x"]}, "a": {"parent": "top"}, "b": {"parent": "top", "urgent": False}},
        [f"queue a is urgent, {UNNAMED}"],
    ),
    "a parent that its child closes": ({"top": {"guaranteed": 8}, "a": {"parent": "top", "namespaces": ["x"]}}, []),
    "nothing to gain": ({"default": {"limit": 8, "guaranteed": 0}}, []),
}


@pytest.mark.parametrize(("queues", "facts"), QUEUES.values(), ids=QUEUES)
def test_an_open_queue_is_reported_if_it_gives_something(queues, facts):
    assert [finding.fact for finding in open_queues(Settings(queues=queues))] == facts


def test_another_schedulers_gpu_pods_are_reported_unless_berth_only_watches(tmp_path):
    theirs = {"schedulerName": "default-scheduler"}
    pods = pod("ours", on="a1"), pod("theirs", on="a2", **theirs), pod("web", 0, on="a1", **theirs)
    (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": [*nodes("a1 a2"), *pods]}))

    def said(read_only):
        return [finding.fact for finding in examine(Source([dump]), None, read_only) if finding.check == "GPU pool"]

    assert said(False) == ["default-scheduler has placed 1 GPU pod, under no limit of Berth's: default/theirs"]
    assert said(True) == []


def test_work_that_a_neighbour_keeps_from_berth_is_named(tmp_path):
    old = {"metadata": {"creationTimestamp": "2020-01-01T00:00:00Z"}}
    groups = merged(group(VOLCANO, "stuck")[0], old), merged(group(VOLCANO)[0], old | {"status": {"phase": "Inqueue"}})
    pods = *gang("g", 1, schedulerName="hami-scheduler"), pod("its-own", schedulerName="hami-scheduler")
    (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": [*nodes("a1"), *groups, *pods]}))
    assert [one.fact for one in examine(Source([dump]), None, False) if one.check in ("Volcano", "HAMi")] == [
        "nobody has admitted the PodGroups default/stuck, so their operators may make no pods",
        "its webhook has given Berth's pods to its own scheduler: default/g-0",
    ]


@pytest.mark.parametrize(
    ("config", "remedies"),
    [
        ("nvidia: {memoryFactor: 1, runtimeClassName: '', overwriteEnv: false}", []),
        ("nvidia: {runtimeClassName: nvidia}", ["set runtimeClassName: nvidia in each GPU pod"]),
        ("nvidia: {memoryFactor: 1024}", ["write those pods as if it were 1"]),
        ("nvidia: [", []),
        ("", []),
    ],
)
def test_hamis_settings_that_berths_pods_miss(config, remedies):
    assert [finding.remedy for finding in configured(config)] == remedies


@pytest.mark.parametrize(
    ("version", "remedy"), [("v1.37.2-gke.1", ""), ("v1.38.0", "upgrade Berth"), ("v1.29.1", "try")]
)
def test_a_version_whose_rules_were_not_read(version, remedy):
    finding = version_finding(version)
    assert (finding.remedy.startswith(remedy), bool(finding.remedy)) == (True, bool(remedy))
