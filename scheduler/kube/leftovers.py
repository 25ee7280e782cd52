"""What an uninstall leaves behind: Berth's marks on nodes, and the objects that still count on Berth."""

from collections.abc import AsyncIterator, Collection, Iterator
from typing import Any, NamedTuple
from urllib.parse import quote

import msgspec

from scheduler.kube.client import MERGE_PATCH, Api, ApiError
from scheduler.kube.kinds import KINDS, NODES, Kind
from scheduler.kube.watch import pages, served_path
from scheduler.model import formats, keys
from scheduler.model.autoscaling import KEEPING
from scheduler.workloads.controllers import CONTROLLERS

DEFAULT_SCHEDULER = "default-scheduler"
_RACES = 5
_ENDED = ("Complete", "Completed", "Succeeded", "Failed")
_CONTROLLER_KINDS = [kind for kind in KINDS if (kind.stored_as or kind.name) in CONTROLLERS]
WITH_TEMPLATES = (
    *_CONTROLLER_KINDS,
    # Berth never decodes one, so only where it is served matters here.
    Kind("DaemonSet", "apps", "daemonsets", NODES.struct, NODES.read, watched=False),
)

Document = dict[str, Any]


async def documents(api: Api, kind: Kind, **query: str) -> AsyncIterator[Document]:
    if path := await served_path(api, kind):
        async for items, _ in pages(api, path, query):
            for item in items:
                yield msgspec.json.decode(item)


def own_marks(node: Document, schedulers: Collection[str]) -> list[str]:
    """The annotations that one of the schedulers set against scale-down, and its record; with none, any Berth."""
    text = (node["metadata"].get("annotations") or {}).get(keys.PROTECTED)
    record = formats.decode_if_sound(text, formats.ProtectionRecord)
    if record is None or (schedulers and record.scheduler not in schedulers):
        return []
    return [*sorted(KEEPING.keys() & record.keys), keys.PROTECTED]


async def clear_marks(api: Api, node: Document, schedulers: Collection[str]) -> None:
    """The write names the version that was read, so it takes no mark that someone else has set since."""
    name = node["metadata"]["name"]
    for races_left in reversed(range(_RACES)):
        meta = {
            "resourceVersion": node["metadata"]["resourceVersion"],
            "annotations": dict.fromkeys(own_marks(node, schedulers)),
        }
        try:
            await api.patch_quietly(f"{NODES.path()}/{quote(name, safe='')}", {"metadata": meta}, MERGE_PATCH)
            return
        except ApiError as error:
            if error.status not in (404, 409) or not races_left:
                raise
        afresh = [one async for one in documents(api, NODES, fieldSelector=f"metadata.name={name}")]
        if not (afresh and own_marks(node := afresh[0], schedulers)):
            return


def _reliances(value: Any, schedulers: Collection[str], path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, entry in enumerate(value):
            yield from _reliances(entry, schedulers, f"{path}/{index}")
    elif isinstance(value, dict):
        scheduler = value.get("schedulerName", DEFAULT_SCHEDULER)
        if isinstance(scheduler, str) and scheduler in schedulers:
            if scheduler != DEFAULT_SCHEDULER:
                yield f"{path}/schedulerName"
            if isinstance(gates := value.get("schedulingGates"), list) and {"name": keys.GANG} in gates:
                yield f"{path}/schedulingGates/{gates.index({'name': keys.GANG})}"
        for key, entry in value.items():
            yield from _reliances(entry, schedulers, f"{path}/{key.replace('~', '~0').replace('/', '~1')}")


def _has_ended(document: Document) -> bool:
    status = document.get("status")
    conditions = status.get("conditions") if isinstance(status, dict) else None
    return "deletionTimestamp" in document["metadata"] or any(
        isinstance(one, dict) and one.get("type") in _ENDED and one.get("status") == "True"
        for one in (conditions if isinstance(conditions, list) else ())
    )


class Reliant(NamedTuple):
    """An object whose pods cannot start without Berth."""

    kind: Kind
    namespace: str
    name: str
    uid: str
    owner: Document | None
    fields: list[str]
    """JSON pointers to where it names Berth or Berth's gate."""


async def reliant(api: Api, kind: Kind, schedulers: Collection[str], **query: str) -> AsyncIterator[Reliant]:
    """Every operator nests its pod templates in its own way, so the whole spec is searched."""
    async for document in documents(api, kind, **query):
        meta = document["metadata"]
        if (fields := list(_reliances(document.get("spec"), schedulers, "/spec"))) and not _has_ended(document):
            owner = next((one for one in meta.get("ownerReferences") or () if one.get("controller")), None)
            yield Reliant(kind, meta.get("namespace", ""), meta["name"], meta["uid"], owner, fields)
