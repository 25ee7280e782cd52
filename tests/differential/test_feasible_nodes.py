"""On random clusters, the nodes on which Berth would put a pod are those that kube-scheduler offers to filter.

BERTH_DIFFERENTIAL_SEEDS=FIRST-LAST tries other clusters, with 80 pods each. With -s it prints how the cases fall.
"""

import os
import random
from collections import Counter

import pytest
import yaml

from scheduler.kube.unknown import known_fields
from scheduler.model import wire
from tests.differential.clusters import NAMESPACES, RandomCluster
from tests.differential.judge import Judge
from tests.tools import K8S_VERSION
from tests.world import still

pytestmark = pytest.mark.skipif(K8S_VERSION != "1.34", reason="the objects and feature gates are those of 1.34")
FIRST, LAST = map(int, os.environ.get("BERTH_DIFFERENTIAL_SEEDS", "1-6").split("-"))
PROBES = 80


@pytest.fixture(scope="module")
def judge(tmp_path_factory):
    with Judge(tmp_path_factory.mktemp("judge"), NAMESPACES) as running:
        yield running


def feasible_nodes(objects):
    """By pod, with what Berth says that it has not checked."""
    snapshot = still(objects).facts().snapshot
    return {
        pod.name: (
            {snapshot.view.fleet.node(row).name for row in snapshot.view.slots(pod.labelled_shape).nonzero()[0]},
            pod.shape.not_checked,
        )
        for pod in snapshot.pods.values()
        if pod.pending
    }


def test_berth_and_kube_scheduler_agree(judge):
    cases, differences = Counter(), []
    for seed in range(FIRST, LAST + 1):
        cluster = RandomCluster(seed, PROBES)
        offered, objects = judge.ask(cluster.documents, cluster.probes)
        random.Random(seed).shuffle(objects)
        ours = feasible_nodes(objects)
        for probe in cluster.probes:
            name = probe["metadata"]["name"]
            (nodes, not_checked), theirs = ours[name], offered[name]
            cases["none" if not theirs else "all" if theirs == set(cluster.nodes) else "some"] += 1
            # Exact for one pod, but Berth does not vouch for a gang of them.
            assert all(rule.endswith("has a free volume for every claim") for rule in not_checked), not_checked
            if nodes != theirs:
                found = f"only Berth has {sorted(nodes - theirs)}, only kube-scheduler {sorted(theirs - nodes)}"
                differences.append(f"seed {seed}, {name}: {found}\n{yaml.safe_dump(probe)}")
    total = (LAST + 1 - FIRST) * PROBES
    print(f"{total} cases, {len(differences)} differences, {dict(cases)}")
    assert not differences, "\n".join(differences[:3])
    assert cases["some"] > total / 2, "cases with all nodes or none show little"


def test_berth_knows_the_fields_of_this_versions_pods(judge):
    schemas = judge.api.get("/openapi/v3/api/v1").json()["components"]["schemas"]

    def unknown(schema, struct):
        known = known_fields(struct)
        for name, field in schema["properties"].items():
            if name not in known:
                yield name
            elif known[name]:
                item = field.get("items", field)
                (inner,) = item.get("allOf", [item])
                yield from unknown(schemas[inner["$ref"].rpartition("/")[2]], known[name])

    translated_to_csi = {"azureDisk", "azureFile", "cinder", "portworxVolume", "vsphereVolume"}
    found = set(unknown(schemas["io.k8s.api.core.v1.PodSpec"], wire.PodSpec))
    assert found == translated_to_csi
