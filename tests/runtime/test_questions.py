"""Queries stop at their deadline and when their caller goes, and keep nothing else waiting."""

import asyncio
import threading
from contextlib import asynccontextmanager

import grpc
import httpx
import pytest
import uvicorn

from scheduler.api.grpc_service import grpc_server
from scheduler.api.guard import Guard
from scheduler.api.handlers import Extender
from scheduler.api.queries import _ANSWERS
from scheduler.api.routes import query_app
from scheduler.model.cancellation import checkpoint
from tests.runtime.demo import demo_service
from tests.tools import free_port

HANG = 60
"""Only bounds a hang."""


class Endless:
    """An answer that is never found."""

    def __init__(self):
        self.began, self.ended = threading.Event(), threading.Event()

    def __call__(self, *_):
        self.began.set()
        try:
            while not self.ended.wait(0.01):
                checkpoint()
        finally:
            self.ended.set()


@pytest.fixture
def endless(monkeypatch):
    answer = Endless()
    monkeypatch.setitem(_ANSWERS, "Gangs", answer)
    yield answer
    answer.ended.set()


async def happens(event):
    return await asyncio.to_thread(event.wait, HANG)


@asynccontextmanager
async def serving(search):
    service = demo_service(timing={"search": search})
    service.status("kernels", "")
    config = uvicorn.Config(query_app(service, Guard(None)), "127.0.0.1", free_port(), ws="none", log_config=None)
    server, rpc = uvicorn.Server(config), grpc_server(service, Extender(service), Guard(None))
    rpc_port = rpc.add_insecure_port("127.0.0.1:0")
    running = asyncio.create_task(server.serve())
    await rpc.start()
    while not server.started:
        await asyncio.sleep(0.01)
    async with (
        httpx.AsyncClient(base_url=f"http://127.0.0.1:{config.port}", timeout=HANG) as http,
        grpc.aio.insecure_channel(f"127.0.0.1:{rpc_port}") as channel,
    ):
        yield http, channel.unary_unary("/berth.v1.Placement/Gangs")
    server.should_exit = True
    await asyncio.gather(running, rpc.stop(0), service.stop())


@pytest.mark.parametrize("over", ["http", "grpc"])
def test_a_slow_query_keeps_nothing_waiting_and_stops_when_its_caller_goes(endless, over):
    async def ask_and_hang_up():
        async with serving(search=3600) as (http, rpc):
            asking = asyncio.ensure_future(http.get("/v1/gangs") if over == "http" else rpc(b""))
            assert await happens(endless.began)
            for path in ("/healthz", "/metrics", "/v1/capacity"):
                assert (await http.get(path)).is_success
            assert not endless.ended.is_set()
            asking.cancel()
            assert await happens(endless.ended)

    asyncio.run(ask_and_hang_up())


def test_a_query_past_its_deadline_is_refused_with_the_cause(endless):
    async def ask():
        async with serving(search=0.05) as (http, _):
            return await http.get("/v1/gangs")

    reply = asyncio.run(ask())
    assert (reply.status_code, reply.json()["detail"][:49]) == (
        422,
        "no answer was found in 0.05 s (the setting timing",
    )
