"""Everything known about the cluster. Objects go in, in any order; the ledger follows, and pod changes come out."""

from collections import Counter
from collections.abc import Collection, Mapping
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

from msgspec.structs import replace

from scheduler.cluster.budgets import Budgets
from scheduler.cluster.effects import Buckets, Effects
from scheduler.cluster.failures import Failures
from scheduler.cluster.inventory import Inventory
from scheduler.cluster.network import DeclaredNetwork
from scheduler.cluster.records import as_first_bound, checked_pod, checked_workload, unsigned
from scheduler.cluster.resolution import Resolver
from scheduler.model import hami, keys
from scheduler.model.cards import Slices
from scheduler.model.formats import BindingRecord, PlanRecord
from scheduler.model.gpu_use import GpuUse, IdleJob
from scheduler.model.indexes import Entry
from scheduler.model.node import Node, Protection
from scheduler.model.node_cards import CARDS_KIND, REGISTERED, NodeCards
from scheduler.model.objects import ClusterObject, DisruptionBudget, Key, Named, Namespace, Terms, Workload
from scheduler.model.pod import Pod
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.relations import relations_of
from scheduler.model.settings import Settings
from scheduler.model.signing import UNKEYED
from scheduler.model.suspicion import Suspicion
from scheduler.placement.ledger import Ledger
from scheduler.placement.rules.census import Resident
from scheduler.placement.usage import Payer
from scheduler.workloads.attachments.cards import load_on_cards
from scheduler.workloads.declarations import Declaration

_REFRESHED_AT_ONCE = 200
_LARGE_ENTRY = 64
"""A larger index entry is copied once for a run of events, or listing its members would take quadratic time."""


_payer = lru_cache(maxsize=16384)(Payer)
"""One copy of each, so that 100,000 pods do not hold 100,000."""


class PodChange(NamedTuple):
    old: Pod | None
    new: Pod | None
    declaration: Declaration = Declaration()
    """The new pod's."""
    fault: Exception | None = None
    """What went wrong in Berth itself while it was resolved."""


