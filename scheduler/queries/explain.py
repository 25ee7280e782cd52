"""Why a pod or gang is pending, and how well a running one sits."""

import math
from collections import Counter
from dataclasses import replace

from scheduler.analysis.forecast import UNFORESEEN, forecast
from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import Verdict, judge, judge_gang, sentence
from scheduler.cluster.resolution import resolve
from scheduler.gangs.demand import Demand
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.history import HistoryAway, Reading
from scheduler.model.objects import Workload
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import Placement
from scheduler.model.suspension import KUEUE_QUEUE
from scheduler.model.text import as_text, counted, timestamp
from scheduler.placement.compromises import compromises, seats_of_running
from scheduler.placement.exact import span_order
from scheduler.placement.planner import plan
from scheduler.queries.facts import Facts
from scheduler.queries.history import recorded_job
from scheduler.queries.idle import UseNow
from scheduler.queries.manifests import place_manifest
from scheduler.queries.models import ExplainQuery, Explanation
from scheduler.queries.past_jobs import RecordedJob
from scheduler.queries.placements import answer
from scheduler.workloads.controllers import CONTROLLERS
from scheduler.workloads.jobs import owners_of, pods_called
from topology.errors import InputError, NotFound

_PAST_JOBS = 3


def explain(facts: Facts, query: ExplainQuery) -> Explanation:
    try:
        subject = subject_of(facts.snapshot, query)
    except NotFound:
        if past := _past_of(facts, query.namespace, query.name)[0]:
            return _explain_gone(facts, past)
        raise
    if isinstance(subject, GangSummary):
        found = _explain_gang(facts, subject)
    else:
        found = _explain_pod(facts, subject) if isinstance(subject, Pod) else _explain_without_pods(facts, subject)
    found.past, unread = _past_of(facts, query.namespace, query.name, *_job_names(facts.snapshot, subject))
    found.not_checked = [*found.not_checked, *unread]
    pods = list(subject.roster.live.values()) if isinstance(subject, GangSummary) else [subject]
    if tasks := _tasks(facts.snapshot, query):
        found, pods = _for_all_tasks(facts, query, found, tasks), [pod for pod in tasks if pod.live]
    return found.model_copy(update=UseNow(facts.snapshot).of_job(pod for pod in pods if isinstance(pod, Pod)))


def _tasks(snapshot: Snapshot, query: ExplainQuery) -> list[Pod]:
    """The pods under the controller that was asked about, where there are several and they make no gang."""
    pods = pods_called(snapshot.pods.values(), snapshot.objects.get, query.namespace, query.name)
    gangs = filter(None, (snapshot.gang_of.get(pod.uid) for pod in pods))
    return pods if len(pods) > 1 and all(gang.solo for gang in gangs) else []


def _for_all_tasks(facts: Facts, query: ExplainQuery, first: Explanation, tasks: list[Pod]) -> Explanation:
    """`first` explains the one that is next in line, if any waits."""
    by_state = Counter("failed" if pod.phase == "Failed" else state_of(pod).value for pod in tasks)
    counts = ", ".join(f"{count:,} {state}" for state, count in sorted(by_state.items()))
    reason, running = f"its {counted(len(tasks), 'pod')}: {counts}", [pod for pod in tasks if pod.live]
    if any(pod.pending for pod in tasks):
        reason += f"; the next is {first.name}: {first.reason}"
    elif running:
        placement = Placement(dict(enumerate(pod.node for pod in running)), exact=False)
        verdict = Verdict(placement, view=facts.snapshot.view.without(running))
        shapes = dict(enumerate(pod.shape for pod in running))
        first = first.model_copy(update=dict(answer(facts, verdict, shapes, admitted=True), best_spans={}))
    members = sum(not pod.finished for pod in tasks) or len(tasks)
    return first.model_copy(update={"name": f"{query.namespace}/{query.name}", "members": members, "reason": reason})


def _job_names(snapshot: Snapshot, subject: GangSummary | Pod | Workload) -> list[str]:
    """Those under which it may be recorded."""
    if isinstance(subject, Workload):
        return [subject.owner.name] if subject.owner else []
    pod = subject if isinstance(subject, Pod) else subject.representative_pod
    return [subject.name, *(owner.name for owner in owners_of(pod, snapshot.objects.get))]


