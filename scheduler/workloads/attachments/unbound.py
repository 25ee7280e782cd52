"""Claims that wait for their first consumer: the nodes on which a volume can be found for them, or made."""

from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

from scheduler.model.pod import VolumeRequest
from scheduler.model.rules import NodeMask
from scheduler.model.selectors import HOSTNAME, AnyOf, Requirement, Term
from scheduler.model.text import listed
from scheduler.model.volumes import (
    CAPACITIES,
    FREE_VOLUMES,
    WAITING_CLAIMS,
    StorageCapacity,
    StorageClass,
    StorageDriver,
    Volume,
    VolumeClaim,
    local_volume_resource,
)
from scheduler.workloads.attachments.needs import Needs, cited

_MANY_NODES = frozenset({"ReadWriteMany", "ReadOnlyMany"})
_ANYWHERE: AnyOf = ((),)


class Unbound(NamedTuple):
    claim: VolumeClaim
    shared: bool
    reserved: Volume | None
    """A volume that names this claim, which then takes no other."""


def add_unbound(storage_class: StorageClass, claims: Sequence[Unbound], needs: Needs) -> None:
    """The claims are all of one pod and one class. A free volume is preferred to a new one."""
    name, local = storage_class.name, list[Unbound]()
    for unbound in claims:
        claim, shared, reserved = unbound
        if shared and not claim.request.modes & _MANY_NODES:
            needs.share_node(*claim.key)
        limits = _limits(storage_class, claim.request, needs)
        if storage_class.driver and not limits:
            continue
        if not storage_class.driver and not needs.knows("PersistentVolume", f"the volumes of StorageClass {name}"):
            continue
        found = _found(frozenset({reserved}) if reserved else FREE_VOLUMES.read(needs.lookup, name), claim.request)
        if not found.nodes:
            provision(storage_class, claim, needs)
        elif found.local and not storage_class.driver and not reserved:
            local.append(unbound)
        else:
            made = _intersection(mask.nodes for mask in limits) if storage_class.driver else ()
            needs.confine((*found.nodes, *made), f"without a volume of StorageClass {name}")
            if not reserved and not _are_plenty(found, claim, needs):
                needs.unchecked.add(f"whether StorageClass {name} has a free volume for every claim")
    if local:
        _add_local(name, local, needs)


def provision(storage_class: StorageClass, claim: VolumeClaim, needs: Needs) -> None:
    reason = f"StorageClass {storage_class.name} has no volume for {cited(claim.kind, claim.name)}"
    if not storage_class.driver:
        needs.block(f"{reason}, and makes none")
    for mask in _limits(storage_class, claim.request, needs):
        needs.confine(mask.nodes, mask.text if mask.nodes else f"{reason}, and nowhere to make one")


def _limits(storage_class: StorageClass, request: VolumeRequest, needs: Needs) -> list[NodeMask]:
    """On where the class's driver can make a volume."""
    masks, name = list[NodeMask](), storage_class.name
    if not storage_class.driver:
        return masks
    if storage_class.topologies is not None:
        masks.append(NodeMask(storage_class.topologies, f"outside the allowedTopologies of StorageClass {name}"))
    driver = needs.lookup(("CSIDriver", "", storage_class.driver))
    if not isinstance(driver, StorageDriver):
        needs.knows("CSIDriver", "storage capacity")
    elif driver.reports_capacity and needs.knows("CSIStorageCapacity", "storage capacity"):
        nodes = _with_capacity(CAPACITIES.read(needs.lookup, name), request.size)
        masks.append(NodeMask(nodes, f"without the capacity for a volume of StorageClass {name}"))
    return masks


@lru_cache(maxsize=16)
def _with_capacity(capacities: frozenset[StorageCapacity], size: int) -> AnyOf:
    return _union(one.reach for one in capacities if one.reach is not None and one.largest_volume >= size)


class _Found(NamedTuple):
    nodes: AnyOf
    local: bool
    """Each of the volumes is on one node."""
    fewest: int
    """Any of those nodes can reach this many of them."""


