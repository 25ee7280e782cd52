"""Checks a set-up, and says how to mend each finding."""

import asyncio
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from scheduler.cli import neighbours, switching, tenancy
from scheduler.cli.findings import Finding
from scheduler.cli.options import Source
from scheduler.cli.sources import dump_of, local_of
from scheduler.kube.client import Api, ApiError, connect
from scheduler.kube.files import read_text, text_documents
from scheduler.kube.kinds import REQUESTS, WATCHED
from scheduler.kube.scheduler_config import faults, ignores_shares
from scheduler.kube.suspension import SUSPENDABLE
from scheduler.kube.version import server_version
from scheduler.model import hami
from scheduler.model.settings import Settings
from scheduler.model.text import counted, listed
from scheduler.model.versions import NEWEST_MINOR, OLDEST_MINOR, minor_of
from scheduler.queries.facts import Facts
from scheduler.queries.models import NoQuery
from scheduler.queries.overview import topology
from scheduler.runtime.config import checked_settings
from scheduler.workloads.conventions.volcano import POD_GROUP, VOLCANO
from topology.errors import InputError

_RESUMES_JOBS_FROM = {32: 10, 33: 6, 34: 2}
"""By minor version, the first patch release whose API server takes the status of a Job that ran and was resumed."""
_VOLUME_WRITES = (("get", "persistentvolumes"), ("patch", "persistentvolumes"), ("patch", "persistentvolumeclaims"))
_WRITES = (
    ("patch", "pods/status"),
    ("patch", "pods"),
    ("create", "pods/binding"),
    ("create", "pods/eviction"),
    ("delete", "pods"),
    ("create", "events"),
)


def examine(source: Source, scheduler_config: Path | None, read_only: bool) -> Iterator[Finding]:
    settings = checked_settings(source.config)
    if scheduler_config:
        yield from _configuration(scheduler_config, settings)
    yield from tenancy.open_queues(settings)
    if dump_of(source) is None:
        try:
            yield from asyncio.run(_access(source, settings, read_only))
        except (InputError, ApiError) as error:
            yield Finding(
                "error", "access", str(error), "check that `kubectl get nodes` works with the same kubeconfig"
            )
            return
    try:
        facts = local_of(source).facts()
        yield from _labels(facts)
        yield from switching.differences(facts.snapshot)
        if not read_only:
            yield from tenancy.others_pods(list(facts.snapshot.pods.values()), settings)
            yield from neighbours.stuck_work(facts.snapshot)
        if settings.hami and any(node and node.chooses_cards for node in facts.snapshot.view.fleet.nodes):
            yield from _sharing(source, scheduler_config, read_only or dump_of(source) is not None)
    except (InputError, ApiError) as error:
        yield Finding("error", "cluster", str(error), "mend the findings above first")


def _sharing(source: Source, scheduler_config: Path | None, read_only: bool) -> Iterator[Finding]:
    async def in_the_cluster() -> list[Finding]:
        async with connect(source.kubeconfig, source.context) as api:
            findings = await neighbours.hami_features(api)
            if not all(await asyncio.gather(*(_may(api, verb, "", "nodes", "") for verb in ("get", "patch")))):
                fact = "may not get and patch nodes, to lock them"
                findings.append(Finding("error", "HAMi", fact, "set hami.enabled in the chart"))
            return findings

    if scheduler_config and not ignores_shares(_read_configuration(scheduler_config)):
        remedy = f"add {', '.join(hami.PARTS)} to the ignoredResources of NodeResourcesFit"
        yield Finding("warning", "HAMi", "kube-scheduler will find no node for part of a GPU", remedy)
    if not read_only:
        yield from asyncio.run(in_the_cluster())


def _read_configuration(file: Path) -> dict[str, Any]:
    found = [
        one
        for one in text_documents(read_text(file))
        if isinstance(one, dict) and one.get("kind") == "KubeSchedulerConfiguration"
    ]
    if not found:
        raise InputError(f"{file} holds no KubeSchedulerConfiguration; `berth scheduler-config` prints one")
    return found[0]


def _configuration(file: Path, settings: Settings) -> Iterator[Finding]:
    config = _read_configuration(file)
    try:
        problems = [
            Finding("error" if fatal else "warning", "scheduler configuration", *rest)
            for fatal, *rest in faults(config, settings)
        ]
    except (AttributeError, TypeError) as error:
        raise InputError(
            f"{file} is not a valid KubeSchedulerConfiguration; compare it with `berth scheduler-config`"
        ) from error
    yield from problems or [Finding("ok", "scheduler configuration", "it calls Berth as it should")]


