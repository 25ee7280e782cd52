"""What a controller's file provides, and what it is handed."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import sha1
from typing import Any, NamedTuple

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Named, Workload, WorkloadRole, in_rank_order
from scheduler.model.pod import Pod
from scheduler.model.rules import alone_in_domain
from scheduler.model.settings import Settings
from scheduler.workloads.controllers.suspension import Suspension
from scheduler.workloads.positions import Lookup, Position


class Source(NamedTuple):
    """The object being read: its metadata as a workload without roles, and the decoders for the rest."""

    workload: Workload
    settings: Settings
    decode_pod: Callable[[wire.Pod], Pod]
    parse_time: Callable[[str | None], float | None]

    def pod(
        self, template: wire.Pod, labels: Mapping[str, str] | None = None, annotations: Mapping[str, str] | None = None
    ) -> Pod:
        """A template's pod, with what the controller adds to all that it makes from it."""
        meta = replace(
            template.metadata,
            name=self.workload.name,
            namespace=self.workload.namespace,
            labels={**(template.metadata.labels or {}), **(labels or {})},
            annotations={**(template.metadata.annotations or {}), **(annotations or {})},
        )
        return replace(self.decode_pod(replace(template, metadata=meta)), draft=True)

    def with_roles(self, roles: Iterable[WorkloadRole], **fields: Any) -> Workload:
        """The roles take their ranks in this order."""
        return replace(self.workload, roles=in_rank_order(roles), **fields)

    def for_child(self, meta: wire.Meta) -> "Source":
        """For the object that this one makes from a template."""
        labels, annotations = self.workload.labels, self.workload.annotations
        merged = replace(
            self.workload, labels=labels | (meta.labels or {}), annotations=annotations | (meta.annotations or {})
        )
        return self._replace(workload=merged)

    def deadline(self, start_time: str | None, limit: int | None) -> float | None:
        started = self.parse_time(start_time)
        return started + limit if started and limit else None


@dataclass(frozen=True)
class Controller:
    # The object.
    kind: str
    group: str
    versions: tuple[str, ...]
    struct: type[wire.Object]
    """The fields that Berth reads. A snapshot omits those at their default, so a default must never change."""
    read: Callable[[Source, Any], Named]
    stored_as: str = ""
    """Where another API group has a kind of the same name."""
    namespaced: bool = True
    watched: bool = True
    """Otherwise it is read from manifests alone."""
    suspension: Suspension | None = None
    """Where suspending it stops its pods without counting a failure, and resuming it brings them back."""

    # Its pods in the cluster.
    marker: str = ""
    """The label that its pods carry. Without one, they are known by their owner's kind."""
    annotations: tuple[str, ...] = ()
    """Prefixes of the annotations that it reads. Others are dropped when an object is read."""
    locate: Callable[[Pod, Lookup], Position | None] | None = None
    """None for a pod that turns out not to be its own."""

    # Its pods as they would be, for `berth place -f`.
    creates: Callable[[Workload, Lookup], Workload] | None = None
    """The object that makes the pods, where this one does not."""
    expands: Callable[[Workload, Lookup], Sequence[Named]] | None = None
    """The same, where it makes several."""
    replica: Callable[[Workload, int], Workload] | None = None
    """As it is for the pods of that one replica."""
    make_pod: Callable[[WorkloadRole, int], Pod] = lambda role, _: role.template
    """A role's pod with a given index, as the controller and its webhook leave it."""
    remark: str = ""
    """Goes with every answer about this kind."""


def same_as(kind: str) -> Callable[[Workload, Lookup], Workload]:
    """For `creates`, where `read` has already read the template as that kind."""
    return lambda workload, _: replace(workload, kind=kind)


def labelled(pod: Pod, labels: Mapping[str, str]) -> Pod:
    return replace(pod, labels={**pod.labels, **labels})


def kept_alone(pod: Pod, level: str, label: str, value: str, namespace: str | None) -> Pod:
    """With the label, affinity and anti-affinity by which a webhook gives a group of pods a domain to itself."""
    rules = pod.shape.rules | alone_in_domain(level, label, value, namespace)
    return replace(labelled(pod, {label: value}), shape=replace(pod.shape, rules=rules))


def hashed_key(scope: str, name: str) -> str:
    """The value of that label, as JobSet and LeaderWorkerSet both compute it."""
    return sha1(f"{scope}/{name}".encode(errors="replace"), usedforsecurity=False).hexdigest()
