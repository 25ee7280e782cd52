"""Tunes the interpreter and the C heap for a server that runs for months."""

import asyncio
import ctypes
import gc
import resource
import sys
from contextlib import suppress

_BETWEEN_TRIMS = 60.0


def tune_process() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # Every member that waits at bind holds a connection.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A verb then waits this long, at each turn, for a query's thread to give up the GIL.
    sys.setswitchinterval(0.0002)
    gc.freeze()
    gc.set_threshold(5000, 5, 100)  # Short young collections, and full ones seldom.


async def return_free_memory() -> None:
    """glibc keeps the free pages that lie between live blocks, and under churn there are ever more of them."""
    trim = getattr(ctypes.CDLL(None), "malloc_trim", None)
    while trim:
        await asyncio.sleep(_BETWEEN_TRIMS)
        await asyncio.to_thread(trim, ctypes.c_size_t(0))
