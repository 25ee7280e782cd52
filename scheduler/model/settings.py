"""Every setting. docs/settings.md is generated from the descriptions here."""

import math
from functools import cached_property
from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from scheduler.model.autoscaling import Autoscaling
from scheduler.model.prices import Prices
from scheduler.model.queues import DEFAULT_QUEUE, Booking, Duration, Queue, QueueTree
from scheduler.model.security import Security
from scheduler.model.use_options import GpuUseOptions
from scheduler.model.versions import NEWEST_MINOR
from topology.options import TopologyOptions
from topology.strict import Strict

NOT_URGENT = -math.inf
LIVE = ("queues", "bookings", "fair_share", "urgent_priority", "prices")
"""The settings that a running Berth takes up when its file changes."""

_NVSENTINEL = [
    *(f"Gpu{part}Watch" for part in ("Mem", "Thermal", "Pcie", "Power", "Inforom", "Sm", "Nvlink", "Mcu", "Pmu")),
    *("GpuDriverWatch", "GpuCpusetWatch", "GpuNvswitchFatalWatch", "NVSwitchDown", "SysLogsXIDError"),
    *("SysLogsSXIDError", "SysLogsGPUFallenOff", "GpuDcgmConnectivityFailure", "CSPMaintenance"),
]
_OCI = [
    *("GpuCount", "GpuEcc", "GpuRowRemap", "GpuBus", "GpuPcie", "GpuFabricMgr", "GpuBadPages", "GpuXid", "GpuImex"),
    *("NvlinkSpeed", "DcgmiHealth", "RdmaLink", "RdmaLinkFlapping"),
]
_BAD_CONDITIONS = dict.fromkeys(_NVSENTINEL + _OCI, True) | {"AcceleratedHardwareReady": False}


Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


class FairShare(Strict):
    half_life: Duration = Field(604800, description="Past use counts half as much after this long. 0 leaves it out.")


def _mode(value: object) -> str:
    return "off" if value is False else str(value).lower()  # YAML reads a bare off as false.


def _modes(pattern: str) -> WithJsonSchema:
    return WithJsonSchema({"anyOf": [{"type": "string", "pattern": f"^(?i)({pattern})$"}, {"const": False}]})


class Defragmentation(Strict):
    mode: Annotated[Literal["off", "report", "move"], BeforeValidator(_mode), _modes("off|report|move")] = Field(
        "report", description="`move` moves jobs, `report` only when `berth defrag --apply` asks, and `off` never."
    )
    cooldown: Duration = Field(21600, description="A job that was moved is left alone for this long.")
    max_work_lost: float = Field(
        0.02, ge=0, le=1000, description="What each hour allows moves to cost, as a share of the cluster's GPU-hours."
    )


class UsageOptions(Strict):
    config_map: str = Field(
        "", pattern="^([^/]+/[^/]+)?$", description="Where past use is saved, as `namespace/name`. The chart sets this."
    )
    save_interval: Seconds = Field(300, description="A restart or a change of leader loses at most this much of it.")
    days: int = Field(90, ge=1, le=3660, description="How many days of GPU-hours are kept.")


class HistoryOptions(Strict):
    database: str = Field(
        "", description="A SQLite file, or a `postgresql://` URL. `berth record` defaults to `berth-history.db`."
    )
    recorder: str = Field(
        "", description="The URL of a recorder to ask, in place of its database. The chart sets this."
    )
    retention_days: int | None = Field(
        None, ge=1, le=36600, description="Jobs are dropped this long after they end. By default none is."
    )


