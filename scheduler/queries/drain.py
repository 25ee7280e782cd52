"""What draining some nodes would do: by `berth drain --apply`, and by evicting their pods. It changes nothing."""

from collections.abc import Collection, Iterable, Iterator, Set

import numpy as np

from scheduler.analysis.aftermath import Aftermath
from scheduler.analysis.evacuation import (
    MOST_PLANNED,
    evacuees,
    harm_in_evicting,
    harm_in_stopping,
    is_suspended_to_stop,
    jobs_with,
)
from scheduler.analysis.movable import is_served, pods_by_job
from scheduler.analysis.moves import asked_again
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.victims import Victim, gpu_hours_lost
from scheduler.analysis.whole_jobs import failed_by_losing
from scheduler.gangs.summary import GangSummary
from scheduler.model.indexes import is_listed
from scheduler.model.pod import Pod
from scheduler.model.text import listed
from scheduler.placement.fleet import Fleet
from scheduler.queries.facts import Facts
from scheduler.queries.models import BrokenGang, DrainAction, DrainAnswer, DrainedJob, DrainedPod, DrainQuery
from scheduler.queries.placements import ADMISSION
from topology.errors import InputError, NotFound


def drain(facts: Facts, query: DrainQuery) -> DrainAnswer:
    snapshot = facts.snapshot
    nodes = _nodes(snapshot.view.fleet, query)
    evicted = [pod for pod in snapshot.pods.values() if pod.node in nodes and pod.live and not pod.belongs_to_node]
    # In the order they would be placed again: priority first, and the large before the small.
    evicted.sort(key=lambda pod: (-pod.priority, pod.uid not in snapshot.gang_of, -pod.size.gpu, pod.full_name))
    evicting, applying = _Evicting(snapshot, nodes, evicted), _Applying(snapshot, nodes, evicted)
    by_namespace: dict[str, list[Pod]] = {}
    for pod in evicted:
        by_namespace.setdefault(pod.namespace, []).append(pod)
    not_checked = sorted({what for pod in evicted for what in pod.shape.unchecked})
    sees_volumes = all(is_listed(snapshot.objects.get, kind) for kind in ("PersistentVolumeClaim", "PersistentVolume"))
    if not sees_volumes and any(pod.volume_claims for pod in evicted):
        not_checked.append("volumes of running pods")
    not_checked.append(ADMISSION)
    if evicting.unplanned:
        not_checked.append(f"{evicting.unplanned:,} smaller pods")
    if not (evicting.aftermath.is_complete and applying.aftermath.is_complete):
        not_checked.append("whom the smaller jobs would preempt")
    return DrainAnswer(
        nodes=sorted(nodes),
        jobs=applying.jobs,
        gangs=evicting.gangs,
        idle_gpus=sum(gang.idle_gpus for gang in evicting.gangs),
        pods=evicting.pods,
        blocking_budgets=sorted(
            f"{budget.namespace}/{budget.name}"
            for budget in snapshot.budgets
            if sum(map(budget.covers, by_namespace.get(budget.namespace, ()))) > max(budget.allowed, 0)
        ),
        **facts.provenance(not_checked),
    )


def _nodes(fleet: Fleet, query: DrainQuery) -> set[str]:
    if unknown := [name for name in query.nodes if name not in fleet.rows]:
        raise NotFound(f"there is no node {listed(unknown)}")
    if not query.domain:
        if not query.nodes:
            raise InputError("name some nodes, or a domain as LEVEL=NAME")
        return set(query.nodes)
    rows = np.flatnonzero(fleet.domain(query.domain))
    return set(query.nodes) | {fleet.node(row).name for row in rows}


def _by_name(victims: Iterable[Victim]) -> dict[str, list[Pod]]:
    found: dict[str, dict[str, Pod]] = {}
    for victim in victims:
        found.setdefault(victim.name, {}).update({pod.uid: pod for pod in victim.pods})
    return {name: list(pods.values()) for name, pods in found.items()}


class _Evicting:
    """As `kubectl drain` does. A pod with no controller is taken to be submitted again."""

    def __init__(self, snapshot: Snapshot, nodes: Set[str], evicted: Collection[Pod]) -> None:
        self._nodes, self._failed = nodes, failed_by_losing(evicted)
        self.aftermath = Aftermath(snapshot, nodes, evicted)
        self.aftermath.stop(pod for pod in snapshot.pods.values() if self._fails(pod) and pod.live)
        self.pods, self.unplanned, gangs = list[DrainedPod](), 0, dict[str, BrokenGang]()
        for pod in evicted:
            if (gang := snapshot.gang_of.get(pod.uid)) is None:
                self._evict_alone(pod)
            elif gang.id not in gangs:
                gangs[gang.id] = self._break(gang)
        self.gangs = list(gangs.values())
        for name, pods in _by_name(self.aftermath.preempted).items():
            gang = snapshot.gang_of.get(pods[0].uid)
            members = max(len(gang.live) if gang else 0, len(pods))
            self.gangs.append(
                BrokenGang(
                    name=name, members=members, members_lost=len(pods), idle_gpus=0, outcome="preempted", moves={}
                )
            )

    def _fails(self, pod: Pod) -> bool:
        return pod.job is not None and pod.job.uid in self._failed

    def _evict_alone(self, pod: Pod) -> None:
        if len(self.pods) >= MOST_PLANNED:
            self.unplanned += 1
        else:
            placed = {} if self._fails(pod) else self.aftermath.restart(*asked_again(Occupant((pod,))))
            self.pods.append(
                DrainedPod(name=pod.full_name, gpus=pod.size.gpu, to=placed.get(0, ""), fails=self._fails(pod))
            )

    def _break(self, gang: GangSummary) -> BrokenGang:
        lost = {rank: pod for rank, pod in gang.live.items() if pod.node in self._nodes}
        staying = {rank: pod for rank, pod in gang.live.items() if rank not in lost}
        broken = len(staying) < (gang.terms.minimum or len(gang.live))
        result = BrokenGang(
            name=gang.full_name,
            members=len(gang.live),
            members_lost=len(lost),
            idle_gpus=sum(pod.size.gpu for pod in staying.values()) if broken else 0,
            outcome="cannot be placed" if broken else "shrinks",
            moves={},
        )
        if any(map(self._fails, lost.values())):
            result.outcome, result.idle_gpus = "fails", 0
        elif placed := self.aftermath.restart(lost, gang.request_again(lost), gang.seats(staying), may_preempt=broken):
            result.outcome = "members replaced" if staying else "restarts elsewhere"
            result.moves = {lost[rank].full_name: node for rank, node in placed.items()}
        elif broken and staying and (placed := self.aftermath.restart_whole(gang.live, gang.request_again(gang.live))):
            result.outcome = "restarts elsewhere"
            result.moves = {gang.live[rank].full_name: node for rank, node in placed.items()}
        return result


