"""Names the cards of the pods that are about to be bound, where the node's device plugin must be told them."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from scheduler.model.cards import Slices
from scheduler.model.pod import Pod
from scheduler.placement.card_choice import choose_cards
from scheduler.placement.ledger import Ledger
from scheduler.placement.reservations import ReservationKind
from scheduler.placement.scoring import ShapeMix
from scheduler.placement.view import View


@dataclass(eq=False)
class CardChooser:
    _ledger: Ledger
    _mix: ShapeMix

    def choose(self, seated: Mapping[str, list[Pod]], networked: bool) -> dict[str, Slices | None]:
        """By UID, for those that need cards; None where there are none. The ledger must not count the pods yet."""
        chosen: dict[str, Slices | None] = {}
        for name, pods in seated.items():
            node = self._ledger.nodes.get(name)
            if node and node.chooses_cards and (asking := [pod for pod in pods if pod.containers]):
                choices = (choose_cards(view, name, asking, self._mix, networked) for view in self._views())
                found = next(filter(None, choices), None)
                chosen |= {pod.uid: found[at] if found else None for at, pod in enumerate(asking)}
        return chosen

    def _views(self) -> Iterator[View]:
        """Room is left for all that is reserved if it can be. But the pods may have been let past some of that."""
        ledger = self._ledger
        yield ledger.view()
        yield ledger.view().releasing(
            reservation
            for reservation in ledger.reservations
            if reservation.holder or reservation.kind is ReservationKind.CLEARING
        )
        yield ledger.unused()
