"""Keeps nodes ready beside a running gang, to replace those that fail. Each spare is a hold of its own."""

import math
from collections import Counter
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from scheduler.cluster.effects import Buckets
from scheduler.engine.agenda import Agenda
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.recovery import TOLERATION
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.gangs.states import STOPPING
from scheduler.model.pod import Pod, Shape
from scheduler.model.request import Request, Role, Seat
from scheduler.model.resources import resources
from scheduler.model.settings import Timing
from scheduler.model.text import counted
from scheduler.placement.holds import Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.placement.planner import plan
from scheduler.placement.view import Closure, View
from topology.errors import InputError


class _Need(NamedTuple):
    shape: Shape
    """Of all the members that one node holds, as one pod."""
    model: Pod
    nodes: frozenset[str]
    """The gang's own."""
    spares: int
    """No more than those, since no ResourceQuota counts them."""


@dataclass(eq=False)
class Spares:
    _timing: Timing
    _ledger: Ledger
    _entitlements: Entitlements
    _agenda: Agenda
    _lacking: dict[Gang, _Need] = field(default_factory=dict, init=False)
    _by_node: Buckets[str, Gang] = field(default_factory=Buckets, init=False)
    _away: dict[Gang, dict[str, float]] = field(default_factory=dict, init=False)
    """The failed nodes that have cost it a spare, with until when each keeps that spare's quota in case it returns."""
    _filled_at: int | None = field(default=None, init=False)
    """The ledger's version."""

    def _of(self, gang: Gang) -> list[Hold]:
        return [hold for hold in self._ledger.holds.of(gang.id, HoldKind.SPARE) if hold.holder]

    def _release_quota(self, gang: Gang) -> None:
        for hold in self._ledger.holds.of(gang.id, HoldKind.SPARE):
            if not hold.holder:
                self._release(gang, hold)

    def _take(self, gang: Gang, hold: Hold) -> None:
        self._by_node.set(hold.seats[0].node, gang, True)
        self._ledger.hold(hold)

    def note(self, gang: Gang) -> str:
        wanted, has = gang.roster.terms.spares, len(self._of(gang))
        why = "for want of room or quota in its domain" if gang in self._lacking else "as it runs on no more nodes"
        return f"it has {has} of {counted(wanted, 'spare')}, {why}" if gang in self._lacking or 0 < has < wanted else ""

    def node_changed(self, node: str, newcomer: Pod | None = None) -> None:
        """A spare that is taken by work which the gang could not preempt is no spare."""
        for gang in list(self._by_node[node]):
            self._agenda.touch(gang)
            for hold in self._of(gang) if newcomer else ():
                taken = newcomer and node in hold.nodes and not self._is_idle(hold)
                if taken and newcomer and not self._entitlements.could_preempt(hold, newcomer):
                    self._release(gang, hold)

    def _is_idle(self, hold: Hold) -> bool:
        (seat,) = hold.seats
        return self._ledger.unused().has_room(seat.node, seat.shape.requests)

    def _release(self, gang: Gang, hold: Hold) -> None:
        self._ledger.release(hold)
        (node,) = hold.nodes
        self._by_node.set(node, gang, False)

    def forget(self, gang: Gang) -> None:
        self._lacking.pop(gang, None)
        for node in self._away.pop(gang, ()):
            self._by_node.set(node, gang, False)
        for hold in self._ledger.holds.of(gang.id, HoldKind.SPARE):
            self._release(gang, hold)

    def review(self, gang: Gang) -> None:
        """Lets go of the spares that are used or useless, and takes others if there are any."""
        if not (gang.roster.terms.spares or self._ledger.holds.of(gang.id, HoldKind.SPARE)):
            return None
        if (need := self._need(gang)) is None:
            return self.forget(gang)
        footing = self._entitlements.footing
        empty = footing.view.closing(footing.booked(self._demand(need), footing.now)[0]).emptied()
        self._note_failed_nodes(gang, need)
        for place, hold in enumerate(self._of(gang)):
            (seat,) = hold.seats
            usable = seat.node not in need.nodes and empty.suits(seat.node, seat.shape)
            if place >= need.spares or not usable or self._entitlements.is_above_limit(hold):
                self._release(gang, hold)
            elif hold.lent == self._is_idle(hold):
                self._ledger.release(hold, filled=True)
                self._ledger.hold(replace(hold, lent=not hold.lent))
        self._fill(gang, need)

    def _note_failed_nodes(self, gang: Gang, need: _Need) -> None:
        known, empty = self._away.pop(gang, {}), self._ledger.unused().emptied()
        until = self._agenda.now() + self._timing.replacement + TOLERATION
        nodes = (
            *known,
            *(hold.seats[0].node for hold in self._of(gang)),
            *(pod.node for pod in gang.roster.stranded.values()),
            *(seat.node for seat in self._ledger.holds.vacancies(gang.id).values()),
        )
        if away := {node: known.get(node, until) for node in nodes if not empty.suits(node, need.shape)}:
            self._away[gang] = away

    def reconsider(self) -> None:
        self._agenda.touch(*(gang for node in self._by_node for gang in self._by_node[node]))

    def refill(self) -> None:
        """Before the pass, so that a node which frees is not given to work that would keep it."""
        if self._filled_at != self._ledger.version:
            for gang, need in list(self._lacking.items()):
                try:
                    if self._ledger.view().room_for(need.shape).any() and self._fill(gang, need):
                        self._agenda.touch(gang)
                except Exception as error:
                    self._agenda.fail(gang, error)
            self._filled_at = self._ledger.version

    def _need(self, gang: Gang) -> _Need | None:
        roster = gang.roster
        members = [(pod.node, pod) for pod in (*roster.live.values(), *roster.stranded.values())]
        planned = gang.attempt.seats.items() if gang.attempt else ()
        members += [(seat.node, roster.pending[uid]) for uid, seat in planned if uid in roster.pending]
        if not members or gang.state in STOPPING or roster.succeeded:
            return None
        model = max((pod for _, pod in members), key=lambda pod: pod.size.gpu)
        shape = model.movable_shape
        each = max(Counter(node for node, pod in members if pod.movable_shape.requests == shape.requests).values())
        whole = Shape(resources({name: each * amount for name, amount in shape.requests}), shape.constraints)
        held = (seat.node for seat in self._ledger.holds.vacancies(gang.id).values())
        nodes = frozenset(held).union(node for node, _ in members)
        return _Need(whole, model, nodes, min(roster.terms.spares, len(nodes)))

    @staticmethod
    def _demand(need: _Need) -> Demand:
        return replace(Demand.of_pod(need.model), request=Request((Role(need.shape, (0,)),)))

    def _fill(self, gang: Gang, need: _Need) -> bool:
        """True if it took any."""
        had, demand = self._of(gang), self._demand(need)
        self._release_quota(gang)
        taken = set(need.nodes).union(*(hold.nodes for hold in had))
        for _ in range(need.spares - len(had)):
            grants = self._entitlements.ways(None, demand).grants
            node = grants and self._nearest(
                gang, need, self._ledger.view().closing(grants[-1].closures), frozenset(taken)
            )
            if not node:
                break
            holder = grants[-1].claimant._replace(owner=gang.id, created=demand.created, ends_by=None)
            taken.add(node)
            self._take(
                gang, Hold(gang.id, HoldKind.SPARE, (Seat(0, node, need.shape),), demand.queue, math.inf, holder)
            )
        has = len(self._of(gang))
        away = [(node, until) for node, until in self._away.get(gang, {}).items() if self._agenda.now() < until]
        for node, until in away[: max(need.spares - has, 0)]:
            if not self._entitlements.ways(None, demand).objection:
                self._take(gang, Hold(gang.id, HoldKind.SPARE, (Seat(0, node, need.shape),), demand.queue, until))
        self._lacking.pop(gang, None)
        if has < need.spares:
            self._lacking[gang] = need
        return has > len(had)

    @staticmethod
    def _nearest(gang: Gang, need: _Need, view: View, taken: frozenset[str]) -> str | None:
        """In the required domain, and where there are segments, in the domain of one."""
        terms, fleet = gang.roster.terms, view.fleet
        rows = fleet.rows_of(need.nodes)
        try:
            levels = [fleet.fabric.resolve(level) for level in (terms.required, terms.segment_level) if level]
        except InputError:
            return None
        for domain_of in (fleet.fabric.domain_of[level] for level in levels):
            view = view.closing([Closure("outside its domain", ~np.isin(domain_of, domain_of[rows]))])
        if not view.slots_without_rules(need.shape).any():
            return None
        role = Role(need.shape, (0,), refused=taken)
        pinned = [Seat(rank, node, need.model.shape) for rank, node in enumerate(sorted(need.nodes), 1)]
        nodes = plan(view, Request((role,)), pinned).nodes
        return nodes[0] if nodes else None
