"""Rests the garbage collector while a command imports and loads."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def keeping_all() -> Iterator[None]:
    """The collector would only scan, again and again, what is all being kept."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
