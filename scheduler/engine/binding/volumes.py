"""Gets volumes for claims that wait for their first consumer, where no kube-scheduler will."""

import math
from collections.abc import Iterator

from cachetools import TTLCache

from scheduler.cluster.store import Store
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.model.actions import Annotate, ReserveVolume, Subject
from scheduler.model.node import Node
from scheduler.model.pod import Pod
from scheduler.model.selectors import HOSTNAME, matches
from scheduler.model.volumes import FREE_VOLUMES, RESERVED_VOLUMES, SELECTED_NODE, StorageClass, Volume, VolumeClaim
from scheduler.workloads.attachments.needs import cited
from scheduler.workloads.attachments.volumes import CLAIM

ASK_AGAIN = 2.0
"""A write that the watch has not shown by then is taken for lost."""
_FORGET_AFTER = 30.0


class VolumeBinder:
    def __init__(self, store: Store, work_queue: WorkQueue, outbox: Outbox) -> None:
        self._lookup, self._outbox = store.objects.get, outbox
        self._asked: TTLCache[str, None] = TTLCache(math.inf, ASK_AGAIN, work_queue.now)
        self._promised: TTLCache[str, tuple[object, str]] = TTLCache(math.inf, _FORGET_AFTER, work_queue.now)
        """Volumes that still look free until the watch shows them anew: each as it was, and the UID of its claim."""
        self._turned_down: TTLCache[str, str] = TTLCache(math.inf, _FORGET_AFTER, work_queue.now)
        """By the UID of a claim: the node that was selected for it and no longer is."""

    def claim_changing(self, claim: VolumeClaim) -> None:
        """A provisioner asks for another node by clearing the selected one, and may do so between two passes."""
        was = self._lookup(claim.key)
        if isinstance(was, VolumeClaim) and was.selected_node and not claim.selected_node:
            self._turned_down[was.uid] = was.selected_node

    def awaits_volumes(self, pod: Pod) -> bool:
        return not all(claim and self._has_volume(claim) for claim in self._claims(pod))

    def _claims(self, pod: Pod) -> Iterator[VolumeClaim | None]:
        for name in (*pod.volume_claims, *(f"{pod.name}-{volume}" for volume, _ in pod.scratch_volumes)):
            claim = self._lookup((CLAIM, pod.namespace, name))
            yield claim if isinstance(claim, VolumeClaim) else None

    def _has_volume(self, claim: VolumeClaim) -> bool:
        return claim.bound and self._lookup(("PersistentVolume", "", claim.volume)) is not None

    def ask(self, pod: Pod, node: Node) -> str:
        """Asks for what is missing, and says why if that is in vain."""
        for claim in sorted(filter(None, self._claims(pod)), key=lambda claim: claim.request.size):
            if claim.volume or claim.selected_node or self._is_reserved(claim):
                continue
            if self._turned_down.pop(claim.uid, None) == node.name:
                return f"the provisioner of {cited(CLAIM, claim.name)} turned down node {node.name}"
            if claim.uid not in self._asked and not self._ask_for(claim, node):
                return f"node {node.name} has no volume left for {cited(CLAIM, claim.name)}"
        return ""

    def _is_reserved(self, claim: VolumeClaim) -> bool:
        reserved = RESERVED_VOLUMES.read(self._lookup, claim.name, claim.namespace)
        return any(volume.is_reserved_for(claim) for volume in reserved)

    def _ask_for(self, claim: VolumeClaim, node: Node) -> bool:
        subject = Subject(CLAIM, claim.namespace, claim.name, claim.uid)
        storage_class = self._lookup(("StorageClass", "", claim.request.storage_class))
        if volume := min(self._free_for(claim, node), key=lambda one: (one.offer.size, one.name), default=None):
            self._promised[volume.name] = self._lookup(volume.key), claim.uid
            self._outbox.add(ReserveVolume(subject, volume.name))
        elif isinstance(storage_class, StorageClass) and storage_class.driver:
            self._outbox.add(Annotate(subject, {SELECTED_NODE: node.name}))
        else:
            return False
        self._asked[claim.uid] = None
        return True

    def _free_for(self, claim: VolumeClaim, node: Node) -> Iterator[Volume]:
        hosts = "", node.labels.get(HOSTNAME)
        return (
            volume
            for volume in FREE_VOLUMES.read(self._lookup, claim.request.storage_class)
            if volume.host in hosts
            and volume.satisfies(claim.request)
            and (volume.reach is None or any(matches(term, node.labels) for term in volume.reach))
            and not self._is_anothers(volume, claim)
        )

    def _is_anothers(self, volume: Volume, claim: VolumeClaim) -> bool:
        was, promised_to = self._promised.get(volume.name, (None, claim.uid))
        return promised_to != claim.uid and was is self._lookup(volume.key)
