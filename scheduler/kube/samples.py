"""Made-up clusters, as Kubernetes objects: the demo, and fleets of any size for simulations and load tests."""

import random
import time
from collections.abc import Iterator, Mapping
from typing import Any

from scheduler.model import keys
from scheduler.model.text import timestamp

Document = dict[str, Any]

H100, GB200, L40S = "NVIDIA-H100-80GB-HBM3", "NVIDIA-GB200", "NVIDIA-L40S"
LEAF, SPINE, CORE = (f"fabric.topograph.run/tier-{depth}" for depth in range(3))
CLIQUE = "nvidia.com/gpu.clique"
_EPOCH = "2026-01-01T00:00:00Z"
_LOADED = time.time()
"""So that the demo is the same each time that one process reads it."""
_DEMO_HOURS = {"llm-pretrain": 52, "vision": 3, "speech": 7, "moe": 20, "notebook": 70, "finetune": 0.75, "sweep": 0.1}


def node(name: str, gpus: int = 8, product: str = H100, labels: Mapping[str, str] | None = None) -> Document:
    size = {"cpu": "192", "memory": "2000Gi", "pods": "110"} | ({"nvidia.com/gpu": str(gpus)} if gpus else {})
    gfd = {"nvidia.com/gpu.product": product, "nvidia.com/gpu.count": str(gpus)} if gpus else {}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **gfd, **(labels or {})}},
        "spec": {},
        "status": {"capacity": size, "allocatable": dict(size), "conditions": [{"type": "Ready", "status": "True"}]},
    }


def pod(
    name: str,
    gpus: int = 8,
    *,
    on: str = "",
    namespace: str = "default",
    gang: str = "",
    size: int = 0,
    rank: int | None = None,
    required: str = "",
) -> Document:
    requests = {"cpu": str(12 * gpus or 1), "memory": f"{128 * gpus or 1}Gi"}
    limits = {"nvidia.com/gpu": str(gpus)} if gpus else {}
    notes = {
        keys.GANG_SIZE: str(size or ""),
        keys.RANK: "" if rank is None else str(rank),
        keys.REQUIRED_TOPOLOGY: required,
    }
    container = {"name": "main", "image": "trainer", "resources": {"requests": requests | limits, "limits": limits}}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "namespace": namespace,
            "uid": f"{namespace}.{name}",
            "creationTimestamp": _EPOCH,
            "labels": {keys.GANG: gang} if gang else {},
            "annotations": {key: value for key, value in notes.items() if value},
        },
        "spec": {"schedulerName": "berth", "restartPolicy": "Never", "containers": [container]}
        | ({"nodeName": on} if on else {}),
        "status": {"phase": "Running" if on else "Pending"},
    }


def fleet(nodes: int, filled: float = 0, seed: int = 0) -> Iterator[Document]:
    """8-GPU nodes, 16 to a leaf and 16 leaves to a spine. That share of them, chosen at random, runs a pod."""
    chance = random.Random(seed)
    for index in range(nodes):
        name = f"gpu-{index:05}"
        yield node(name, labels={LEAF: f"leaf-{index // 16}", SPINE: f"spine-{index // 256}"})
        if chance.random() < filled:
            yield pod(f"load-{index}", chance.choice((1, 2, 4, 8, 8, 8)), on=name, namespace="background")


def _movable(document: Document, stateful_set: str) -> Document:
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": stateful_set, "uid": stateful_set}
    document["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    document["metadata"]["annotations"][keys.MOVABLE] = "true"
    return document


def demo() -> Iterator[Document]:
    for leaf_index, leaf in enumerate("abcdef"):
        for index in range(1, 9):
            document = node(f"{leaf}{index}", labels={LEAF: f"leaf-{leaf}", SPINE: f"spine-{leaf_index // 3 + 1}"})
            document["spec"]["unschedulable"] = f"{leaf}{index}" == "c8"
            yield document
    for rack in (1, 2):
        labels = {LEAF: f"leaf-nvl{rack}", SPINE: "spine-3", CLIQUE: f"7b968a6d-c8aa-45e1-9e07-e1e51be99c31.{rack}"}
        yield from (node(f"nvl{rack}-{index}", 4, GB200, labels) for index in range(1, 19))
    yield from (node(f"infer{index}", 4, L40S, {LEAF: "leaf-infer", SPINE: "spine-3"}) for index in range(1, 5))

    running = {
        "llm-pretrain": (8, [f"a{index}" for index in range(1, 9)] + ["b1", "b2"]),
        "vision": (8, ["d1", "e1", "f1"]),
        "speech": (8, ["d2", "d3"]),
        "moe": (4, [f"nvl1-{index}" for index in range(1, 17)]),
    }
    for gang, (gpus, names) in running.items():
        for rank, name in enumerate(names):
            member = pod(f"{gang}-{rank}", gpus, on=name, namespace="research", gang=gang, size=len(names), rank=rank)
            yield _movable(member, gang) if gang == "vision" else member
    lone = [("e2", 1), ("f2", 2), ("f3", 1), ("nvl2-18", 1), ("infer1", 2), ("infer1", 1), ("infer2", 1)]
    for index, (name, gpus) in enumerate(lone):
        notebook = pod(f"notebook-{index}", gpus, on=name, namespace="dev")
        notebook["metadata"]["labels"] |= {"notebook-name": "notebook", keys.USER: f"dev-user-{index % 3 + 1}"}
        yield _movable(notebook, "notebook")
    for rank in range(8):
        yield pod(f"finetune-{rank}", namespace="research", gang="finetune", size=8, rank=rank, required="leaf")
    yield from (pod(f"sweep-{rank}", 2, namespace="dev", gang="sweep", size=4, rank=rank) for rank in range(3))


def demo_now() -> Iterator[Document]:
    """The demo, with its jobs hours old and its notebooks days."""
    for document in demo():
        if document["kind"] == "Pod":
            meta = document["metadata"]
            hours = _DEMO_HOURS[meta["name"].rpartition("-")[0]]
            meta["creationTimestamp"] = timestamp(_LOADED - 3600 * hours)
        yield document
