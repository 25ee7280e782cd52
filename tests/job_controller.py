"""A stand-in for the controller of Indexed Jobs, for the world on virtual time. tests/e2e has the real one."""

from collections import Counter
from itertools import count

from scheduler.kube.common import seconds
from scheduler.model.text import timestamp
from tests.builders import merged, template, thing

INDEX = "batch.kubernetes.io/job-completion-index"


def job(name, pods, gpus=8, *, retries=0, labels=None, spec=None, namespace="default", **options):
    """With more than one pod it is a gang."""
    labels = ({"berth.dev/gang": name} if pods > 1 else {}) | (labels or {})
    sizes = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": retries}
    whole = sizes | {"template": template(gpus, labels=labels, **options)} | (spec or {})
    return thing("batch/v1", "Job", name, whole, namespace=namespace)


class JobController:
    def __init__(self, world):
        self._world, self._serial = world, count()
        self._active = {}
        """By Job: the key of the pod that it has for each index."""
        self._keys = {}
        self.failures = Counter()
        self.paused = False

    def run(self, *jobs):
        for meta in (document["metadata"] for document in jobs):
            self._active[meta["name"]], self._keys[meta["name"]] = {}, ("Job", meta["namespace"], meta["name"])
        self._world.add(*jobs)

    def _document(self, name):
        return self._world.store.get(self._keys.get(name, ("Job", "default", name)))

    def is_suspended(self, name):
        return bool(self._document(name)["spec"].get("suspend"))

    def has_ended(self, name):
        return bool(self._document(name).get("status", {}).get("conditions"))

    def sync(self):
        """True if it changed anything."""
        return not self.paused and any(self._sync(name, pods) for name, pods in self._active.items())

    def _sync(self, name, active):
        world, changed, document = self._world, False, self._document(name)
        for index, key in list(active.items()):
            pod = world.models.get(key)
            if pod is None or pod.terminating or pod.phase == "Failed":
                self.failures[name] += 1
                del active[index]
        if document and not self.has_ended(name) and (status := self._new_status(name, document)):
            world.patch(name, settle=False, status=status)
            return True
        if document is None or self.has_ended(name) or document["spec"].get("suspend"):
            for index in [index for index, key in active.items() if not world.models[key].finished]:
                changed = self._delete(world.models[active.pop(index)])
            return changed
        for index in sorted(set(range(document["spec"]["parallelism"])) - active.keys()):
            active[index], changed = self._create(document, index), True
        return changed

    def _new_status(self, name, document):
        """As in 1.34, a start time outlasts a suspension, and the deadline is checked against it on resuming."""
        spec, now = document["spec"], self._world.now
        started = seconds(document.get("status", {}).get("startTime"))
        timed = "activeDeadlineSeconds" in spec and not spec.get("suspend")
        if self.failures[name] > spec["backoffLimit"] or (
            timed and started and now >= started + spec["activeDeadlineSeconds"]
        ):
            return {"conditions": [{"type": "Failed", "status": "True"}]}
        return {"startTime": timestamp(now)} if timed and not started else None

    def _delete(self, pod):
        if pod.node:
            due = timestamp(self._world.now + pod.grace)
            self._world.patch(pod.name, settle=False, metadata={"deletionTimestamp": due})
        else:
            self._world.delete(pod.name, settle=False)
        return True

    def _create(self, document, index):
        meta = document["metadata"]
        name = f"{meta['name']}-{next(self._serial):03}-{index}"
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": True}
        own = {
            "name": name,
            "namespace": meta["namespace"],
            "uid": name,
            "ownerReferences": [owner],
            "labels": {INDEX: str(index)},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": own, "status": {}}
        self._world.add(merged(document["spec"]["template"], pod), settle=False)
        return "Pod", name
