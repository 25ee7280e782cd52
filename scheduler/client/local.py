"""A dump or a live cluster, read once into an engine that decides nothing."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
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
from scheduler.model.cancellation import Cancellation, Cancelled
from scheduler.placement.jit import interpreting
from scheduler.placement.warm import is_warm, warm_up
from scheduler.queries.facts import Facts
from scheduler.queries.models import Answer
from scheduler.runtime.config import checked_settings
from scheduler.workloads.holders import holders_among
from topology.errors import InputError

_SHOWING_USE = ("Idle", "Queue", "Quota", "Explain")
_MOST_NODES_INTERPRETED = 128
_LONGEST_INTERPRETED = 2.0
"""Compiling the kernels takes a minute the first time, and loading them a second."""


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
        self._clock: Callable[[], float] = time.time
        self._engine = Engine(self.settings, self._clock)
        self._interpreter_seconds = _LONGEST_INTERPRETED
        self.load_kernels: Callable[[], None] = warm_up
        self._warnings, self._made_up, self.past = list[str](), False, past_of(self.settings)
        self._taken: float | None = time.time()
        self._use: UseSource | None = None

    def read_dump(self, dump: Dump, watch: Watch | None = None) -> None:
        """Times then count from when it was made."""
        values = list(to_model(dump.objects(self._warnings.append, watch), self.settings, self._warnings.append))
        self._taken, self._made_up = dump.taken, dump.generate is samples.demo_now
        if taken := dump.taken:
            self._clock = lambda: taken
            self._engine = Engine(self.settings, self._clock)
        for value in values:
            self._engine.apply(value)
        if self._made_up:
            self.past = DemoPast()

    def read_live(self, kubeconfig: Path | None, context: str | None) -> None:
        from scheduler.client.kubeconfig import namespace_in

        self.read_objects(read_live(kubeconfig, context, self._warnings.append))
        self.namespace = namespace_in(kubeconfig, context)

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
        snapshot = self.snapshot()
        age = time.time() - self._taken if self._taken else 0
        warnings = *filter(None, [snapshot.gpu_use.trouble]), *self._warnings
        return Facts(snapshot, age, warnings, self._made_up, past=self.past)

    def _read_gpu_use(self) -> None:
        self._use = self._use or use_source(self.settings, self._made_up)
        if self._use:
            self._engine.gpu_use_read(self._use.read(holders_among(self.snapshot().pods.values()), self._clock()))

    def ask(self, name: str, question: BaseModel) -> Answer:
        if name == "Usage" and self.past is None:
            raise InputError("use is counted by a running Berth, or by the recorder; give --server or --database")
        if name in _SHOWING_USE:
            self._read_gpu_use()
        facts = self.facts()
        if not is_warm() and len(self._engine.node_names) <= _MOST_NODES_INTERPRETED:
            with suppress(Cancelled):
                return self._interpreted(partial(respond, facts, name, question))
        self.load_kernels()
        return respond(facts, name, question)

    def _interpreted(self, answer: Callable[[], Answer]) -> Answer:
        """Raises Cancelled once all questions together have used up the time for that."""
        began = time.thread_time()
        try:
            with interpreting():
                return Cancellation(lambda: time.thread_time() > began + self._interpreter_seconds).run(answer)
        finally:
            self._interpreter_seconds -= time.thread_time() - began
