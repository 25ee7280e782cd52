"""The rules that a gang's members must obey on one view, among themselves and toward every other pod."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import partial

import numpy as np
from msgspec.structs import replace

from scheduler.model.cancellation import checkpoint
from scheduler.model.limits import MAX_RULE_SETS
from scheduler.model.pod import Shape
from scheduler.model.request import Request, Role
from scheduler.model.rules import NO_POD, Identity, PodTerm, Spread
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.rules.census import Anchor, Presence, Resident, Roll, mentions
from scheduler.placement.rules.occupancy import Occupancy
from scheduler.placement.rules.tallies import Attraction, Domains, Repulsion, Rule, Skew
from topology.errors import InputError

_SOME_OTHER = "~"
"""Stands for any value that no selector names. No label can have it."""
_NOBODY = np.zeros(0, np.int64)


def told_apart(occupancy: Occupancy, request: Request) -> Sequence[Role]:
    """The roles, with only those labels in their shapes that some rule looks for. A name seldom splits a role."""
    terms = {term for role in request.roles for term in role.shape.rules.terms}
    if not terms and not occupancy.repels:
        return request.roles
    identities = dict(request.identities)
    everyone = (*identities.values(), *(role.shape.identity for role in request.roles))
    carried = set[Anchor]().union(*(identity.labels.items() for identity in everyone))
    carried |= {anchor[:1] for anchor in carried}
    mentioned = {anchor for term in terms for anchor in mentions(term) if anchor in carried}
    mentioned.update(*(roll.mentioned(carried) for roll in occupancy.repelling.rolls))
    if copied := {key for term in terms for key in (*term.match_keys, *term.mismatch_keys)}:
        mentioned |= {anchor for anchor in carried if anchor[0] in copied}
    keys = sorted({anchor[0] for anchor in mentioned})

    roles = []
    for role in request.roles:
        checkpoint()
        alike: dict[tuple[str, tuple[tuple[str, str], ...]], list[int]] = {}
        for rank in role.ranks:
            identity = identities.get(rank, role.shape.identity)
            labels = ((key, identity.labels[key]) for key in keys if key in identity.labels)
            seen = tuple(label if label in mentioned else (label[0], _SOME_OTHER) for label in labels)
            alike.setdefault((identity.namespace, seen), []).append(rank)
        roles += [
            replace(role, shape=role.shape.labelled(Identity(namespace, dict(seen))), ranks=tuple(ranks))
            for (namespace, seen), ranks in alike.items()
        ]
    return roles


def _affinities(shape: Shape) -> list[tuple[PodTerm, ...]]:
    """The pod's own terms must all select the same pod. One that stands for another rule is apart from them."""
    own = tuple(term for term in shape.rules.affinity if not term.text)
    standing_in: list[tuple[PodTerm, ...]] = [(term,) for term in shape.rules.affinity if term.text]
    return [own, *standing_in] if own else standing_in