def _past_of(facts: Facts, namespace: str, *names: str) -> tuple[list[RecordedJob], list[str]]:
    """With what could not be read."""
    if facts.past is None:
        return [], []
    reading = Reading("jobs", namespaces=[as_text(namespace)], names=sorted(map(as_text, names)), limit=_PAST_JOBS)
    try:
        found = facts.archive.read(reading)
    except HistoryAway as error:
        return [], [f"its past, as {error}"]
    return [recorded_job(job, found.heard, facts.archive.prices) for job in found.jobs], []


def _explain_gone(facts: Facts, past: list[RecordedJob]) -> Explanation:
    job = past[0]
    ending = f"; it ended at {job.ended} ({job.outcome})" if job.ended else ""
    return Explanation(
        **dict(answer(facts, Verdict(), {}), reason=f"{job.kind} {job.name} is no longer in the cluster{ending}"),
        name=f"{job.namespace}/{job.name}",
        state=PublicState.FINISHED,
        members=0,
        minimum=job.pods,
        place_in_line=None,
        best_spans={},
        past=past,
    )


def subject_of(snapshot: Snapshot, query: ExplainQuery) -> GangSummary | Pod | Workload:
    """The name is a gang's, or else a pod's, or else that of the controller above some."""
    name = f"{query.namespace}/{query.name}"
    if runs := [gang for gang in snapshot.jobs.values() if gang.full_name == name and gang.id in snapshot.gangs]:
        return max(runs, key=lambda gang: len(gang.pending))
    if pods := pods_called(snapshot.pods.values(), snapshot.objects.get, query.namespace, query.name):
        pod = max(pods, key=lambda pod: (pod.pending, pod.live, -_position_of(snapshot, pod), pod.created))
        return snapshot.gang_of.get(pod.uid) or pod
    for kind in CONTROLLERS:
        if isinstance(workload := snapshot.objects.get((kind, query.namespace, query.name)), Workload):
            return workload
    raise NotFound(f"there is no pod or gang {name}, and no job of that name")


def _position_of(snapshot: Snapshot, pod: Pod) -> float:
    """A lone pod that is left to another scheduler stands by its age."""
    if gang := snapshot.gang_of.get(pod.uid):
        return snapshot.positions.of.get(gang.id, math.inf)
    return pod.created if pod.pending else math.inf


def without_pods(workload: Workload) -> tuple[PublicState, str]:
    switch, state = workload.switch, PublicState.GATHERING
    why = "has no pods; its own events say why"
    if switch and switch.finished:
        state, why = PublicState.FINISHED, "has finished"
    elif switch and switch.suspended and switch.record and switch.record.ended:
        state, why = PublicState.FINISHED, f"was suspended for good, as {switch.record.why}"
    elif switch and switch.suspended:
        by = " until Kueue admits it" if KUEUE_QUEUE in workload.labels else ", and not by Berth"
        state, why = PublicState.HELD, "is suspended" + ("" if switch.record else by)
    return state, f"{workload.kind} {workload.name} {why}"


def state_of(pod: Pod) -> PublicState:
    return PublicState.WAITING if pod.pending else PublicState.RUNNING if pod.live else PublicState.FINISHED


def _explain_without_pods(facts: Facts, workload: Workload) -> Explanation:
    state, why = without_pods(workload)
    try:
        found = place_manifest(facts, [workload])
        why += f"; were it resumed: {found.reason or 'it would fit'}" if state is PublicState.HELD else ""
    except InputError:
        found = answer(facts, Verdict(), {})
    return Explanation(
        **dict(found, reason=why),
        name=f"{workload.namespace}/{workload.name}",
        state=state,
        members=0,
        minimum=workload.pods,
        place_in_line=None,
        best_spans={},
    )


def best_spans(snapshot: Snapshot, gang: GangSummary) -> dict[str, int]:
    """Of the best placement that the gang could get now, were it started again; or of its own, if that is better."""
    fleet = snapshot.view.fleet
    try:
        nodes = plan(snapshot.view.without(gang.live.values()), gang.request_again(gang.live)).nodes
    except InputError:
        return {}
    if nodes is None:
        return {}
    present = (pod.node for pod in gang.live.values())
    both = (fleet.fabric.spans(fleet.rows_of(names)) for names in (nodes.values(), present))
    return min(both, key=lambda spans: [spans[level] for level in span_order(fleet.fabric.levels)])


