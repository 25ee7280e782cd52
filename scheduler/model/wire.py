"""The fields of Kubernetes objects that Berth reads, and no others. Encoding these again is what makes a snapshot."""

from typing import Annotated

import msgspec
from msgspec import Struct, field

from scheduler.model.selectors import Requirement, Taint, Term, Toleration, equalities

Int32 = Annotated[int, msgspec.Meta(ge=-(1 << 31), le=(1 << 31) - 1)]
Int64 = Annotated[int, msgspec.Meta(ge=-(1 << 63), le=(1 << 63) - 1)]
"""As wide as in Kubernetes. No field is a bare int, since JSON and YAML set no bound of their own."""
Quantities = dict[str, str | Int64 | Annotated[float, msgspec.Meta(ge=-(2.0**63), le=2.0**63)]]
UNKNOWN_FIELDS = "berth.dev/unknown-fields"


class Wire(Struct, rename="camel", omit_defaults=True, frozen=True, gc=False):
    pass


class OwnerReference(Wire, frozen=True):
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool | None = None


class Meta(Wire, frozen=True):
    name: str = ""
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: tuple[OwnerReference, ...] | None = None
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None
    deletion_grace_period_seconds: Int64 | None = None


class Object(Wire, frozen=True):
    metadata: Meta = Meta()


class Examined(Object, frozen=True):
    """Of a kind that bears on placement, so that a field which Berth does not know may be a rule."""

    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)


class Condition(Wire, frozen=True):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class NodeCondition(Condition, frozen=True):
    last_heartbeat_time: str | None = None


class LabelSelector(Wire, frozen=True):
    match_labels: dict[str, str] | None = None
    match_expressions: tuple[Requirement, ...] = ()

    @property
    def term(self) -> Term:
        return *equalities(self.match_labels or {}), *self.match_expressions


class NodeSelectorTerm(Wire, frozen=True):
    match_expressions: tuple[Requirement, ...] = ()
    match_fields: tuple[Requirement, ...] = ()


class NodeSelector(Wire, frozen=True):
    node_selector_terms: tuple[NodeSelectorTerm, ...] | None = None


class NodeSpec(Wire, frozen=True):
    unschedulable: bool = False
    taints: tuple[Taint, ...] | None = None


class NodeInfo(Wire, frozen=True, rename={"boot_id": "bootID"}):
    boot_id: str = ""


class Image(Wire, frozen=True):
    names: tuple[str, ...] | None = None
    size_bytes: Int64 = 0


class NodeStatus(Wire, frozen=True):
    allocatable: Quantities | None = None
    capacity: Quantities | None = None
    conditions: tuple[NodeCondition, ...] | None = None
    node_info: NodeInfo = NodeInfo()
    declared_features: tuple[str, ...] | None = None
    images: tuple[Image, ...] | None = None


class Node(Examined, frozen=True):
    spec: NodeSpec = NodeSpec()
    status: NodeStatus = NodeStatus()


class Requirements(Wire, frozen=True):
    requests: Quantities | None = None
    limits: Quantities | None = None


class Port(Wire, frozen=True):
    address: str = field(default="", name="hostIP")
    container_port: Int32 = 0
    host_port: Int32 = 0
    protocol: str = "TCP"


class RestartRule(Wire, frozen=True):
    action: str = ""


class Mount(Wire, frozen=True):
    bind_mount_options: tuple[str, ...] | None = None


class Container(Wire, frozen=True):
    name: str = ""
    resources: Requirements = Requirements()
    ports: tuple[Port, ...] | None = None
    restart_policy: str = ""
    restart_policy_rules: tuple[RestartRule, ...] | None = None
    volume_mounts: tuple[Mount, ...] | None = None
    image: str = ""


class Preference(Wire, frozen=True):
    weight: Int32
    preference: NodeSelectorTerm


_AFFINITY = {
    "required": "requiredDuringSchedulingIgnoredDuringExecution",
    "preferred": "preferredDuringSchedulingIgnoredDuringExecution",
}


class NodeAffinity(Wire, frozen=True, rename=_AFFINITY):
    required: NodeSelector | None = None
    preferred: tuple[Preference, ...] = ()


class PodAffinityTerm(Wire, frozen=True):
    topology_key: str = ""
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] | None = None
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    mismatch_label_keys: tuple[str, ...] | None = None


