"""What goes wrong outside a pass is logged, and stops nothing else."""

import asyncio

import pytest

from scheduler.cli.doctor import resumption_bug
from scheduler.kube.latest import Latest


def test_a_fault_in_one_write_is_logged_and_the_next_is_sent(caplog):
    async def run():
        sent = asyncio.Queue()

        async def send(number):
            sent.put_nowait(1 / number)

        writes = Latest(send)
        writes.put("", "bad", 0)
        writes.put("", "good", 1)
        working = asyncio.create_task(writes.work())
        await asyncio.wait([working, asyncio.create_task(sent.get())], return_when=asyncio.FIRST_COMPLETED)
        return working.cancel()

    assert asyncio.run(run())
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize(
    ("version", "least"),
    [("v1.31.0", ""), ("v1.32.9-gke.1", "1.32.10"), ("v1.32.10", ""), ("v1.33.5", "1.33.6"), ("v1.34.1", "1.34.2")],
)
def test_doctor_names_the_patch_release_that_resumes_jobs(version, least):
    assert [least in finding.remedy for finding in resumption_bug(version)] == [True] * bool(least)
