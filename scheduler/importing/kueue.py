"""Kueue: a cohort becomes a parent, a ClusterQueue a queue, and a flavor a GPU model."""

from collections import Counter

from msgspec import field

from scheduler.importing.draft import (
    GPU,
    Amounts,
    Document,
    Documents,
    Draft,
    DraftQueue,
    Wanted,
    amount_of,
    key_of,
    spec_of,
)
from scheduler.kube.common import namespace_of
from scheduler.model import keys, wire
from scheduler.model.amounts import Cards
from scheduler.model.node import product_of
from scheduler.model.resources import CPU, MEMORY, parse_amount
from scheduler.model.rules import NAMESPACE_NAME
from scheduler.model.selectors import matches

_GROUP, _VERSIONS = "kueue.x-k8s.io", ("v1beta2", "v1beta1")
CLUSTER_QUEUES = Wanted(_GROUP, _VERSIONS, "ClusterQueue", "clusterqueues")
_LOCAL_QUEUES = Wanted(_GROUP, _VERSIONS, "LocalQueue", "localqueues")
_COHORTS = Wanted(_GROUP, (*_VERSIONS, "v1alpha1"), "Cohort", "cohorts")
_FLAVORS = Wanted(_GROUP, _VERSIONS, "ResourceFlavor", "resourceflavors")
_PRIORITIES = Wanted(_GROUP, _VERSIONS, "WorkloadPriorityClass", "workloadpriorityclasses")
_NAMESPACES = Wanted("", ("v1",), "Namespace", "namespaces")
WANTED = (CLUSTER_QUEUES, _LOCAL_QUEUES, _COHORTS, _FLAVORS, _PRIORITIES, _NAMESPACES)
_NEVER = "Never"
Quantity = str | float


class _Quota(wire.Name, frozen=True):
    nominal_quota: Quantity = 0
    borrowing_limit: Quantity | None = None
    lending_limit: Quantity | None = None


class _Flavor(wire.Name, frozen=True):
    resources: tuple[_Quota, ...] = ()


class _ResourceGroup(wire.Wire, frozen=True):
    flavors: tuple[_Flavor, ...] = ()


class _Policy(wire.Wire, frozen=True):
    policy: str = _NEVER


class _Preemption(wire.Wire, frozen=True):
    reclaim_within_cohort: str = _NEVER
    within_cluster_queue: str = _NEVER
    borrow_within_cohort: _Policy = _Policy()


class _FairSharing(wire.Wire, frozen=True):
    weight: Quantity = 1


class _Spec(wire.Wire, frozen=True):
    """Of a ClusterQueue, a Cohort or a LocalQueue."""

    resource_groups: tuple[_ResourceGroup, ...] = ()
    cohort_name: str = ""
    cohort: str = ""
    parent_name: str = ""
    parent: str = ""
    cluster_queue: str = ""
    namespace_selector: wire.LabelSelector | None = None
    preemption: _Preemption = _Preemption()
    fair_sharing: _FairSharing = _FairSharing()
    queueing_strategy: str = ""
    stop_policy: str = "None"
    fungibility: dict[str, str] = field(default_factory=dict, name="flavorFungibility")

    @property
    def above(self) -> str:
        return self.cohort_name or self.cohort or self.parent_name or self.parent


def _specs(documents: Documents, wanted: Wanted, draft: Draft) -> dict[str, _Spec]:
    specs = {}
    for one in documents[wanted]:
        name = f"{namespace_of(one.metadata)}/{one.metadata.name}" if wanted is _LOCAL_QUEUES else one.metadata.name
        specs[name] = spec_of(one, _Spec, f"{wanted.kind} {name}")
        draft.leave_fields(one, _Spec.__struct_encode_fields__, name)
        if specs[name].stop_policy != "None":
            draft.leave("a stopPolicy is not kept; hold the jobs, or give the queue a limit of 0", name)
    return specs


def read(documents: Documents) -> Draft:
    draft = Draft()
    queues, cohorts = _specs(documents, CLUSTER_QUEUES, draft), _specs(documents, _COHORTS, draft)
    cohorts = (
        dict.fromkeys(sorted({spec.above for spec in (*queues.values(), *cohorts.values())} - {""}), _Spec()) | cohorts
    )
    names = {name: f"{name}-cohort" if name in queues else name for name in cohorts} | {"": ""}
    specs = {names[name]: spec for name, spec in cohorts.items()} | queues
    models = _models(documents[_FLAVORS], specs, draft)
    borrowing = {}
    for name, spec in specs.items():
        weight = parse_amount(CPU, spec.fair_sharing.weight) / 1000
        draft.queues[name] = queue = DraftQueue(names[spec.above], weight=max(weight, 0.001))
        queue.guaranteed, borrowing[name], queue.lend = _quotas(name, spec, models, draft)
    for top in draft.children_of(""):
        _add_limits(top, borrowing, set(models.values()), queues, draft)
    _add_namespaces(documents, queues, draft)
    _add_policies(queues, draft)
    if classes := [one.metadata.name for one in documents[_PRIORITIES]]:
        draft.leave("Berth goes by a pod's PriorityClass, so make one for each WorkloadPriorityClass", *classes)
    return draft


