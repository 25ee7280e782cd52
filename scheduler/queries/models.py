"""Questions and answers, as they appear in JSON. The .proto file mirrors these field for field."""

from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, ConfigDict, Field, StrictInt, model_validator

from scheduler.model.limits import MAX_GANG_SIZE, MAX_QUERY_BYTES, MAX_ROLES
from scheduler.queries.parts import Answer as Answer
from scheduler.queries.parts import GpuHours, Loan, Message, Name, OtherJobs, OtherNodes, Part
from scheduler.queries.past_jobs import RecordedJob
from topology.strict import Strict

Count = Annotated[StrictInt, Field(ge=1, le=MAX_GANG_SIZE)]
AnyState = Literal["waiting", "held", "gathering", "reserved", "binding", "running", "degraded", ""]
Grouping = Literal["day", "queue", "namespace", "model", "job", "user"]
Gpus = Annotated[StrictInt, Field(ge=0, le=1024)]
UNKNOWN_FIT = "unknown"
"""The cause where the caller may not read enough of the cluster to tell."""


class TolerationQuery(Strict):
    key: Name = ""
    operator: Literal["Equal", "Exists"] = "Equal"
    value: Name = ""
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] = ""


class _Pods(Strict):
    gpus_per_pod: Gpus = 0
    gpu_resource: Name = Field("", description="Defaults to nvidia.com/gpu, or else the commonest accelerator.")
    resources: dict[Name, Name | float] = Field({}, max_length=32, description="Other requests of each pod.")
    node_selector: dict[Name, Name] = Field({}, max_length=32)
    tolerations: list[TolerationQuery] = Field([], max_length=64)


class RoleQuery(_Pods):
    """Ranks run through the roles in the order given. The query's selector and tolerations apply to each."""

    name: Name = ""
    pods: Count


class WhatIf(Strict):
    add: Annotated[int, Field(ge=0, le=20_000)] = Field(0, description="Answer as if this many were bought...")
    like: Name = Field("", description="...of this node, or of this domain, as in leaf=r03.")

    @model_validator(mode="after")
    def _both_or_neither(self) -> Self:
        if bool(self.add) != bool(self.like):
            raise ValueError("give add and like together")
        return self


class PlacementQuery(WhatIf, _Pods):
    model_config = ConfigDict(
        json_schema_extra={
            "examples": [
                {"pods": 16, "gpus_per_pod": 8},
                {"pods": 16, "gpus_per_pod": 4, "segment_size": 8, "segment_level": "nvlink"},
                {"required": "leaf", "roles": [{"pods": 1, "resources": {"cpu": "4"}}, {"pods": 4, "gpus_per_pod": 8}]},
            ]
        }
    )

    pods: Count | None = None
    roles: list[RoleQuery] = Field([], max_length=MAX_ROLES, description="For unlike pods, in place of `pods`.")
    required: Name | None = Field(None, description="A level, or the node label key behind one.")
    segment_size: Count | None = None
    segment_level: Name | None = None
    segments: Name = Field("", description="Segments within segments, the widest first, as in 64@spine,16@nvlink.")
    gpu_model: Name = Field("", description="Only nodes with this model, such as H100, for the pods with GPUs.")
    queue: Name = Field("", description="Also check this queue's limit.")
    priority: Annotated[StrictInt, Field(ge=-(2**31), lt=2**31)] | None = Field(
        None, description="Also say who would be preempted for it."
    )

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.pods is None) == (not self.roles) or (self.roles and (self.gpus_per_pod or self.resources)):
            raise ValueError("give either pods (with gpus_per_pod and resources) or roles")
        if self.pods and not (self.resources or "gpus_per_pod" in self.model_fields_set):
            raise ValueError("give gpus_per_pod, or resources")
        if sum(role.pods for role in self.roles) > MAX_GANG_SIZE:
            raise ValueError(f"a gang may have at most {MAX_GANG_SIZE:,} pods")
        if bool(self.segment_size) != bool(self.segment_level):
            raise ValueError("give segment_size and segment_level together")
        if self.segments and self.segment_size:
            raise ValueError("give either segments, or segment_size with segment_level")
        return self


