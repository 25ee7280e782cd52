"""The GPU nodes, and when each took pods. A report replays on them."""

from collections.abc import Callable, Iterable, Mapping

from scheduler.history.writer import Batch
from scheduler.model.history import PastNode
from scheduler.recorder.sightings import NodeSighting
from scheduler.recorder.tracked import Tracked


class FleetLog:
    def __init__(self, saved: Mapping[str, str], new_id: Callable[[], int]) -> None:
        self.stretches = Tracked("stretch", PastNode, saved)
        """By number. One that has ended is kept only until it is written."""
        self._open = {one.name: one for one in self.stretches.values() if one.until is None}
        self._new_id = new_id

    def see(self, node: NodeSighting, now: float) -> None:
        before, model = self._open.get(node.name), node.cards.model
        counts = node.usable and node.gpus > 0
        if counts and before and (before.model, before.gpus, before.domains) == (model, node.gpus, node.domains):
            return
        self.close(node.name, now)
        if counts:
            self._open[node.name] = PastNode(self._new_id(), node.name, model, node.gpus, node.domains, now)
            self.stretches.put(str(self._open[node.name].id), self._open[node.name])

    def close(self, name: str, now: float) -> None:
        if stretch := self._open.pop(name, None):
            stretch.until = max(now, stretch.since)
            self.stretches.touch(str(stretch.id))

    def add_rows(self, batch: Batch) -> None:
        for stretch in self._of(self.stretches.unsaved):
            batch.add_node(stretch)

    def sweep(self) -> None:
        for stretch in self._of(self.stretches.keys() - self.stretches.unsaved):
            if stretch.until is not None:
                self.stretches.drop(str(stretch.id))

    def _of(self, keys: Iterable[str]) -> list[PastNode]:
        return [self.stretches[key] for key in keys if key in self.stretches]
