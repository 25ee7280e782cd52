import asyncio
import gc
import platform
import weakref
from contextlib import suppress

import psutil
import pytest

from scheduler.api.process import return_free_memory


def one_turn(monkeypatch):
    sleeps = iter([None])

    async def once(_):
        if next(sleeps, "again"):
            raise asyncio.CancelledError

    monkeypatch.setattr(asyncio, "sleep", once)
    with suppress(asyncio.CancelledError):
        asyncio.run(return_free_memory())


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such call")
def test_free_pages_between_live_blocks_go_back_to_the_system(monkeypatch):
    blocks = [b"x" * (50_000 + number % 2) for number in range(2000)]
    del blocks[::2]
    before = psutil.Process().memory_info().rss
    one_turn(monkeypatch)
    assert before - psutil.Process().memory_info().rss > 30e6


def test_a_cycle_that_has_outlived_the_young_collections_is_freed(monkeypatch):
    class Connection:
        pass

    connection = Connection()
    connection.error, left = connection, weakref.ref(connection)
    gc.collect()
    del connection
    assert left() is not None
    one_turn(monkeypatch)
    assert left() is None
