"""What each queue may use: limits and guarantees at every level of the tree."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduler.model.amounts import NOTHING, Amounts, amount_of, is_about_gpus, plus, shown
from scheduler.model.gpu_models import is_model
from scheduler.model.queues import DEFAULT_QUEUE, EVERYONE, Account, QueueTree
from scheduler.model.text import listed
from scheduler.placement.reservations import Guarantee, Reservation


class Excess(NamedTuple):
    """The first limit that is in the way."""

    account: str
    key: str
    text: str


class Quotas:
    def __init__(self, tree: QueueTree, usage: Mapping[str, Amounts], capacity: Amounts = NOTHING) -> None:
        """Without the cluster's capacity, what queues do not lend is left out of account."""
        self.tree, self._usage, self._capacity = tree, usage, capacity

    def used(self, account: str) -> Amounts:
        return self._usage.get(account, NOTHING)

    def without(self, changes: Iterable[tuple[str, Amounts]]) -> "Quotas":
        """With so much less in each of these queues."""
        changed: dict[str, Amounts] = {}
        for queue, amounts in changes:
            for name, *_ in self.tree.path(queue) if amounts else ():
                changed[name] = plus(changed[name] if name in changed else self.used(name), amounts, -1)
        usage = ChainMap(changed, self._usage)  # type: ignore[arg-type]
        return Quotas(self.tree, usage, self._capacity) if changed else self

    def after_surge(self, queue: str, asked: Amounts) -> "Quotas":
        """Once a replica of that size has gone. A queue cannot give up more than it has."""
        used = self.used(queue)
        return self.without([(queue, {key: min(amount, used.get(key, 0)) for key, amount in asked.items()})])

    def over_limit(self, queue: str, asked: Amounts, reservations: Sequence[Reservation] = ()) -> Excess | None:
        """`reservations` are those of others whose quota is kept from it."""
        for name, _, limits, _ in self.tree.path(queue):
            for key, limit in limits.items():
                if not (wants := amount_of(key, asked)):
                    continue
                has = amount_of(key, self.used(name))
                ahead = [
                    reservation
                    for reservation in reservations
                    if amount_of(key, reservation.claim) and self.tree.is_below(reservation.queue, name)
                ]
                kept = sum(amount_of(key, reservation.claim) for reservation in ahead)
                if has + wants + kept > limit:
                    standing = f"queue {name} uses {shown(key, has)} of its limit of {shown(key, limit)}"
                    text = f"needs {shown(key, wants)}; {standing}"
                    if wants > limit:
                        text += ", which this exceeds by itself"
                    elif has + wants <= limit:
                        text += f", and {shown(key, kept)} are reserved for {ahead[0].owner.partition('#')[0]}"
                    return Excess(name, key, text)
        return self._beyond_what_is_lent(queue, asked) if self.tree.unlent and self._capacity else None

    def _beyond_what_is_lent(self, queue: str, asked: Amounts) -> Excess | None:
        if self.guarantee(queue, asked) is Guarantee.OWN:
            return None
        tops = dict.fromkeys([*self.tree.children[""], self.tree.path(DEFAULT_QUEUE)[-1].name])
        for key in sorted({key for amounts in self.tree.unlent.values() for key in amounts}):
            if (wants := amount_of(key, asked)) and (kept := sum(self._kept_idle(top, key, queue) for top in tops)):
                free = amount_of(key, self._capacity) - sum(amount_of(key, self.used(top)) for top in tops)
                if wants + kept > free:
                    lenders = listed(name for name in self.tree.unlent if self._kept_idle(name, key, queue))
                    text = f"needs {shown(key, wants)}; {shown(key, kept)} are kept for {lenders}, which lends no more"
                    return Excess(EVERYONE, key, text)
        return None

    def _kept_idle(self, name: str, key: str, borrower: str) -> int:
        """Of its guarantee and of those below it: what is neither used nor lent to the borrower."""
        below = sum(self._kept_idle(child, key, borrower) for child in self.tree.children.get(name, ()))
        if name not in self.tree.unlent or self.tree.is_below(borrower, name):
            return below
        return max(below, self.tree.unlent[name].get(key, 0) - amount_of(key, self.used(name)))

    def claim(self, account: Account, asked: Amounts) -> list[str]:
        """The keys of its guarantee that cover what is asked, GPUs first; none if it would be borrowing.

        Work with accelerators has a claim only by a key that counts them.
        """
        keys = [key for key in account.guaranteed if amount_of(key, asked)]
        of_gpus = [key for key in keys if is_about_gpus(key)]
        if not keys or (not of_gpus and any(map(is_about_gpus, asked))):
            return []
        after = plus(self.used(account.name), asked)
        within = all(amount_of(key, after) <= account.guaranteed[key] for key in keys)
        return (of_gpus or keys) if within else []

    def guarantee(self, queue: str, asked: Amounts) -> Guarantee:
        if queue in self.tree.over_budget:
            return Guarantee.NONE
        own, *above = self.tree.path(queue)
        if self.claim(own, asked):
            return Guarantee.OWN
        return Guarantee.INHERITED if any(self.claim(account, asked) for account in above) else Guarantee.NONE

    def borrowed(self, account: Account, key: str) -> int:
        """Negative while it is below its guarantee."""
        return amount_of(key, self.used(account.name)) - account.guaranteed.get(key, 0)

    def surplus(self, account: Account, key: str) -> float:
        """How far it is above its guarantee, for its weight."""
        return self.borrowed(account, key) / account.weight

    def _keys_held(self, account: Account, taken: Amounts, claimed: Sequence[str]) -> list[str]:
        """Those of its guarantee that the pods count toward. For GPUs, a model's key says more than `gpu` does."""
        keys = [key for key in account.guaranteed if amount_of(key, taken)]
        if is_about_gpus(claimed[0]) and any(map(is_model, taken)):
            return [key for key in keys if is_model(key)] or [key for key in keys if is_about_gpus(key)]
        return keys

    def borrows(self, account: Account, taken: Amounts, claimed: Sequence[str], gone: Amounts = NOTHING) -> bool:
        """Whether any part of what these pods hold is a loan, once `gone` has gone."""
        used, guaranteed = plus(self.used(account.name), gone, -1), account.guaranteed
        keys = self._keys_held(account, taken, claimed)
        if not keys and (not guaranteed or (is_about_gpus(claimed[0]) and any(map(is_model, taken)))):
            return True
        # A pod that is only in the way is safe while its queue borrows nothing.
        return any(amount_of(key, used) > guaranteed[key] for key in keys or guaranteed)

    def falls_below_guarantee(self, account: Account, taken: Amounts, claimed: Sequence[str]) -> bool:
        left = plus(self.used(account.name), taken, -1)
        return any(amount_of(key, left) < account.guaranteed[key] for key in self._keys_held(account, taken, claimed))

    def warnings(self, capacity: Amounts) -> list[str]:
        promised, accounts = NOTHING, self.tree.accounts
        for name in self.tree.children.get("", ()):
            promised = plus(promised, accounts[name].guaranteed)
        users = {key: one.name for one in accounts.values() for key in (*one.guaranteed, *one.limit) if is_model(key)}
        unknown = [key for key in users if not amount_of(key, capacity)]
        models = ", ".join(sorted(filter(is_model, capacity))) or "none"
        return [
            *(
                f"queue {users[key]} names the GPU model {key}, which no node has; there are: {models}"
                for key in unknown
            ),
            *(
                f"queues are guaranteed {shown(key, amount)} in all, but the cluster has {shown(key, there)}"
                for key, amount in promised.items()
                if amount > (there := amount_of(key, capacity)) and key not in unknown
            ),
        ]