def _are_plenty(found: _Found, claim: VolumeClaim, needs: Needs) -> bool:
    """Volumes that many nodes can reach are not counted per node. That is safe while all who wait could have one."""
    waiting = WAITING_CLAIMS.read(needs.lookup, claim.request.storage_class)
    return claim.key in waiting and len(waiting) <= found.fewest


@lru_cache(maxsize=16)
def _found(volumes: frozenset[Volume], request: VolumeRequest) -> _Found:
    fitting = [volume for volume in volumes if volume.satisfies(request)]
    terms = (term for volume in fitting for term in (_ANYWHERE if volume.reach is None else volume.reach))
    fewest = min(Counter(volume.reach for volume in fitting).values(), default=0)
    return _Found(_union(terms), all(volume.host for volume in fitting), fewest)


def _add_local(storage_class: str, claims: Sequence[Unbound], needs: Needs) -> None:
    """Each node counts its free volumes of the class. A mask is needed only where not all of those will do."""
    shared = [unbound.claim for unbound in claims if unbound.shared]
    for claim in shared:
        needs.share_node(*claim.key)
    needs.asked[local_volume_resource(storage_class)] += len(claims) - len(shared)
    requests = sorted((unbound.claim.request for unbound in claims), key=lambda request: request.size)
    hosts = _hosts(FREE_VOLUMES.read(needs.lookup, storage_class), tuple(requests))
    if hosts.unlike:
        needs.unchecked.add(f"whether StorageClass {storage_class} has a free volume for every claim")
    if not hosts.enough:
        names = listed(unbound.claim.name for unbound in claims)
        needs.block(f"no node has free volumes of StorageClass {storage_class} for all of the claims {names}")
    elif shared or hosts.unlike or hosts.unfit:
        nodes = ((Requirement(HOSTNAME, "In", hosts.enough),),)
        needs.confine(nodes, f"without a free volume of StorageClass {storage_class} that fits")


class _Hosts(NamedTuple):
    enough: tuple[str, ...]
    """Those that can serve all the requests."""
    unlike: bool
    """One of those also has a volume that would not serve one of them."""
    unfit: bool
    """Some other host has free volumes."""


@lru_cache(maxsize=16)
def _hosts(free: frozenset[Volume], requests: tuple[VolumeRequest, ...]) -> _Hosts:
    by_host: dict[str, list[Volume]] = {}
    for volume in free:
        if volume.host:
            by_host.setdefault(volume.host, []).append(volume)
    enough = sorted(host for host, volumes in by_host.items() if _serves(volumes, requests))
    unlike = not all(volume.satisfies(request) for host in enough for volume in by_host[host] for request in requests)
    return _Hosts(tuple(enough), unlike, len(enough) < len(by_host))


def _serves(volumes: Sequence[Volume], requests: Sequence[VolumeRequest]) -> bool:
    """As kube-scheduler matches them: the smallest request first, each to the smallest volume that will do."""
    left = sorted(volumes, key=lambda volume: (volume.offer.size, volume.name))
    for request in requests:
        chosen = next((index for index, volume in enumerate(left) if volume.satisfies(request)), None)
        if chosen is None:
            return False
        del left[chosen]
    return True


def _union(terms: Iterable[Term]) -> AnyOf:
    """Terms that only name values of one label become one, as there can be a term for every node."""
    values: dict[str, set[str]] = {}
    others: set[Term] = set()
    for term in terms:
        if len(term) == 1 and term[0].operator == "In":
            values.setdefault(term[0].key, set()).update(term[0].values)
        else:
            others.add(term)
    merged = ((Requirement(key, "In", tuple(sorted(values[key]))),) for key in sorted(values))
    return (*merged, *sorted(others, key=repr))


def _intersection(choices: Iterable[AnyOf]) -> AnyOf:
    both = _ANYWHERE
    for nodes in choices:
        both = tuple((*first, *second) for first in both for second in nodes)
    return both
