"""Where a pod stands among its controller's pods. Controllers work it out, and conventions build on it."""

from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.model.groups import Segments, Subgroup, roles_with
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Key, Named, Terms, Workload, WorkloadRole
from scheduler.model.pod import Owner, Pod
from scheduler.model.selectors import Term
from scheduler.model.serving import Rollout
from scheduler.model.text import whole_number

Lookup = Callable[[Key], Named | None]

LEADING_ROLES = frozenset({"leader", "master", "chief", "launcher", "head"})
_MAX_INDEX = 1_000_000


class Late(NamedTuple):
    """Pods that are created only once the rest of the gang is placed."""

    ranks: range
    template: Pod
    subgroups: tuple[Subgroup, ...] = ()


class Spent(NamedTuple):
    """How many fewer pods one of a gang's Jobs runs than it began with, now that it has little work left."""

    job: str
    pods: int


class StatedGang(NamedTuple):
    """A gang as a convention declares it, which may be more or less than the controller's pods."""

    name: str
    minimum: int


class Service(NamedTuple):
    """One gang of several controllers."""

    name: str
    key: Key
    """Of the index entry that lists them."""
    required: str = ""
    missing: str = ""
    """One that has not been seen."""


class Position(NamedTuple):
    name: str = ""
    """What the gang is called, if nothing else names it."""
    suffix: str = ""
    """Tells apart the gangs of one controller."""
    automatic: bool = False
    """Its pods are a gang without asking."""
    workload: Workload | None = None
    missing: str = ""
    """The controller object that has not been seen."""
    lineage: Owner | None = None
    """Tells a new job from an old one of the same name."""
    terms: Terms = Terms()
    role: str = ""
    rank: int | None = None
    pod_set: range = range(0)
    """The ranks of all pods that are made from the same template."""
    late: tuple[Late, ...] = ()
    last: bool = False
    """It is to start only once the rest of its gang is ready."""
    replica: int | None = None
    """Which of its controller's like gangs it is in."""
    sibling_role: str = ""
    """Its role, were it in a service. Empty for a kind that ends, and so is in none."""
    service: Service | None = None
    """The one that its controller's owner makes of it."""
    siblings: Term = ()
    """Selects the pods of its controller's replicas, where those serve and should be kept apart."""
    rollout: Rollout | None = None
    """Both only for a pod that is pending."""
    outsider: bool = False
    """It serves a gang without being a member, as a RayJob's submitter."""
    in_waves: bool = False
    """The controller counts finished pods, and makes new ones for the work that is left."""
    one_wave: bool = False
    """It is a Job's, all of whose pods run at once."""
    spent: Spent | None = None
    subgroup_size: int | None = None
    """The size of the controller's own subgroups."""
    segments_of: Callable[[int, str], tuple[Segments, ...]] | None = None
    """How the controller's pods divide into segments of a size and level."""
    adapt: "Callable[[Position, StatedGang], Position] | None" = None
    """Where a stated size cannot be taken as it stands, the position in that gang."""

    def with_minimum(self, minimum: int | None) -> "Position":
        return self._replace(terms=replace(self.terms, minimum=minimum, subgroups=()))

    def in_gang(self, stated: StatedGang) -> "Position":
        return self.adapt(self, stated) if self.adapt else self.with_minimum(stated.minimum)


def workload_of(pod: Pod, lookup: Lookup, kind: str, name: str, uid: str = "") -> Workload | None:
    found = lookup((kind, pod.namespace, name))
    return found if isinstance(found, Workload) and (not uid or not found.uid or found.uid == uid) else None


def parse_index(key: str, text: str | None) -> int | None:
    return whole_number(key, text, 0, _MAX_INDEX) if text else None


def index_of(pod: Pod, key: str) -> int | None:
    return parse_index(key, pod.labels.get(key) or pod.annotations.get(key))


def role_of(workload: Workload | None, name: str) -> WorkloadRole | None:
    return next((role for role in workload.roles if role.name == name), None) if workload else None


def in_role(kind: str, name: str, workload: Workload | None, role_name: str, index: int | None) -> Position:
    """The part of a position that is the same for every controller. The index counts from the role's first pod."""
    role = role_of(workload, role_name)
    if workload is None or role is None:
        return Position(name, missing=f"{kind} {name}", role=role_name, rank=index)
    roles = [other for other in workload.roles if other.stage == role.stage]
    minimums = {other.name: other.count if other.minimum is None else other.minimum for other in roles}
    elastic = workload.terms.minimum is None and any(other.minimum is not None for other in roles)
    index = 0 if index is None and role.count == 1 else index
    return Position(
        name,
        suffix=f"-stage-{role.stage}" if role.stage else "",
        workload=workload,
        terms=workload.terms.over(Terms(sum(minimums.values()) or 1, roles_with(minimums.items()) if elastic else ())),
        role=role_name,
        rank=None if index is None else role.first_rank + index,
        pod_set=role.ranks,
        late=tuple(
            Late(other.ranks[other.late_from :], other.template)
            for other in roles
            if other.late_from is not None and other.late_from < other.count <= MAX_GANG_SIZE
        ),
    )
