"""A pod, reduced to what placement reads."""

from collections.abc import Iterable, Mapping
from functools import cached_property, lru_cache
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from scheduler.model.cards import Container, with_cards_named
from scheduler.model.formats import BindingRecord, PlanRecord
from scheduler.model.hami import Assignment
from scheduler.model.preferences import PodPreferences
from scheduler.model.resources import CLASS_PREFIX, Resources, Size, device_of, size_of, total
from scheduler.model.rules import Identity, NodeMask, PodRules, PodTerm
from scheduler.model.selectors import AnyOf, Term, Toleration
from scheduler.model.serving import TEMPLATE_HASH, Hints, Rollout, ShareLimit
from scheduler.model.suspension import Job
from scheduler.model.time_limits import advance
from scheduler.model.uses import Use

Phase = Literal["Pending", "Running", "Succeeded", "Failed"]
_FINISHED = ("Succeeded", "Failed")


class Constraints(Struct, frozen=True, cache_hash=True):
    """Which nodes a pod may run on."""

    required: tuple[AnyOf, ...] = ()
    """All must hold: the node selector and the required affinity."""
    preferred: tuple[tuple[int, Term], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    masks: tuple[NodeMask, ...] = ()
    """From other objects, such as its volumes. Unlike `required`, they do not narrow the domains of a spread."""


class Shape(Struct, frozen=True, cache_hash=True, dict=True):
    """Pods of one shape are interchangeable to the planner."""

    requests: Resources
    constraints: Constraints = Constraints()
    unchecked: tuple[str, ...] = ()
    """What the pod asks that only kube-scheduler evaluates."""
    unknown_fields: tuple[str, ...] = ()
    """Of its spec, volumes and devices. Most are harmless, so unlike `unchecked` these do not stop preemption."""
    rules: PodRules = PodRules()
    preferences: PodPreferences = PodPreferences()
    marks: tuple[str, ...] = ()
    """What it has that other pods may not share, such as a host port. Terms see each as a label with no value."""
    identity: Identity = Identity("", {})
    """Left blank in a pod's own shape, which its siblings share. `labelled` fills it in."""

    def using(self, uses: Iterable[Use]) -> "Shape":
        marks, rules = set(self.marks), self.rules
        for use in sorted(uses):
            marks.add(use.mark)
            rules |= use.rules
        return replace(self, marks=tuple(sorted(marks)), rules=rules)

    def labelled(self, identity: Identity) -> "Shape":
        rules, preferences = self.rules.expanded(identity.labels), self.preferences.expanded(identity.labels)
        return replace(self, identity=identity, rules=rules, preferences=preferences)

    def marked(self, labels: Mapping[str, str]) -> Mapping[str, str]:
        return {**labels, **dict.fromkeys(self.marks, "")} if self.marks else labels

    @cached_property
    def seen(self) -> Identity:
        """By other pods' terms."""
        return Identity(self.identity.namespace, self.marked(self.identity.labels))

    @property
    def not_checked(self) -> tuple[str, ...]:
        """Empty only if Berth has evaluated every rule of kube-scheduler's default profile that applies."""
        return (*self.unchecked, *(f"{path}, a field that Berth does not know" for path in self.unknown_fields))

    @cached_property
    def size(self) -> Size:
        return size_of(self.requests)

    @cached_property
    def by_class_name(self) -> Resources:
        return tuple(entry for entry in self.requests if entry[0].startswith(CLASS_PREFIX))

    @cached_property
    def gpus(self) -> int:
        return self.size.gpu

    @cached_property
    def accelerated(self) -> bool:
        return device_of(self.requests) is not None


@lru_cache(maxsize=16384)
def shared(shape: Shape) -> Shape:
    """One copy of each shape, so that 100,000 pods do not hold 100,000."""
    return shape


class VolumeRequest(Struct, frozen=True, cache_hash=True):
    storage_class: str
    size: int
    modes: frozenset[str]
    format: tuple[str, str]
    """The volume mode and the attributes class, which a volume must have exactly."""
    selector: Term = ()


class Owner(Struct, frozen=True, gc=False):
    kind: str
    name: str
    uid: str


class Pod(Struct, frozen=True, gc=False):
    uid: str
    namespace: str
    name: str
    shape: Shape
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner: Owner | None = None
    scheduler: str = ""
    node: str = ""
    phase: Phase = "Pending"
    terminating: bool = False
    deletion_due: float | None = None
    """When a terminating pod's grace period ends."""
    grace: float = 30
    gates: tuple[str, ...] = ()
    priority: int = 0
    priority_class: str = ""
    preempts: bool = True
    restarts: bool = False
    """restartPolicy is Always: the pod does not end by itself."""
    created: float = 0
    started: float | None = None
    checkpoint: float | None = None
    notice: float = 0
    """The seconds that it asks for before a stop, as far as its queue allows."""
    saves_on_stop: bool = False
    stop_at: float | None = None
    """As its annotation shows. Its owner can write that too."""
    time_limit: float | None = None
    """activeDeadlineSeconds."""
    job_deadline: float | None = None
    time_left: float | None = None
    """Of the time limit that Berth enforces, while the pod is pending."""
    group: tuple[str, ...] = ()
    """Kubernetes' own reference: (PodGroup,) or (Workload, its group, replica key)."""
    device_claims: tuple[tuple[str, str], ...] = ()
    """(ResourceClaim, ResourceClaimTemplate) names; either may be empty."""
    volume_claims: tuple[str, ...] = ()
    """One that is named twice is here twice, since kube-scheduler looks for two free volumes for it."""
    scratch_volumes: tuple[tuple[str, VolumeRequest], ...] = ()
    """Ephemeral volumes by name. Each gets a claim named after the pod."""
    draft: bool = False
    """From a template or a manifest, so the claims that would be made for it do not exist."""
    claimed: Resources = ()
    """Allocated devices and attached volumes, which the ledger charges to the claim or the node."""
    containers: tuple[Container, ...] = ()
    """What each asks of NVIDIA's cards, if any does. The init containers come first."""
    assignment: Assignment | None = None
    on_cards: Resources = ()
    """Its GPUs card by card, once it has them on a node whose cards can be shared."""
    mounts: tuple[tuple[str, str], ...] = ()
    """(driver, volume), of those that count against its node's attach limits."""
    queue: str = ""
    record: PlanRecord | None = None
    binding: BindingRecord | None = None
    """In the store, only where this installation's signature was good."""
    annotations_full: bool = False
    """It is pending, and its annotations leave no room for those that a bind adds."""
    ready: bool = False
    ready_since: float | None = None
    """None while its containers start, fail their probes or restart."""
    nominated: str = ""
    refusal: str = ""
    """kube-scheduler's message on an unschedulable pod."""
    marked_unscheduled: bool = False
    """It is bound, and its PodScheduled condition says otherwise."""
    reported: tuple[str, str] | None = None
    """Reason and message of Berth's own condition."""
    rejection: str = ""
    """The kubelet's reason, where it refused the pod."""
    avoided: frozenset[str] = frozenset()
    """The nodes that have failed its job. It goes there only if no other has room."""
    allocation_failed: bool = False
    """By an annotation that HAMi's plugin writes, and that anyone else can."""
    creating: bool = False
    """It is bound, none of its containers has started, and nothing of the pod's own is said to be the cause."""
    on_failed_node: str = ""
    """What has happened to its node, for a gang's member or a terminating pod. It then counts against no queue."""
    on_leaving_node: str = ""
    """Why its node will not serve much longer, for a gang's member."""
    job: Job | None = None
    stepped_back_to: float = 0
    """Its owner has given up its place in line, for that of a pod created then."""
    placeholder: str = ""
    """Set on a pod that does not exist, and keeps a suspended job's place in line. It says why that was suspended."""
    images: tuple[str, ...] = ()
    siblings: PodTerm | None = None
    """The other replicas of its workload."""
    share_limits: tuple[ShareLimit, ...] = ()
    rollout: Rollout | None = None
    """These four are filled in only while it is pending."""

    @property
    def key(self) -> tuple[str, ...]:
        return "Pod", self.uid

    @property
    def full_name(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def submitted(self) -> float:
        """A job that was suspended keeps its age."""
        return self.created if self.job is None or self.job.in_line_since is None else self.job.in_line_since

    @property
    def in_line_since(self) -> float:
        return max(self.submitted, self.stepped_back_to)

    @property
    def place_in_line(self) -> float:
        """A short limit moves it forward, if its owner cannot raise that. A Job's own deadline can be raised."""
        limits = (self.time_left, None if self.placeholder and self.job and self.job.time_limit else self.time_limit)
        return max(self.submitted - max(map(advance, limits)), self.stepped_back_to)

    @property
    def identity(self) -> Identity:
        return Identity(self.namespace, self.labels)

    @property
    def labelled_shape(self) -> Shape:
        return self.shape.labelled(self.identity)

    @property
    def workload_name(self) -> str:
        """The same for its successors, through restarts and rollouts. Empty for a bare pod."""
        name = self.job.name if self.job else self.owner.name if self.owner else ""
        return name and f"{self.namespace}/{name.removesuffix('-' + self.labels.get(TEMPLATE_HASH, ''))}"

    @property
    def has_claims(self) -> bool:
        return bool(self.device_claims or self.volume_claims or self.scratch_volumes or self.shape.by_class_name)

    @property
    def finished(self) -> bool:
        return self.phase in _FINISHED

    @property
    def occupies(self) -> bool:
        return self.node != "" and self.phase not in _FINISHED

    @property
    def live(self) -> bool:
        return self.occupies and not (self.terminating or self.on_failed_node)

    @property
    def holds_gpus(self) -> bool:
        return self.live and (self.shape.accelerated or bool(self.size.gpu))

    @property
    def pending(self) -> bool:
        return not (self.node or self.phase in _FINISHED or self.terminating)

    @property
    def belongs_to_node(self) -> bool:
        """It says that it is a DaemonSet's or a static pod. Nothing checks an owner, so that earns it nothing."""
        return self.owner is not None and self.owner.kind in ("DaemonSet", "Node")

    @property
    def comes_back(self) -> bool:
        """Its controller can be suspended, or else counts no failures, so being stopped only interrupts it."""
        if self.job:
            return self.job.suspendable
        return self.owner is not None and self.owner.kind in ("ReplicaSet", "StatefulSet")

    @property
    def saves(self) -> bool:
        """A stop costs it only its restart."""
        return self.saves_on_stop or self.notice > 0

    @property
    def running_since(self) -> float:
        """For a replacement, that of its gang. Otherwise replacing members would renew a minimum run time."""
        own = self.started or self.created
        return min(own, self.binding.since) if self.binding else own

    def overstays(self, now: float) -> bool:
        """It was let into reserved room for a deadline that has passed."""
        return self.binding is not None and self.binding.until is not None and now >= self.binding.until

    @property
    def started_over_budget(self) -> bool:
        return self.binding is not None and self.binding.over_budget

    @property
    def lenders(self) -> tuple[str, ...]:
        return self.binding.lenders if self.binding else ()

    @property
    def charge(self) -> Resources:
        """What the ledger books in its own name."""
        own = self.on_cards and self.containers
        return with_cards_named(self.shape.requests, self.on_cards) if own else self.shape.requests

    @property
    def footprint(self) -> Resources:
        """All that is freed when the pod goes."""
        return with_cards_named(self._asked, self.on_cards) if self.on_cards else self._asked

    @property
    def _asked(self) -> Resources:
        return total((self.shape.requests, self.claimed)) if self.claimed else self.shape.requests

    @property
    def movable_shape(self) -> Shape:
        """What a copy of the pod would ask for, with its claims and cards allocated afresh."""
        return replace(self.shape, requests=self._asked) if self.claimed else self.shape

    @property
    def size(self) -> Size:
        return size_of(self._asked) if self.claimed else self.shape.size

    def ends_by(self, now: float) -> float | None:
        """The latest it can run to, were it to start now if it has not."""
        own = None if self.time_limit is None else (self.started or now) + self.time_limit
        limit = self.binding.ends if self.binding else None if self.time_left is None else now + self.time_left
        return min((end for end in (own, self.job_deadline, limit) if end is not None), default=None)

    def gone_by(self, now: float) -> float | None:
        """With the grace period that follows."""
        return None if (end := self.ends_by(now)) is None else end + self.grace


def hints_of(pods: Iterable[Pod]) -> Hints:
    """A launcher's image says nothing of where the workers should go."""
    given = list(pods)
    workers = [pod for pod in given if pod.shape.accelerated] or given
    images = frozenset[str]().union(*{pod.images for pod in workers})
    names = frozenset(pod.workload_name for pod in {pod.owner: pod for pod in workers}.values()) - {""}
    return Hints(workers[0].siblings if workers else None, images, names)
