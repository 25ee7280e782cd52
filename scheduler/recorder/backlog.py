"""What the watches have brought, in order, until the journal is shown it.

Each kind has its own watch, so a pod can come before its Job or its claim. Everything waits a moment for that, and
what lacks its owner waits longer. Both count from when it came, so waits do not add up.
"""

import logging
from collections import deque
from typing import NamedTuple

from msgspec.structs import replace

from scheduler.kube.kinds import PODS
from scheduler.recorder.journal import Journal
from scheduler.recorder.sightings import PodSighting, Seen, Submission, key_of

log = logging.getLogger("berth")

_PAUSE, _PAUSE_FOR_AN_OWNER = 1.0, 30.0
_DEEPEST = 6
"""Owner references are the user's to write, and may form a ring."""


class Heard(NamedTuple):
    at: float
    resource: str
    version: str
    """Empty for the mere news that the watch is still open."""
    seen: tuple[Seen, ...] = ()
    is_list: bool = False


class Backlog:
    def __init__(self, journal: Journal) -> None:
        self._journal, self._heard = journal, deque[Heard]()
        self._owners: dict[str, Seen] = {}
        """The first sighting here of each, by namespace and UID."""
        self.owning_kinds: set[str] = set()
        """Those that are being watched, so that an owner of such a kind is sure to come."""

    def add(self, heard: Heard) -> None:
        self._heard.append(heard)
        for seen in heard.seen:
            if isinstance(seen.sighting, Submission):
                self._owners.setdefault(key_of(seen.sighting.namespace, seen.sighting.uid), seen)

    def show(self, now: float, *, hurry: bool = False) -> None:
        while self._heard and (hurry or self._heard[0].at + _PAUSE <= now):
            heard = self._heard[0]
            try:
                patient = now < heard.at + _PAUSE_FOR_AN_OWNER
                if not all(self._introduce_owner(seen, heard.at, patient) for seen in heard.seen):
                    return
                self._show(heard)
            except Exception:  # One object must not stop the recorder, now and again at each start.
                log.exception("a change was set aside")
            self._done(self._heard.popleft())

    def _introduce_owner(self, seen: Seen, now: float, patient: bool, depth: int = _DEEPEST) -> bool:
        """Shows it out of turn, if it is here. False if it is worth waiting for."""
        child = seen.sighting
        if not (isinstance(child, Submission) and child.owner and depth) or self._journal.knows_owner(child):
            return True
        if (owner := self._owners.get(key_of(child.namespace, child.owner.uid))) is None:
            of_a_leader = (child.kind, child.owner.kind) == ("StatefulSet", PODS.name)
            return not (patient and (of_a_leader or child.owner.kind in self.owning_kinds))
        if not self._introduce_owner(owner, now, patient, depth - 1):
            return False
        sighting = owner.sighting
        if isinstance(sighting, PodSighting):
            sighting = replace(sighting, bound=0, stopping=None, end=None)
        self._journal.see(Seen(owner.key, sighting), now)
        return True

    def _show(self, heard: Heard) -> None:
        if heard.is_list:
            self._journal.see_all(heard.resource, heard.seen, heard.at)
        for seen in () if heard.is_list else heard.seen:
            self._journal.see(seen, heard.at)

    def _done(self, heard: Heard) -> None:
        for seen in heard.seen:
            if isinstance(seen.sighting, Submission):
                self._owners.pop(key_of(seen.sighting.namespace, seen.sighting.uid), None)
        if heard.version:
            self._journal.versions.put(heard.resource, heard.version)
        if heard.resource == PODS.resource:
            self._journal.hear(heard.at)
