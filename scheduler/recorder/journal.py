"""Finds the job that each sighting belongs to, and keeps the books. It does no I/O, and is handed the time.

Showing it the same version of an object twice changes nothing.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, islice
from typing import Any

from msgspec.structs import replace

from scheduler.history.writer import Batch, Saved
from scheduler.kube.kinds import NODES, PODS
from scheduler.model.amounts import Cards
from scheduler.model.gpu_use import GpuUse, Holder
from scheduler.model.history import UNKNOWN, Gap, PastJob, Stop, Stored
from scheduler.model.queues import DEFAULT_QUEUE
from scheduler.model.resources import Resources, device_of
from scheduler.model.settings import Settings
from scheduler.recorder.accounts import note_own_queue, note_stated_queue
from scheduler.recorder.activity import count_reading
from scheduler.recorder.fleet_log import FleetLog
from scheduler.recorder.job_log import JobLog, Member
from scheduler.recorder.lookups import Lookups
from scheduler.recorder.shortfalls import Shortfalls
from scheduler.recorder.sightings import (
    DELETED,
    ClaimSighting,
    ControllerSighting,
    End,
    LocalQueueSighting,
    NodeSighting,
    PodSighting,
    Reason,
    Seen,
    Submission,
    Verdict,
    key_of,
)
from scheduler.recorder.tracked import Tracked
from scheduler.workloads.holders import devices_in

_SETTLED = 600
"""After this long, no watch has more to say of what has ended."""
_SAMPLE_SECONDS, _SWEEP_SECONDS = 5, 60
_SAVED_FOR_EACH_READING = 2000


class Link(Stored):
    """From a controller, another owner or a gang's name, to its job."""

    job: int
    key: str = ""
    """Of the object, where it is watched."""
    is_top: bool = False
    deleted: float | None = None


@lru_cache(maxsize=4096)
def gpus_in(requests: Resources, cards: Cards) -> float:
    return float(cards.taken_by(requests))


def _drop_deleted(table: Tracked[Member] | Tracked[Link], before: float) -> None:
    for key in [key for key, one in table.items() if one.deleted is not None and one.deleted < before]:
        table.drop(key)


