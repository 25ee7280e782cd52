"""The files in format-1/ are what release 0.1.0 and its chart wrote. A new format adds a folder, and changes none."""

import json
from pathlib import Path

import pytest

from scheduler.cli.options import Source
from scheduler.cli.sources import local_of
from scheduler.kube.dump import Dump
from scheduler.kube.kinds import LISTINGS
from scheduler.model import keys
from scheduler.model.formats import OrderRecord, PlanRecord
from scheduler.queries.explain import explain
from scheduler.queries.models import ExplainQuery
from scheduler.runtime.config import load_settings
from tests.builders import decode, node, pod, thing
from tests.tools import BERTH, run
from tests.topology.matrices import PAIRS
from tests.world import chosen
from topology.smi import parse_matrix

STORED = Path(__file__).with_name("format-1")


@pytest.mark.parametrize(("file", "size", "base"), [("plan-record.json", 4, 0), ("plan-record-with-leader.json", 5, 1)])
def test_a_plan_record(file, size, base):
    member = decode(pod("member", on="a1", notes={keys.PLAN: (STORED / file).read_text()}))
    assert member.record == PlanRecord(v=1, run="5126c441effc", rank=3, size=size, newest=1.8e9, base=base)


def test_an_order_and_a_protection_record():
    order = '{"v":1,"scheduler":"berth","gang":"g","pool":"cloud","nodes":2,"load":{"nvidia.com/gpu":8}}'
    request = decode(thing("autoscaling.x-k8s.io/v1", "ProvisioningRequest", "r", {}, annotations={keys.ORDER: order}))
    assert request.record == OrderRecord(1, "berth", "g", "cloud", 2, {"nvidia.com/gpu": 8})
    notes = {keys.PROTECTED: '{"v":1,"scheduler":"berth","keys":["karpenter.sh/do-not-disrupt"]}'}
    assert decode(node("n1", metadata={"annotations": notes})).protection.record.keys == (
        "karpenter.sh/do-not-disrupt",
    )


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
