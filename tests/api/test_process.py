import asyncio
import platform
from contextlib import suppress

import psutil
import pytest

from scheduler.api.process import return_free_memory


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="other allocators have no such call")
def test_free_pages_between_live_blocks_go_back_to_the_system(monkeypatch):
    blocks = [b"x" * (50_000 + number % 2) for number in range(2000)]
    del blocks[::2]
    before, sleeps = psutil.Process().memory_info().rss, iter([None])

    async def once(_):
        if next(sleeps, "again"):
            raise asyncio.CancelledError

    monkeypatch.setattr(asyncio, "sleep", once)
    with suppress(asyncio.CancelledError):
        asyncio.run(return_free_memory())
    assert before - psutil.Process().memory_info().rss > 30e6
