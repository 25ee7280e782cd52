"""Every kind of object that the recorder watches, and how each is read. The chart's recorder.yaml allows them."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import msgspec

from scheduler.kube import dra
from scheduler.kube.common import namespace_of, seconds
from scheduler.kube.kinds import KINDS, NODES, PODS, Kind
from scheduler.kube.nodes import decode_node
from scheduler.model import wire
from scheduler.model.amounts import Cards
from scheduler.model.resources import device_of, total
from scheduler.model.selectors import CORDON, NOT_READY
from scheduler.model.settings import Settings
from scheduler.recorder import verdicts
from scheduler.recorder.controllers import read_controller
from scheduler.recorder.pods import read_pod
from scheduler.recorder.sightings import (
    CLAIMS,
    LOCAL_QUEUES,
    ClaimSighting,
    LocalQueueSighting,
    NodeSighting,
    Seen,
    Verdict,
    key_of,
)
from scheduler.recorder.stamps import Stamps
from scheduler.workloads.controllers import CONTROLLERS

_KUEUE, _KUEUE_VERSIONS = "kueue.x-k8s.io", ("v1beta2", "v1beta1")
_NOT_JOBS = frozenset({"CronJob", "RayCronJob", "RayService", "VolcanoCronJob"})
"""Each of the jobs that these make has a history of its own."""


class Source(NamedTuple):
    kind: Kind
    read: Callable[[Any, Stamps, Settings, float, bool], Seen | None]
    """It is told the time, and whether the object has been deleted."""
    owns_pods: bool = False

    def seen(self, raw: bytes | msgspec.Raw, settings: Settings, now: float, deleted: bool = False) -> Seen | None:
        value, stamps = msgspec.json.decode(raw, type=self.kind.struct), msgspec.json.decode(raw, type=Stamps)
        return self.read(value, stamps, settings, now, deleted)


def _read_node(value: wire.Node, stamps: Stamps, settings: Settings, now: float, deleted: bool) -> Seen:
    node = decode_node(value, settings)
    usable = not node.fault and {CORDON.key, NOT_READY.key}.isdisjoint(taint.key for taint in node.taints)
    cards, domains = Cards.of(node), {label.level: label.value for label in node.site.labels}
    changed = stamps.changed(seconds(value.metadata.creation_timestamp) or now)
    sighting = NodeSighting(node.name, changed, usable, node.whole_devices[1], domains, *cards[:4])
    return Seen(key_of(NODES.resource, node.name), sighting, deleted)


def _read_claim(value: dra.Claim, _: Stamps, settings: Settings, __: float, deleted: bool) -> Seen | None:
    claim = dra.decode_claim("ResourceClaim", value, settings)
    requests = total(((one.accelerator, one.count),) for one in claim.requests if one.accelerator)
    key = key_of(CLAIMS, claim.namespace, claim.name)
    return Seen(key, ClaimSighting(requests), deleted) if device_of(requests) else None


def _read_local_queue(value: verdicts.Queued, _: Stamps, __: Settings, ___: float, deleted: bool) -> Seen:
    key = key_of(LOCAL_QUEUES, namespace_of(value.metadata), value.metadata.name)
    return Seen(key, LocalQueueSighting(value.spec.cluster_queue), deleted)


def _verdicts(kind: Kind, read_verdict: Callable[[verdicts.Queued, Stamps, float], Verdict]) -> Source:
    def read(value: verdicts.Queued, stamps: Stamps, _: Settings, now: float, deleted: bool) -> Seen:
        key = key_of(kind.resource, namespace_of(value.metadata), value.metadata.uid)
        return Seen(key, read_verdict(value, stamps, min(stamps.changed(now), now)), deleted)

    return Source(replace(kind, struct=verdicts.Queued), read)


def _of_kueue(name: str) -> Kind:
    return replace(PODS, name=name, group=_KUEUE, plural=f"{name.lower()}s", versions=_KUEUE_VERSIONS)


def _is_job(kind: Kind) -> bool:
    name = kind.stored_as or kind.name
    return name in CONTROLLERS and name not in _NOT_JOBS and not name.endswith("TrainingRuntime")


POD_SOURCE = Source(PODS, read_pod)
OTHER_SOURCES = (
    Source(NODES, _read_node),
    *(Source(kind, _read_claim) for kind in KINDS if kind.resource == CLAIMS),
    Source(replace(_of_kueue("LocalQueue"), struct=verdicts.Queued), _read_local_queue),
    *(Source(kind, partial(read_controller, kind), owns_pods=True) for kind in KINDS if _is_job(kind)),
    _verdicts(_of_kueue("Workload"), verdicts.read_kueue_workload),
    *(_verdicts(kind, verdicts.read_pod_group) for kind in KINDS if kind.name == "PodGroup"),
)