def _models(flavors: list[Document], specs: dict[str, _Spec], draft: Draft) -> dict[str, str]:
    """By flavor, the key that counts its GPUs. Models are told apart only if every flavor names one."""
    groups = (group for spec in specs.values() for group in spec.resource_groups)
    used = {one.name for group in groups for one in group.flavors if any(key_of(q.name) == GPU for q in one.resources)}
    products = {}
    for flavor in (one for one in flavors if one.metadata.name in used):
        labels = spec_of(flavor, _FlavorSpec, f"ResourceFlavor {flavor.metadata.name}").node_labels
        products[flavor.metadata.name] = product_of(labels)
        if len(labels) > bool(product_of(labels)) or flavor.spec.get("tolerations") or flavor.spec.get("nodeTaints"):
            draft.leave(
                "Berth adds no node selector or toleration to pods; put the flavor's on them", flavor.metadata.name
            )
    if missing := sorted(used - products.keys()):
        draft.leave("the ResourceFlavor was not found, so its GPU model is unknown", *missing)
    if all(products.get(name) for name in used):
        return {name: Cards(products[name]).model for name in used}
    if len(used) > 1:
        draft.leave("not every flavor selects a GPU model, so their GPUs are counted together", *sorted(used))
    return dict.fromkeys(used, GPU)


class _FlavorSpec(wire.Wire, frozen=True):
    node_labels: dict[str, str] = {}


def _quotas(name: str, spec: _Spec, models: dict[str, str], draft: Draft) -> tuple[Amounts, Amounts, Amounts]:
    """Its nominal quota, and the most that it borrows and lends, each summed over flavors."""
    nominal, borrows, lends = Counter[str](), Counter[str](), Counter[str]()
    endless, borrows_freely = set[str](), set[str]()
    for flavor in (flavor for group in spec.resource_groups for flavor in group.flavors):
        for quota in flavor.resources:
            if (key := key_of(quota.name)) is None:
                draft.leave(f"queues do not count {quota.name}", name)
                continue
            key, amount = models[flavor.name] if key == GPU else key, amount_of(quota.name, quota.nominal_quota)
            if amount is None:
                endless.add(key)
                continue
            nominal[key] += amount
            lends[key] += amount if quota.lending_limit is None else parse_amount(quota.name, quota.lending_limit)
            if quota.borrowing_limit is None:
                borrows_freely.add(key)
            else:
                borrows[key] += parse_amount(quota.name, quota.borrowing_limit)
    return (
        {key: amount for key, amount in nominal.items() if key not in endless},
        {key: amount for key, amount in borrows.items() if key not in endless | borrows_freely},
        {key: amount for key, amount in lends.items() if key not in endless and amount < nominal[key]},
    )


def _add_limits(
    name: str, borrowing: dict[str, Amounts], gpus: set[str], queues: dict[str, _Spec], draft: Draft
) -> None:
    """A cohort has its own quota and its members'. Nobody borrows from outside the top one."""
    queue, children = draft.queues[name], draft.children_of(name)
    for child in children:
        _add_limits(child, borrowing, gpus, queues, draft)
        for key, amount in draft.queues[child].guaranteed.items():
            queue.guaranteed[key] = queue.guaranteed.get(key, 0) + amount
    bounded = {key for key in (CPU, MEMORY) if all(key in draft.queues[child].guaranteed for child in children)}
    own = {key: amount for key, amount in queue.guaranteed.items() if key in gpus | bounded}
    if queue.parent:
        queue.limit = {key: amount + borrowing[name][key] for key, amount in own.items() if key in borrowing[name]}
    else:
        queue.limit = own
    if name in queues:  # A ClusterQueue cannot use a flavor that it does not list.
        queue.limit |= dict.fromkeys(sorted(gpus - queue.guaranteed.keys()), 0)


def _add_namespaces(documents: Documents, queues: dict[str, _Spec], draft: Draft) -> None:
    labels = {one.metadata.name: one.metadata.labels or {} for one in documents[_NAMESPACES]}
    used = dict[str, set[str]]()
    for name, local in _specs(documents, _LOCAL_QUEUES, draft).items():
        namespace, target = name.partition("/")[0], queues.get(local.cluster_queue)
        selector = target.namespace_selector if target else None
        own = {**labels.get(namespace, {}), NAMESPACE_NAME: namespace}
        if selector is None or (namespace in labels and not matches(selector.term, own)):
            draft.leave("a LocalQueue whose ClusterQueue is missing, or does not admit it, was left out", name)
        else:
            used.setdefault(namespace, set()).add(local.cluster_queue)
    for namespace, names in sorted(used.items()):
        for name in names:
            draft.queues[name].namespaces.append(namespace)
        if len(names) > 1:
            draft.leave(f"a namespace with several queues uses the first, unless a pod has {keys.QUEUE}", namespace)
    if unused := [name for name in queues if not draft.queues[name].namespaces]:
        draft.leave(
            "no LocalQueue leads to it, so give it namespaces, or any namespace without a queue may use it", *unused
        )


def _add_policies(queues: dict[str, _Spec], draft: Draft) -> None:
    if all(spec.preemption == _Preemption() for spec in queues.values()):
        draft.others["preemption"] = "off"
    for name, spec in queues.items():
        policy = spec.preemption
        if "preemption" not in draft.others and spec.above and policy.reclaim_within_cohort != "Any":
            draft.leave(
                "Berth reclaims a guarantee whatever the borrower's priority, as reclaimWithinCohort: Any does", name
            )
        if "preemption" not in draft.others and policy.within_cluster_queue != "LowerPriority":
            draft.leave(
                "within a queue Berth preempts lower priorities, as withinClusterQueue: LowerPriority does", name
            )
        if policy.borrow_within_cohort.policy != _NEVER:
            draft.leave("Berth does not preempt in order to borrow; the nearest is urgent", name)
        if spec.queueing_strategy == "StrictFIFO":
            draft.leave("StrictFIFO: later jobs may start first, and one that has waited long has nodes reserved", name)
        if not set(spec.fungibility.values()) <= {"Borrow", "MayStopSearch", "TryNextFlavor"}:
            draft.leave("flavorFungibility: a job goes first to the models that its queue is guaranteed", name)
