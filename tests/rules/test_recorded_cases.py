"""Clusters and manifests on which the first release went wrong. They are in tests/cases."""

from collections import Counter

import pytest
import yaml

from scheduler.kube.samples import LEAF, demo
from scheduler.queries.manifests import place_manifest
from tests.builders import decode
from tests.claims import nvidia_classes
from tests.tools import CASES
from tests.world import World, chosen, still


@pytest.fixture
def case():
    def read(name):
        documents = yaml.safe_load_all((CASES / f"{name}.yaml").read_text())
        return [item for document in documents for item in document.get("items", [document])]

    return read


def domains(world, nodes, label=LEAF):
    """Numbered in the order of their first use."""
    values = [world.ledger.nodes[node].labels[label] for node in nodes]
    return [list(dict.fromkeys(values)).index(value) for value in values]


@pytest.mark.parametrize(
    ("name", "pod", "minimum"),
    [
        ("dra-extended-resource", "bplain", 1),
        ("jobset-group-per-job", "d-w-0", 2),
        ("kueue-deployment", "web-0", 1),
        ("kueue-two-pod-sets", "k-p-0", 4),
        ("ray-max-replicas", "r-head", 3),
        ("resize-infeasible", "next", 1),
        ("volcano-elastic", "v-worker-0", 2),
    ],
)
def test_it_starts_with_the_operators_own_minimum(case, name, pod, minimum):
    answer = still(case(name)).explain(pod)
    assert (answer.fits, answer.minimum) == (True, minimum)


def test_a_gpu_with_one_half_in_use_is_not_free(case):
    assert still(case("dra-dynamic-mig"), nvidia_classes()).explain("whole").cause == "full"


def test_each_pod_gets_a_channel_of_its_own(case):
    world = World(case("imex-channel"))
    assert list(Counter(world.where("")).values()) == [1] * 4


@pytest.mark.parametrize(
    ("name", "pod", "label", "expected"),
    [
        ("exclusive-by-any-label", "j-w-0-0", "cloud.google.com/gke-nodepool", [0, 0, 1, 1]),
        ("jobset-exclusive-two-jobs", "bexcl-w-0-0", LEAF, [0, 0, 1, 1]),
        ("lws-subgroups", "bserve-0", LEAF, [0, 0, 0, 1, 1]),
    ],
)
def test_exclusive_domains(case, name, pod, label, expected):
    world = still(case(name))
    assert domains(world, chosen(world.explain(pod)), label) == expected


def test_kai_takes_its_segments_from_the_subgroups(case):
    (gang,) = still(case("kai-lws-segments")).facts().snapshot.gangs.values()
    assert {len(group.ranks) for group in gang.demand.request.confined} == {2}


@pytest.mark.parametrize(
    ("name", "segments"),
    [("place-kai-short-last-segment", [4, 2]), ("place-lws-subgroups", [2, 2]), ("place-ray-no-replicas", [1])],
)
def test_manifests(case, name, segments):
    world = still(list(demo()))
    nodes = iter(chosen(place_manifest(world.facts(), list(map(decode, case(name))))))
    assert [set(domains(world, [next(nodes) for _ in range(size)])) for size in segments] == [{0}] * len(segments)
    assert list(nodes) == []
