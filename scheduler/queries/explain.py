"""Why a pod or gang is pending, how well a running one sits, and the list of all gangs."""

from collections.abc import Hashable

from scheduler.analysis.snapshot import Snapshot
from scheduler.analysis.verdicts import Verdict, judge, judge_gang, sentence
from scheduler.cluster.resolution import resolve
from scheduler.gangs.demand import Demand
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.pod import Pod
from scheduler.model.reasons import Cause, Reason
from scheduler.model.request import Placement
from scheduler.model.text import counted
from scheduler.placement.compromises import compromises, seats_of_running
from scheduler.placement.planner import plan
from scheduler.queries.facts import Facts
from scheduler.queries.models import ExplainQuery, Explanation, GangAnswer, GangsAnswer, NoQuery
from scheduler.queries.placements import answer
from topology.errors import InputError, NotFound

_MOST_JUDGED = 50


def explain(facts: Facts, query: ExplainQuery) -> Explanation:
    snapshot, name = facts.snapshot, f"{query.namespace}/{query.name}"
    runs = [gang for gang in snapshot.gangs.values() if gang.full_name == name and _is_listed(gang)]
    if runs:
        return _explain_gang(facts, max(runs, key=lambda gang: len(gang.pending)))
    pods = [pod for pod in snapshot.pods.values() if pod.name == query.name and pod.namespace == query.namespace]
    if not pods:
        raise NotFound(f"there is no pod or gang {name}")
    pod = max(pods, key=lambda pod: pod.created)
    gang = snapshot.gang_of.get(pod.uid)
    return _explain_gang(facts, gang) if gang else _explain_pod(facts, pod)


def _is_listed(gang: GangSummary) -> bool:
    return bool(gang.roster.live or gang.roster.pending or gang.roster.stranded)


def best_spans(snapshot: Snapshot, gang: GangSummary) -> dict[str, int]:
    """Of the best placement that the gang could get now, were it started again."""
    fleet = snapshot.view.fleet
    try:
        nodes = plan(snapshot.view.without(gang.live.values()), gang.request_again(gang.live)).nodes
    except InputError:
        return {}
    return fleet.fabric.spans(fleet.rows_of(nodes.values())) if nodes else {}


def _standing(snapshot: Snapshot, gang: GangSummary) -> str:
    """What is amiss with a gang that has no pending members."""
    short = f"has {len(gang.live):,} of {counted(gang.terms.minimum or 0, 'member')}"
    amiss = short if gang.state is PublicState.DEGRADED else gang.roster.split(snapshot.view.fleet)
    return "; ".join(filter(None, (amiss, gang.roster.failures, gang.spares_note)))


def _explain_gang(facts: Facts, gang: GangSummary) -> Explanation:
    snapshot, place = facts.snapshot, facts.snapshot.places_in_line.get(gang.id)
    if gang.pending:
        verdict = judge_gang(snapshot, gang, "all")
        planned = {seat.rank: seat.shape for seat in gang.plan}
        waiting = dict(enumerate(pod.shape for pod in gang.pending))
        shapes = gang.demand.request.shapes() if gang.demand else planned or waiting
        reason = sentence(gang, Verdict(reason=verdict.reason), place) or _others_word(gang.pending[0], bool(gang.plan))
        coming = list(gang.plan) or (gang.demand.request.seats(verdict.placement.nodes or {}) if gang.demand else [])
    else:
        nodes, shapes = (
            {rank: pod.node for rank, pod in gang.live.items()},
            {rank: pod.shape for rank, pod in gang.live.items()},
        )
        verdict = Verdict(Placement(nodes, exact=False), view=snapshot.view.without(gang.live.values()))
        reason, coming = _standing(snapshot, gang), []
    notes = [*gang.terms.notes, *compromises(snapshot.view.fleet, [*seats_of_running(gang.live.values()), *coming])]
    return Explanation(
        **dict(answer(facts, verdict, shapes, notes, admitted=True), reason=reason),
        name=gang.full_name,
        state=gang.state,
        members=len(gang.live) + len(gang.pending),
        minimum=gang.terms.minimum or 0,
        place_in_line=place,
        best_spans=best_spans(snapshot, gang) if gang.live else {},
    )


def _others_word(pod: Pod, planned: bool = False) -> str:
    if planned:
        return "it has a plan, and kube-scheduler is checking each member on its node"
    if pod.stand_in:
        return f"{pod.stand_in}; there is room for it, and Berth has not resumed it yet"
    if pod.gates:
        return f"there is room for it, but it waits behind the gate {', '.join(pod.gates)}"
    return f"there is room for it; its scheduler ({pod.scheduler}) " + (
        f"says: {pod.refusal}" if pod.refusal else "has not placed it"
    )


def _explain_pod(facts: Facts, pod: Pod) -> Explanation:
    snapshot = facts.snapshot
    verdict = Verdict(Placement({0: pod.node} if pod.node else None, exact=False), view=snapshot.view.without([pod]))
    if pod.pending:
        error = resolve(pod, snapshot.objects.get, snapshot.settings)[1].terms.error
        demand = Demand.of_pod(pod)
        verdict = Verdict(reason=Reason(Cause.INVALID, error)) if error else judge(snapshot, demand, pod.full_name)
    found = answer(facts, verdict, {0: pod.shape}, admitted=True)
    return Explanation(
        **dict(found, reason=found.reason or (_others_word(pod) if pod.pending else "")),
        name=pod.full_name,
        state=PublicState.WAITING if pod.pending else PublicState.RUNNING if pod.live else PublicState.FINISHED,
        members=1,
        minimum=1,
        place_in_line=None,
        best_spans={},
    )


def list_gangs(facts: Facts, _: NoQuery) -> GangsAnswer:
    snapshot = facts.snapshot
    places, verdicts = snapshot.places_in_line, dict[Hashable, Verdict]()
    listed = []
    for gang in sorted(
        snapshot.gangs.values(), key=lambda gang: (not gang.pending, places.get(gang.id, 1 << 30), gang.full_name)
    ):
        if not _is_listed(gang):
            continue
        key = snapshot.class_of(gang)
        if not gang.pending:
            reason = _standing(snapshot, gang)
        elif key in verdicts or len(verdicts) < _MOST_JUDGED or not gang.demand:
            verdict = verdicts[key] = verdicts.get(key) or judge_gang(snapshot, gang, "none")
            reason = sentence(gang, verdict, places.get(gang.id)) or _others_word(gang.pending[0], bool(gang.plan))
        else:
            reason = f"number {places.get(gang.id)} in line; ask for its explanation"
        listed.append(
            GangAnswer(
                name=gang.full_name,
                state=gang.state,
                running=len(gang.live),
                pending=len(gang.pending),
                minimum=gang.terms.minimum or 0,
                gpus=sum(pod.size.gpu for pod in (*gang.live.values(), *gang.pending)),
                reason=reason,
            )
        )
    return GangsAnswer(gangs=listed, **facts.provenance())
