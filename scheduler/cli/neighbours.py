"""The doctor's checks of the programs beside Berth: Volcano's operators, HAMi, and Kubernetes' own gang scheduling."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from scheduler.analysis.snapshot import Snapshot
from scheduler.cli.findings import Finding
from scheduler.kube.client import Api, ApiError
from scheduler.kube.files import text_documents
from scheduler.kube.kinds import find_kind
from scheduler.kube.watch import documents_at, served_path
from scheduler.model import hami, keys
from scheduler.model.objects import Group
from scheduler.model.resources import NVIDIA_GPU
from scheduler.model.settings import Settings
from scheduler.model.text import listed
from topology.errors import InputError

_TO_BE_ADMITTED = 60
_HAMI_AS_ASSUMED = {
    "resourceCountName": NVIDIA_GPU,
    "resourceMemoryName": hami.MEMORY,
    "resourceMemoryPercentageName": hami.PERCENT,
    "resourceCoreName": hami.CORES,
    "memoryFactor": 1,
    "defaultMemory": 0,
    "defaultCores": 0,
    "overwriteEnv": False,
    "gpuCorePolicy": "default",
}


def stuck_work(snapshot: Snapshot) -> Iterator[Finding]:
    groups = (one for one in snapshot.objects.values() if isinstance(one, Group))
    since = {f"{one.namespace}/{one.name}": one.unadmitted_since for one in groups}
    if stuck := [name for name, at in since.items() if at is not None and at < snapshot.now - _TO_BE_ADMITTED]:
        fact = f"nobody has admitted the PodGroups {listed(stuck)}, so their operators may make no pods"
        yield Finding("warning", "Volcano", fact, "if its scheduler is gone, set extraSchedulerNames: [volcano]")
    theirs = (pod for pod in snapshot.pods.values() if pod.scheduler == "hami-scheduler" and not pod.finished)
    if taken := [pod.full_name for pod in theirs if keys.POD_KEYS & {*pod.labels, *pod.annotations}]:
        fact = f"its webhook has given Berth's pods to its own scheduler: {listed(taken)}"
        yield Finding("warning", "HAMi", fact, "set scheduler.forceOverwriteDefaultScheduler=false in HAMi's chart")


async def hami_features(api: Api) -> list[Finding]:
    """What HAMi's own scheduler and webhook would do for a pod, and Berth does not."""
    try:
        maps = await documents_at(api, "/api/v1/configmaps", labelSelector="app.kubernetes.io/component=hami-scheduler")
        quotas = await documents_at(api, "/api/v1/resourcequotas")
    except ApiError as error:
        remedy = "ask as a user who may list ConfigMaps and ResourceQuotas"
        return [Finding("warning", "HAMi", f"cannot tell how it is configured: {error}", remedy)]
    findings = [finding for one in maps for finding in configured(one.get("data", {}).get("device-config.yaml", ""))]
    limited = {f"limits.{name}" for name in hami.PARTS}
    metas = (one["metadata"] for one in quotas if limited & one.get("spec", {}).get("hard", {}).keys())
    if unenforced := [f"{meta['namespace']}/{meta['name']}" for meta in metas]:
        fact = f"only its own scheduler enforces the GPU memory and cores of the ResourceQuotas {listed(unenforced)}"
        findings.append(Finding("warning", "HAMi", fact, "give those namespaces a queue with a limit on the GPU model"))
    return findings


def configured(device_config: str) -> Iterator[Finding]:
    nvidia: dict[str, Any] = {}
    with suppress(InputError, TypeError, KeyError, ValueError, StopIteration):
        nvidia = dict(next(iter(text_documents(device_config)))["nvidia"])
    if runtime := nvidia.get("runtimeClassName"):
        fact = f"its webhook gives GPU pods the runtime class {runtime}, and passes over Berth's"
        yield Finding("warning", "HAMi", fact, f"set runtimeClassName: {runtime} in each GPU pod")
    for name, assumed in _HAMI_AS_ASSUMED.items():
        if nvidia.get(name, assumed) != assumed:
            fact = f"its {name} is {nvidia[name]}, which is not honoured for Berth's pods"
            yield Finding("warning", "HAMi", fact, f"write those pods as if it were {assumed}")


async def native_gangs(api: Api, settings: Settings) -> list[Finding]:
    kind, shared = find_kind("PodGroup", "scheduling.k8s.io/v1"), not settings.own_kube_scheduler
    with suppress(ApiError):
        if kind and shared and settings.scheduler_names and await served_path(api, kind):
            fact = "a kube-scheduler that preempts for a PodGroup does not ask Berth, and can evict part of a gang"
            return [Finding("warning", "PodGroups", fact, "turn its gate GenericWorkload off, or run the chart's own")]
    return []
