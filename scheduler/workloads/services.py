"""One gang of several controllers, such as a model's prefill and decode.

Each controller is a role in the gang's tree, and each of its replicas a subgroup of that role. The gang starts with all
that they want, or with its stated size. After that, replicas come and go one at a time, in the gang's own domain.
"""

from collections.abc import Collection, Sequence

from scheduler.model import keys
from scheduler.model.groups import Kind, Segments, Subgroup, role_named, segments_with
from scheduler.model.objects import Key, Sibling, Terms, Workload
from scheduler.model.pod import Pod
from scheduler.model.relations import SIBLINGS
from scheduler.model.text import by_number
from scheduler.workloads.positions import Lookup, Position, Service
from topology.errors import InputError


def in_gang_of_label(workload: Workload, sibling: Sibling) -> tuple[tuple[str, Sibling], ...]:
    """For `sibling_in`."""
    name = next(filter(None, (role.template.labels.get(keys.GANG) for role in workload.roles)), "")
    return ((f"gang {name}", sibling),) if name else ()


def latest_of_each_role(siblings: Collection[Sibling]) -> list[Sibling]:
    by_role = {one.role: one for one in sorted(siblings, key=lambda one: (by_number(one.revision), one))}
    return sorted(by_role.values())


def wanted_pods(key: Key, lookup: Lookup) -> int:
    _, namespace, name = key
    return sum(one.wanted * one.size for one in latest_of_each_role(SIBLINGS.read(lookup, name, namespace)))


def service_of(pod: Pod, place: Position, stated_size: int | None, lookup: Lookup) -> Service | None:
    """A stated size makes one gang of most controllers' pods as it is. Only LeaderWorkerSets then need a service."""
    if not (name := pod.labels.get(keys.GANG)):
        return place.service
    if not place.sibling_role:
        return None
    siblings = SIBLINGS.read(lookup, f"gang {name}", pod.namespace)
    service = Service(name, SIBLINGS.key(f"gang {name}", pod.namespace))
    several = len({one.role for one in siblings} | {place.sibling_role}) > 1
    if stated_size is None:
        return service if several else None
    sizes = [one.size for one in siblings if one.kind == "LeaderWorkerSet" and one.role != place.sibling_role]
    sizes += [] if place.replica is None else [place.terms.minimum or 1]
    return service if any(size < stated_size for size in sizes) else None


def terms_of(service: Service, lookup: Lookup) -> Terms:
    _, namespace, name = service.key
    roles = [one for one in latest_of_each_role(SIBLINGS.read(lookup, name, namespace)) if one.wanted * one.size]
    return Terms(
        subgroups=tuple(_role(one.role, has_replicas=one.kind != "ReplicaSet") for one in roles),
        required=service.required,
        replicated=max(wanted_pods(service.key, lookup), 1),
    )


def _role(name: str, has_replicas: bool) -> Subgroup:
    return Subgroup(role_named(name), least=1) if has_replicas else Subgroup(role_named(name), minimum=1)


def subgroups_in_service(
    place: Position, rank: int | None, layers: Sequence[Segments], own: Sequence[Subgroup]
) -> tuple[Subgroup, ...]:
    """What would hold for a gang of that one replica holds for its subgroup. A Deployment's pods have no rank."""
    role, size = _role(place.sibling_role, has_replicas=rank is not None), place.terms.minimum or 1
    if rank is None:
        return (role,)
    name = f"replica {place.replica or 0} of {place.sibling_role}"
    within = (*segments_with(rank, layers, _base(size, layers)), *own)
    return (
        *(one._replace(name=f"{one.name} of {name}", parent="") for one in within if one.level),
        Subgroup(name, size, 0, place.terms.required, role.name, Kind.REPLICA),
        role,
    )


def _base(size: int, layers: Sequence[Segments]) -> int:
    """A leader that would be one too many is in no segment."""
    widest = max((layer.size for layer in layers if layer.ranks is None), default=1)
    if size % widest > 1:
        raise InputError(f"segment size {widest} does not divide the {size} pods of a replica")
    return size % widest