async def _access(source: Source, settings: Settings, read_only: bool) -> list[Finding]:
    async with connect(source.kubeconfig, source.context) as api:
        version = await server_version(api)
        needs = [(verb, kind.group, kind.plural, "") for kind in WATCHED for verb in ("list", "watch")]
        if not read_only:
            needs += [(verb, "", resource, "") for verb, resource in (("get", "pods"), *_WRITES)]
        if settings.autoscaling.pools and not read_only:
            made = (REQUESTS.group, REQUESTS.plural), ("", "podtemplates")
            needs += [("patch", "", "nodes", ""), *((verb, *one, "") for one in made for verb in ("create", "delete"))]
        if VOLCANO in settings.served_names and not read_only:
            needs.append(("patch", POD_GROUP.group, "podgroups", ""))
        if settings.leader.lease and not read_only:
            verbs = ("get", "update") if settings.leader.elect else ("get",)
            needs += [(verb, "coordination.k8s.io", "leases", settings.leader.lease) for verb in verbs]
        allowed = await asyncio.gather(*(_may(api, *need) for need in needs))
        kinds = list(SUSPENDABLE.values()) if settings.suspend_jobs and not read_only else []
        may_suspend = await asyncio.gather(*(_may(api, "patch", kind.group, kind.plural, "") for kind in kinds))
        for_volumes = _VOLUME_WRITES if settings.direct_names and not read_only else ()
        may_bind_volumes = await asyncio.gather(*(_may(api, verb, "", resource, "") for verb, resource in for_volumes))
        findings = [Finding("ok", "access", f"reached {api.host}")]
        if not read_only:
            findings += [*await _record_rights(api, settings), await tenancy.pool_policy(api, settings)]
            findings += await neighbours.native_gangs(api, settings)
    findings.append(version_finding(version))
    if kinds:
        findings += resumption_bug(version)
    if denied := [kind.resource for kind, ok in zip(kinds, may_suspend, strict=True) if not ok]:
        fact = f"may not patch {listed(denied)}, so preempting one evicts its pods, which may fail it"
        findings.append(Finding("warning", "suspension", fact, "upgrade the chart, or set suspend_jobs: false"))
    if not all(may_bind_volumes):
        fact = f"may not write volumes and claims, so pods of {listed(settings.direct_names)} get no new volumes"
        findings.append(Finding("warning", "volumes", fact, "upgrade the chart, or set direct_scheduler_names: []"))
    missing = [
        f"{verb} {resource}{group and '.' + group}"
        for (verb, group, resource, _), ok in zip(needs, allowed, strict=True)
        if not ok
    ]
    if missing:
        remedy = "bind this user to the chart's ClusterRole" + ("" if read_only else ", or check with --read-only")
        return [*findings, Finding("error", "permissions", f"may not {', '.join(missing)}", remedy)]
    return [*findings, Finding("ok", "permissions", f"has all {len(needs)} that Berth needs")]


def version_finding(version: str) -> Finding:
    minor = minor_of(version) or 0
    if OLDEST_MINOR <= minor <= NEWEST_MINOR:
        return Finding("ok", "version", f"Kubernetes {version}")
    fact = f"Kubernetes {version}; Berth knows the rules of 1.{OLDEST_MINOR} to 1.{NEWEST_MINOR}"
    remedy = (
        "upgrade Berth; until then take-over is off by default" if minor > NEWEST_MINOR else "try a small gang first"
    )
    return Finding("warning", "version", fact, remedy)


def resumption_bug(version: str) -> list[Finding]:
    found = re.match(r"v1\.(\d+)\.(\d+)", version)
    if not found or int(found[2]) >= (least := _RESUMES_JOBS_FROM.get(int(found[1]), 0)):
        return []
    fact = f"Kubernetes {version} rejects the status of a Job that has run and is resumed, as after a preemption"
    return [Finding("warning", "suspension", fact, f"upgrade to 1.{found[1]}.{least}, or set suspend_jobs: false")]


async def _record_rights(api: Api, settings: Settings) -> list[Finding]:
    findings, secret = [], settings.record_key_secret
    needs = ("get", secret), ("update", secret), ("create", f"{secret.partition('/')[0]}/")
    if lacking := [verb for verb, named in needs if not await _may(api, verb, "", "secrets", named)]:
        fact = f"may not {', '.join(lacking)} the Secret {secret}, so its records may not be believed after a restart"
        remedy = "upgrade the chart, or name a Secret that it may keep in record_key_secret"
        findings.append(Finding("warning", "signing key", fact, remedy))
    if settings.suspend_jobs and not await _may(api, "patch", "batch", "jobs/status", ""):
        fact = "may not patch jobs/status, so a Job's deadline would count the time that it was suspended"
        findings.append(Finding("warning", "suspension", fact, "upgrade the chart, or set suspend_jobs: false"))
    return findings


async def _may(api: Api, verb: str, group: str, resource: str, named: str) -> bool:
    resource, _, subresource = resource.partition("/")
    namespace, _, name = named.rpartition("/")
    attributes = {
        "verb": verb,
        "group": group,
        "resource": resource,
        "subresource": subresource,
        "namespace": namespace,
        "name": name,
    }
    reply = await api.call(
        "POST", "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews", {"spec": {"resourceAttributes": attributes}}
    )
    return bool(msgspec.json.decode(reply)["status"]["allowed"])


def _labels(facts: Facts) -> Iterator[Finding]:
    found = topology(facts, NoQuery())
    nodes = [node for node in found.nodes if node.gpus or node.slices]
    if not nodes:
        yield Finding("error", "GPUs", "no node offers an accelerator", "install the device plugin or the DRA driver")
        return
    yield Finding("ok", "GPUs", f"{counted(sum(node.gpus for node in nodes), 'GPU')} on {counted(len(nodes), 'node')}")
    if found.schemes:
        yield Finding("ok", "network labels", f"{', '.join(found.schemes)}: {', '.join(found.levels)}")
    else:
        yield Finding(
            "warning",
            "network labels",
            "no node has switch labels",
            "run Topograph, or name your labels in topology.levels",
        )
    for level in found.levels:
        if unplaced := [node.name for node in nodes if level in node.missing_levels]:
            yield Finding(
                "warning",
                "network labels",
                f"no {level} label on {listed(unplaced)}",
                "label them; until then they share none",
            )
    if unknown := [node.name for node in nodes if node.gpus > 1 and node.links == "none"]:
        yield Finding(
            "warning", "links", f"unknown inside {listed(unknown)}", "install GPU Feature Discovery, or the agent"
        )
    for warning in found.warnings:
        yield Finding("warning", "data", warning, "mend or remove what it names")
