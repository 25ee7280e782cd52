"""Prometheus metrics. Every label has a bounded set of values."""

import math
from collections import Counter as Tally
from collections.abc import Iterator, Mapping
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Metric, ProcessCollector
from prometheus_client.registry import Collector

from scheduler.analysis.loans import owed
from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.states import PublicState
from scheduler.model.actions import Decision, StopCause
from scheduler.model.amounts import CARD, amount_of, cards_in, in_units
from scheduler.model.decisions import Decided
from scheduler.model.objects import Workload
from scheduler.model.past_use import Meter
from scheduler.model.queues import DEFAULT_QUEUE, Queue
from scheduler.model.utilisation import summed
from scheduler.queries.capacity import capacity
from scheduler.queries.facts import Facts
from scheduler.queries.idle import UseNow
from scheduler.queries.models import CapacityQuery
from scheduler.queries.sight import Sight
from scheduler.queues.gpu_budgets import spending

_LATENCY = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5, 30, 120)
_WAIT = (1, 5, 15, 60, 300, 900, 3600, 4 * 3600, 12 * 3600, 86400)


class _Bounded:
    """Passes the first values that it sees, and calls the rest "other"."""

    def __init__(self, most: int) -> None:
        self._most, self._seen = most, set[str]()

    def __call__(self, value: object) -> str:
        if len(self._seen) < self._most:
            self._seen.add(str(value))
        return str(value) if str(value) in self._seen else "other"


class _Levels:
    """A gauge whose series are all set at once. One that is left out goes, as when a queue is removed."""

    def __init__(self, gauge: Gauge) -> None:
        self._gauge, self._series = gauge, set[tuple[str, ...]]()

    def set(self, values: Mapping[tuple[str, ...], float]) -> None:
        for labels in self._series - values.keys():
            self._gauge.remove(*labels)
        for labels, value in values.items():
            self._gauge.labels(*labels).set(value)
        self._series = {*values}


