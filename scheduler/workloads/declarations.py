"""Combines what a pod, its controller and its group object say into one declaration."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model import keys
from scheduler.model.groups import Kind, Segments, Subgroup, role_named, with_ancestors
from scheduler.model.limits import MAX_GANG_SIZE, MAX_NAME
from scheduler.model.objects import Group, Key, Terms, Workload
from scheduler.model.pod import Owner, Pod
from scheduler.model.rules import PodTerm
from scheduler.model.serving import Rollout, ShareLimit, pods_in
from scheduler.model.settings import Settings
from scheduler.workloads.controllers import position
from scheduler.workloads.conventions import CONVENTIONS, is_convention_key
from scheduler.workloads.conventions.base import Metadata, Reference
from scheduler.workloads.conventions.berth import BERTH
from scheduler.workloads.positions import Late, Lookup, Position, Service, Spent, StatedGang, role_of
from scheduler.workloads.services import service_of, subgroups_in_service, terms_of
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
    last: bool = False
    replica_number: int | None = None
    """Both as in a Position."""
    deadline: float | None = None
    subgroups: tuple[Subgroup, ...] = ()
    """All that it is in, but for the segments of `terms`."""
    pod_set: range = range(0)
    """The ranks of all pods that are made from the same template."""
    in_waves: bool = False
    """Its controller makes new pods as others succeed, and those start as a gang of their own."""
    spent: Spent | None = None
    workload: Key = ()
    stepped_back_to: float = 0
    service: Key = ()
    """Of the index entry that lists its gang's controllers. Its ranks then count within its own replica."""
    is_extra_replica: bool = False
    """Its controller has made it for a rollout, beyond the replicas that it wants."""
    siblings: PodTerm | None = None
    share_limits: tuple[ShareLimit, ...] = ()
    rollout: Rollout | None = None
    """These three are as in a Pod."""

    @property
    def replica(self) -> Subgroup | None:
        return next((subgroup for subgroup in self.subgroups if subgroup.kind is Kind.REPLICA), None)


def declare(pod: Pod, lookup: Lookup, settings: Settings) -> Declaration:
    try:
        return _declare(pod, position(pod, lookup), lookup, settings)
    except InputError as error:
        return Declaration(pod.labels.get(keys.GANG, ""), Terms(error=str(error)), lineage=pod.owner)


def _declare(pod: Pod, place: Position, lookup: Lookup, settings: Settings) -> Declaration:
    controllers = _with_owner(place.workload, lookup)
    meta = Metadata(pod, place, _inherited(controllers), settings, lookup)
    references = _references(meta)
    return _membership(meta, references)._replace(
        deadline=min((one.deadline for one in controllers if one.deadline), default=None),
        stepped_back_to=references[0].stepped_back_to if references else 0,
        siblings=pods_in(pod.namespace, place.siblings) if place.siblings and pod.restarts else None,
        share_limits=tuple(limit for reference in references for limit in reference.share_limits),
        rollout=place.rollout,
    )


