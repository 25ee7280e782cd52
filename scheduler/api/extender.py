"""kube-scheduler's extender protocol. Keys are Go field names, in any letter case, and absent values are null."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypeVar

import msgspec
from fastapi import FastAPI, Request, Response
from starlette.requests import ClientDisconnect

from scheduler.api.bodies import TooLarge, read_body, until_hang_up
from scheduler.api.handlers import Extender
from scheduler.kube.unknown import with_unknown_fields
from scheduler.model import wire
from scheduler.model.limits import MAX_EXTENDER_BYTES
from topology.errors import InputError

Value = TypeVar("Value")
Fields = dict[str, msgspec.Raw]
_NULL = msgspec.Raw(b"null")
_FIELDS = msgspec.json.Decoder(Fields)


class _NodeList(msgspec.Struct):
    items: list[msgspec.Raw] | None = None


class _HostPriority(msgspec.Struct, rename="pascal", gc=False):
    host: str
    score: int


def _fields(body: bytes | msgspec.Raw) -> Fields:
    return {name.lower(): value for name, value in _FIELDS.decode(body).items() if value != _NULL}


def _field(fields: Fields, name: str, kind: type[Value]) -> Value:
    if name.lower() not in fields:
        raise InputError(f"the request has no {name}")
    try:
        return msgspec.json.decode(fields[name.lower()], type=kind)
    except msgspec.ValidationError as error:
        raise InputError(f"{name}: {error}") from error


def _offered(fields: Fields) -> tuple[list[str], list[wire.Node], list[msgspec.Raw] | None]:
    if "nodenames" in fields or "nodes" not in fields:
        return _field(fields, "NodeNames", list[str]), [], None
    raws = _field(fields, "Nodes", _NodeList).items or []
    nodes = [msgspec.json.decode(raw, type=wire.Node) for raw in raws]
    return [node.metadata.name for node in nodes], nodes, raws


def _json(content: Any, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, media_type="application/json")


def extender_app(extender: Extender) -> FastAPI:
    app = FastAPI(openapi_url=None)
    refusals: dict[str, tuple[Mapping[str, int], msgspec.Raw]] = {}

    def verb(handle: Callable[[Fields, Request], Awaitable[Any]]) -> None:
        async def route(request: Request) -> Response:
            try:
                return _json(await handle(_fields(await read_body(request, MAX_EXTENDER_BYTES)), request))
            except (InputError, msgspec.DecodeError, RecursionError, UnicodeError, ClientDisconnect) as error:
                return _json({"Error": f"bad request: {error}"}, 400)
            except TooLarge as error:
                return _json({"Error": str(error)}, 413)

        app.add_route(f"/{handle.__name__}", route, ["POST"])

    def everywhere(reason: str) -> msgspec.Raw:
        names = extender.node_names
        if reason not in refusals or refusals[reason][0] is not names:
            refusals[reason] = names, msgspec.Raw(msgspec.json.encode(dict.fromkeys(names, reason)))
        return refusals[reason][1]

    @verb
    async def filter(fields: Fields, _: Request) -> Any:
        names, nodes, raws = _offered(fields)
        pod = with_unknown_fields(_field(fields, "Pod", wire.Pod), fields["pod"])
        result = await extender.filter(pod, names, nodes)
        by_name = dict(zip(names, raws, strict=True)) if raws else {}
        return {
            "Nodes": None if raws is None else {"items": [by_name[name] for name in result.passed]},
            "NodeNames": result.passed if raws is None else None,
            "FailedNodes": result.failed,
            "FailedAndUnresolvableNodes": everywhere(result.everywhere) if result.everywhere else result.unresolvable,
            "Error": result.error,
        }

    @verb
    async def prioritize(fields: Fields, _: Request) -> Any:
        names = _offered(fields)[0]
        return list(map(_HostPriority, names, extender.prioritize(_field(fields, "Pod", wire.Pod), names)))

    @verb
    async def bind(fields: Fields, request: Request) -> Any:
        arguments = [_field(fields, name, str) for name in ("PodUID", "PodNamespace", "PodName", "Node")]
        return {"Error": await until_hang_up(request, extender.bind(*arguments))}

    @verb
    async def preempt(fields: Fields, _: Request) -> Any:
        whole = "nodenametovictims" in fields and "nodenametometavictims" not in fields
        offered = _field(fields, "NodeNameToVictims" if whole else "NodeNameToMetaVictims", Fields)
        victims, violations = {}, {}
        for node, raw in offered.items():
            entry = _fields(raw)
            pods = _field(entry, "Pods", list[msgspec.Raw]) if "pods" in entry else []
            victims[node] = [
                msgspec.json.decode(pod, type=wire.Object).metadata.uid if whole else _field(_fields(pod), "UID", str)
                for pod in pods
            ]
            violations[node] = _field(entry, "NumPDBViolations", int) if "numpdbviolations" in entry else 0
        allowed = extender.preempt(_field(fields, "Pod", wire.Pod), victims)
        return {
            "NodeNameToMetaVictims": {
                node: {"Pods": [{"UID": uid} for uid in victims[node]], "NumPDBViolations": violations[node]}
                for node in allowed
            }
        }

    return app
