"""Passes and replies are put off to save work, and never for good."""

import asyncio
from itertools import count

import pytest

from scheduler.model.actions import Bind, Removal, Remove
from scheduler.model.settings import Settings
from scheduler.runtime.offline import Offline
from scheduler.runtime.service import Service
from scheduler.runtime.writes import Writes
from tests.builders import decode, flatten, gang, nodes, pod

HANG = 60
"""Only bounds a hang."""


class SilentWatch(Offline):
    """It accepts every bind, and never shows the bound pod."""

    offline = False


def starting_a_gang():
    service = Service(Settings())
    service.backend = SilentWatch(service, None)
    for document in flatten([nodes("a1 a2"), gang("g", 2, schedulerName="berth-direct")]):
        service.apply(decode(document))
    service.status("kernels", "")
    return service


def bound(service):
    return sorted(one.node for one in service.engine.snapshot().pods.values() if one.node)


def test_a_gang_starts_while_events_never_pause_and_the_watch_never_shows_its_binds():
    async def run():
        service = starting_a_gang()
        async with asyncio.timeout(HANG):
            for number in count():
                service.remove(("Pod", f"gone-{number % 10}"))
                await asyncio.sleep(0)
                if not service.engine.planned_with(next(iter(service.keys("Pod")))[1]) and bound(service):
                    return bound(service)

    assert asyncio.run(run()) == ["a1", "a2"]


@pytest.mark.parametrize(
    ("write", "at_once"),
    [(lambda one: Bind(one, "a1", None), 64), (lambda one: Remove(one, Removal.EVICTION), 16)],
    ids=["binds", "evictions"],
)
def test_so_many_writes_are_sent_at_once_and_all_in_the_end(write, at_once):
    async def run():
        sent, answered = [], asyncio.Event()

        async def send(action):
            sent.append(action)
            await answered.wait()

        writes = Writes(send)
        for number in range(100):
            writes.put(write(decode(pod(f"p{number}"))))
        await asyncio.sleep(0)
        unanswered = len(sent)
        answered.set()
        await writes.finish(HANG)
        return unanswered, len(sent)

    assert asyncio.run(run()) == (at_once, 100)