def standing(snapshot: Snapshot, gang: GangSummary) -> str:
    """What is amiss with a gang that has no pending members."""
    short = f"has {len(gang.live):,} of {counted(gang.terms.minimum or 0, 'member')}"
    is_short = gang.state is PublicState.DEGRADED and (gang.roster.shortfall or not gang.roster.on_leaving_node)
    amiss = short if is_short else gang.roster.split(snapshot.view.fleet)
    stop_at = min(filter(None, (pod.stop_at for pod in gang.roster.live.values())), default=None)
    notice = f"it has until {timestamp(stop_at)} to save its work" if stop_at else ""
    return "; ".join(filter(None, (amiss, gang.roster.failures, notice, gang.spares_note)))


def _explain_gang(facts: Facts, gang: GangSummary) -> Explanation:
    facts = replace(facts, subject=gang.id)
    snapshot, place = facts.snapshot, facts.snapshot.positions.of.get(gang.id)
    if gang.pending:
        verdict = judge_gang(snapshot, gang, "all")
        planned = {seat.rank: seat.shape for seat in gang.plan}
        waiting = dict(enumerate(pod.shape for pod in gang.pending))
        shapes = gang.demand.request.shapes() if gang.demand else planned or waiting
        coming = list(gang.plan) or (gang.demand.request.seats(verdict.placement.nodes or {}) if gang.demand else [])
    else:
        nodes, shapes = (
            {rank: pod.node for rank, pod in gang.live.items()},
            {rank: pod.shape for rank, pod in gang.live.items()},
        )
        verdict = Verdict(Placement(nodes, exact=False), view=snapshot.view.without(gang.live.values()))
        coming = []
    notes = [*gang.terms.notes, *compromises(snapshot.view.fleet, [*seats_of_running(gang.live.values()), *coming])]
    start = forecast(snapshot).get(gang.id, UNFORESEEN) if place else UNFORESEEN
    start = start.for_one_that_does_not_fit() if verdict.reason else start
    if gang.pending:
        reason = sentence(gang, Verdict(reason=verdict.reason), place, foreseen=start.latest_start_seconds is not None)
        reason = reason or others_word(gang.pending[0], bool(gang.plan))
    else:
        reason = standing(snapshot, gang)
    return Explanation(
        **dict(answer(facts, verdict, shapes, notes, admitted=True), reason=reason),
        **start._asdict(),
        name=gang.full_name,
        state=gang.state,
        members=len(gang.live) + len(gang.pending),
        minimum=gang.terms.minimum or 0,
        place_in_line=place,
        best_spans=best_spans(snapshot, gang) if gang.live else {},
    )


def others_word(pod: Pod, planned: bool = False) -> str:
    if planned:
        return "it has a plan, and its members are on their way to their nodes"
    if pod.placeholder:
        return f"{pod.placeholder}; there is room for it, and Berth has not resumed it yet"
    if pod.gates:
        return f"there is room for it, but it waits behind the gate {', '.join(pod.gates)}"
    return f"there is room for it; its scheduler ({pod.scheduler}) " + (
        f"says: {pod.refusal}" if pod.refusal else "has not placed it"
    )


def _explain_pod(facts: Facts, pod: Pod) -> Explanation:
    snapshot = facts.snapshot
    verdict = Verdict(Placement({0: pod.node} if pod.node else None, exact=False), view=snapshot.view.without([pod]))
    lone = next((one for one in snapshot.unqueued.values() if pod.uid in one.roster.pending), None)
    if lone and lone.blocked:
        verdict = Verdict(reason=lone.blocked)
    elif pod.pending:
        error = resolve(pod, snapshot.objects.get, snapshot.settings)[1].terms.error
        demand = Demand.of_pod(pod)
        verdict = Verdict(reason=Reason(Cause.INVALID, error)) if error else judge(snapshot, demand, pod.full_name)
    found = answer(replace(facts, subject=lone.id if lone else ""), verdict, {0: pod.shape}, admitted=True)
    return Explanation(
        **dict(found, reason=found.reason or (others_word(pod) if pod.pending else "")),
        name=pod.full_name,
        state=lone.state if lone else state_of(pod),
        members=1,
        minimum=1,
        place_in_line=snapshot.positions.of.get(lone.id) if lone else None,
        best_spans={},
    )
