"""The query routes, the page, the probes and the metrics."""

import json
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import APIRouter, Depends, FastAPI, Query, Request, Response
from fastapi import Path as PathPart
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, JSONResponse, PlainTextResponse
from fastapi.security import HTTPBearer
from fastapi.staticfiles import StaticFiles
from fastapi_offline import FastAPIOffline
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from scheduler.api.answering import Answering, Call
from scheduler.api.bodies import TooLarge, read_body, until_hang_up
from scheduler.api.guard import REFUSALS, Guard, Unauthenticated
from scheduler.api.handlers import Extender
from scheduler.model.history import HistoryAway
from scheduler.model.limits import MAX_QUERY_BYTES
from scheduler.queries import models, past_jobs
from scheduler.queries.sight import Forbidden, Sight
from scheduler.runtime import peers
from scheduler.runtime.callers import Caller
from scheduler.runtime.metrics import Visible
from scheduler.runtime.questions import Busy
from scheduler.runtime.service import Service, Unavailable
from topology.errors import InputError, NotFound
from topology.strict import describe

_PAGE = Path(__file__).with_name("page")
_PAGE_HEADERS = {"Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'"}
_STATUS = {Forbidden: 403, NotFound: 404, HistoryAway: 503, InputError: 422, Busy: 429, Unavailable: 503}
_NOTHING = Sight(frozenset(), nodes=False)
_MOST_FROM_A_STANDBY = 8 * MAX_QUERY_BYTES


class Problem(BaseModel):
    detail: str


