"""The extender verbs, once, for both HTTP and gRPC."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress

from scheduler.engine import LONGEST_LINGER, Filtered
from scheduler.kube.nodes import decode_node
from scheduler.kube.pods import decode_pod
from scheduler.model import wire
from scheduler.model.pod import Pod
from scheduler.runtime.service import Service


class Extender:
    def __init__(self, service: Service) -> None:
        self._service, self._engine = service, service.engine
        verbs = ("filter", "prioritize", "bind", "preempt")
        self._seconds = {verb: service.metrics.verb_seconds.labels(verb) for verb in verbs}

    async def filter(
        self, pod: wire.Pod, names: Sequence[str], nodes: Sequence[wire.Node] = (), dry: bool = False
    ) -> Filtered:
        with self._seconds["filter"].time():
            seen = decode_pod(pod)
            if dry:
                return self._engine.preview(seen, names)
            if self._service.backend.offline:
                return await self._filter_offline(seen, names, nodes)
            filtered = self._engine.filter(seen, names)
            self._service.flush()
        if not filtered.passed and (not seen.refusal or self._engine.is_being_taken_over(seen.uid)):
            await self._linger(seen.uid)
        return filtered

    async def _filter_offline(self, seen: Pod, names: Sequence[str], nodes: Sequence[wire.Node]) -> Filtered:
        """No nomination will bring the caller back, so it waits for a plan that is being made."""
        for node in nodes:  # On a live cluster a node could come back from its deletion this way.
            if not self._engine.has_node(node.metadata.name):
                self._engine.apply(decode_node(node, self._service.settings))
        filtered = self._engine.filter(seen, names)
        self._service.flush()
        if not filtered.passed and self._engine.is_planning(seen.uid):
            await _while(lambda: self._engine.is_planning(seen.uid), self._service.settings.timing.search)
            filtered = self._engine.filter(seen, names)
            self._service.flush()
        return filtered

    async def _linger(self, uid: str) -> None:
        """Keeps kube-scheduler on this member until the others are nominated or bound. A refusal costs three writes."""

        def worth_waiting() -> bool:
            filling_up = self._engine.is_filling_up(uid)
            if waits := filling_up or self._service.backend.nominating(self._engine.planned_with(uid)):
                self._engine.postpone_nudges()
            return waits or self._engine.is_being_taken_over(uid)

        await _while(worth_waiting, LONGEST_LINGER)

    def prioritize(self, pod: wire.Pod, names: Sequence[str]) -> list[int]:
        with self._seconds["prioritize"].time():
            return self._engine.prioritize(decode_pod(pod), names)

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str:
        with self._seconds["bind"].time():
            return await self._service.bind(uid or f"{namespace}/{name}", namespace, name, node)

    def preempt(self, pod: wire.Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        with self._seconds["preempt"].time():
            allowed = self._engine.preempt(decode_pod(pod), victims)
            self._service.flush()
            return allowed

    @property
    def node_names(self) -> Mapping[str, int]:
        """The same object until the nodes change."""
        return self._engine.node_names


async def _while(condition: Callable[[], bool], longest: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(longest):
            while condition():
                await asyncio.sleep(0.01)
