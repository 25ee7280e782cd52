"""Nodes and pods under HAMi, and a stand-in for its device plugin. It shares no code with Berth.

The plugin follows HAMi 2.10's `Allocate`: it learns the pod from the node's lock, takes each container's devices off
the list to allocate, writes the phase, and removes the lock.
"""

import json
from collections import Counter

from tests.builders import merged, node, pod

REGISTER, LOCK, PHASE = "hami.io/node-nvidia-register", "hami.io/mutex.lock", "hami.io/bind-phase"
ALLOCATED, TO_ALLOCATE = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
GPU, MEMORY, PERCENT, CORES = (f"nvidia.com/gpu{end}" for end in ("", "mem", "mem-percentage", "cores"))
MIB = 80_000


def register(name, cards, memory=MIB, users=10, sick=(), **fields):
    listed = [
        {"id": f"{name}-{at}", "index": at, "count": users, "devmem": memory, "devcore": 100, "type": "NVIDIA H100"}
        | {"numa": 2 * at // max(cards, 2), "mode": "hami-core", "health": at not in sick}
        | fields
        for at in range(cards)
    ]
    return json.dumps([{key: value for key, value in card.items() if value} for card in listed])


def with_cards(document, notes=None, **options):
    status = document["status"]
    cards = int(status["allocatable"][GPU])
    slots = {GPU: str(cards * options.get("users", 10))}
    notes = {REGISTER: register(document["metadata"]["name"], cards, **options)} | (notes or {})
    return merged(document, {"metadata": {"annotations": notes}, "status": {"allocatable": slots, "capacity": slots}})


def shared_node(name, cards=8, *, memory=MIB, users=10, sick=(), notes=None, **options):
    return with_cards(node(name, cards, **options), notes, memory=memory, users=users, sick=sick)


def part(memory=None, cores=None, percent=None):
    """A container's requests."""
    asked = {MEMORY: memory, CORES: cores, PERCENT: percent, "cpu": "100m", "memory": "1Gi"}
    return {name: str(amount) for name, amount in asked.items() if amount is not None}


def fraction(name, memory=None, cores=None, *, percent=None, cards=1, **options):
    return pod(name, cards, requests=part(memory, cores, percent), **options)


def placed(name, on, cards, memory=MIB, cores=0, **options):
    """As HAMi's own scheduler leaves it."""
    listed = "".join(f"{on}-{card},NVIDIA,{memory},{cores}:" for card in cards) + ";"
    notes = {ALLOCATED: listed, "hami.io/vgpu-node": on, PHASE: "success"} | options.pop("notes", {})
    return fraction(name, memory, cores, cards=len(cards), on=on, notes=notes, **options)


def devices(document, key=ALLOCATED):
    """For each container: (UUID, MiB, cores)."""
    parts = document["metadata"].get("annotations", {}).get(key, "").split(";")[:-1]
    fields = [[entry.split(",") for entry in text.split(":") if entry] for text in parts]
    return [[(uuid, int(memory), int(cores)) for uuid, _, memory, cores in own] for own in fields]


def cards_of(document):
    return sorted({int(uuid.rpartition("-")[2]) for own in devices(document) for uuid, _, _ in own})


def containers(document):
    return [*document["spec"].get("initContainers", ()), *document["spec"]["containers"]]


def gpus_asked(document):
    """What the kubelet asks the plugin for, container by container."""
    return [int(one.get("resources", {}).get("limits", {}).get(GPU, 0)) for one in containers(document)]


def allocate(node_document, asking):
    """Why admission fails for the pod that the kubelet is asking about; empty if it gets the cards named on it."""
    meta, notes = asking["metadata"], asking["metadata"].get("annotations", {})
    lock = node_document["metadata"].get("annotations", {}).get(LOCK, "")
    if lock.split(",")[1:] != [meta["namespace"], meta["name"]]:
        return f"the lock is {lock!r}"
    if (notes.get(PHASE), notes.get("hami.io/vgpu-node")) != ("allocating", node_document["metadata"]["name"]):
        return "the pod is not being allocated here"
    listed = devices(asking, TO_ALLOCATE)
    if [len({uuid for uuid, _, _ in own}) for own in listed] != gpus_asked(asking) or listed != devices(asking):
        return "device number not matched"
    known = {card["id"] for card in json.loads(node_document["metadata"]["annotations"][REGISTER])}
    return "" if {uuid for own in listed for uuid, _, _ in own} <= known else "no such card"


def overcommitted(node_document, pods):
    """The cards that these pods' annotations overfill."""
    used = Counter()
    for document in pods:
        running, starting = Counter(), Counter()
        for at, (container, own) in enumerate(zip(containers(document), devices(document), strict=False)):
            load = Counter()
            for uuid, memory, cores in own:
                load.update({(uuid, "devmem"): memory, (uuid, "devcore"): cores, (uuid, "count"): 1})
            if at < len(document["spec"].get("initContainers", ())) and not container.get("restartPolicy"):
                starting |= load
            else:
                running += load
        used += running | starting
    cards = {card["id"]: card for card in json.loads(node_document["metadata"]["annotations"][REGISTER])}
    return sorted(key for key, amount in used.items() if key[0] in cards and amount > cards[key[0]][key[1]])
