"""Turns the engine's actions into API calls. Every write names the pod's UID, so none can land on a namesake."""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Container, Iterable, Mapping
from contextlib import suppress
from itertools import count
from urllib.parse import quote

from aiolimiter import AsyncLimiter

from scheduler.kube import hami, provisioning
from scheduler.kube.client import MERGE_PATCH, STRATEGIC_PATCH, Api, ApiError
from scheduler.kube.common import BOUND_BY_CONTROLLER
from scheduler.kube.errors import Withheld
from scheduler.kube.latest import Latest
from scheduler.kube.suspension import SUSPENDABLE
from scheduler.model import formats, keys
from scheduler.model.actions import (
    PLACED,
    WITHHELD,
    AdmitGroup,
    Annotate,
    Announcement,
    Bind,
    LiftGate,
    MarkScheduled,
    Nominate,
    Note,
    Notice,
    Refusal,
    Removal,
    Remove,
    Report,
    ReserveVolume,
    Signal,
    Subject,
    Unlock,
)
from scheduler.model.hami import handshake, monitor_labels
from scheduler.model.pod import Pod
from scheduler.model.retry import RETRY
from scheduler.model.text import timestamp
from scheduler.workloads.conventions.volcano import POD_GROUP

log = logging.getLogger("berth")

REPORTS_PER_SECOND, REPORT_BURST = 10, 100
_NOMINATORS, _SIGNALLERS = 16, 4
_RETRIES = 6
_SCHEDULED = "PodScheduled"


