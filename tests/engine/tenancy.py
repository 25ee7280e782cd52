"""A world of teams, in which disruption budgets and grace periods work as in Kubernetes."""

import re

from scheduler.model.actions import Refusal, Removal
from scheduler.model.objects import DisruptionBudget
from scheduler.model.text import timestamp
from tests.builders import merged
from tests.world import World

GRACE = 600
"""The default of timing.reclaim_grace."""
HONEST, ROGUE = {"namespace": "honest"}, {"namespace": "rogue"}


def teams(honest=None, rogue=None, **others):
    """Queues that are named after their namespaces."""
    queues = {"honest": honest or {}, "rogue": rogue or {}} | others
    return {name: {"namespaces": [name]} | queue for name, queue in queues.items()}


class Tenancy(World):
    def _remove(self, action):
        pod = self.models.get(action.pod.key)
        budgets = [one for one in self.models.values() if isinstance(one, DisruptionBudget) and pod and one.covers(pod)]
        if action.how is not Removal.DELETION and any(not one.allowed for one in budgets):
            return self.engine.write_finished(action, Refusal("it would violate the pod's disruption budget"))
        grace = action.grace or (pod and pod.grace)
        if pod and action.how is not Removal.DRY_EVICTION and (not pod.terminating or grace < pod.grace):
            self.removed.append(pod.name)
            since = pod.deletion_due - pod.grace if pod.terminating else self.now
            deleted = {"deletionTimestamp": timestamp(since + grace), "deletionGracePeriodSeconds": int(grace)}
            self._save(merged(self.store[pod.key], {"metadata": deleted}))
        return self.engine.write_finished(action, None)

    def wait(self, seconds):
        """Every pod takes the whole of its grace period."""
        end = self.now + seconds
        while self.now < end:
            super().wait(min(end - self.now, 10))
            if gone := [pod.name for pod in self.pods() if pod.terminating and pod.deletion_due <= self.now]:
                self.delete(*gone)

    def seconds_until(self, prefix, pods=1, most=2 * GRACE):
        began = self.now
        while len(self.where(prefix)) < pods:
            assert self.now < began + most, f"{prefix} does not start"
            self.wait(5)
        return self.now - began

    def gpus_of_namespace(self, namespace):
        return sum(pod.size.gpu for pod in self.pods() if pod.namespace == namespace and pod.occupies)

    def shown_in(self, namespace):
        """All that Berth has written where that namespace's members can read it."""
        documents = [one for one in self.store.values() if one["metadata"].get("namespace") == namespace]
        notes = [one for one in self.writes if getattr(one, "pod", None) and one.pod.namespace == namespace]
        shown = " ".join([*map(str, documents), *(getattr(note, "message", "") for note in notes)])
        return re.sub(r'"room_for":"[\w-]+[.-]\d+"', "", shown)  # A real UID is random, and these are made from names.
