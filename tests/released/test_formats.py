"""The files in format-1/ are what release 0.1.0 and its chart wrote. A new format adds a folder, and changes none."""

import json
from collections import Counter
from pathlib import Path

import msgspec
import pytest
import yaml

from scheduler.cli.options import Source
from scheduler.cli.sources import local_of
from scheduler.kube.dump import Dump
from scheduler.kube.kinds import LISTINGS
from scheduler.model import keys, past_use
from scheduler.model.amounts import CARD
from scheduler.model.autoscaling import KEEPING
from scheduler.model.formats import PlanRecord
from scheduler.queries.explain import explain
from scheduler.queries.models import ExplainQuery
from scheduler.runtime.config import load_settings
from scheduler.runtime.migration import RETIRED
from tests.builders import decode, node, pod
from tests.tools import BERTH, run
from tests.topology.matrices import PAIRS
from tests.world import chosen
from topology.errors import InputError
from topology.smi import parse_matrix

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize(("file", "size", "base"), [("plan-record.json", 4, 0), ("plan-record-with-leader.json", 5, 1)])
def test_a_plan_record(file, size, base):
    member = decode(pod("member", on="a1", notes={keys.PLAN: (STORED / file).read_text()}))
    assert member.record == PlanRecord(v=1, run="5126c441effc", rank=3, size=size, newest=1.8e9, base=base)


def stored(file):
    return (STORED / file).read_text().strip()


def holds_all_of(record, text):
    """Fields may have been added since, and none is lost or changed."""
    return json.loads(text).items() <= json.loads(msgspec.json.encode(record)).items()


def test_a_suspension_record_on_its_job():
    switch = decode(json.loads(stored("suspended-job.json"))).switch
    assert holds_all_of(switch.record, stored("suspension-record.json"))
    assert (switch.record.queue, switch.record.priority, len(switch.record.tolerations)) == ("llm", -1, 2)


def test_an_order_record_on_its_request():
    record = decode(json.loads(stored("provisioning-request.json"))).record
    assert holds_all_of(record, stored("order-record.json"))
    assert (record.gang, record.pool, record.nodes, record.load["nvidia.com/gpu"]) == ("big", "cloud", 3, 8)


def test_a_protection_record():
    marked = decode(node("n1", metadata={"annotations": {keys.PROTECTED: stored("protection-record.json")}}))
    assert (marked.protection.record.scheduler, set(marked.protection.record.keys)) == ("berth", set(KEEPING))


def test_a_usage_record():
    past = past_use.decode(stored("usage-record.json"))
    assert (int(past.at), past.decayed) == (1798773249, {"llm": 276})
    assert past.days == {20819: {("llm", "default", "NVIDIA-H100-80GB-HBM3"): (276, 0, 0, 0)}}


def test_a_device_report():
    notes = {keys.DEVICES: (STORED / "device-report.json").read_text()}
    booted = {"nodeInfo": {"bootID": "0f8e6a52-7c1d-4b39-9a44-2d5c81e3b607"}}
    decoded = decode(node("n1", 4, metadata={"annotations": notes}, status=booted))
    assert (decoded.layout.source, decoded.free_gpus, decoded.warnings) == ("agent", (0, 2, 3), ())
    assert decoded.layout.link_matrix.tolist() == parse_matrix(PAIRS).link_matrix.tolist()


def test_a_snapshot_is_read_whole_with_its_time():
    saved = Dump([STORED / "snapshot.json"])
    assert (sum(kind is not LISTINGS for kind, _ in saved.objects(pytest.fail)), saved.taken) == (28, 1772323200)


def test_a_snapshot_gives_the_answers_that_it_gave():
    facts = local_of(Source([STORED / "snapshot.json"])).facts()
    names = "train", "pair", "claimer", "reader", "spread", "scratch"
    answers = {name: explain(facts, ExplainQuery(namespace="default", name=name)) for name in names}
    assert {name: (answer.state, chosen(answer)) for name, answer in answers.items()} == {
        "train": ("running", ["a1", "a2", "b1", "b2"]),
        "pair": ("gathering", []),
        "claimer": ("waiting", ["e1"]),
        "reader": ("waiting", ["c2"]),
        "spread": ("waiting", ["d1"]),
        "scratch": ("waiting", []),
    }
    # The one answer that was wrong: kube-scheduler does not place a pod before its claim exists.
    assert answers["scratch"].reason == 'persistentvolumeclaim "scratch-tmp" not found'
    capacity = json.loads(run(BERTH, "capacity", "--snapshot", STORED / "snapshot.json", "--json").stdout)
    assert [(entry["total"], entry["free"]) for entry in capacity["devices"]] == [(2, 2), (52, 19)]


