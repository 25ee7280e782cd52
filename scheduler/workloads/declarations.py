"""Combines what a pod, its controller and its group object say into one declaration."""

from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Group, Subgroup, Terms, Workload
from scheduler.model.pod import Owner, Pod
from scheduler.model.settings import Settings
from scheduler.workloads.controllers import Late, Lookup, Position, position
from scheduler.workloads.conventions import READERS, Metadata, Reference, is_convention_key
from topology.errors import InputError


class Declaration(NamedTuple):
    name: str = ""
    """Empty for a pod in no gang."""
    terms: Terms = Terms()
    role: str = ""
    rank: int | None = None
    lineage: Owner | None = None
    whole: bool = False
    """Its controller supplies the whole gang, so no other controller's pods belong with it."""
    missing: str = ""
    """An object that must be seen before the terms are known."""
    late: tuple[Late, ...] = ()
    per_role: bool = False
    deadline: float | None = None
    subgroup: Subgroup | None = None


def declare(pod: Pod, lookup: Lookup, settings: Settings) -> Declaration:
    try:
        return _declare(pod, lookup, settings)
    except InputError as error:
        return Declaration(pod.labels.get(keys.GANG, ""), Terms(error=str(error)), lineage=pod.owner)


def _declare(pod: Pod, lookup: Lookup, settings: Settings) -> Declaration:
    place = position(pod, lookup)
    inherited = _inherited(place.workload, lookup)
    deadline = place.workload.deadline if place.workload else None
    stated = [key for key in (*pod.labels, *pod.annotations, *inherited) if is_convention_key(key)]
    foreign = pod.group or not keys.POD_KEYS.issuperset(stated)
    readers = READERS.values() if foreign else [READERS["berth"]] * bool(stated)
    references = [read(Metadata(pod, inherited, settings)) for read in readers]

    terms, missing = Terms(), ""
    for reference in references:
        terms = terms.over(reference.terms)
        if reference.group:
            group = lookup(reference.group)
            if isinstance(group, Group) and (not reference.part or reference.part in group.parts):
                terms = terms.over(group.parts[reference.part] if reference.part else group.terms)
            elif terms.minimum is None:
                missing = f"{reference.group[0]} {reference.name}"

    name = _name(pod, place, references, terms)
    if not name:
        if pod.annotations.get(keys.GANG_SIZE, "1").strip() != "1" and not place.outsider:
            raise InputError(f"{keys.GANG_SIZE} is set, but the label {keys.GANG} is not")
        lone = Terms(queue=terms.queue, notes=terms.notes, error=terms.error)
        return Declaration(terms=lone, missing=place.missing, deadline=deadline)

    if place.automatic and place.late and place.terms.minimum and not pod.annotations.get(keys.GANG_SIZE):
        # Operators write a minimum of 1 where workers follow the leader, which would start leaders alone.
        terms, missing = replace(terms, minimum=place.terms.minimum), ""
    own_size = place.terms.minimum
    if terms.minimum is None and not missing:
        terms, missing = terms.over(place.terms), place.missing
    else:
        terms = terms.over(replace(place.terms, minimum=None, role_minimums=()))
    _validate(terms)
    ranks = (place.rank, *(reference.rank for reference in references))
    return Declaration(
        name,
        terms,
        role=place.role
        if place.terms.role_minimums and terms.role_minimums == place.terms.role_minimums
        else next((reference.role for reference in references if reference.role), place.role),
        rank=next((rank for rank in ranks if rank is not None), None),
        lineage=place.lineage,
        whole=bool(own_size and terms.minimum and own_size >= terms.minimum > 1),
        missing=missing,
        late=place.late,
        per_role=any(reference.per_role for reference in references),
        deadline=deadline,
        subgroup=next(filter(None, (rule.subgroup_of(pod) for rule in terms.subgroups)), None),
    )


def _inherited(workload: Workload | None, lookup: Lookup) -> dict[str, str]:
    """KAI and Volcano keep settings on the controller, or on its own owner (a TrainJob, a RayJob)."""
    if workload is None:
        return {}
    parent = workload.owner and lookup((workload.owner.kind, workload.namespace, workload.owner.name))
    above = parent.labels | parent.annotations if isinstance(parent, Workload) else {}
    return above | workload.labels | workload.annotations


def _name(pod: Pod, place: Position, references: list[Reference], terms: Terms) -> str:
    if place.outsider:
        return ""
    if references and references[0].name:
        return references[0].name + place.suffix
    replicated = pod.owner is not None and pod.owner.kind == "ReplicaSet"
    # Volcano gives every Deployment a group of minimum 1, and Kubernetes' basic policy has none at all.
    trivial = terms.minimum is not None and terms.minimum <= replicated and not terms.required
    named = next((reference.name for reference in references if reference.name), "")
    if named and not trivial:
        return named
    asked = place.automatic or any(reference.asks for reference in references)
    return place.name + place.suffix if asked and place.name else ""


def _validate(terms: Terms) -> None:
    if (terms.minimum or 0) > MAX_GANG_SIZE:
        raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} members, and this one has {terms.minimum:,}")
    if bool(terms.segment_size) != bool(terms.segment_level):
        raise InputError(f"segments need both a size and a level ({keys.SEGMENT_SIZE}, {keys.SEGMENT_TOPOLOGY})")
    if any(rule.confined and rule.size > (terms.segment_size or 0) for rule in terms.subgroups):
        raise InputError(f"the segment size, {terms.segment_size}, is below a subGroupSize; give only one of them")
