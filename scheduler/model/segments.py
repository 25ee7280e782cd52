"""Parts of a gang that must each stay within one domain."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class SegmentRun(NamedTuple):
    """The ranks from `first` up to `end`, cut into segments of `size`. The last may be short."""

    first: int
    end: int
    size: int

    @classmethod
    def over(cls, ranks: range, size: int) -> "SegmentRun":
        return cls(ranks.start, ranks.stop, size)

    def segments(self) -> Iterator[range]:
        return (range(first, min(first + self.size, self.end)) for first in range(self.first, self.end, self.size))


def segment_with(rank: int, runs: Sequence[SegmentRun]) -> range | None:
    """The ranks of the segment that has this one. The runs are in order."""
    at = bisect_right(runs, rank, key=lambda run: run.first)
    if not at or rank >= (run := runs[at - 1]).end:
        return None
    first = rank - (rank - run.first) % run.size
    return range(first, min(first + run.size, run.end))


class Together(NamedTuple):
    """The members that have the same value share one domain of the level."""

    level: str
    name: str
