"""The invariants, checked on every event of a pod. It asks Berth nothing."""

import json
from collections import Counter, defaultdict

from scheduler.kube.samples import LEAF
from scheduler.model import keys

GPUS_EACH = 8
HEALING = 90
"""Seconds that a gang may stay cut off, or a bound pod marked as not scheduled. A change of leader fits within it."""
NOTICE = 10
"""Seconds within which no more pods may go to a node that has died."""


def gpus(pod):
    return int(pod["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"])


def takes_room(pod):
    return "nodeName" in pod["spec"] and pod["status"]["phase"] not in ("Succeeded", "Failed")


def record(pod):
    return json.loads(pod["metadata"].get("annotations", {}).get(keys.PLAN, "null"))


class Observer:
    def __init__(self, nodes, limits):
        self.leaf_of = {node["metadata"]["name"]: node["metadata"]["labels"][LEAF] for node in nodes}
        self.limits, self.pods, self.dead_since = limits, {}, {}
        self.violations, self.binds = {}, Counter()
        self._ranks, self._wrong_since = defaultdict(set), {}

    def see(self, kind, pod, now):
        name = pod["metadata"]["name"]
        was_bound = "nodeName" in self.pods.get(name, {"spec": {}})["spec"]
        if kind == "DELETED":
            self.pods.pop(name, None)
            return
        self.pods[name] = pod
        if takes_room(pod) and not was_bound:
            self.binds[pod["spec"]["schedulerName"]] += 1
            self._check_bind(pod, now)

    def _check_bind(self, pod, now):
        meta, node = pod["metadata"], pod["spec"]["nodeName"]
        placed = [other for other in self.pods.values() if takes_room(other)]
        if sum(gpus(other) for other in placed if other["spec"]["nodeName"] == node) > GPUS_EACH:
            self.complain(f"{meta['name']} overfills {node}")
        if now > self.dead_since.get(node, now) + NOTICE:
            self.complain(f"{meta['name']} went to the dead node {node}")
        working = [other for other in placed if other["spec"]["nodeName"] not in self.dead_since]
        queue = meta["labels"].get(keys.QUEUE)
        used = sum(gpus(other) for other in working if other["metadata"]["labels"].get(keys.QUEUE) == queue)
        if used > self.limits.get(queue, used):
            self.complain(f"{meta['name']} takes queue {queue} past its limit")
        if plan := record(pod):
            self._ranks[plan["run"]].add(plan["rank"])
            peers = [other for other in working if (record(other) or {}).get("run") == plan["run"]]
            staying = (other for other in peers if "deletionTimestamp" not in other["metadata"])
            leaves = {self.leaf_of[other["spec"]["nodeName"]] for other in staying}
            if keys.REQUIRED_TOPOLOGY in meta["annotations"] and len(leaves) > 1:
                self.complain(f"{meta['name']} left its gang's leaf")

    def check_lasting(self, now):
        wrong = set()
        for name, pod in self.pods.items():
            conditions = pod["status"].get("conditions", []) if takes_room(pod) else ()
            if any(one["type"] == "PodScheduled" and one["status"] != "True" for one in conditions):
                wrong.add(f"{name} is bound, and marked as not scheduled")
            if takes_room(pod) and (plan := record(pod)) and len(self._ranks[plan["run"]]) < plan["size"]:
                wrong.add(f"the gang of {name} started in part")
        self._wrong_since = {what: self._wrong_since.get(what, now) for what in wrong}
        for what, since in self._wrong_since.items():
            if now > since + HEALING:
                self.complain(what)

    def complain(self, what):
        if what not in self.violations:
            self.violations[what] = None
            print(f"VIOLATION: {what}", flush=True)
