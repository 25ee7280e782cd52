"""The cards of a fleet as arrays, and the room on them in any matrix of free resources."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from scheduler.model.cards import ALL, MEASURES, UNKNOWN_CARDS, WHOLE, Card, Share, column, share_named, shares_in
from scheduler.model.node import Node
from scheduler.model.resources import Resources
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.cards import CardArrays, cards_with_room, limit_slots, read_node, settle
from scheduler.placement.memo import Memo

_LARGEST = 1 << 40


def as_asks(shares: Iterable[Share]) -> Ints:
    rows = [
        [min(n, _LARGEST) for n in (one.cards, one.memory, one.percent, one.cores, one.same_numa)] for one in shares
    ]
    return np.array(rows, np.int64).reshape(-1, 5)


class CardTable:
    def __init__(self, nodes: Sequence[Node | None]) -> None:
        self._nodes, codes = nodes, dict[tuple[Card, ...], int]()
        self.kind = np.array([codes.setdefault(node.cards if node else (), len(codes)) for node in nodes], np.int64)
        self._kinds, width = list(codes), max(map(len, codes))
        traits = np.zeros((len(codes), width, 4), np.int64)
        for code, cards in enumerate(codes):
            for at, card in enumerate(cards):
                traits[code, at] = card.memory, card.cores, card.users, card.numa
        self.size, self.numa = (np.ascontiguousarray(traits[self.kind][..., part]) for part in (slice(3), 3))
        self.has: Flags = self.size[:, 0, 0] > 0
        self.columns = [column(at, measure) for at in range(width) for measure in MEASURES]
        self.offered = np.array([sum(card.usable for card in cards) for cards in codes], np.int64)[self.kind]
        whole = np.array([node.whole_devices[0] if node and node.cards else "" for node in nodes])
        self.whole: dict[str, Flags] = {str(name): whole == name for name in np.unique(whole) if name}
        """By the resource that counts their whole cards, the nodes."""
        self._allowed, self._rooms = Memo[Ints](256), Memo["CardRoom"](256)

    def allowed(self, share: Share) -> Ints:
        """Per node, the cards that it may have, as bits. A plain whole card may be any driver's."""

        def bits(cards: Sequence[Card], uuids: Sequence[str]) -> int:
            return sum(
                (card.usable and (share == WHOLE or share.admits(card, uuid))) << at
                for at, (card, uuid) in enumerate(zip(cards, uuids, strict=True))
            )

        def work_out() -> Ints:
            if any(key.endswith("uuid") for key, _ in share.wishes):
                return np.array([bits(node.cards, node.card_ids) if node else 0 for node in self._nodes], np.int64)
            return np.array([bits(cards, [""] * len(cards)) for cards in self._kinds], np.int64)[self.kind]

        return self._allowed.get((share == WHOLE, share.wishes), work_out)

    def with_room(self, left: Ints, share: Share) -> Ints:
        """[2, nodes]: the cards that have room for it, as bits, and their number."""
        return cards_with_room(left, self.size, self.allowed(share), as_asks([share]))

    def concerns(self, requests: Resources) -> bool:
        return any(name in self.whole or share_named(name) for name, _ in requests)

    def names_among(self, resources: Iterable[str]) -> list[str]:
        """The rows that a matrix needs for the room on cards to be worked out."""
        return [*self.columns, *self.whole, *(name for name in resources if share_named(name) or name == UNKNOWN_CARDS)]

    def room(self, rows: Mapping[str, int], requests: Resources = ()) -> "CardRoom":
        """For a matrix whose resources are in these rows. `requests` may have shares that it lacks."""
        others = tuple(name for name, _ in requests if share_named(name) and name not in rows)
        return self._rooms.get((*rows.items(), others), lambda: CardRoom(self, rows, others))


class CardRoom:
    def __init__(self, table: CardTable, rows: Mapping[str, int], others: Sequence[str]) -> None:
        self._table, usual = table, int(table.size[..., 0].max())

        def turn(share: Share) -> tuple[object, ...]:
            """The hardest to place first."""
            part = max(share.memory_of(usual) / usual, share.cores / ALL)
            return not share.wishes, -part, -share.cards, share

        self.shares = sorted({WHOLE, *filter(None, map(share_named, (*rows, *others)))}, key=turn)
        whole_row = np.select(list(table.whole.values()), [rows.get(name, -1) for name in table.whole], -1)
        self.arrays = CardArrays(
            table.size,
            table.numa,
            as_asks(self.shares),
            np.stack([table.allowed(share) for share in self.shares], axis=1),
            np.array([rows[name] for name in table.columns], np.int64).reshape(-1, len(MEASURES)),
            np.array([rows.get(share.name, -1) for share in self.shares], np.int64),
            np.column_stack([whole_row, table.offered]),
            self.shares.index(WHOLE),
            rows.get(UNKNOWN_CARDS, -1),
        )

    def wanted(self, requests: Resources) -> Ints:
        """[asks]"""
        counts = np.zeros(len(self.shares), np.int64)
        for name, count in requests:
            if share := WHOLE if name in self._table.whole else share_named(name):
                counts[self.shares.index(share)] += count
        return counts

    def arguments(self, requests: Resources) -> tuple[CardArrays, Ints, Ints, Ints]:
        """The last four of `slots_on_cards`."""
        wanted = self.wanted(requests)
        return self.arrays, wanted, np.zeros_like(self._table.size[0]), np.zeros_like(wanted)

    def limit(self, slots: Ints, free: Ints, requests: Resources) -> Ints:
        """Lowers the slots to what the cards hold, and returns them."""
        if any(count for _, count in shares_in(requests)):
            slots *= self._table.has
        limit_slots(slots, free, *self.arguments(requests))
        return slots

    def holds_one(self, free: Ints, row: int, requests: Resources) -> bool:
        slots = np.zeros(free.shape[1], np.int64)
        slots[row] = 1
        return bool(self.limit(slots, free, requests)[row])

    def left(self, free: Ints) -> Ints:
        """[nodes, cards, 3], with what is held packed in, and nothing on a card that may not be used."""
        left = np.zeros_like(self._table.size)
        settle(left, np.zeros(len(self.shares), np.int64), free, self.arrays)
        return left

    def of_node(self, free: Ints, row: int) -> tuple[Ints, Ints]:
        """What is left [cards, 3] before the held asks are packed, and those [asks]."""
        left, held = np.zeros_like(self._table.size[row]), np.zeros(len(self.shares), np.int64)
        read_node(left, held, free, row, self.arrays)
        return left, held