def _membership(meta: Metadata, references: Sequence[Reference]) -> Declaration:
    pod, place, lookup = meta.pod, meta.position, meta.lookup
    stated, missing = _stated_terms(references, lookup)

    name = _name(pod, place, references, stated)
    if len(name) > 2 * MAX_NAME or not name.isprintable():  # A controller's name may have a suffix added.
        raise InputError(f"the gang's name, {name[:40]!r}, is too long or has control characters")
    if not name:
        if pod.annotations.get(keys.GANG_SIZE, "1").strip() != "1" and not place.outsider:
            raise InputError(f"{keys.GANG_SIZE} is set, but the label {keys.GANG} is not")
        unused = (f"{keys.SPARES} is not honoured for a pod in no gang",) if stated.spares else ()
        lone = Terms(
            queue=stated.queue,
            notes=stated.notes + unused,
            error=stated.error,
            held=stated.held,
            time_limit=stated.time_limit,
            after=stated.after,
            never_borrows=stated.never_borrows,
            notice=stated.notice,
            saves_on_stop=stated.saves_on_stop,
        )
        return Declaration(terms=lone, missing=place.missing)

    if not any(reference.name for reference in references[1:]) and (
        service := service_of(pod, place, stated.minimum, lookup)
    ):
        return _in_service(service, meta, references, stated, lookup)

    own_size = place.terms.minimum or 0
    if stated.basic and stated.minimum is None and stated.required and not (place.automatic or references[0].name):
        stated = replace(stated, minimum=0)  # Its pods share a domain, and start one by one.
    if stated.minimum is not None:
        place = place.in_gang(StatedGang(name, stated.minimum))
    elif missing:
        place = place.with_minimum(None)
    else:
        missing = place.missing
    terms = Terms(place.terms.minimum).over(stated).over(place.terms)
    with_others = place.workload is not None and (terms.minimum or 0) > max(own_size, place.workload.pods)
    if with_others and any(layer.ranks for layer in terms.segments):
        terms = replace(terms, segments=_by_size_alone(terms.segments))
    _validate(terms)
    role = _role(place, references, terms)
    ranks = (place.rank, *(reference.rank for reference in references))
    return Declaration(
        name,
        terms,
        role=role,
        rank=next((rank for rank in ranks if rank is not None), None),
        lineage=place.lineage,
        whole=own_size >= (terms.minimum or 0) > 1,
        missing=missing,
        late=tuple(_late(meta._replace(position=place), terms)) if len(references) > 1 else place.late,
        last=place.last,
        replica_number=place.replica,
        subgroups=_subgroups(pod, references, terms, role),
        pod_set=place.pod_set,
        in_waves=place.in_waves,
        spent=place.spent,
        workload=place.workload.key if place.workload else (),
    )


def _in_service(
    service: Service, meta: Metadata, references: Sequence[Reference], stated: Terms, lookup: Lookup
) -> Declaration:
    place, missing = meta.position, meta.position.missing or service.missing
    of_replica = stated.over(place.terms)
    terms = replace(stated, segments=(), subgroups=()).over(terms_of(service, lookup))
    _validate(replace(of_replica, minimum=max(terms.minimum or 0, terms.replicated)))

    def subgroups(rank: int | None, said: Sequence[Reference]) -> tuple[Subgroup, ...]:
        own = [subgroup for reference in said for subgroup in reference.subgroups]
        return subgroups_in_service(place, rank, of_replica.segments, own)

    late = tuple(
        Late(ranks, template, subgroups(ranks.start, _late_references(meta, all_ranks, template)))
        for all_ranks, template, _ in place.late
        for ranks in (map(_one_rank, all_ranks) if of_replica.segments else [all_ranks])
    )
    wanted = place.workload.replicas if place.workload else 0
    return Declaration(
        service.name,
        terms,
        role=place.role,
        rank=place.rank,
        lineage=Owner("service", service.name, ""),
        missing=missing,
        late=late,
        subgroups=subgroups(place.rank, references),
        workload=place.workload.key if place.workload else (),
        service=service.key,
        is_extra_replica=place.replica is not None and place.replica >= wanted,
    )


def _one_rank(rank: int) -> range:
    return range(rank, rank + 1)


def _with_owner(workload: Workload | None, lookup: Lookup) -> tuple[Workload, ...]:
    """The controller's own owner comes first, where it has one, such as a TrainJob or a RayJob."""
    if workload is None:
        return ()
    parent = workload.owner and lookup((workload.owner.kind, workload.namespace, workload.owner.name))
    return (parent, workload) if isinstance(parent, Workload) else (workload,)


def _inherited(controllers: Sequence[Workload]) -> dict[str, str]:
    """KAI and Volcano keep settings on them."""
    return {key: text for one in controllers for key, text in (one.labels | one.annotations).items()}