def test_a_settings_file():
    settings = load_settings(STORED / "settings.yaml")
    queue, matrix = settings.queues["llm"], settings.topology.matrices[0]
    assert (queue.guaranteed, queue.limit) == ({"gpu": 16}, {"gpu": 32, "cpu": 500, "memory": 1 << 40})
    assert (queue.weight, queue.namespaces) == (2, ["llm"])
    assert (matrix.file, matrix.node_selector) == (STORED / "pairs.txt", {"pool": "a"})
    assert (settings.scheduler_names, settings.preemption, settings.max_earmarks) == (["berth", "volcano"], "report", 3)
    assert (settings.bad_conditions, settings.device_classes) == ({"Ours": False}, {"big": "gpu.nvidia.com"})
    assert (settings.volcano_tiers, settings.topology.levels) == ({1: "spine"}, {"leaf": "example.com/rack"})
    assert (settings.timing.bind_wait, settings.leader.lease) == (45, "default/berth")
    assert settings.security.token_file == Path("/etc/berth/token/token")


def test_a_snapshot_of_every_kind_is_read_whole_and_gives_the_answers_that_it_gave():
    file = STORED / "snapshot-every-kind.json"
    written = Counter(item["kind"] for item in json.loads(file.read_text())["items"] if item["kind"] != LISTINGS.name)
    assert Counter(kind.name for kind, _ in Dump([file]).objects(pytest.fail) if kind is not LISTINGS) == written
    facts = local_of(Source([file])).facts()
    answers = (explain(facts, ExplainQuery(namespace="default", name=name)) for name in ("train", "big", "kept"))
    assert [(one.state, one.cause) for one in answers] == [
        ("waiting", "full"),
        ("waiting", "never-fits"),
        ("running", ""),
    ]
    capacity = json.loads(run(BERTH, "capacity", "--snapshot", file, "--json").stdout)
    assert [(one["total"], one["free"], one["partly_used"]) for one in capacity["devices"]] == [(2, 2, 0), (34, 9, 1)]


def _leaves(value, path=()):
    if not isinstance(value, dict | list):
        yield path, value
        return
    for key, entry in value.items() if isinstance(value, dict) else enumerate(value):
        yield from _leaves(entry, (*path, str(key)))


def test_a_settings_file_with_every_section_keeps_each_value():
    file = STORED / "settings-every-section.yaml"
    written = dict(_leaves(yaml.safe_load(file.read_text())))
    read = dict(_leaves(load_settings(file).model_dump(mode="json", by_alias=True)))
    converted = {".".join(path): read.get(path) for path, value in written.items() if read.get(path) != value}
    assert converted == dict.fromkeys(RETIRED) | {
        "version": 2,
        "autoscaling.pools.cloud.allocatable.cpu": "192",
        "autoscaling.pools.cloud.allocatable.nvidia.com/gpu": "8",
        "autoscaling.pools.cloud.parameters.maxRunDurationSeconds": "3600",
        "queues.default.limit": None,
        "queues.serving.guaranteed": None,
        "queues.llm.guaranteed.H100": 16 * CARD,
        "queues.research.guaranteed.H100": 24 * CARD,
        "queues.research.limit.cpu": 4_000_000,
        "queues.research.limit.memory": 32 << 40,
        "topology.matrices.0.file": str(STORED / "pairs.txt"),
    }
    assert read["queues", "default", "limit", "gpu"] == read["queues", "serving", "guaranteed", "gpu"] == 8


def test_retired_settings_are_dropped_by_name(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("BERTH_EARMARK_PATIENCE", "0.5")
    file = tmp_path / "settings.yaml"
    file.write_text(
        "version: '1'\nmax_earmark_idle: 0.01\nmax_earmarks: 3\ntiming: {earmark_limit: 60, earmark_after: 5}"
    )
    settings = load_settings(file)
    assert (settings.max_earmarks, settings.timing.earmark_after) == (3, 5)
    said = " ".join(str(vars(record)) for record in caplog.records)
    assert [name in said for name in RETIRED] == [True, False, True, False]
    file.write_text("version: 2\nmax_earmark_idle: 0.01")
    with pytest.raises(InputError, match="unknown field 'max_earmark_idle'"):
        load_settings(file)