def _problem(status: int, detail: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return JSONResponse({"detail": detail.encode(errors="replace").decode()}, status, headers)


async def _caller(guard: Guard, request: Request) -> Caller:
    return await guard.caller(request.headers.get("authorization", ""), request.client.host if request.client else "")


class _Gate:
    """Checks the token and the size before anything is parsed."""

    def __init__(self, app: ASGIApp, guard: Guard) -> None:
        self._app, self._guard = app, guard

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http" or not scope["path"].startswith("/v1"):
            return await self._app(scope, receive, send)
        request = Request(scope, receive)
        try:
            caller = await _caller(self._guard, request)
            unread: list[Message] = [{"type": "http.request", "body": await read_body(request, MAX_QUERY_BYTES)}]
        except Unauthenticated as error:
            detail = f"send the header Authorization: Bearer TOKEN, with {error}"
            return await _problem(401, detail)(scope, receive, send)
        except REFUSALS as error:
            return await _problem(_STATUS[type(error)], str(error))(scope, receive, send)
        except TooLarge as error:
            return await _problem(413, str(error))(scope, receive, send)
        except ClientDisconnect:
            return None
        # curl -d sends a form's content type, and means JSON.
        headers = [(name, value) for name, value in scope["headers"] if name != b"content-type"]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        headers.append((b"content-type", b"application/json"))
        return await self._app({**scope, "headers": headers, "user": caller}, replay, send)


class _FromStandby:
    """Answers what another replica passes on."""

    def __init__(self, service: Service, answering: Answering) -> None:
        self._service, self._answering = service, answering

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request, replicas = Request(scope, receive), self._service.backend.peers
        signature = request.headers.get(peers.SIGNATURE_HEADER, "")
        expected = replicas.expects(signature) if replicas else None
        with suppress(ClientDisconnect, TooLarge):
            question = await read_body(request, _MOST_FROM_A_STANDBY) if expected else b""
            if not replicas or expected != peers.digest_of(question):
                return await _problem(403, "only the leader answers here, and only to a standby")(scope, receive, send)
            await send({"type": "http.response.start", "status": 200})
            reply = await until_hang_up(request, self._answering.answer_standby(question))
            await send({"type": "http.response.body", "body": replicas.reply_to(signature, reply)})


def query_app(service: Service, guard: Guard) -> FastAPI:
    app = FastAPIOffline(  # It serves Swagger UI's files itself.
        title="Berth",
        version=version("berth-scheduler"),
        summary="Placement questions. None reserves anything.",
        redoc_url=None,
    )
    app.add_middleware(_Gate, guard=guard)
    for error, status in _STATUS.items():
        app.add_exception_handler(error, lambda _, raised, status=status: _problem(status, str(raised)))

    @app.exception_handler(RequestValidationError)
    async def invalid(_: Request, error: RequestValidationError) -> Response:
        return _problem(422, describe(error.errors()))

    @app.exception_handler(ClientDisconnect)
    async def gone(_: Request, __: ClientDisconnect) -> Response:
        return _problem(400, "the caller went away")

    @app.exception_handler(Exception)
    async def failed(_: Request, __: Exception) -> Response:
        return _problem(500, "Berth failed on this request; its log has the details")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html", headers=_PAGE_HEADERS)

    @app.get("/healthz", response_class=PlainTextResponse)
    async def healthz() -> str:
        """The event loop is turning."""
        return "ok"

    @app.get("/readyz", response_class=PlainTextResponse, responses={503: {}})
    async def readyz() -> Response:
        """The kernels are warm and the cluster has been read. A standby is ready too."""
        problems = "\n".join(f"{source}: {problem}" for source, problem in service.problems.items())
        return PlainTextResponse(problems or "ok", 503 if problems else 200)

    @app.get("/metrics", response_class=PlainTextResponse)
    async def metrics(request: Request) -> Response:
        """It needs no token, and names only the namespaces that the caller may list."""
        service.measure_soon()
        try:
            sight = (await _caller(guard, request)).sight
        except REFUSALS:
            sight = _NOTHING
        return Response(generate_latest(Visible(service.metrics.registry, sight)), media_type=CONTENT_TYPE_LATEST)

    answering = Answering(service, Extender(service))
    app.include_router(_queries(service, answering))
    app.router.routes.append(Route(peers.PATH, _FromStandby(service, answering), methods=["POST"]))
    app.mount("/page", StaticFiles(directory=_PAGE))
    return app


def _queries(service: Service, answering: Answering) -> APIRouter:
    problems: dict[int | str, dict[str, Any]] = {
        status: {"model": Problem} for status in (400, 401, 413, *_STATUS.values())
    }
    router = APIRouter(prefix="/v1", responses=problems, dependencies=[Depends(HTTPBearer(auto_error=False))])

    async def ask(request: Request, name: str, question: BaseModel) -> Response:
        call = Call(name, "json", json.dumps(question.model_dump(exclude_unset=True)).encode(), request.user.sight)
        return Response(await until_hang_up(request, answering.answer(call)), media_type="application/json")

    @router.post("/placements", response_model=models.PlacementAnswer)
    async def place(request: Request, query: models.PlacementQuery) -> Response:
        """Will these pods fit, and where? If not, why, and what would help?"""
        return await ask(request, "Place", query)

    @router.post("/placements/manifest", response_model=models.PlacementAnswer)
    async def place_manifest(request: Request, query: models.ManifestQuery) -> Response:
        """The same, for a job's manifest."""
        return await ask(request, "PlaceManifest", query)

    @router.get("/explain/{namespace}/{name}", response_model=models.Explanation)
    async def explain(
        request: Request,
        namespace: Annotated[str, PathPart(max_length=320, examples=["research"])],
        name: Annotated[str, PathPart(max_length=320, examples=["finetune"])],
    ) -> Response:
        """Why a pod or gang is pending; or, if it runs, its span beside the best now possible."""
        return await ask(request, "Explain", models.ExplainQuery(namespace=namespace, name=name))

    @router.get("/capacity", response_model=models.CapacityAnswer)
    async def capacity(request: Request, query: Annotated[models.CapacityQuery, Query()]) -> Response:
        """Free GPUs by model, the largest gang at each level, and use by queue."""
        return await ask(request, "Capacity", query)

    @router.post("/drain", response_model=models.DrainAnswer)
    async def drain(request: Request, query: models.DrainQuery) -> Response:
        """What draining these nodes would break. It changes nothing."""
        return await ask(request, "Drain", query)

    @router.post("/defrag", response_model=models.DefragAnswer)
    async def defrag(request: Request, query: models.DefragQuery) -> Response:
        """Which movable jobs to restart elsewhere, for a waiting job or as upkeep. It moves nothing."""
        return await ask(request, "Defrag", query)

    @router.get("/topology", response_model=models.TopologyAnswer)
    async def topology(request: Request) -> Response:
        """Domains and nodes, with who uses their GPUs."""
        return await ask(request, "Topology", models.NoQuery())

    @router.get("/gangs", response_model=models.GangsAnswer)
    async def gangs(request: Request) -> Response:
        """Every gang, those that wait first, with their reasons."""
        return await ask(request, "Gangs", models.NoQuery())

    @router.get("/queue", response_model=models.QueueAnswer)
    async def queue(request: Request, query: Annotated[models.QueueQuery, Query()]) -> Response:
        """Jobs in the order in which they will be tried, with who blocks each and when it may start; then the rest."""
        return await ask(request, "Queue", query)

    @router.get("/quota", response_model=models.QuotaAnswer)
    async def quota(request: Request, query: Annotated[models.QuotaQuery, Query()]) -> Response:
        """The tree of queues, with what each is guaranteed and uses; and the bookings."""
        return await ask(request, "Quota", query)

    @router.get("/usage", response_model=models.UsageAnswer)
    async def usage(request: Request, query: Annotated[models.UsageQuery, Query()]) -> Response:
        """GPU-hours by day, queue, namespace or model; with a recorder, by job and user too."""
        return await ask(request, "Usage", query)

    @router.get("/idle", response_model=models.IdleAnswer)
    async def idle(request: Request, query: Annotated[models.QuotaQuery, Query()]) -> Response:
        """Jobs whose GPUs do nothing, those that could do with less, and how busy each model is."""
        return await ask(request, "Idle", query)

    @router.get("/history", response_model=past_jobs.HistoryAnswer)
    async def history(request: Request, query: Annotated[past_jobs.HistoryQuery, Query()]) -> Response:
        """Each job's waits, runs and stops, from the recorder."""
        return await ask(request, "History", query)

    @router.get("/snapshot")
    async def snapshot(request: Request) -> Response:
        """A dump with only the fields that Berth reads."""
        return Response(await service.export(request.user), media_type="application/json")

    return router
