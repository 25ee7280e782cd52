"""Everything known about the cluster. Objects go in, in any order; the ledger and the gang cache follow."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from scheduler.cluster.devices import DeviceInventory
from scheduler.cluster.network import DeclaredNetwork
from scheduler.gangs.cache import GangCache
from scheduler.gangs.queues import Quotas, queue_of
from scheduler.model.node import Node
from scheduler.model.objects import ClusterObject, DeviceClaim, DeviceSlice, DisruptionBudget, Key, Named
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.placement.ledger import Ledger
from scheduler.workloads.attachments import with_attachments
from scheduler.workloads.controllers import Late, Lookup
from scheduler.workloads.declarations import Declaration, declare


def resolve(pod: Pod, lookup: Lookup, settings: Settings) -> tuple[Pod, Declaration]:
    """The pod with all that other objects say about it filled in."""
    declaration = declare(pod, lookup, settings)
    queue, remark = queue_of(pod, declaration.terms.queue, settings)
    if remark:
        declaration = declaration._replace(terms=declaration.terms.over(remark))
    if declaration.late and not pod.finished:
        late = tuple(Late(ranks, with_attachments(template, lookup)) for ranks, template in declaration.late)
        declaration = declaration._replace(late=late)
    return replace(with_attachments(pod, lookup), queue=queue, job_deadline=declaration.deadline), declaration


class Cluster:
    def __init__(self, settings: Settings, on_pod: Callable[[Pod | None, Pod | None], None]) -> None:
        self.settings = settings
        self.ledger = Ledger()
        self.quotas = Quotas(settings, self.ledger.usage)
        self.cache = GangCache()
        self.pods: dict[str, Pod] = {}
        self.lone: dict[str, Declaration] = {}
        """Pending pods in no gang."""
        self.objects: dict[Key, Named] = {}
        self.budgets: dict[Key, DisruptionBudget] = {}
        self.running: Counter[tuple[str, int]] = Counter()
        """Pods that could be preempted, by queue and priority."""
        self.terminating: set[str] = set()
        self.version = 0
        self._on_pod = on_pod
        self._nodes: dict[str, Node] = {}
        self._devices = DeviceInventory()
        self._network = DeclaredNetwork(settings, self._nodes)
        self._unresolved: dict[str, Pod] = {}
        self._reads: dict[str, tuple[Key, ...]] = {}
        self._readers: dict[Key, set[str]] = {}

    def apply(self, value: ClusterObject) -> None:
        if isinstance(value, Pod):
            self._set_pod(value)
        elif isinstance(value, Node):
            if self._nodes.get(value.name) != value:
                old, self._nodes[value.name] = self._nodes.get(value.name), value
                if old is None or old.labels != value.labels:
                    self._network.node_changed(value.name)
                self._publish_node(value.name)
        elif self.objects.get(value.key) != value:
            self._set_object(value.key, value)

    def remove(self, key: Key) -> None:
        if key[0] == "Pod":
            self._remove_pod(key[1])
        elif key[0] == "Node":
            self._nodes.pop(key[1], None)
            self._network.node_changed(key[1])
            self.ledger.remove_node(key[1])
        elif key in self.objects:
            self._set_object(key, None)

    def restore_budgets(self) -> None:
        """Forgets what evictions were reckoned to spend, once none is under way."""
        for key in self.budgets:
            if isinstance(published := self.objects[key], DisruptionBudget):
                self.budgets[key] = published

    def as_decoded(self, uid: str) -> Pod:
        return self._unresolved.get(uid) or self.pods[uid]

    def _publish_node(self, name: str) -> None:
        if name in self._nodes:
            self.ledger.set_node(self._devices.with_devices(self._network.with_site(self._nodes[name])))

    def _set_object(self, key: Key, value: Named | None) -> None:
        self.version += 1
        old = self.objects.pop(key, None)
        self.budgets.pop(key, None)
        if old:
            self._devices.discard(old)
        if value:
            self.objects[key] = value
            self._devices.add(value)
        for name in self._network.change(old, value):
            self._publish_node(name)
        for changed in (old, value):
            if isinstance(changed, DeviceSlice):
                self._publish_node(changed.node)
                for claim in self._devices.claims_on(changed):
                    self._charge_claim(claim)
        if isinstance(old or value, DeviceClaim):
            self._charge_claim(key)
        if isinstance(value, DisruptionBudget):
            self.budgets[key] = value
        for uid in sorted(self._readers.get(key, ())):
            self._set_pod(self.as_decoded(uid))

    def _charge_claim(self, key: Key) -> None:
        """kube-scheduler allocates a claim before its pod is bound, and may leave it after, so it is charged itself."""
        claim = self.objects.get(key)
        if isinstance(claim, DeviceClaim) and (taken := self._devices.taken_by(claim)):
            users = sorted(self.pods[uid].queue for uid in self._readers.get(key, ()))
            self.ledger.charge(key, *taken, queue=users[0] if users else "")
        else:
            self.ledger.discharge(key)

    def _set_pod(self, decoded: Pod) -> None:
        uid, old = decoded.uid, self.pods.get(decoded.uid)
        if old and old.node and not decoded.node:
            decoded = replace(decoded, node=old.node, record=old.record)  # An event from before the bind.
        reads: list[Key] = []

        def lookup(key: Key) -> Named | None:
            reads.append(key)
            return self.objects.get(key)

        pod, declaration = resolve(decoded, lookup, self.settings)
        gang = self.cache.of.get(uid)
        if pod == old and declaration == (gang.declarations[uid] if gang else self.lone.get(uid, declaration)):
            return
        self._index(uid, tuple(reads))
        if decoded.device_claims or decoded.volume_claims:
            self._unresolved[uid] = decoded
        self.pods[uid] = pod
        if pod.occupies:
            self.ledger.charge(uid, pod.node, pod.shape.requests, pod.queue)
        elif not pod.pending:
            self.ledger.discharge(uid)
        for key in reads if pod.claimed else ():
            self._charge_claim(key)
        if pod.pending and not declaration.name:
            self.lone[uid] = declaration
        else:
            self.lone.pop(uid, None)
        self.cache.update(pod, declaration)
        self._changed(old, pod)

    def _remove_pod(self, uid: str) -> None:
        if old := self.pods.pop(uid, None):
            self._index(uid, ())
            self._unresolved.pop(uid, None)
            self.lone.pop(uid, None)
            self.ledger.discharge(uid)
            self.cache.remove(uid)
            self._changed(old, None)

    def _changed(self, old: Pod | None, new: Pod | None) -> None:
        self.version += 1
        if new and new.terminating:
            self.terminating.add(new.uid)
        elif old:
            self.terminating.discard(old.uid)
        for pod, sign in ((old, -1), (new, 1)):
            if pod and pod.occupies and not pod.belongs_to_node:
                self.running[pod.queue, pod.priority] += sign
                if not self.running[pod.queue, pod.priority]:
                    del self.running[pod.queue, pod.priority]
        self._on_pod(old, new)

    def _index(self, uid: str, reads: tuple[Key, ...]) -> None:
        """Remembers which objects a pod was resolved from, to resolve it again when one of them changes."""
        for key in set(self._reads.pop(uid, ())):
            self._readers[key].discard(uid)
            if not self._readers[key]:
                del self._readers[key]
        if reads:
            self._reads[uid] = reads
        for key in reads:
            self._readers.setdefault(key, set()).add(uid)
