"""LeaderWorkerSet. Each replica of each revision is a gang, and its pods carry enough to do without the object."""

from collections.abc import Iterator
from functools import partial

from msgspec.structs import replace

from scheduler.model import keys, wire
from scheduler.model.groups import Segments
from scheduler.model.objects import Sibling, Terms, Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.rules import PodRules, PodTerm
from scheduler.model.selectors import equalities
from scheduler.model.serving import Rollout, pods_in
from scheduler.model.text import whole_number
from scheduler.workloads import slices
from scheduler.workloads.controllers.base import Controller, Source, hashed_key, kept_alone, labelled
from scheduler.workloads.controllers.stateful_set import with_claims
from scheduler.workloads.positions import Late, Lookup, Position, StatedGang, index_of, role_of, workload_of
from scheduler.workloads.services import in_gang_of_label

_LWS = "leaderworkerset.sigs.k8s.io/"
_NAME, _INDEX, _SIZE = _LWS + "name", _LWS + "worker-index", _LWS + "size"
_EXCLUSIVE, _SUBGROUP_EXCLUSIVE = _LWS + "exclusive-topology", _LWS + "subgroup-exclusive-topology"
_GROUP_KEY, _SUBGROUP_KEY = _LWS + "group-key", _LWS + "subgroup-key"
_GROUP_INDEX = _LWS + "group-index"
_OF_REPLICA = (_GROUP_INDEX, _LWS + "template-revision-hash", _GROUP_KEY)
_SUBGROUP_SIZE, _SUBGROUP_POLICY = _LWS + "subgroup-size", _LWS + "subgroup-policy-type"


class SubGroupPolicy(wire.Wire, frozen=True):
    sub_group_size: wire.Int32 | None = None
    sub_group_policy_type: str = "LeaderWorker"


class Template(wire.Wire, frozen=True):
    size: wire.Int32 = 1
    leader_template: wire.Pod | None = None
    worker_template: wire.Pod = wire.Pod()
    sub_group_policy: SubGroupPolicy = SubGroupPolicy()
    volume_claim_templates: tuple[wire.VolumeClaimTemplate, ...] = ()


class Spec(wire.Wire, frozen=True):
    leader_worker_template: Template = Template()
    startup_policy: str = ""
    replicas: wire.Int32 = 1


class LeaderWorkerSet(wire.Object, frozen=True):
    spec: Spec = Spec()


def read_leader_worker_set(source: Source, leader_worker_set: LeaderWorkerSet) -> Workload:
    spec, stated = leader_worker_set.spec, source.workload.annotations
    group, subgroups = spec.leader_worker_template, spec.leader_worker_template.sub_group_policy
    named, added, copied = {_NAME: source.workload.name}, {_SIZE: str(group.size)}, [_EXCLUSIVE]
    if subgroups.sub_group_size is not None:
        added |= {_SUBGROUP_SIZE: str(subgroups.sub_group_size), _SUBGROUP_POLICY: subgroups.sub_group_policy_type}
        copied.append(_SUBGROUP_EXCLUSIVE)
    added |= {key: stated[key] for key in copied if key in stated}

    def pod(template: wire.Pod) -> Pod:
        return source.pod(with_claims(template, group.volume_claim_templates), named, added)

    worker = pod(group.worker_template)
    leader = pod(group.leader_template) if group.leader_template else worker
    late_from = 0 if spec.startup_policy == "LeaderReady" else None
    workload = source.with_roles(
        [WorkloadRole("leader", 1, leader), WorkloadRole("worker", group.size - 1, worker, late_from=late_from)],
        replicas=spec.replicas,
    )
    replicas = max(spec.replicas, 0)
    sibling = Sibling("LeaderWorkerSet", workload.name, workload.name, "", replicas, replicas, workload.pods)
    return replace(workload, sibling_in=(*in_gang_of_label(workload, sibling), *slices.joined_by(worker, sibling)))


def _subgroup_size(pod: Pod) -> int | None:
    text = pod.annotations.get(_SUBGROUP_SIZE)
    return whole_number(_SUBGROUP_SIZE, text) if text else None


def _subgroups(pod: Pod, size: int, subgroup_size: int, level: str) -> tuple[Segments, ...]:
    """A leader that would be one too many joins the first subgroup, unless the policy leaves it out."""
    if pod.annotations.get(_SUBGROUP_POLICY) == "LeaderExcluded":
        return (Segments(subgroup_size, level, range(1, size)),)
    first = subgroup_size + 1
    if size == first and subgroup_size > 1:
        return (Segments(size, level, range(size)),)
    if size > first and size % subgroup_size == 1:
        return Segments(first, level, range(first)), Segments(subgroup_size, level, range(first, size))
    return (Segments(subgroup_size, level, range(size)),)


def _exclusive_subgroups(pod: Pod, size: int) -> tuple[Segments, ...]:
    subgroup_size, level = _subgroup_size(pod), pod.annotations.get(_SUBGROUP_EXCLUSIVE)
    return _subgroups(pod, size, subgroup_size, level) if subgroup_size and level else ()


