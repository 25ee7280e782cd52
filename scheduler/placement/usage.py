"""What each queue uses or has held, summed up its tree. Only the ledger changes it."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from scheduler.model.amounts import NOTHING, Amounts, Cards, amounts_of, plus
from scheduler.model.gpu_models import is_model
from scheduler.model.past_use import Meter
from scheduler.model.queues import QueueTree
from scheduler.model.resources import Resources, device_of

_UNKNOWN = Cards()


class Payer(NamedTuple):
    queue: str
    namespace: str = ""
    """Of pods that run."""
    owner: str = ""
    """Of room that is held."""


class Usage:
    """A value in these maps is replaced and never changed, so its identity shows whether it is current."""

    def __init__(self, tree: QueueTree) -> None:
        self.tree = tree
        self.by_account: dict[str, Amounts] = {}
        self.reserved: dict[str, Amounts] = {}
        """By owner."""
        self.running: dict[Meter, int] = {}
        """Parts of cards."""
        self.changed_meters: set[Meter] = set()
        self._by_queue: dict[str, Amounts] = {}
        self._cards: dict[str, Cards] = {}
        self._on_node: dict[str, Counter[tuple[Payer, Resources]]] = {}
        """All that has accelerators, since a node's model can become known, or change, while it is in use."""

    def replant(self, tree: QueueTree) -> None:
        by_queue, self.tree, self.by_account, self._by_queue = self._by_queue, tree, {}, {}
        for queue, amounts in by_queue.items():
            self._add(Payer(queue), amounts, 1)

    def amounts(self, loads: Iterable[tuple[str, Resources]]) -> Amounts:
        total = NOTHING
        for kind, count in Counter((requests, self._cards.get(node, _UNKNOWN)) for node, requests in loads).items():
            total = plus(total, amounts_of(*kind), count)
        return total

    def count(self, payer: Payer, loads: Mapping[tuple[str, Resources], int], sign: int) -> None:
        kinds: dict[tuple[Resources, Cards], int] = {}
        for (node, requests), times in loads.items():
            kind = requests, self._cards.get(node, _UNKNOWN)
            kinds[kind] = kinds.get(kind, 0) + times
            if device_of(requests):
                there = self._on_node.get(node) or self._on_node.setdefault(node, Counter())
                there[payer, requests] += sign * times
                if not there[payer, requests]:
                    del there[payer, requests]
                    if not there:
                        del self._on_node[node]
        for kind, times in kinds.items():
            self._add(payer, amounts_of(*kind), sign * times)

    def set_cards(self, node: str, cards: Cards | None) -> None:
        before = self._cards.pop(node, _UNKNOWN)
        if cards:
            self._cards[node] = cards
        for (payer, requests), times in self._on_node.get(node, {}).items() if before != (cards or _UNKNOWN) else ():
            self._add(payer, plus(amounts_of(requests, cards or _UNKNOWN), amounts_of(requests, before), -1), times)

    def _add(self, payer: Payer, amounts: Amounts, times: int) -> None:
        _change(self._by_queue, payer.queue, amounts, times)
        for account in self.tree.path(payer.queue):
            _change(self.by_account, account.name, amounts, times)
        if payer.owner:
            _change(self.reserved, payer.owner, amounts, times)
        for model in filter(is_model, amounts) if payer.namespace and payer.queue else ():
            self.changed_meters.add(meter := Meter(payer.queue, payer.namespace, model))
            if parts := self.running.pop(meter, 0) + times * amounts[model]:
                self.running[meter] = parts

    def copy(self) -> "Usage":
        """For reading only."""
        copied = copy.copy(self)
        copied.by_account, copied.reserved = dict(self.by_account), dict(self.reserved)
        copied.running, copied._cards = dict(self.running), dict(self._cards)
        return copied


def _change(totals: dict[str, Amounts], name: str, amounts: Amounts, times: int) -> None:
    if total := plus(totals.pop(name, NOTHING), amounts, times):
        totals[name] = total