class Visible(Collector):
    """The metrics, with the series of namespaces that a caller may not list summed into one without that label."""

    def __init__(self, registry: CollectorRegistry, sight: Sight) -> None:
        self._registry, self._sight = registry, sight

    def collect(self) -> Iterator[Metric]:
        for family in self._registry.collect():
            samples, family.samples, sums = family.samples, [], dict[tuple[str, frozenset[tuple[str, str]]], float]()
            for sample in samples:
                if "namespace" not in sample.labels or self._sight.sees(sample.labels["namespace"]):
                    family.samples.append(sample)
                elif not sample.name.endswith("_created"):
                    key = sample.name, frozenset(pair for pair in sample.labels.items() if pair[0] != "namespace")
                    sums[key] = sums.get(key, 0) + sample.value
            for (name, labels), value in sums.items():
                family.add_sample(name, dict(labels), value)
            yield family


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)

        def histogram(name: str, text: str, buckets: tuple[float, ...], *labels: str) -> Histogram:
            return Histogram(f"berth_{name}", text, labels, buckets=buckets, registry=registry)

        def gauge(name: str, text: str, *labels: str) -> Gauge:
            return Gauge(f"berth_{name}", text, labels, registry=registry)

        def levels(name: str, text: str, *labels: str) -> _Levels:
            return _Levels(gauge(name, text, *labels))

        def counter(name: str, text: str, *labels: str) -> Counter:
            return Counter(f"berth_{name}", text, labels, registry=registry)

        self.verb_seconds = histogram(
            "verb_seconds", "Time in an extender verb; bind includes its wait.", _LATENCY, "verb"
        )
        self.plan_seconds = histogram("plan_seconds", "Time to plan one gang.", _LATENCY)
        self.leader = gauge("leader", "1 on the replica that decides.")
        self.read_only = gauge("read_only", "1 on a read-only install.")
        self.staleness = gauge("watch_staleness_seconds", "Since the API server was last known to be in step.")
        self._wait = histogram(
            "gang_wait_seconds", "From a gang being complete to its last bind.", _WAIT, "queue", "priority"
        )
        self._gangs = gauge("gangs", "Gangs by state.", "state")
        self._suspended = gauge("suspended_jobs", "Jobs that Berth has suspended, and is yet to resume.")
        self._gpus = gauge("gpus", "Whole GPUs by state. Stranded ones are also counted as free.", "state")
        self._excess = gauge(
            "gang_excess_span", "Domains that running gangs span beyond the best now possible.", "level"
        )
        self._gpu_seconds = counter("gpu_seconds", "GPU time allocated.", "queue", "namespace")
        self._model_seconds = counter("gpu_model_seconds", "GPU time allocated, by model.", "queue", "model")
        self._queues = levels(
            "queue_quota", "A queue's use, with those below it, and its quota.", "queue", "parent", "resource", "kind"
        )
        self._owed = levels("queue_owed_gpus", "GPUs that a queue's jobs wait for, within a guarantee.", "queue")
        self._budgets = levels("queue_budget_gpu_hours", "A queue's budget, and what it has spent.", "queue", "kind")
        self._use = levels("gpu_use", "Cards that are allocated, measured, busy and idle.", "queue", "model", "kind")
        self._use_unknown = gauge("gpu_use_unknown", "1 while GPU use cannot be read from Prometheus.")
        self.settings_refused = gauge(
            "settings_refused", "1 while the settings file is bad, and the last good one is in force."
        )
        self.usage_problems = counter(
            "usage_record_problems", "Times that past use could not be read or saved.", "problem"
        )
        self._started = counter("jobs_started", "Gangs and lone GPU pods bound.")
        self._preemptions = counter("preemptions", "Gangs and lone pods preempted.")
        self.stopped = counter("queue_preemptions", "Jobs stopped, by their own queue and why.", "queue", "cause")
        self._take_backs = counter("take_backs", "Jobs suspended for the gang whose reserved nodes they had borrowed.")
        self._time_outs = counter("time_limits_reached", "Jobs and lone pods ended at their time limit.")
        self._moves = counter("moves", "Gangs and lone pods moved.")
        self._move_losses = counter("move_lost_gpu_seconds", "Work lost to moves.")
        self._ordered = counter("nodes_ordered", "Nodes asked of an autoscaler.", "pool")
        self._order_failures = counter("order_failures", "Orders for nodes that came to nothing.", "pool")
        self._bind_failures = counter("bind_failures", "Binds that the API server refused.")
        self._node_failures = counter("gang_node_failures", "Times that a node failed under a running gang.")
        self._suspects = gauge("suspect_nodes", "Nodes that are avoided, by everyone or by one job.", "closed")
        self._rollbacks = counter("rollbacks", "Gangs rolled back.")
        self._priority, self._namespace, self._model = _Bounded(16), _Bounded(200), _Bounded(32)
        self._running: Mapping[Meter, int] = {}
        self.measured_at = -math.inf

    def record(self, decision: Decision) -> None:
        details = decision.details
        match decision.what:
            case Decided.BOUND:
                self._started.inc()
                self._wait.labels(details["queue"], self._priority(details["priority"])).observe(details["waited"])
            case Decided.POD_BOUND if details["gpus"]:
                self._started.inc()
            case Decided.PREEMPTED:
                self._preemptions.inc(details["jobs"])
            case Decided.TOOK_BACK:
                self._take_backs.inc(details["jobs"])
            case Decided.TIME_LIMIT_REACHED:
                self._time_outs.inc()
            case Decided.MOVED:
                self._moves.inc(details["jobs"])
                self._move_losses.inc(3600 * details["gpu_hours"])
            case Decided.ORDERED:
                self._ordered.labels(details["pool"]).inc(details["nodes"])
            case Decided.ORDER_FAILED:
                self._order_failures.labels(details["pool"]).inc()
            case Decided.BIND_FAILED:
                self._bind_failures.inc()
            case Decided.NODE_FAILED:
                self._node_failures.inc()
            case Decided.ROLLED_BACK:
                self._rollbacks.inc()

    def measure(self, facts: Facts) -> None:
        """Slow on a large cluster, so it runs in a thread."""
        snapshot, found = facts.snapshot, capacity(facts, CapacityQuery())
        states = Tally(gang.state for gang in snapshot.gangs.values() if not gang.solo)
        for state in PublicState:
            self._gangs.labels(state).set(states[state])
        switches = (found.switch for found in snapshot.objects.values() if isinstance(found, Workload))
        self._suspended.set(sum(bool(switch and switch.awaits_resumption) for switch in switches))
        for closed in (True, False):
            self._suspects.labels(str(closed).lower()).set(sum(one.closed == closed for one in found.suspect_nodes))
        whole = [devices for devices in found.devices if devices.kind == "whole"]
        idle = {
            name: sum(getattr(devices, name) for devices in whole) for name in ("free", "held", "booked", "unavailable")
        }
        allocated = sum(devices.total for devices in whole) - sum(idle.values())
        for name, count in (idle | {"allocated": allocated, "stranded": found.stranded_gpus}).items():
            self._gpus.labels(name).set(count)
        for level in snapshot.view.fleet.fabric.levels:
            self._excess.labels(level).set(
                sum(max(gang.spans[level] - gang.best_spans[level], 0) for gang in found.spread_gangs)
            )
        self._measure_queues(snapshot)
        self._measure_owed(snapshot)
        self._measure_use(snapshot)
        elapsed = max(snapshot.now - self.measured_at, 0)
        for meter, parts in self._running.items():
            self._bill(meter, parts / CARD * elapsed)
        self._running, self.measured_at = snapshot.usage.running, snapshot.now
        for meter in self._running:
            self._bill(meter, 0)

    def _bill(self, meter: Meter, seconds: float) -> None:
        self._gpu_seconds.labels(meter.queue, self._namespace(meter.namespace)).inc(seconds)
        self._model_seconds.labels(meter.queue, self._model(meter.model)).inc(seconds)

    def _measure_owed(self, snapshot: Snapshot) -> None:
        due, queues = owed(snapshot), {DEFAULT_QUEUE, *snapshot.settings.queues}
        self._owed.set({(name,): due[name].gpus if name in due else 0 for name in queues})

    def _measure_use(self, snapshot: Snapshot) -> None:
        cards = summed(
            ((meter.queue, self._model(meter.model)), used) for meter, used in UseNow(snapshot).cards.items()
        )
        self._use.set({(*labels, kind): one for labels, used in cards.items() for kind, one in used._asdict().items()})
        self._use_unknown.set(bool(snapshot.gpu_use.trouble))
        budgets = spending(snapshot.settings, snapshot.past_use, snapshot.now)
        hours = {name: {"budget": one.budget.gpu_hours, "spent": one.gpu_hours} for name, one in budgets.items()}
        self._budgets.set({(name, kind): one for name, own in hours.items() for kind, one in own.items()})
        for queue, cause in product({meter.queue for meter in snapshot.usage.running}, StopCause):
            self.stopped.labels(queue, cause)  # Prometheus sees no increase in a series that begins at 1.

    def _measure_queues(self, snapshot: Snapshot) -> None:
        values: dict[tuple[str, ...], float] = {}
        for name, queue in ({DEFAULT_QUEUE: Queue()} | snapshot.settings.queues).items():
            used, past = snapshot.quotas.used(name), snapshot.past_cards.get(name, 0)
            values |= {
                (name, queue.parent, "cards", "used"): cards_in(used),
                (name, queue.parent, "cards", "past"): past,
            }
            for key in queue.guaranteed | queue.limit:
                amounts = {
                    "used": amount_of(key, used),
                    "guaranteed": queue.guaranteed.get(key),
                    "limit": queue.limit.get(key),
                }
                values |= {
                    (name, queue.parent, key, what): in_units(key, one)
                    for what, one in amounts.items()
                    if one is not None
                }
        self._queues.set(values)
