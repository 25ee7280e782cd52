"""A tree of queues, a reload, and past use that outlives its leader, against the real control plane."""

import json
import signal

import yaml

from tests.builders import nodes, pod
from tests.e2e.install import CHART, Release, Replica
from tests.tools import eventually, program, run

USAGE = "/api/v1/namespaces/berth/configmaps/berth-usage"
TREE = {
    "research": {"limit": {"H100": 16}},
    "llm": {"parent": "research", "guaranteed": {"H100": 8}},
    "vision": {"parent": "research", "guaranteed": {"H100": 8}},
}


def of(queue, name):
    return pod(name, labels={"berth.dev/queue": queue})


def events(plane, reason):
    return [event for event in plane.api.get("/api/v1/events").json()["items"] if event["reason"] == reason]


def test_a_tree_is_reclaimed_within_and_reloaded_and_a_bad_file_changes_nothing(plane, tmp_path):
    release = Release(plane, tmp_path, settings={"queues": TREE, "timing": {"report_interval": 1}})
    good = yaml.safe_load(release.settings.read_text())
    plane.create(nodes("a1 a2 a3 a4"))
    with Replica(release).leading() as replica:
        plane.create([of("llm", f"llm-{index}") for index in range(2)])
        plane.bound("llm", 2)
        plane.create(of("vision", "vision-0"))
        plane.delete(*eventually(plane.terminating))
        plane.bound("vision", 1)
        plane.create(of("vision", "vision-1"))
        plane.says("vision-1", "queue research uses 16 H100 of its limit of 16 H100")

        release.settings.write_text(yaml.safe_dump(good | {"queues": TREE | {"research": {"parent": "llm"}}}))
        eventually(lambda: replica.berth.metric("berth_settings_refused") == 1)
        assert "queues form a cycle" in eventually(lambda: events(plane, "BadSettings"))[0]["message"]
        assert "the last good settings stay in force" in replica.berth.log
        assert plane.where("vision-1") == []

        release.settings.write_text(yaml.safe_dump(good | {"queues": TREE | {"research": {"limit": {"H100": 24}}}}))
        plane.bound("vision", 2)
        assert replica.berth.metric("berth_settings_refused") == 0
        series = 'berth_queue_quota{kind="used",parent="",queue="research",resource="H100"}'
        eventually(lambda: replica.berth.metric(series) == 24)


def test_past_use_is_kept_through_a_failover_and_a_damaged_record_is_set_aside(plane, tmp_path):
    def saved():
        record = json.loads(plane.api.get(USAGE).json().get("data", {}).get("usage.json", "{}"))
        return record.get("decayed", {}) if isinstance(record, dict) else {}

    plane.api.delete(USAGE)
    release = Release(plane, tmp_path, settings={"queues": {"red": {}, "blue": {}}, "usage": {"save_interval": 1}})
    plane.create(nodes("a1"))
    with Replica(release, "pod-a").leading() as first:
        plane.create(of("red", "red-0"))
        used = eventually(lambda: (seconds := saved().get("red", 0)) > 24 and seconds)
        plane.create(pod("busy"))
        plane.delete("red-0")
        plane.bound("busy", 1)
        first.berth.process.stop(signal.SIGKILL)
        first.scheduler.stop(signal.SIGTERM)
    plane.create(of("red", "red-1"), of("blue", "younger"))
    with Replica(release, "pod-b").leading() as second:
        before = saved().get("default", 0)
        eventually(lambda: saved().get("default", 0) > before + 8, "the new leader saves")
        assert saved()["red"] >= used - 1
        plane.delete("busy")
        assert (plane.bound("younger", 1), plane.where("red-1")) == (["a1"], [])

        plane.patch(USAGE, {"data": {"usage.json": "[]"}})
        (event,) = eventually(lambda: events(plane, "UsageRecordDamaged"))
        aside = plane.api.get(f"/api/v1/namespaces/berth/configmaps/{event['message'].rpartition('/')[2]}").json()
        assert aside["data"] == {"usage.json": "[]"}
        eventually(lambda: saved().get("red", 0) >= used - 1)
        assert second.berth.metric('berth_usage_record_problems_total{problem="damaged"}') == 1


def render(*values):
    return run(
        program("helm"), "template", CHART, "--kube-version=1.34.0", *(f"--set={one}" for one in values), check=False
    )


def test_helm_refuses_a_typo_in_the_settings():
    assert "guaranted" in render("settings.queues.llm.guaranted=8").stderr
    assert render(
        "settings.queues.llm.guaranteed.H100=8", "settings.preemption=off", "settings.volcano_tiers.1=leaf"
    ).stdout


def test_a_change_of_queues_restarts_no_pod():
    def checksum(*values):
        return next(line for line in render(*values).stdout.splitlines() if "checksum/settings" in line)

    assert checksum() == checksum("settings.queues.llm.limit=8") != checksum("settings.max_earmarks=1")
