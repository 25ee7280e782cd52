"""A live cluster, for someone who may list only some of it."""

from collections.abc import Coroutine, Iterable
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from scheduler.client.kubeconfig import Result, run_apart
from scheduler.client.local import Local
from scheduler.kube.client import ApiError, connect
from scheduler.kube.dump import Raw, read_manifest
from scheduler.kube.kinds import NODES
from scheduler.kube.permitted import list_permitted, may_list_pods, own_namespace, reports_on_jobs
from scheduler.kube.watch import NotAllowed
from scheduler.model import wire
from scheduler.model.reasons import Cause
from scheduler.model.settings import Settings
from scheduler.queries import models
from scheduler.queries.facts import Facts
from scheduler.queries.reported import CAUSES, HOW_TO_ASK, Reported
from topology.errors import InputError


class Tenant:
    def __init__(self, settings_file: Path | None, kubeconfig: Path | None, context: str | None, why: str) -> None:
        """`why` says what was refused."""
        self._settings_file, self._kubeconfig, self._context, self._why = settings_file, kubeconfig, context, why

    @property
    def namespace(self) -> str:
        async def find() -> str:
            async with connect(self._kubeconfig, self._context) as api:
                return await own_namespace(api) or api.namespace

        return _called(find())

    def ask(self, name: str, question: BaseModel) -> models.Answer:
        if name not in ("Queue", "Quota", "Explain", "Place", "PlaceManifest"):
            raise InputError(f"{self._why}; {HOW_TO_ASK}")
        local, warnings = Local(self._settings_file), list[str]()
        objects, events = _called(self._read(getattr(question, "namespace", ""), warnings))
        has_nodes = any(kind is NODES for kind, _ in objects)
        local.read_objects(objects if has_nodes else [*_nodes_under(objects), *objects])
        reported = Reported(Facts(local.snapshot(), warnings=tuple(warnings)), events)
        match question:
            case models.QueueQuery():
                return reported.queue(question)
            case models.QuotaQuery():
                return reported.quota(question)
            case models.ExplainQuery():
                return reported.explain(question)
        if has_nodes:
            return _on_the_nodes(local, reported, name, question)
        if isinstance(question, models.ManifestQuery):
            read_manifest(question.manifest, Settings())
        return reported.unknown_fit("you may not list nodes")

    async def _read(self, asked: str, warnings: list[str]) -> tuple[list[Raw], dict[str, tuple[str, str]]]:
        async with connect(self._kubeconfig, self._context) as api:
            if await may_list_pods(api, asked):
                namespace = asked
            elif asked:
                raise InputError(f"you may not list pods in the namespace {asked[:80]!r}")
            elif own := await own_namespace(api):
                namespace = own
            else:
                raise InputError(
                    f"you may not list pods in the namespace {api.namespace!r}; name yours with -n, or with "
                    f"`kubectl config set-context --current --namespace NAME`, or {HOW_TO_ASK}"
                )
            objects = await list_permitted(api, [namespace] if namespace else [], warnings.append)
            return objects, await reports_on_jobs(api, namespace, CAUSES)


def _called(work: Coroutine[Any, Any, Result]) -> Result:
    try:
        return run_apart(work)
    except ApiError as error:
        raise InputError(str(error)) from error


def _nodes_under(objects: Iterable[Raw]) -> list[Raw]:
    """Bare ones, since a gang whose node is missing would count as broken."""
    names = {pod.spec.node_name for _, pod in objects if isinstance(pod, wire.Pod)} - {""}
    return [(NODES, wire.Node(wire.Meta(name))) for name in sorted(names)]


def _on_the_nodes(local: Local, reported: Reported, name: str, question: BaseModel) -> models.Answer:
    """Without the other teams' pods, only what could never fit is certain."""
    if isinstance(question, models.PlacementQuery):
        question = question.model_copy(update={"queue": "", "priority": None})
    found = local.ask(name, question)
    assert isinstance(found, models.PlacementAnswer)
    if found.cause == Cause.NEVER_FITS:
        return found.model_copy(update={"remedies": []})
    return reported.unknown_fit(
        "it fits if other teams leave room" if found.fits else f"even without other teams' pods, it {found.reason}"
    )


def live_asker(settings_file: Path | None, kubeconfig: Path | None, context: str | None) -> Local | Tenant:
    try:
        (local := Local(settings_file)).read_live(kubeconfig, context)
    except NotAllowed as error:
        return Tenant(settings_file, kubeconfig, context, str(error))
    return local


class ReadEachTime:
    """For a program that goes on asking."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        self._kubeconfig, self._context = kubeconfig, context

    @property
    def namespace(self) -> str:
        return Tenant(None, self._kubeconfig, self._context, "").namespace

    def ask(self, name: str, question: BaseModel) -> models.Answer:
        return live_asker(None, self._kubeconfig, self._context).ask(name, question)
