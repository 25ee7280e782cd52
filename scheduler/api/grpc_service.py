"""berth.v1.Placement, with standard health and reflection."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import grpc
import msgspec
from google.protobuf.json_format import MessageToDict, SerializeToJsonError
from google.protobuf.message import DecodeError, Message
from google.protobuf.message_factory import GetMessageClass
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection
from pydantic import ValidationError

from scheduler.api.handlers import Extender
from scheduler.api.messages import to_message
from scheduler.api.proto import placement_pb2 as pb
from scheduler.api.queries import respond
from scheduler.api.security import Guard
from scheduler.model import wire
from scheduler.model.limits import MAX_QUERY_BYTES
from scheduler.queries.catalogue import QUERIES
from scheduler.runtime.questions import Busy
from scheduler.runtime.service import Service, Unavailable
from topology.errors import InputError, NotFound
from topology.strict import describe

log = logging.getLogger("berth")

SERVICE = pb.DESCRIPTOR.services_by_name["Placement"]
_CHUNK = 1 << 20
Context = grpc.aio.ServicerContext[Any, Any]


class _Refused(Exception):
    pass


_CODES = {
    NotFound: grpc.StatusCode.NOT_FOUND,
    InputError: grpc.StatusCode.INVALID_ARGUMENT,
    msgspec.ValidationError: grpc.StatusCode.INVALID_ARGUMENT,
    DecodeError: grpc.StatusCode.INVALID_ARGUMENT,
    Busy: grpc.StatusCode.RESOURCE_EXHAUSTED,
    Unavailable: grpc.StatusCode.UNAVAILABLE,
    _Refused: grpc.StatusCode.FAILED_PRECONDITION,
}


class _Placement:
    def __init__(self, service: Service, extender: Extender, guard: Guard) -> None:
        self._service, self._extender, self._guard = service, extender, guard

    def handlers(self) -> dict[str, Any]:
        verbs: dict[str, Callable[[Any], Awaitable[Message]]] = {
            "Filter": self._filter,
            "Prioritize": self._prioritize,
            "Bind": self._bind,
        }
        handlers: dict[str, Any] = {}
        for method in SERVICE.methods:
            request, reply = GetMessageClass(method.input_type), GetMessageClass(method.output_type)
            # Requests arrive as bytes: gRPC itself would answer UNKNOWN to one that it cannot decode.
            coding = None, reply.SerializeToString
            if method.server_streaming:
                handlers[method.name] = grpc.unary_stream_rpc_method_handler(self._snapshot, *coding)
            else:
                handle = verbs.get(method.name) or self._query(method.name, reply)
                handlers[method.name] = grpc.unary_unary_rpc_method_handler(self._unary(request, handle), *coding)
        return handlers

    @asynccontextmanager
    async def _guarded(self, context: Context) -> AsyncIterator[None]:
        metadata = {key: value for key, value in context.invocation_metadata() or ()}  # noqa: C416
        if not self._guard.admits(str(metadata.get("authorization", ""))):
            await context.abort(grpc.StatusCode.UNAUTHENTICATED, "send the metadata authorization: Bearer TOKEN")
        try:
            yield
        except ValidationError as error:
            await context.abort(grpc.StatusCode.INVALID_ARGUMENT, describe(error.errors()))
        except Exception as error:
            code = next((code for kind, code in _CODES.items() if isinstance(error, kind)), None)
            if code is None:
                log.exception("a gRPC call failed")
            await context.abort(
                code or grpc.StatusCode.INTERNAL, str(error)[:1000] if code else "Berth's log has the details"
            )

    def _unary(self, request: type[Message], handle: Callable[[Any], Awaitable[Message]]) -> Callable[[Any, Any], Any]:
        async def call(data: bytes, context: Context) -> Message:
            async with self._guarded(context):
                return await handle(request.FromString(data))

        return call

    def _query(self, name: str, reply: type[Message]) -> Callable[[Message], Awaitable[Message]]:
        async def ask(request: Message) -> Message:
            question = QUERIES[name].question.model_validate(MessageToDict(request, preserving_proto_field_name=True))
            return await self._service.ask(lambda facts: to_message(respond(facts, name, question), reply))

        return ask

    async def _snapshot(self, request: bytes, context: Context) -> AsyncIterator[Message]:
        async with self._guarded(context):
            pb.NoQuery.FromString(request)
            data = await self._service.export()
        for start in range(0, len(data), _CHUNK):
            yield pb.SnapshotChunk(data=data[start : start + _CHUNK])

    def _pod(self, request: pb.VerbQuery) -> wire.Pod:
        if self._service.read_only:
            raise _Refused("this Berth is read-only, and serves no verbs")
        try:
            return msgspec.convert(MessageToDict(request.pod), wire.Pod, strict=False)
        except (ValueError, SerializeToJsonError) as error:
            raise InputError(f"pod: {error}") from error

    async def _filter(self, request: pb.VerbQuery) -> Message:
        # A query token must not be enough to make a live Berth hold room, or evict, for a made-up pod.
        result = await self._extender.filter(
            self._pod(request), list(request.node_names), dry=not self._service.backend.offline
        )
        unresolvable = (
            dict.fromkeys(request.node_names, result.everywhere) if result.everywhere else result.unresolvable
        )
        return pb.FilterAnswer(
            node_names=result.passed, failed_nodes=result.failed, failed_and_unresolvable_nodes=unresolvable
        )

    async def _prioritize(self, request: pb.VerbQuery) -> Message:
        names = list(request.node_names)
        scores = self._extender.prioritize(self._pod(request), names)
        return pb.PrioritizeAnswer(
            priorities=[pb.HostPriority(host=host, score=score) for host, score in zip(names, scores, strict=True)]
        )

    async def _bind(self, request: pb.BindQuery) -> Message:
        if self._service.read_only or not self._service.backend.offline:
            raise _Refused("Bind works only on a dump; on a live cluster, binds come from kube-scheduler")
        return pb.BindAnswer(
            error=await self._extender.bind(request.pod_uid, request.pod_namespace, request.pod_name, request.node)
        )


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
