"""A gang's members, and what follows from them alone. Only the gang cache changes it."""

import copy
from collections import Counter

from msgspec.structs import replace

from scheduler.model.formats import PlanRecord
from scheduler.model.objects import Terms
from scheduler.model.pod import Owner, Pod
from scheduler.workloads.declarations import Declaration

_SHARED_TERMS = {
    "minimum": "size",
    "required": "required level",
    "segment_size": "segment size",
    "segment_level": "segment level",
}


class Roster:
    """Maps are by pod UID."""

    def __init__(self, solo: bool = False) -> None:
        self._solo = solo
        self.members: dict[str, Pod] = {}
        self.declarations: dict[str, Declaration] = {}
        self.pending: dict[str, Pod] = {}
        self.live: dict[str, Pod] = {}
        self.lineages: dict[Owner, bool] = {}
        """The controllers that its members came from, and whether each supplies a whole gang."""
        self.record: PlanRecord | None = None
        self.started = False
        """A member has had a node."""
        self.succeeded = False
        """A member has ended well, so those that go missing from now on are not lost."""
        self.version = 0
        """Goes up with every change that could alter a plan."""
        self._stated: Counter[Terms] = Counter()
        self._terms: Terms | None = None

    def put(self, pod: Pod, declaration: Declaration) -> None:
        old = self.members.get(pod.uid)
        if old is None or self.declarations[pod.uid] != declaration or _without_status(old) != _without_status(pod):
            self.version += 1
        self._forget(pod.uid)
        self.members[pod.uid], self.declarations[pod.uid] = pod, declaration
        if pod.pending or pod.live:
            (self.pending if pod.pending else self.live)[pod.uid] = pod
            self._stated[declaration.terms] += 1
        if declaration.lineage:
            self.lineages[declaration.lineage] = declaration.whole or self.lineages.get(declaration.lineage, False)
        self.started |= bool(pod.node)
        # A pod that exits 0 on being deleted also ends as Succeeded, and that one is lost.
        self.succeeded |= pod.phase == "Succeeded" and not pod.terminating
        self.record = self.record or pod.record

    def drop(self, uid: str) -> None:
        self._forget(uid)
        del self.members[uid], self.declarations[uid]
        self.version += 1

    def _forget(self, uid: str) -> None:
        self._terms = None
        if self.pending.pop(uid, None) or self.live.pop(uid, None):
            terms = self.declarations[uid].terms
            self._stated[terms] -= 1
            if not self._stated[terms]:
                del self._stated[terms]

    def copy(self) -> "Roster":
        """For a thread to read."""
        copied = copy.copy(self)
        copied.members, copied.declarations = dict(self.members), dict(self.declarations)
        copied.pending, copied.live, copied._terms = dict(self.pending), dict(self.live), self.terms
        return copied

    @property
    def terms(self) -> Terms:
        """Those of the pending and live members, who may leave a term out, but not contradict each other."""
        if self._terms is None:
            self._terms = self._merged_terms()
        return self._terms

    def _merged_terms(self) -> Terms:
        merged = Terms()
        for terms in self._stated:
            merged = merged.over(terms)
        for what, label in _SHARED_TERMS.items() if len(self._stated) > 1 else ():
            values = {getattr(terms, what) for terms in self._stated} - {None, ""}
            if len(values) > 1:
                stated = " and ".join(sorted(map(str, values))[:4])
                return merged.over(Terms(error=f"members disagree about the gang's {label}: {stated}"))
        if self._solo:
            return merged.over(Terms(1))
        return merged.over(Terms(self.record.size if self.record else None))

    @property
    def shortfall(self) -> int:
        """How many members a gang that runs is short of."""
        if not self.live or self.succeeded:
            return 0
        return max((self.terms.minimum or 0) - len(self.live), 0)


def _without_status(pod: Pod) -> Pod:
    """Without what schedulers write on a pod while it waits, which comes back as an event for each member."""
    return replace(pod, nominated="", refusal="", reported=None)
