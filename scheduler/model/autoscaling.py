"""Pools of nodes that an autoscaler can grow, and the requests that Berth makes of it."""

from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, NamedTuple, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from scheduler.model.node import DEFAULT_PODS
from scheduler.model.resources import PODS, Resources, parse_amounts, resources
from scheduler.model.selectors import Taint
from topology.strict import Strict

REQUEST_KIND = "ProvisioningRequest"
NAME_PREFIX = "berth-"
CONSUMES = "autoscaling.x-k8s.io/consume-provisioning-request"
OF_CLASS = "autoscaling.x-k8s.io/provisioning-class-name"
"""Pod annotations. Cluster Autoscaler adds no nodes by itself for a pod that has them."""
CONSUMED_BEFORE = "cluster-autoscaler.kubernetes.io/consume-provisioning-request"
"""The older key, which both autoscalers still honour."""
GKE_RESIZE = "autoscaling.gke.io/provisioning-request"
"""A node label, which says for which request the node came."""
_ADDED_AFTER_BOOT = ("nvidia.com/", "amd.com/", "feature.node.kubernetes.io/", "fabric.topograph.run/", "berth.dev/")
KEEPING = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true", "karpenter.sh/do-not-disrupt": "true"}
"""Node annotations against scale-down."""


def _texts(value: Any) -> Any:
    """YAML reads a bare 8 or true as no string."""
    if not isinstance(value, dict):
        return value
    return {key: str(one).lower() if isinstance(one, bool) else str(one) for key, one in value.items()}


Texts = Annotated[
    dict[str, str],
    BeforeValidator(_texts),
    WithJsonSchema({"type": "object", "additionalProperties": {"type": ["string", "number", "boolean"]}}),
]


class PoolTaint(Strict):
    key: str = Field(min_length=1)
    value: str = ""
    effect: str = Field("NoSchedule", pattern="^(NoSchedule|PreferNoSchedule|NoExecute)$")


class Pool(Strict):
    labels: Texts = Field(
        description="They mark its nodes. With none there, give all that pods select, and the GPU product."
    )
    allocatable: Texts = Field(description="Of one node, less what DaemonSets take.")
    taints: list[PoolTaint] = Field([], description="That its nodes keep, each with `key`, `value` and `effect`.")
    max_nodes: int = Field(ge=0, le=20_000, description="Its nodes and those on order never come to more.")
    together: list[str] = Field(
        [], description="The levels, such as `leaf` or `zone`, at which the nodes of one request share a domain."
    )
    provisioning_class: str = Field(
        "best-effort-atomic-scale-up.autoscaling.x-k8s.io", description="Empty for Karpenter, which takes no requests."
    )
    parameters: Texts = Field({}, description="For the ProvisioningRequest.")
    wait: float = Field(1800, gt=0, le=30 * 86400, description="How long the autoscaler has to grant a request.")
    stall: float = Field(
        180, gt=0, le=30 * 86400, description="Others may take an order's nodes once no more have come for this long."
    )

    @model_validator(mode="after")
    def _describes_nodes(self) -> Self:
        if not self.labels or not parse_amounts(self.allocatable):
            raise ValueError("a pool needs at least one label, and its allocatable resources")
        return self

    @property
    def size(self) -> Resources:
        return resources({PODS: DEFAULT_PODS} | parse_amounts(self.allocatable))

    def size_is_offered_by(self, allocatable: Resources) -> bool:
        """A node has none of a device until its plugin has started."""
        return dict(self.size).keys() <= dict(allocatable).keys()

    @property
    def node_taints(self) -> tuple[Taint, ...]:
        return tuple(Taint(taint.key, taint.effect, taint.value) for taint in self.taints)

    @cached_property
    def late_labels(self) -> dict[str, str]:
        """Those that a node gets some time after it has booted, so that no autoscaler knows them of an empty group."""
        late = {key: value for key, value in self.labels.items() if key.startswith(_ADDED_AFTER_BOOT)}
        return late if len(late) < len(self.labels) else {}

    @cached_property
    def group_labels(self) -> dict[str, str]:
        return {key: value for key, value in self.labels.items() if key not in self.late_labels}

    def has(self, labels: Mapping[str, str]) -> bool:
        agree = all(labels.get(key, value) == value for key, value in self.late_labels.items())
        return agree and self.group_labels.items() <= labels.items()


class Autoscaling(Strict):
    pools: dict[str, Pool] = Field({}, max_length=64, description="Node groups that can grow, tried in this order.")
    protect: bool = Field(True, description="Keep the autoscaler from removing pool nodes that are held or run gangs.")


class Condition(NamedTuple):
    is_true: bool
    reason: str
    message: str
    since: float
