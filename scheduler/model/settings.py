"""Every setting. docs/settings.md is generated from the descriptions here."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from scheduler.model.resources import parse_amount
from topology.options import TopologyOptions
from topology.strict import Strict

DEFAULT_QUEUE = "default"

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


def _amounts(value: Any) -> Any:
    quantities = value if isinstance(value, dict) else {"gpu": value}
    return {name: parse_amount(name, str(quantity)) for name, quantity in quantities.items()}


Quota = Annotated[dict[Literal["gpu", "cpu", "memory"], int], BeforeValidator(_amounts)]
Weight = Annotated[float, Field(gt=0), AfterValidator(lambda weight: min(max(weight, 1e-9), 1e9))]
"""A file may say `.inf`. Shares are divided by it, and must stay finite and distinct."""
Seconds = Annotated[float, Field(gt=0, le=30 * 86400)]


class Queue(Strict):
    guaranteed: Quota = Field({}, description="GPUs, or a map of `gpu`, `cpu` and `memory`. Reclaimed by preemption.")
    limit: Quota = Field({}, description="The most the queue may use, in the same form. Empty means no limit.")
    weight: Weight = Field(1, description="Its share of contended capacity, relative to other queues.")
    namespaces: list[str] = Field([], description="Pods of these namespaces join it; if set, no others may.")

    @model_validator(mode="after")
    def _guarantee_within_limit(self) -> Self:
        for name, amount in self.guaranteed.items():
            if amount > self.limit.get(name, amount):
                raise ValueError(f"the guaranteed {name} is above the limit")
        return self


class Timing(Strict):
    bind_wait: Seconds = Field(30, description="A reservation is let go when its members stall for this long.")
    reservation: Seconds = Field(240, description="The longest a reservation lasts, volume provisioning included.")
    bind_retry: Seconds = Field(20, description="A bind that the API server refuses is retried for this long.")
    rollback: Seconds = Field(60, description="A gang cut off midway is rolled back unless whole after this long.")
    replacement: Seconds = Field(300, description="A lost member's slot is kept for this long.")
    late_members: Seconds = Field(600, description="Room for members that follow their leader is kept this long.")
    resumption: Seconds = Field(120, description="Room for a resumed job is kept this long for its pods to come.")
    stuck: Seconds = Field(
        900, description="A pod whose containers have not started this long after a sibling's is stuck."
    )
    suspect: Seconds = Field(600, description="A suspect node is avoided for this long, and twice as long each time.")
    earmark_after: Seconds = Field(600, description="A gang that has waited this long earmarks a domain.")
    earmark_limit: Seconds = Field(86400, description="The longest an earmark lasts before it is let go for a time.")
    search: Seconds = Field(30, description="A plan, a search for victims or a query is stopped after this long.")
    report_interval: Seconds = Field(15, description="The least time between two reports on one gang.")


class Leader(Strict):
    lease: str = Field("", description="kube-scheduler's Lease, as `namespace/name`. Empty means always act.")
    identity: str = Field("", description="The host name of the kube-scheduler beside Berth. Empty means this host.")


class Security(Strict):
    token_file: Path | None = Field(None, description="Bearer token for queries. Needed beyond loopback.")
    allow_anonymous_queries: bool = Field(False, description="Serve queries beyond loopback without a token.")
    tls_cert_file: Path | None = Field(
        None, description="Certificate for the query and gRPC ports, and for mutual TLS."
    )
    tls_key_file: Path | None = Field(None, description="Its private key.")
    extender_host: str = Field("127.0.0.1", description="Where the extender verbs listen. `--host` leaves it alone.")
    extender_client_ca_file: Path | None = Field(
        None, description="CA of kube-scheduler's client certificate. Turns on mutual TLS; needed beyond loopback."
    )

    @model_validator(mode="after")
    def _complete_tls(self) -> Self:
        if bool(self.tls_cert_file) != bool(self.tls_key_file):
            raise ValueError("give tls_cert_file and tls_key_file together")
        if self.extender_client_ca_file and not self.tls_cert_file:
            raise ValueError("extender_client_ca_file needs tls_cert_file and tls_key_file")
        return self


class Settings(Strict):
    version: Literal[1] = Field(1, description="Format version of the settings.")
    scheduler_names: list[str] = Field(["berth"], min_length=1, description="The `schedulerName`s that Berth serves.")
    own_kube_scheduler: bool = Field(
        False, description="Its kube-scheduler has Berth's own profile and no other plugin. The chart sets this."
    )
    preemption: Annotated[
        Literal["evict", "report", "off"],
        BeforeValidator(
            lambda value: "off" if value is False else str(value).lower()
        ),  # YAML reads a bare off as false.
    ] = Field("evict", description="`evict`, `report` (name the victims, evict none) or `off`.")
    suspend_jobs: bool = Field(True, description="Stop a job by suspending its controller, not by evicting its pods.")
    queues: dict[str, Queue] = Field({}, description="Team queues by name. With none there is one, unlimited.")
    max_earmarks: int = Field(2, ge=0, description="How many starving gangs may hold an earmark at once.")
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

    @cached_property
    def queue_by_namespace(self) -> dict[str, str]:
        """The first queue that lists a namespace is its home."""
        return {namespace: name for name, queue in reversed(self.queues.items()) for namespace in queue.namespaces}
