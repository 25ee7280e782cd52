"""Tunes the interpreter and the C heap for a server that runs for months."""

import asyncio
import ctypes
import gc
import resource
import sys
import time
from contextlib import suppress

_BETWEEN_TRIMS = 60.0
_LONGEST_COLLECTION = 0.1
"""It stops the loop. On a cluster so large that it takes longer, the interpreter is left to choose the time."""


def tune_process() -> None:
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    with suppress(ValueError, OSError):  # Every member that waits at bind holds a connection.
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    # A verb then waits this long, at each turn, for a query's thread to give up the GIL.
    sys.setswitchinterval(0.0002)
    gc.freeze()
    gc.set_threshold(5000, 5, 100)  # Short young collections, and full ones seldom.


async def return_free_memory() -> None:
    """Two things would otherwise pile up for hours.

    A failed call leaves a cycle that holds its connection's buffers until a full collection, and those are seldom. And
    glibc keeps the free pages that lie between live blocks.
    """
    trim, collection_took = getattr(ctypes.CDLL(None), "malloc_trim", None), 0.0
    while True:
        await asyncio.sleep(_BETWEEN_TRIMS)
        if collection_took < _LONGEST_COLLECTION:
            began = time.thread_time()
            gc.collect()
            collection_took = time.thread_time() - began
        if trim:
            await asyncio.to_thread(trim, ctypes.c_size_t(0))
