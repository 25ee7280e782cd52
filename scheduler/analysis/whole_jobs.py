"""Suspending a controller stops all its pods, and evicting some may fail it. So a job is a victim as a whole.

Part of one may go where that cannot fail it: what an elastic gang has above its minimum, or as many of a Job's lone
pods as it can bear to lose. Another scheduler's job always goes whole, since Berth does not know what it can bear.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Container, Iterable

import networkx as nx

from scheduler.analysis.snapshot import Occupant, Snapshot, by_queue
from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod


def failed_by_losing(pods: Iterable[Pod]) -> set[str]:
    """The UIDs of the jobs that would not go on, were these pods evicted."""
    losses = Counter((pod.job.uid, pod.owner, pod.job.spare_failures) for pod in pods if pod.job)
    return {uid for (uid, _, spare), lost in losses.items() if spare is not None and lost > spare}


def must_go_whole(snapshot: Snapshot, victims: Iterable[Pod]) -> set[str]:
    """The jobs that cannot bear to lose these lone pods, beside those on their way out, which may be yet to count."""
    lone = [pod for pod in victims if pod.uid not in snapshot.gang_of]
    return failed_by_losing((*lone, *snapshot.leaving)) & {pod.job.uid for pod in lone if pod.job}


def essential(pods: Collection[Pod], in_gangs: Container[str]) -> list[Pod]:
    """A job's pods without those that only serve the others, as a RayJob's submitter, which may be in another queue."""
    return [pod for pod in pods if pod.uid in in_gangs or pod.shape.accelerated] or list(pods)


def as_whole_jobs(
    snapshot: Snapshot, occupants: list[Occupant], whole: Container[str], forcing: bool = False
) -> list[Occupant]:
    """`occupants` are lone pods, gangs and their surplus. The jobs with a UID in `whole` give up no lone pods."""
    groups = _groups(snapshot, whole)
    group_of = {pod.uid: at for at, pods in enumerate(groups) for pod in pods}
    found: list[Occupant] = []
    parts: dict[int, list[Occupant]] = {}
    for occupant in occupants:
        if (at := group_of.get(occupant.pods[0].uid)) is not None:
            parts.setdefault(at, []).append(occupant)
        else:
            found.append(occupant._replace(implies=range(len(found) - len(occupant.implies), len(found))))
    for at, offered in parts.items():
        checkpoint()
        first = len(found)
        found += _surplus(offered)
        may_go = {pod.uid for occupant in offered for pod in occupant.pods}
        apart = {pod.uid for occupant in found[first:] for pod in occupant.pods}
        staying = [pod for pod in groups[at] if pod.uid not in may_go]
        needed = {pod.uid for pod in essential(groups[at], snapshot.gang_of)}
        if not any(pod.uid in needed or (not forcing and snapshot.budgets.protecting(pod)) for pod in staying):
            lead = max(offered, key=lambda occupant: (occupant.gang is not None, len(occupant.pods)))
            ordered = (lead, *(occupant for occupant in offered if occupant is not lead))
            rest = tuple(pod for occupant in ordered for pod in occupant.pods if pod.uid not in apart)
            reservations = tuple(reservation for occupant in offered for reservation in occupant.reservations)
            found.append(Occupant(rest, lead.gang, range(first, len(found)), reservations))
    return found


def _goes_with(snapshot: Snapshot, pod: Pod, whole: Container[str]) -> str:
    """The UID of the controller whose other pods would go too. Empty if there is none."""
    job, owner = pod.job, pod.owner
    if pod.scheduler not in snapshot.settings.served_names:
        if job:
            return job.uid
        return owner.uid if owner and owner.kind != "ReplicaSet" and pod.uid not in snapshot.gang_of else ""
    if not (job and job.suspendable) or job.uid in snapshot.not_suspendable:
        return ""
    spare = job.spare_failures or 0
    by_itself = spare == math.inf or (spare >= 1 and pod.uid not in snapshot.gang_of and job.uid not in whole)
    return "" if by_itself else job.uid


def _groups(snapshot: Snapshot, whole: Container[str]) -> list[list[Pod]]:
    """Running pods that go together. One controller may hold several gangs, and one gang several controllers."""

    def counts(pod: Pod) -> bool:
        return pod.live and pod.uid not in snapshot.spoken_for and snapshot.may_stop(pod)

    by_job: dict[str, list[Pod]] = {}
    for pod in snapshot.pods.values():
        if pod.owner and counts(pod) and (uid := _goes_with(snapshot, pod, whole)):
            by_job.setdefault(uid, []).append(pod)
    ties: nx.Graph[str] = nx.Graph()
    ties.add_nodes_from(by_job)
    gang_of = snapshot.gang_of
    ties.add_edges_from({(uid, gang_of[pod.uid].id) for uid in by_job for pod in by_job[uid] if pod.uid in gang_of})
    groups = []
    for tied in nx.connected_components(ties):
        checkpoint()
        parts = (by_job[name] if name in by_job else snapshot.gangs[name].roster.live.values() for name in sorted(tied))
        pods = {pod.uid: pod for part in parts for pod in part if counts(pod)}
        # A pod in another queue shields nobody. Those that only serve the others go with the first.
        _, *others = by_queue(essential(pods.values(), gang_of))
        apart = {pod.uid for other in others for pod in other}
        groups += [[pod for uid, pod in pods.items() if uid not in apart], *others]
    return groups


def _surplus(offered: list[Occupant]) -> list[Occupant]:
    """As many of the elastic increments, the highest ranks first, as the job could lose all together."""
    surplus = {pods[0].uid: pods for gang in {one.gang for one in offered} if gang for pods in gang.surplus}
    increments = [one for one in offered if surplus.get(one.pods[0].uid) == one.pods]

    def too_many(count: int) -> bool:
        return bool(failed_by_losing(pod for one in increments[:count] for pod in one.pods))

    return increments[: bisect_left(range(1, len(increments) + 1), True, key=too_many)]
