"""What Berth has learned against nodes. It is kept in the store like any other object, and lost with the process."""

from scheduler.model.objects import Named
from scheduler.model.pod import Pod


class Suspicion(Named, frozen=True):
    """Named after its node."""

    why: str
    until: float
    closed: bool
    """To every GPU pod. Otherwise only the jobs that it failed avoid it."""


class Avoidance(Named, frozen=True):
    """Named after a family: the nodes that have failed its pods."""

    nodes: frozenset[str]


def family_of(pod: Pod, gang_name: str) -> str:
    """Shared by a pod, its siblings and their replacements. A namespace's bare lone pods count as one family."""
    return gang_name or (pod.owner.name if pod.owner else "")