class MemberRules:
    """Shapes that come to the same rule on this view share it."""

    def __init__(self, fleet: Fleet, occupancy: Occupancy, shapes: Iterable[Shape]) -> None:
        self._shapes = {shape: number for number, shape in enumerate(dict.fromkeys(shapes))}
        self._domains: dict[str, Domains] = {}
        self._known: dict[Hashable, Rule] = {}
        self._counts: list[Ints] = []
        self._members: list[Ints] = []
        """By rule: the numbers of the shapes that count toward it."""
        self.obeyed: dict[Shape, tuple[Rule, ...]] = dict.fromkeys(self._shapes, ())
        ruled = sum(bool(shape.rules) for shape in self._shapes)
        if ruled > MAX_RULE_SETS:
            raise InputError(
                f"the members have {ruled:,} different sets of affinity and spread rules; "
                f"a gang may have at most {MAX_RULE_SETS:,}"
            )
        self._fleet, self._occupancy = fleet, occupancy if ruled else occupancy.repelling
        if fleet.rows and (ruled or occupancy.repels):
            self._gang = Roll.of((0, Resident.of_shape(shape, Presence.RUNNING)) for shape in self._shapes)
            for shape in self._shapes:
                attractions = [self._attraction(shape, terms) for terms in _affinities(shape)]
                self.obeyed[shape] = tuple(dict.fromkeys((*self._repulsions(shape), *attractions, *self._skews(shape))))
        self.all = list(self._known.values())
        self.free: Ints = -np.array(self._counts, np.int64).reshape(len(self.all), len(fleet))
        self._adds = np.zeros((len(self._shapes), len(self.all)), np.int64)
        for row, members in enumerate(self._members):
            self._adds[members, row] = 1

    def adds(self, shape: Shape) -> Ints:
        """[rules] 1 for each that such a pod counts toward."""
        added: Ints = self._adds[self._shapes[shape]]
        return added

    def unlabelled(self, shape: Shape) -> Mapping[str, Flags]:
        """By topology key, the nodes that lack it and are ruled out for that."""
        terms = (*shape.rules.affinity, *(spread.term for spread in shape.rules.spread))
        return {term.topology_key: ~self._domains_of(term.topology_key).labelled for term in terms}

    def labelled(self, shape: Shape) -> Flags:
        labelled: Flags = ~np.any([~self._fleet.present, *self.unlabelled(shape).values()], axis=0)
        return labelled

    def admits(self, shape: Shape) -> Ints:
        """Per node, how many such pods kube-scheduler would let in now."""
        limits = [rule.admits(self.free) for rule in self.obeyed[shape]]
        admitted: Ints = np.min([MANY * self.labelled(shape), *limits], axis=0)
        return admitted

    def _domains_of(self, key: str) -> Domains:
        if key not in self._domains:
            self._domains[key] = Domains.of(self._fleet, key)
        return self._domains[key]

    def _add(self, traits: Hashable, rule: Rule, counts: Ints, members: Ints) -> None:
        self._known[traits] = rule
        self._counts.append(counts)
        self._members.append(members)

    def _repulsions(self, shape: Shape) -> Iterable[Rule]:
        occupancy = self._occupancy
        rolls = (*occupancy.rolls, self._gang)
        conflicts = [roll.conflicts(shape, occupancy.namespaces) for roll in rolls]
        if occupancy.out_of_the_way:
            conflicts[:-1] = [{} for _ in occupancy.rolls]
        for key in sorted(set[str]().union(*conflicts)):
            *others, members = (found.get(key, _NOBODY) for found in conflicts)
            own = self._shapes[shape] in members
            traits = (Repulsion, key, own, members.tobytes(), *(entries.tobytes() for entries in others))
            if traits not in self._known:
                rule = Repulsion(len(self._known), self._domains_of(key), own, partial(self._conflicts, shape, key))
                self._add(traits, rule, occupancy.count(others, len(self._fleet)), members)
            yield self._known[traits]

    def _conflicts(self, shape: Shape, key: str, roll: Roll) -> Ints:
        return roll.conflicts(shape, self._occupancy.namespaces).get(key, _NOBODY)

    def _attraction(self, shape: Shape, terms: tuple[PodTerm, ...]) -> Rule:
        occupancy = self._occupancy

        def tallied(roll: Roll) -> Ints:
            return occupancy.entries(roll, terms, Presence.RUNNING, Presence.TERMINATING)

        members = tallied(self._gang)
        own = self._shapes[shape] in members
        if (traits := (Attraction, terms, own)) not in self._known:
            keys = tuple(self._domains_of(key) for key in dict.fromkeys(term.topology_key for term in terms))
            shapes = list(self._shapes)
            supplied = any(not own or terms not in _affinities(shapes[number]) for number in members.tolist())
            rule = Attraction(len(self._known), keys[0], own, tallied, terms, keys, supplied)
            counts = occupancy.count([tallied(roll) for roll in occupancy.rolls], len(self._fleet))
            self._add(traits, rule, counts, members)
        return self._known[traits]

    def _skews(self, shape: Shape) -> Iterable[Rule]:
        labelled = np.all(
            [self._domains_of(spread.term.topology_key).labelled for spread in shape.rules.spread], axis=0
        )
        for spread in shape.rules.spread:
            # kube-scheduler counts no pods for an empty selector.
            if spread.term.selector not in ((), NO_POD):
                included = labelled.copy()
                if spread.honours_affinity:
                    included &= self._fleet.selected(shape.constraints)
                if spread.honours_taints:
                    included &= self._fleet.tolerated(shape.constraints)
                yield self._skew(shape, spread, included)

    def _skew(self, shape: Shape, spread: Spread, included: Flags) -> Rule:
        occupancy, nodes, terms = self._occupancy, len(self._fleet), [spread.term]

        def tallied(roll: Roll) -> Ints:
            return occupancy.entries(roll, terms, Presence.RUNNING)

        members = tallied(self._gang)
        own = self._shapes[shape] in members
        if (traits := (Skew, spread, own, included.tobytes())) not in self._known:
            domains = self._domains_of(spread.term.topology_key)
            running, planned = np.zeros((2, nodes), np.int64)
            if not occupancy.out_of_the_way:
                running = occupancy.selected(terms, nodes, Presence.RUNNING)
                planned = occupancy.selected(terms, nodes, Presence.PLANNED)
            rule = Skew(len(self._known), domains, own, tallied, spread, included, domains.total(planned * included))
            self._add(traits, rule, running, members)
        return self._known[traits]
