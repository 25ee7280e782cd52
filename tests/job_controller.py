"""A stand-in for the controller of Indexed Jobs, for the world on virtual time. tests/e2e has the real one."""

from collections import Counter
from itertools import count

from scheduler.model.text import timestamp
from tests.builders import merged, template, thing

INDEX = "batch.kubernetes.io/job-completion-index"


def job(name, pods, gpus=8, *, retries=0, labels=None, spec=None, **options):
    """With more than one pod it is a gang."""
    labels = ({"berth.dev/gang": name} if pods > 1 else {}) | (labels or {})
    sizes = {"completionMode": "Indexed", "completions": pods, "parallelism": pods, "backoffLimit": retries}
    return thing("batch/v1", "Job", name, sizes | {"template": template(gpus, labels=labels, **options)} | (spec or {}))


class JobController:
    def __init__(self, world):
        self._world, self._serial = world, count()
        self._active = {}
        """By Job: the key of the pod that it has for each index."""
        self.failures = Counter()
        self.paused = False

    def run(self, *jobs):
        self._active |= {document["metadata"]["name"]: {} for document in jobs}
        self._world.add(*jobs)

    def is_suspended(self, name):
        return bool(self._world.store["Job", "default", name]["spec"].get("suspend"))

    def sync(self):
        """True if it changed anything."""
        return not self.paused and any(self._sync(name, pods) for name, pods in self._active.items())

    def _sync(self, name, active):
        world, changed = self._world, False
        document = world.store.get(("Job", "default", name))
        for index, key in list(active.items()):
            pod = world.models.get(key)
            if pod is None or pod.terminating or pod.phase == "Failed":
                self.failures[name] += 1
                del active[index]
        if document and self.failures[name] > document["spec"]["backoffLimit"] and "status" not in document:
            world.patch(name, settle=False, status={"conditions": [{"type": "Failed", "status": "True"}]})
            return True
        if document is None or "status" in document or document["spec"].get("suspend"):
            for index in [index for index, key in active.items() if not world.models[key].finished]:
                changed = self._delete(world.models[active.pop(index)])
            return changed
        for index in sorted(set(range(document["spec"]["parallelism"])) - active.keys()):
            active[index], changed = self._create(document, index), True
        return changed

    def _delete(self, pod):
        if pod.node:
            self._world.patch(pod.name, settle=False, metadata={"deletionTimestamp": timestamp(self._world.now + 30)})
        else:
            self._world.delete(pod.name, settle=False)
        return True

    def _create(self, document, index):
        meta = document["metadata"]
        name = f"{meta['name']}-{next(self._serial):03}-{index}"
        owner = {"apiVersion": "batch/v1", "kind": "Job", "name": meta["name"], "uid": meta["uid"], "controller": True}
        own = {
            "name": name,
            "namespace": "default",
            "uid": name,
            "ownerReferences": [owner],
            "labels": {INDEX: str(index)},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": own, "status": {}}
        self._world.add(merged(document["spec"]["template"], pod), settle=False)
        return "Pod", name
