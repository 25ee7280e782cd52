"""Stopping a job without failing it: its controller is suspended, and deletes the pods itself."""

from msgspec import Struct

from scheduler.model.formats import SuspensionRecord

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
KUEUE_KEYS = frozenset({"kueue.x-k8s.io/workload", "kueue.x-k8s.io/podset"})
"""Kueue puts these on the pods of a job that it admits, whose suspend field is then its own."""


class Switch(Struct, frozen=True):
    """A controller object's suspend field, and what bears on using it."""

    suspended: bool = False
    finished: bool = False
    succeeded: bool = False
    failed: bool = False
    """A job can be finished a moment before it is either."""
    usable: bool = True
    """Its operator would stop the pods and bring them back."""
    ends_if_stopped: bool = False
    """Its controller makes no more pods, and calls it complete once those that run have gone."""
    resumable: bool = True
    """Otherwise its pods would come back, but not its work."""
    counts_stopped_pods: bool = False
    """Its operator takes them for failures, if it still sees them once the job is resumed."""
    head_has_state: bool = False
    """Its head keeps what a new one would not have, and its operator replaces workers under it."""
    spare_failures: float | None = None
    """How many of its own pods could be evicted without failing it. None where it keeps no such count."""
    retries_per_index: int | None = None
    time_limit: float | None = None
    """activeDeadlineSeconds, which runs whenever it is not suspended."""
    created: float = 0
    record: SuspensionRecord | None = None
    generation: int = 0
    """The object's, where it has a record."""
    proven: bool = False
    """The record is Berth's own, and the spec has not changed since."""

    @property
    def awaits_resumption(self) -> bool:
        """By Berth."""
        return self.suspended and self.record is not None and not self.record.ended


class Job(Struct, frozen=True, gc=False):
    """The top-most controller above a pod, where its kind can be suspended."""

    kind: str
    namespace: str
    name: str
    uid: str
    suspendable: bool = True
    suspended: bool = False
    spare_failures: float | None = None
    """Of the pod's own controller, which may be further down."""
    in_line_since: float | None = None
    """The age that the pod inherits from a suspension that is proven to be Berth's."""
    time_limit: float | None = None
    """The shortest, of it and of the controllers below it."""
    ends_if_stopped: bool = False
    resumable: bool = True
    keeps_head: bool = False
    """Its workers are stopped alone where that is enough."""
    finished: bool = False
    pods: int = 0
    """How many it runs at once."""
    record: SuspensionRecord | None = None
    """Of a suspension that is proven to be Berth's, until the job runs again."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.namespace, self.name

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"
