"""The core. Events go in and actions come out; it does no I/O and is handed its clock."""

import math
from collections import OrderedDict
from collections.abc import Callable, Sequence

from scheduler.gangs.attempts import Attempts
from scheduler.gangs.cluster import Cluster
from scheduler.gangs.contention import Contention
from scheduler.gangs.context import Context
from scheduler.gangs.gang import Gang
from scheduler.gangs.line import Line
from scheduler.gangs.reconciler import Reconciler
from scheduler.gangs.reporter import Reporter
from scheduler.gangs.snapshot import Snapshot
from scheduler.gangs.verbs import Filtered, Verbs
from scheduler.model import keys
from scheduler.model.actions import Action, Nominate, Note, Remove
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings
from scheduler.placement.holds import Hold, HoldKind

_REMEMBER_SECONDS = 300
"""How long a deleted pod is kept from coming back through filter, and one seen only there is believed."""
_MOST_REMEMBERED = 100_000
_OWNER_GRACE = 2.0
_SEARCH_PAUSE = 0.5


class Scheduler:
    """Call `advance` after events, and again at `next_due`; carry out what it returns.

    It starts inactive: it keeps the books and answers questions, but decides nothing until `set_active`.
    """

    def __init__(self, settings: Settings, clock: Callable[[], float], *, reports: bool = True) -> None:
        self.cluster = Cluster(settings, self._pod_changed)
        self.context = context = Context(self.cluster, clock)
        self.attempts = Attempts(context)
        self.line = Line(context, self.attempts)
        self.verbs = Verbs(context, self.attempts, self._enlist)
        self._contention = Contention(context, self.line, self.snapshot)
        self._reporter = Reporter(context, self.line, self.snapshot)
        self._reports = reports
        self._gangs = Reconciler(
            context, self.attempts, self.line, self._contention, self._reporter if reports else None
        )
        self._lone_dirty: dict[str, None] = {}
        self._deleted: OrderedDict[str, float] = OrderedDict()
        self._unconfirmed: OrderedDict[str, float] = OrderedDict()
        self._snapshot: tuple[tuple[int, int], Snapshot] | None = None
        self._removed: list[str] = []
        self._fabric: object = None
        self._paused_until = -math.inf

    def apply(self, value: ClusterObject) -> None:
        if isinstance(value, Pod):
            self._unconfirmed.pop(value.uid, None)
        self.cluster.apply(value)

    def remove(self, key: Key) -> None:
        if key[0] == "Pod":
            self._deleted[key[1]] = self.context.clock()
            self._unconfirmed.pop(key[1], None)
        self.cluster.remove(key)

    def observe(self, pod: Pod) -> None:
        """A pod from kube-scheduler, which may be ahead of the watch or behind it."""
        known = self.cluster.pods.get(pod.uid)
        if pod.uid in self._deleted or (known and not known.pending):
            return
        if known is None:
            self._unconfirmed[pod.uid] = self.context.clock()
        if not self.context.manages(known or pod):
            self.context.offered.add(pod.uid)
            if gang := self.context.cache.of.get(pod.uid):
                self.context.cache.touch(gang)
        if known is None or (known.gates and not pod.gates) or pod.uid in self._unconfirmed:
            self.cluster.apply(pod)

    def filter(self, pod: Pod, names: Sequence[str]) -> Filtered:
        self.observe(pod)
        gang = self.context.cache.of.get(pod.uid)
        if not (gang and gang.attempt):
            self._decide()
        return self.verbs.filter(pod, names)

    def removal_finished(self, action: Remove, error: str) -> None:
        if error:
            self._contention.removal_failed(action, error)

    def set_active(self, active: bool) -> None:
        """Going inactive drops every plan of which nothing is bound. Going active is the same as a restart."""
        context = self.context
        if active == context.active:
            return
        context.active = active
        self._reporter.reset()
        for gang in context.cache.gangs.values():
            self.attempts.abandon(gang, "Berth has stopped deciding")
            context.cache.touch(gang)
        self._lone_dirty = dict.fromkeys(self.cluster.lone)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        context, pod = self.context, new or old
        assert pod is not None
        if old is None and not pod.finished:
            context.mix.observe(pod.shape)
        if new and new.pending:
            if old is None and (gang := context.cache.of.get(new.uid)):
                gang.joined = gang.joined[0] if gang.joined else context.clock(), context.clock()
            if new.uid in self.cluster.lone:
                self._lone_dirty[new.uid] = None
                notes = self.cluster.lone[new.uid].terms.notes
                if notes and old is None and context.active and context.manages(new):
                    context.outbox.append(Note(new, "NotHonoured", "; ".join(notes)))
            return
        if old and old.pending:
            self.attempts.settle(pod.uid, pod.node, "berth: the pod was deleted or bound elsewhere")
            self.verbs.forget(pod.uid)
            if new and new.live and context.active and new.uid not in context.cache.of and context.manages(new):
                self._reporter.forget_pod(new, placed=True)
            context.offered.discard(pod.uid)
        if new is None:
            self._reporter.forget_pod(pod, placed=False)
            self._removed.append(pod.uid)
        if old and old.occupies and not (new and new.occupies):
            self._gangs.forgive(old.node)

    def _enlist(self, pod: Pod) -> Gang:
        """A lone pod that has to wait stands in line like a gang of one, so order, quota and preemption apply to it."""
        return self.context.cache.of.get(pod.uid) or self.context.cache.make_solo(pod, self.cluster.lone[pod.uid])

    def _review_lone(self, uid: str, contended: bool) -> None:
        context, pod, declaration = self.context, self.cluster.pods[uid], self.cluster.lone[uid]
        if uid in context.cache.of or not context.manages(pod) or self.attempts.in_flight(uid):
            return
        unseen_owner = declaration.missing and pod.shape.accelerated and context.clock() < pod.created + _OWNER_GRACE
        if unseen_owner:  # The controller object may be about to arrive and make a gang of it.
            setbacks = self._enlist(pod).setbacks
            setbacks.until, setbacks.last = context.clock() + _OWNER_GRACE, ""
        elif (
            declaration.terms.error or keys.GANG in pod.gates or (contended and pod.shape.accelerated and not pod.gates)
        ):
            self._enlist(pod)
        elif not pod.gates and (pod.shape.accelerated or pod.refusal):
            view = context.ledger.view(context.lone_claimant(pod))
            if context.quotas.over_limit(pod.queue, pod.size) or not view.slots(pod.shape).any():
                self._enlist(pod)

    def _settle(self) -> None:
        """Brings every gang up to date with the events so far."""
        context = self.context
        if context.cache.gangs and context.ledger.fleet.fabric is not self._fabric:
            self._fabric = context.ledger.fleet.fabric
            for gang in context.cache.gangs.values():
                if self._reports and context.active and gang.record and gang.terms.required:
                    self._reporter.touch(gang)
        if context.active:
            dirty, self._lone_dirty = self._lone_dirty, {}
            # A gang that may start in this very pass must not get ahead of a lone pod that outranks it.
            contended = bool(dirty) and (
                self.line.due or any(g.pending and not (g.attempt or g.solo) for g in context.cache.dirty)
            )
            for uid in dirty:
                if uid in self.cluster.lone:
                    self._review_lone(uid, contended)
        else:
            self._lone_dirty.clear()
        while context.cache.dirty:
            gang = next(iter(context.cache.dirty))
            del context.cache.dirty[gang]
            if gang.id in context.cache.gangs:
                self._gangs.reconcile(gang)
        context.removing.difference_update(self._removed)
        if self._removed and not context.removing:
            self.cluster.restore_budgets()
        self._removed.clear()

    def _decide(self) -> None:
        now = self.context.clock()
        self.context.fire_timers()
        self._settle()
        while self.line.due and not (self._contention.searching and now < self._paused_until):
            for gang in self.line.run():
                # Those behind it wait a moment for the search, or they would start only to be its victims.
                if self._contention.notice(gang) and now >= self._paused_until + 4 * _SEARCH_PAUSE:
                    self._paused_until = now + _SEARCH_PAUSE
                    break
            self._settle()

    def advance(self) -> list[Action]:
        now = self.context.clock()
        for remembered in (self._deleted, self._unconfirmed):
            while remembered and (
                len(remembered) > _MOST_REMEMBERED or next(iter(remembered.values())) + _REMEMBER_SECONDS <= now
            ):
                uid, _ = remembered.popitem(last=False)
                if uid in self.cluster.pods and self.cluster.pods[uid].pending:
                    self.cluster.remove(("Pod", uid))
        self._decide()
        if self.context.active:
            self._contention.scan()
            if self._reports:
                self._reporter.run()
        return self.take_actions()

    def take_actions(self) -> list[Action]:
        actions, self.context.outbox = self.context.outbox, []
        return (
            actions
            if self.context.active
            else [action for action in actions if not isinstance(action, (Nominate, Note))]
        )

    @property
    def next_due(self) -> float:
        """When `advance` has something to do, if no event comes first."""
        context = self.context
        if context.cache.dirty or context.outbox or self._lone_dirty:
            return -math.inf
        due = [context.next_timer, next(iter(self._unconfirmed.values()), math.inf) + _REMEMBER_SECONDS]
        if self.line.due:
            due.append(self._paused_until if self._contention.searching else -math.inf)
        if context.active:
            due += [self._contention.next_due, self._reporter.next_due if self._reports else math.inf]
        return min(due)

    def snapshot(self) -> Snapshot:
        """Of the cluster as the last `advance` left it, with any later pod and node events."""
        context, ledger, gangs = self.context, self.context.ledger, self._gangs.summaries()
        version, now = (ledger.version, self.cluster.version + self._gangs.version), context.clock()
        if self._snapshot is None or self._snapshot[0] != version or now - self._snapshot[1].now >= 1:
            nominated = self._nominations()
            snapshot = Snapshot(
                context.settings,
                now,
                ledger.view().copy().plus(((hold.node, hold.requests) for hold in nominated), -1),
                [*ledger.holds(), *nominated],
                dict(self.cluster.pods),
                dict(gangs),
                dict(self.cluster.objects),
                list(self.cluster.budgets.values()),
                dict(ledger.usage),
                ledger.capacity(),
                context.leaving(),
            )
            self._snapshot = version, snapshot
        return self._snapshot[1]

    def _nominations(self) -> list[Hold]:
        """Where Berth only looks on, what the acting scheduler has promised shows as nominations."""
        context = self.context
        gangs = [
            gang
            for gang in context.cache.gangs.values()
            if gang.pending and not (context.active and context.manages_gang(gang))
        ]
        pending = [(gang.id, pod) for gang in gangs for pod in gang.pending.values()]
        lone = (self.cluster.pods[uid] for uid in self.cluster.lone if uid not in context.cache.of)
        pending += [(pod.full_name, pod) for pod in lone if not (context.active and context.manages(pod))]
        return [
            Hold(owner, pod.nominated, pod.shape.requests, HoldKind.RESERVATION, pod.priority, math.inf, pod.queue)
            for owner, pod in pending
            if pod.nominated
        ]
