"""Users who submit jobs, and stand-ins for the kubelets and for the controller that clears dead nodes."""

import json
import queue
import random
import threading
import time
from collections import Counter
from contextlib import suppress
from itertools import count

import httpx

from loadtests.soak.observer import Observer, takes_room
from scheduler.model import keys
from tests.builders import merged, node
from tests.e2e.control_plane import PODS
from tests.e2e.workloads import job

JOBS = "/apis/batch/v1/namespaces/default/jobs"
NODES = [node(f"{leaf}{index}") for leaf in "abcd" for index in range(8)]
QUEUES = {"red": {"guaranteed": 64, "limit": 96}, "blue": {"guaranteed": 96}, "default": {}}
OUTSTANDING = 36
"""Jobs at any time. They ask for about a third more than the cluster has."""
_CLEARED_AFTER, _BACK_AFTER = 15, 40


def _job_of(pod):
    return pod["metadata"]["labels"]["job-name"]


class Cluster:
    def __init__(self, plane, seed):
        self.plane, self.chance, self.serial = plane, random.Random(seed), count()
        self.observer = Observer(NODES, {"red": QUEUES["red"]["limit"]})
        self.durations, self.hurt, self.counts = {}, set(), Counter()
        self._events, self._started, self._ended = queue.SimpleQueue(), {}, set()
        plane.create(NODES)
        threading.Thread(target=self._watch, daemon=True).start()

    def _watch(self):
        query = {"watch": "true", "resourceVersion": self.plane.api.get(PODS).json()["metadata"]["resourceVersion"]}
        try:
            while True:
                with self.plane.api.stream("GET", PODS, params=query, timeout=None) as stream:
                    for event in map(json.loads, stream.iter_lines()):
                        query["resourceVersion"] = event["object"]["metadata"]["resourceVersion"]
                        self._events.put((event["type"], event["object"], time.monotonic()))
        except (httpx.HTTPError, KeyError, RuntimeError) as error:
            self._events.put(error)

    def submit(self):
        chance, name = self.chance, f"j{next(self.serial)}"
        size = chance.choice((1, 1, 1, 1, 1, 2, 2, 4, 6))
        gpus = chance.choice((1, 2, 4, 8)) if size == 1 else chance.choice((4, 8, 8))
        size, gpus = (24, 1) if chance.random() < 0.04 else (size, gpus)
        notes = {keys.MOVABLE: chance.choice(("true", "false"))} | (
            {keys.REQUIRED_TOPOLOGY: "leaf"} if size in (2, 4) else {}
        )
        options = {
            "schedulerName": chance.choice(("berth", "berth-direct")),
            "priorityClassName": chance.choice(("low", "", "", "", "high")),
        }
        labels = {keys.QUEUE: chance.choice(list(QUEUES))}
        more = {"backoffLimit": 100, "template": {"metadata": {"labels": labels}}}
        made = merged(job(name, size, gpus, notes=notes, **options), {"spec": more})
        if size == 1 and chance.random() < 0.5:
            del made["spec"]["template"]["metadata"]["labels"][keys.GANG]
        self.plane.create(made)
        self.durations[name] = chance.uniform(10, 50)

    def kill_a_node(self):
        name = self.chance.choice(NODES)["metadata"]["name"]
        if name not in self.observer.dead_since:
            self.observer.dead_since[name] = time.monotonic()
            self._set_ready(name, "Unknown")
            self.counts["nodes died"] += 1

    def _set_ready(self, name, status):
        self.plane.patch(
            f"/api/v1/nodes/{name}/status", {"status": {"conditions": [{"type": "Ready", "status": status}]}}
        )

    def step(self):
        while not self._events.empty():
            if isinstance(event := self._events.get(), Exception):
                raise event
            self.observer.see(*event)
        now = time.monotonic()
        self.observer.check_lasting(now)
        self._run_pods(now)
        for name, since in list(self.observer.dead_since.items()):
            if now > since + _BACK_AFTER:
                del self.observer.dead_since[name]
                self._set_ready(name, "True")

    def _run_pods(self, now):
        """A job makes progress only while all its pods run."""
        pods, dead = self.observer.pods, self.observer.dead_since
        halted = {_job_of(pod) for pod in pods.values() if "nodeName" not in pod["spec"] and not _is_over(pod)}
        self._ended &= pods.keys()
        for name, pod in pods.items():
            if name in self._ended or not takes_room(pod):
                continue
            owner, node_name = _job_of(pod), pod["spec"]["nodeName"]
            if node_name in dead:
                self.hurt.add(owner)
                if now > dead[node_name] + _CLEARED_AFTER:
                    self._end(name, "Failed")
            elif "deletionTimestamp" in pod["metadata"]:
                self._end(name, "Failed")
            elif pod["status"]["phase"] == "Pending":
                self._set_phase(name, "Running")
                self._started[owner] = now
            elif owner not in halted and now > self._started[owner] + self.durations[owner]:
                self._end(name, "Succeeded")

    def _set_phase(self, name, phase):
        with suppress(httpx.HTTPStatusError):  # It has been deleted meanwhile.
            self.plane.set_phase(phase, name)

    def _end(self, name, phase):
        self._ended.add(name)
        self._set_phase(name, phase)
        if phase == "Failed":
            self.plane.api.delete(f"{PODS}/{name}?gracePeriodSeconds=0")

    def collect_jobs(self):
        """Deletes those that are complete, and returns how many are left."""
        jobs = self.plane.api.get(JOBS).json()["items"]
        for done in (one for one in jobs if "completionTime" in one["status"]):
            name = done["metadata"]["name"]
            if done["status"].get("failed") and name not in self.hurt:
                self.observer.complain(f"{name} had a failure counted, though none of its nodes died")
            self.plane.api.delete(f"{JOBS}/{name}?propagationPolicy=Background")
            self.counts["jobs completed"] += 1
        return sum("completionTime" not in one["status"] for one in jobs)


def _is_over(pod):
    return "deletionTimestamp" in pod["metadata"] or pod["status"]["phase"] != "Pending"
