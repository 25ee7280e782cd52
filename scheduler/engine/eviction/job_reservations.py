"""Room reserved for a job while it has no pods, as it restarts or is resumed. Its next pods take it over."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from operator import attrgetter

from scheduler.cluster.store import Store
from scheduler.engine.loop.ownership import Ownership
from scheduler.gangs.gang import Gang
from scheduler.model.limits import MAX_GANG_SIZE
from scheduler.model.objects import Key, Workload
from scheduler.model.pod import Pod
from scheduler.model.relations import SIBLINGS
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import AWAITING_PODS, RESUMING, Reservation, ReservationKind
from scheduler.workloads.jobs import maker_of
from scheduler.workloads.services import wanted_pods

GangKey = str | int
"""A gang among its controller's: its name, or else its replica, which keeps its number through an update."""


def gang_key(gang: Gang, pod: Pod) -> GangKey:
    declaration = gang.roster.declarations.get(pod.uid)
    return gang.name if declaration is None or declaration.replica_number is None else declaration.replica_number


def controller_of(gang: Gang, pod: Pod) -> Key:
    """The object that outlives a restart of the pod. Empty if there is none."""
    declaration = gang.roster.declarations.get(pod.uid)
    if declaration and declaration.service:
        return declaration.service
    if pod.job or (declaration and declaration.workload):
        return pod.job.key if pod.job else gang.roster.declarations[pod.uid].workload
    return (pod.owner.kind, pod.namespace, pod.owner.name) if pod.owner else ()


@dataclass(eq=False)
class JobReservations:
    _store: Store
    _ledger: Ledger
    _ownership: Ownership
    _reserved: dict[Key, dict[GangKey, Reservation]] = field(default_factory=dict, init=False)
    """By controller, and by the gang that each is for."""

    def expects_pods(self, controller: Key) -> bool:
        if controller[:1] == (SIBLINGS.kind,):
            return wanted_pods(controller, self._store.objects.get) > 0
        found = self._store.objects.get(controller)
        return isinstance(found, Workload) and not (found.switch and (found.switch.finished or found.switch.suspended))

    def _pods_wanted(self, controller: Key, gang: GangKey) -> int:
        if controller[0] == SIBLINGS.kind:
            return wanted_pods(controller, self._store.objects.get)
        found = self._store.objects.get(controller)
        if not (isinstance(found, Workload) and self.expects_pods(controller)):
            return 0
        if isinstance(gang, int) and gang >= found.replicas:
            return 0
        maker = maker_of(found, self._store.objects.get)
        return maker.pods if maker and maker.roles else MAX_GANG_SIZE

    def _has_been_ended(self, controller: Key) -> bool:
        """By itself or by its owner, and so not by Berth."""
        found = self._store.objects.get(controller)
        switch = found.switch if isinstance(found, Workload) else None
        return found is None or bool(
            switch and (switch.finished or (switch.suspended and not switch.awaits_resumption))
        )

    def keep(self, controller: Key, gang: GangKey, reservation: Reservation) -> Reservation:
        self._release(controller, [gang])
        reservation = self._reserved.setdefault(controller, {})[gang] = replace(
            reservation, owner=f"{controller[1]}/{controller[2]}#{controller[0]}"
        )
        self._ledger.reserve(reservation)
        return reservation

    def destination(self, controller: Key) -> Reservation | None:
        """Of a job that is being moved, or that waits suspended for its victims to go."""
        reservations = self._reserved.get(controller, {}).values()
        return next(
            (reservation for reservation in reservations if reservation.kind is ReservationKind.DESTINATION), None
        )

    def release(self, controller: Key, *kinds: ReservationKind) -> bool:
        """True if its pods had not come for some of it."""
        names = [name for name, reservation in self._reserved.get(controller, {}).items() if reservation.kind in kinds]
        self._release(controller, names)
        return bool(names)

    def object_changed(self, key: Key) -> None:
        """Room is kept only for as many pods as the controller still wants."""
        for service in [one for one in self._reserved if one[:2] == (SIBLINGS.kind, key[1]) and one != key]:
            self._trim(service)
        self._trim(key)

    def _trim(self, key: Key) -> None:
        for name, reservation in list(self._reserved.get(key, {}).items()):
            if reservation.kind is ReservationKind.DESTINATION and self._has_been_ended(key):
                self._release(key, [name])
            elif reservation.kind is ReservationKind.RESTART and len(reservation.seats) > (
                wanted := self._pods_wanted(key, name)
            ):
                self._release(key, [name])
                if wanted:
                    self.keep(
                        key,
                        name,
                        replace(reservation, seats=tuple(sorted(reservation.seats, key=attrgetter("rank"))[:wanted])),
                    )

    def give_up_what_is_taken(self, newcomer: Pod, gang: Gang | None) -> list[str]:
        """Where more important work has taken a resumed job's seat, the rest would be kept idle for nothing.

        Returns the owners.
        """
        owners = []
        for reservation in list(self._ledger.reservations.of_kind(ReservationKind.RESUMPTION)):
            seats = [seat for seat in reservation.seats if seat.node == newcomer.node]
            is_own = gang is not None and gang.id == reservation.owner
            if seats and not is_own and self._ledger.unused().unseated(seats) is not None:
                owners.append(reservation.owner)
                self._ledger.release(reservation)
                self.drop(reservation)
        return owners

    def reservation_expired(self, expired: Reservation) -> None:
        if expired.kind in (ReservationKind.RESTART, ReservationKind.DESTINATION):
            self.drop(expired)

    def drop(self, unwanted: Reservation) -> None:
        for controller, reservations in list(self._reserved.items()):
            self._release(controller, [name for name, reservation in reservations.items() if reservation is unwanted])

    def _release(self, controller: Key, names: Iterable[GangKey], *, filled: bool = False) -> None:
        reservations = self._reserved.get(controller, {})
        for reservation in filter(None, [reservations.pop(name, None) for name in names]):
            if reservation in self._ledger.reservations:
                self._ledger.release(reservation, filled=filled)
        if not reservations:
            self._reserved.pop(controller, None)

    def hand_over(self, gang: Gang) -> None:
        roster = gang.roster
        first = next(iter((roster.pending or roster.live).values()), None) if self._reserved else None
        if first is None or first.placeholder or gang.attempt or gang.over:
            return None
        reservations = self._reserved.get(controller := controller_of(gang, first), {})
        own = gang_key(gang, first)
        if roster.live:  # It runs on after all, as when its nodes have come back.
            restarting = own in reservations and reservations[own].kind is ReservationKind.RESTART
            return self._release(controller, [own] if restarting else [])
        # Lone pods, and the RayCluster of a RayJob, are resumed under new names.
        resumed = (name for name, reservation in reservations.items() if reservation.kind in RESUMING)
        name = own if own in reservations else next(resumed, None)
        if name is not None and not self._ledger.reservations.of(gang.id, *AWAITING_PODS):
            reservation = reservations[name]
            taken = reservation in self._ledger.reservations and self._ownership.covers(gang)
            self._release(controller, [name], filled=taken)
            if taken:
                self._ledger.reserve(replace(reservation, owner=gang.id))
