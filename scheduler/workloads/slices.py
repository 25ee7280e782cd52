"""A DisaggregatedSet makes a LeaderWorkerSet for each slice, revision and role. A slice's revision is a service."""

from scheduler.model.objects import Sibling
from scheduler.model.pod import Pod
from scheduler.model.relations import SIBLINGS
from scheduler.model.selectors import equalities
from scheduler.model.serving import Rollout, pods_in
from scheduler.workloads.positions import Lookup, Service, workload_of

KIND, PREFIX = "DisaggregatedSet", "disaggregatedset.x-k8s.io/"
NAME, SLICE, REVISION, ROLE = (PREFIX + key for key in ("name", "slice", "revision", "role"))


def _slice_of(pod: Pod) -> str:
    """Pods from before there were slices have no label, and are in the first."""
    return f"{pod.labels[NAME]}-{pod.labels.get(SLICE, '0')}"


def every_revision(pod: Pod) -> str:
    """The name of the set of siblings."""
    return f"slice {_slice_of(pod)}"


def _own_revision(pod: Pod) -> str:
    return f"{every_revision(pod)} at {pod.labels.get(REVISION, '')}"


def joined_by(template: Pod, sibling: Sibling) -> tuple[tuple[str, Sibling], ...]:
    """For the `sibling_in` of a LeaderWorkerSet."""
    if not template.labels.get(NAME):
        return ()
    sibling = sibling._replace(revision=template.labels.get(REVISION, ""))
    return (every_revision(template), sibling), (_own_revision(template), sibling)


def service_of(pod: Pod, lookup: Lookup) -> Service | None:
    if not (name := pod.labels.get(NAME)):
        return None
    revision, owner = pod.labels.get(REVISION, ""), workload_of(pod, lookup, KIND, name)
    gang, key = f"{_slice_of(pod)}-{revision}", SIBLINGS.key(_own_revision(pod), pod.namespace)
    # The roles are made one after another. While there are two revisions, the object describes only one of them.
    siblings = SIBLINGS.read(lookup, every_revision(pod), pod.namespace)
    is_only_revision = all(one.revision == revision for one in siblings)
    awaited = {f"{gang}-{role.name}" for role in owner.roles} if owner and is_only_revision else set[str]()
    missing = min(awaited - {one.name for one in siblings}, default="") if SLICE in pod.labels else ""
    return Service(gang, key, owner.terms.required if owner else "", missing and f"LeaderWorkerSet {missing}")


def rollout_of(pod: Pod, lookup: Lookup) -> Rollout | None:
    if not (name := pod.labels.get(NAME)):
        return None
    siblings, owner = SIBLINGS.read(lookup, every_revision(pod), pod.namespace), workload_of(pod, lookup, KIND, name)
    if not any(one.replicas and one.revision != pod.labels.get(REVISION) for one in siblings):
        return None
    in_slice = equalities({key: pod.labels[key] for key in (NAME, SLICE) if key in pod.labels})
    return Rollout(pods_in(pod.namespace, in_slice), owner.pods if owner else 0)