class ManifestQuery(WhatIf):
    manifest: str = Field(
        max_length=MAX_QUERY_BYTES,
        description="YAML or JSON: a job, with any PodGroup or claim template that it names.",
        examples=[
            "kind: Job\nmetadata: {name: train}\nspec:\n  parallelism: 4\n  template:\n    spec:\n"
            "      containers: [{resources: {limits: {nvidia.com/gpu: 8}}}]\n"
        ],
    )


class ExplainQuery(Strict):
    namespace: Name
    name: Name


class CapacityQuery(WhatIf):
    gpus_per_pod: Annotated[int, Field(ge=1, le=1024)] | None = Field(
        None, description="Defaults to the commonest node."
    )
    gpu_resource: Name = ""
    gpu_memory: Annotated[int, Field(ge=0, lt=2**31)] = Field(0, description="MiB of each GPU, for pods that share.")


class DrainQuery(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"nodes": ["a1", "d2"]}, {"domain": "leaf=leaf-d"}]})

    nodes: list[Name] = Field([], max_length=50_000)
    domain: Name = Field("", description="LEVEL=NAME. Where names repeat, give the path, as in leaf=spine-1/r1.")


class DefragQuery(Strict):
    """Without a name, it is for the first waiting job that moves would help, or else for upkeep."""

    model_config = ConfigDict(json_schema_extra={"examples": [{}, {"namespace": "research", "name": "finetune"}]})

    namespace: Name = ""
    name: Name = ""


class QuotaQuery(Strict):
    queue: Name = Field("", description="Only this queue and those below it.")
    namespace: Name = ""


class QueueQuery(QuotaQuery):
    state: Annotated[AnyState, BeforeValidator(lambda state: str(state).lower())] = ""
    limit: Annotated[int, Field(ge=1, le=10**9)] | None = Field(None, description="At most this many jobs.")


def _split(values: Any) -> Any:
    listed = [values] if isinstance(values, str) else values
    if not isinstance(listed, (list, tuple)):
        return values
    return list(dict.fromkeys(name.strip().lower() for value in listed for name in str(value).split(",")))


class UsageQuery(QuotaQuery):
    since: Name = Field("7d", description="A span such as 7d or 4w, or a date. All of that UTC day counts.")
    by: Annotated[list[Grouping], BeforeValidator(_split)] = ["queue"]
    until: Name = Field("", description="Likewise. By default, now.")


class NoQuery(Strict):
    pass


class Assignment(Part):
    rank: int
    node: str


class Loss(Part):
    name: str
    pods: int
    gpus: int
    gpu_hours: float = Field(description="Of work since its start or its last checkpoint.")


class RemedyAnswer(Part):
    action: Literal["uncordon", "move", "relax", "add-nodes", "preempt"]
    nodes: list[str] = Field(description="To uncordon or vacate; for add-nodes, the model of each node to add.")
    pods: list[str]
    summary: Message
    moves: dict[str, str] = Field(description="Where each moved pod would go.")
    required: str | None = Field(description="The level to require instead; empty for none.")
    segment_size: int | None
    racks: list[int] = Field(
        description="For each node to add: 0 to join its model's NVLink domain, or the number of a new one."
    )
    like: str = Field("", description="The domain, where the nodes to add are whole copies of one.")
    losses: list[Loss] = Field([], description="The jobs that a move restarts, or that would be preempted.")


class Bottleneck(Part):
    link: str = Field(description="The slowest link between any two of the job's GPUs: a link class, or a level.")
    inside_node: str = Field(description="The slowest link inside one pod.")
    sources: list[str] = Field(description="What that rests on: agent, saved matrix, catalogue or none.")
    caveat: Message
    cards: Literal["chosen", "predicted"] = Field("predicted", description="Berth names them, or the kubelet picks.")


