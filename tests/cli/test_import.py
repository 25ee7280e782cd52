import json

import pytest
import yaml

from scheduler.runtime.config import load_settings
from tests.builders import flatten, thing

KUEUE = "kueue.x-k8s.io/v1beta2"
PREEMPTS = {"preemption": {"reclaimWithinCohort": "Any", "withinClusterQueue": "LowerPriority"}}


@pytest.fixture
def imported(berth, tmp_path):
    """The settings, which load as they are printed, and what did not carry over."""

    def call(*documents):
        (tmp_path / "dump.yaml").write_text(yaml.safe_dump_all(flatten(documents)))
        status, printed = berth("import", "--snapshot=dump.yaml")
        assert status == 0, printed
        (tmp_path / "settings.yaml").write_text(printed.partition("warning: ")[0])
        load_settings(tmp_path / "settings.yaml")
        found = json.loads(berth("import", "--snapshot=dump.yaml", "--json")[1])
        assert found["settings"] == yaml.safe_load((tmp_path / "settings.yaml").read_text())
        return found["settings"], "\n".join(found["not_carried_over"])

    return call


def flavor(name, product=""):
    return thing(KUEUE, "ResourceFlavor", name, {"nodeLabels": {"nvidia.com/gpu.product": product}} if product else {})


def cluster_queue(name, quotas, **spec):
    flavors = [{"name": one, "resources": [{"name": "nvidia.com/gpu", **quota}]} for one, quota in quotas.items()]
    spec = {"namespaceSelector": {}, "resourceGroups": [{"flavors": flavors}]} | spec
    return [
        thing(KUEUE, "ClusterQueue", name, spec),
        thing(KUEUE, "LocalQueue", "main", {"clusterQueue": name}, namespace=name),
    ]


def test_kueues_cohort_with_two_models(imported):
    llm = {"big": {"nominalQuota": 16, "borrowingLimit": "8", "lendingLimit": 4}}
    settings, left = imported(
        flavor("big", "NVIDIA-H100"),
        flavor("small", "NVIDIA-L4"),
        thing(
            KUEUE,
            "Cohort",
            "org",
            {
                "resourceGroups": [
                    {"flavors": [{"name": "big", "resources": [{"name": "nvidia.com/gpu", "nominalQuota": 8}]}]}
                ]
            },
        ),
        cluster_queue("llm", llm, cohortName="org", fairSharing={"weight": "1500m"}, **PREEMPTS),
        cluster_queue(
            "dev",
            {"big": {"nominalQuota": 0}, "small": {"nominalQuota": 4}},
            cohort="org",
            queueingStrategy="StrictFIFO",
            admissionChecks=["x"],
        ),
    )
    both = {"NVIDIA-H100": 24, "NVIDIA-L4": 4}
    assert settings["queues"] == {
        "org": {"guaranteed": both, "limit": both},
        "llm": {
            "parent": "org",
            "guaranteed": {"NVIDIA-H100": 16},
            "limit": {"NVIDIA-H100": 24, "NVIDIA-L4": 0},
            "lend": {"NVIDIA-H100": 4},
            "weight": 1.5,
            "namespaces": ["llm"],
        },
        "dev": {"parent": "org", "guaranteed": {"NVIDIA-H100": 0, "NVIDIA-L4": 4}, "namespaces": ["dev"]},
    }
    assert [line[:20] for line in left.splitlines()] == [
        "dev: admissionChecks",
        "dev: Berth reclaims ",
        "dev: within a queue ",
        "dev: StrictFIFO: lat",
    ]


def test_kueues_queue_in_no_cohort_is_limited_to_its_quota_and_preempts_nobody(imported):
    settings, left = imported(flavor("any"), cluster_queue("team", {"any": {"nominalQuota": 8}}))
    queue = {"guaranteed": {"gpu": 8}, "limit": {"gpu": 8}, "namespaces": ["team"]}
    assert (settings, left) == ({"version": 2, "preemption": "off", "queues": {"team": queue}}, "")


