"""The KubeSchedulerConfiguration that Berth needs: one source for the chart, the docs, the tests and the doctor."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import durationpy

from scheduler.model import hami
from scheduler.model.settings import Settings
from topology.errors import InputError

_TIMEOUT_MARGIN = 40
_SPREADING_SCORES = ("NodeResourcesFit", "NodeResourcesBalancedAllocation")
_IGNORING_SHARES = {"name": "NodeResourcesFit", "args": {"ignoredResources": list(hami.UNOFFERED)}}
_VERBS = ("filter", "prioritize", "bind", "preempt")


@dataclass(frozen=True)
class ClientTls:
    ca_file: str
    cert_file: str
    key_file: str


def longest_bind(settings: Settings) -> float:
    return settings.timing.reservation + settings.timing.bind_retry


def scheduler_config(
    url: str, settings: Settings, *, kubeconfig: str = "", shared: bool = False, tls: ClientTls | None = None
) -> dict[str, Any]:
    """With `shared`, only what must be added to a kube-scheduler that is already running."""
    if not settings.scheduler_names:
        raise InputError("scheduler_names is empty, so no kube-scheduler is to call Berth")
    extender: dict[str, Any] = {
        "urlPrefix": url.rstrip("/"),
        **{f"{verb}Verb": verb for verb in _VERBS},
        # One point of Berth's score then outweighs all of kube-scheduler's own.
        "weight": 1000,
        "nodeCacheCapable": True,
        "httpTimeout": f"{longest_bind(settings) + _TIMEOUT_MARGIN:.0f}s",
    }
    if tls:
        files = {"caFile": tls.ca_file, "certFile": tls.cert_file, "keyFile": tls.key_file}
        extender |= {"enableHTTPS": True, "tlsConfig": files}
    config: dict[str, Any] = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "podInitialBackoffSeconds": 1,
        "podMaxBackoffSeconds": 1,
        "clientConnection": {"qps": 1000, "burst": 2000} | ({"kubeconfig": kubeconfig} if kubeconfig else {}),
        "extenders": [extender],
    }
    if shared:
        return config
    namespace, _, lease = settings.leader.lease.rpartition("/")
    election = {"resourceNamespace": namespace or "kube-system", "resourceName": lease} if lease else {}
    profiles = [
        {
            "schedulerName": name,
            "plugins": {
                "multiPoint": {"disabled": [{"name": "DefaultPreemption"}]},
                "score": {"disabled": [{"name": score} for score in _SPREADING_SCORES]},
            },
        }
        | ({"pluginConfig": [_IGNORING_SHARES]} if settings.hami else {})
        for name in settings.scheduler_names
    ]
    return config | {"leaderElection": {"leaderElect": bool(lease), **election}, "profiles": profiles}


def _short_timeout(text: str, settings: Settings) -> str:
    try:
        timeout = durationpy.from_str(text).total_seconds()
    except (ValueError, OverflowError):
        return f"httpTimeout is {text[:40]!r}, which is not a duration"
    if timeout > longest_bind(settings):
        return ""
    return f"httpTimeout is {timeout:g}s, and a member may wait {longest_bind(settings):g}s at bind"


def ignores_shares(config: dict[str, Any]) -> bool:
    """Otherwise kube-scheduler finds no node with nvidia.com/gpumem, and never asks Berth."""
    with suppress(AttributeError, TypeError):
        plugins = (plugin for profile in config.get("profiles") or () for plugin in profile.get("pluginConfig") or ())
        return any(set(hami.PARTS) <= set(one.get("args", {}).get("ignoredResources", ())) for one in plugins)
    return False


def faults(config: dict[str, Any], settings: Settings) -> Iterator[tuple[bool, str, str]]:
    """What is wrong with a user's configuration: whether it is fatal, the fact, and the way out."""
    extender = next((entry for entry in config.get("extenders") or () if entry.get("filterVerb") == "filter"), None)
    if extender is None:
        yield True, "it has no extender with filterVerb: filter", "add what `berth scheduler-config --shared` prints"
        return
    for verb in _VERBS:
        if extender.get(f"{verb}Verb") != verb:
            yield True, f"the extender does not set {verb}Verb", f"set {verb}Verb: {verb}"
    if fact := _short_timeout(str(extender.get("httpTimeout", "5s")), settings):
        yield True, fact, f"set httpTimeout: {longest_bind(settings) + _TIMEOUT_MARGIN:.0f}s"
    if extender.get("ignorable"):
        yield True, "the extender is ignorable, so gangs start in part while Berth is away", "remove ignorable"
    if extender.get("managedResources"):
        yield False, "managedResources hides launchers and Ray heads from Berth, so they start alone", "remove it"
    if not extender.get("nodeCacheCapable"):
        yield False, "every call carries whole Node objects", "set nodeCacheCapable: true"
    if config.get("podMaxBackoffSeconds", 10) > 1:
        yield False, "members that were refused once wake slowly", "set podMaxBackoffSeconds: 1"
    profiles = {profile.get("schedulerName", "default-scheduler") for profile in config.get("profiles") or [{}]}
    if missing := profiles - set(settings.scheduler_names):
        yield (
            False,
            f"Berth does not watch for pods of {', '.join(sorted(missing))}",
            "add them to the setting scheduler_names",
        )
