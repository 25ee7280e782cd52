"""The cluster as nested domains, with who uses each node's GPUs."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from scheduler.model.amounts import Cards
from scheduler.model.cards import MEASURES, column
from scheduler.model.node import Node
from scheduler.model.resources import WHOLE_DEVICES, Resources, size_of
from scheduler.placement.reservations import loads_of
from scheduler.placement.view import View
from scheduler.queries.capacity import accelerators, trouble
from scheduler.queries.facts import Facts
from scheduler.queries.models import CardAnswer, DomainAnswer, NodeAnswer, NoQuery, TopologyAnswer, Use
from topology.schemes import NODE, NVLINK

_NOT_SHOWN = ("node.kubernetes.io/", *WHOLE_DEVICES)
"""The node's state, and taints that every GPU pod tolerates."""


class _Load(NamedTuple):
    requests: Resources
    pod: str = ""


def topology(facts: Facts, _: NoQuery) -> TopologyAnswer:
    snapshot = facts.snapshot
    view, fleet = snapshot.view, snapshot.view.fleet
    fabric, tree = fleet.fabric, fleet.fabric.tree()
    uses: dict[str, dict[tuple[str, bool, bool], list[_Load]]] = {}
    for pod in snapshot.gpu_pods:
        user = snapshot.job_name(pod), pod.uid in snapshot.gang_of, False
        uses.setdefault(pod.node, {}).setdefault(user, []).append(_Load(pod.movable_shape.requests, pod.full_name))
    for reservation in snapshot.reservations:
        for seat in reservation.seats:
            user = reservation.owner.partition("#")[0], True, True
            uses.setdefault(seat.node, {}).setdefault(user, []).append(_Load(seat.shape.requests))
    unheld = view.plus(loads_of(snapshot.reservations)) if fleet.card_table else view
    total, free = view.whole_gpus(view.allocatable).tolist(), view.whole_gpus(view.free).tolist()
    tiers = {level: fabric.labelled(level) for level in fabric.levels if level not in (NODE, NVLINK)}

    domains: list[DomainAnswer] = []
    nodes: list[NodeAnswer] = []
    shown_as = {len(tree.parent) - 1: -1}
    """Each vertex's index in `domains`, or that of its nearest labelled ancestor."""

    def show(vertex: int) -> int:
        if vertex not in shown_as:
            parent, level = show(int(tree.parent[vertex])), fabric.levels[tree.level[vertex]]
            domain = fabric.domains[level][tree.domain[vertex]]
            shown_as[vertex] = len(domains) if domain.labelled else parent
            if domain.labelled:
                domains.append(DomainAnswer(level=level, name=domain.name, parent=parent, gpus=0, free=0))
        return shown_as[vertex]

    for vertex in np.flatnonzero(tree.row >= 0):
        row = int(tree.row[vertex])
        node, at = fleet.node(row), show(int(tree.parent[vertex]))
        state, doubted = trouble(node), ("Suspicion", "", node.name) in snapshot.objects
        nodes.append(
            NodeAnswer(
                name=node.name,
                domain=at,
                product=node.product,
                gpus=total[row],
                free=0 if state else free[row],
                slices={
                    name: max(int(view.free_of(name)[row]), 0)
                    for name, kind in accelerators(node).items()
                    if kind != "whole"
                },
                state=state or ("suspect for one job" if doubted else "degraded" if node.degraded else ""),
                links=node.layout.source if node.layout else "none",
                missing_levels=[level for level, labelled in tiers.items() if not labelled[row]],
                taints=[
                    taint.key
                    for taint in node.taints
                    if taint.effect != "PreferNoSchedule" and not taint.key.startswith(_NOT_SHOWN)
                ],
                uses=list(_uses(node, uses.get(node.name, {}))) if total[row] else [],
                cards=[_card(unheld, row, at) for at in range(len(node.cards))],
            )
        )
        while at >= 0:
            domains[at].gpus, domains[at].free = domains[at].gpus + nodes[-1].gpus, domains[at].free + nodes[-1].free
            at = domains[at].parent
    return TopologyAnswer(
        levels=list(fabric.levels), schemes=dict(fabric.schemes), domains=domains, nodes=nodes, **facts.provenance()
    )


def _uses(node: Node, loads: Mapping[tuple[str, bool, bool], list[_Load]]) -> Iterator[Use]:
    for (owner, gang, held), own in loads.items():
        if gpus := sum(size_of(load.requests).gpu for load in own):
            cards = round(float(sum(Cards.of(node).taken_by(load.requests) for load in own)), 3) if node.cards else gpus
            pods = sorted({load.pod for load in own} - {"", owner})
            yield Use(owner=owner, gpus=gpus, gang=gang, held=held, cards=cards, pods=pods)


def _card(view: View, row: int, at: int) -> CardAnswer:
    node = view.fleet.node(row)
    card, (memory, cores, users) = node.cards[at], (int(view.booked(column(at, name))[row]) for name in MEASURES)
    return CardAnswer(
        id=node.card_ids[at],
        mebibytes=card.memory,
        free_mebibytes=max(memory, 0) * card.usable,
        used=round(min(1 - min(memory / card.memory, cores / card.cores), 1), 3),
        users=card.users - users,
        state="" if card.usable else "cordoned" if card.healthy else "unhealthy",
    )
