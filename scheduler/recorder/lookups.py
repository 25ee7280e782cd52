"""The objects that a job's history draws on: claims, LocalQueues, other schedulers' verdicts, and nodes.

One that is deleted is kept for a while, since the pods' watch may be behind its own.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from scheduler.kube.kinds import NODES
from scheduler.model.resources import Resources, total
from scheduler.recorder.sightings import (
    CLAIMS,
    LOCAL_QUEUES,
    ClaimSighting,
    LocalQueueSighting,
    NodeSighting,
    PodSighting,
    Verdict,
    key_of,
)
from scheduler.recorder.tracked import Tracked


class Lookups:
    def __init__(self, saved: Mapping[str, str]) -> None:
        self._verdicts = Tracked("verdict", Verdict, saved)
        self._claims = Tracked("claim", ClaimSighting, saved)
        self._local_queues = Tracked("local-queue", LocalQueueSighting, saved)
        self._nodes = Tracked("node", NodeSighting, saved)
        self._objects: list[Tracked[Any]] = [self._verdicts, self._claims, self._local_queues, self._nodes]
        self._deleted = Tracked("deleted", float, saved)
        self.tables = [*self._objects, self._deleted]
        self._verdict_on = {subject: key for key, one in self._verdicts.items() for subject in _subjects(one)}

    def see(self, key: str, sighting: Verdict | ClaimSighting | LocalQueueSighting | NodeSighting) -> None:
        self._deleted.drop(key)
        match sighting:
            case Verdict():
                self._verdicts.put(key, sighting)
                self._verdict_on |= dict.fromkeys(_subjects(sighting), key)
            case ClaimSighting():
                self._claims.put(key, sighting)
            case LocalQueueSighting():
                self._local_queues.put(key, sighting)
            case NodeSighting():
                self._nodes.put(key, replace(sighting, changed=0))  # Or each heartbeat would be saved.

    def remove(self, key: str, now: float) -> None:
        if any(key in table for table in self._objects):
            self._deleted.put(key, now)

    def present(self) -> Iterator[str]:
        return (key for table in self._objects for key in table if key not in self._deleted)

    def sweep(self, before: float) -> None:
        for key in [key for key, at in self._deleted.items() if at < before]:
            for subject in _subjects(self._verdicts[key]) if key in self._verdicts else ():
                if self._verdict_on.get(subject) == key:
                    del self._verdict_on[subject]
            for table in self.tables:
                table.drop(key)

    def verdict(self, key: str) -> Verdict | None:
        return self._verdicts.get(key)

    def verdict_on(self, namespace: str, subject: str) -> Verdict | None:
        return self._verdicts.get(self._verdict_on.get(key_of(namespace, subject), ""))

    def queue_in(self, verdict: Verdict) -> str:
        local = self._local_queues.get(key_of(LOCAL_QUEUES, verdict.namespace, verdict.local_queue))
        return verdict.queue or (local.cluster_queue if local else "")

    def node(self, name: str) -> NodeSighting | None:
        return self._nodes.get(key_of(NODES.resource, name))

    def requests_of(self, pod: PodSighting) -> Resources:
        claims = (self._claims.get(key_of(CLAIMS, pod.namespace, name)) for name in pod.claims)
        return total([pod.requests, *(claim.requests for claim in claims if claim)]) if pod.claims else pod.requests


def _subjects(verdict: Verdict) -> list[str]:
    return [key_of(verdict.namespace, subject) for subject in verdict.subjects]
