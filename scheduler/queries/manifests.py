"""Answers for a manifest, by making the pods its controller would and reading them as the scheduler does."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

from msgspec.structs import replace

from scheduler.analysis.verdicts import Verdict, judge
from scheduler.cluster.resolution import resolve
from scheduler.gangs.cache import GangCache
from scheduler.gangs.quorum import demands_of
from scheduler.model import keys
from scheduler.model.cancellation import checkpoint
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import ClusterObject, Named, PriorityClass, Workload
from scheduler.model.pod import Owner, Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.resources import device_taint
from scheduler.model.selectors import Toleration
from scheduler.model.text import listed
from scheduler.placement.compromises import compromises
from scheduler.placement.replicas import place_in_turn
from scheduler.queries.facts import Facts
from scheduler.queries.models import PlacementAnswer
from scheduler.queries.placements import answer, with_preemption
from scheduler.workloads.controllers import CONTROLLERS, Lookup
from topology.errors import InputError


def place_manifest(facts: Facts, values: Sequence[ClusterObject]) -> PlacementAnswer:
    snapshot = facts.snapshot
    known = snapshot.objects | {value.key: value for value in values if isinstance(value, Named)}
    given = [value for value in values if isinstance(value, Workload)]
    notes = list(dict.fromkeys(remark for one in given if (remark := CONTROLLERS[one.kind].remark)))
    workloads = [_maker_of_pods(workload, known.get) for workload in given]
    notes += [note for workload in workloads for note in workload.terms.notes]
    if sum(role.count for workload in workloads for role in workload.roles) > MAX_GANG_SIZE:
        raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} pods")
    pods = [value for value in values if isinstance(value, Pod)] + [pod for one in workloads for pod in _pods(one)]
    if not pods:
        kinds = {one.kind for one in CONTROLLERS.values() if one.locate or one.creates}
        raise InputError(f"the manifest has no pods; give Pods, or one of {listed(kinds, len(kinds))}")
    objects = known | {workload.key: workload for workload in workloads}
    classes = {one.name: one for one in objects.values() if isinstance(one, PriorityClass)}
    if unknown := {pod.priority_class for pod in pods if not pod.priority} - {"", *classes}:
        notes.append(f"no PriorityClass {listed(unknown)} was found, so this is for priority 0")
    fresh = [_as_admitted(pod, classes) for pod in pods]
    resolved = [resolve(pod, objects.get, snapshot.settings) for pod in fresh]
    one_by_one = not any(declared.name or declared.terms.error for _, declared in resolved)
    if one_by_one:
        if len(pods) > 1:
            notes.append(f"these pods are not a gang and would start one by one; add the label {keys.GANG}")
        whole = {keys.GANG_SIZE: str(len(pods))}
        fresh = [
            replace(pod, labels=pod.labels | {keys.GANG: "job"}, annotations=pod.annotations | whole, owner=None)
            for pod in fresh
        ]
        resolved = [resolve(pod, objects.get, snapshot.settings) for pod in fresh]

    cache = GangCache()
    for pod, declared in resolved:
        if declared.terms.error:
            raise InputError(declared.terms.error)
        if declared.name:
            cache.update(pod, declared)
    gang, *others = sorted(
        cache.gangs.values(), key=lambda gang: -sum(pod.size.gpu for pod in gang.roster.members.values())
    )
    if others:
        notes.append(f"this is for {gang.name}, and not for {listed(other.name for other in others)}")
    notes += [note for note in gang.roster.terms.notes if note not in notes]
    demands = demands_of(gang)
    if isinstance(demands, Reason):
        if demands.cause is Cause.INVALID:
            raise InputError(demands.text)
        return answer(facts, Verdict(reason=demands), {}, notes)
    *_, minimal_demand = demands
    for demand in demands:
        verdict = judge(snapshot, demand, remedies="all" if demand is minimal_demand else "none")
        if verdict.reason is None:
            break
    verdict = with_preemption(snapshot, demand, verdict)
    if demand is not demands[0] and not verdict.reason:
        notes.append(f"it would start at its minimum of {demand.request.pods} pods")
    if one_by_one and verdict.view and any(role.shape.preferences for role in demand.request.roles):
        verdict = dataclasses.replace(
            verdict, placement=place_in_turn(verdict.view, demand.request) or verdict.placement
        )
    else:
        notes += compromises(snapshot.view.fleet, demand.request.seats(verdict.placement.nodes or {}))
    return answer(facts, verdict, demand.request.shapes(), notes)


def _maker_of_pods(workload: Workload, lookup: Lookup) -> Workload:
    creates = CONTROLLERS[workload.kind].creates
    return replace(creates(workload, lookup) if creates else workload, uid="")


def _as_admitted(pod: Pod, classes: Mapping[str, PriorityClass]) -> Pod:
    """Unscheduled, with its class's priority, and tolerating its accelerator's taint, as in a query."""
    usual = min((one for one in classes.values() if one.default), key=lambda one: one.value, default=None)
    if stated := classes.get(pod.priority_class) if pod.priority_class or pod.priority else usual:
        pod = replace(pod, priority=stated.value, preempts=stated.preempts)
    shape, constraints = pod.shape, pod.shape.constraints
    if key := device_taint(shape.requests):
        tolerations = (*constraints.tolerations, Toleration(key, "Exists", effect="NoSchedule"))
        shape = replace(shape, constraints=replace(constraints, tolerations=tolerations))
    return replace(pod, shape=shape, node="", phase="Pending", terminating=False, gates=(), record=None, draft=True)


def _pods(workload: Workload) -> Iterator[Pod]:
    make_pod = CONTROLLERS[workload.kind].make_pod
    for role in workload.roles:
        for index in range(role.count):
            checkpoint()
            name = "-".join(filter(None, (workload.name, role.name, str(index))))
            owner = Owner(workload.kind, workload.name, "")
            yield replace(make_pod(role, index), uid=f"{workload.kind}/{name}", name=name, owner=owner)