class WeightedTerm(Wire, frozen=True):
    weight: Int32
    pod_affinity_term: PodAffinityTerm


class PodAffinity(Wire, frozen=True, rename=_AFFINITY):
    required: tuple[PodAffinityTerm, ...] = ()
    preferred: tuple[WeightedTerm, ...] = ()


class Affinity(Wire, frozen=True):
    node_affinity: NodeAffinity = NodeAffinity()
    pod_affinity: PodAffinity = PodAffinity()
    pod_anti_affinity: PodAffinity = PodAffinity()


class Spread(Wire, frozen=True):
    when_unsatisfiable: str = "DoNotSchedule"
    topology_key: str = ""
    max_skew: Int32 = 1
    min_domains: Int32 | None = None
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] | None = None
    node_affinity_policy: str | None = None
    node_taints_policy: str | None = None


class Name(Wire, frozen=True):
    name: str = ""


class ClaimSource(Wire, frozen=True):
    claim_name: str = ""


class VolumeTraits(Wire, frozen=True):
    """What the specs of a volume and of a claim have in common."""

    storage_class_name: str | None = None
    access_modes: tuple[str, ...] | None = None
    volume_mode: str | None = None
    volume_attributes_class_name: str | None = None


class VolumeClaimSpec(VolumeTraits, frozen=True):
    resources: Requirements = Requirements()
    selector: LabelSelector | None = None
    volume_name: str = ""


class VolumeClaimTemplate(Object, frozen=True):
    spec: VolumeClaimSpec = VolumeClaimSpec()


class Ephemeral(Wire, frozen=True):
    volume_claim_template: VolumeClaimTemplate = VolumeClaimTemplate()


class Disk(Wire, frozen=True):
    """One that a pod names itself, without a claim. Each kind has some of these fields."""

    pd_name: str = ""
    volume_id: str = field(default="", name="volumeID")
    iqn: str = ""
    monitors: tuple[str, ...] | None = None
    pool: str = "rbd"
    image: str = ""
    read_only: bool = False


class PodVolume(Name, frozen=True):
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Ephemeral | None = None
    gce_persistent_disk: Disk | None = None
    aws_elastic_block_store: Disk | None = None
    iscsi: Disk | None = None
    rbd: Disk | None = None


class PodClaim(Name, frozen=True):
    resource_claim_name: str | None = None
    resource_claim_template_name: str | None = None


class GroupReference(Name, frozen=True):
    pod_group: str = ""
    pod_group_replica_key: str = ""
    pod_group_name: str = ""


class PodSpec(Wire, frozen=True):
    containers: tuple[Container, ...] | None = None
    init_containers: tuple[Container, ...] | None = None
    resources: Requirements | None = None
    overhead: Quantities | None = None
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] | None = None
    topology_spread_constraints: tuple[Spread, ...] = ()
    host_network: bool = False
    host_users: bool | None = None
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    scheduling_gates: tuple[Name, ...] = ()
    priority: Int32 = 0
    priority_class_name: str = ""
    preemption_policy: str = ""
    restart_policy: str = "Always"
    active_deadline_seconds: Int64 | None = None
    termination_grace_period_seconds: Int64 = 30
    volumes: tuple[PodVolume, ...] | None = None
    resource_claims: tuple[PodClaim, ...] = ()
    workload_ref: GroupReference | None = None
    scheduling_group: GroupReference | None = None
    unknown_fields: tuple[str, ...] = field(default=(), name=UNKNOWN_FIELDS)
    """Berth's own note of what else the spec had."""


class Applied(Wire, frozen=True):
    requests: Quantities | None = None


class Waiting(Wire, frozen=True):
    reason: str = ""


class ContainerState(Wire, frozen=True):
    waiting: Waiting | None = None


class ContainerStatus(Name, frozen=True):
    state: ContainerState = ContainerState()
    allocated_resources: Quantities | None = None
    resources: Applied | None = None


class PodStatus(Wire, frozen=True):
    phase: str = "Pending"
    reason: str = ""
    start_time: str | None = None
    nominated_node_name: str = ""
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[ContainerStatus, ...] | None = None
    init_container_statuses: tuple[ContainerStatus, ...] | None = None
    resource_claim_statuses: tuple[PodClaim, ...] = ()
    allocated_resources: Quantities | None = None
    resources: Applied | None = None


class Pod(Object, frozen=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()
