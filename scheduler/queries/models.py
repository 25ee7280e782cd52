"""Questions and answers, as they appear in JSON. The .proto file mirrors these field for field."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, StrictInt, model_validator

from scheduler.model.limits import MAX_GANG_SIZE, MAX_QUERY_BYTES, MAX_ROLES
from topology.strict import Strict

Name = Annotated[str, Field(max_length=320)]
Count = Annotated[StrictInt, Field(ge=1, le=MAX_GANG_SIZE)]
Gpus = Annotated[StrictInt, Field(ge=0, le=1024)]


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


class PlacementQuery(_Pods):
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
    queue: Name = Field("", description="Also check this queue's limit.")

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
        return self


class ManifestQuery(Strict):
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


class CapacityQuery(Strict):
    gpus_per_pod: Annotated[int, Field(ge=1, le=1024)] | None = Field(
        None, description="Defaults to the commonest node."
    )
    gpu_resource: Name = ""


class DrainQuery(Strict):
    model_config = ConfigDict(json_schema_extra={"examples": [{"nodes": ["a1", "d2"]}, {"domain": "leaf=leaf-d"}]})

    nodes: list[Name] = Field([], max_length=50_000)
    domain: Name = Field("", description="LEVEL=NAME. Where names repeat, give the path, as in leaf=spine-1/r1.")


class NoQuery(Strict):
    pass


class Answer(BaseModel):
    age_seconds: float = Field(description="How old the data is.")
    not_checked: list[str] = Field(description="What only kube-scheduler or the kubelet can decide.")
    warnings: list[str]


class Assignment(BaseModel):
    rank: int
    node: str


class RemedyAnswer(BaseModel):
    action: Literal["uncordon", "move", "relax", "add-nodes"]
    nodes: list[str] = Field(description="To uncordon or vacate; for add-nodes, the model of each node to add.")
    pods: list[str]
    summary: str
    moves: dict[str, str] = Field(description="Where each moved pod would go.")
    required: str | None = Field(description="The level to require instead; empty for none.")
    segment_size: int | None
    racks: list[int] = Field(
        description="For each node to add: 0 to join its model's NVLink domain, or the number of a new one."
    )


class Bottleneck(BaseModel):
    link: str = Field(description="The slowest link between any two of the job's GPUs: a link class, or a level.")
    inside_node: str = Field(description="The slowest link predicted inside one pod. The kubelet picks the GPUs.")
    sources: list[str] = Field(description="What that rests on: agent, saved matrix, catalogue or none.")
    caveat: str


class PlacementAnswer(Answer):
    fits: bool
    exact: bool = Field(description="The placement is proved the best; or, if none, there is proved to be none.")
    assignments: list[Assignment]
    spans: dict[str, int]
    reason: str
    cause: str = Field(description="Empty if it fits; otherwise a fixed word such as fragmented or over-quota.")
    remedies: list[RemedyAnswer]
    bottleneck: Bottleneck | None


class Explanation(PlacementAnswer):
    """For what runs, `assignments` and `spans` are where it is now."""

    name: str
    state: str
    members: int
    minimum: int
    place_in_line: int | None
    best_spans: dict[str, int] = Field(description="For a running gang: the best that it could get now.")


class Devices(BaseModel):
    model: str
    resource: str
    kind: Literal["whole", "shared", "mig"]
    nodes: int
    total: int
    free: int
    held: int
    unavailable: int = Field(description="Unused, on nodes that are cordoned, not ready or faulty.")


class QueueUse(BaseModel):
    name: str
    gpus: int = Field(description="Used or held, with the queues below it.")
    guaranteed_gpus: int | None
    limit_gpus: int | None
    waiting_gangs: int
    parent: str


class SpreadGang(BaseModel):
    name: str
    spans: dict[str, int]
    best_spans: dict[str, int]


class SuspectNode(BaseModel):
    name: str
    reason: str
    until: str
    closed: bool = Field(description="To every GPU pod. Otherwise only the job that it failed avoids it.")


class CapacityAnswer(Answer):
    devices: list[Devices]
    gpus_per_pod: int
    slots: int = Field(description="How many pods of that size fit.")
    largest_gang: dict[str, int] = Field(description="The most such pods within one domain of each level.")
    fragmented_gpus: int = Field(description="Free GPUs that no pod of that size can use.")
    stranded_gpus: int = Field(description="Free GPUs without the CPU or memory that a typical GPU here comes with.")
    queues: list[QueueUse]
    spread_gangs: list[SpreadGang]
    suspect_nodes: list[SuspectNode]


class BrokenGang(BaseModel):
    name: str
    members: int
    members_lost: int
    idle_gpus: int = Field(description="On other nodes, left waiting if the gang falls below its minimum.")
    outcome: Literal["shrinks", "members replaced", "restarts elsewhere", "cannot be placed"]
    moves: dict[str, str]


class DrainedPod(BaseModel):
    name: str
    gpus: int
    to: str = Field(description="Empty if there is no room for it.")


class DrainAnswer(Answer):
    nodes: list[str]
    gangs: list[BrokenGang]
    idle_gpus: int
    pods: list[DrainedPod] = Field(description="Pods in no gang, DaemonSets' apart.")
    blocking_budgets: list[str]


class DomainAnswer(BaseModel):
    level: str
    name: str
    parent: int = Field(description="Index into `domains`, or -1. A parent comes before its children.")
    gpus: int
    free: int


class Use(BaseModel):
    owner: str
    gpus: int
    gang: bool
    held: bool


class NodeAnswer(BaseModel):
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


class TopologyAnswer(Answer):
    levels: list[str] = Field(description="Widest first.")
    schemes: dict[str, int] = Field(description="Label schemes found, with their node counts.")
    domains: list[DomainAnswer]
    nodes: list[NodeAnswer]


class GangAnswer(BaseModel):
    name: str
    state: str
    running: int
    pending: int
    minimum: int
    gpus: int
    reason: str


class GangsAnswer(Answer):
    gangs: list[GangAnswer]