class Writer:
    def __init__(self, api: Api, clear_to_send: Callable[[Notice | Remove], bool]) -> None:
        self._api, self._clear_to_send = api, clear_to_send
        self._nominations = Latest(self._nominate)
        self._reports = Latest(self._report)
        self._signals = Latest(self._signal)
        self._nonces = (f"{run}-{number}" for run in [uuid.uuid4().hex[:6]] for number in count())
        self._report_limit = AsyncLimiter(REPORT_BURST, REPORT_BURST / REPORTS_PER_SECOND)

    async def run(self) -> None:
        nominators = (self._nominations.work() for _ in range(_NOMINATORS))
        await asyncio.gather(*nominators, *(self._signals.work() for _ in range(_SIGNALLERS)), self._reports.work())

    def nominating(self, uids: Iterable[str]) -> bool:
        return self._nominations.has_any(uids)

    def post(self, action: Notice) -> None:
        if isinstance(action, Nominate):
            self._nominations.put(action.pod.namespace, action.pod.uid, action)
        elif isinstance(action, Unlock):
            self._signals.put("", f"lock of {action.node}", action)
        elif isinstance(action, LiftGate | MarkScheduled):
            self._signals.put(action.pod.namespace, action.pod.uid, action)
        elif isinstance(action, Signal):
            self._signals.put(action.subject.namespace, repr(action.subject), action)
        else:
            subject = _subject(action)
            key = (subject.uid or subject.name) + ("" if isinstance(action, Report) else action.reason)
            self._reports.put(subject.namespace, key, action)

    async def _nominate(self, action: Nominate) -> None:
        """Not retried: the engine nudges a member until it arrives."""
        pod = action.pod
        if not self._clear_to_send(action):
            return
        # Before 1.32 only a changed annotation wakes the pod.
        meta = {"uid": pod.uid, "annotations": {keys.NUDGE: next(self._nonces)}}
        patch = {"metadata": meta, "status": {"nominatedNodeName": action.node or None}}
        await self._api.patch_quietly(f"{core_path(pod)}/status", patch, MERGE_PATCH)
        if action.node and keys.GANG in pod.gates and self._clear_to_send(action):
            await self._lift_gate(pod)

    async def _lift_gate(self, pod: Pod) -> None:
        gates = {"schedulingGates": [{"name": keys.GANG, "$patch": "delete"}]}
        await self._api.patch_quietly(core_path(pod), {"metadata": {"uid": pod.uid}, "spec": gates}, STRATEGIC_PATCH)

    async def _signal(self, action: Signal) -> None:
        """Not retried: the engine asks again for what does not show."""
        if not self._clear_to_send(action):
            return
        if isinstance(action, LiftGate):
            await self._lift_gate(action.pod)
        elif isinstance(action, Unlock):
            await hami.unlock(self._api, action.node, action.lock)
        elif isinstance(action, MarkScheduled):
            scheduled = {"type": _SCHEDULED, "status": "True", "reason": None, "message": None}
            await self._patch_conditions(action.pod, [scheduled])
        elif isinstance(action, ReserveVolume):
            await self._reserve_volume(action)
        elif isinstance(action, AdmitGroup):
            await self._admit_group(action.subject)
        elif isinstance(action, Annotate):
            meta = {"annotations": action.notes} | ({"uid": action.subject.uid} if action.subject.uid else {})
            await self._api.patch_quietly(core_path(action.subject), {"metadata": meta}, MERGE_PATCH)
        else:
            try:
                await provisioning.send(self._api, action)
            except Withheld:
                raise
            except ApiError as error:
                log.warning("a ProvisioningRequest was refused", extra={"fields": {"error": str(error)}})

    async def _admit_group(self, group: Subject) -> None:
        """Volcano's PodGroup has no status subresource."""
        scope = f"/apis/{POD_GROUP.group}/{POD_GROUP.versions[0]}/namespaces/{quote(group.namespace, safe='')}"
        path, admitted = f"{scope}/podgroups/{quote(group.name, safe='')}", {"status": {"phase": "Inqueue"}}
        await self._api.call("PATCH", path, admitted, content_type=MERGE_PATCH)

    async def _reserve_volume(self, action: ReserveVolume) -> None:
        path, claim = core_path(Subject("PersistentVolume", "", action.volume)), action.subject
        volume = await self._api.get(path)
        if not volume["spec"].get("claimRef"):
            meta = {
                "resourceVersion": volume["metadata"]["resourceVersion"],
                "annotations": {BOUND_BY_CONTROLLER: "yes"},
            }
            await self._api.patch_quietly(
                path, {"metadata": meta, "spec": {"claimRef": _reference(claim)}}, MERGE_PATCH
            )

    async def _report(self, action: Report | Note | Announcement) -> None:
        if not self._clear_to_send(action):
            return
        await self._report_limit.acquire()
        if isinstance(action, Report) and not action.pod.placeholder:
            await self._set_condition(action)
        # `kubectl describe` shows no condition's message, so the reason goes in an Event too.
        if self._clear_to_send(action):
            await self._event(_subject(action), action.reason, action.message)

    async def _set_condition(self, report: Report) -> None:
        for attempt in range(_RETRIES):
            try:
                if self._clear_to_send(report):
                    await self._patch_conditions(report.pod, conditions_of(report), _unchanged_by(report))
                return
            except ApiError as error:
                if not error.passing or attempt == _RETRIES - 1:
                    raise
                await asyncio.sleep(RETRY.pause(attempt, error.retry_after))

    async def _patch_conditions(
        self, pod: Pod, conditions: Iterable[Mapping[str, str | None]], unchanged: Container[str | None] = ()
    ) -> None:
        """The patch merges, so the types whose status is `unchanged` keep their time."""
        now = {"lastTransitionTime": timestamp(time.time())}
        dated = [one if one["type"] in unchanged else {**one, **now} for one in conditions]
        patch = {"metadata": {"uid": pod.uid}, "status": {"conditions": dated}}
        await self._api.patch_quietly(f"{core_path(pod)}/status", patch, STRATEGIC_PATCH)

    async def _event(self, subject: Subject, reason: str, message: str) -> None:
        now = timestamp(time.time())
        event = {
            "metadata": {"name": f"{subject.name[:200].rstrip('-.')}.{uuid.uuid4().hex[:16]}"},
            "involvedObject": _reference(subject),
            "reason": reason,
            "message": message[:1024],
            "type": "Normal" if reason == PLACED else "Warning",
            "source": {"component": "berth"},
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }
        namespace = quote(subject.namespace or "default", safe="")
        await self._api.call("POST", f"/api/v1/namespaces/{namespace}/events", event)

    async def bind(self, action: Bind) -> Refusal | None:
        if action.slices is None:
            return await self._bind(action)
        try:
            labelled = {"metadata": {"uid": action.pod.uid, "labels": monitor_labels(action.node)}}
            await self._api.patch_quietly(core_path(action.pod), labelled, MERGE_PATCH)
        except ApiError as error:
            return error.refusal()._replace(in_doubt=False)
        if isinstance(lock := await hami.lock(self._api, action.node, action.pod), Refusal):
            return lock
        if (refusal := await self._bind(action)) and not refusal.in_doubt:  # The plugin needs the lock if it lands.
            await hami.unlock(self._api, action.node, lock)
        return refusal

    async def _bind(self, action: Bind) -> Refusal | None:
        pod = action.pod
        binding = {
            "metadata": {"name": pod.name, "uid": pod.uid, "annotations": binding_notes(action, time.time())},
            "target": {"kind": "Node", "name": action.node},
        }
        try:
            if keys.GANG in pod.gates:
                await self._lift_gate(pod)
            await self._api.call("POST", f"{core_path(pod)}/binding", binding)
        except Withheld as error:
            return error.refusal()
        except ApiError as error:
            return None if await self._is_bound(pod, action.node) else error.refusal()
        return None

    async def _is_bound(self, pod: Pod, node: str) -> bool:
        """A bind can succeed and its reply be lost."""
        try:
            current = await self._api.get(core_path(pod))
        except ApiError:
            return False
        return bool(current["metadata"]["uid"] == pod.uid and current["spec"].get("nodeName") == node)

    async def remove(self, action: Remove) -> Refusal | None:
        """Its record goes on the pod first, so that no crash leaves a stop unexplained."""
        if action.record is None:
            return await self._remove(action)
        await self._note_stop(action.pod, formats.encode(action.record))
        refusal = await self._remove(action) if self._clear_to_send(action) else WITHHELD
        if refusal and not refusal.in_doubt:
            await self._note_stop(action.pod, None)
        return refusal

    async def _note_stop(self, pod: Pod, record: str | None) -> None:
        with suppress(ApiError):  # History must not hold up scheduling.
            meta = {"uid": pod.uid, "annotations": {keys.STOP: record}}
            await self._api.patch_quietly(core_path(pod), {"metadata": meta}, MERGE_PATCH)

    async def _remove(self, action: Remove) -> Refusal | None:
        pod, dry = action.pod, action.how is Removal.DRY_EVICTION
        options: dict[str, object] = {"preconditions": {"uid": pod.uid}, "dryRun": ["All"] if dry else []}
        try:
            if action.how is Removal.DELETION:
                await self._api.call("DELETE", core_path(pod), options | {"gracePeriodSeconds": action.grace})
            else:
                named = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod.name}}
                query = {"dryRun": "All"} if dry else None  # Admission learns of a dry run from the query alone.
                await self._api.call("POST", f"{core_path(pod)}/eviction", named | {"deleteOptions": options}, query)
        except ApiError as error:
            # A conflict is a namesake in the pod's place, or else a budget that others are writing to.
            gone = error.status == 404 or (error.status == 409 and await self._is_gone(pod))
            return None if gone else error.refusal()
        return None

    async def _is_gone(self, pod: Pod) -> bool:
        try:
            return bool((await self._api.get(core_path(pod)))["metadata"]["uid"] != pod.uid)
        except ApiError as error:
            return error.status == 404