class Timing(Strict):
    bind_wait: Seconds = Field(30, description="A plan is dropped when its members stall for this long.")
    take_over: Seconds = Field(0.05, description="A gang is taken over once kube-scheduler has stayed away this long.")
    reservation: Seconds = Field(240, description="The longest that a start takes, volume provisioning included.")
    bind_retry: Seconds = Field(20, description="A bind that the API server refuses is retried for this long.")
    node_lock: Seconds = Field(60, description="A bind waits this long for one holder of HAMi's lock on its node.")
    rollback: Seconds = Field(60, description="A gang cut off midway is rolled back unless whole after this long.")
    replacement: Seconds = Field(300, description="A lost member's slot is kept for this long.")
    late_members: Seconds = Field(600, description="Room for members that follow their leader is kept this long.")
    resumption: Seconds = Field(120, description="Room for a resumed job is kept this long for its pods to come.")
    reclaim_grace: Seconds = Field(
        600, description="How long a disruption budget or a grace period can keep another queue waiting."
    )
    stuck: Seconds = Field(
        900, description="A pod whose containers have not started this long after a sibling's is stuck."
    )
    suspect: Seconds = Field(600, description="A suspect node is avoided for this long, and twice as long each time.")
    earmark_after: Seconds = Field(600, description="A gang that has waited this long may have nodes reserved.")
    search: Seconds = Field(30, description="A plan, a search for victims or a query is stopped after this long.")
    report_interval: Seconds = Field(15, description="The least time between two reports on one gang.")


class Leader(Strict):
    lease: str = Field("", description="kube-scheduler's Lease, as `namespace/name`. Empty means always act.")
    elect: bool = Field(False, description="Berth contends for that Lease itself, as no kube-scheduler runs beside it.")
    identity: str = Field("", description="The host name of the kube-scheduler beside Berth. Empty means this host.")

    @model_validator(mode="after")
    def _has_a_lease(self) -> Self:
        if self.elect and not self.lease:
            raise ValueError("elect needs a lease")
        return self


