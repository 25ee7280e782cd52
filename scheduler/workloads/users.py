"""Who submitted a job. Kubernetes does not keep that, so it is the job's own word."""

from collections.abc import Mapping

from scheduler.model import keys

USER_KEYS = (
    keys.USER,
    "hub.jupyter.org/username",
    "notebooks.kubeflow.org/creator",
    "workflows.argoproj.io/creator",
    "skypilot-user",
)


def stated_user(*places: Mapping[str, str] | None) -> str:
    """Each place is an object's annotations or its labels."""
    return next(filter(None, (place.get(key) for key in USER_KEYS for place in places if place)), "")
