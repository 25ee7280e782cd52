"""HAMi on a node: the cards that its device plugin registers, and the lock by which it learns whom it serves."""

import time
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated
from urllib.parse import quote

import msgspec

from scheduler.kube.client import JSON_PATCH, MERGE_PATCH, Api, ApiError
from scheduler.kube.errors import Withheld
from scheduler.model import hami
from scheduler.model.actions import Refusal
from scheduler.model.cards import MOST_CARDS, Card
from scheduler.model.pod import Pod
from scheduler.model.text import timestamp
from topology.errors import InputError

_Amount = Annotated[int, msgspec.Meta(ge=1, lt=1 << 31)]
_Small = Annotated[int, msgspec.Meta(ge=-1, lt=1 << 31)]
_OLD_FIELDS = ("id", "count", "devmem", "devcore", "type", "numa", "health", "index", "mode")
_RACES = 3


class _Registered(msgspec.Struct):
    """The plugin leaves out whatever is zero or false."""

    id: Annotated[str, msgspec.Meta(pattern=r"\A[^,:;]{1,128}\Z")]
    count: _Amount
    devmem: _Amount
    devcore: _Amount
    index: _Small = 0
    type: str = ""
    numa: _Small = 0
    mode: str = ""
    health: bool = False


def read_cards(annotations: Mapping[str, str]) -> dict[str, Card]:
    """By UUID, in the order of their indices."""
    text = annotations[hami.REGISTER].strip()
    try:
        if text.startswith("["):
            listed = msgspec.json.decode(text, type=list[_Registered])
        else:
            old = [dict(zip(_OLD_FIELDS, entry.split(","), strict=False)) for entry in text.split(":") if entry]
            listed = msgspec.convert(old, list[_Registered], strict=False)
    except (msgspec.DecodeError, RecursionError) as error:
        raise InputError(f"{hami.REGISTER} is damaged: {str(error)[:120]}") from error
    if not 0 < len({one.id for one in listed}) == len(listed) <= MOST_CARDS:
        raise InputError(f"{hami.REGISTER} must list 1 to {MOST_CARDS} distinct cards")
    if modes := {one.mode for one in listed} - {"", "hami-core"}:
        raise InputError(f"HAMi runs it in mode {min(modes)[:40]}, and Berth counts only hami-core")
    cordoned = {uuid.strip() for uuid in annotations.get(hami.CORDON, "").split(",")}
    return {
        one.id: Card(one.devmem, one.devcore, one.count, one.type, one.numa, one.health, one.id in cordoned)
        for one in sorted(listed, key=lambda one: one.index)
    }


def is_left_behind(annotations: Mapping[str, str], capacity: int, time_slices: int) -> bool:
    """Nothing removes the register. Another plugin has taken over if the kubelet offers what that one would."""
    with suppress(InputError):
        cards = read_cards(annotations).values()
        return capacity == len(cards) * max(time_slices, 1) != sum(card.users for card in cards)
    return False


def _path(node: str) -> str:
    return f"/api/v1/nodes/{quote(node, safe='')}"


async def lock(api: Api, node: str, pod: Pod) -> str | Refusal:
    """The lock's text. One that names another pod is never broken here: the engine knows which are dead."""
    text = f"{timestamp(time.time())},{pod.namespace},{pod.name}"
    for race in range(_RACES, 0, -1):
        try:
            meta = (await api.get(_path(node)))["metadata"]
            if (held := meta.get("annotations", {}).get(hami.LOCK)) and hami.read_lock(held).pod != pod.full_name:
                holder = hami.read_lock(held).pod[:320] or "a pod that it does not name"
                return Refusal(f"node {node} is locked ({hami.LOCK}) for {holder}", lock=held)
            change = {"resourceVersion": meta["resourceVersion"], "annotations": {hami.LOCK: text}}
            await api.patch_quietly(_path(node), {"metadata": change}, MERGE_PATCH)
            break
        except Withheld as error:
            return error.refusal()
        except ApiError as error:
            if error.status != 409 or race == 1:
                message = f"cannot lock node {node} for HAMi's device plugin: {error}"
                return error.refusal()._replace(message=message, in_doubt=False)
    return text


async def unlock(api: Api, node: str, text: str) -> None:
    """If this fails, the lock still shows in the watch, and the engine asks again."""
    path = "/metadata/annotations/" + hami.LOCK.replace("/", "~1")
    with suppress(ApiError):
        steps = [{"op": "test", "path": path, "value": text}, {"op": "remove", "path": path}]
        await api.patch_quietly(_path(node), steps, JSON_PATCH)
