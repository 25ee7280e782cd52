import asyncio

from scheduler.kube.latest import Latest


def test_namespaces_take_turns_and_a_newer_write_replaces_one_that_waits():
    async def sent_in_order():
        sent = asyncio.Queue()
        writes = Latest(sent.put)
        for number in range(1000):
            writes.put("flood", f"pod-{number}", number)
        writes.put("quiet", "pod", "stale")
        writes.put("quiet", "pod", "fresh")
        working = asyncio.create_task(writes.work())
        first = [await sent.get() for _ in range(3)]
        working.cancel()
        return first

    assert asyncio.run(sent_in_order()) == [0, "fresh", 1]
