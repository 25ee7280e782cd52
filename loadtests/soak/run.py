"""One run: faults in a seeded order, then a still cluster, then an empty one."""

import random
import time
from collections import Counter
from contextlib import ExitStack
from statistics import linear_regression

from loadtests.soak.cluster import Cluster, queues
from loadtests.soak.faults import ENDING_BERTH, Faults, pause, until
from loadtests.soak.replicas import ProxiedReplica
from loadtests.soak.timeline import Timeline
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release
from tests.e2e.workloads import prepare

PATHS = {"extender": ({}, ("berth", "berth-direct")), "direct": ({"directOnly": True}, ("berth-direct",))}
"""The chart's values, and the names that jobs ask for."""
MOVES = {"mode": "move", "cooldown": 30, "max_work_lost": 10}
DRAINING = 900
"""A Job that has lost many pods waits up to ten minutes before it replaces them."""
LONG = 1200
"""A run of this many seconds also watches memory, and ends no Berth in its second half."""
WARMING = 0.75
"""The share of the run after which memory must be level."""
MOST_GROWTH = 0.01
EXPECTED = ("jobs whole", "jobs complete", "looks at a waiting job")
EXPECTED_IF_LONG = ("starts after a stop", "moves", "resumptions", "binds under a limit", "binds within a leaf")


def growth(readings):
    """By the trend, so that no single reading decides it."""
    slope, start = linear_regression(range(len(readings)), readings)
    return slope * (len(readings) - 1) / start


def leaks(readings, minutes):
    """The last readings of each replica that leaks, given each minute's for all of them.

    A standby that begins to lead grows too, but only to what a leader has needed before.
    """
    warm = int(WARMING * minutes)
    needed = max(resident for minute in readings[:warm] for resident in minute if resident)
    lasts = zip(*readings[warm:minutes], strict=True)
    return [own for own in lasts if growth(own) > MOST_GROWTH and own[-1] > needed]


class Run:
    def __init__(self, options, cluster, replicas, lease, timeline):
        self._options, self._cluster, self._replicas, self._timeline = options, cluster, replicas, timeline
        self._observer, self._chance = cluster.observer, random.Random(f"order {options.seed}")
        self._faults = Faults(cluster, replicas, lease, random.Random(f"faults {options.seed}"), timeline)
        self._long = options.seconds >= LONG and not options.once
        self._began, self._readings, self._tried = time.monotonic(), [], set()
        self._this_minute = [[] for _ in replicas]

    @property
    def _elapsed(self):
        return time.monotonic() - self._began

    def play(self):
        for _ in self._script():
            self._cluster.step()
            self._observer.check_lasting(time.monotonic(), self._faults.disturbed)
            for replica in self._replicas:
                replica.restart_ended(self._observer.complain)
            self._read_memory()
            time.sleep(0.3)
        self._judge()

    def _read_memory(self):
        """Each minute's least. A burst of binds opens connections, whose buffers come to 3% until they are closed."""
        for replica, seen in zip(self._replicas, self._this_minute, strict=True):
            seen += [] if replica.stopped else [replica.resident()]
        if self._elapsed // 60 > len(self._readings):
            self._readings.append([min(seen, default=None) for seen in self._this_minute])
            self._this_minute, done = [[] for _ in self._replicas], self._observer.checked["jobs complete"]
            self._timeline.say(f"{len(self._readings)} min: {done} jobs complete, {self._readings[-1]} MB resident")

    def _script(self):
        cluster, observer = self._cluster, self._observer
        yield from self._faults.recovery()
        yield from pause(8)
        for kind in self._kinds():
            if kind:
                self._tried.add(kind)
                yield from self._faults.inject(kind)
            yield from pause(self._chance.uniform(1, 3) if self._options.once else self._chance.uniform(3, 15))
        self._timeline.say("no more faults; no job comes or ends until all that fits has started")
        cluster.outstanding = cluster.pace = 0
        yield from pause(2)
        yield from until(lambda: observer.settled or observer.violations, DRAINING)
        self._timeline.say("draining")
        cluster.pace = 50
        if not (yield from until(lambda: not cluster.submitted or observer.violations, DRAINING)):
            observer.complain(f"these jobs never completed: {', '.join(sorted(cluster.submitted))}")

    def _kinds(self):
        """In rounds that have each once. None stands for one that is left out."""
        options = self._options
        while True:
            for kind in self._chance.sample(options.faults, len(options.faults)):
                if self._elapsed > options.seconds:
                    return
                yield None if self._long and kind in ENDING_BERTH and self._elapsed > options.seconds / 2 else kind
            if options.once:
                return

    def _judge(self):
        observer, counts, minutes = self._observer, self._timeline.counts, self._options.seconds // 60
        for own in leaks(self._readings, minutes) if self._long else ():
            observer.complain(f"memory grew: {own} MB")
        lines = [line for replica in self._replicas for line in replica.logged()]
        for line in lines:
            if line["level"] == "error":
                observer.complain(f"Berth logged {line}")
        unseen = [what for what in EXPECTED + EXPECTED_IF_LONG * self._long if not observer.checked[what]]
        for what in unseen + sorted(kind for kind in self._tried if not counts[kind]):
            observer.complain(f"the run never came to {what!r}, so it shows too little")
        decisions = Counter(line["message"] for line in lines if "gang" in line)
        tallies = {"injected": counts, "checked": observer.checked, "excused": observer.excused, "decided": decisions}
        for title, tally in tallies.items():
            listed = ", ".join(f"{what} {count}" for what, count in sorted((+tally).items()))
            self._timeline.say(f"{title}: {listed or 'nothing'}")


def soak(options, folder):
    """Returns the violations."""
    values, scheduler_names = PATHS[options.path]
    settings = {"queues": queues(options.nodes), "defragmentation": MOVES}
    # The API server's cache hides a compaction from watches, so odd seeds run with none for pods.
    flags = ["--watch-cache-sizes=pods#0"] if options.seed % 2 else []
    with ExitStack() as stack:
        timeline = Timeline(stack.enter_context((folder / "timeline.log").open("w")))
        timeline.trace(vars(options))
        plane = stack.enter_context(ControlPlane(folder, audit=False, flags=flags))
        prepare(plane)
        release = Release(plane, folder, checkout=options.checkout, settings=settings, **values)
        replicas = [
            stack.enter_context(ProxiedReplica(release, name, options.seed, timeline)) for name in ("pod-a", "pod-b")
        ]
        cluster = Cluster(plane, options.nodes, scheduler_names, random.Random(f"jobs {options.seed}"), timeline)
        Run(options, cluster, replicas, release.lease, timeline).play()
        if cluster.observer.violations:
            (folder / "objects.yaml").write_text(plane.kubectl("get", "nodes,jobs,pods,events", "-oyaml").stdout)
        return cluster.observer.violations