class Settings(Strict):
    version: Literal[2] = Field(2, description="Format version of the settings. Version 1 is read too.")
    scheduler_names: list[str] = Field(["berth"], description="The `schedulerName`s served through kube-scheduler.")
    direct_scheduler_names: list[str] = Field(
        ["berth-direct"], description="Those served with no kube-scheduler. A name in both lists counts in the first."
    )
    own_kube_scheduler: bool = Field(
        False, description="Its kube-scheduler has Berth's own profile and no other plugin. The chart sets this."
    )
    take_over: bool | None = Field(
        None,
        description="Bind a planned gang itself when its own kube-scheduler is slow to. "
        f"By default it does, up to Kubernetes 1.{NEWEST_MINOR}.",
    )
    preemption: Annotated[Literal["evict", "report", "off"], BeforeValidator(_mode), _modes("evict|report|off")] = (
        Field("evict", description="`evict`, `report` (name the victims, evict none) or `off`.")
    )
    preempt_other_schedulers: bool = Field(
        False, description="Berth may also preempt jobs that name another scheduler, each one whole."
    )
    suspend_jobs: bool = Field(True, description="Stop a job by suspending its controller, not by evicting its pods.")
    hami: bool = Field(True, description="Place GPU pods on nodes with HAMi's device plugin. It needs to patch nodes.")
    queues: dict[str, Queue] = Field({}, description="Team queues by name. With none there is one, unlimited.")
    fair_share: FairShare = FairShare()
    urgent_priority: int | None = Field(
        None, description="From here up, the work of `urgent` queues goes first and preempts across queues."
    )
    bookings: list[Booking] = Field([], max_length=256, description="Domains that are kept for a time.")
    defragmentation: Defragmentation = Defragmentation()
    autoscaling: Autoscaling = Autoscaling()
    usage: UsageOptions = UsageOptions()
    history: HistoryOptions = HistoryOptions()
    gpu_use: GpuUseOptions = GpuUseOptions()
    prices: Prices = Field(
        {}, description="For each GPU-hour, by model, as in `{H100: 2.5}`. `gpu` stands for the rest."
    )
    record_key_secret: str = Field(
        "kube-system/berth-record-key",
        pattern="^[^/]+/[^/]+$",
        description="The Secret with the key that signs Berth's records, as `namespace/name`. The chart sets this.",
    )
    max_earmarks: int = Field(2, ge=0, description="For how many waiting gangs nodes are reserved at once.")
    spread_slowdown: float = Field(
        0.1, ge=0, le=100, description="How much longer a gang runs outside the fewest leaves, as a share."
    )
    max_absent_members: int = Field(
        1024, ge=0, description="Per namespace: how many pods that do not exist yet may have room held."
    )
    max_suspect_share: float = Field(
        0.05, ge=0, le=1, description="Of the nodes, rounded up: how many may be closed as suspect. 0 suspects none."
    )
    bad_conditions: dict[str, bool] = Field(
        _BAD_CONDITIONS, description="Node condition to the status that marks its GPUs bad. Replaces the built-in list."
    )
    device_classes: dict[str, str] = Field(
        {}, description="Your own DRA DeviceClass names, each to the GPU driver behind it."
    )
    volcano_tiers: dict[int, str] = Field(
        {1: "leaf", 2: "spine", 3: "core"}, description="The level that each Volcano HyperNode tier stands for."
    )
    max_concurrent_queries: int = Field(8, ge=1, description="Queries running or waiting at once; more get 429.")
    topology: TopologyOptions = TopologyOptions()
    timing: Timing = Timing()
    leader: Leader = Leader()
    security: Security = Security()

    @model_validator(mode="after")
    def _queues_hold_together(self) -> Self:
        known, names = {*self.tree.accounts, DEFAULT_QUEUE}, [booking.name for booking in self.bookings]
        for booking in self.bookings:
            if unknown := [name for name in booking.queues if name not in known]:
                raise ValueError(f"booking {booking.name} names the unknown queue {unknown[0][:80]!r}")
            if names.count(booking.name) > 1:
                raise ValueError(f"two bookings are called {booking.name}")
        return self

    @model_validator(mode="after")
    def _serves_a_name(self) -> Self:
        if not self.served_names:
            raise ValueError("give a name in scheduler_names or in direct_scheduler_names")
        return self

    @model_validator(mode="after")
    def _keeps_use_for_its_budgets(self) -> Self:
        for name, queue in self.queues.items():
            if queue.budget and self.usage.days < (days := {"day": 1, "week": 7, "month": 31}[queue.budget.period]):
                raise ValueError(f"the budget of queue {name} needs usage.days to be {days} or more")
        return self

    def given_spent(self, queues: frozenset[str]) -> "Settings":
        """As they are in force while the budgets of these queues are spent."""
        return _InForce.model_construct(spent=queues, **{name: getattr(self, name) for name in Settings.model_fields})

    def with_live_part_of(self, other: "Settings") -> "Settings":
        return Settings(**{name: getattr(other if name in LIVE else self, name) for name in Settings.model_fields})

    def preempts_pods_of(self, scheduler: str) -> bool:
        return scheduler in self.served_names or self.preempt_other_schedulers

    def urgency(self, queue: str, priority: int) -> float:
        """The priority where that is urgent and the queue may use it, and otherwise less than any."""
        urgent = self.urgent_priority is not None and priority >= self.urgent_priority and self.tree.urgent(queue)
        return priority if urgent else NOT_URGENT

    def bookings_at(self, now: float) -> list[Booking]:
        """Those that have started and not ended."""
        return [booking for booking in self.bookings if booking.times[1] <= now < booking.times[2]]

    @cached_property
    def served_names(self) -> tuple[str, ...]:
        """The first stands for this installation in what it writes."""
        return tuple(dict.fromkeys((*self.scheduler_names, *self.direct_scheduler_names)))

    @cached_property
    def direct_names(self) -> frozenset[str]:
        return frozenset(self.direct_scheduler_names).difference(self.scheduler_names)

    @cached_property
    def tree(self) -> QueueTree:
        return QueueTree(self.queues)


class _InForce(Settings):
    spent: frozenset[str]

    @cached_property
    def tree(self) -> QueueTree:
        return QueueTree(self.queues, self.spent)
