"""The doctor's checks of what a tenant could get round: a pool that another scheduler can use, and open queues."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import msgspec

from scheduler.cli.findings import Finding
from scheduler.kube.client import Api, ApiError
from scheduler.kube.leftovers import DEFAULT_SCHEDULER
from scheduler.kube.watch import documents_at
from scheduler.model import wire
from scheduler.model.pod import Pod
from scheduler.model.queues import EVERYONE
from scheduler.model.selectors import matches
from scheduler.model.settings import Settings
from scheduler.model.text import counted, listed

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_OF_THE_CHART = "app.kubernetes.io/name=berth,app.kubernetes.io/component=gpu-policy"
_POOL = "GPU pool"
_HARM = "so GPU pods can go round Berth's limits by naming another scheduler or a node"


def open_queues(settings: Settings) -> Iterator[Finding]:
    """A queue that names no namespace is closed if one below it does."""
    queues, tree = settings.queues, settings.tree
    for name, queue in queues.items():
        if EVERYONE in queue.namespaces:
            users = "every namespace"
        elif not any(queues[below].namespaces for below in tree.within(name) if below in queues):
            users = "any namespace that no queue names"
        else:
            continue
        rights = {"has a guarantee": any(queue.guaranteed.values()), "is urgent": tree.urgent(name)}
        if has := [right for right, given in rights.items() if given]:
            fact = f"queue {name} {' and '.join(has)}, and is open to {users}"
            yield Finding("warning", "queues", fact, f"name its users in queues.{name}.namespaces")


def others_pods(pods: list[Pod], settings: Settings) -> Iterator[Finding]:
    others: dict[str, list[str]] = {}
    for pod in pods:
        scheduler = pod.scheduler or DEFAULT_SCHEDULER
        if pod.occupies and pod.shape.accelerated and scheduler not in settings.served_names:
            others.setdefault(scheduler, []).append(pod.full_name)
    for scheduler, names in sorted(others.items()):
        fact = f"{scheduler} has placed {counted(len(names), 'GPU pod')}, under no limit of Berth's: {listed(names)}"
        yield Finding(
            "warning", _POOL, fact, f"give them schedulerName: {settings.served_names[0]}, or nodes of their own"
        )


async def pool_policy(api: Api, settings: Settings) -> Finding:
    try:
        policies = await documents_at(api, f"{_ADMISSION}/validatingadmissionpolicies", labelSelector=_OF_THE_CHART)
        bindings = await documents_at(api, f"{_ADMISSION}/validatingadmissionpolicybindings")
        namespaces = await documents_at(api, "/api/v1/namespaces")
    except ApiError as error:
        fact = f"cannot tell whether it is open to another scheduler: {error}"
        return Finding("warning", _POOL, fact, "upgrade the chart, or ask as a user who may list admission policies")
    by_name = {one["metadata"]["name"]: one["spec"] for one in policies}
    in_force = [
        (policy, binding)
        for binding in (one["spec"] for one in bindings)
        if (policy := by_name.get(binding["policyName"])) and "Deny" in binding["validationActions"]
    ]
    if not (own := [policy for policy, _ in in_force if _admits(policy, settings.served_names[0])]):
        return Finding("warning", _POOL, f"no policy keeps it for Berth, {_HARM}", "set gpuPolicy.enabled in the chart")
    exempt, uncovered = [], []
    for meta in (one["metadata"] for one in namespaces):
        labels = meta.get("labels") or {}
        if not any(_selects(policy["matchConstraints"], labels) for policy in own):
            exempt.append(meta["name"])
        elif not any(_selects(binding.get("matchResources") or {}, labels) for _, binding in in_force):
            uncovered.append(meta["name"])
    if uncovered:
        fact = f"its policy leaves out {counted(len(uncovered), 'namespace')} ({listed(uncovered)}), {_HARM}"
        return Finding("warning", _POOL, fact, "widen gpuPolicy.namespaceSelector in the chart")
    return Finding(
        "ok", _POOL, "a policy keeps GPU pods on Berth" + (f", except in {listed(exempt)}" if exempt else "")
    )


def _admits(policy: dict[str, Any], scheduler: str) -> bool:
    """The chart writes the names as a list that is both CEL and JSON."""
    variables = {one["name"]: one["expression"] for one in policy.get("variables") or ()}
    with suppress(msgspec.DecodeError):
        return scheduler in msgspec.json.decode(variables.get("schedulers", "[]"), type=list[str])
    return False


def _selects(scope: dict[str, Any], labels: dict[str, str]) -> bool:
    return matches(msgspec.convert(scope.get("namespaceSelector") or {}, wire.LabelSelector).term, labels)
