"""Classes that could not start, grouped by what they lack, so that an event costs no more for a thousand queues."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass, field

from scheduler.cluster.effects import Buckets
from scheduler.model.queues import Account
from scheduler.model.resources import device_of
from scheduler.queues.queue_order import Turns, Waiter
from scheduler.queues.shortfalls import FreedRoom, Lack, Shortfall


@dataclass(eq=False)
class Group:
    lack: Lack | None
    """None for those that are to be tried whatever has come free."""
    turns: Turns = field(default_factory=Turns)


class Parking:
    def __init__(self) -> None:
        self.untried = Group(None)
        self.woken: dict[Group, None] = {}
        """Those whose lack may be covered."""
        self.watching_pods: set[Hashable] = set()
        self._group_of: dict[Hashable, Group] = {}
        self._asleep: dict[Lack, dict[Lack, Group]] = {}
        """By accelerator and eligible nodes, so that room of no use to them frees at no cost here."""
        self._watchers = Buckets[str, Hashable]()
        self._watched: dict[Hashable, frozenset[str]] = {}

    def is_due(self, key: Hashable) -> bool:
        group = self._group_of.get(key)
        return group is self.untried or group in self.woken

    def watching(self, accounts: Collection[str]) -> set[Hashable]:
        return {key for account in accounts for key in self._watchers[account]}

    def put(self, waiter: Waiter, path: Sequence[Account], shortfall: Shortfall | None = None) -> None:
        """With no shortfall, it is to be tried."""
        self.remove(key := waiter.key)
        group = self.untried
        if shortfall and shortfall.lack:
            group = self._asleep.setdefault(_broadly(shortfall.lack), {}).setdefault(
                shortfall.lack, Group(shortfall.lack)
            )
        if not shortfall or shortfall.lack:
            group.turns.add(waiter, path)
            self._group_of[key] = group
        if shortfall and shortfall.watches_pods:
            self.watching_pods.add(key)
        for account in self._watched.setdefault(key, shortfall.watches) if shortfall else ():
            self._watchers.set(account, key, True)

    def remove(self, key: Hashable) -> None:
        self.watching_pods.discard(key)
        for account in self._watched.pop(key, ()):
            self._watchers.set(account, key, False)
        if group := self._group_of.pop(key, None):
            group.turns.remove(key)
            if group.lack and not group.turns:
                self.woken.pop(group) if group in self.woken else self._unlist(group.lack)

    def _unlist(self, lack: Lack) -> None:
        del self._asleep[_broadly(lack)][lack]
        if not self._asleep[_broadly(lack)]:
            del self._asleep[_broadly(lack)]

    def wake(self, freed: FreedRoom) -> None:
        hopeful = [groups for broad, groups in self._asleep.items() if freed.gained(broad)]
        gaining = [group for groups in hopeful for lack, group in groups.items() if freed.gained(lack)]
        for group in gaining:
            assert group.lack
            self._unlist(group.lack)
            self.woken[group] = None
        for group in gaining:
            self.credit(group, freed)

    def credit(self, group: Group, freed: FreedRoom) -> bool:
        """True if the freed room may cover a woken group's lack. If not, it sleeps again, lacking that much less."""
        if group.lack is None or (gained := freed.gained(group.lack)) >= group.lack.pods:
            return True
        del self.woken[group]
        group.lack = lack = group.lack._replace(pods=group.lack.pods - gained)
        alike = self._asleep.setdefault(_broadly(lack), {})
        smaller, alike[lack] = sorted((alike.get(lack) or Group(lack), group), key=lambda one: len(one.turns))
        for waiter, path in smaller.turns:
            alike[lack].turns.add(waiter, path)
            self._group_of[waiter.key] = alike[lack]
        return False


def _broadly(lack: Lack) -> Lack:
    """One that is covered wherever this is."""
    device = device_of(lack.requests)
    return Lack((device,) if device else (), confined_to=lack.confined_to)
