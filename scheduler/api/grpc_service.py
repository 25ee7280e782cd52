"""berth.v1.Placement, with standard health and reflection."""

import asyncio
import logging
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
import msgspec
from google.protobuf.message import DecodeError
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from scheduler.api.answering import SERVICE, Answering, Call
from scheduler.api.guard import Guard, Unauthenticated
from scheduler.api.handlers import Extender
from scheduler.api.proto import placement_pb2 as pb
from scheduler.model.history import HistoryAway
from scheduler.model.limits import MAX_QUERY_BYTES
from scheduler.queries.catalogue import QUERIES
from scheduler.queries.sight import Forbidden
from scheduler.runtime.callers import Caller
from scheduler.runtime.questions import Busy
from scheduler.runtime.service import Service, Unavailable
from topology.errors import InputError, NotFound

log = logging.getLogger("berth")

_CHUNK = 1 << 20
Context = grpc.aio.ServicerContext[Any, Any]


class _Refused(Exception):
    pass


_CODES = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    Forbidden: grpc.StatusCode.PERMISSION_DENIED,
    HistoryAway: grpc.StatusCode.UNAVAILABLE,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    msgspec.ValidationError: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    Busy: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    _Refused: grpc.StatusCode.FAILED_PRECONDITION,
}


class _Placement:
    """Requests arrive as bytes: gRPC itself would answer UNKNOWN to one that it cannot decode."""

    def __init__(self, service: Service, extender: Extender, guard: Guard) -> None:
        self._service, self._extender, self._guard = service, extender, guard
        self._answering = Answering(service, extender)

    def handlers(self) -> dict[str, Any]:
        return {
            method.name: grpc.unary_stream_rpc_method_handler(self._snapshot)
            if method.server_streaming
            else grpc.unary_unary_rpc_method_handler(self._unary(method.name))
            for method in SERVICE.methods
        }

    @asynccontextmanager
    async def _guarded(self, context: Context) -> AsyncIterator[Caller]:
        metadata = {key: value for key, value in context.invocation_metadata() or ()}  # noqa: C416
        try:
            yield await self._guard.caller(str(metadata.get("authorization", "")), context.peer().rpartition(":")[0])
        except Unauthenticated as error:
            detail = f"send the metadata authorization: Bearer TOKEN, with {error}"
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, detail)
        except Exception as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
            if code is None:
                log.exception("a gRPC call failed")
            await context.abort(
                code or grpc.StatusCode.INTERNAL, str(error)[:1000] if code else "Berth's log has the details"
            )

    def _unary(self, method: str) -> Callable[[Any, Any], Any]:
        async def call(request: bytes, context: Context) -> bytes:
            async with self._guarded(context) as caller:
                if method == "Bind":
                    return await self._bind(pb.BindQuery.FromString(request))
                if self._service.read_only and method not in QUERIES:
                    raise _Refused("this Berth is read-only, and serves no verbs")
                return await self._answering.answer(Call(method, "protobuf", request, caller.sight))

        return call

    async def _snapshot(self, request: bytes, context: Context) -> AsyncIterator[bytes]:
        async with self._guarded(context) as caller:
            pb.NoQuery.FromString(request)
            data = await self._service.export(caller)
        for start in range(0, len(data), _CHUNK):
            yield pb.SnapshotChunk(data=data[start : start + _CHUNK]).SerializeToString()

    async def _bind(self, request: pb.BindQuery) -> bytes:
        if self._service.read_only or not self._service.backend.offline:
            raise _Refused("Bind works only on a dump; on a live cluster, binds come from kube-scheduler")
        error = await self._extender.bind(request.pod_uid, request.pod_namespace, request.pod_name, request.node)
        return pb.BindAnswer(error=error).SerializeToString()


class _Health(health_pb2_grpc.HealthServicer):  # type: ignore[misc]
    """Serving whenever /readyz says yes."""

    def __init__(self, service: Service) -> None:
        self._service = service

    def _status(self, name: str) -> Any:
        known = name in ("", SERVICE.full_name)
        status = "SERVICE_UNKNOWN" if not known else "NOT_SERVING" if self._service.problems else "SERVING"
        return health_pb2.HealthCheckResponse(status=status)

    async def Check(self, request: Any, context: Context) -> Any:
        if request.service not in ("", SERVICE.full_name):
            await context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
        return self._status(request.service)

    async def Watch(self, request: Any, _: Context) -> AsyncIterator[Any]:
        last = None
        while True:
            if (status := self._status(request.service)) != last:
                yield (last := status)
            await asyncio.sleep(0.5)


def grpc_server(service: Service, extender: Extender, guard: Guard) -> grpc.aio.Server:
    server = grpc.aio.server(
        options=[("grpc.max_receive_message_length", 2 * MAX_QUERY_BYTES), ("grpc.so_reuseport", 0)]
    )
    handlers = _Placement(service, extender, guard).handlers()
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler(SERVICE.full_name, handlers)])
    health_pb2_grpc.add_HealthServicer_to_server(_Health(service), server)
    reflection.enable_server_reflection([SERVICE.full_name, health.SERVICE_NAME, reflection.SERVICE_NAME], server)
    return server