def _references(meta: Metadata) -> list[Reference]:
    """Berth's comes first. Most pods use no convention, or Berth's alone, and are spared the other readers."""
    pod, workload = meta.pod, meta.position.workload
    templates = [role.template.annotations for role in workload.roles] if workload else []
    sources = (pod.labels, pod.annotations, meta.owner, *templates)
    stated = {key for source in sources for key in source if is_convention_key(key)}
    if pod.group or not stated <= keys.POD_KEYS:
        return [convention.read(meta) for convention in CONVENTIONS]
    return [BERTH.read(meta)] if stated else []


def _stated_terms(references: Sequence[Reference], lookup: Lookup) -> tuple[Terms, str]:
    """With the group object that would give the size, if it has not been seen."""
    terms, missing, settled = Terms(), "", False
    for reference in references:
        terms, missing = terms.over(reference.terms), missing or reference.missing
        if reference.group and not settled:
            settled = reference.replaces_others
            group = lookup(reference.group)
            if isinstance(group, Group) and (not reference.part or reference.part in group.parts):
                terms = terms.over(group.parts[reference.part] if reference.part else group.terms)
            elif terms.minimum is None:
                missing = f"{reference.group[0]} {reference.name}"
    return terms, missing


def _name(pod: Pod, place: Position, references: Sequence[Reference], terms: Terms) -> str:
    if place.outsider:
        return ""
    if references and references[0].name:
        return references[0].name + place.suffix
    # Volcano gives every Deployment a group of minimum 1.
    smallest_gang = 2 if pod.owner and pod.owner.kind == "ReplicaSet" else 1
    trivial = (terms.basic if terms.minimum is None else terms.minimum < smallest_gang) and not terms.required
    named = next((reference.name for reference in references if reference.name), "")
    if named and not trivial:
        return named
    asked = place.automatic or any(reference.asks for reference in references)
    return place.name + place.suffix if asked and place.name else ""


def _role(place: Position, references: Sequence[Reference], terms: Terms) -> str:
    """Under the name that the declared subgroups use."""
    if place.terms.subgroups and terms.subgroups == place.terms.subgroups:
        return place.role
    return next((reference.role for reference in references if reference.role), place.role)


def _by_size_alone(layers: Sequence[Segments]) -> tuple[Segments, ...]:
    """An operator cuts by its own ranks, which do not stand in a gang that has other controllers' pods too."""
    return tuple(layer._replace(ranks=None) for layer in layers if layer.ranks == layers[-1].ranks)


def _subgroups(pod: Pod, references: Sequence[Reference], terms: Terms, role: str) -> tuple[Subgroup, ...]:
    by_rule = next(filter(None, (rule.subgroups_of(pod) for rule in terms.rules)), ())
    by_role = with_ancestors(role_named(role), {subgroup.name: subgroup for subgroup in terms.subgroups})
    return *(one for reference in references for one in reference.subgroups), *by_rule, *by_role


def _late(meta: Metadata, terms: Terms) -> Iterator[Late]:
    """With their subgroups, read from their templates as they will be from the pods."""
    for ranks, template, _ in meta.position.late:
        references = _late_references(meta, ranks, template)
        role = next((reference.role for reference in references if reference.role), "")
        yield Late(ranks, template, _subgroups(template, references, terms, role))


def _late_references(meta: Metadata, ranks: range, template: Pod) -> list[Reference]:
    place = meta.position
    own = role_of(place.workload, place.role)
    roles = place.workload.roles if place.workload else ()
    pod_sets = [role.ranks for role in roles if own and role.stage == own.stage]
    pod_set = next((one for one in (place.pod_set, *pod_sets) if ranks.start in one), ranks)
    return _references(meta._replace(pod=template, position=place._replace(pod_set=pod_set)))


def _validate(terms: Terms) -> None:
    if (terms.minimum or 0) > MAX_GANG_SIZE:
        raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} members, and this one has {terms.minimum:,}")
    if not all(layer.size and layer.level for layer in terms.segments):
        raise InputError(f"segments need both a size and a level ({keys.SEGMENT_SIZE}, {keys.SEGMENT_TOPOLOGY})")
