"""The question about history and its answer, as they appear in JSON. Times are in RFC 3339, and UTC."""

from typing import Annotated

from pydantic import ConfigDict, Field

from scheduler.model.history import MOST_JOBS
from scheduler.queries.parts import Answer, GpuHours, Message, Name, Part
from topology.strict import Strict


class HistoryQuery(Strict):
    model_config = ConfigDict(defer_build=True)

    namespace: Name = ""
    name: Name = Field("", description="Of a job in that namespace.")
    since: Name = Field("", description="A span such as 12h, 7d or 4w, a date or a time. Without a name, 7d.")
    until: Name = Field("", description="Likewise. All of a date counts.")
    queue: Name = Field("", description="Only this queue and those below it.")
    user: Name = ""
    stopped: bool = Field(False, description="Only jobs that a scheduler or Kubernetes stopped.")
    stopped_by: Name = Field("", description="Only those that were stopped for this job, or by this program.")
    limit: Annotated[int, Field(ge=1, le=MOST_JOBS)] = 1000
    before: Annotated[int, Field(ge=1, lt=2**31)] | None = Field(None, description="An earlier answer's `next`.")
    nodes: bool = Field(False, description="Give the nodes of that time, and no jobs.")
    failing_nodes: bool = Field(False, description="Give the nodes on which these jobs keep failing, and no jobs.")


class RecordedWait(Part):
    started: str
    ended: str | None
    seconds: int
    cause: str = Field(description="The one that held for longest. Empty if none was given.")
    reason: Message
    held_seconds: int = Field(description="For which the job was on hold, or was not ready to start.")


class RecordedStop(Part):
    at: str
    kind: str
    stopped_by: str = Field(description="The job that it made room for, or else the program that stopped it.")
    why: Message


class RecordedRun(Part):
    started: str
    ended: str | None
    nodes: list[str]
    stopped_by: str = Field(description="This and `why` are of the stop that ended it, if one did.")
    why: Message
    outcome: str = Field(description="succeeded, failed, deleted, unknown, or the kind of that stop.")
    spans: dict[str, int]
    gpus: float
    pods: int
    gpu_hours: float
    partial_seconds: int = Field(description="For which some of its gang held GPUs, and the rest had none.")
    partial_gpu_hours: float
    stops: list[RecordedStop] = Field(description="With those that took only some of its pods.")


class RecordedJob(GpuHours):
    namespace: str
    name: str
    user: str = Field(description="As the job itself says. Kubernetes does not keep that.")
    queue: str
    gpus: float
    submitted: str
    ended: str | None
    outcome: str = Field(description="waiting or running, until it has ended.")
    gpu_hours: float
    runs: list[RecordedRun]
    waits: list[RecordedWait] = Field(description="One before each run, and one more if it waited after the last.")
    kind: str
    scheduler: str
    priority: int
    pods: int
    gpu_hours_by_model: dict[str, float]
    gang: bool = Field(description="Its pods need each other.")


class RecordedGap(Part):
    since: str
    until: str


class RecordedNode(Part):
    name: str
    model: str
    gpus: int
    domains: dict[str, str] = Field(description="By level.")
    seconds: int = Field(description="For which it took pods, within that time.")


class FailingNode(Part):
    name: str
    runs: int
    failed: int
    share_elsewhere: float = Field(description="Of the runs on other nodes, those that failed.")
    last_failed: str
    jobs: list[str] = Field(description="The newest of those that failed there.")


class HistoryAnswer(Answer):
    jobs: list[RecordedJob] = Field(description="Those that waited or ran within that time, the newest first.")
    since: str
    until: str
    recorded_since: str
    gaps: list[RecordedGap] = Field(description="What the recorder missed within that time.")
    next: int | None = Field(None, description="Where there are more jobs: give it as `before`.")
    nodes: list[RecordedNode] = []
    failing_nodes: list[FailingNode] = []
