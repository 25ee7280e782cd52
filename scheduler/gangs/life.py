"""A gang after it starts: slots kept for lost members, and rollback of one that was cut off midway."""

from scheduler.gangs.context import Context
from scheduler.gangs.gang import Gang, Vacancy
from scheduler.model.actions import Note, Remove
from scheduler.model.request import Seat
from scheduler.model.text import counted
from scheduler.placement.holds import HoldKind

DEGRADED = "Degraded"


def tend(context: Context, gang: Gang) -> None:
    """Runs on a standby too, so that it knows the vacancies when it takes over."""
    now = context.clock()
    lost, gang.lost = gang.lost, []
    starting = gang.attempt is not None and gang.attempt.starts_gang
    for pod in lost:
        if pod.record and pod.uid not in context.removing and gang.shortfall:
            seat = Seat(pod.record.rank, pod.node, pod.shape)
            context.keep_vacant(gang, Vacancy(seat, HoldKind.REPLACEMENT, now + context.timing.replacement))
            if len(gang.vacancies) == 1:
                context.decided("member lost", gang, pod=pod.name, node=pod.node)
    if not starting and gang.vacancies:
        _prune_vacancies(context, gang, now)
    if starting or not gang.live:
        return

    late = sum(vacancy.kind is HoldKind.LATE for vacancy in gang.vacancies.values())
    if gang.shortfall <= late:
        gang.was_whole, gang.sought, gang.cut_since = True, True, None
    elif any(pod.reported and pod.reported[0] == DEGRADED for pod in gang.live.values()):
        gang.sought = True  # Its slots were already let go, and a restart does not renew them.
    if context.active and gang.record and not gang.was_whole and gang.cut_since is None:
        newest = gang.record.newest
        gang.cut_since = now if any(pod.created <= newest for pod in gang.pending.values()) else None
    if context.active and gang.cut_since is not None and not gang.closed:
        deadline = gang.cut_since + context.timing.rollback
        if now >= deadline:
            roll_back(context, gang, f"it was cut off midway and not whole after {context.timing.rollback:g} s")
        else:
            context.wake(gang, deadline)


def _prune_vacancies(context: Context, gang: Gang, now: float) -> None:
    filled = {pod.record.rank for pod in gang.live.values() if pod.record}
    spare = len(gang.vacancies.keys() - filled) - gang.shortfall
    for rank, vacancy in sorted(gang.vacancies.items(), reverse=True):
        if rank in filled:
            context.end_vacancy(gang, rank)
        elif spare > 0 or now >= vacancy.expires:
            if spare <= 0 and vacancy.kind is HoldKind.LATE:
                # Otherwise one leader after another could keep a cluster idle for workers that never come.
                context.absent_barred_until[gang.namespace] = now + context.timing.late_members
            spare -= 1
            context.end_vacancy(gang, rank)
        else:
            context.wake(gang, vacancy.expires)


def roll_back(context: Context, gang: Gang, why: str) -> None:
    """Deletes the members that a controller will recreate. Deleting the others would lose the user's pods."""
    recreated = tuple(pod for pod in gang.live.values() if pod.owner and pod.record)
    kept = [pod for pod in gang.live.values() if not (pod.owner and pod.record)]
    delay = context.back_off(gang, why, first=30)
    gang.closed = bool(gang.live) and not kept
    gang.cut_since = context.clock() + delay if kept else None
    gang.sought = True
    for rank in list(gang.vacancies):
        context.end_vacancy(gang, rank)
    message = f"gang {gang.name} is rolled back: {why}"
    if recreated:
        context.removing.update(pod.uid for pod in recreated)
        context.outbox.append(Remove(recreated, evict=False, on_behalf_of=gang.id, why=message))
    context.outbox += [Note(pod, "RolledBack", message) for pod in gang.pending.values()]
    left = f"{message}; no controller would recreate this pod, so it is left running"
    context.outbox += [Note(pod, "PartialGang", left) for pod in kept]
    context.decided("rolled back", gang, why=why, deleted=counted(len(recreated), "pod"), left=len(kept))