def binding_notes(action: Bind, now: float) -> dict[str, str]:
    notes = {keys.BINDING: formats.encode(action.binding)}
    notes |= {keys.PLAN: formats.encode(action.record)} if action.record else {}
    return notes if action.slices is None else notes | handshake(action.node, action.slices, now)


def conditions_of(report: Report) -> list[dict[str, str]]:
    own = {"type": keys.PLACED, "status": str(report.reason == PLACED), "reason": report.reason}
    conditions = [own | {"message": report.message}]
    if report.unscheduled:
        message = f"berth: {report.message}"
        conditions.append({"type": _SCHEDULED, "status": "False", "reason": report.unscheduled, "message": message})
    return conditions


def _unchanged_by(report: Report) -> set[str]:
    """The types of the conditions that the pod has already, with the status that the report gives them."""
    pod = report.pod
    was_placed = pod.reported[0] == PLACED if pod.reported else None
    same = {keys.PLACED: was_placed == (report.reason == PLACED), _SCHEDULED: bool(pod.refusal) or was_placed is False}
    return {kind for kind, unchanged in same.items() if unchanged}


def _reference(subject: Subject) -> dict[str, str]:
    kind, namespace, name, uid, version = subject
    return {"apiVersion": version, "kind": kind, "namespace": namespace, "name": name, "uid": uid}


def _subject(action: Report | Note | Announcement) -> Subject:
    if isinstance(action, Announcement):
        subject = action.subject
    elif (pod := action.pod).placeholder and (job := pod.job):
        subject = Subject(job.kind, job.namespace, job.name, job.uid)
    else:
        subject = Subject("Pod", pod.namespace, pod.name, pod.uid)
    kind = SUSPENDABLE.get(subject.kind)
    return subject._replace(api_version=kind.api_version()) if kind else subject


def core_path(one: Pod | Subject) -> str:
    """Of an object in the core group."""
    scope = f"/namespaces/{quote(one.namespace, safe='')}" if one.namespace else ""
    return f"/api/v1{scope}/{'pod' if isinstance(one, Pod) else one.kind.lower()}s/{quote(one.name, safe='')}"
