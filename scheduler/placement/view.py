"""Free capacity as one claimant sees it. What-if questions edit a copy."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from scheduler.model.node import Node
from scheduler.model.pod import Pod, Shape
from scheduler.model.resources import CPU, MEMORY, PODS, PORT_PREFIX, Resources
from scheduler.placement.fleet import Fleet
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.kernels.slots import count_slots

NOWHERE = ""
FIRST_COLUMNS = {NOWHERE: 0, CPU: 1, MEMORY: 2, PODS: 3}
"""Column 0 stays empty, and stands for any resource that no node has."""

Load = tuple[str, Resources]
"""A node's name, and resources on it."""


@dataclass(frozen=True)
class View:
    fleet: Fleet
    columns: Mapping[str, int]
    allocatable: Ints
    free: Ints
    """[resources, nodes]. Negative where allocatable fell below usage, or room is held before it is vacated."""
    free_masks: Ints
    """Per node, the GPUs that the agent reports free, as bits; -1 without a report."""

    def tracked(self, requests: Resources) -> Resources:
        """Drops host ports that the ledger has no column for: as far as it knows, they are free."""
        return tuple(entry for entry in requests if entry[0] in self.columns or not entry[0].startswith(PORT_PREFIX))

    def free_of(self, resource: str) -> Ints:
        column: Ints = self.free[self.columns.get(resource, 0)]
        return column

    def room_for(self, shape: Shape) -> Ints:
        """Slots by resources alone."""
        return self._slots(shape, self.fleet.present)

    def slots(self, shape: Shape) -> Ints:
        return self._slots(shape, self.fleet.eligible(shape))

    def _slots(self, shape: Shape, eligible: Flags) -> Ints:
        asked = self.tracked(shape.requests)
        columns = np.array([self.columns.get(name, 0) for name, _ in asked], np.int64)
        return count_slots(self.free, columns, np.array([amount for _, amount in asked], np.int64), eligible)

    def has_room(self, node: str, requests: Resources) -> bool:
        row = self.fleet.rows.get(node)
        return row is not None and all(
            self.free[self.columns.get(name, 0), row] >= amount for name, amount in self.tracked(requests)
        )

    def admits(self, node: str, shape: Shape) -> bool:
        return self.has_room(node, shape.requests) and bool(self.fleet.eligible(shape)[self.fleet.rows[node]])

    def unseated(self, seats: Sequence[tuple[str, Shape]]) -> str | None:
        """The first node that cannot take all that is meant for it."""
        after = self.plus(((node, shape.requests) for node, shape in seats), -1)
        for node, shape in dict.fromkeys(seats):
            if not self.admits(node, shape) or not after.has_room(node, tuple((name, 0) for name, _ in shape.requests)):
                return node
        return None

    def whole_gpus(self, amounts: Ints) -> Ints:
        """Per node, the whole accelerators in a [resources, nodes] array."""
        names, codes = self.fleet.devices
        columns = np.array([self.columns.get(name or NOWHERE, 0) for name in names], np.int64)
        return np.maximum(amounts[columns[codes], np.arange(len(codes))], 0)

    def copy(self) -> "View":
        return View(self.fleet, dict(self.columns), self.allocatable.copy(), self.free.copy(), self.free_masks.copy())

    def emptied(self) -> "View":
        return replace(self, free=self.allocatable)

    def plus(self, loads: Iterable[Load], sign: int = 1) -> "View":
        """With these loads given back (or, with sign -1, taken)."""
        rows_by_load: dict[Resources, list[int]] = {}
        for node, requests in loads:
            if node in self.fleet.rows:
                rows_by_load.setdefault(requests, []).append(self.fleet.rows[node])
        if not rows_by_load:
            return self
        free = self.free.copy()
        for requests, rows in rows_by_load.items():
            for name, amount in requests:
                if name in self.columns:
                    np.add.at(free[self.columns[name]], rows, sign * amount)
        return replace(self, free=free)

    def without(self, pods: Iterable[Pod]) -> "View":
        return self.plus((pod.node, pod.footprint) for pod in pods)

    def taking(self, nodes: Mapping[int, str], shapes: Mapping[int, Shape]) -> "View":
        return self.plus(((node, shapes[rank].requests) for rank, node in nodes.items()), -1)

    def with_changed(self, changed: Iterable[Node]) -> "View":
        """With nodes replaced by others of the same name, site and size."""
        nodes = list(self.fleet.nodes)
        for node in changed:
            nodes[self.fleet.rows[node.name]] = node
        return replace(self, fleet=Fleet(nodes, self.fleet.fabric))

    def with_added(self, added: Sequence[Node], rows: Sequence[int], racks: Sequence[int]) -> "View":
        """With more nodes, each empty and as large as the one in its row. `racks` is as in `Fabric.with_copies`."""
        sizes = self.allocatable[:, rows]
        return View(
            Fleet([*self.fleet.nodes, *added], self.fleet.fabric.with_copies(rows, racks)),
            self.columns,
            np.ascontiguousarray(np.hstack([self.allocatable, sizes])),
            np.ascontiguousarray(np.hstack([self.free, sizes])),
            np.append(self.free_masks, np.full(len(added), -1)),
        )
