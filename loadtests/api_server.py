"""A stand-in API server on loopback, which lists and streams what it is given and accepts every write.

It costs far less than a real one, so that Berth has a core to itself. No kube-scheduler stands behind it.
"""

import asyncio
import json
from collections import Counter
from contextlib import asynccontextmanager, suppress

from aiohttp import web
from aiohttp.test_utils import TestServer

_PAGE = 500


class ApiServer:
    def __init__(self, documents):
        self.items = {"nodes": [], "pods": []}
        for document in documents:
            self.items[f"{document['kind'].lower()}s"].append(json.dumps(document).encode())
        self.watches, self.writes = Counter(), 0
        self._pod_events = asyncio.Queue()

    def send(self, kind, pod):
        self._pod_events.put_nowait(json.dumps({"type": kind, "object": pod}).encode() + b"\n")

    def expire(self):
        """Makes the watch of pods list them again."""
        self.send("ERROR", {"code": 410, "message": "too old resource version"})

    async def _handle(self, request):
        plural = request.path.rpartition("/")[2]
        if request.method != "GET":
            self.writes += 1
            return web.json_response({})
        if not request.path.startswith(("/api/v1/", "/apis/policy/")):
            return web.json_response({"message": "not found"}, status=404)
        if "watch" in request.query:
            return await self._watch(request, plural)
        items, first = self.items.get(plural, []), int(request.query.get("continue", 0))
        meta = {"resourceVersion": "1", "continue": str(first + _PAGE) if first + _PAGE < len(items) else ""}
        page = b",".join(items[first : first + _PAGE])
        return web.Response(body=b'{"metadata":%s,"items":[%s]}' % (json.dumps(meta).encode(), page))

    async def _watch(self, request, plural):
        self.watches[plural] += 1
        response, events = web.StreamResponse(), self._pod_events if plural == "pods" else asyncio.Queue()
        await response.prepare(request)
        with suppress(TimeoutError, ConnectionError):
            while True:
                await response.write(event := await asyncio.wait_for(events.get(), 20))
                if event.startswith(b'{"type": "ERROR"'):
                    break
        return response

    @asynccontextmanager
    async def serving(self, kubeconfig):
        app = web.Application()
        app.router.add_route("*", "/{path:.*}", self._handle)
        async with TestServer(app, host="127.0.0.1") as server:
            cluster = {"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.port}"}}
            context = {"name": "c", "context": {"cluster": "c"}}
            config = {"current-context": "c", "contexts": [context], "clusters": [cluster], "users": []}
            kubeconfig.write_text(json.dumps(config))
            yield self
