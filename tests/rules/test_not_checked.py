"""Berth says of each pod whether it has evaluated every rule that applies to it."""

import json

import pytest
import yaml
from typer.testing import CliRunner

from scheduler.cli.main import app
from scheduler.kube.dump import snapshot_chunks, to_wire
from scheduler.kube.kinds import WATCHED, listings
from tests import claims
from tests.builders import flatten, gang, node, nodes, pod, template, thing
from tests.pod_rules import apart
from tests.world import World, still

NEW = {"gpuAffinity": {"secret": "hunter2"}}
UNKNOWN = "spec.gpuAffinity, a field that Berth does not know"


def test_a_pod_with_known_fields_alone_is_checked_in_full():
    usual = {"dnsPolicy": "ClusterFirst", "volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}], "empty": None}
    assert still(node("a1"), pod("p", **usual)).explain("p").not_checked == []


@pytest.mark.parametrize(
    ("spec", "path"),
    [
        (NEW, "spec.gpuAffinity"),
        ({"containers": [{"name": "c", "resources": {"bandwidth": 1}}]}, "spec.containers.resources.bandwidth"),
        ({"affinity": {"nodeAffinity": {"requiredAlways": {}}}}, "spec.affinity.nodeAffinity.requiredAlways"),
        ({"volumes": [{"name": "v", "cinder": {"volumeID": "v"}}]}, "spec.volumes.cinder"),
    ],
)
def test_an_unknown_field_is_named_at_any_depth(spec, path):
    answer = still(node("a1"), pod("p", **spec)).explain("p")
    assert (answer.fits, answer.not_checked) == (True, [f"{path}, a field that Berth does not know"])


def test_a_namespace_selector_is_checked_once_namespaces_have_come():
    world = still(node("a1"), pod("p", **apart({"app": "db"}, namespaceSelector={"matchLabels": {"team": "a"}})))
    assert "namespaceSelector" in world.explain("p").not_checked[0]
    world.add(thing("v1", "Namespace", "default", {}))
    assert world.explain("p").not_checked == []


def test_a_disk_that_kubernetes_translates_to_csi_is_not_checked():
    disk = {"name": "disk", "awsElasticBlockStore": {"volumeID": "vol-1"}}
    assert "in-tree volumes" in still(node("a1"), pod("p", volumes=[disk])).explain("p").not_checked[0]


def test_a_gang_with_an_unknown_field_starts_and_preempts_as_any_other():
    world = World(nodes("a1 a2"), pod("low", on="a1", priority=-1), gang("g", 2, **NEW))
    world.wait(5)
    world.delete(*world.removed)
    assert world.where("g") == ["a1", "a2"]


@pytest.fixture
def berth(tmp_path):
    """Runs a command on a dump of these objects."""

    def run(documents, *arguments):
        (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": flatten(documents)}))
        return json.loads(CliRunner().invoke(app, [*map(str, arguments), "--snapshot", str(dump)]).stdout)

    return run


@pytest.mark.parametrize(("spec", "line"), [({}, "Every scheduling rule that applies was checked."), (NEW, UNKNOWN)])
def test_explain_prints_whether_every_rule_was_checked(tmp_path, spec, line):
    (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": [node("a1"), pod("p", **spec)]}))
    assert line in " ".join(CliRunner().invoke(app, ["explain", "default/p", "--snapshot", str(dump)]).output.split())


def test_a_snapshot_keeps_the_fields_name_and_not_its_value(berth):
    snapshot = berth([node("a1"), pod("p", **NEW)], "snapshot")
    assert "hunter2" not in str(snapshot)
    assert berth(snapshot["items"], "explain", "default/p", "--json")["not_checked"] == [UNKNOWN]


def test_an_unknown_field_in_a_manifests_template(berth, tmp_path):
    job = thing("batch/v1", "Job", "j", {"template": template(**NEW)})
    (manifest := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    assert UNKNOWN in berth([node("a1")], "place", "-f", manifest, "--json")["not_checked"]


def test_a_manifests_scratch_volume_counts_though_its_claim_is_yet_to_be_made(berth, tmp_path):
    job = thing("batch/v1", "Job", "j", {"template": template(volumes=[claims.scratch("tmp", "fast")])})
    (manifest := tmp_path / "job.yaml").write_text(yaml.safe_dump(job))
    cluster = [node("a1"), node("b1", labels={claims.ZONE: "b"}), claims.storage_class("fast", "disk", zones=["b"])]
    answer = berth([cluster, claims.claim("other")], "place", "-f", manifest, "--json")
    assert answer["assignments"] == [{"rank": 0, "node": "b1"}]


def test_a_compute_domain_in_a_manifest_stands_for_the_template_that_will_be_made(berth, tmp_path):
    channel = {"channel": {"resourceClaimTemplate": {"name": "imex"}}}
    pods = template(1, resourceClaims=[{"name": "channel", "resourceClaimTemplateName": "imex"}])
    job = thing("batch/v1", "Job", "j", {"parallelism": 2, "template": pods})
    domain = thing("resource.nvidia.com/v1beta1", "ComputeDomain", "d", channel)
    (manifest := tmp_path / "job.yaml").write_text(yaml.safe_dump_all([domain, job]))
    cluster = [nodes("a1 a2"), claims.channel_slice("a1"), claims.channel_slice("a2"), claims.nvidia_classes()]
    answer = berth(cluster, "place", "-f", manifest, "--json")
    assert [seat["node"] for seat in answer["assignments"]] == ["a1", "a2"]


WITH_CLAIM = pod("p", volumes=[claims.mount("data")])
UNSEEN = {
    "PersistentVolumeClaim": [],
    "PersistentVolume": [claims.claim("data", volume="v")],
    "StorageClass": [claims.claim("data", "fast")],
    "CSINode": [claims.claim("data", volume="v"), claims.volume("v", driver="disk")],
    "CSIDriver": [claims.claim("data", "fast"), claims.storage_class("fast", "disk"), claims.csi_node("a1", {})],
}


@pytest.mark.parametrize(("kind", "objects"), UNSEEN.items(), ids=UNSEEN)
def test_a_kind_that_a_dump_does_not_hold_breaks_no_rule(berth, kind, objects):
    answer = berth([node("a1"), WITH_CLAIM, objects], "explain", "default/p", "--json")
    (unchecked,) = answer["not_checked"]
    assert (answer["fits"], f"Berth sees no {kind} objects" in unchecked) == (True, True)


def test_a_claim_is_missing_from_a_dump_that_holds_others_and_from_its_snapshot(berth):
    documents = [node("a1"), WITH_CLAIM, claims.claim("other")]
    for dump in (documents, berth(documents, "snapshot")["items"]):
        assert berth(dump, "explain", "default/p", "--json")["reason"] == 'persistentvolumeclaim "data" not found'


def test_a_snapshot_of_a_cluster_without_any_claim_says_that_there_are_none(berth):
    raws = [*(to_wire(document, print) for document in (node("a1"), WITH_CLAIM)), *listings(WATCHED)]
    snapshot = json.loads(b"".join(snapshot_chunks(raws, 0)))
    answer = berth(snapshot["items"], "explain", "default/p", "--json")
    assert (answer["reason"], answer["warnings"]) == ('persistentvolumeclaim "data" not found', [])


def test_a_claim_as_earlier_snapshots_wrote_it_counts_as_bound(berth):
    bare = thing("v1", "PersistentVolumeClaim", "data", {"volumeName": "v"})
    volume = claims.volume("v", reach={claims.HOSTNAME: "a2"})
    del volume["status"]
    answer = berth([nodes("a1 a2"), WITH_CLAIM, bare, volume], "explain", "default/p", "--json")
    assert answer["assignments"] == [{"rank": 0, "node": "a2"}]
