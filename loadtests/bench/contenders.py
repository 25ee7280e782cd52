"""Each scheduler as its own documentation sets it up for topology, with its limit on API calls lifted."""

import json
from collections.abc import Callable
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

from scheduler.kube.samples import LEAF, SPINE
from scheduler.model.selectors import HOSTNAME
from tests.builders import gang, hypernode, merged, pod, thing, topology
from tests.e2e.install import Release, Replica
from tests.neighbours import operators
from tests.neighbours.programs import Neighbour, standing
from tests.tools import Process, free_port, program

_QPS = 2000
_VOLCANO_PLUGINS = [
    ["priority", "gang", "conformance"],
    ["overcommit", "drf", "predicates", "proportion", "nodeorder", "binpack"],
]


class Running(NamedTuple):
    processes: list[Process]
    members: Callable
    """Takes a gang's name, size and labels, and gives its pods."""
    group: Callable | None = None
    """Takes the same name and size, and gives the object that must be there first."""
    leftovers: str = ""
    """The collection that is to be emptied after each run."""


def _pods(name, size, labels, *, more_labels=lambda name, rank: {}, notes=lambda name, size: {}, **spec):
    return [
        pod(f"{name}-{rank}", labels=labels | more_labels(name, rank), notes=notes(name, size), **spec)
        for rank in range(size)
    ]


def _whole_cluster(api, kind, name, spec):
    return thing(api, kind, name, spec, namespace="", uid=None)


def _without_uid(document):
    return merged(document, {"metadata": {"uid": None}})


@contextmanager
def berth(plane, _, scheduler="berth", **values):
    with Replica(Release(plane, plane.folder, **values)) as replica:
        processes = [one for one in (replica.leading().berth.process, replica.scheduler) if one]
        yield Running(processes, partial(gang, schedulerName=scheduler))
        assert '"level": "error"' not in replica.berth.log


@contextmanager
def stock(plane, _):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": _QPS, "burst": _QPS},
        "leaderElection": {"leaderElect": False},
    }
    (file := plane.folder / "stock.json").write_text(json.dumps(config))
    with Process([program("kube-scheduler"), f"--config={file}", "--secure-port=0"], plane.folder / "stock.log") as one:
        yield Running([one], partial(_pods, schedulerName="default-scheduler"))


def _hypernodes(nodes):
    leaves, spines = {}, {}
    for meta in (node["metadata"] for node in nodes):
        leaves.setdefault(meta["labels"][LEAF], []).append(meta["name"])
        spines.setdefault(meta["labels"][SPINE], set()).add(meta["labels"][LEAF])
    found = [hypernode(leaf, 1, *names) for leaf, names in leaves.items()]
    found += [hypernode(spine, 2, children=sorted(below)) for spine, below in spines.items()]
    return map(_without_uid, [*found, hypernode("core", 3, children=list(spines))])


@contextmanager
def volcano(plane, nodes):
    tiers = [{"plugins": [{"name": name} for name in names]} for names in _VOLCANO_PLUGINS]
    tiers[-1]["plugins"].append({"name": "network-topology-aware", "arguments": {"weight": 10}})
    one, api = Neighbour(plane, "volcano-scheduler"), "scheduling.volcano.sh/v1beta1"
    config = one.file("scheduler.conf", {"actions": "enqueue, allocate, backfill", "tiers": tiers})
    flags = (
        f"--kubeconfig={plane.kubeconfig}",
        "--leader-elect=false",
        f"--scheduler-conf={config}",
        "--cache-dumper=false",
    )

    def group(name, size):
        return thing(
            api, "PodGroup", name, {"minMember": size, "queue": "default", "networkTopology": {"mode": "soft"}}
        )

    members = partial(_pods, notes=lambda name, _: {"scheduling.k8s.io/group-name": name}, schedulerName="volcano")
    with standing(plane, *operators.volcano_queues(), *_hypernodes(nodes)):
        for queue in ("root", "default"):  # Its controller would open them.
            plane.patch(f"/apis/{api}/queues/{queue}/status", {"status": {"state": "Open"}})
        with one.run(*flags):
            yield Running([one], members, group, f"/apis/{api}/namespaces/default/podgroups")


@contextmanager
def kai(plane, _):
    unlimited = {name: {"quota": -1, "limit": -1, "overQuotaWeight": 1} for name in ("cpu", "gpu", "memory")}
    objects = (
        _without_uid(topology("network", SPINE, LEAF, HOSTNAME, api="kai.scheduler/v1alpha1")),
        _whole_cluster("scheduling.run.ai/v2", "Queue", "all", {"resources": unlimited}),
        _whole_cluster("scheduling.run.ai/v2", "Queue", "team", {"resources": unlimited, "parentQueue": "all"}),
    )
    api, limits = "scheduling.run.ai/v2alpha2", (f"--qps={_QPS}", f"--burst={_QPS}")

    def group(name, size):
        near = {"topology": "network", "preferredTopologyLevel": LEAF}
        return thing(api, "PodGroup", name, {"minMember": size, "queue": "team", "topologyConstraint": near})

    members = partial(_pods, notes=lambda name, _: {"pod-group-name": name}, schedulerName="kai-scheduler")
    ports = [f"--{name}-bind-address=127.0.0.1:{free_port()}" for name in ("metrics", "health-probe")]
    listening = f"--listen-address=127.0.0.1:{free_port()}", f"--plugin-server-port={free_port()}"
    with (
        standing(plane, *objects),
        Neighbour(plane, "kai-scheduler").run(*limits, *listening) as scheduler,
        Neighbour(plane, "kai-binder").run(*limits, *ports) as binder,
    ):
        yield Running([scheduler, binder], members, group, f"/apis/{api}/namespaces/default/podgroups")


@contextmanager
def kueue(plane, nodes):
    """Its groups of plain pods, which stock kube-scheduler then binds."""
    prefix = "kueue.x-k8s.io/"

    def more_labels(name, rank):
        return {
            f"{prefix}queue-name": "team",
            f"{prefix}pod-group-name": name,
            f"{prefix}pod-group-pod-index": str(rank),
        }

    def notes(_, size):
        return {f"{prefix}pod-group-total-count": str(size), f"{prefix}podset-preferred-topology": LEAF}

    network = _without_uid(topology("network", SPINE, LEAF, HOSTNAME))
    product = {key: text for key, text in nodes[0]["metadata"]["labels"].items() if key.endswith("gpu.product")}
    queues = operators.kueue_queues(8 * len(nodes), {"nodeLabels": product, "topologyName": "network"})
    options = {"integrations": {"frameworks": ["pod"]}, "clientConnection": {"qps": _QPS, "burst": _QPS}}
    options["controller"] = {"groupKindConcurrency": {"Pod": 5, "Workload.kueue.x-k8s.io": 10}}  # As in its manifests.
    members = partial(_pods, more_labels=more_labels, notes=notes, schedulerName="default-scheduler")
    with stock(plane, nodes) as binding, operators.kueue(plane, **options) as one, standing(plane, network, *queues):
        leftovers = "/apis/kueue.x-k8s.io/v1beta2/namespaces/default/workloads"
        yield Running([one, *binding.processes], members, leftovers=leftovers)


BERTH = "Berth, as the chart comes"
RIVALS = {"Volcano": volcano, "KAI": kai, "Kueue": kueue}
CONTENDERS = {
    BERTH: berth,
    "Berth, direct": partial(berth, scheduler="berth-direct", directOnly=True),
    "stock": stock,
    **RIVALS,
}
