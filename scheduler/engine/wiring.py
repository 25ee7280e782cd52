"""Builds the parts of the engine, and hands each the others that it may ask."""

from collections.abc import Callable

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import Store
from scheduler.engine.admission import Admission
from scheduler.engine.autoscaling.annotations import AutoscalerAnnotations
from scheduler.engine.autoscaling.lone_pods import LonePods
from scheduler.engine.autoscaling.pools import Pools
from scheduler.engine.autoscaling.provisioning import Provisioning
from scheduler.engine.autoscaling.scale_up_book import ScaleUpBook
from scheduler.engine.binding.attempts import Attempts
from scheduler.engine.binding.binder import Binder
from scheduler.engine.binding.direct import Direct
from scheduler.engine.binding.hami_cards import CardChooser
from scheduler.engine.binding.hami_locks import Locks
from scheduler.engine.binding.nominations import OthersNominations
from scheduler.engine.binding.pod_groups import PodGroups
from scheduler.engine.binding.run_clocks import RunClocks
from scheduler.engine.binding.scheduled_condition import ScheduledConditionFixer
from scheduler.engine.binding.volumes import VolumeBinder
from scheduler.engine.dependencies import Dependencies
from scheduler.engine.eviction.deadlines import Deadlines
from scheduler.engine.eviction.evictions import Evictions
from scheduler.engine.eviction.forewarnings import Forewarnings
from scheduler.engine.eviction.idle_holds import IdleHolds
from scheduler.engine.eviction.job_reservations import JobReservations
from scheduler.engine.eviction.notices import Notices
from scheduler.engine.eviction.placeholders import Placeholders
from scheduler.engine.eviction.recalls import Recalls
from scheduler.engine.eviction.suspension_records import SuspensionRecords
from scheduler.engine.eviction.suspensions import Suspensions
from scheduler.engine.eviction.time_limits import TimeLimits
from scheduler.engine.extender.offered_pods import OfferedPods
from scheduler.engine.extender.verbs import Verbs
from scheduler.engine.gpu_budgets import GpuBudgets
from scheduler.engine.loop.guards import Guards
from scheduler.engine.loop.outbox import Outbox
from scheduler.engine.loop.ownership import Ownership
from scheduler.engine.loop.quota_check import QuotaCheck
from scheduler.engine.loop.work_queue import WorkQueue
from scheduler.engine.loop.workers import Workers
from scheduler.engine.making_room.backfill import Backfill
from scheduler.engine.making_room.bookings import Bookings
from scheduler.engine.making_room.commit import Commits
from scheduler.engine.making_room.evacuation import Evacuation
from scheduler.engine.making_room.idleness import Idleness
from scheduler.engine.making_room.moves import Mover
from scheduler.engine.making_room.patience import Patience
from scheduler.engine.making_room.preemption import Preemption
from scheduler.engine.making_room.searches import Searches
from scheduler.engine.making_room.take_back import TakeBack
from scheduler.engine.reconciler import Reconciler
from scheduler.engine.recovery.lost_members import Recovery
from scheduler.engine.recovery.outages import Outages
from scheduler.engine.recovery.rollouts import Rollouts
from scheduler.engine.recovery.spares import Spares
from scheduler.engine.recovery.suspect_nodes import Suspects
from scheduler.engine.reporter import Reporter
from scheduler.engine.snapshots import Snapshots
from scheduler.gangs.cache import GangCache
from scheduler.model.settings import Settings
from scheduler.placement.ledger import Ledger
from scheduler.placement.scoring import ShapeMix
from scheduler.queues.history import History
from scheduler.queues.line import Line


