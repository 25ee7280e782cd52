"""The jobs that must leave some nodes, each whole, and where each can go. The engine and `berth drain` both ask."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from scheduler.analysis.movable import can_have_destination, is_movable, is_served, is_whole, pods_by_job
from scheduler.analysis.moves import Move, MoveSearch
from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.analysis.whole_jobs import as_whole_jobs, failed_by_losing, must_go_whole
from scheduler.model.pod import Pod
from scheduler.model.resources import PODS
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.view import View
from topology.errors import InputError

MOST_PLANNED = 2000
_EVERY_SLOT = ((PODS, 1 << 30),)


class Evacuee(NamedTuple):
    occupant: Occupant
    move: Move | None
    """None if no room can be held for it."""


def with_closed(view: View, nodes: Iterable[str]) -> View:
    """To every pod, whatever it tolerates."""
    return view.plus(((node, _EVERY_SLOT) for node in nodes if node in view.fleet.rows), -1)


def is_suspended_to_stop(snapshot: Snapshot, pod: Pod) -> bool:
    return pod.job is not None and pod.job.suspendable and pod.job.uid not in snapshot.not_suspendable


def harm_in_evicting(pods: Collection[Pod]) -> str:
    """Empty if their controllers would only make them again."""
    if not all(pod.owner for pod in pods):
        return "no controller would bring it back"
    if any(pod.job and (pod.job.ends_if_stopped or not pod.job.resumable) for pod in pods):
        return "its controller could not resume it"
    return "its controller would count that as its failure" if failed_by_losing(pods) else ""


def harm_in_stopping(snapshot: Snapshot, pods: Collection[Pod]) -> str:
    """Where it is Berth that does."""
    resumes = all(is_suspended_to_stop(snapshot, pod) and pod.job and pod.job.resumable for pod in pods)
    return "" if resumes else harm_in_evicting(pods)


def jobs_with(snapshot: Snapshot, must_leave: Callable[[Pod], bool]) -> list[Occupant]:
    """Of those that Berth schedules, in the order in which they get room: by priority, and the large first."""
    everyone = snapshot.occupants(lambda _: True, among=lambda pod: is_served(pod, snapshot.settings), exclude=None)
    lone = [one.pods[0] for one in everyone if one.gang is None and must_leave(one.pods[0])]
    jobs = as_whole_jobs(snapshot, everyone, must_go_whole(snapshot, lone), forcing=True)
    found = (_sparing_head(snapshot, job, must_leave) for job in jobs if any(map(must_leave, job.pods)))
    return sorted(
        found, key=lambda job: (-job.pods[0].priority, -sum(pod.size.gpu for pod in job.pods), job.pods[0].uid)
    )


def _sparing_head(snapshot: Snapshot, job: Occupant, must_leave: Callable[[Pod], bool]) -> Occupant:
    """One that can outlive its workers has state to lose. The owner of a movable job has accepted that."""
    head = job.gang.roster.head if job.gang else None
    if head is None or must_leave(head) or is_movable(head, snapshot.settings):
        return job
    return job._replace(pods=tuple(pod for pod in job.pods if pod.uid != head.uid))


def evacuees(snapshot: Snapshot, jobs: Iterable[Occupant], closed: Iterable[str]) -> Iterator[Evacuee]:
    """None counts on the room that another leaves, since that one may take its whole notice to go."""
    view, search, of_job = with_closed(snapshot.view, closed), MoveSearch(snapshot, ()), pods_by_job(snapshot)
    spares = [one for one in snapshot.reservations if one.kind is ReservationKind.SPARE]
    for at, job in enumerate(jobs):
        move, as_one = None, job.gang.roster.live if job.gang else job.pods[:1]
        is_one = len(as_one) == len(job.pods) and is_whole(snapshot, job, of_job)
        own = [spare for spare in spares if job.gang and spare.owner == job.gang.id]
        if at < MOST_PLANNED and is_one and all(map(can_have_destination, job.pods)):
            with suppress(InputError):
                move = search.destination(view.releasing(own).without(job.pods), job)
        if move:
            staying = set(move.nodes.values())
            view = view.releasing(own).without(pod for pod in job.pods if pod.node in staying).taking(move.seats)
        yield Evacuee(job, move)
