"""What a pod looks up to learn which of its node's cards it is on."""

from collections import Counter
from collections.abc import Iterable
from functools import lru_cache

from scheduler.model.cards import MEASURES, Card, Slice, column
from scheduler.model.indexes import Index
from scheduler.model.objects import Named
from scheduler.model.resources import Resources, resources

CARDS_KIND = "Cards"
REGISTERED = Index[bool]("HAMi has registered cards")


class NodeCards(Named, frozen=True):
    """Named after the node."""

    cards: tuple[Card, ...]
    ids: tuple[str, ...]

    def load(self, running: Iterable[Slice], first: Iterable[Slice] = ()) -> Resources | None:
        """On each card, the most that is in use at once. None if the node has no such card."""
        load, before = Counter[str](), Counter[str]()
        for one, is_first in (*((one, False) for one in running), *((one, True) for one in first)):
            if one.uuid not in self.ids:
                return None
            at = self.ids.index(one.uuid)
            amounts = Counter(dict(zip((column(at, name) for name in MEASURES), (*one[1:], 1), strict=True)))
            load, before = (load, before | amounts) if is_first else (load + amounts, before)
        return _one_copy(resources(load | before))


@lru_cache(maxsize=8192)
def _one_copy(load: Resources) -> Resources:
    return load
