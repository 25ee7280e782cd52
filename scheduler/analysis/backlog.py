"""The other work that pays when room is kept idle, or work is lost, for one gang's sake."""

from collections.abc import Hashable, Iterator, Mapping

from scheduler.analysis.snapshot import Snapshot
from scheduler.gangs.demand import Demand
from scheduler.model.cancellation import checkpoint
from scheduler.placement.jit import Ints
from scheduler.placement.view import View

_BACKLOG_SHARE = 0.1
_WORTH_SECONDS, _WORTH_OF_WAIT = 3600.0, 0.04
_ODDS, _ODDS_FALL_AFTER = 0.5, 86400.0


def _usable(snapshot: Snapshot, demand: Demand | None) -> Ints:
    """Each node's GPUs, where the gang could run on it."""
    empty = snapshot.view.emptied()
    gpus = empty.whole_gpus(empty.allocatable)
    return gpus * (empty.slots_without_rules(demand.main_shape) > 0) if demand else gpus


def _has_slots(view: View, demand: Demand) -> bool:
    return all(view.slots_without_rules(role.shape).sum() >= len(role.ranks) for role in demand.request.roles)


def _peers(snapshot: Snapshot, owner: str | None, demand: Demand | None) -> Iterator[tuple[Hashable, Demand]]:
    """With their classes: those of its priority or higher that wait only for room, on nodes that it could use."""
    footing, usable, counts = snapshot.footing, _usable(snapshot, demand), dict[Hashable, bool]()

    def competes(name: str, other: Demand) -> bool:
        checkpoint()
        fits = _has_slots(snapshot.view.emptied(), other) and (_usable(snapshot, other) * usable).any()
        return bool(fits and footing.open(footing.choices(name, other), other))

    for gang in snapshot.gangs.values():
        other = gang.demand
        if other is None or gang.id == owner or not gang.served or gang.blocked or gang.plan:
            continue
        if other.request.size.gpu and (demand is None or other.priority >= demand.priority):
            if (alike := snapshot.class_of(gang)) not in counts:
                counts[alike] = competes(gang.id, other)
            if counts[alike]:
                yield alike, other


def backlog(snapshot: Snapshot, owner: str | None, demand: Demand | None) -> float:
    """What others wait for, as a share of the GPUs that the gang could use. It is at most 1, and 0 for a short line.

    Whatever is lost in a backlog lengthens every wait until the line has cleared.
    """
    usable, asked = int(_usable(snapshot, demand).sum()), 0
    for _, peer in _peers(snapshot, owner, demand):
        if (asked := asked + peer.request.size.gpu) >= usable:
            return 1
    return asked / usable if asked > _BACKLOG_SHARE * usable else 0


def worth_losing(demand: Demand, behind: float, now: float) -> float:
    """The GPU-seconds that moves for a gang may lose in this backlog. The shorter it is, the fewer pay."""
    return demand.request.size.gpu * max(_WORTH_SECONDS / behind, _WORTH_OF_WAIT * (now - demand.created))


def odds_worth_waiting(demand: Demand, now: float) -> float:
    """What a patient gang needs in a backlog. After days in line, a little longer matters less."""
    return _ODDS * (_ODDS_FALL_AFTER / max(now - demand.created, _ODDS_FALL_AFTER)) ** 2


def idle_share(snapshot: Snapshot, owner: str | None, demand: Demand, view: View, nodes: Mapping[int, str]) -> float:
    """Of the cluster's GPUs: those that an earmark of these nodes leaves idle, while the cluster is overloaded.

    It is so when the work that could use them asks for more than all of its GPUs. A shorter line soon catches up.
    Nothing counts while another queue waits, since it is by earmarks that a queue of large jobs gets its share.
    """
    if snapshot.settings.earmark_idle_cap == 1:
        return 0
    kept = view.taking(demand.request.seats(nodes))
    idle = int((view.whole_gpus(view.free) - view.whole_gpus(kept.free)).sum())
    fits, asked = dict[Hashable, bool](), 0
    for alike, peer in _peers(snapshot, owner, demand) if idle else ():
        if peer.queue != demand.queue:
            return 0
        if alike not in fits:
            fits[alike] = _has_slots(view, peer)
        asked += peer.request.size.gpu * fits[alike]
    return idle / int(_usable(snapshot, None).sum()) if asked > _usable(snapshot, demand).sum() else 0
