"""Weighs all the soft rules of a pod that has some about other pods, as kube-scheduler's default profile does.

Each of its four plugins puts the nodes on a scale of 0 to 100, and the scales are added by the plugins' weights.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from scheduler.model.pod import Shape
from scheduler.model.request import Seat
from scheduler.model.rules import NO_POD, Identity, PodTerm, Spread
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Floats, Ints
from scheduler.placement.rules.census import Presence
from scheduler.placement.rules.tallies import Domains
from scheduler.placement.view import View

_TAINTS, _NODE_AFFINITY, _POD_AFFINITY, _SPREAD = 3, 2, 2, 2
_SCALE = 100


class _Count:
    """The pods that a term selects, in each domain of its key."""

    def __init__(self, view: View, term: PodTerm, included: Flags, *presences: Presence) -> None:
        self.domains = Domains.of(view.fleet, term.topology_key)
        self._term, self._included = term, included & self.domains.labelled
        self._namespaces = view.occupancy.namespaces
        self._counts = self.domains.total(view.occupancy.selected([term], len(view.fleet), *presences) * self._included)

    def add(self, row: int, pod: Identity) -> None:
        if self._included[row] and self._term.selects(pod, self._namespaces):
            self._counts[self.domains.of_node[row]] += 1

    @property
    def by_node(self) -> Ints:
        return self._counts[self.domains.of_node] * self.domains.labelled


class Preferences:
    def __init__(self, view: View, shape: Shape) -> None:
        fleet, constraints, wanted = view.fleet, shape.constraints, shape.preferences
        self._taints = fleet.dislike(replace(shape, constraints=replace(constraints, preferred=())))
        missed = fleet.dislike(shape) - self._taints
        self._matched = sum(weight for weight, _ in constraints.preferred) - missed
        self._affinity = [(weight, _Count(view, term, fleet.present, *Presence)) for weight, term in wanted.affinity]
        self._spreadable = fleet.present.copy()
        for spread in wanted.spread:
            self._spreadable &= Domains.of(fleet, spread.term.topology_key).labelled
        self._spreads = [(spread.max_skew, self._spread_count(view, shape, spread)) for spread in wanted.spread]

    def _spread_count(self, view: View, shape: Shape, spread: Spread) -> _Count:
        included = self._spreadable & _included(view.fleet, shape, spread)
        term = spread.term if spread.term.selector else replace(spread.term, selector=NO_POD)
        return _Count(view, term, included, Presence.RUNNING, Presence.PLANNED)

    def add(self, row: int, pod: Identity) -> None:
        """Counts one more pod."""
        for _, count in (*self._affinity, *self._spreads):
            count.add(row, pod)

    def dislike(self, among: Flags) -> Ints:
        """Per node, from 0 to 900. The nodes `among` set the scales."""
        if not among.any():
            return np.zeros(len(among), np.int64)
        attraction = sum((weight * count.by_node for weight, count in self._affinity), np.zeros(len(among)))
        losses = (
            (_TAINTS, _share(self._taints, self._taints[among].max())),
            (_NODE_AFFINITY, _share(self._matched[among].max() - self._matched, self._matched[among].max())),
            (_POD_AFFINITY, _share(attraction[among].max() - attraction, float(np.ptp(attraction[among])))),
            (_SPREAD, self._spread_loss(among & self._spreadable)),
        )
        # Rounded up, so that among hundreds of replicas a domain with one fewer still comes first.
        total = sum((weight * np.ceil(_SCALE * loss) for weight, loss in losses), np.zeros(len(among)))
        return total.astype(np.int64)

    def _spread_loss(self, among: Flags) -> Floats:
        crowding = np.zeros(len(among))
        if not self._spreads or not among.any():
            return crowding
        for max_skew, count in self._spreads:
            crowding += count.by_node * math.log(np.count_nonzero(count.domains.total(among)) + 2) + max_skew - 1
        return np.where(self._spreadable, _share(crowding - crowding[among].min(), crowding[among].max()), 1)


def _share(part: Ints | Floats, whole: float) -> Floats:
    return np.clip(part / whole, 0, 1) if whole > 0 else np.zeros(len(part))


def _included(fleet: Fleet, shape: Shape, spread: Spread) -> Flags:
    included = fleet.selected(shape.constraints) if spread.honours_affinity else fleet.present
    return included & fleet.tolerated(shape.constraints) if spread.honours_taints else included


def overruled(fleet: Fleet, seats: Sequence[Seat]) -> list[str]:
    """A warning if a gang's members would rather be further apart than closeness has put them."""
    alike: dict[Shape, list[Seat]] = {}
    for seat in seats:
        if seat.shape.preferences and seat.node in fleet.rows:
            alike.setdefault(seat.shape, []).append(seat)
    rules = sorted({rule for members in alike.values() for rule in _broken_among(fleet, members)})
    if not rules:
        return []
    return [f"a gang is kept close ahead of its {' and '.join(rules)}; make that a hard rule to keep the members apart"]


def _broken_among(fleet: Fleet, members: Sequence[Seat]) -> Iterator[str]:
    shape, rows = members[0].labelled_shape, fleet.rows_of(seat.node for seat in members)

    def counts(term: PodTerm, included: Flags) -> Ints:
        """Of members, in each domain that is open to them."""
        domains = Domains.of(fleet, term.topology_key)
        seated = np.bincount(domains.of_node[rows], minlength=domains.size) * term.selects(shape.identity, {})
        return seated[domains.total(included & domains.labelled) > 0]

    for weight, term in shape.preferences.affinity:
        if weight < 0 and (counts(term, fleet.present) > 1).any():
            yield f"preferred anti-affinity over {term.topology_key}"
    for spread in shape.preferences.spread:
        seated = counts(spread.term, _included(fleet, shape, spread))
        if len(seated) and np.ptp(seated) > spread.max_skew:
            yield f"ScheduleAnyway spread over {spread.term.topology_key}"
