"""Sums a pod's requests as the kubelet and kube-scheduler do."""

from collections import Counter
from typing import NamedTuple

from scheduler.model import hami, wire
from scheduler.model.cards import Container
from scheduler.model.resources import CPU, MEMORY, parse_amounts


class Sizes(NamedTuple):
    """What the kubelet has granted, which differs from the spec during an in-place resize."""

    containers: tuple[wire.ContainerStatus, ...]
    refused: bool
    """The node can never grant what the spec now asks."""


def granted(status: wire.PodStatus) -> Sizes:
    resize = (condition for condition in status.conditions or () if condition.type == "PodResizePending")
    return Sizes(
        (*(status.container_statuses or ()), *(status.init_container_statuses or ())),
        any(condition.reason == "Infeasible" for condition in resize),
    )


def asked(requirements: wire.Requirements) -> Counter[str]:
    """A limit stands for a request that is left out."""
    return Counter(parse_amounts((requirements.limits or {}) | (requirements.requests or {})))


def card_requests(spec: wire.PodSpec, wishes: hami.Wishes) -> tuple[Container, ...]:
    listed = [(one, one.restart_policy != "Always") for one in spec.init_containers or ()]
    listed += [(one, False) for one in spec.containers or ()]
    containers = tuple(hami.container_of(asked(one.resources), wishes, first) for one, first in listed)
    return containers if any(one.share for one in containers) else ()


def pod_requests(spec: wire.PodSpec, sizes: Sizes) -> Counter[str]:
    statuses = {status.name: status for status in sizes.containers}

    def kept(container: wire.Container) -> Counter[str]:
        """The larger of the old and the new, unless the new is refused."""
        status = statuses.get(container.name, wire.ContainerStatus())
        actual = Counter(parse_amounts(status.resources.requests or {})) if status.resources else Counter[str]()
        actual |= Counter(parse_amounts(status.allocated_resources or {}))
        if sizes.refused and (actual or status.resources):
            return actual
        return actual | asked(container.resources)

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            sidecars += kept(container)
        else:
            starting |= sidecars + asked(container.resources)
    total = sum(map(kept, spec.containers or ()), sidecars) | starting
    if spec.resources:
        for name, amount in asked(spec.resources).items():
            stated = name in (spec.resources.requests or {}) or not total[name]
            if stated and (name in (CPU, MEMORY) or name.startswith("hugepages-")):
                total[name] = amount
    return total + Counter(parse_amounts(spec.overhead or {}))