class Store:
    def __init__(self, settings: Settings, ledger: Ledger) -> None:
        self.settings, self._ledger = settings, ledger
        self.signer = UNKEYED
        self.pods: dict[str, Pod] = {}
        self.namespaces: set[str] = set()
        """All that have had a pod or a job, since a message can outlive those that it names."""
        self.objects: dict[Key, Named] = {}
        self.budgets = Budgets()
        self.priorities: dict[str, Counter[int]] = {}
        """By queue: the priorities of the pods that could be preempted."""
        self.promised_ends: dict[str, float] = {}
        """By UID, for the pods that backfilled on a deadline that their owner can change."""
        self.borrowers = Buckets[str, str]()
        """By lender: the UIDs of the running pods that borrow its reserved nodes."""
        self.started_over_budget = Buckets[str, str]()
        """By queue: the UIDs of the running pods that started while its budget was spent."""
        self.gpu_use = GpuUse()
        self.giving_way: Mapping[str, IdleJob] = {}
        """By the UID of each pod: the idle jobs that any waiting work may have stopped."""
        self.terminating: set[str] = set()
        """Pods that are being deleted and still take room."""
        self.nominated: set[str] = set()
        self.protected: dict[str, Protection] = {}
        self.locks: dict[str, str] = {}
        """Both by node."""
        self._assigned = Buckets[str, str]()
        """By node: the UIDs of the pending pods that another scheduler has given cards there."""
        self._registering: set[str] = set()
        self._seen_cards = False
        """Until then, it is not worth noting which pods have looked for their node's."""
        self.version = 0
        self._nodes: dict[str, Node] = {}
        self._inventory = Inventory()
        self._related = Buckets[Key, Any]()
        self._failures = Failures(ledger)
        self._large_entries: dict[Key, Collection[Any]] = {}
        self._network = DeclaredNetwork(settings, self._nodes)
        self._assumed: dict[str, tuple[str, Slices | None]] = {}
        self._decoded: dict[str, Pod] = {}
        """Pods as they came, where other objects have since changed the shape."""
        self._reads: dict[str, tuple[Key, ...]] = {}
        self._readers: dict[Key, set[str]] = {}
        self._outdated: dict[str, None] = {}
        self._resolver = Resolver()

    def apply(self, value: ClusterObject) -> list[PodChange]:
        if isinstance(value, Pod):
            return self._set_pod(self._checked(value))
        if isinstance(value, Workload):
            value = checked_workload(value, self.signer)
        if isinstance(value, Node):
            self._set_node(value)
        elif self.objects.get(value.key) != value:
            self._set_object(value.key, value)
        return self._resolve_outdated()

    def _checked(self, pod: Pod) -> Pod:
        """A binding record that has been believed is settled, so later events spare the check of its signature."""
        if (known := self.pods.get(pod.uid)) and known.node and known.binding:
            return replace(pod, binding=known.binding)
        return checked_pod(pod, self.signer, self.settings)

    def remove(self, key: Key) -> list[PodChange]:
        if key[0] == "Pod":
            return self._remove_pod(key[1])
        if key[0] == "Node":
            self._inventory.change(self._nodes.pop(key[1], None), None)
            self._network.node_changed(key[1])
            self.protected.pop(key[1], None)
            self.locks.pop(key[1], None)
            self._ledger.remove_node(key[1])
            self._publish_cards(key[1], None)
            self._recheck_pods_on(key[1], node_changed=True)
        elif key in self.objects:
            self._set_object(key, None)
        return self._resolve_outdated()

    def reconfigure(self, settings: Settings) -> None:
        before, self.settings = self.settings, settings
        self._resolver.settings_changed()
        self._ledger.usage.replant(settings.tree)
        if before.tree.membership != settings.tree.membership:
            self._outdated |= dict.fromkeys(self.pods)

    def set_giving_way(self, jobs: Collection[IdleJob]) -> None:
        if jobs or self.giving_way:
            self.giving_way = {pod.uid: job for job in jobs for pod in job.pods}
            self.version += 1

    def is_still_idle(self, job: IdleJob, now: float) -> bool:
        return now < self.gpu_use.expires and self.gpu_use.sampled_while_quiet(job) >= job.since

    def keys(self, kind: str) -> list[Key]:
        if kind in ("Pod", "Node"):
            return [(kind, name) for name in (self.pods if kind == "Pod" else self._nodes)]
        return [key for key in self.objects if key[0] == kind]

    @property
    def outdated(self) -> bool:
        """An object has changed that more pods depend on than one call resolves. `refresh` goes on with them."""
        return bool(self._outdated or self._large_entries or self._network.outdated)

    def refresh(self) -> list[PodChange]:
        for name in self._network.refresh() if self._network.outdated else ():
            self._publish_node(name)
        while self._large_entries:
            self._set_entry(*self._large_entries.popitem())
        return self._resolve_outdated()

    def _resolve_outdated(self) -> list[PodChange]:
        uids = list(islice(self._outdated, _REFRESHED_AT_ONCE))
        return [change for uid in uids for change in self._set_pod(self.as_decoded(uid))]

    def as_decoded(self, uid: str) -> Pod:
        return self._decoded.get(uid) or self.pods[uid]

    def assume(self, pod: Pod, node: str, slices: Slices | None = None) -> None:
        """Counts a pending pod as on the node while its bind is under way, so that nothing else is bound there."""
        self._assumed[pod.uid] = node, slices
        self._charge_pod(pod)

    def unassume(self, uid: str) -> None:
        if self._assumed.pop(uid, None):
            self._charge_pod(self.pods[uid])

    def equipped(self, node: Node) -> Node:
        """As one that does not exist yet would be."""
        return self._inventory.equipped(node)

    def being_bound(self) -> list[Pod]:
        """Each with the node that it is assumed on."""
        return [self._as_assumed(self.pods[uid]) for uid in self._assumed]

    def _as_assumed(self, pod: Pod) -> Pod:
        node, slices = self._assumed[pod.uid]
        pod = replace(pod, node=node, assignment=slices and hami.Assignment(node, slices), on_cards=())
        cards = self.objects.get((CARDS_KIND, "", node)) if slices else None
        return replace(pod, on_cards=load_on_cards(pod, cards)) if isinstance(cards, NodeCards) else pod

    def can_keep(self, node: str, pod: Pod) -> bool:
        """Whether a node that the pod is assumed on has not been overfilled since, nor lost its plugin."""
        if node not in self._nodes:
            return True
        has_no_plugin = self._nodes[node].fault == hami.DOWN and bool(pod.containers)
        return not (has_no_plugin or self._ledger.is_overdrawn(node, dict(self._as_assumed(pod).charge)))

    def claims_devices(self, pod: Pod) -> bool:
        """Whether kube-scheduler has a device to allocate or to reserve for the pod, on any node."""
        return bool(pod.device_claims or self.as_decoded(pod.uid).shape.by_class_name)

    def confirm(self, uid: str, binding: BindingRecord, record: PlanRecord | None, now: float) -> list[PodChange]:
        """The API server has accepted the bind, which the watch will show later."""
        bound = self._as_assumed(self.as_decoded(uid))
        return self._set_pod(
            replace(bound, on_cards=(), record=record, binding=unsigned(binding), nominated="", started=now)
        )

    def _set_node(self, node: Node) -> None:
        if self.protected.pop(node.name, None) != node.protection:
            self.version += 1
        if node.protection:
            self.protected[node.name], node = node.protection, replace(node, protection=None)
        self.locks.pop(node.name, None)
        if node.lock:
            self.locks[node.name], node = node.lock, replace(node, lock="")
        images, node = node.images, replace(node, images=()) if node.images else node
        old, self._nodes[node.name] = self._nodes.get(node.name), node
        if old is None or old.labels != node.labels:
            self._network.node_changed(node.name)
            self._inventory.change(old, node)
        if old != node:
            self._publish_node(node.name)
        self._ledger.set_images(node.name, images)
        for uid in self._assigned[node.name]:
            self._charge_pod(self.pods[uid])

    def _publish_node(self, name: str) -> None:
        if name not in self._nodes:
            return
        before, suspicion = self._ledger.nodes.get(name), self.objects.get(("Suspicion", "", name))
        node = self._inventory.equipped(self._network.with_site(self._nodes[name]))
        self._ledger.set_node(
            replace(node, suspect=True) if isinstance(suspicion, Suspicion) and suspicion.closed else node
        )
        self._publish_cards(name, node)
        same = before and (before.taints, before.allocatable) == (node.taints, node.allocatable)
        same = same and before and before.departure == node.departure
        self._recheck_pods_on(name, node_changed=not same)

    def _publish_cards(self, name: str, node: Node | None) -> None:
        key = CARDS_KIND, "", name
        cards = NodeCards(*key, node.cards, node.card_ids) if node and node.cards else None
        if self.objects.get(key) != cards:
            self._set_object(key, cards)
            (self._registering.add if node and node.chooses_cards else self._registering.discard)(name)
            self._set_entry(REGISTERED.key(""), [True] if self._registering else [])
            if not self._seen_cards:
                self._seen_cards = True
                self._outdated |= dict.fromkeys(uid for uid, pod in self.pods.items() if pod.node or pod.assignment)

    def _recheck_pods_on(self, node: str, *, node_changed: bool = False) -> None:
        if self._failures.recount(node) or node_changed:
            self._outdated |= dict.fromkeys(sorted(self._failures.on(node)))

    def _set_object(self, key: Key, value: Named | None) -> None:
        self.version += 1
        self._resolver.object_changed(self._readers.get(key, ()))
        old = self.objects.pop(key, None)
        if value:
            self.objects[key] = value
        if isinstance(value, Workload):
            self.namespaces.add(value.namespace)
        for name in self._network.change(old, value):
            self._publish_node(name)
        self._follow(self._inventory.change(old, value))
        self._follow_relations(old, value)
        if isinstance(old or value, Suspicion):
            self._publish_node(key[-1])
        if isinstance(old or value, Namespace):
            self._ledger.set_namespace(key[-1], value.labels if isinstance(value, Namespace) else None)
        if isinstance(value, DisruptionBudget):
            self.budgets.publish(value)
        elif isinstance(old, DisruptionBudget):
            self.budgets.withdraw(old)
        self._outdated |= dict.fromkeys(sorted(self._readers.get(key, ())))

    def _follow_relations(self, old: Named | None, new: Named | None) -> None:
        effects = Effects()
        for value, present in ((old, False), (new, True)):
            for key, member in relations_of(value):
                effects.entries[key] = self._related.set(key, member, present)
        self._follow(effects)

    def _follow(self, effects: Effects) -> None:
        for name in sorted(effects.nodes):
            self._publish_node(name)
        for key in effects.charges:
            self._charge_inventory(key)
        for key, members in effects.entries.items():
            if len(members) > _LARGE_ENTRY:
                self._large_entries[key] = members
            else:
                self._large_entries.pop(key, None)
                self._set_entry(key, members)

    def _set_entry(self, key: Key, members: Collection[Any]) -> None:
        kind, namespace, name = key
        entry = Entry(kind, namespace, name, frozenset(members)) if members else None
        if self.objects.get(key) != entry:
            self._set_object(key, entry)

    def _charge_inventory(self, key: Key) -> None:
        """A claim is allocated before its pod is bound, and a volume detached after it has gone, so they are charged
        themselves. A claim counts against the queue of its users."""
        if taken := self._inventory.taken(key):
            queue = min((self.pods[uid].queue for uid in self._readers.get(key, ())), default="")
            self._ledger.charge(key, *taken, Payer(queue, key[1]))
        else:
            self._ledger.discharge(key)

    def _charge_pod(self, pod: Pod) -> None:
        if not pod.pending:
            self._assumed.pop(pod.uid, None)
        placed = self._as_assumed(pod) if pod.uid in self._assumed else pod
        if placed.occupies:
            payer = _payer("" if pod.on_failed_node else pod.queue, pod.namespace)
            self._ledger.charge(pod.uid, placed.node, placed.charge, payer, Resident.of_pod(pod))
        elif (node := self._assigned_node(pod)) and hami.read_lock(self.locks.get(node, "")).pod == pod.full_name:
            # HAMi's own scheduler names the cards before it binds. Anyone can write those, but not the node's lock.
            self._ledger.charge(pod.uid, node, pod.on_cards, _payer("", pod.namespace))
        else:
            self._ledger.discharge(pod.uid)

    def _assigned_node(self, pod: Pod) -> str:
        theirs = pod.on_cards and pod.pending and pod.scheduler not in self.settings.served_names
        return pod.assignment.node if theirs and pod.assignment else ""

    def _set_pod(self, decoded: Pod) -> list[PodChange]:
        uid, old = decoded.uid, self.pods.get(decoded.uid)
        if old and old.node and not decoded.node:  # An event from before the bind.
            decoded = replace(decoded, node=old.node, assignment=old.assignment, nominated="")
        if old and old.node:
            decoded = as_first_bound(decoded, old)
        reads: list[Key] = []

        def lookup(key: Key) -> Named | None:
            if self._seen_cards or key[0] != CARDS_KIND:
                reads.append(key)
            return self.objects.get(key)

        try:
            change = PodChange(old, *self._resolver.resolve(decoded, lookup, self.settings, reads))
        except Exception as fault:  # The pod must still be counted, and must stop no other.
            broken = Declaration(decoded.labels.get(keys.GANG, ""), Terms(error=f"Berth failed to read it: {fault!r}"))
            change = PodChange(old, replace(decoded, queue=DEFAULT_QUEUE), broken, fault)
        pod, was_outdated = change.new, uid in self._outdated
        assert pod is not None
        followed = pod.occupies and (bool(change.declaration.name) or pod.terminating)
        if (on_failed_node := self._failures.befallen(pod) if followed else "") != pod.on_failed_node:
            change = change._replace(new=(pod := replace(pod, on_failed_node=on_failed_node)))
        if (on_leaving_node := self._failures.impending(pod) if followed else "") != pod.on_leaving_node:
            change = change._replace(new=(pod := replace(pod, on_leaving_node=on_leaving_node)))
        if pod.node:
            self._failures.follow(pod.node, uid, followed)
        self._outdated.pop(uid, None)
        if decoded.has_claims or decoded.shape is not pod.shape or pod.on_cards:
            self._decoded[uid] = decoded
        else:
            self._decoded.pop(uid, None)
        if pod == old and not was_outdated and tuple(reads) == self._reads.get(uid, ()):
            return []
        self.pods[uid] = pod
        self.namespaces.add(pod.namespace)
        self._charge_pod(pod)
        self._track_reads(uid, tuple(reads))
        self._index(old, pod)
        self._recheck_pods_on(pod.node)
        return [change]

    def _remove_pod(self, uid: str) -> list[PodChange]:
        old = self.pods.pop(uid, None)
        if old is None:
            return []
        for index in (self._decoded, self._assumed, self._outdated):
            index.pop(uid, None)
        self._resolver.forget(uid)
        self._ledger.discharge(uid)
        self._track_reads(uid, ())
        self._index(old, None)
        self._failures.follow(old.node, uid, False)
        self._recheck_pods_on(old.node)
        return [PodChange(old, None)]

    def _index(self, old: Pod | None, new: Pod | None) -> None:
        self.version += 1
        if (old and old.has_claims) or (new and new.has_claims):
            self._follow(self._inventory.change(old, new))
        if old:
            self.terminating.discard(old.uid)
            self.nominated.discard(old.uid)
            self.promised_ends.pop(old.uid, None)
        if new and new.live and new.binding and new.binding.until is not None:
            self.promised_ends[new.uid] = new.binding.until
        for pod, present in ((old, False), (new, True)):
            if pod is None or not (pod.binding or pod.on_cards):
                continue
            if node := self._assigned_node(pod):
                self._assigned.set(node, pod.uid, present)
            for lender in pod.lenders:
                self.borrowers.set(lender, pod.uid, present and pod.live)
            if pod.started_over_budget:
                self.started_over_budget.set(pod.queue, pod.uid, present and pod.live)
        if new and new.terminating and new.occupies:
            self.terminating.add(new.uid)
        if new and new.nominated and new.pending:
            self.nominated.add(new.uid)
        if old and new and (old.occupies, old.queue, old.priority) == (new.occupies, new.queue, new.priority):
            return
        for pod, sign in ((new, 1), (old, -1)):
            if pod and pod.occupies and self.settings.preempts_pods_of(pod.scheduler):
                counts = self.priorities.get(pod.queue) or self.priorities.setdefault(pod.queue, Counter())
                counts[pod.priority] += sign
                if not counts[pod.priority]:
                    del counts[pod.priority]
                if not counts:
                    del self.priorities[pod.queue]

    def _track_reads(self, uid: str, reads: tuple[Key, ...]) -> None:
        """Remembers which objects a pod was resolved from, to resolve it again when one of them changes."""
        before = self._reads.pop(uid, ())
        for key in set(before):
            self._readers[key].discard(uid)
            if not self._readers[key]:
                del self._readers[key]
        if reads:
            self._reads[uid] = reads
        for key in reads:
            self._readers.setdefault(key, set()).add(uid)
        for key in {*before, *reads}:
            if key[0] == "ResourceClaim":
                self._charge_inventory(key)
