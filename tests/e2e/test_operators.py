"""Operators' objects as a real API server validates and defaults them, and the controllers that it comes with."""

import pytest
import yaml

from tests.builders import LEAF, merged, nodes, template, thing
from tests.e2e.control_plane import collection
from tests.e2e.workloads import job
from tests.tools import ROOT, eventually
from tests.workloads import operators
from tests.workloads.test_controllers import AFTER_INIT, IN_RANK_ORDER
from tests.workloads.test_ranks_and_domains import IN_A_LEAF, two_pod_sets

EXAMPLES = [one for file in (ROOT / "deploy/examples").glob("*.yaml") for one in yaml.safe_load_all(file.read_text())]
FIXTURES = [
    *(controller for controller, _ in IN_RANK_ORDER.values()),
    AFTER_INIT,
    operators.leader_worker_set(5, subGroupPolicy={"subGroupSize": 2, "subGroupPolicyType": "LeaderExcluded"}),
    operators.leader_worker_set(3, spec={"startupPolicy": "LeaderReady"}),
    operators.ray_cluster(replicas=1, numOfHosts=2, suspend=True, autoscaling=True),
    *operators.group(operators.VOLCANO, minMember=2, minTaskMember={"w": 6}),
]


def without_owner(pod):
    """The garbage collector deletes a pod whose owner it cannot find."""
    return pod | {"metadata": {key: value for key, value in pod["metadata"].items() if key != "ownerReferences"}}


def test_the_api_server_accepts_every_example_and_fixture(plane):
    def complaint(document):
        plane.define(document)
        reply = plane.api.post(f"{collection(document)}?dryRun=All&fieldValidation=Strict", json=document)
        return "" if reply.is_success else reply.json()["message"]

    assert [text for text in map(complaint, (*EXAMPLES, *FIXTURES)) if text] == []
    assert "spec.parallelism" in complaint(thing("batch/v1", "Job", "j", {"parallelism": -1, "template": template()}))


@pytest.mark.parametrize(("workers", "count"), [({"replicas": 4, "maxReplicas": 2}, 2), ({"maxReplicas": 4}, 0)])
def test_a_ray_cluster_is_sized_as_the_server_stores_it(cluster, workers, count):
    cluster.with_nodes(nodes("a1 a2 a3 a4"))
    cluster.create_custom(operators.ray_cluster(**workers))
    pods = [operators.ray("r-head", "head", 0), *(operators.ray(f"r-{index}", "worker") for index in range(count))]
    cluster.create([without_owner(pod) for pod in pods])
    assert len(set(cluster.bound("r-", count + 1))) == max(count, 1)


def test_each_of_kueues_pod_sets_gets_a_leaf(cluster):
    cluster.with_nodes(nodes("a1 a2 a3 b1 b2"))
    job_set, pods = two_pod_sets(IN_A_LEAF)
    cluster.create_custom(job_set)
    cluster.create([without_owner(pod) for pod in pods])
    assert {operators.leaves(cluster.bound(role, 2)) for role in ("p-", "q-")} == {"aa", "bb"}


def test_a_leader_joins_the_first_of_its_subgroups(cluster):
    cluster.with_nodes(nodes("a1 a2 b1 b2 b3"))
    notes = {operators.KAI + "segment-topology-required-placement": LEAF}
    cluster.create_custom(operators.leader_worker_set(5, notes, subGroupPolicy={"subGroupSize": 2}))
    notes |= {operators.LWS + "subgroup-size": "2"}
    cluster.create([operators.in_leader_worker_set(index, 5, notes) for index in range(5)])
    assert operators.leaves(cluster.bound("j-", 5)) == "bbbaa"


@pytest.mark.parametrize("mode", ["Indexed", "NonIndexed"])
def test_each_wave_of_a_job_starts_whole(cluster, mode):
    def running():
        pods = cluster.pods("waves").items()
        return sorted(name for name, pod in pods if "nodeName" in pod["spec"] and pod["status"]["phase"] != "Succeeded")

    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(merged(job("waves", 2), {"spec": {"completions": 5, "completionMode": mode}}))
    cluster.bound("waves", 2)
    first, second = running()
    cluster.set_phase("Succeeded", first)
    (third,) = eventually(lambda: cluster.pods("waves").keys() - {first, second})
    cluster.says(third, "1 of 2 members present")
    cluster.set_phase("Succeeded", second)
    cluster.bound("waves", 4)
    cluster.set_phase("Succeeded", *running())
    cluster.bound("waves", 5)


def test_a_deployment_with_a_stated_size_rolls(cluster):
    cluster.with_nodes(nodes("a1 a2 a3"))
    labels, notes = {"berth.dev/gang": "web"}, {"berth.dev/gang-size": "2", "berth.dev/required-topology": LEAF}
    pods = template(labels=labels, notes=notes, restartPolicy="Always", terminationGracePeriodSeconds=0)
    deployment = thing("apps/v1", "Deployment", "web", {"replicas": 2, "selector": {"matchLabels": labels}})
    cluster.create(deployment | {"spec": deployment["spec"] | {"template": pods}})
    cluster.bound("web", 2)
    old = set(cluster.pods("web"))
    cluster.set_phase("Running", *old)
    cluster.patch(f"{collection(deployment)}/web", {"spec": {"template": {"metadata": {"labels": {"version": "2"}}}}})

    def rolled():
        bound = {name for name, pod in cluster.pods("web").items() if "nodeName" in pod["spec"]}
        cluster.set_phase("Running", *(bound - old))
        return len(bound - old) == 2 and not bound & old

    eventually(rolled, "both pods are replaced")
