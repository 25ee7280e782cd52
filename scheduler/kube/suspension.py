"""Suspends and resumes controller objects.

Each write reads the object afresh and names the version that it read, so it rests on nothing stale and can be repeated.
"""

import time
from collections.abc import AsyncIterator, Collection, Mapping
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec.structs import replace

from scheduler.kube.client import MERGE_PATCH, Api, ApiError
from scheduler.kube.errors import Withheld
from scheduler.kube.kinds import WATCHED, Kind, suspension_record
from scheduler.kube.watch import pages, served_path
from scheduler.model import formats, keys
from scheduler.model.actions import Refusal, SetSuspended, Step
from scheduler.model.suspension import Job
from scheduler.workloads.controllers import CONTROLLERS

_PATHS = {name: controller.suspension.path for name, controller in CONTROLLERS.items() if controller.suspension}
SUSPENDABLE = {name: kind for kind in WATCHED if (name := kind.stored_as or kind.name) in _PATHS}
_MANAGER, _KUEUE = "berth", "kueue"
_TRIES = 5


async def write(api: Api, action: SetSuspended) -> Refusal | None:
    """A job that has gone counts as done."""
    for tries_left in reversed(range(_TRIES)):
        try:
            return await _set_suspended(api, action)
        except ApiError as error:
            # A conflict is the controller writing its status. After a lost reply, the next reading shows what happened.
            if not tries_left or isinstance(error, Withheld) or error.status not in (0, 404, 409):
                return error.refusal()
    raise AssertionError("the last try returns")


async def _set_suspended(api: Api, action: SetSuspended) -> Refusal | None:
    job, field = action.job, _PATHS[action.job.kind]
    path, current = await _read(api, SUSPENDABLE[job.kind], job)
    if current is None or (patch := patch_for(current, action, time.time())) is None:
        return None
    if isinstance(patch, Refusal):
        return patch
    query = {"fieldManager": _MANAGER} | ({"dryRun": "All"} if action.step is Step.DRY_SUSPEND else {})
    if _at(patch, field) is False and has_stale_start(job, current):
        guard = {name: patch["metadata"][name] for name in ("uid", "resourceVersion")}
        clearing = {"metadata": guard, "status": {"startTime": None}}
        cleared = msgspec.json.decode(await api.call("PATCH", f"{path}/status", clearing, query, MERGE_PATCH))
        patch["metadata"]["resourceVersion"] = cleared["metadata"]["resourceVersion"]
    reply = msgspec.json.decode(await api.call("PATCH", path, patch, query, MERGE_PATCH))
    if action.step.suspends and not _at(reply, field):
        return Refusal(f"this cluster's {job.kind} does not keep {'.'.join(field)}", denied=True)
    return None


def has_stale_start(job: Job, current: Mapping[str, Any]) -> bool:
    """Before Kubernetes 1.36 a suspended Job keeps its start time, and on resuming is first held to that deadline."""
    limited = job.kind == "Job" and _at(current, ("spec", "activeDeadlineSeconds"))
    return bool(limited and _at(current, ("status", "startTime")))


async def _read(api: Api, kind: Kind, job: Job) -> tuple[str, dict[str, Any] | None]:
    """By a list, which Berth may make already, so that it needs no right to get."""
    for version in kind.versions:
        collection = f"/apis/{kind.api_version(version)}/namespaces/{quote(job.namespace, safe='')}/{kind.plural}"
        try:
            listed = await api.call("GET", collection, query={"fieldSelector": f"metadata.name={job.name}"})
        except ApiError as error:
            if error.status != 404:
                raise
        else:
            found = (item for item in msgspec.json.decode(listed)["items"] if item["metadata"]["uid"] == job.uid)
            return f"{collection}/{quote(job.name, safe='')}", next(found, None)
    return "", None


def patch_for(current: Mapping[str, Any], action: SetSuspended, now: float) -> dict[str, Any] | Refusal | None:
    """The merge patch that takes the object a step on. None if there is nothing to do."""
    meta, field, signer = current["metadata"], _PATHS[action.job.kind], action.signer
    suspended, generation, setters = bool(_at(current, field)), meta.get("generation", 0), _setters(meta, field)

    def patch(record: formats.SuspensionRecord | None, suspend: bool | None = None) -> dict[str, Any]:
        setting: Any = suspend
        for name in reversed(field):
            setting = {name: setting}
        noted = {keys.SUSPENSION: record and formats.encode(record)}
        guard = {"uid": action.job.uid, "resourceVersion": meta.get("resourceVersion", ""), "annotations": noted}
        return {"metadata": guard} | ({} if suspend is None else setting)

    if action.step.suspends:
        if suspended:
            return None  # If that was someone else's doing, it gets no record, and stays theirs to resume.
        if any(name.startswith(_KUEUE) for name in setters):
            return Refusal("Kueue manages it", denied=True)
        return patch(signer.signed(action.record, action.record.subject(generation + 1)), suspend=True)
    record = suspension_record((meta.get("annotations") or {}).get(keys.SUSPENSION), meta["uid"])
    if record is None or not record.same_as(action.record):
        return None
    if suspended and (record.ended or record.resumed is not None or setters - {_MANAGER}):
        return patch(None)
    if action.step is Step.RELEASE:
        return patch(None, suspend=False if suspended else None)
    if record.resumed is not None:
        return None
    resumed = replace(record, resumed=now, signature="")
    if suspended and signer.believes(record, record.subject(generation)):
        resumed = signer.signed(resumed, record.subject(generation + 1))
    return patch(resumed, suspend=False if suspended else None)  # KubeRay takes no null for false.


def _setters(meta: Mapping[str, Any], field: tuple[str, ...]) -> set[str]:
    """The API server notes who last set each field, which shows a resumption and a suspension that Berth never saw."""
    noted = ("fieldsV1", *(f"f:{name}" for name in field))
    return {entry.get("manager", "") for entry in meta.get("managedFields") or () if _at(entry, noted) is not None}


def _at(value: Any, path: tuple[str, ...]) -> Any:
    for name in path:
        value = value.get(name) if isinstance(value, dict) else None
    return value


async def recorded(api: Api, kind: Kind, schedulers: Collection[str]) -> AsyncIterator[SetSuspended]:
    """A release for each object of the kind that has the record of one of the schedulers; with none, of any."""
    if not (path := await served_path(api, kind)):
        return
    async for items, _ in pages(api, path):
        for meta in (msgspec.json.decode(item)["metadata"] for item in items):
            record = suspension_record((meta.get("annotations") or {}).get(keys.SUSPENSION), meta["uid"])
            if record and (not schedulers or record.scheduler in schedulers):
                yield SetSuspended(Job(kind.name, meta["namespace"], meta["name"], meta["uid"]), Step.RELEASE, record)
