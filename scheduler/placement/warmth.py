"""Where a pod would start soonest: on the nodes that have its images, and those on which its workload last ran."""

import numpy as np

from scheduler.model.images import Images
from scheduler.model.serving import Hints
from scheduler.placement.jit import Flags, Ints

_WORKLOADS_KEPT = 4096


class Warmth:
    """Only the loop changes it. Threads read it meanwhile, so each set of rows is one integer, a bit for each."""

    def __init__(self) -> None:
        self._images: dict[str, tuple[int, int]] = {}
        """The size of each, and the rows that have it."""
        self._on_row: dict[int, Images] = {}
        self._ran: dict[str, int] = {}
        """The least recent first."""

    def set_images(self, row: int, images: Images) -> None:
        if (before := self._on_row.get(row, ())) == images:
            return
        self._on_row[row] = images
        for name in dict(before).keys() - dict(images).keys():
            size, rows = self._images[name]
            self._images[name] = size, rows & ~(1 << row)
            if rows == 1 << row:
                del self._images[name]
        for name, size in images:
            self._images[name] = size, self._images.get(name, (0, 0))[1] | 1 << row

    def note_run(self, workload: str, row: int) -> None:
        """One of its pods has stopped there."""
        self._ran[workload] = self._ran.pop(workload, 0) | 1 << row
        if len(self._ran) > _WORKLOADS_KEPT:
            del self._ran[next(iter(self._ran))]

    def forget_row(self, row: int) -> None:
        self.set_images(row, ())
        for workload in [workload for workload, rows in self._ran.items() if rows >> row & 1]:
            self._ran[workload] &= ~(1 << row)

    def coldness(self, hints: Hints, nodes: int) -> Ints | None:
        """Per node: 2 if most of the images' bytes are missing, and 1 more if it has not run there. None if unknown."""
        images = [found for name in hints.images if (found := self._images.get(name))]
        ran = [rows for name in hints.workloads if (rows := self._ran.get(name))]
        if not (images or ran):
            return None
        missing = sum((float(size) * ~_flags(rows, nodes) for size, rows in images), np.zeros(nodes))
        elsewhere = ~np.any([_flags(rows, nodes) for rows in ran], axis=0) if ran else False
        coldness: Ints = 2 * (2 * missing > sum(float(size) for size, _ in images)) + elsewhere
        return coldness


def _flags(rows: int, nodes: int) -> Flags:
    packed = np.frombuffer(rows.to_bytes(max(rows.bit_length(), nodes) // 8 + 1, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little")[:nodes].astype(np.bool_)
