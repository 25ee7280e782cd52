"""Stopping a job without failing it: its controller is suspended, and deletes the pods itself."""

from msgspec import Struct

from scheduler.model.formats import SuspensionRecord

_BY_KUEUE = ("queue-name", "prebuilt-workload-name", "workload", "podset")
KUEUE_KEYS = frozenset(f"kueue.x-k8s.io/{name}" for name in _BY_KUEUE)
"""With any of these on a job or its pods, the suspend field is Kueue's."""


class Switch(Struct, frozen=True):
    """A controller object's suspend field, and what bears on using it."""

    suspended: bool = False
    finished: bool = False
    usable: bool = True
    """Its operator would stop the pods and bring them back, and Kueue does not manage it."""
    spare_failures: float | None = None
    """How many of its own pods could be evicted without failing it. None where it keeps no such count."""
    created: float = 0
    record: SuspensionRecord | None = None
    """Berth's."""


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
    """The age that its pods inherit, from when Berth suspends it until it runs again."""

    @property
    def key(self) -> tuple[str, ...]:
        return self.kind, self.namespace, self.name

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"
