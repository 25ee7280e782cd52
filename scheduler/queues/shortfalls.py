"""What each gang that could not start lacked, so that it is tried again only when that may have come free."""

from collections.abc import Collection, Hashable, Iterator
from typing import NamedTuple

import numpy as np

from scheduler.model.resources import Resources, device_of
from scheduler.placement.holds import Claimant, loads_of
from scheduler.placement.kernels.slots import MANY
from scheduler.placement.ledger import Ledger


class Shortfall(NamedTuple):
    """It cannot start until there is room for `pods` more pods that ask for `requests`."""

    requests: Resources | None
    """None, if no room would help."""
    pods: int = 1
    claimant: Claimant | None = None
    """For telling which earmarks it may use. None stands for one that may use them all."""
    watches_usage: bool = False
    """It may also start once its queue uses less."""
    watches_pods: bool = False
    """Or once any pod comes or changes, through a rule between pods."""

    def either(self, other: "Shortfall") -> "Shortfall":
        """One that is covered whenever either of these is."""
        watches_usage = self.watches_usage or other.watches_usage
        if self.requests is None or other.requests is None:
            return (other if self.requests is None else self)._replace(watches_usage=watches_usage)
        others = dict(other.requests)
        common = tuple((name, min(amount, others[name])) for name, amount in self.requests if name in others)
        claimant = self.claimant if self.claimant == other.claimant else None
        return Shortfall(common, min(self.pods, other.pods), claimant, watches_usage)


ANY_ROOM = Shortfall((), watches_usage=True)
QUOTA = Shortfall(None, watches_usage=True)
NOT_ROOM = Shortfall(None)


class FreedRoom:
    """What is now free on the nodes where something came free, summed so that each question takes constant time."""

    def __init__(self, ledger: Ledger, rows: Collection[int]) -> None:
        self._sums: dict[bool, dict[str, tuple[float, int]]] = {}
        self._any, at, view, self._earmarks = bool(rows), list(rows), ledger.view(), ledger.holds.open
        for earmarked, seen in ((False, view), (True, view.plus(loads_of(self._earmarks)))):
            free = np.maximum(seen.free[:, at], 0)
            totals, largest = free.sum(axis=1, dtype=np.float64).tolist(), free.max(axis=1, initial=0).tolist()
            self._sums[earmarked] = {name: (totals[column], largest[column]) for name, column in view.columns.items()}

    def most_pods(self, requests: Resources, claimant: Claimant | None = None) -> int:
        """Never fewer than really fit there. A resource that the ledger does not count sets no bound."""
        earmarked = claimant is None or any(hold.yields_to(claimant) for hold in self._earmarks)
        most, sums = MANY if self._any else 0, self._sums[earmarked]
        for name, amount in requests:
            if name in sums:
                total, largest = sums[name]
                most = min(most, round(total / amount)) if largest >= amount else 0
        return most


class Shortfalls:
    """By equivalence class, and grouped by accelerator, so that a pod without one ends at no cost here."""

    def __init__(self) -> None:
        self._of: dict[Hashable, tuple[Shortfall, str]] = {}
        self._by_device: dict[Resources, set[Hashable]] = {}
        self._by_queue: dict[str, set[Hashable]] = {}
        self.watching_pods: set[Hashable] = set()

    def __contains__(self, key: Hashable) -> bool:
        return key in self._of

    def note(self, key: Hashable, shortfall: Shortfall, queue: str) -> None:
        self.forget(key)
        self._of[key] = shortfall, queue
        if shortfall.requests is not None:
            self._by_device.setdefault(_device(shortfall.requests), set()).add(key)
        if shortfall.watches_pods:
            self.watching_pods.add(key)
        if shortfall.watches_usage:
            self._by_queue.setdefault(queue, set()).add(key)

    def forget(self, key: Hashable) -> None:
        if key in self._of:
            shortfall, queue = self._of.pop(key)
            self.watching_pods.discard(key)
            self._by_queue.get(queue, set()).discard(key)
            if group := self._by_device.get(device := _device(shortfall.requests or ())):
                group.discard(key)
                if not group:
                    del self._by_device[device]

    def watching(self, queues: Collection[str]) -> list[Hashable]:
        return [key for queue in queues for key in self._by_queue.get(queue, ())]

    def covered_by(self, freed: FreedRoom) -> Iterator[Hashable]:
        for device, keys in self._by_device.items():
            if freed.most_pods(device):
                yield from (key for key in keys if self.credit(key, freed))

    def credit(self, key: Hashable, freed: FreedRoom) -> bool:
        """True if the freed room may cover the shortfall. If not, the shortfall is lessened by as much."""
        shortfall, queue = self._of[key]
        gained = 0 if shortfall.requests is None else freed.most_pods(shortfall.requests, shortfall.claimant)
        if 0 < gained < shortfall.pods:
            self._of[key] = shortfall._replace(pods=shortfall.pods - gained), queue
        return gained >= shortfall.pods


def _device(requests: Resources) -> Resources:
    device = device_of(requests)
    return (device,) if device else ()
