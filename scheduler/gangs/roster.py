"""A gang's members, and what follows from them alone. Only the gang cache changes it."""

import copy
from collections import Counter
from collections.abc import Callable, Collection, Mapping
from itertools import pairwise
from typing import TypeVar

from msgspec.structs import replace

from scheduler.model.extent import Extent
from scheduler.model.formats import PlanRecord
from scheduler.model.groups import Segments, Subgroup
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Terms
from scheduler.model.pod import Owner, Pod
from scheduler.model.text import listed
from scheduler.placement.fleet import Fleet
from scheduler.workloads.declarations import Declaration
from scheduler.workloads.positions import LEADING_ROLES, Spent

Counted = TypeVar("Counted")

_SHARED_TERMS: dict[str, Callable[[Terms], object]] = {
    "size": lambda terms: terms.minimum,
    "required level": lambda terms: terms.required,
    "segment size": lambda terms: " by ".join(str(layer.size) for layer in terms.segments),
    "segment level": lambda terms: " by ".join(layer.level for layer in terms.segments),
}


class Roster:
    """Maps are by pod UID."""

    def __init__(self, solo: bool = False) -> None:
        self._solo = solo
        self.members: dict[str, Pod] = {}
        self.declarations: dict[str, Declaration] = {}
        self.pending: dict[str, Pod] = {}
        self.live: dict[str, Pod] = {}
        self.on_failed_node: dict[str, Pod] = {}
        """On nodes that have failed, and not yet being deleted."""
        self.on_leaving_node: dict[str, Pod] = {}
        """Those of the live whose node has a fault, or is about to go."""
        self.lineages: dict[Owner, bool] = {}
        """The controllers that its members came from, and whether each supplies a whole gang."""
        self.record: PlanRecord | None = None
        self.granted = Extent()
        """The most that it is known to have had: by Berth's signed word, or because the kubelets ran that much."""
        self.since: int | None = None
        """When Berth started it."""
        self._running: dict[str, Extent] = {}
        self._running_total = Extent()
        """Both of the members that run with no signed record."""
        self.started = False
        """A member has had a node."""
        self.succeeded: set[str] = set()
        """The members that have ended well. After the first, those that go missing are not lost."""
        self.version = 0
        """Goes up with every change that could alter a plan."""
        self._in_parts = False
        self._stated: Counter[Terms] = Counter()
        self._spent: Counter[Spent | None] = Counter()
        self._terms: Terms | None = None

    def put(self, pod: Pod, declaration: Declaration) -> None:
        old = self.members.get(pod.uid)
        if old is None or self.declarations[pod.uid] != declaration or _without_status(old) != _without_status(pod):
            self.version += 1
        self._forget(pod.uid)
        self.members[pod.uid], self.declarations[pod.uid] = pod, declaration
        if pod.pending or pod.live or (pod.on_failed_node and not pod.terminating):
            (self.pending if pod.pending else self.live if pod.live else self.on_failed_node)[pod.uid] = pod
            self._stated[declaration.terms] += 1
            self._spent[declaration.spent] += 1
        if pod.on_leaving_node and pod.live:
            self.on_leaving_node[pod.uid] = pod
        if declaration.lineage:
            self.lineages[declaration.lineage] = declaration.whole or self.lineages.get(declaration.lineage, False)
        self.started |= bool(pod.node)
        self._in_parts |= any(subgroup.level for subgroup in declaration.subgroups)
        # A pod that exits 0 on being deleted also ends as Succeeded, and that one is lost.
        if pod.phase == "Succeeded" and not pod.terminating:
            self.succeeded.add(pod.uid)
        self.record = self.record or pod.record
        self._note_grant(pod)

    def _note_grant(self, pod: Pod) -> None:
        if binding := pod.binding:
            self.since = min(binding.since, self.since or binding.since)
            if binding.gang and binding.gang != self.granted:
                self.granted = self.granted.covering(binding.gang)
        elif pod.live and pod.phase == "Running":
            self._running[pod.uid] = extent = Extent.of([pod.movable_shape.requests])
            self._running_total = self._running_total.plus(extent)
            self.granted = self.granted.covering(self._running_total)

    def drop(self, uid: str) -> None:
        self._forget(uid)
        del self.members[uid], self.declarations[uid]
        self.version += 1

    def _forget(self, uid: str) -> None:
        self._terms = None
        self.on_leaving_node.pop(uid, None)
        if extent := self._running.pop(uid, None):
            self._running_total = self._running_total.plus(extent, -1)
        if self.pending.pop(uid, None) or self.live.pop(uid, None) or self.on_failed_node.pop(uid, None):
            _count_down(self._stated, self.declarations[uid].terms)
            _count_down(self._spent, self.declarations[uid].spent)

    def copy(self) -> "Roster":
        """For a thread to read."""
        copied = copy.copy(self)
        copied.members, copied.declarations = dict(self.members), dict(self.declarations)
        copied.pending, copied.live, copied._terms = dict(self.pending), dict(self.live), self.terms
        copied.succeeded, copied.on_failed_node = set(self.succeeded), dict(self.on_failed_node)
        copied.on_leaving_node = dict(self.on_leaving_node)
        return copied

    @property
    def terms(self) -> Terms:
        """Those of the pending, live and stranded members, who may leave a term out, but not contradict each other."""
        if self._terms is None:
            self._terms = self._merged_terms()
        return self._terms

    def _merged_terms(self) -> Terms:
        merged = Terms()
        for terms in self._stated:
            merged = merged.over(terms)
        segments = _side_by_side(self._stated) if len(self._stated) > 1 else ()
        for what, read in _SHARED_TERMS.items() if len(self._stated) > 1 else ():
            values = {read(terms) for terms in self._stated} - {None, ""}
            if what.startswith("segment") and segments:
                merged = replace(merged, segments=segments)
            elif what == "size" and len(values) > 1 and self._spans_waves:
                merged = replace(merged, minimum=min(terms.minimum for terms in self._stated if terms.minimum))
            elif len(values) > 1:
                stated = " and ".join(sorted(map(str, values))[:4])
                return merged.over(Terms(error=f"members disagree about the gang's {what}: {stated}"))
        if merged.replicated and self.record:  # Replicas that it has gained since its start make no new quorum.
            return replace(merged, minimum=min(merged.minimum or self.record.size, merged.replicated))
        if merged.replicated:
            return merged.over(Terms(merged.replicated))
        if merged.minimum and (spent := sum(dict(filter(None, self._spent)).values())):
            merged = replace(merged, minimum=max(merged.minimum - spent, 1))
        if self._solo:
            return merged.over(Terms(1))
        return merged.over(Terms(self.record.size if self.record else None))

    @property
    def _spans_waves(self) -> bool:
        """Scaling a Job cuts its waves anew, so those of its pods that run may find themselves in different ones."""
        return len(self.lineages) > 1 and all(declared.in_waves for declared in self.declarations.values())

    @property
    def shortfall(self) -> int:
        """How many members a gang that runs is short of. One whose nodes have all failed may yet run on."""
        if not (self.live or self.on_failed_node) or self.succeeded:
            return 0
        return max((self.terms.minimum or 0) - len(self.live), 0)

    @property
    def floor(self) -> int:
        """The members that preemption must leave, if it leaves any. A service that states no size sheds replicas."""
        if self.terms.replicated and all(terms.minimum is None for terms in self._stated):
            return 1
        return max(self.terms.minimum or len(self.live), 1)

    @property
    def awaited(self) -> int:
        """How many seats are worth keeping: its shortfall, or all that a service's controllers are about to fill."""
        if self.terms.replaces_surplus and self.live:
            return MAX_GANG_SIZE
        if not (self.terms.replicated and (self.live or self.on_failed_node)):
            return self.shortfall
        present = (self.declarations[uid] for uid in (*self.live, *self.pending))
        # One that is being scaled away loses its leader first.
        extra = {one.replica for one in present if one.is_extra_replica and not one.rank}
        wanted = self.terms.replicated + sum(replica.minimum for replica in extra if replica)
        return max(wanted - len(self.live), self.shortfall)

    @property
    def levels(self) -> list[str]:
        """All that are required, of the whole and of its subgroups."""
        of_subgroups = (subgroup.level for one in self.declarations.values() for subgroup in one.subgroups)
        stated = self.terms.required, *(layer.level for layer in self.terms.segments), *of_subgroups
        return list(filter(None, dict.fromkeys(stated)))

    @property
    def head(self) -> Pod | None:
        """The member that runs on while the others are stopped, since it has the job's state and no accelerator."""
        first = next(iter(self.live.values()), None)
        if not (first and first.job and first.job.keeps_head):
            return None
        heads = (pod for pod in self.live.values() if self.declarations[pod.uid].role in LEADING_ROLES)
        return next((pod for pod in heads if not pod.shape.accelerated), None)

    @property
    def failures(self) -> str:
        """Of the nodes under its members."""
        pods = *self.on_failed_node.values(), *self.on_leaving_node.values()
        return listed({f"node {pod.node} {pod.on_failed_node or pod.on_leaving_node}" for pod in pods}) if pods else ""

    @property
    def confined(self) -> bool:
        return bool(self.terms.required) or self._in_parts

    def split(self, fleet: Fleet, nodes: Mapping[str, str] | None = None) -> str:
        """How members' nodes, by default the live ones', break a level that is required of the gang or of a part."""
        nodes = {uid: pod.node for uid, pod in self.live.items()} if nodes is None else nodes
        sharing = {Subgroup("", level=self.terms.required): list(nodes.values())}
        for uid, node in nodes.items():
            for subgroup in self.declarations[uid].subgroups:
                sharing.setdefault(subgroup, []).append(node)
        return next(filter(None, (fleet.split(names, subgroup.level) for subgroup, names in sharing.items())), "")


def _count_down(counts: Counter[Counted], key: Counted) -> None:
    counts[key] -= 1
    if not counts[key]:
        del counts[key]


def _side_by_side(stated: Collection[Terms]) -> tuple[Segments, ...]:
    """Each pod set may state segments for its own ranks. Empty if any is vague, or two cut the same ranks."""
    cuts: dict[range | None, set[tuple[Segments, ...]]] = {}
    for terms in stated:
        for ranks in {layer.ranks for layer in terms.segments}:
            cuts.setdefault(ranks, set()).add(tuple(layer for layer in terms.segments if layer.ranks == ranks))
    if None in cuts or any(len(ways) > 1 for ways in cuts.values()):
        return ()
    in_order = sorted(filter(None, cuts), key=lambda ranks: ranks.start)
    if any(after.start < ranks.stop for ranks, after in pairwise(in_order)):
        return ()
    return tuple(layer for ranks in in_order for way in cuts[ranks] for layer in way)


def _without_status(pod: Pod) -> Pod:
    """Without what schedulers write on a pod while it waits, which comes back as an event for each member."""
    return replace(pod, nominated="", refusal="", reported=None)
