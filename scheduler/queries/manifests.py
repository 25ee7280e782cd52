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
from scheduler.model.objects import ClusterObject, Group, Named, PriorityClass, Workload
from scheduler.model.pod import Owner, Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.relations import entries_for
from scheduler.model.resources import device_taint
from scheduler.model.selectors import Toleration
from scheduler.model.settings import Settings
from scheduler.model.text import listed
from scheduler.placement.compromises import compromises
from scheduler.placement.replicas import place_in_turn
from scheduler.queries.facts import Facts
from scheduler.queries.models import PlacementAnswer
from scheduler.queries.placements import answer, with_preemption
from scheduler.workloads.controllers import CONTROLLERS, Lookup
from scheduler.workloads.declarations import declare
from topology.errors import InputError


def place_manifest(facts: Facts, values: Sequence[ClusterObject]) -> PlacementAnswer:
    snapshot = facts.snapshot
    known = snapshot.objects | {value.key: value for value in values if isinstance(value, Named)}
    given = [value for value in values if isinstance(value, Workload)]
    made = [one for workload in given for one in _made_by(workload, known.get)]
    objects = known | {one.key: one for one in made}
    objects |= entries_for([*(value for value in values if isinstance(value, Group)), *made])
    workloads = [one for one in made if isinstance(one, Workload)]
    in_service = {one.key for one in workloads if _is_in_service(one, objects.get, snapshot.settings)}
    notes = list(dict.fromkeys(CONTROLLERS[one.kind].remark for one in given if one.key not in in_service))
    notes = [*filter(None, notes), *(note for workload in workloads for note in workload.terms.notes)]
    copies = {
        one.key: one.replicas if one.key in in_service and CONTROLLERS[one.kind].replica else 1 for one in workloads
    }
    if sum(workload.pods * max(copies[workload.key], 0) for workload in workloads) > MAX_GANG_SIZE:
        raise InputError(f"a gang may have at most {MAX_GANG_SIZE:,} pods")
    pods = [value for value in values if isinstance(value, Pod)]
    pods += [pod for one in workloads for number in range(copies[one.key]) for pod in _pods(one, number)]
    if not pods:
        kinds = {one.kind for one in CONTROLLERS.values() if one.locate or one.creates or one.expands}
        raise InputError(f"the manifest has no pods; give Pods, or one of {listed(kinds, len(kinds))}")
    classes = {one.name: one for one in objects.values() if isinstance(one, PriorityClass)}
    if unknown := {pod.priority_class for pod in pods if not pod.priority} - {"", *classes}:
        notes.append(f"no PriorityClass {listed(unknown)} was found, so this is for priority 0")
    fresh = [_as_admitted(pod, classes) for pod in pods]
    resolved = [resolve(pod, objects.get, snapshot.settings) for pod in fresh]
    one_by_one = not any(declared.name or declared.terms.error for _, declared in resolved)
    siblings = resolved[0][0].siblings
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
    if one_by_one and verdict.view and (siblings or any(role.shape.preferences for role in demand.request.roles)):
        request = replace(demand.request, hints=demand.request.hints._replace(siblings=siblings))
        verdict = dataclasses.replace(verdict, placement=place_in_turn(verdict.view, request) or verdict.placement)
    else:
        notes += compromises(snapshot.view.fleet, demand.request.seats(verdict.placement.nodes or {}))
    return answer(facts, verdict, demand.request.shapes(), notes)


def _made_by(workload: Workload, lookup: Lookup) -> Sequence[Named]:
    """The objects that make its pods, with any groups that those name."""
    controller = CONTROLLERS[workload.kind]
    if controller.expands:
        return controller.expands(workload, lookup)
    return [replace(controller.creates(workload, lookup) if controller.creates else workload, uid="")]


def _is_in_service(workload: Workload, lookup: Lookup, settings: Settings) -> bool:
    first = next(_pods(workload, 0), None) if workload.sibling_in else None
    return first is not None and bool(declare(first, lookup, settings).service)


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


def _pods(workload: Workload, replica: int) -> Iterator[Pod]:
    controller = CONTROLLERS[workload.kind]
    for role in (controller.replica(workload, replica) if replica and controller.replica else workload).roles:
        for index in range(role.count):
            checkpoint()
            name = "-".join(filter(None, (workload.name, str(replica or ""), role.name, str(index))))
            owner = Owner(workload.kind, workload.name, "")
            yield replace(controller.make_pod(role, index), uid=f"{workload.kind}/{name}", name=name, owner=owner)
