"""What each queue may use: limits and guarantees at every level of the tree."""

from collections import ChainMap
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from scheduler.model.amounts import NOTHING, Amounts, amount_of, is_about_gpus, is_model, plus, shown
from scheduler.model.queues import Account, QueueTree
from scheduler.placement.holds import Guarantee, Hold


class Excess(NamedTuple):
    """The first limit that is in the way."""

    account: str
    key: str
    text: str


class Quotas:
    def __init__(self, tree: QueueTree, usage: Mapping[str, Amounts]) -> None:
        self.tree, self._usage = tree, usage

    def used(self, account: str) -> Amounts:
        return self._usage.get(account, NOTHING)

    def without(self, changes: Iterable[tuple[str, Amounts]]) -> "Quotas":
        """With so much less in each of these queues."""
        changed: dict[str, Amounts] = {}
        for queue, amounts in changes:
            for name, *_ in self.tree.path(queue) if amounts else ():
                changed[name] = plus(changed[name] if name in changed else self.used(name), amounts, -1)
        return Quotas(self.tree, ChainMap(changed, self._usage)) if changed else self  # type: ignore[arg-type]

    def over_limit(self, queue: str, asked: Amounts, earmarks: Sequence[Hold] = ()) -> Excess | None:
        """`earmarks` are those of others whose quota is kept from it."""
        for name, _, limits, _ in self.tree.path(queue):
            for key, limit in limits.items():
                if not (wants := amount_of(key, asked)):
                    continue
                has = amount_of(key, self.used(name))
                ahead = [
                    hold for hold in earmarks if amount_of(key, hold.claim) and self.tree.is_below(hold.queue, name)
                ]
                kept = sum(amount_of(key, hold.claim) for hold in ahead)
                if has + wants + kept > limit:
                    standing = f"queue {name} uses {shown(key, has)} of its limit of {shown(key, limit)}"
                    text = f"needs {shown(key, wants)}; {standing}"
                    if wants > limit:
                        text += ", which this exceeds by itself"
                    elif has + wants <= limit:
                        text += f", and {shown(key, kept)} are earmarked for {ahead[0].owner.partition('#')[0]}"
                    return Excess(name, key, text)
        return None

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
        own, *above = self.tree.path(queue)
        if self.claim(own, asked):
            return Guarantee.OWN
        return Guarantee.INHERITED if any(self.claim(account, asked) for account in above) else Guarantee.NONE

    def surplus(self, account: Account, key: str) -> float:
        """How far it is above its guarantee, for its weight."""
        return (amount_of(key, self.used(account.name)) - account.guaranteed.get(key, 0)) / account.weight

    def can_spare(self, account: Account, taken: Amounts, claimed: Sequence[str], gone: Amounts = NOTHING) -> bool:
        """Whether it stays at its guarantee of what is being reclaimed, and of its GPUs in any case."""
        used, guaranteed = plus(self.used(account.name), gone, -1), account.guaranteed
        keys = [key for key in guaranteed if amount_of(key, taken)]
        if is_about_gpus(claimed[0]) and any(map(is_model, taken)):
            keys = [key for key in keys if is_about_gpus(key)]
        elif guaranteed and not keys:  # A pod that is only in the way is safe while its queue borrows nothing.
            return any(amount_of(key, used) > amount for key, amount in guaranteed.items())
        return all(amount_of(key, used) - amount_of(key, taken) >= guaranteed[key] for key in keys)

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