class PlacementAnswer(Answer):
    fits: bool
    exact: bool = Field(description="The placement is proved the best; or, if none, there is proved to be none.")
    assignments: list[Assignment]
    spans: dict[str, int]
    reason: Message
    cause: str = Field(description="Empty if it fits; otherwise a fixed word such as fragmented or over-quota.")
    remedies: list[RemedyAnswer]
    bottleneck: Bottleneck | None
    missing_levels: list[str] = Field([], description="Those of `spans` for which none of the nodes has a label.")


class Explanation(PlacementAnswer):
    """For what runs, `assignments` and `spans` are where it is now."""

    name: str
    state: str
    members: int
    minimum: int
    place_in_line: int | None
    best_spans: dict[str, int] = Field(description="For a running gang: the best that it could get now.")
    blocked_by: list[str] = Field([], description="This and the estimate are as in the queue.")
    earliest_start_seconds: int | None = None
    latest_start_seconds: int | None = None
    past: list[RecordedJob] = Field([], description="The latest jobs of this name, where there is a recorder.")
    activity: float | None = Field(None, description="This and the next three are as in the queue.")
    busy_gpus: float | None = None
    idle_seconds: int | None = None
    advice: str = ""


class Devices(Part):
    model: str
    resource: str
    kind: Literal["whole", "shared", "mig"]
    nodes: int
    total: int
    free: int
    held: int
    unavailable: int = Field(description="Unused, on nodes that are cordoned, not ready or faulty.")
    partly_used: int = Field(0, description="Cards that pods share, and that have room for more.")
    free_mebibytes: int = Field(0, description="On those.")
    booked: int = Field(0, description="Unused, in a booking or its lead time. They are not counted as free.")


class QueueUse(Part):
    name: str
    gpus: int = Field(description="Used or held, with the queues below it.")
    guaranteed_gpus: int | None
    limit_gpus: int | None
    waiting_gangs: int
    parent: str


class SpreadGang(Part):
    name: str
    spans: dict[str, int]
    best_spans: dict[str, int]


class SuspectNode(Part):
    name: str
    reason: Message
    until: str
    closed: bool = Field(description="To every GPU pod. Otherwise only the job that it failed avoids it.")


class CapacityAnswer(Answer):
    devices: list[Devices]
    gpus_per_pod: int
    gpu_memory: int = 0
    slots: int = Field(description="How many pods of that size fit.")
    largest_gang: dict[str, int] = Field(description="The most such pods within one domain of each level.")
    fragmented_gpus: int = Field(description="Free GPUs that no pod of that size can use.")
    stranded_gpus: int = Field(description="Free GPUs without the CPU or memory that a typical GPU here comes with.")
    queues: list[QueueUse]
    spread_gangs: list[SpreadGang]
    suspect_nodes: list[SuspectNode]
    others: list[OtherJobs] = []


class BrokenGang(Part):
    name: str
    members: int
    members_lost: int
    idle_gpus: int = Field(description="On other nodes, left waiting if the gang falls below its minimum.")
    outcome: Literal["shrinks", "members replaced", "restarts elsewhere", "cannot be placed", "fails", "preempted"]
    moves: dict[str, str]


class DrainedPod(Part):
    name: str
    gpus: int
    to: str = Field(description="Empty if there is no room for it.")
    fails: bool = Field(False, description="Its job would fail for the loss, and so not replace it.")


DrainAction = Literal["moved", "suspended", "evicted", "stays", "preempted"]


class DrainedJob(Part):
    name: str
    gpus: int
    action: DrainAction = Field(description="One that is moved has its destination held. One that stays needs --force.")
    to: list[str] = Field(description="The nodes on which it starts again. Empty if it waits.")
    why: Message
    notice_seconds: float
    gpu_hours_lost: float
    pods: list[str] = Field(description="Those on the drained nodes.")
    by_berth: bool = Field(description="Otherwise another scheduler placed it, and only those pods are evicted.")


