"""Users who submit jobs, and stand-ins for the kubelets and for the controller that watches nodes."""

import math
import time
from contextlib import suppress
from itertools import count

import httpx

from loadtests.soak.feed import JOBS, Feed
from loadtests.soak.observer import Observer
from loadtests.soak.state import STAGE, has_condition, is_leaving, is_pending, job_of, name_of, node_of, takes_room
from scheduler.model import keys
from scheduler.model.text import timestamp
from tests.builders import merged, node
from tests.e2e.control_plane import PODS
from tests.e2e.workloads import job

STAGE_NODES, FEWEST_NODES = 4, 20
_STAGE_TAINT = {"key": STAGE, "effect": "NoSchedule"}
_CLEARED_AFTER, _BACK_AFTER = 15, 40


def queues(size):
    shared = size - STAGE_NODES
    return {"red": {"guaranteed": 2 * shared, "limit": 3 * shared}, "blue": {"guaranteed": 3 * shared}, "default": {}}


def _nodes(size):
    shared = [node(f"{'abcd'[index % 4]}{index // 4}") for index in range(size - STAGE_NODES)]
    kept = {"labels": {STAGE: "true"}, "spec": {"taints": [_STAGE_TAINT]}}
    return shared + [node(f"s{index}", **kept) for index in range(STAGE_NODES)]


