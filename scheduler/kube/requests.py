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
    pod: wire.ContainerStatus | None = None
    """The same for the pod as a whole, where it has requests of its own."""


def granted(spec: wire.PodSpec, status: wire.PodStatus) -> Sizes:
    resize = (condition for condition in status.conditions or () if condition.type == "PodResizePending")
    return Sizes(
        (*(status.container_statuses or ()), *(status.init_container_statuses or ())),
        any(condition.reason == "Infeasible" for condition in resize),
        wire.ContainerStatus(allocated_resources=status.allocated_resources, resources=status.resources)
        if spec.resources and status.resources
        else None,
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

    def largest(wanted: Counter[str], status: wire.ContainerStatus) -> Counter[str]:
        """Of the old and the new, unless the new is refused."""
        actual = Counter(parse_amounts(status.resources.requests or {})) if status.resources else Counter[str]()
        actual |= Counter(parse_amounts(status.allocated_resources or {}))
        return actual if sizes.refused and (actual or status.resources) else actual | wanted

    def kept(container: wire.Container) -> Counter[str]:
        return largest(asked(container.resources), statuses.get(container.name, wire.ContainerStatus()))

    sidecars: Counter[str] = Counter()
    starting: Counter[str] = Counter()
    for container in spec.init_containers or ():
        if container.restart_policy == "Always":
            sidecars += kept(container)
        else:
            starting |= sidecars + kept(container)
    total = sum(map(kept, spec.containers or ()), sidecars) | starting
    if spec.resources:
        stated = spec.resources.requests or {}
        own = Counter({name: n for name, n in asked(spec.resources).items() if name in stated or not total[name]})
        for name, amount in (largest(own, sizes.pod) if sizes.pod else own).items():
            if name in (CPU, MEMORY) or name.startswith("hugepages-"):
                total[name] = amount
    return total + Counter(parse_amounts(spec.overhead or {}))