def test_a_namespace_that_kueue_would_not_admit_is_not_let_in(imported):
    selector = {"matchLabels": {"team": "yes"}}
    settings, left = imported(
        flavor("any"),
        cluster_queue("team", {"any": {"nominalQuota": 8}}, namespaceSelector=selector),
        thing(KUEUE, "LocalQueue", "main", {"clusterQueue": "team"}, namespace="other"),
        thing("v1", "Namespace", "team", {}, labels={"team": "yes"}),
        thing("v1", "Namespace", "other", {}),
    )
    assert (settings["queues"]["team"]["namespaces"], left[:24]) == (["team"], "other/main: a LocalQueue")


def volcano(name, **spec):
    return thing("scheduling.volcano.sh/v1beta1", "Queue", name, spec)


def test_volcanos_tree(imported):
    gpus = lambda count: {"nvidia.com/gpu": count}  # noqa: E731
    settings, left = imported(
        volcano("root"),
        volcano("org", parent="root", deserved=gpus(16), capability=gpus(32) | {"memory": "2Ti", "rdma/hca": 4}),
        volcano("llm", parent="org", weight=3, deserved=gpus(24), guarantee={"resource": gpus(8)}, priority=5),
        volcano("dev", parent="org", deserved=gpus(8), reclaimable=False),
    )
    assert settings["queues"] == {
        "org": {"guaranteed": {"gpu": 16}, "limit": {"gpu": 32, "memory": "2Ti"}},
        "llm": {"parent": "org", "guaranteed": {"gpu": 12}, "lend": {"gpu": 4}, "weight": 3, "namespaces": ["*"]},
        "dev": {"parent": "org", "guaranteed": {"gpu": 4}, "namespaces": ["*"]},
    }
    for said in (
        "org: queues do not count rdma/hca",
        "llm: priority",
        "dev: reclaimable",
        "org: guarantees that add up",
    ):
        assert said in left


def kai(name, quota, limit, weight, **spec):
    endless = {"quota": -1, "limit": -1, "overQuotaWeight": 1}
    resources = {"gpu": {"quota": quota, "limit": limit, "overQuotaWeight": weight}, "cpu": endless, "memory": endless}
    return thing("scheduling.run.ai/v2", "Queue", name, {"resources": resources | spec.pop("more", {})} | spec)


def test_kais_units_and_its_marks_for_no_bound(imported):
    more = {"cpu": {"quota": 1500, "limit": -1}, "memory": {"quota": 0, "limit": 4000}}
    settings, left = imported(
        kai("org", -1, -1, 1),
        kai("llm", 8.5, 16, 2, parentQueue="org", preemptMinRuntime="10m", reclaimMinRuntime="1h", more=more),
        kai("dev", 4, -1, 0, parentQueue="org"),
    )
    assert settings["queues"] == {
        "org": {},
        "llm": {
            "parent": "org",
            "guaranteed": {"cpu": "1500m", "gpu": 8},
            "limit": {"gpu": 16, "memory": "4G"},
            "weight": 2,
            "min_runtime": 3600,
            "namespaces": ["*"],
        },
        "dev": {"parent": "org", "guaranteed": {"gpu": 4}, "limit": {"gpu": 4}, "namespaces": ["*"]},
    }
    assert "llm: part of a GPU was rounded down" in left


@pytest.mark.parametrize(
    ("documents", "said"),
    [
        ([thing("v1", "Node", "a1", {})], "found no queues"),
        ([volcano("a"), kai("b", 1, 1, 1)], "choose with --from"),
        ([volcano("a", weight="heavy")], "Queue a cannot be read"),
        ([volcano("a", deserved={"cpu": "lots"})], "is not a quantity"),
        ([volcano("a", parent="b"), volcano("b", parent="a")], "queues form a cycle"),
    ],
)
def test_what_cannot_be_imported_is_named(berth, tmp_path, documents, said):
    (tmp_path / "dump.json").write_text(json.dumps(documents))
    status, printed = berth("import", "--snapshot=dump.json")
    assert (status, said in printed) == (2, True), printed
