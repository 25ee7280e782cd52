"""Operators' objects as a real API server validates and defaults them, and the controllers that it comes with."""

import pytest
import yaml

from tests.builders import LEAF, nodes, template, thing
from tests.e2e.control_plane import collection
from tests.tools import ROOT, eventually
from tests.workloads import operators
from tests.workloads.test_controllers import IN_RANK_ORDER

EXAMPLES = [one for file in (ROOT / "deploy/examples").glob("*.yaml") for one in yaml.safe_load_all(file.read_text())]
FIXTURES = [
    *(controller for controller, _ in IN_RANK_ORDER.values()),
    operators.leader_worker_set(5, subGroupPolicy={"subGroupSize": 2}),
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
