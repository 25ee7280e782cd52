"""The pools that can grow as things stand, their nodes, and the ProvisioningRequests that are Berth's."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

from msgspec.structs import replace

from scheduler.cluster.store import Store
from scheduler.engine.autoscaling.scale_up import ScaleUp
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.gangs.demand import Demand
from scheduler.gangs.gang import Gang
from scheduler.model.actions import CancelScaleUp, Subject
from scheduler.model.autoscaling import REQUEST_KIND, Pool
from scheduler.model.formats import OrderRecord
from scheduler.model.indexes import is_listed
from scheduler.model.node import PRODUCT_KEYS, Node, product_of
from scheduler.model.objects import Key, NodeRequest
from scheduler.model.resources import resources
from scheduler.model.selectors import HOSTNAME, equalities
from scheduler.placement.fleet import ARCHITECTURE
from scheduler.placement.ledger import Ledger
from topology.schemes import read_site

_BEFORE_DELETING = 30.0
"""For a request that no gang has taken up, or whose deletion has not shown."""


@dataclass(eq=False)
class Pools:
    _store: Store
    _ledger: Ledger
    _ownership: Ownership
    _work_queue: WorkQueue
    _outbox: Outbox
    _requests: dict[Key, OrderRecord] = field(default_factory=dict, init=False)
    _by_gang: dict[tuple[str, str], set[Key]] = field(default_factory=dict, init=False)
    _cancelled: set[Key] = field(default_factory=set, init=False)
    _unwanted_since: dict[Key, float] = field(default_factory=dict, init=False)

    @property
    def scheduler(self) -> str:
        return self._store.settings.served_names[0]

    @property
    def active(self) -> dict[str, Pool]:
        """One that takes requests is left alone in a cluster that does not serve them."""
        pools = self._store.settings.autoscaling.pools
        if not pools or is_listed(self._store.objects.get, REQUEST_KIND):
            return pools
        return {name: pool for name, pool in pools.items() if not pool.provisioning_class}

    def nodes(self, name: str) -> list[str]:
        fleet, pool = self._ledger.fleet, self._store.settings.autoscaling.pools[name]
        rows = fleet.matching(equalities(pool.group_labels)).nonzero()[0]
        return [node.name for node in map(fleet.node, rows) if not pool.late_labels or pool.has(node.labels)]

    def new_node(self, name: str, demand: Demand) -> Node:
        """What the settings leave out is taken from the pool's present nodes, where they all agree."""
        settings = self._store.settings
        pool, present = settings.autoscaling.pools[name], [self._ledger.nodes[one] for one in self.nodes(name)]
        booted = [node for node in present if not node.cards and pool.size_is_offered_by(node.allocatable)]
        labels, size = _shared_labels(booted, demand) | pool.labels, _least_of(booted) | dict(pool.size)
        site = read_site(pool.labels, settings.topology)
        node = Node("", labels, resources(size), site, pool.node_taints, product_of(labels))
        if booted:
            node = replace(node, features=booted[0].features, unchecked=booted[0].unchecked)
        return self._store.equipped(node)

    def request(self, key: Key) -> NodeRequest | None:
        found = self._store.objects.get(key)
        return found if isinstance(found, NodeRequest) else None

    def request_changed(self, key: Key) -> None:
        if old := self._requests.pop(key, None):
            self._by_gang[key[1], old.gang].discard(key)
            if not self._by_gang[key[1], old.gang]:
                del self._by_gang[key[1], old.gang]
        request = self.request(key)
        if request and request.record and (request.record == old or self._is_own(key, request.record)):
            self._requests[key] = request.record
            self._by_gang.setdefault((key[1], request.record.gang), set()).add(key)
        else:
            self._cancelled.discard(key)

    def signed(self, record: OrderRecord, key: Key) -> OrderRecord:
        return self._store.signer.signed(record, "/".join(key))

    def _is_own(self, key: Key, record: OrderRecord) -> bool:
        """One with no signature is taken for an earlier leader's, unless it appears while this one decides."""
        believed = self._store.signer.believes(record, "/".join(key)) or not self._ownership.deciding
        return believed and record.scheduler == self.scheduler

    def requests_for(self, gang: Gang) -> list[tuple[NodeRequest, OrderRecord]]:
        """Those that have not been given up, the oldest first."""
        keys = sorted(self._by_gang.get((gang.namespace, gang.name), set()) - self._cancelled)
        found = [(request, self._requests[key]) for key in keys if (request := self.request(key))]
        return sorted(found, key=lambda entry: entry[0].created)

    def cancel(self, scale_up: ScaleUp) -> None:
        if scale_up.pool.provisioning_class:
            self._outbox.add(CancelScaleUp(scale_up.subject))
            self._cancelled.add(scale_up.key)
            self._unwanted_since[scale_up.key] = self._work_queue.now()

    def next_due(self, wanted: set[Key]) -> float:
        if self._requests.keys() - wanted - self._unwanted_since.keys():
            return -math.inf
        return min(self._unwanted_since.values(), default=math.inf) + _BEFORE_DELETING

    def delete_unwanted(self, wanted: set[Key]) -> None:
        now = self._work_queue.now()
        since = dict.fromkeys(self._requests, now) | self._unwanted_since
        self._unwanted_since = {key: when for key, when in since.items() if key not in wanted}
        for key, when in list(self._unwanted_since.items()):
            if now >= when + _BEFORE_DELETING and key in self._requests:
                self._outbox.add(CancelScaleUp(Subject(*key)))
                self._cancelled.add(key)
                self._unwanted_since[key] = now
            elif now >= when + _BEFORE_DELETING:
                del self._unwanted_since[key]
                self._cancelled.discard(key)


def _shared_labels(nodes: Sequence[Node], demand: Demand) -> dict[str, str]:
    """Those that it selects by, and the hardware's. Any other may name a domain, which a new node need not share."""
    if not nodes:
        return {}
    choices = (choice for role in demand.request.roles for choice in role.shape.constraints.required)
    wanted = {need.key for choice in choices for term in choice for need in term} | {ARCHITECTURE, *PRODUCT_KEYS}
    first, placing = nodes[0].labels, {HOSTNAME, *(label.key for label in nodes[0].site.labels)}
    keys = (wanted - placing) & first.keys()
    return {key: first[key] for key in sorted(keys) if all(node.labels.get(key) == first[key] for node in nodes)}


def _least_of(nodes: Sequence[Node]) -> dict[str, int]:
    sizes = [Counter(dict(size)) for size in {node.allocatable for node in nodes}]
    return dict(reduce(and_, sizes)) if sizes else {}
