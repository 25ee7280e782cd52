"""Container images, under one name however a pod or a kubelet spells it."""

import sys
from functools import lru_cache

Images = tuple[tuple[str, int], ...]
"""Each with its size in bytes."""


@lru_cache(maxsize=16384)
def image_name(written: str) -> str:
    if "@" in written:
        return sys.intern(written.rpartition("@")[2])
    name = written.removeprefix("docker.io/").removeprefix("library/")
    return sys.intern(name if ":" in name.rpartition("/")[2] else f"{name}:latest")


@lru_cache(maxsize=16384)
def sized(written: str, size: int) -> tuple[str, int]:
    """One copy of each, since most nodes have the same."""
    return image_name(written), max(size, 1)
