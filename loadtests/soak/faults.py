"""The faults. Each is a generator that yields while it waits, so that jobs and checks go on meanwhile."""

import signal
import threading
import time
from contextlib import contextmanager
from functools import partial

from loadtests.soak import etcd
from loadtests.soak.cluster import STAGE_NODES
from loadtests.soak.state import is_placed, node_of

LEASE, BLINK, LAG = 15, 25, 8
_MISTREATED = 6, 12
"""The least and the most seconds for which calls are."""


class Missed(Exception):
    """What a fault was to aim at never came about."""


def pause(seconds):
    yield from until(lambda: False, seconds)


def until(check, seconds):
    end = time.monotonic() + seconds
    while not (held := check()) and time.monotonic() < end:
        yield
    return held


def needed(check, what):
    if not (yield from until(check, 60)):
        raise Missed(what)


class Faults:
    def __init__(self, cluster, replicas, lease, chance, timeline):
        self._cluster, self._plane, self._state = cluster, cluster.plane, cluster.state
        self._replicas, self._lease, self._chance, self._timeline = replicas, lease, chance, timeline
        self._staged = []
        self.disturbed = False

    def inject(self, kind):
        self._timeline.say(f"fault: {kind}")
        try:
            yield from KINDS[kind](self)
            self._timeline.count(kind)
        except Missed as missed:
            self._timeline.say(f"{kind} missed its aim: it never happened that {missed}")
            self._timeline.count(f"{kind} missed")
        for replica in self._replicas:
            replica.proxy.heal()
        if self.disturbed:
            yield from self.recovery()
        self.disturbed = False
        yield from self._clear_stage()
        self._timeline.trace(f"healed: {kind}")

    def recovery(self):
        """Bounded, so that a Berth that never recovers does not stop the observer's clock."""

        def recovered():
            return all(one.is_ready() for one in self._replicas) and any(one.decides() for one in self._replicas)

        yield  # A step that blocked is put down to the fault, and not to the calm after it.
        yield from until(recovered, 3 * LEASE)

    def _holder(self):
        spec = self._plane.api.get(self._lease).json().get("spec", {})
        return spec.get("holderIdentity", "").partition("_")[0]

    def _leader_and_standby(self):
        yield from needed(self._holder, "the Lease had a holder")
        holder = self._holder()
        return sorted(self._replicas, key=lambda replica: replica.name != holder)

    def _stage(self, size, priority, scheduler_name=None, **options):
        scheduler_name = scheduler_name or self._chance.choice(self._cluster.scheduler_names)
        self._staged.append(name := self._cluster.stage(size, priority, scheduler_name, **options))
        return name

    def _runs(self, job):
        return job in self._state.jobs and not self._state.missing(job)

    def _waits(self, job):
        return job in self._state.jobs and self._state.asks(job)

    def _clear_stage(self):
        if self._state.cordoned:
            self._cluster.cordon_stage(False)
        self._cluster.withdraw(*self._staged)
        yield from until(lambda: not any(map(self._state.members, self._staged)), 60)
        self._staged = []

    def freeze(self, alone):
        leader, _ = yield from self._leader_and_standby()
        self.disturbed = True
        leader.freeze(alone)
        yield from pause(LEASE + self._chance.uniform(3, 10))
        leader.thaw()

    def freeze_at_bind(self, alone):
        """The leader stops as it lifts a gang's gate, and goes on once its successor has given the nodes to another."""
        leader, _ = yield from self._leader_and_standby()
        frozen = threading.Event()

        def trigger(path, body):
            if "/pods/staged" in path and b"schedulingGates" in body:
                leader.freeze(alone)
                leader.proxy.before_write = None
                frozen.set()

        leader.proxy.before_write = trigger
        self._stage(STAGE_NODES, "", "berth-direct", gated=True)
        yield from needed(frozen.is_set, "the leader lifted a gate")
        self.disturbed = True
        rival = self._stage(STAGE_NODES, "high")
        yield from pause(LEASE + 1)
        if not (alone and leader.scheduler):  # Or else its kube-scheduler keeps the Lease, and nobody takes over.
            yield from until(partial(self._runs, rival), LEASE)
        leader.thaw()
        yield from pause(3)

    def handover(self):
        """The standby takes over before its watch has shown the last binds, and has a gang for those very nodes."""
        leader, standby = yield from self._leader_and_standby()
        self._cluster.cordon_stage(True)
        yield from needed(partial(self._waits, self._stage(STAGE_NODES, "low")), "a gang waited")
        yield from pause(1)
        self.disturbed = True
        # It grows for as long as the handover takes, so that a slow machine does not blunt it.
        standby.proxy.lag, standby.proxy.lagging = 10 * LAG, "/pods"
        first = self._stage(STAGE_NODES, "high")
        yield from needed(partial(self._waits, first), "a second gang waited")
        yield from pause(1)
        self._cluster.cordon_stage(False)
        yield from needed(partial(self._runs, first), "the leader bound a gang")
        leader.stop(signal.SIGTERM)
        yield from until(lambda: self._holder() == standby.name, 2 * LEASE)
        yield from pause(LAG)
        leader.start()

    def kill(self):
        leader, standby = yield from self._leader_and_standby()
        self.disturbed = True
        standby.proxy.lag = self._chance.choice((0, LAG, LEASE + LAG))
        leader.stop(signal.SIGKILL)
        yield from until(lambda: self._holder() == standby.name, 2 * LEASE)
        yield from pause(3)
        leader.start()

    def mistreat(self, **how):
        self.disturbed = True
        for replica in self._replicas:
            vars(replica.proxy).update(how)
        yield from pause(self._chance.uniform(*_MISTREATED))

    def lag(self):
        yield from self.mistreat(lag=self._chance.uniform(2, LAG), lagging=self._chance.choice(("", "/pods", "/jobs")))

    @contextmanager
    def _watches_cut(self):
        self.disturbed = True
        for replica in self._replicas:
            replica.proxy.refuses_watches = True
            replica.proxy.cut_watches()
        yield
        for replica in self._replicas:
            replica.proxy.refuses_watches = False

    def cut(self):
        for _ in range(2):
            with self._watches_cut():
                yield from pause(self._chance.uniform(0, 3))
            yield from pause(self._chance.uniform(1, 3))

    def compact(self):
        """While the replicas have no watch, so that the versions from which they go on are gone."""
        with self._watches_cut():
            yield from pause(4)
            etcd.compact(self._plane)

    def restart(self):
        self.disturbed = True
        self._plane.apiserver.stop()
        time.sleep(self._chance.uniform(0, 5))
        self._plane.apiserver.start()
        self._plane.await_api()
        yield

    def restore(self, bump):
        """To when a gang that now runs was pending. Kubernetes' own programs are restarted, and Berth is not."""
        cluster = self._cluster
        yield from needed(lambda: not self._state.down, "every node was up")
        cluster.cordon_stage(True)
        gang = self._stage(STAGE_NODES, "")
        yield from needed(partial(self._waits, gang), "a gang waited")
        saved = cluster.observer.save()
        etcd.back_up(self._plane)
        cluster.cordon_stage(False)
        yield from needed(partial(self._runs, gang), "the gang ran")
        yield from pause(self._chance.uniform(1, 6))
        self.disturbed = True
        etcd.restore(self._plane, bump)
        for replica in self._replicas:
            if replica.scheduler:
                replica.scheduler.stop()
        cluster.restored(saved)
        cluster.cordon_stage(False)
        yield from self.recovery()
        self.disturbed = False
        yield from needed(partial(self._runs, gang), "the gang ran again")

    def blink(self, share):
        """First a node of a high gang that could have a low one's in its place, and then those of other high jobs."""
        state, high, low = self._state, self._stage(2, "high"), self._stage(STAGE_NODES - 2, "low")
        yield from needed(lambda: self._runs(high) and self._runs(low), "a high and a low gang ran")
        yield from pause(1)
        urgent = [pod for pod in state.pods.values() if is_placed(pod) and pod["spec"].get("priority", 0) > 0]
        aimed, next_best = {min(map(node_of, state.members(high, is_placed)))}, set(map(node_of, urgent))
        nodes = sorted((state.leaf_of.keys() - state.stage - state.down.keys()) | aimed)
        self._chance.shuffle(nodes)
        nodes.sort(key=lambda node: (node not in aimed, node not in next_best))
        blinking = nodes[: max(1, int(share * len(state.leaf_of)))]
        for node in blinking:
            self._cluster.set_ready(node, False)
            self._timeline.count("nodes blinked")
        yield from pause(BLINK)
        for node in blinking:
            self._cluster.set_ready(node, True)
        yield from pause(1)

    def death(self):
        """The node is still dead during the next fault."""
        state = self._state
        self._cluster.kill_node(self._chance.choice(sorted(state.leaf_of.keys() - state.stage - state.down.keys())))
        yield from pause(10)


KINDS = {
    "freeze": partial(Faults.freeze, alone=False),
    "freeze-berth": partial(Faults.freeze, alone=True),
    "freeze-at-bind": partial(Faults.freeze_at_bind, alone=False),
    "freeze-berth-at-bind": partial(Faults.freeze_at_bind, alone=True),
    "handover": Faults.handover,
    "kill": Faults.kill,
    "lag": Faults.lag,
    "cut": Faults.cut,
    "throttle": partial(Faults.mistreat, throttled=0.4),
    "slow": partial(Faults.mistreat, slow=0.5),
    "lose": partial(Faults.mistreat, lost=0.3),
    "restart": Faults.restart,
    "compact": Faults.compact,
    "restore": partial(Faults.restore, bump=False),
    "restore-bumped": partial(Faults.restore, bump=True),
    "blink": partial(Faults.blink, share=0),
    "blink-third": partial(Faults.blink, share=1 / 3),
    "death": Faults.death,
}
ENDING_BERTH = {"handover", "kill"}