class Parts:
    """In layers, the lowest first."""

    def __init__(self, settings: Settings, clock: Callable[[], float], reports: bool, only_offered: bool) -> None:
        timing = settings.timing
        self.ledger = ledger = Ledger(settings.tree)
        self.store = store = Store(settings, ledger)
        self.cache = cache = GangCache()
        self.job_pods = job_pods = JobPods()
        self.mix = mix = ShapeMix()
        self.history = history = History(settings, ledger.usage, clock())

        self.outbox = outbox = Outbox(store)
        self.work_queue = work_queue = WorkQueue(clock, outbox.add)
        loop = work_queue, outbox
        self.guards = guards = Guards(*loop)
        self.ownership = ownership = Ownership(() if only_offered else settings.served_names)
        self.workers = workers = Workers(*loop, timing.search)
        self.quota_check = quota_check = QuotaCheck(store, ledger, history, work_queue)
        self.line = line = Line(ledger, quota_check.shares)

        self.binder = binder = Binder(settings, store, CardChooser(ledger, mix), *loop, ownership)
        self.locks = Locks(store, binder, ownership, *loop)
        self.scheduled_condition = ScheduledConditionFixer(ownership, *loop)
        self.nominations = OthersNominations(store, ledger, ownership, work_queue)
        self.volumes = VolumeBinder(store, *loop)
        direct = Direct(store, ledger, self.volumes, work_queue)
        self.clocks = RunClocks(job_pods)
        self.attempts = attempts = Attempts(settings, ledger, quota_check, binder, direct, self.clocks, *loop)

        records = SuspensionRecords(settings, store, cache, job_pods, *loop)
        self.notices = notices = Notices(store, cache, ownership, *loop)
        self.forewarnings = forewarnings = Forewarnings(store, ledger, notices, ownership, work_queue)
        self.evictions = evictions = Evictions(store, cache, records, notices, *loop, ownership)
        self.job_reservations = job_reservations = JobReservations(store, ledger, ownership)
        self.recalls = recalls = Recalls(store, evictions, work_queue)
        self.deadlines = deadlines = Deadlines(
            store, ledger, cache, job_pods, records, evictions, job_reservations, *loop
        )
        self.time_limits = TimeLimits(store, cache, records, evictions, recalls, ownership, *loop)
        self.suspensions = suspensions = Suspensions(
            settings,
            store,
            ledger,
            cache,
            job_pods,
            records,
            Placeholders(store),
            job_reservations,
            quota_check,
            ownership,
            guards,
            *loop,
        )
        self.idle_holds = idle_holds = IdleHolds(store, *loop)
        self.snapshots = snapshots = Snapshots(store, history, ledger, cache, ownership, evictions, work_queue)

        self.spares = spares = Spares(timing, ledger, quota_check, work_queue)
        self.suspects = Suspects(settings, store, ledger, ownership, guards, *loop)
        outages = Outages(ledger, work_queue)
        self.recovery = recovery = Recovery(
            timing, ledger, cache, quota_check, evictions, records, job_reservations, outages, ownership, *loop
        )

        self.rollouts = Rollouts(timing, store, ledger, line, quota_check, evictions, ownership, work_queue)

        pools = Pools(store, ledger, ownership, *loop)
        self.annotations = AutoscalerAnnotations(store, ledger, pools, *loop)
        self.scale_ups = ScaleUpBook(pools, ledger, *loop)
        lone_pods = LonePods(store, ledger, line, pools, quota_check, work_queue)
        self.provisioning = provisioning = Provisioning(
            pools, self.scale_ups, lone_pods, self.annotations, ledger, quota_check, suspensions, workers, *loop
        )

        commits = Commits(
            store,
            ledger,
            cache,
            quota_check,
            evictions,
            records,
            recalls,
            job_reservations,
            suspensions,
            idle_holds,
            *loop,
        )
        self.preemption = preemption = Preemption(
            store, ledger, line, quota_check, commits, evictions, recalls, outages, workers, *loop
        )
        patience = Patience(store, ledger, line, *loop)
        self.mover = mover = Mover(
            store, ledger, cache, quota_check, commits, evictions, patience, ownership, workers, *loop
        )
        take_back = TakeBack(
            store, ledger, cache, job_pods, line, quota_check, commits, evictions, recalls, snapshots, *loop
        )
        self.backfill = backfill = Backfill(
            store, ledger, line, quota_check, patience, take_back, forewarnings, workers, *loop
        )
        self.bookings = Bookings(store, ledger, commits, evictions, recalls, snapshots, workers, *loop)
        self.evacuation = Evacuation(store, ledger, commits, snapshots, workers, *loop)
        self.idleness = Idleness(store, history, commits, snapshots, ownership, workers, *loop)
        searchers = mover, preemption, provisioning, backfill
        self.searches = searches = Searches(
            ledger, line, patience, *searchers, take_back, evictions, suspensions, snapshots, workers, work_queue
        )

        self.admission = admission = Admission(
            ledger, line, mix, quota_check, attempts, suspensions, spares, searches, workers, *loop
        )
        interval = timing.report_interval if reports else None
        self.reporter = reporter = Reporter(
            interval, ledger, line, ownership, direct, quota_check, provisioning, snapshots, workers, *loop
        )
        self.pod_groups = PodGroups(store, ownership, *loop)
        self.gpu_budgets = GpuBudgets(store, ledger, history, ownership, *loop)
        self.dependencies = dependencies = Dependencies(store, work_queue)
        self.reconciler = reconciler = Reconciler(
            timing,
            ledger,
            cache,
            line,
            ownership,
            quota_check,
            direct,
            attempts,
            recovery,
            self.rollouts,
            evictions,
            suspensions,
            deadlines,
            job_reservations,
            dependencies,
            idle_holds,
            spares,
            provisioning,
            admission,
            searches,
            reporter,
            snapshots,
            *loop,
        )
        self.offered_pods = OfferedPods(clock)
        self.verbs = Verbs(store, ledger, quota_check, cache, mix, ownership, attempts, binder, reconciler, work_queue)
