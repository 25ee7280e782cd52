"""Stands between one replica and the API server, and mistreats their traffic when it is told to."""

import asyncio
import ssl
import threading
import time
from contextlib import suppress

import aiohttp
from aiohttp import web
from yarl import URL

from tests.tools import free_port

_OF_ONE_HOP = {"host", "connection", "content-length", "transfer-encoding"}


def _passed_on(headers):
    return [(name, value) for name, value in headers.items() if name.lower() not in _OF_ONE_HOP]


def _drop(request):
    if request.transport:
        request.transport.abort()
    return web.Response()


class Proxy:
    """A request goes on at once or never. One that was held past a Lease could be fenced off by no client."""

    def __init__(self, plane, chance, timeline, name):
        self._plane, self._chance, self._timeline, self._name = plane, chance, timeline, name
        self._port, self._watches = free_port(), {}
        self.url = f"https://127.0.0.1:{self._port}"
        self.heal()

    def heal(self):
        self.throttled = self.slow = self.lost = 0
        """The share of calls that meet each."""
        self.lag, self.lagging = 0, ""
        """Seconds by which watches are behind, and how the paths of those end."""
        self.refuses_watches = False
        self.before_write = None
        """Called with the path and body of each write."""

    def __enter__(self):
        self._loop = asyncio.new_event_loop()
        self._loop.run_until_complete(self._listen())
        self._thread = threading.Thread(target=self._loop.run_forever, daemon=True)
        self._thread.start()
        return self

    def __exit__(self, *_):
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    async def _listen(self):
        certificate = self._plane.folder / "certs/apiserver.crt"
        serving = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        serving.load_cert_chain(certificate, certificate.with_suffix(".key"))
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=ssl.create_default_context(cafile=certificate), limit=0),
            timeout=aiohttp.ClientTimeout(),
            auto_decompress=False,
            skip_auto_headers=["Accept-Encoding", "Content-Type"],
        )
        self._runner = web.ServerRunner(web.Server(self._handle, handler_cancellation=True), shutdown_timeout=1)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port, ssl_context=serving).start()

    async def _close(self):
        await self._runner.cleanup()
        await self._session.close()

    def cut_watches(self):
        def cut():
            for request in list(self._watches.values()):
                self._timeline.count("watches cut")
                _drop(request)

        self._loop.call_soon_threadsafe(cut)

    async def _handle(self, request):
        watching = request.query.get("watch") == "true"
        if watching and self.refuses_watches:
            return _drop(request)
        try:
            body = await request.read()
            if self._chance.random() < self.throttled:
                return self._throttle(request)
            if request.method != "GET" and (trigger := self.before_write):
                trigger(request.path, body)
            url = URL(self._plane.url + request.raw_path, encoded=True)
            headers = _passed_on(request.headers)
            async with self._session.request(request.method, url, headers=headers, data=body or None) as reply:
                return await (self._stream if watching and reply.ok else self._answer)(request, reply)
        except (aiohttp.ClientError, ConnectionError):
            return _drop(request)

    def _throttle(self, request):
        code, reason = self._chance.choice(((429, "TooManyRequests"), (503, "ServiceUnavailable")))
        seconds = self._chance.choice((1, 2))
        self._record(request, f"{code} from the proxy", "calls throttled")
        status = {"kind": "Status", "apiVersion": "v1", "status": "Failure", "code": code, "reason": reason}
        status |= {"message": "please try again later", "details": {"retryAfterSeconds": seconds}}
        return web.json_response(status, status=code, headers={"Retry-After": str(seconds)})

    async def _answer(self, request, reply):
        body = await reply.read()
        if self._chance.random() < self.lost:
            self._record(request, f"{reply.status}, lost", "replies lost")
            return _drop(request)
        if self._chance.random() < self.slow:
            self._record(request, f"{reply.status}, slow", "replies slowed")
            await asyncio.sleep(self._chance.uniform(0.5, 4))
        else:
            self._record(request, reply.status)
        return web.Response(status=reply.status, headers=_passed_on(reply.headers), body=body)

    def _record(self, request, outcome, fault=None):
        if fault:
            self._timeline.count(fault)
        if request.method != "GET" and not request.path.endswith("/events"):
            self._timeline.trace(f"{self._name} {request.method} {request.path_qs}: {outcome}")

    async def _stream(self, request, reply):
        chunks = asyncio.Queue()

        async def read():
            with suppress(aiohttp.ClientError):
                async for chunk in reply.content.iter_any():
                    chunks.put_nowait((time.monotonic(), chunk))
            chunks.put_nowait(None)

        response = web.StreamResponse(headers=_passed_on(reply.headers))
        await response.prepare(request)
        reading = asyncio.create_task(read())
        self._watches[reply] = request
        try:
            while entry := await chunks.get():
                came, chunk = entry
                if self._is_early(request, came):
                    self._timeline.count("watch events delayed")
                while self._is_early(request, came):
                    await asyncio.sleep(0.1)
                if b'"reason":"Expired"' in chunk:
                    self._timeline.count("watches expired")
                await response.write(chunk)
        finally:
            del self._watches[reply]
            reading.cancel()
        return response

    def _is_early(self, request, came):
        return request.path.endswith(self.lagging) and time.monotonic() < came + self.lag
