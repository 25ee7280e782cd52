"""Reads and annotates one namespace's jobs, with the rights of whoever asks."""

from urllib.parse import quote

from scheduler.kube.client import MERGE_PATCH, Api, ApiError
from scheduler.kube.dump import to_model
from scheduler.kube.kinds import BUDGETS, CLAIMABLE, PODS, REQUESTS, WATCHED, Kind
from scheduler.kube.watch import list_objects
from scheduler.model.objects import ClusterObject
from scheduler.model.settings import Settings
from scheduler.workloads.steering import Edit, Namespace
from topology.errors import InputError

_OF_JOBS = [kind for kind in WATCHED if kind.namespaced and kind not in (BUDGETS, REQUESTS, *CLAIMABLE)]


class Steering:
    def __init__(self, api: Api, namespace: str) -> None:
        self._api, self._namespace, self._paths = api, namespace, dict[str, str]()

    async def read(self, settings: Settings) -> Namespace:
        values: list[ClusterObject] = []
        for kind in _OF_JOBS:
            try:
                values += await self._list(kind, settings)
            except ApiError as error:
                if kind is PODS or error.status != 403:
                    raise InputError(f"cannot list {kind.resource}: {error}") from error
        return Namespace(self._namespace, values, settings)

    async def _list(self, kind: Kind, settings: Settings) -> list[ClusterObject]:
        def pass_over(problem: str) -> None:
            """A malformed object is no job that could be steered."""

        for version in kind.versions:
            path = f"{kind.path(version).rpartition('/')[0]}/namespaces/{quote(self._namespace, safe='')}/{kind.plural}"
            try:
                objects = await list_objects(self._api, kind, path, pass_over)
            except ApiError as error:
                if error.status != 404:
                    raise
            else:
                self._paths[kind.stored_as or kind.name] = path
                return list(to_model(objects, settings, pass_over))
        return []

    async def write(self, edit: Edit, dry: bool = False) -> str:
        """Why it was refused, if it was. An object that has gone needs no edit."""
        target = edit.target
        path = f"{self._paths[target.key[0]]}/{quote(target.name, safe='')}"
        patch = {"metadata": {"uid": target.uid, "annotations": edit.annotations}}
        try:
            await self._api.call("PATCH", path, patch, {"dryRun": "All"} if dry else None, MERGE_PATCH)
        except ApiError as error:
            if error.passing:
                raise InputError(str(error)) from error
            return "" if error.status == 404 else str(error)
        return ""