class _Applying:
    """Berth stops the jobs that it schedules, each whole. The command itself evicts the other pods."""

    def __init__(self, snapshot: Snapshot, nodes: Set[str], evicted: Collection[Pod]) -> None:
        self._snapshot, self._nodes = snapshot, nodes
        uids, of_job = {pod.uid for pod in evicted}, pods_by_job(snapshot)
        own = jobs_with(snapshot, lambda pod: pod.uid in uids)
        harms = {job.pods[0].uid: harm_in_stopping(snapshot, job.pods) for job in own}
        going = list(evacuees(snapshot, (job for job in own if not harms[job.pods[0].uid]), nodes))
        self.aftermath = Aftermath(snapshot, nodes, (pod for one in going for pod in one.occupant.pods))
        self.jobs = [self._row(job, "stays", why=harms[job.pods[0].uid]) for job in own if harms[job.pods[0].uid]]
        for job, move in going:
            if move:
                self.aftermath.settle(job.pods, move.seats)
                self.jobs.append(self._row(job, "moved", move.nodes.values()))
        for job in (one.occupant for one in going if one.move is None):
            first = job.pods[0]
            is_suspended = (
                first.job and is_suspended_to_stop(snapshot, first) and of_job[first.job.uid] == len(job.pods)
            )
            self.jobs.append(self._row(job, "suspended" if is_suspended else "evicted", self._restart(job)))
        for job in self._of_other_schedulers(evicted):
            if harm := harm_in_evicting(job.pods):
                self.jobs.append(self._row(job, "stays", why=harm))
            else:
                self.aftermath.stop(job.pods)
                self.jobs.append(self._row(job, "evicted", self._restart(job)))
        for name, pods in _by_name(self.aftermath.preempted).items():
            row = self._row(Occupant(tuple(pods)), "preempted", why="a job that is drained takes its room")
            self.jobs.append(row.model_copy(update={"name": name}))

    def _of_other_schedulers(self, evicted: Iterable[Pod]) -> Iterator[Occupant]:
        """A job's pods go together, since it is the loss of all of them that it must bear."""
        jobs: dict[str, list[Pod]] = {}
        for pod in evicted:
            if not is_served(pod, self._snapshot.settings):
                jobs.setdefault((pod.job or pod).uid, []).append(pod)
        return (Occupant(tuple(pods)) for pods in jobs.values())

    def _restart(self, job: Occupant) -> list[str]:
        """Each of its gangs and lone pods in turn."""
        gang_of, uids, nodes = self._snapshot.gang_of, {pod.uid for pod in job.pods}, list[str]()
        if len(self.jobs) >= MOST_PLANNED:
            return nodes
        for gang in dict.fromkeys(gang_of[pod.uid] for pod in job.pods if pod.uid in gang_of):
            lost = {rank: pod for rank, pod in gang.live.items() if pod.uid in uids}
            staying = gang.seats({rank: pod for rank, pod in gang.live.items() if rank not in lost})
            nodes += self.aftermath.restart(lost, gang.request_again(lost), staying).values()
        for pod in (pod for pod in job.pods if pod.uid not in gang_of):
            nodes += self.aftermath.restart(*asked_again(Occupant((pod,)))).values()
        return nodes

    def _row(self, job: Occupant, action: DrainAction, to: Iterable[str] = (), why: str = "") -> DrainedJob:
        snapshot, pods = self._snapshot, job.pods
        if not why and snapshot.budgets.cost(pods, {}) is None:
            why = "it waits for its disruption budget"
        return DrainedJob(
            name=Victim(pods, job.gang).name if job.gang or not pods[0].job else pods[0].job.full_name,
            gpus=sum(pod.size.gpu for pod in pods),
            action=action,
            to=sorted(set(to)),
            why=why,
            notice_seconds=max(pod.notice for pod in pods) if is_served(pods[0], snapshot.settings) else 0,
            gpu_hours_lost=gpu_hours_lost(pods, snapshot.now),
            pods=sorted(pod.full_name for pod in pods if pod.node in self._nodes),
            by_berth=is_served(pods[0], snapshot.settings),
        )
