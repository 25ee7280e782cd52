"""What `berth drain --apply` reads and writes, with the rights of whoever runs it."""

from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote

from scheduler.kube.client import MERGE_PATCH, Api, ApiError
from scheduler.kube.dump import decoded_item, to_model
from scheduler.kube.kinds import NODES, PODS
from scheduler.kube.watch import documents_at, pages
from scheduler.kube.writer import core_path
from scheduler.model import keys
from scheduler.model.pod import Pod
from scheduler.model.settings import Settings

_MOST_ASKED_SINGLY = 20
"""Nodes. For more, one list of all pods is cheaper."""


def _pass_over(problem: str) -> None:
    """A pod that Berth cannot read holds no room in its books either."""


class Draining:
    """Each method raises ApiError. An object that has gone needs no write."""

    def __init__(self, api: Api) -> None:
        self._api = api

    async def nodes(self) -> dict[str, tuple[bool, bool]]:
        """By name: whether it is cordoned, and whether it has had its turn."""
        return {
            node["metadata"]["name"]: (
                bool(node.get("spec", {}).get("unschedulable")),
                keys.DRAIN_TURN in (node["metadata"].get("annotations") or {}),
            )
            for node in await documents_at(self._api, NODES.path())
        }

    async def pods_on(self, nodes: Collection[str]) -> list[Pod]:
        """Those that a drain waits for."""
        selectors = [f"spec.nodeName={node}" for node in nodes] if len(nodes) <= _MOST_ASKED_SINGLY else [""]
        found: list[Pod] = []
        for selector in selectors:
            async for items, _ in pages(self._api, PODS.path(), {"fieldSelector": selector}):
                objects = [(PODS, one) for item in items if (one := decoded_item(PODS, item, _pass_over))]
                pods = (pod for pod in to_model(objects, Settings(), _pass_over) if isinstance(pod, Pod))
                found += (pod for pod in pods if pod.node in nodes and pod.occupies and not pod.belongs_to_node)
        return found

    async def cordon(self, node: str, notes: Mapping[str, str], *, dry: bool = False) -> None:
        await self._patch_node(node, {"metadata": {"annotations": notes}, "spec": {"unschedulable": True}}, dry)

    async def forget_turn(self, node: str) -> None:
        await self._patch_node(node, {"metadata": {"annotations": {keys.DRAIN_TURN: None}}})

    async def _patch_node(self, node: str, patch: Any, dry: bool = False) -> None:
        await self._write("PATCH", f"{NODES.path()}/{quote(node, safe='')}", patch, dry)

    async def ask_to_leave(self, pod: Pod, now: float | None, *, dry: bool = False) -> None:
        """With no time, it takes that back."""
        notes = {keys.DRAIN: None if now is None else f"{now:.0f}"}
        await self._write("PATCH", core_path(pod), {"metadata": {"uid": pod.uid, "annotations": notes}}, dry)

    async def evict(self, pod: Pod) -> None:
        body = {
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"name": pod.name, "namespace": pod.namespace},
            "deleteOptions": {"preconditions": {"uid": pod.uid}},
        }
        await self._write("POST", f"{core_path(pod)}/eviction", body)

    async def _write(self, method: str, path: str, body: Any, dry: bool = False) -> None:
        query, content_type = (
            {"dryRun": "All"} if dry else None,
            MERGE_PATCH if method == "PATCH" else "application/json",
        )
        try:
            await self._api.call(method, path, body, query, content_type)
        except ApiError as error:
            if error.status not in (404, 409):
                raise
