"""What one version of a Kubernetes object says about history."""

from typing import NamedTuple

from msgspec import Struct

from scheduler.model.amounts import Cards
from scheduler.model.gpu_use import Holder
from scheduler.model.history import Stop, Stored
from scheduler.model.pod import Owner
from scheduler.model.resources import Resources

SUCCEEDED, FAILED, DELETED = "succeeded", "failed", "deleted"
CLAIMS, LOCAL_QUEUES = "resourceclaims.resource.k8s.io", "localqueues.kueue.x-k8s.io"


class Reason(Stored):
    """Why a job waits, from then on. With no cause, nothing is known to keep it."""

    at: float
    cause: str = ""
    why: str = ""


class End(Stored):
    at: float
    outcome: str


class Submission(Struct, gc=False):
    """What a pod and a controller both have."""

    uid: str
    kind: str
    namespace: str
    name: str
    created: float
    owner: Owner | None = None
    user: str = ""
    queue: str = ""
    scheduler: str = ""
    model: str = ""
    """The GPU model that it asks for, if it names one."""
    reason: Reason | None = None
    stop: Stop | None = None
    end: End | None = None


class ControllerSighting(Submission, gc=False):
    gpus: float = 0
    pods: int = 0


class PodSighting(Submission, gc=False):
    requests: Resources = ()
    claims: tuple[str, ...] = ()
    gang: str = ""
    needs_peers: bool = False
    minimum: int = 0
    priority: int = 0
    node: str = ""
    bound: float = 0
    stopping: float | None = None
    """When its deletion was asked for."""
    holder: Holder | None = None


class Verdict(Stored):
    """What another scheduler says of a job, in an object of its own."""

    namespace: str
    subjects: list[str]
    """UIDs, and the names of gangs."""
    queue: str = ""
    local_queue: str = ""
    priority: int | None = None
    minimum: int = 0
    reason: Reason | None = None
    stop: Stop | None = None


class NodeSighting(Stored):
    name: str
    changed: float
    usable: bool
    gpus: int
    domains: dict[str, str]
    """By level, nearest first."""
    product: str = ""
    replicas: int = 1
    sliced: bool = False
    mebibytes: int = 0

    @property
    def cards(self) -> Cards:
        return Cards(self.product, self.replicas, self.sliced, self.mebibytes)


class ClaimSighting(Stored):
    requests: Resources


class LocalQueueSighting(Stored):
    cluster_queue: str


Sighting = ControllerSighting | PodSighting | Verdict | NodeSighting | ClaimSighting | LocalQueueSighting


class Seen(NamedTuple):
    key: str
    """The same for every version of the object."""
    sighting: Sighting | None
    deleted: bool = False


def key_of(resource: str, *names: str) -> str:
    return "/".join((resource, *names))
