"""What every query reads, and what every answer says about it."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypedDict

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.states import PublicState
from scheduler.gangs.summary import GangSummary
from scheduler.model.history import Past
from scheduler.model.privacy import namespaces_named
from scheduler.model.resources import Resources
from scheduler.model.text import counted
from scheduler.placement.purchases import copies
from scheduler.queries.history import Archive
from scheduler.queries.models import WhatIf
from scheduler.queries.sight import EVERYTHING, Sight

_MOST_WARNINGS = 20


class Provenance(TypedDict):
    age_seconds: float
    not_checked: list[str]
    warnings: list[str]


@dataclass(frozen=True)
class Facts:
    snapshot: Snapshot
    age: float = 0
    warnings: tuple[str, ...] = ()
    made_up: bool = False
    subject: str = ""
    """The id of the gang that is asked about. What is held for it is not in its way."""
    notices: tuple[str, ...] = ()
    """Warnings about the answer itself, which are for every caller."""
    sight: Sight = EVERYTHING
    past: Past | None = None

    @property
    def archive(self) -> Archive:
        settings = self.snapshot.settings
        return Archive(self.past, self.snapshot.now, settings.tree, self.sight, settings.prices)

    @cached_property
    def namespaces(self) -> frozenset[str]:
        return self.snapshot.namespaces | {key[2] for key in self.snapshot.objects if key[0] == "Namespace"}

    def hides(self, word: str) -> bool:
        """It is a namespace, and one that the caller may not list."""
        return not self.sight.sees(word) and word in self.namespaces

    def seen_by(self, sight: Sight) -> "Facts":
        """These warnings quote objects and the API server, in any form. So a tenant gets only those about its own."""
        seen = replace(self, sight=sight)
        if sight.namespaces is None:
            return seen
        named = {text: namespaces_named(text) for text in self.warnings}
        own = [text for text, words in named.items() if words & sight.namespaces and not any(map(seen.hides, words))]
        if left_out := len(named) - len(own):
            own.append(f"Berth has {counted(left_out, 'warning')} for those who may list pods in every namespace")
        return replace(seen, warnings=tuple(own))

    def unseen(self, of_queues: bool) -> list[str]:
        """What the leading Berth knows, where this is not that one and it could change the answer."""
        snapshot = self.snapshot
        if snapshot.deciding or self.made_up:
            return []
        others = (gang for gang in snapshot.jobs.values() if gang.id != self.subject)
        reserves = any(gang.served and _may_have_reservation(gang) for gang in others)
        unseen = ["reservations"] if reserves else []
        if not snapshot.settings.queues and (of_queues or reserves):
            unseen.append("queues")
        if of_queues:
            unseen.append("past use and run times")
        return [f"what only the leading Berth knows (ask it with --server): {', '.join(unseen)}"] if unseen else []

    def having_bought(self, query: WhatIf) -> "Facts":
        """New nodes run the same DaemonSets as their models."""
        if not query.add:
            return self
        view, own = self.snapshot.view, dict[str, list[Resources]]()
        rows, nodes = zip(*copies(view.fleet, query.like, query.add), strict=True)
        for pod in self.snapshot.pods.values():
            if pod.belongs_to_node and pod.occupies:
                own.setdefault(pod.node, []).append(pod.footprint)
        models = (view.fleet.node(row).name for row in rows)
        loads = [(node.name, load) for model, node in zip(models, nodes, strict=True) for load in own.get(model, ())]
        note = f"this is with {counted(len(nodes), 'node')} added, as {query.add:,} more like {query.like}"
        snapshot = replace(self.snapshot, view=view.with_added(nodes, list(rows)).plus(loads, -1))
        return replace(self, snapshot=snapshot, notices=(*self.notices, note))

    def provenance(
        self, not_checked: Iterable[str] = (), warnings: Iterable[str] = (), *, of_queues: bool = False
    ) -> Provenance:
        snapshot = self.snapshot
        every = [*self.notices, *warnings, *snapshot.warnings, *self.warnings, *snapshot.view.fleet.warnings]
        if len(every) > _MOST_WARNINGS:
            every[_MOST_WARNINGS:] = [f"and {len(every) - _MOST_WARNINGS:,} more"]
        return {
            "age_seconds": round(max(self.age, 0), 1),
            "not_checked": [*not_checked, *self.unseen(of_queues)],
            "warnings": every,
        }


def _may_have_reservation(gang: GangSummary) -> bool:
    return bool(gang.demand or gang.terms.spares or gang.state is PublicState.DEGRADED)
