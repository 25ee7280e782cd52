"""Builds the parts of the engine, and hands each the others that it may ask."""

from collections.abc import Callable

from scheduler.cluster.job_pods import JobPods
from scheduler.cluster.store import Store
from scheduler.engine.admission import Admission
from scheduler.engine.agenda import Agenda
from scheduler.engine.binder import Binder
from scheduler.engine.bookings import Bookings
from scheduler.engine.cards import CardChooser
from scheduler.engine.corrections import Corrections
from scheduler.engine.deadlines import Deadlines
from scheduler.engine.direct import Direct
from scheduler.engine.earmarking import Earmarking
from scheduler.engine.entitlements import Entitlements
from scheduler.engine.evictions import Evictions
from scheduler.engine.guards import Guards
from scheduler.engine.idle_budget import IdleBudget
from scheduler.engine.kept_room import KeptRoom
from scheduler.engine.locks import Locks
from scheduler.engine.mandate import Mandate
from scheduler.engine.marks import Marks
from scheduler.engine.moving import Moving
from scheduler.engine.outages import Outages
from scheduler.engine.outbox import Outbox
from scheduler.engine.patience import Patience
from scheduler.engine.pod_changes import PodChanges
from scheduler.engine.pools import Pools
from scheduler.engine.preemption import Preemption
from scheduler.engine.provisioning import Provisioning
from scheduler.engine.recalls import Recalls
from scheduler.engine.reconciler import Reconciler
from scheduler.engine.recovery import Recovery
from scheduler.engine.reporter import Reporter
from scheduler.engine.searches import Searches
from scheduler.engine.sightings import Sightings
from scheduler.engine.snapshots import Snapshots
from scheduler.engine.spares import Spares
from scheduler.engine.stand_ins import StandIns
from scheduler.engine.starter import Starter
from scheduler.engine.stopping import Stopping
from scheduler.engine.suspects import Suspects
from scheduler.engine.suspensions import Suspensions
from scheduler.engine.verbs import Verbs
from scheduler.engine.volume_binder import VolumeBinder
from scheduler.engine.workers import Workers
from scheduler.gangs.cache import GangCache
from scheduler.model.settings import Settings
from scheduler.placement.ledger import Ledger
from scheduler.placement.scoring import ShapeMix
from scheduler.queues.history import History
from scheduler.queues.line import Line


class Parts:
    def __init__(self, settings: Settings, clock: Callable[[], float], reports: bool, only_offered: bool) -> None:
        timing = settings.timing
        self._ledger = ledger = Ledger(settings.tree)
        self._store = store = Store(settings, ledger)
        self._cache = cache = GangCache()
        mix = ShapeMix()
        self._agenda = agenda = Agenda(clock)
        self._outbox = outbox = Outbox(store)
        self._guards = guards = Guards(agenda, outbox)
        self._mandate = mandate = Mandate(() if only_offered else settings.served_names)
        self._sightings = Sightings(clock)
        self._workers = workers = Workers(agenda, outbox, timing.search)
        self._history = history = History(settings, ledger.usage, clock())
        self._entitlements = entitlements = Entitlements(store, ledger, history, agenda)
        line = Line(ledger, entitlements.shares)
        self._binder = binder = Binder(settings, store, CardChooser(ledger, mix), agenda, outbox, mandate)
        self._locks = Locks(store, binder, mandate, agenda, outbox)
        self._corrections = Corrections(mandate, agenda, outbox)
        self._volumes = VolumeBinder(store, agenda, outbox)
        direct = Direct(store, ledger, self._volumes, agenda)
        self._starter = starter = Starter(settings, ledger, agenda, outbox, binder, direct)
        job_pods = JobPods()
        stopping = Stopping(settings, store, cache, job_pods, agenda, outbox)
        self._evictions = evictions = Evictions(store, cache, stopping, agenda, outbox, mandate)
        self._kept_room = kept_room = KeptRoom(store, ledger, mandate)
        self._recalls = recalls = Recalls(store, evictions, agenda)
        self._deadlines = Deadlines(store, ledger, cache, job_pods, stopping, evictions, kept_room, agenda, outbox)
        self._spares = spares = Spares(timing, ledger, entitlements, agenda)
        self._suspects = Suspects(settings, store, ledger, mandate, guards, agenda, outbox)
        self._suspensions = suspensions = Suspensions(
            settings,
            store,
            ledger,
            cache,
            job_pods,
            StandIns(store),
            kept_room,
            entitlements,
            mandate,
            guards,
            agenda,
            outbox,
        )
        outages = Outages(ledger, agenda)
        self._recovery = recovery = Recovery(
            timing, ledger, cache, entitlements, evictions, kept_room, outages, mandate, agenda, outbox
        )
        self._snapshots = snapshots = Snapshots(store, history, ledger, cache, mandate, evictions, agenda)
        self._preemption = preemption = Preemption(
            settings,
            store,
            ledger,
            cache,
            entitlements,
            evictions,
            recalls,
            kept_room,
            suspensions,
            outages,
            workers,
            agenda,
            outbox,
        )
        patience = Patience(store, ledger, line, agenda, outbox)
        moving = Moving(store, ledger, cache, entitlements, evictions, kept_room, patience, workers, agenda, outbox)
        pools = Pools(store, ledger, mandate, agenda, outbox)
        marks = Marks(store, ledger, pools, agenda, outbox)
        self._provisioning = provisioning = Provisioning(pools, ledger, entitlements, marks, workers, agenda, outbox)
        idle = IdleBudget(settings.earmark_idle_cap, clock())
        earmarking = Earmarking(settings, ledger, entitlements, patience, idle, workers, agenda, outbox)
        self._searches = searches = Searches(
            ledger,
            line,
            patience,
            moving,
            preemption,
            provisioning,
            earmarking,
            evictions,
            suspensions,
            snapshots,
            workers,
            agenda,
        )
        self._admission = admission = Admission(
            ledger, line, mix, entitlements, starter, suspensions, spares, searches, workers, agenda, outbox
        )
        interval = timing.report_interval if reports else None
        self._reporter = reporter = Reporter(
            interval, ledger, line, mandate, direct, entitlements, provisioning, snapshots, workers, agenda, outbox
        )
        self._reconciler = reconciler = Reconciler(
            timing,
            ledger,
            cache,
            line,
            mandate,
            entitlements,
            direct,
            starter,
            recovery,
            evictions,
            suspensions,
            self._deadlines,
            kept_room,
            spares,
            provisioning,
            admission,
            searches,
            reporter,
            snapshots,
            agenda,
            outbox,
        )
        self._verbs = Verbs(store, ledger, entitlements, cache, mix, mandate, starter, binder, reconciler, agenda)
        self._bookings = Bookings(store, ledger, evictions, recalls, snapshots, workers, agenda, outbox)
        self._tell_parts = PodChanges(
            store,
            cache,
            job_pods,
            mix,
            history,
            mandate,
            binder,
            evictions,
            suspensions,
            recovery,
            self._suspects,
            spares,
            moving,
            marks,
            self._corrections,
            reporter,
            reconciler,
            self._verbs,
            guards,
            agenda,
            outbox,
        ).follow
