"""A dump or a live cluster, read once into an engine that decides nothing."""

import time
from collections.abc import Iterable
from pathlib import Path

from pydantic import BaseModel

from scheduler.analysis.snapshot import Snapshot
from scheduler.api.queries import respond
from scheduler.client.past import DemoPast, past_of
from scheduler.dcgm.sources import UseSource, use_source
from scheduler.engine import Engine
from scheduler.kube import samples
from scheduler.kube.dump import Dump, Raw, Warn, Watch, to_model
from scheduler.model.actions import Fault
from scheduler.placement.warm import warm_up
from scheduler.queries.facts import Facts
from scheduler.queries.models import Answer
from scheduler.runtime.config import checked_settings
from scheduler.workloads.holders import holders_among

_SHOWING_USE = ("Idle", "Queue", "Quota", "Explain")


def read_live(kubeconfig: Path | None, context: str | None, warn: Warn) -> list[Raw]:
    from scheduler.client.kubeconfig import run_apart
    from scheduler.kube.client import connect
    from scheduler.kube.watch import list_everything

    async def read() -> list[Raw]:
        async with connect(kubeconfig, context) as api:
            return await list_everything(api, warn)

    return run_apart(read())


class Local:
    namespace = "default"

    def __init__(self, settings_file: Path | None) -> None:
        self.settings = checked_settings(settings_file)
        self._engine = Engine(self.settings, time.time)
        self._warnings, self._made_up, self.past = list[str](), False, past_of(self.settings)
        self._taken: float | None = time.time()
        self._use: UseSource | None = None

    def read_dump(self, dump: Dump, watch: Watch | None = None) -> None:
        self.read_objects(dump.objects(self._warnings.append, watch))
        self._taken, self._made_up = dump.taken, dump.generate is samples.demo
        if self._made_up:
            self.past = DemoPast()

    def read_live(self, kubeconfig: Path | None, context: str | None) -> None:
        self.read_objects(read_live(kubeconfig, context, self._warnings.append))

    def read_objects(self, objects: Iterable[Raw]) -> None:
        for value in to_model(objects, self.settings, self._warnings.append):
            self._engine.apply(value)

    def snapshot(self) -> Snapshot:
        while not self._engine.up_to_date:
            for action in self._engine.advance():
                if isinstance(action, Fault):
                    self._warnings.append(f"Berth failed on {action.gang}: {action.error!r}")
        return self._engine.snapshot()

    def facts(self) -> Facts:
        warm_up()
        snapshot = self.snapshot()
        age = time.time() - self._taken if self._taken else 0
        warnings = *filter(None, [snapshot.gpu_use.trouble]), *self._warnings
        return Facts(snapshot, age, warnings, self._made_up, past=self.past)

    def _read_gpu_use(self) -> None:
        self._use = self._use or use_source(self.settings, self._made_up)
        if self._use:
            self._engine.gpu_use_read(self._use.read(holders_among(self.snapshot().pods.values()), time.time()))

    def ask(self, name: str, question: BaseModel) -> Answer:
        if name in _SHOWING_USE:
            self._read_gpu_use()
        return respond(self.facts(), name, question)
