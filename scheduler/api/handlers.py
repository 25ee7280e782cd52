"""The extender verbs, once, for both HTTP and gRPC."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress

from scheduler.gangs.verbs import LONGEST_LINGER, Filtered
from scheduler.kube import wire
from scheduler.kube.nodes import decode_node
from scheduler.kube.pods import decode_pod
from scheduler.runtime.service import Service


class Extender:
    def __init__(self, service: Service) -> None:
        self._service, self._core = service, service.core
        verbs = ("filter", "prioritize", "bind", "preempt")
        self._seconds = {verb: service.metrics.verb_seconds.labels(verb) for verb in verbs}

    async def filter(
        self, pod: wire.Pod, names: Sequence[str], nodes: Sequence[wire.Node] = (), dry: bool = False
    ) -> Filtered:
        with self._seconds["filter"].time():
            seen = decode_pod(pod)
            if dry:
                return self._core.verbs.preview(seen, names)
            if self._service.backend.offline:  # On a live cluster a node could come back from its deletion this way.
                known = self._core.context.ledger.nodes
                for node in [
                    decode_node(node, self._service.settings) for node in nodes if node.metadata.name not in known
                ]:
                    self._core.apply(node)
            filtered = self._core.filter(seen, names)
            self._service.flush()
        if not (filtered.passed or seen.refusal or self._service.backend.offline):
            await self._linger(seen.uid)
        return filtered

    async def _linger(self, uid: str) -> None:
        """Keeps kube-scheduler on this member until the others are nominated. A refusal costs three writes."""
        gang = self._core.context.cache.of.get(uid)
        with suppress(TimeoutError):
            async with asyncio.timeout(LONGEST_LINGER):
                while self._core.verbs.about_to_start(uid) or (
                    gang and gang.attempt and self._service.backend.nominating(gang.attempt.nodes)
                ):
                    await asyncio.sleep(0.01)

    def prioritize(self, pod: wire.Pod, names: Sequence[str]) -> list[int]:
        with self._seconds["prioritize"].time():
            return (
                self._core.verbs.prioritize(decode_pod(pod), names) if self._core.context.active else [0] * len(names)
            )

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str:
        with self._seconds["bind"].time():
            return await self._service.bind(uid or f"{namespace}/{name}", namespace, name, node)

    def preempt(self, pod: wire.Pod, victims: Mapping[str, Sequence[str]]) -> list[str]:
        with self._seconds["preempt"].time():
            seen = decode_pod(pod)
            self._core.observe(seen)
            self._service.flush()
            return self._core.verbs.preempt(seen, victims)

    @property
    def node_names(self) -> Mapping[str, int]:
        """The same object until the nodes change."""
        return self._core.context.ledger.fleet.rows
