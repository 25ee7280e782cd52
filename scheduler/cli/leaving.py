"""Undoes what Berth did to jobs and nodes, and lists what still names it, with the cure for each."""

import json
import shlex
from collections.abc import AsyncIterator, Collection
from dataclasses import dataclass, field
from typing import TypeVar

from scheduler.cli import terminal
from scheduler.kube import leftovers
from scheduler.kube.client import Api, ApiError
from scheduler.kube.kinds import NODES, PODS, REQUESTS, Kind
from scheduler.kube.leftovers import DEFAULT_SCHEDULER, Reliant
from scheduler.kube.suspension import SUSPENDABLE, recorded, write
from scheduler.model import formats, keys
from scheduler.model.settings import Settings
from scheduler.model.text import counted
from topology.errors import InputError

Item = TypeVar("Item")

_CHANGEABLE = {"deployments.apps", "statefulsets.apps", "daemonsets.apps", "replicasets.apps", "cronjobs.batch"}
"""The kinds whose pod template can be changed in place."""


@dataclass
class Departure:
    api: Api
    schedulers: Collection[str]
    """With none, the records of every Berth count, and the default names."""
    dry_run: bool
    failed: bool = field(default=False, init=False)

    def _fail(self, message: str) -> None:
        terminal.say(message, "bad")
        self.failed = True

    async def _listed(self, kind: Kind, items: AsyncIterator[Item]) -> list[Item]:
        """One kind that cannot be listed does not keep the others from being dealt with."""
        try:
            return [item async for item in items]
        except ApiError as error:
            if not error.status:
                raise InputError(str(error)) from error
            self._fail(f"cannot list {kind.resource}: {error}")
            return []

    async def resume_jobs(self) -> None:
        for kind in SUSPENDABLE.values():
            for release in await self._listed(kind, recorded(self.api, kind, self.schedulers)):
                named = f"{kind.name} {release.job.full_name}"
                if self.dry_run:
                    terminal.say(f"{named}: would be released")
                elif refusal := await write(self.api, release):
                    self._fail(f"{named}: {refusal.message}")
                else:
                    terminal.say(f"{named}: released")

    async def clear_marks(self) -> None:
        nodes = leftovers.documents(self.api, NODES)
        for node in await self._listed(
            NODES, (one async for one in nodes if leftovers.own_marks(one, self.schedulers))
        ):
            named = f"Node {node['metadata']['name']}"
            try:
                if not self.dry_run:
                    await leftovers.clear_marks(self.api, node, self.schedulers)
                terminal.say(f"{named}: marks against scale-down {'would be ' * self.dry_run}cleared")
            except ApiError as error:
                self._fail(f"{named}: {error}")

    async def list_what_is_left(self) -> None:
        names = self.schedulers or Settings().served_names
        controllers = [
            one
            for kind in leftovers.WITH_TEMPLATES
            for one in await self._listed(kind, leftovers.reliant(self.api, kind, names))
        ]
        pods = await self._listed(PODS, leftovers.reliant(self.api, PODS, names, fieldSelector="spec.nodeName="))
        left = [*_of_controllers(controllers), *_of_pods(pods), *await self._orders()]
        if DEFAULT_SCHEDULER in names:
            left.append(("your kube-scheduler may still call Berth", "take the extender out of its configuration"))
        for fact, cure in left:
            terminal.say(fact, "warning")
            terminal.say(f"  -> {cure}")
        if not (left or self.failed):
            terminal.say("Nothing names Berth any more.", "good")

    async def _orders(self) -> list[tuple[str, str]]:
        found = []
        for request in await self._listed(REQUESTS, leftovers.documents(self.api, REQUESTS)):
            meta = request["metadata"]
            record = formats.decode_if_sound((meta.get("annotations") or {}).get(keys.ORDER), formats.OrderRecord)
            if record and (not self.schedulers or record.scheduler in self.schedulers):
                fact = f"{REQUESTS.name} {meta['namespace']}/{meta['name']} orders {counted(record.nodes, 'node')}"
                found.append(
                    (fact, _kubectl(meta["namespace"], "delete", f"{REQUESTS.plural},podtemplates", meta["name"]))
                )
        return found


def _kubectl(namespace: str, *words: str) -> str:
    return shlex.join(["kubectl", "-n", namespace, *words])


def _of_controllers(controllers: list[Reliant]) -> list[tuple[str, str]]:
    """What a listed controller made is cured with it, but for a CronJob's runs, which outlast a change to it."""
    covering = {one.uid for one in controllers if not one.kind.name.endswith("CronJob")}
    return [
        (f"{one.kind.name} {one.namespace}/{one.name} names Berth".replace(" /", " "), _cure(one))
        for one in controllers
        if not (one.owner and one.owner["uid"] in covering)
    ]


def _cure(one: Reliant) -> str:
    places = " and ".join(path[1:].replace("/", ".") for path in one.fields)
    if one.owner and not one.owner["kind"].endswith("CronJob"):
        return f"make {one.owner['kind']} {one.owner['name']}, which owns it, again for another scheduler"
    if one.kind.resource in _CHANGEABLE:
        steps = json.dumps([{"op": "remove", "path": path} for path in one.fields], separators=(",", ":"))
        return _kubectl(one.namespace, "patch", one.kind.resource, one.name, "--type=json", "-p", steps)
    return f"the pods that it has yet to start will wait for ever; create it again without {places}"


def _of_pods(pods: list[Reliant]) -> list[tuple[str, str]]:
    """A pod's scheduler cannot be changed."""
    found, by_owner = [], dict[tuple[str, str, str], list[str]]()
    for pod in pods:
        if pod.owner:
            by_owner.setdefault((pod.owner["kind"], pod.namespace, pod.owner["name"]), []).append(pod.name)
        else:
            cure = "delete it, and create it again for another scheduler"
            found.append((f"Pod {pod.namespace}/{pod.name} waits for Berth", cure))
    for (kind, namespace, name), names in by_owner.items():
        fact = f"{kind} {namespace}/{name} has {counted(len(names), 'pod')} waiting for Berth"
        found.append(
            (
                fact,
                f"once it no longer names Berth: {_kubectl(namespace, 'delete', 'pods', '--ignore-not-found', *names)}",
            )
        )
    return found
