"""The base of every part of an answer, and the parts that speak of other teams."""

from typing import Annotated

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from scheduler.model.text import as_text

POD_MOVES, POD_HAS_NO_ROOM = "pod moves", "pod has no room"
Name = Annotated[str, Field(max_length=320)]
Message = Annotated[str, AfterValidator(as_text)]


class Part(BaseModel):
    model_config = ConfigDict(defer_build=True)  # A command uses one answer, and starts sooner without the rest.


class Answer(Part):
    age_seconds: float = Field(description="How old the data is.")
    not_checked: list[Message] = Field(description="What only kube-scheduler, the kubelet or the running Berth knows.")
    warnings: list[Message]


class OtherJobs(Part):
    """Rows that are left out, since they are of namespaces that the caller may not list."""

    state: str = Field(description="In a drain, what would become of them.")
    jobs: int = 0
    gpus: int = Field(0, description="The sum of the rows' `gpus` or `idle_gpus`, where they have any.")
    ahead: int = Field(0, description="In the queue: how many stand before the caller's first job in line.")


class OtherNodes(Part):
    """Nodes that are left out, since the caller may not list nodes and has no pod on them."""

    nodes: int
    gpus: int
    free: int


class Loan(Part):
    """What another queue has borrowed while this one waits within its guarantee."""

    queue: str
    resource: str = Field(description="`gpu`, or a GPU model.")
    amount: float
    jobs: list[str] = Field(description="The borrower's jobs that hold any, the largest first; up to 20.")
    why: str = Field(description="Why it has not come back.")


class GpuHours(Part):
    """Beside `gpu_hours`, which is what was allocated."""

    measured_gpu_hours: float = Field(0, description="Those of which DCGM's metrics were read.")
    busy_gpu_hours: float = Field(0, description="Of those, the time for which the GPUs computed.")
    idle_gpu_hours: float = Field(0, description="Of those, the time for which no GPU of their job did anything.")
    cost: float | None = Field(None, description="Of all that was allocated, at today's prices. None without any.")
    idle_cost: float | None = Field(None, description="Part of that.")