class Cluster:
    def __init__(self, plane, size, scheduler_names, chance, timeline):
        self.plane, self.scheduler_names, self._chance, self._timeline = plane, scheduler_names, chance, timeline
        self.observer = Observer(_nodes(size), queues(size), timeline)
        self.state = self.observer.state
        self.outstanding = (size - STAGE_NODES) * 9 // 8
        """Jobs at any time. They ask for about a third more than the cluster has."""
        self.pace = 1
        """How fast jobs get through their work."""
        self.dead_since, self.submitted = {}, set()
        self._serial, self._stage_serial = count(), count()
        self._durations, self._started, self._ended = {}, {}, set()
        plane.create(_nodes(size))
        self.feed = Feed(plane, self.observer)

    def _create(self, name, size, gpus, queue, duration, *, lone=False, **options):
        more = {"backoffLimit": 100, "template": {"metadata": {"labels": {keys.QUEUE: queue}}}}
        made = merged(job(name, size, gpus, **options), {"spec": more})
        if lone:
            del made["spec"]["template"]["metadata"]["labels"][keys.GANG]
        self.plane.create(made)
        self._durations[name] = duration
        self._timeline.trace(f"{name} is submitted to {queue}: {size} x {gpus} GPUs, {options}")
        return name

    def _submit(self):
        chance, name = self._chance, f"j{(number := next(self._serial))}"
        size = chance.choice((1, 1, 1, 1, 1, 2, 2, 4, 6))
        gpus = chance.choice((1, 2, 4, 8)) if size == 1 else chance.choice((4, 8, 8))
        size, gpus = (24, 1) if chance.random() < 0.04 else (size, gpus)
        in_one_leaf = {keys.REQUIRED_TOPOLOGY: "leaf"} if size in (2, 4) else {}
        options = {
            "notes": {keys.MOVABLE: chance.choice(("true", "false")), keys.NOTICE: "0" if number % 3 else "3s"}
            | in_one_leaf,
            "schedulerName": chance.choice(self.scheduler_names),
            "priorityClassName": chance.choice(("low", "", "", "", "high")),
            "schedulingGates": [{"name": keys.GANG}] if chance.random() < 0.3 else [],
            "lone": size == 1 and chance.random() < 0.5,
        }
        self._create(name, size, gpus, chance.choice(("red", "blue", "default")), chance.uniform(10, 50), **options)
        self.submitted.add(name)

    def stage(self, size, priority, scheduler_name, gated=False):
        """A gang for the kept nodes, which runs until it is withdrawn."""
        options = {"nodeSelector": {STAGE: "true"}, "tolerations": [_STAGE_TAINT], "priorityClassName": priority}
        options |= {"schedulerName": scheduler_name, "schedulingGates": [{"name": keys.GANG}] if gated else []}
        return self._create(f"staged{next(self._stage_serial)}", size, 8, "default", math.inf, **options)

    def withdraw(self, *names):
        for name in names:
            self.plane.api.delete(f"{JOBS}/{name}?propagationPolicy=Background")

    def cordon_stage(self, cordoned):
        for name in sorted(self.state.stage):
            self.plane.patch(f"/api/v1/nodes/{name}", {"spec": {"unschedulable": cordoned}})
        self.state.cordoned = set(self.state.stage if cordoned else ())

    def set_ready(self, name, ready):
        self._timeline.trace(f"{name} is {'ready' if ready else 'unreachable'}")
        (self.observer.node_back if ready else self.observer.node_down)(name)
        now = timestamp(time.time())
        condition = {"type": "Ready", "status": "True" if ready else "Unknown", "lastTransitionTime": now}
        taints = [_STAGE_TAINT] if name in self.state.stage else []
        for effect in () if ready else ("NoSchedule", "NoExecute"):
            taints.append({"key": "node.kubernetes.io/unreachable", "effect": effect, "timeAdded": now})
        self.plane.patch(f"/api/v1/nodes/{name}/status", {"status": {"conditions": [condition]}})
        self.plane.patch(f"/api/v1/nodes/{name}", {"spec": {"taints": taints}})

    def kill_node(self, name):
        self.dead_since[name] = time.monotonic()
        self.set_ready(name, False)

    def restored(self, saved):
        self.observer.restore(saved)
        self.feed.list_again()
        self.submitted = {name for name in self.state.jobs if self._durations[name] < math.inf}
        self._ended.clear()

    def step(self):
        self.feed.catch_up()
        now = time.monotonic()
        self._run_pods(now)
        for name, since in list(self.dead_since.items()):
            if now > since + _BACK_AFTER and not self.state.used(node_of)[name]:
                del self.dead_since[name]
                self.set_ready(name, True)
        for done in [name for name in self.submitted if has_condition(self.state.jobs.get(name, {}), "Complete")]:
            self.withdraw(done)
            self.submitted.remove(done)
        if len(self.submitted) < self.outstanding:
            self._submit()

    def _run_pods(self, now):
        """A job makes progress only while all its pods run. The kubelet of a node that is down does nothing."""
        state = self.state
        halted = {
            job_of(pod)
            for pod in state.pods.values()
            if is_pending(pod) or (takes_room(pod) and node_of(pod) in state.down)
        }
        self._ended &= state.pods.keys()
        for name, pod in state.pods.items():
            if name in self._ended or not node_of(pod):
                continue
            owner = job_of(pod)
            if not takes_room(pod):
                if is_leaving(pod):
                    self._end(pod, pod["status"]["phase"], remove=True)
            elif node_of(pod) in state.down:
                if now > self.dead_since.get(node_of(pod), now) + _CLEARED_AFTER:
                    self._end(pod, "Failed", remove=True)
            elif is_leaving(pod):
                self._end(pod, "Failed", remove=True)
            elif pod["status"]["phase"] == "Pending":
                self._set_phase(name, "Running")
                self._started[owner] = now
            elif owner not in halted and (now - self._started[owner]) * self.pace > self._durations[owner]:
                self._end(pod, "Succeeded")

    def _set_phase(self, name, phase):
        with suppress(httpx.HTTPStatusError):  # It has been deleted meanwhile.
            self.plane.set_phase(phase, name)

    def _end(self, pod, phase, remove=False):
        self._set_phase(name_of(pod), phase)
        if remove:
            self._ended.add(name_of(pod))
            self.plane.api.delete(f"{PODS}/{name_of(pod)}?gracePeriodSeconds=0")
