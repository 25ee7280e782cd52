"""Room that is kept for a job while it has no pods, as it restarts or is resumed. Its next pods take the hold over."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from scheduler.cluster.store import Store
from scheduler.engine.mandate import Mandate
from scheduler.gangs.gang import Gang
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Key, Workload
from scheduler.model.pod import Pod
from scheduler.placement.holds import AWAITING_PODS, Hold, HoldKind
from scheduler.placement.ledger import Ledger
from scheduler.workloads.jobs import maker_of


def controller_of(gang: Gang, pod: Pod) -> Key:
    """The object that outlives a restart of the pod. Empty if there is none."""
    declaration = gang.roster.declarations.get(pod.uid)
    if pod.job or (declaration and declaration.workload):
        return pod.job.key if pod.job else gang.roster.declarations[pod.uid].workload
    return (pod.owner.kind, pod.namespace, pod.owner.name) if pod.owner else ()


@dataclass(eq=False)
class KeptRoom:
    _store: Store
    _ledger: Ledger
    _mandate: Mandate
    _held: dict[Key, dict[str, Hold]] = field(default_factory=dict, init=False)
    """By controller, and by the name of the gang that each is for."""

    def expects_pods(self, controller: Key) -> bool:
        found = self._store.objects.get(controller)
        return isinstance(found, Workload) and not (found.switch and (found.switch.finished or found.switch.suspended))

    def _pods_wanted(self, controller: Key) -> int:
        if not self.expects_pods(controller):
            return 0
        found = self._store.objects.get(controller)
        maker = maker_of(found, self._store.objects.get) if isinstance(found, Workload) else None
        return maker.pods if maker and maker.roles else MAX_GANG_SIZE

    def _has_been_ended(self, controller: Key) -> bool:
        """By itself or by its owner, and so not by Berth."""
        found = self._store.objects.get(controller)
        switch = found.switch if isinstance(found, Workload) else None
        return found is None or bool(switch and (switch.finished or (switch.suspended and not switch.record)))

    def keep(self, controller: Key, gang_name: str, hold: Hold) -> Hold:
        self._release(controller, [gang_name])
        hold = self._held.setdefault(controller, {})[gang_name] = replace(
            hold, owner=f"{controller[1]}/{controller[2]}#{controller[0]}"
        )
        self._ledger.hold(hold)
        return hold

    def destination(self, controller: Key) -> Hold | None:
        """Of a job that is being moved, or that waits suspended for its victims to go."""
        holds = self._held.get(controller, {}).values()
        return next((hold for hold in holds if hold.destination), None)

    def release(self, controller: Key, kind: HoldKind) -> bool:
        """True if its pods had not come for some of it."""
        names = [name for name, hold in self._held.get(controller, {}).items() if hold.kind is kind]
        self._release(controller, names)
        return bool(names)

    def object_changed(self, key: Key) -> None:
        """Room is kept only for as many pods as the controller still wants."""
        for name, hold in list(self._held.get(key, {}).items()):
            if hold.destination and self._has_been_ended(key):
                self._release(key, [name])
            elif hold.kind is HoldKind.RESTART and len(hold.seats) > (wanted := self._pods_wanted(key)):
                self._release(key, [name])
                if wanted:
                    self.keep(
                        key, name, replace(hold, seats=tuple(sorted(hold.seats, key=attrgetter("rank"))[:wanted]))
                    )

    def hold_expired(self, expired: Hold) -> None:
        if expired.kind is HoldKind.RESTART or expired.destination:
            self.drop(expired)

    def drop(self, unwanted: Hold) -> None:
        for controller, holds in list(self._held.items()):
            self._release(controller, [name for name, hold in holds.items() if hold is unwanted])

    def _release(self, controller: Key, names: Iterable[str], *, filled: bool = False) -> None:
        holds = self._held.get(controller, {})
        for hold in filter(None, [holds.pop(name, None) for name in names]):
            if hold in self._ledger.holds:
                self._ledger.release(hold, filled=filled)
        if not holds:
            self._held.pop(controller, None)

    def hand_over(self, gang: Gang) -> None:
        roster = gang.roster
        first = next(iter((roster.pending or roster.live).values()), None) if self._held else None
        if first is None or first.stand_in or gang.attempt or gang.over:
            return None
        holds = self._held.get(controller := controller_of(gang, first), {})
        if roster.live:  # It runs on after all, as when its nodes have come back.
            restarting = gang.name in holds and holds[gang.name].kind is HoldKind.RESTART
            return self._release(controller, [gang.name] if restarting else [])
        # Lone pods, and the RayCluster of a RayJob, are resumed under new names.
        resumed = (name for name, hold in holds.items() if hold.kind is HoldKind.RESUMPTION)
        name = gang.name if gang.name in holds else next(resumed, None)
        if name is not None and not self._ledger.holds.of(gang.id, *AWAITING_PODS):
            hold = holds[name]
            taken = hold in self._ledger.holds and self._mandate.covers(gang)
            self._release(controller, [name], filled=taken)
            if taken:
                self._ledger.hold(replace(hold, owner=gang.id))