def _without_subgroup(leader: Pod) -> Pod:
    def others(terms: tuple[PodTerm, ...]) -> tuple[PodTerm, ...]:
        return tuple(term for term in terms if all(need.key != _SUBGROUP_KEY for need in term.selector))

    rules = leader.shape.rules
    rules = PodRules(others(rules.affinity), others(rules.anti_affinity), rules.spread)
    return replace(leader, shape=replace(leader.shape, rules=rules))


def _late_workers(leader: Pod, workers: WorkloadRole | None, size: int) -> Iterator[Late]:
    """As they will be once the webhook has seen them. Without the object, they are taken to be like the leader."""
    template = workers.template if workers else _without_subgroup(leader)
    template = labelled(template, {key: leader.labels[key] for key in _OF_REPLICA if key in leader.labels})
    subgroups = [ranks for run in _exclusive_subgroups(leader, size) for ranks in run.each()]
    if not subgroups:
        yield Late(range(1, size), template)
    for index, ranks in enumerate(subgroups):
        key = leader.labels.get(_SUBGROUP_KEY) if 0 in ranks else None
        level, key = leader.annotations[_SUBGROUP_EXCLUSIVE], key or hashed_key(leader.name, str(index))
        yield Late(
            range(max(ranks.start, 1), ranks.stop), kept_alone(template, level, _SUBGROUP_KEY, key, leader.namespace)
        )


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    """The keys are not the webhook's hashes, which a running LeaderWorkerSet of the same name would have too."""
    rank, notes = role.first_rank + index, role.template.annotations
    key = "-".join(("new", role.template.name, role.template.labels.get(_GROUP_INDEX, "0")))
    pod = labelled(role.template, {_INDEX: str(rank), _GROUP_KEY: key})
    if not rank and (level := notes.get(_EXCLUSIVE)):
        pod = kept_alone(pod, level, _GROUP_KEY, key, pod.namespace)
    for subgroup in filter(
        None, (run.around(rank) for run in _exclusive_subgroups(pod, whole_number(_SIZE, notes[_SIZE])))
    ):
        pod = kept_alone(pod, notes[_SUBGROUP_EXCLUSIVE], _SUBGROUP_KEY, f"{key}-{subgroup.start}", pod.namespace)
    return pod


def _replica(workload: Workload, number: int) -> Workload:
    roles = (replace(role, template=labelled(role.template, {_GROUP_INDEX: str(number)})) for role in workload.roles)
    return replace(workload, roles=tuple(roles))


def _pod_set(workload: Workload | None, size: int, is_leader: bool) -> range:
    leader, workers = role_of(workload, "leader"), role_of(workload, "worker")
    if leader and workers and leader.template is not workers.template:
        return range(1) if is_leader else range(1, size)
    return range(size)


def _locate(pod: Pod, lookup: Lookup) -> Position:
    name, notes, index = pod.labels[_NAME], pod.annotations, index_of(pod, _INDEX)
    workload = workload_of(pod, lookup, "LeaderWorkerSet", name)
    workers = role_of(workload, "worker")
    parts = (pod.labels.get(_GROUP_INDEX, "0"), pod.labels.get(_LWS + "template-revision-hash", ""))
    found = Position(
        name,
        suffix="".join(f"-{part}" for part in parts if part),
        automatic=True,
        workload=workload,
        role="worker" if index else "leader",
        rank=index,
        replica=index_of(pod, _GROUP_INDEX) or 0,
        sibling_role=name,
        service=slices.service_of(pod, lookup),
    )
    if pod.pending:
        siblings = equalities({_NAME: name})
        is_extra = workload is not None and (found.replica or 0) >= workload.replicas
        rollout = Rollout(pods_in(pod.namespace, siblings), 0) if is_extra else slices.rollout_of(pod, lookup)
        found = found._replace(siblings=siblings, rollout=rollout)
    # The pod's own size comes first: in a rolling update the object already has the next revision's.
    if notes.get(_SIZE):
        size = whole_number(_SIZE, notes[_SIZE])
    elif workers:
        size = workers.count + 1
    else:
        return found._replace(missing=f"LeaderWorkerSet {name}")

    def adapt(position: Position, stated: StatedGang) -> Position:
        """The operator writes a minimum of 1 where workers follow the leader, which would start leaders alone."""
        return position.with_minimum(stated.minimum if notes.get(keys.GANG_SIZE) else max(stated.minimum, size))

    terms = Terms(size, required=notes.get(_EXCLUSIVE, ""), segments=_exclusive_subgroups(pod, size))
    # Without the object there is no telling, and holding room for workers that come at once does no harm.
    workers_follow = workers is None or workers.late_from is not None or bool(terms.required)
    return found._replace(
        terms=terms,
        pod_set=_pod_set(workload, size, is_leader=not index),
        late=tuple(_late_workers(pod, workers, size)) if workers_follow and not index else (),
        subgroup_size=_subgroup_size(pod),
        segments_of=partial(_subgroups, pod, size),
        adapt=adapt if workers_follow else None,
    )


LEADER_WORKER_SET = Controller(
    "LeaderWorkerSet",
    "leaderworkerset.x-k8s.io",
    ("v1",),
    LeaderWorkerSet,
    read_leader_worker_set,
    marker=_NAME,
    annotations=(_LWS,),
    locate=_locate,
    replica=_replica,
    make_pod=_make_pod,
    remark="this is for one replica of the LeaderWorkerSet; each is a gang of its own",
)