class DrainAnswer(Answer):
    nodes: list[str]
    jobs: list[DrainedJob] = Field([], description="What `berth drain --apply` would do.")
    gangs: list[BrokenGang] = Field(description="This and `pods` are what evicting would do, as `kubectl drain` does.")
    idle_gpus: int
    pods: list[DrainedPod] = Field(description="Pods in no gang, DaemonSets' apart.")
    blocking_budgets: list[str]
    others: list[OtherJobs] = []


class MovedPod(Part):
    model_config = ConfigDict(validate_by_name=True, serialize_by_alias=True)

    name: str
    source: str = Field(alias="from")
    to: str = Field(description="A member of a gang that moves may come back to the same node.")
    job: str


class DefragAnswer(Answer):
    job: str = Field(description="The waiting job that it makes room for. Empty for upkeep.")
    summary: Message
    moves: list[MovedPod]
    gpu_hours_lost: float
    losses: list[Loss] = Field(description="By job, the largest first.")
    freed: list[str] = Field(description="The nodes that the waiting job would get, or that upkeep empties.")


class DomainAnswer(Part):
    level: str
    name: str
    parent: int = Field(description="Index into `domains`, or -1. A parent comes before its children.")
    gpus: int
    free: int


class Use(Part):
    owner: str
    gpus: int
    gang: bool
    held: bool
    cards: float = Field(0, description="With a share counted as its part of a card.")
    pods: list[str] = Field([], description="Those here, where the owner is not itself a pod.")


class CardAnswer(Part):
    id: str
    mebibytes: int
    free_mebibytes: int = Field(description="Without what is held. None is free on a card that cannot be used.")
    used: float = Field(description="From 0 to 1: the larger of its memory and its cores.")
    users: int
    state: Literal["", "unhealthy", "cordoned"]


class NodeAnswer(Part):
    name: str
    domain: int
    product: str
    gpus: int
    free: int
    slices: dict[str, int] = Field(description="Free shared slots and MIG devices.")
    state: str = Field(description="Empty, or why the node takes no GPU pods or goes last.")
    links: str = Field(description="Where its link layout comes from.")
    missing_levels: list[str]
    uses: list[Use]
    taints: list[str] = Field([], description="The keys of those that keep pods away, apart from what `state` says.")
    cards: list[CardAnswer] = Field([], description="Where pods can share them.")


class TopologyAnswer(Answer):
    levels: list[str] = Field(description="Widest first.")
    schemes: dict[str, int] = Field(description="Label schemes found, with their node counts.")
    domains: list[DomainAnswer]
    nodes: list[NodeAnswer]
    other_nodes: OtherNodes | None = None


class GangAnswer(Part):
    name: str
    state: str
    running: int
    pending: int
    minimum: int
    gpus: int
    reason: Message


class GangsAnswer(Answer):
    gangs: list[GangAnswer]
    others: list[OtherJobs] = []


class QueuedJob(Part):
    position: int | None = Field(None, description="From 1. None for one that runs, is held, or cannot start.")
    namespace: str
    name: str
    state: str
    queue: str
    priority: int
    gpus: int
    pods: int
    since: str = Field(description="When it started, or else the age by which it stands in line.")
    cause: str = ""
    reason: Message = ""
    blocked_by: list[str] = Field([], description="The jobs whose end it likely waits for.")
    earliest_start_seconds: int | None = Field(None, description="An estimate, from now. None if unknown.")
    latest_start_seconds: int | None = None
    running_pods: int = 0
    age_seconds: int = Field(0, description="Since it was submitted.")
    elapsed_seconds: int | None = Field(None, description="Since its present run began. None while nothing runs.")
    nodes: list[str] = []
    activity: float | None = Field(None, description="Of its busiest GPU, from 0 to 1. None unless all are measured.")
    busy_gpus: float | None = Field(None, description="The sum over its GPUs.")
    idle_seconds: int | None = Field(None, description="Once that is `gpu_use.idle_after` or more.")
    advice: str = Field("", description="What less would do.")