class Journal:
    def __init__(self, saved: Saved, settings: Settings) -> None:
        self.began, self.heard, self.settings = saved.began, saved.heard, settings
        self.versions = Tracked("version", str, saved.tracked)
        """By resource: how far its watch has been applied."""
        self._counters = Tracked("counter", int, saved.tracked)
        self._logs = Tracked("job", JobLog, saved.tracked)
        self._members = Tracked("pod", Member, saved.tracked)
        """By UID."""
        self._links = Tracked("link", Link, saved.tracked)
        """By namespace and subject, since an owner reference can name any UID."""
        self._lookups, self._shortfalls = Lookups(saved.tracked), Shortfalls(saved.tracked)
        self._fleet = FleetLog(saved.tracked, self._new_id)
        self._gaps: list[Gap] = []
        self._measured: dict[str, None] = {}
        """The keys of the logs whose latest use is not saved."""
        self._sampled = self._swept = 0.0

    def _new_id(self) -> int:
        self._counters.put("id", self._counters.get("id", 0) + 1)
        return self._counters["id"]

    # Whose job it is.

    def knows_owner(self, sighting: Submission) -> bool:
        return sighting.owner is None or self._log_of(sighting.namespace, sighting.owner.uid) is not None

    def _log_of(self, namespace: str, subject: str) -> JobLog | None:
        found = self._links.get(key_of(namespace, subject)) or self._members.get(subject)
        log = self._logs.get(str(found.job)) if found else None
        return log if log and log.job.namespace == namespace else None

    def _open(self, sighting: Submission, kind: str, name: str) -> JobLog:
        job = PastJob(self._new_id(), sighting.namespace, name, kind, sighting.created, queue=DEFAULT_QUEUE)
        log = self._logs[str(job.id)] = JobLog(job, waiting_since=job.submitted, changed=job.submitted)
        return log

    def _link(self, log: JobLog, subject: str, key: str = "", *, is_top: bool = False) -> None:
        self._links.put(key_of(log.job.namespace, subject), Link(log.job.id, key, is_top))
        self._take_verdict_on(log, subject)

    def _log_for_pod(self, pod: PodSighting) -> JobLog:
        """Without a controller that is watched, its job is its owner, or else its gang, or else itself."""
        if pod.owner:
            if (log := self._log_of(pod.namespace, pod.owner.uid)) is None:
                self._link(log := self._open(pod, pod.owner.kind, pod.owner.name), pod.owner.uid)
        elif pod.gang:
            log = self._log_of(pod.namespace, pod.gang)
            if log is None or log.has_controller or log.ending:
                log = self._open(pod, "Gang", pod.gang)
        else:
            log = self._open(pod, pod.kind, pod.name)
        if pod.gang and self._log_of(pod.namespace, pod.gang) is not log:
            self._link(log, pod.gang)
        return log

    def _describe(self, log: JobLog, sighting: Submission) -> None:
        job = log.job
        job.user, job.scheduler = job.user or sighting.user, sighting.scheduler or job.scheduler
        log.model = log.model or sighting.model
        note_own_queue(log, sighting.queue, self.settings)

    def _changed(self, log: JobLog) -> None:
        self._logs.touch(str(log.job.id))

    # Sightings.

    def see(self, seen: Seen, now: float) -> None:
        key, sighting, deleted = seen
        match sighting:
            case PodSighting():
                self._see_pods([sighting])
            case ControllerSighting():
                self._see_controller(key, sighting)
            case Verdict():
                self._see_verdict(key, sighting)
            case NodeSighting():
                self._lookups.see(key, sighting)
                self._fleet.see(sighting, min(max(sighting.changed, self.heard or 0), now))
            case ClaimSighting() | LocalQueueSighting():
                self._lookups.see(key, sighting)
        if deleted:
            self._remove(key, End(now, DELETED))

    def see_all(self, resource: str, listed: Iterable[Seen], now: float) -> None:
        """A list, in place of changes that can no longer be had. What it lacks ended at some time since `heard`."""
        present = {seen.key: seen for seen in listed if seen.sighting}
        for key in set(self._keys_of(resource)) - present.keys():
            self._remove(key, End(self.heard or now, UNKNOWN))
        self._see_pods([seen.sighting for seen in present.values() if isinstance(seen.sighting, PodSighting)])
        for seen in present.values():
            if not isinstance(seen.sighting, PodSighting):
                self.see(seen, now)
        if resource == PODS.resource:
            self._gaps += [Gap(self.heard, now)] if self.heard and now > self.heard else []
            self.began, self.heard = self.began or now, now

    def _keys_of(self, resource: str) -> Iterator[str]:
        if resource == PODS.resource:
            yield from (key_of(resource, uid) for uid, member in self._members.items() if member.deleted is None)
        others = chain((link.key for link in self._links.values() if link.deleted is None), self._lookups.present())
        yield from (key for key in others if key.startswith(f"{resource}/"))

    def _remove(self, key: str, end: End) -> None:
        resource, _, name = key.partition("/")
        self._lookups.remove(key, end.at)
        if resource == NODES.resource:
            self._fleet.close(name, end.at)
        elif member := self._members.get(name):
            if not member.ended:
                self._logs[str(member.job)].end_member(member, end)
                self._logs.touch(str(member.job))
            member.deleted = end.at
            self._members.touch(name)
        elif (link := self._links.get(name)) and link.key == key and not link.deleted:
            link.deleted, log = end.at, self._logs[str(link.job)]
            self._links.touch(name)
            if link.is_top and log.end is None:
                log.end = end
                self._changed(log)

    def _see_controller(self, key: str, controller: ControllerSighting) -> None:
        link = self._links.get(key_of(controller.namespace, controller.uid))
        above = controller.owner and self._log_of(controller.namespace, controller.owner.uid)
        if link:
            log, is_top = self._logs[str(link.job)], link.is_top or not link.key
        else:
            log, is_top = above or self._open(controller, controller.kind, controller.name), not above
        self._describe(log, controller)
        if is_top or controller.gpus > log.asked_gpus:
            log.asked_gpus, log.asked_pods = controller.gpus or log.asked_gpus, controller.pods or log.asked_pods
        if is_top:
            self._follow_top(log, controller)
        if link is None or link.key != key or link.deleted:
            self._link(log, controller.uid, key, is_top=is_top)
        self._changed(log)

    def _follow_top(self, log: JobLog, controller: ControllerSighting) -> None:
        log.has_controller, reason = True, controller.reason or Reason(controller.created)
        if not (log.end and controller.end):
            log.end = controller.end
        # A suspension that no scheduler signs has no time of its own, so it counts only as it begins.
        if controller.stop and (controller.stop.by or reason.cause != log.held):
            log.stop(controller.stop)
        if reason.cause != log.held:
            log.held = reason.cause
            log.note(reason)

    def _see_verdict(self, key: str, verdict: Verdict) -> None:
        before = self._lookups.verdict(key)
        self._lookups.see(key, verdict)
        logs = (self._log_of(verdict.namespace, subject) for subject in verdict.subjects)
        if (log := next(filter(None, logs), None)) and verdict != before:
            self._take(log, verdict, clears=bool(before and before.reason and before.reason.cause))

    def _take_verdict_on(self, log: JobLog, subject: str) -> None:
        if verdict := self._lookups.verdict_on(log.job.namespace, subject):
            self._take(log, verdict, clears=False)

    def _take(self, log: JobLog, verdict: Verdict, *, clears: bool) -> None:
        note_stated_queue(log, self._lookups.queue_in(verdict), self.settings)
        if verdict.priority is not None:
            log.job.priority, log.priority_is_stated = verdict.priority, True
        log.minimum = verdict.minimum or log.minimum
        if verdict.reason and (verdict.reason.cause or clears):
            log.note(verdict.reason)
        if verdict.stop:
            log.stop(verdict.stop)
        self._changed(log)

    def _see_pods(self, pods: list[PodSighting]) -> None:
        """In the order of time, since a list shows at once what happened in turn."""
        steps: list[tuple[float, int, int]] = []
        for at, pod in enumerate(pods):
            ended = pod.end and max(pod.end.at, pod.bound, pod.created)
            stopping = pod.stopping and min(max(pod.stopping, pod.bound, pod.created), ended or pod.stopping)
            times = (pod.created, pod.bound, stopping, ended)
            steps += [(when, stage, at) for stage, when in enumerate(times) if when]
        stages = self._arrive, self._bind, self._begin_stopping, self._end
        for _, stage, at in sorted(steps):
            stages[stage](pods[at])
        for pod in pods:
            self._note_holder(pod)

    def _arrive(self, pod: PodSighting) -> None:
        if pod.uid not in self._members and device_of(requests := self._lookups.requests_of(pod)):
            log = self._log_for_pod(pod)
            self._describe(log, pod)
            log.is_gang, log.minimum = log.is_gang or pod.needs_peers, log.minimum or pod.minimum
            log.job.priority = log.job.priority if log.priority_is_stated else pod.priority
            self._members.put(pod.uid, log.arrive(gpus_in(requests, Cards()), pod.created))
            self._take_verdict_on(log, pod.uid)
            self._changed(log)
        if pod.reason and (member := self._members.get(pod.uid)) and member.run is None and not member.ended:
            self._logs[str(member.job)].note(pod.reason)
            self._logs.touch(str(member.job))

    def _open_member(self, pod: PodSighting) -> tuple[Member, JobLog] | None:
        member = self._members.get(pod.uid)
        return (member, self._logs[str(member.job)]) if member and not member.ended else None

    def _member_changed(self, pod: PodSighting, log: JobLog) -> None:
        self._members.touch(pod.uid)
        self._changed(log)

    def _bind(self, pod: PodSighting) -> None:
        if not (found := self._open_member(pod)) or found[0].run is not None:
            return
        (member, log), node = found, self._lookups.node(pod.node)
        cards, domains = (node.cards, node.domains) if node else (Cards(), {})
        self._describe(log, pod)
        log.bind(
            member,
            pod.node,
            domains,
            cards.model,
            gpus_in(self._lookups.requests_of(pod), cards) or member.gpus,
            pod.bound,
        )
        self._member_changed(pod, log)

    def _note_holder(self, pod: PodSighting) -> None:
        if pod.holder and (found := self._open_member(pod)) and not found[0].stopping:
            holder = replace(pod.holder, devices=pod.holder.devices or devices_in(self._lookups.requests_of(pod)))
            self._members.put(pod.uid, replace(found[0], holder=holder))

    def _begin_stopping(self, pod: PodSighting) -> None:
        if (found := self._open_member(pod)) and pod.stopping:
            found[1].begin_stopping(found[0], pod.stopping)
            self._note_stop(pod, *found)

    def _end(self, pod: PodSighting) -> None:
        if (found := self._open_member(pod)) and pod.end:
            found[1].end_member(found[0], pod.end)
            self._note_stop(pod, *found)

    def _note_stop(self, pod: PodSighting, member: Member, log: JobLog) -> None:
        if pod.stop and member.run is not None and not member.stop_noted:
            log.stop_member(member, pod.stop)
        self._member_changed(pod, log)

    # GPU use.

    def holders(self) -> dict[str, Holder]:
        return {uid: member.holder for uid, member in self._members.items() if member.holder}

    def count_use(self, use: GpuUse) -> None:
        """Every running job changes, so on a large cluster they take turns to be saved."""
        self._measured |= dict.fromkeys(count_reading(use, self._members, self._logs, self.settings.tree))
        self.save_use(_SAVED_FOR_EACH_READING)

    def save_use(self, most: int | None = None) -> None:
        for key in list(islice(self._measured, most)):
            del self._measured[key]
            self._logs.touch(key)

    # Time.

    def hear(self, now: float) -> None:
        """The pods' watch has been applied up to now."""
        if self.began is None:
            return
        self.heard = max(self.heard or now, now)
        if now >= self._sampled + _SAMPLE_SECONDS:
            seconds, self._sampled = min(now - self._sampled, 2 * _SAMPLE_SECONDS), now
            self._shortfalls.count(self._logs.values(), self.settings.tree, now, seconds)
        if now >= self._swept + _SWEEP_SECONDS:
            self._swept = now
            self._sweep(now - _SETTLED)
            self._shortfalls.sweep(now)
            self._fleet.sweep()

    def _sweep(self, before: float) -> None:
        """Only what has been saved is forgotten."""
        self._lookups.sweep(before)
        _drop_deleted(self._members, before)
        _drop_deleted(self._links, before)
        watched = {one.job for one in self._members.values()} | {one.job for one in self._links.values() if one.key}
        for key in self._logs.keys() - self._logs.unsaved:
            log = self._logs[key]
            if log.job.id not in watched and (ending := log.ending) and ending.at < before:
                self._logs.drop(key)
            elif log.settle(before):
                self._changed(log)
        for key in [key for key, link in self._links.items() if str(link.job) not in self._logs]:
            self._links.drop(key)

    # Saving.

    @property
    def _tables(self) -> list[Tracked[Any]]:
        own = self.versions, self._counters, self._logs, self._members, self._links
        return [*own, *self._lookups.tables, self._fleet.stretches, self._shortfalls.seconds]

    @contextmanager
    def saving(self) -> Iterator[Batch]:
        """All that has changed. If the block fails, it is in the next batch too. Nothing is shown meanwhile."""
        batch, logs = Batch(self.began, self.heard), [self._logs[key] for key in self._logs.unsaved & self._logs.keys()]
        self._name_newcomers([stop for log in logs for stop in log.every_stop if stop.room_for])
        for log in filter(self._is_history, logs):
            job = log.as_written()
            stopped_by = log.stopped_by.union(stop.by for run in job.runs for stop in run.stops)
            batch.add_job(job, log.use_by_day, sorted(stopped_by - {""}))
        for gap in self._gaps:
            batch.add_gap(gap)
        self._fleet.add_rows(batch)
        self._shortfalls.add_rows(batch)
        taken = [(table, table.save_to(batch)) for table in self._tables]
        try:
            yield batch
        except BaseException:
            for table, keys in taken:
                table.unsaved |= keys
            raise
        self._gaps = []

    def _is_history(self, log: JobLog) -> bool:
        """Of one that ended before the recorder began, and has no pods left, too little is known."""
        return bool(log.job.pods or (log.asked_gpus and not (log.end and log.end.at < (self.began or self.heard or 0))))

    def _name_newcomers(self, stops: list[Stop]) -> None:
        by_uid = {key.partition("/")[2]: link for key, link in self._links.items() if link.key} if stops else {}
        for stop in stops:
            uid = stop.room_for.partition("/")[0]  # A placeholder's begins with its job's.
            if found := self._members.get(uid) or by_uid.get(uid):
                job = self._logs[str(found.job)].job
                stop.by, stop.room_for = f"{job.namespace}/{job.name}", ""
