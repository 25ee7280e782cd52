"""StatefulSet. Under OrderedReady each pod is created only once the one before it is ready."""

from msgspec.structs import replace

from scheduler.model import wire
from scheduler.model.objects import Sibling, Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.selectors import equalities
from scheduler.workloads.controllers.base import Controller, Source, labelled
from scheduler.workloads.positions import Lookup, Position, in_role, index_of, workload_of
from scheduler.workloads.services import in_gang_of_label

POD_INDEX = "apps.kubernetes.io/pod-index"
_OF_ONE_POD = (POD_INDEX, "statefulset.kubernetes.io/pod-name", "controller-revision-hash")


class Ordinals(wire.Wire, frozen=True):
    start: wire.Int32 = 0


class Spec(wire.Wire, frozen=True):
    replicas: wire.Int32 = 1
    template: wire.Pod = wire.Pod()
    pod_management_policy: str = "OrderedReady"
    ordinals: Ordinals = Ordinals()
    volume_claim_templates: tuple[wire.VolumeClaimTemplate, ...] = ()


class StatefulSet(wire.Object, frozen=True):
    spec: Spec = Spec()


def with_claims(template: wire.Pod, claims: tuple[wire.VolumeClaimTemplate, ...]) -> wire.Pod:
    """Each pod gets claims of its own, in place of any volumes of the same names."""
    added = {one.metadata.name: wire.PodVolume(one.metadata.name, ephemeral=wire.Ephemeral(one)) for one in claims}
    volumes = {volume.name: volume for volume in template.spec.volumes or ()} | added
    return replace(template, spec=replace(template.spec, volumes=tuple(volumes.values())))


def _read(source: Source, stateful_set: StatefulSet) -> Workload:
    spec = stateful_set.spec
    late_from = 1 if spec.pod_management_policy == "OrderedReady" else None
    template = with_claims(spec.template, spec.volume_claim_templates)
    first_pod = source.pod(template, {POD_INDEX: str(max(spec.ordinals.start, 0))})
    workload = source.with_roles([WorkloadRole("", spec.replicas, first_pod, late_from=late_from)])
    if workload.owner and workload.owner.kind in ("LeaderWorkerSet", "Pod"):  # It only makes that one's pods.
        return workload
    sibling = Sibling("StatefulSet", workload.name, workload.name, "", 1, 1, workload.pods)
    return replace(workload, sibling_in=in_gang_of_label(workload, sibling))


def _first_ordinal(role: WorkloadRole) -> int:
    return int(role.template.labels[POD_INDEX])


def _make_pod(role: WorkloadRole, index: int) -> Pod:
    return labelled(role.template, {POD_INDEX: str(_first_ordinal(role) + index)})


def _locate(pod: Pod, lookup: Lookup) -> Position:
    assert pod.owner
    workload = workload_of(pod, lookup, "StatefulSet", pod.owner.name, pod.owner.uid)
    ordinal, first = index_of(pod, POD_INDEX), _first_ordinal(workload.roles[0]) if workload else 0
    index = ordinal - first if ordinal is not None and ordinal >= first else None
    found = in_role("StatefulSet", pod.owner.name, workload, "", index)
    alike = {key: text for key, text in pod.labels.items() if key not in _OF_ONE_POD} if pod.pending else {}
    return found._replace(lineage=pod.owner, sibling_role=pod.owner.name, siblings=equalities(alike))


STATEFUL_SET = Controller(
    "StatefulSet",
    "apps",
    ("v1",),
    StatefulSet,
    _read,
    locate=_locate,
    make_pod=_make_pod,
)
