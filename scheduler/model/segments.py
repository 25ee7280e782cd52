"""Parts of a gang that must each stay within one domain."""

from typing import NamedTuple


class SegmentRun(NamedTuple):
    """The ranks from `first` up to `end`, cut into segments of `size`. The last may be short."""

    first: int
    end: int
    size: int

    @classmethod
    def over(cls, ranks: range, size: int) -> "SegmentRun":
        return cls(ranks.start, ranks.stop, size)


class Together(NamedTuple):
    """The members that have the same value share one domain of the level."""

    level: str
    name: str
