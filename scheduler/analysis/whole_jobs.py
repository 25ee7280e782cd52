"""Suspending a controller stops all its pods, and evicting some may fail it. So a job is a victim as a whole.

Part of one may go where that cannot fail it: what an elastic gang has above its minimum, or any of the pods of a Job
that does not count evictions.
"""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Collection, Container, Iterable

import networkx as nx

from scheduler.analysis.snapshot import Occupant, Snapshot
from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod


def bears_losing(pods: Iterable[Pod]) -> bool:
    """Whether the controllers of these pods would go on, were they evicted."""
    losses = Counter((pod.owner, pod.job.spare_failures) for pod in pods if pod.job)
    return all(spare is None or lost <= spare for (_, spare), lost in losses.items())


def essential(pods: Collection[Pod], in_gangs: Container[str]) -> list[Pod]:
    """A job's pods without those that only serve the others, as a RayJob's submitter, which may be in another queue."""
    return [pod for pod in pods if pod.uid in in_gangs or pod.shape.accelerated] or list(pods)


def as_whole_jobs(snapshot: Snapshot, occupants: list[Occupant]) -> list[Occupant]:
    """`occupants` are lone pods, gangs and their surplus."""
    groups = _groups(snapshot)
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
        if not any(pod.uid in needed or snapshot.budgets.covering(pod) for pod in staying):
            lead = max(offered, key=lambda occupant: (occupant.gang is not None, len(occupant.pods)))
            ordered = (lead, *(occupant for occupant in offered if occupant is not lead))
            rest = tuple(pod for occupant in ordered for pod in occupant.pods if pod.uid not in apart)
            holds = tuple(hold for occupant in offered for hold in occupant.holds)
            found.append(Occupant(rest, lead.gang, range(first, len(found)), holds))
    return found


def _groups(snapshot: Snapshot) -> list[list[Pod]]:
    """Running pods that go together. One controller may hold several gangs, and one gang several controllers."""
    by_job: dict[str, list[Pod]] = {}
    for pod in snapshot.pods.values():
        job = pod.job
        if not (job and job.suspendable and pod.live) or job.uid in snapshot.not_suspendable:
            continue
        if job.spare_failures != math.inf and pod.uid not in snapshot.spoken_for:
            by_job.setdefault(job.uid, []).append(pod)
    ties: nx.Graph[str] = nx.Graph()
    ties.add_nodes_from(by_job)
    gang_of = snapshot.gang_of
    ties.add_edges_from({(uid, gang_of[pod.uid].id) for uid in by_job for pod in by_job[uid] if pod.uid in gang_of})
    groups = []
    for tied in nx.connected_components(ties):
        checkpoint()
        pods = (by_job[name] if name in by_job else snapshot.gangs[name].roster.live.values() for name in sorted(tied))
        groups.append(
            list({pod.uid: pod for some in pods for pod in some if pod.uid not in snapshot.spoken_for}.values())
        )
    return groups


def _surplus(offered: list[Occupant]) -> list[Occupant]:
    """As many of the elastic increments, the highest ranks first, as the job could lose all together."""
    surplus = {pods[0].uid: pods for gang in {one.gang for one in offered} if gang for pods in gang.surplus}
    increments = [one for one in offered if surplus.get(one.pods[0].uid) == one.pods]

    def too_many(count: int) -> bool:
        return not bears_losing(pod for one in increments[:count] for pod in one.pods)

    return increments[: bisect_left(range(1, len(increments) + 1), True, key=too_many)]
