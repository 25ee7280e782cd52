"""What pods and nodes say to HAMi's device plugin, from HAMi 2.9 on, and what Berth says back."""

import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.cards import ALL, Container, Share, Slice, Slices, concurrent
from scheduler.model.resources import NVIDIA_GPU, Resources, resources, total

MEMORY, PERCENT, CORES = "nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"
PARTS = (MEMORY, PERCENT, CORES)
PRIORITY = "nvidia.com/priority"
UNOFFERED = (*PARTS, PRIORITY)
"""No node offers these, so kube-scheduler must be told to ignore them."""

REGISTER, CORDON, LOCK = "hami.io/node-nvidia-register", "hami.io/device-cordon", "hami.io/mutex.lock"
ALLOCATED, TO_ALLOCATE = "hami.io/vgpu-devices-allocated", "hami.io/vgpu-devices-to-allocate"
NODE, PHASE = "hami.io/vgpu-node", "hami.io/bind-phase"
GPU_POLICY = "hami.io/gpu-scheduler-policy"
_WISHES = ("use-gputype", "nouse-gputype", "use-gpuuuid", "nouse-gpuuuid", "numa-bind", "vgpu-mode")
WISH_KEYS = {f"nvidia.com/{wish}": wish for wish in _WISHES}
KEYS = frozenset({REGISTER, CORDON, ALLOCATED, NODE, PHASE, GPU_POLICY, *WISH_KEYS})
"""The annotations that a snapshot keeps."""

OFF, UNCOUNTED = "HAMi is not switched on", "HAMi's cards cannot be counted"
DOWN = "HAMi's device plugin is down"
"""Why a node gets no GPU pods."""

LOCK_LASTS = 300
"""Seconds, after which anyone may break a lock."""

_SLICE = re.compile(r"([^,]{1,128}),[^,]*,(\d{1,10}),(\d{1,10})(?:,.*)?", re.ASCII)
_LONGEST_LABEL = 63
_TRUE = ("1", "t", "true")

Wishes = tuple[tuple[str, str], ...]


def wishes_in(annotations: Mapping[str, str]) -> Wishes:
    if WISH_KEYS.keys().isdisjoint(annotations):
        return ()
    found = {wish: text for key, wish in WISH_KEYS.items() if (text := annotations.get(key, "").strip())}
    if found.pop("numa-bind", "").lower() in _TRUE:
        found["numa-bind"] = "true"
    return tuple(sorted(found.items()))


def container_of(amounts: Mapping[str, int], wishes: Wishes = (), first: bool = False) -> Container:
    """With the defaults of HAMi's webhook, which leaves the pods of other schedulers alone."""
    cards, memory, percent, cores = (amounts.get(name, 0) for name in (NVIDIA_GPU, *PARTS))
    if not (cards or memory or percent or cores):
        return Container(None, first)
    fault = ""
    if not cards:
        named = next(name for name in PARTS if amounts.get(name))
        fault = f"a container asks for {named} without {NVIDIA_GPU}, so it would get no card; add {NVIDIA_GPU}: 1"
    elif percent > ALL and not memory:
        fault = f"{PERCENT} is {percent:,}, and a card has {ALL}"
    if CORES not in amounts and (percent == ALL or not (memory or percent)):
        cores = ALL
    return Container(
        Share(cards or 1, memory, ALL if memory else percent or ALL, min(cores, ALL), wishes), first, fault
    )


def is_plain(containers: Iterable[Container]) -> bool:
    """They ask for whole GPUs, as they could of any device plugin."""
    return all(one.share.is_whole and not one.share.wishes for one in containers if one.share)


@lru_cache(maxsize=8192)
def as_shares(requests: Resources, containers: tuple[Container, ...]) -> Resources:
    """With what the containers ask of each card in place of the sums that the kubelet takes."""
    if is_plain(containers):
        return tuple(entry for entry in requests if entry[0] not in UNOFFERED)
    asked = (((share.name, 1),) for share in concurrent(containers).values())
    return total((resources({name: n for name, n in requests if name not in (NVIDIA_GPU, *UNOFFERED)}), *asked))


def not_honoured(requests: Resources, annotations: Mapping[str, str]) -> tuple[str, ...]:
    """What only HAMi's own scheduler or webhook would act on."""
    notes = [f"{PRIORITY} is not honoured: set CUDA_TASK_PRIORITY in the container"] * (PRIORITY in dict(requests))
    if "mutex" in annotations.get(GPU_POLICY, ""):
        notes.append(f"the GPU policy mutex is not honoured: ask for {CORES}: {ALL} to have a card alone")
    return tuple(notes)


class Assignment(NamedTuple):
    """What a scheduler has written on a pod."""

    node: str
    slices: Slices | None
    """None if the annotation is damaged."""


def read_slices(text: str) -> Slices | None:
    found = [[_SLICE.fullmatch(one) for one in part.split(":") if one] for part in text.removesuffix(";").split(";")]
    if not all(map(all, found)):
        return None
    return tuple(tuple(Slice(one[1], int(one[2]), int(one[3])) for one in part if one) for part in found)


def handshake(node: str, slices: Slices, now: float) -> dict[str, str]:
    """The annotations that a pod is bound with."""
    text = "".join("".join(f"{one.uuid},NVIDIA,{one.memory},{one.cores}:" for one in part) + ";" for part in slices)
    times = dict.fromkeys(("hami.io/vgpu-time", "hami.io/bind-time"), str(int(now)))
    return {ALLOCATED: text, TO_ALLOCATE: text, NODE: node, PHASE: "allocating", **times}


def monitor_labels(node: str) -> dict[str, str]:
    """HAMi's monitor finds its node's pods by this. A name that is too long for a label goes without."""
    return {NODE: node} if len(node) <= _LONGEST_LABEL else {}


class Lock(NamedTuple):
    """It tells the plugin which pod the kubelet is asking about."""

    since: float | None
    pod: str
    """NAMESPACE/NAME. Old releases of HAMi name none."""


def read_lock(text: str) -> Lock:
    when, *named = text.split(",")
    with suppress(ValueError, OverflowError):
        return Lock(datetime.fromisoformat(when).timestamp(), "/".join(named))
    return Lock(None, "")