class QueueAnswer(Answer):
    jobs: list[QueuedJob] = Field(description="Those that wait first, in the order in which they will be tried.")
    others: list[OtherJobs] = []


class ModelUse(Part):
    """In cards, now."""

    model: str
    allocated: float
    measured: float = Field(description="Those of which DCGM's metrics are read.")
    busy: float = Field(description="Of those, each by the share of the time for which it computes.")
    idle: float = Field(description="Of those, the cards of jobs that have been idle for `gpu_use.idle_after`.")


class BudgetAnswer(Part):
    gpu_hours: float
    period: str
    spent_gpu_hours: float
    renews: str
    state: Literal["ok", "nearly-spent", "spent"]


class Lender(Part):
    queue: str
    resource: str = Field(description="`gpu`, or a GPU model.")
    amount: float


class QueueQuota(Part):
    """Amounts are by `gpu`, `cpu` (cores), `memory` (bytes) and GPU model (cards), and include the queues below."""

    name: str
    parent: str
    depth: int
    weight: float | None = Field(description="This and the shares are None only where no running Berth was asked.")
    guaranteed: dict[str, float]
    limit: dict[str, float]
    used: dict[str, float] = Field(description="With what is held for it.")
    borrowed: dict[str, float] = Field(description="Use above the guarantee.")
    decayed_usage: float | None = Field(description="The cards that, used for ever, would weigh as its past use does.")
    share: float | None = Field(description="Of the cluster's cards, now.")
    fair_share: float | None = Field(
        description="What its guarantee, or else its weight, gives it among the queues that use or want any."
    )
    waiting_jobs: int
    owed_gpus: int = Field(0, description="What its own jobs wait for, within a guarantee.")
    loans: list[Loan] = []
    below_guarantee_seconds: dict[str, int] = Field(
        {},
        description="By cause: for how long in the last 7 days a job waited within its guarantee. From the recorder.",
    )
    models: list[ModelUse] = Field([], description="Where GPU use is measured.")
    budget: BudgetAnswer | None = None
    lenders: list[Lender] = Field([], description="The unused guarantees that it borrows most from.")


class BookingAnswer(Part):
    name: str
    domain: str
    start: str
    until: str
    queues: list[str] = Field(description="Empty for maintenance.")
    nodes: int
    state: Literal["coming", "active", "over"]


class QuotaAnswer(Answer):
    queues: list[QueueQuota] = Field(description="A parent comes before its children.")
    bookings: list[BookingAnswer]


class UsageRow(GpuHours):
    """What it is not grouped by is empty."""

    day: str = ""
    queue: str = ""
    namespace: str = ""
    model: str = ""
    gpu_hours: float
    job: str = ""
    user: str = ""


class UsageAnswer(GpuHours, Answer):
    since: str = Field(description="The first UTC day counted.")
    by: list[str]
    rows: list[UsageRow]
    gpu_hours: float
    until: str = Field("", description="The last UTC day counted, if one was asked for.")


class IdleJobAnswer(Part):
    namespace: str
    name: str
    queue: str
    gpus: int = Field(description="Cards, or slices of them.")
    idle_seconds: int = Field(description="At least.")
    user: Message = Field(description="As the job itself says.")
    kind: str
    nodes: list[str]
    when_idle: Literal["report", "yield", "stop"] = Field(description="What Berth does about it.")
    idle_cost: float | None = Field(description="So far. None without a price.")


class UnderusedJob(Part):
    namespace: str
    name: str
    queue: str
    gpus: int
    user: Message
    advice: str


class IdleAnswer(Answer):
    jobs: list[IdleJobAnswer] = Field(description="Those that have wasted the most come first.")
    idle_after_seconds: float
    underused: list[UnderusedJob]
    models: list[ModelUse]
    others: list[OtherJobs] = []
