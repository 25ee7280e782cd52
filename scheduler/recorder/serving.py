"""The recorder's port: metrics, a probe, and readings for a Berth that cannot open the database itself."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import msgspec
from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from scheduler.api.security import is_shared_token, listening_socket
from scheduler.model.history import READ_PATH, HistoryAway, Past, Reading
from scheduler.model.security import Security
from scheduler.recorder.recorder import Recorder
from topology.errors import InputError

_READINGS_AT_ONCE = 2


def _app(recorder: Recorder, past: Past, security: Security) -> web.Application:
    turns = asyncio.Semaphore(_READINGS_AT_ONCE)

    async def healthz(_: web.Request) -> web.Response:
        """A restart would mend no trouble of the database's, and would lose what waits for it."""
        return web.Response(text="ok")

    async def metrics(_: web.Request) -> web.Response:
        return web.Response(body=generate_latest(recorder.registry), headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def read(request: web.Request) -> web.Response:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if security.token_file and not is_shared_token(security.token_file, token):
            return web.json_response({"detail": "send Berth's shared token"}, status=401)
        try:
            reading = msgspec.json.decode(await request.read(), type=Reading)
            async with turns:
                found = await asyncio.to_thread(past.read, reading)
        except (InputError, msgspec.DecodeError) as error:
            return web.json_response({"detail": str(error)}, status=503 if isinstance(error, HistoryAway) else 422)
        found.trouble = recorder.trouble
        return web.Response(body=msgspec.json.encode(found), content_type="application/json")

    app = web.Application()
    app.add_routes([web.get("/healthz", healthz), web.get("/metrics", metrics), web.post(READ_PATH, read)])
    return app


@asynccontextmanager
async def serving(recorder: Recorder, past: Past, security: Security, host: str, port: int) -> AsyncIterator[None]:
    runner, tls = web.AppRunner(_app(recorder, past, security), access_log=None, shutdown_timeout=2), None
    await runner.setup()
    try:
        try:
            if security.tls_cert_file:
                tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                tls.load_cert_chain(security.tls_cert_file, security.tls_key_file)
            await web.SockSite(runner, listening_socket(host, port), ssl_context=tls).start()
        except OSError as error:
            raise InputError(f"cannot listen on {host}:{port}: {error.strerror}") from error
        yield
    finally:
        await runner.cleanup()
