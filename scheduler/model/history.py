"""What the recorder keeps of each job, and how that is asked for. Times are Unix seconds, and GPUs are whole cards.

The database holds these as JSON, so a field may be added with a default. Any other change needs a migration.
"""

from collections.abc import Iterator
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

from scheduler.model.utilisation import Utilisation
from topology.errors import ServerError

DAY = 86400
MOST_JOBS = 5000
"""In one answer."""
FOREVER = float(2**35)
READ_PATH = "/read"
"""On the recorder's port."""
UNKNOWN = "unknown"
"""The outcome of what ended in a gap."""
BY_A_SCHEDULER = frozenset({"preempted", "moved", "taken-back", "booked", "rolled-back", "withdrawn"})
"""The kinds of stop that another scheduler might not have made."""


class Stored(Struct, omit_defaults=True, gc=False):
    pass


class Stop(Stored):
    at: float
    kind: str
    by: str = ""
    """The job that it made room for, as NAMESPACE/NAME, or else the program that stopped it."""
    why: str = ""
    room_for: str = ""
    """The UID of that job or of one of its pods, until its name is known."""


class Wait(Stored):
    since: float
    until: float | None
    cause: str = ""
    """The one that held for longest."""
    why: str = ""
    held_seconds: float = 0
    """For which the job itself was not ready to start."""


class Run(Stored):
    """From the first bind of a GPU pod until the job has none left on a node."""

    number: int
    started: float
    ended: float | None = None
    nodes: set[str] = set()
    spans: dict[str, int] = {}
    gpus: float = 0
    pods: int = 0
    """Both are the most at one time."""
    gpu_seconds: float = 0
    """Of the pods that have ended."""
    partial_seconds: float = 0
    partial_gpu_seconds: float = 0
    """While a gang had some members on nodes, and others pending."""
    outcome: str = ""
    wait: Wait | None = None
    stops: list[Stop] = []
    ended_by: Stop | None = None


class Holding(Stored):
    """GPUs that are still in use."""

    run: int
    model: str
    since: float
    gpus: float


class PastJob(Stored):
    id: int
    namespace: str
    name: str
    kind: str
    submitted: float
    user: str = ""
    queue: str = ""
    scheduler: str = ""
    priority: int = 0
    gpus: float = 0
    pods: int = 0
    ended: float | None = None
    outcome: str = ""
    gang: bool = False
    gpu_seconds: dict[str, float] = {}
    """By model, without the holdings."""
    activity: dict[str, Utilisation] = {}
    """GPU-seconds by model, without what was allocated."""
    holdings: list[Holding] = []
    partial_since: float | None = None
    wait: Wait | None = None
    """The last, if no run has followed it."""
    runs: list[Run] = []


class PastNode(Stored):
    """For one stretch of time in which it took pods."""

    id: int
    name: str
    model: str
    gpus: int
    domains: dict[str, str]
    since: float
    until: float | None = None


class Gap(Stored):
    since: float
    until: float


class Reading(Stored):
    what: Literal["jobs", "usage", "shortfalls", "nodes"]
    since: float = 0
    until: float = FOREVER
    namespaces: list[str] | None = None
    names: list[str] | None = None
    queues: list[str] | None = None
    """For each of these, None is all."""
    user: str = ""
    stopped: bool = False
    stopped_by: str = ""
    before: int | None = None
    limit: Annotated[int, Meta(ge=1, le=MOST_JOBS + 1)] = 1000
    by: list[Literal["day", "queue", "namespace", "model", "job", "user"]] = []


class Found(Stored):
    began: float
    heard: float
    """The history is whole from when the recorder began, or retention does, to when it last followed the cluster."""
    gaps: list[Gap] = []
    trouble: str = ""
    jobs: list[PastJob] = []
    """The newest first."""
    usage: list[tuple[list[str], Utilisation]] = []
    """GPU-seconds, each under its values of `by`."""
    shortfalls: list[tuple[str, str, float]] = []
    """A queue, a cause, and seconds."""
    nodes: list[PastNode] = []


class HistoryAway(ServerError):
    """The database or the recorder cannot be read."""


class Past(Protocol):
    def read(self, reading: Reading) -> Found:
        """Raises HistoryAway."""


def by_day(since: float, until: float) -> Iterator[tuple[int, float]]:
    """The seconds that fall in each UTC day, counted from 1970."""
    for day in range(int(since // DAY), int(until // DAY) + 1):
        if (seconds := min(until, (day + 1) * DAY) - max(since, day * DAY)) > 0:
            yield day, seconds
