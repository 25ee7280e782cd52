"""Hosts the engine on one event loop, which owns all mutable state. Long work goes to threads, on snapshots."""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, Protocol, TypeVar

from scheduler.engine import Engine
from scheduler.kube.dump import Raw, snapshot_chunks
from scheduler.model.actions import (
    WITHHELD,
    Action,
    Answer,
    Bind,
    Decision,
    Fault,
    Lane,
    Notice,
    Planned,
    Refusal,
    Remove,
    SetSuspended,
    Stopped,
    Work,
    Write,
)
from scheduler.model.history import Past
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.settings import Settings
from scheduler.placement.warm import warm_up
from scheduler.queries.facts import Facts
from scheduler.queries.sight import EVERYTHING, Sight
from scheduler.runtime.callers import Caller, Callers
from scheduler.runtime.metrics import Metrics
from scheduler.runtime.peers import Peers
from scheduler.runtime.questions import Busy, Questions
from scheduler.runtime.writes import Writes

log = logging.getLogger("berth")
Result = TypeVar("Result")

_COALESCE_SECONDS = 0.01
_LULL_SECONDS, _MOST_BETWEEN_PASSES = 0.008, 0.05
"""While events stream in, a pass waits for a lull. Each would go over a gathering gang again."""
_WATCH_FIRST_SECONDS = 0.1
_CATCH_UP_SECONDS = 1.0
_MEASURE_SECONDS, _LEAST_BETWEEN_MEASURES = 15, 1
_STALE_SECONDS = 120
_MOST_WARNINGS = 200
_REWOUND = "berth: the cluster has gone back to an earlier state, and is being read again"
_THREADS = {Lane.PLAN: 4, Lane.SEARCH: 4, Lane.REPORT: 1, Lane.USE: 1}


class Unavailable(Exception):
    """The cluster has not been read yet, or the API server cannot say who is asking."""


class Backend(Protocol):
    """A live cluster or a dump."""

    offline: bool

    @property
    def peers(self) -> Peers | None:
        """None where there is no Lease."""

    @property
    def callers(self) -> Callers | None:
        """None where Kubernetes tokens are not accepted."""

    @property
    def age(self) -> float: ...
    @property
    def leading(self) -> bool: ...
    @property
    def may_write(self) -> bool:
        """It leads, and its watches have caught up."""

    async def run(self) -> None: ...
    async def stop(self) -> None: ...
    def post(self, action: Notice) -> None: ...
    def nominating(self, uids: Iterable[str]) -> bool: ...
    async def bind(self, action: Bind) -> Refusal | None: ...
    async def remove(self, action: Remove) -> Refusal | None: ...
    async def write(self, action: SetSuspended) -> Refusal | None: ...
    async def objects(self, caller: Caller) -> Iterable[Raw]: ...


class Service:
    backend: Backend

    def __init__(self, settings: Settings, read_only: bool = False, only_offered: bool = False) -> None:
        self.settings, self.read_only = settings, read_only
        self.engine = Engine(settings, time.time, only_offered=only_offered)
        self.past: Past | None = None
        """Only questions read it, in their threads."""
        self.metrics = Metrics()
        self.metrics.read_only.set(read_only)
        self.metrics.leader.set_function(lambda: self.engine.deciding)
        self.metrics.staleness.set_function(lambda: 0 if self.backend.offline else self.backend.age)
        self.problems: dict[str, str] = {"kernels": "compiling"}
        """By source: what keeps Berth from being ready."""
        self.chores: list[Callable[[], Awaitable[None]]] = []
        """They run for as long as the service does."""
        self._loaded = self._caught_up = self._stopping = False
        self._warnings: dict[str, None] = {}
        self._troubles: dict[str, str] = {}
        self._logged: set[str] = set()
        self._waiters: dict[str, list[asyncio.Future[str]]] = {}
        self._pump: asyncio.TimerHandle | None = None
        self._pump_at, self._rest_until = math.inf, 0.0
        self._heard_at = self._passed_at = -math.inf
        self._threads = {lane: ThreadPoolExecutor(count, lane) for lane, count in _THREADS.items()}
        self._questions, self._writes = Questions(settings, self.facts), Writes(self._write)
        self._measure_now, self._exporting = asyncio.Event(), asyncio.Lock()

    async def run(self) -> None:
        await asyncio.gather(self._warm_and_measure(), self.backend.run(), *(chore() for chore in self.chores))

    async def _warm_and_measure(self) -> None:
        await asyncio.to_thread(warm_up)
        self.status("kernels", "")
        while True:
            began = time.monotonic()
            self._measure_now.clear()
            try:
                await asyncio.to_thread(self._measure, await self.facts())
            except Unavailable:
                self._measure_now.set()
            except Exception:
                log.exception("measuring failed")
            await asyncio.sleep(max(_LEAST_BETWEEN_MEASURES, time.monotonic() - began))
            with suppress(TimeoutError):
                await asyncio.wait_for(self._measure_now.wait(), _MEASURE_SECONDS)

    def _measure(self, facts: Facts) -> None:
        self.metrics.measure(facts)
        for warning in set(facts.snapshot.warnings) - self._logged:
            log.warning(warning)
        self._logged = set(facts.snapshot.warnings)

    def measure_soon(self) -> None:
        """For the next scrape. This one does not wait."""
        self._measure_now.set()

    async def stop(self) -> None:
        """Lets go of plans with nothing bound, and lets binds that are under way finish."""
        self._stopping = True
        self.refresh()
        self.flush()
        await self._writes.finish(self.settings.timing.bind_retry)
        self.flush()
        await self.backend.stop()
        self._questions.close()
        for threads in self._threads.values():
            threads.shutdown(wait=False, cancel_futures=True)

    def apply(self, value: ClusterObject) -> None:
        self.engine.apply(value)
        self._heard_at = time.monotonic()
        self.schedule_pass()

    def remove(self, key: Key) -> None:
        self.engine.remove(key)
        self._heard_at = time.monotonic()
        self.schedule_pass()

    def keys(self, kind: str) -> list[Key]:
        return self.engine.keys(kind)

    def goes_back(self, value: ClusterObject) -> bool:
        return self.engine.goes_back(value)

    def forget_cluster(self) -> None:
        """Nothing is answered or decided until it has been read again."""
        self.stand_by()
        self._carry_out([*self.engine.take_actions(), *(Answer(uid, _REWOUND) for uid in self._waiters)])
        self.engine.forget_cluster()
        self._loaded = self._caught_up = False

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            log.warning(message)
            self._warnings[message] = None
            if len(self._warnings) > _MOST_WARNINGS:
                del self._warnings[next(iter(self._warnings))]

    def trouble(self, source: str, message: str) -> None:
        """A warning that stands until its source clears it."""
        if message and self._troubles.get(source) != message:
            log.warning(message)
        self._troubles[source] = message

    def reconfigure(self, settings: Settings) -> None:
        self.settings = settings
        self.engine.reconfigure(settings)
        self.schedule_pass()

    def status(self, source: str, problem: str) -> None:
        if problem and self.problems.get(source) != problem:
            log.warning("not deciding", extra={"fields": {"source": source, "problem": problem}})
            self.problems[source] = problem
        elif not problem:
            self.problems.pop(source, None)
        self.refresh()

    def refresh(self) -> None:
        self._loaded |= not self.problems
        self._set_deciding(not (self.problems or self.read_only or self._stopping) and self.backend.may_write)

    def stand_by(self) -> None:
        self._set_deciding(False)

    def _set_deciding(self, deciding: bool) -> None:
        if deciding != self.engine.deciding:
            log.info("deciding" if deciding else "standing by")
            self.engine.set_deciding(deciding)
        self.schedule_pass()

    def schedule_pass(self, delay: float = _COALESCE_SECONDS) -> None:
        """Events are coalesced, and passes leave a third of the loop's time to the verbs and the watches."""
        when = max(time.monotonic() + delay, self._rest_until)
        if when < self._pump_at and self._loaded:
            if self._pump:
                self._pump.cancel()
            self._pump_at = when
            self._pump = asyncio.get_running_loop().call_later(when - time.monotonic(), self._advance)

    def _advance(self) -> None:
        began = time.monotonic()
        self._pump, self._pump_at = None, math.inf
        if began < min(self._heard_at + _LULL_SECONDS, self._passed_at + _MOST_BETWEEN_PASSES):
            return self.schedule_pass(_LULL_SECONDS / 2)
        self._passed_at = began
        try:
            self._carry_out(self.engine.advance())
            self._rest_until = time.monotonic() + (time.monotonic() - began) / 2
        except Exception:
            log.exception("a pass failed")
            self._rest_until = time.monotonic() + 1
        if (due := self.engine.next_due) < math.inf:
            self.schedule_pass(max(due - time.time(), _COALESCE_SECONDS))

    def flush(self) -> None:
        """After a call into the engine from outside a pass."""
        self._carry_out(self.engine.take_actions())
        self.schedule_pass()

    def _carry_out(self, actions: list[Action]) -> None:
        for action in actions:
            match action:
                case Answer():
                    for waiter in self._waiters.pop(action.uid, ()):
                        if not waiter.done():
                            waiter.set_result(action.error)
                case Decision():
                    log.info(action.what, extra={"fields": {"gang": action.gang, **action.details}})
                    self.metrics.record(action)
                case Planned():
                    self.metrics.plan_seconds.observe(action.seconds)
                case Stopped():
                    self.metrics.stopped.labels(action.queue, action.cause).inc()
                case Fault():
                    log.error("internal error", exc_info=action.error, extra={"fields": {"gang": action.gang}})
                case Bind() | Remove() | SetSuspended():
                    self._writes.put(action)
                case Work():
                    running = asyncio.get_running_loop().run_in_executor(self._threads[action.lane], action.run)
                    running.add_done_callback(partial(self._work_finished, action))
                case _:
                    self.backend.post(action)

    def clear_to_send(self, action: Notice | Write) -> bool:
        """The gate is asked again as each request leaves. Asking it here spares the engine a needless judgement."""
        return self.backend.may_write and not self.read_only and self.engine.clear_to_send(action)

    async def _send(self, action: Write) -> Refusal | None:
        if isinstance(action, Bind):
            return await self.backend.bind(action)
        return await (self.backend.remove(action) if isinstance(action, Remove) else self.backend.write(action))

    async def _write(self, action: Write) -> None:
        refusal: Refusal | None = WITHHELD
        try:
            if self.clear_to_send(action):
                refusal = await self._send(action)
        except Exception:
            log.exception("a write failed")
            refusal = Refusal("Berth failed on the write; its log has the details")
        if isinstance(action, Bind) and not (refusal or self.backend.offline or action.pod.uid in self._waiters):
            # Nobody awaits the reply. If the watch shows the bound pod first, it is booked once and not twice.
            asyncio.get_running_loop().call_later(_WATCH_FIRST_SECONDS, self._write_finished, action, None)
        else:
            self._write_finished(action, refusal)

    def _write_finished(self, action: Write, refusal: Refusal | None) -> None:
        try:
            self.engine.write_finished(action, refusal)
        except Exception:
            log.exception("internal error in the result of a write")
        self.flush()

    def _work_finished(self, work: Work[Any], running: asyncio.Future[Any]) -> None:
        if not running.cancelled():
            self.engine.work_finished(work, running.result())
            self.flush()

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str:
        """Waits for the rest of the gang. Cancelling the last caller withdraws the member's arrival."""
        reply = self.engine.bind(uid, namespace, name, node)
        if not reply.waits:
            self.flush()
            return reply.error
        waiter: asyncio.Future[str] = asyncio.get_running_loop().create_future()
        self._waiters.setdefault(uid, []).append(waiter)
        self.flush()
        try:
            return await waiter
        finally:
            if waiter in (others := self._waiters.get(uid, [])):
                others.remove(waiter)
                if not others:
                    del self._waiters[uid]
                    self.engine.withdraw(uid)
                    self.flush()

    async def facts(self) -> Facts:
        if not self._loaded:
            raise Unavailable("; ".join(f"{source}: {problem}" for source, problem in list(self.problems.items())[:3]))
        # After the start every gang is waited for. Later, a flood of events must not keep a question waiting.
        give_up_at = time.monotonic() + _CATCH_UP_SECONDS if self._caught_up else math.inf
        while not self.engine.up_to_date and time.monotonic() < give_up_at:
            self._carry_out(self.engine.advance())
            if not self.engine.up_to_date:
                await asyncio.sleep(0)
        self._caught_up = True
        stale = [f"the data may be stale, and Berth is not deciding: {problem}" for problem in self.problems.values()]
        if not self.backend.offline and self.backend.age > _STALE_SECONDS:
            stale.append("the data may be stale: the API server has been silent for minutes")
        snapshot = self.engine.snapshot()
        if self.backend.offline and self.backend.age:  # Times count from when the dump was made.
            snapshot = replace(snapshot, now=time.time() - self.backend.age)
        return Facts(
            snapshot,
            self.backend.age,
            (*filter(None, [snapshot.gpu_use.trouble, *self._troubles.values()]), *self._warnings),
            notices=tuple(stale[:1]),
            past=self.past,
        )

    async def namespaces(self) -> frozenset[str]:
        return (await self.facts()).namespaces

    async def ask(self, question: Callable[[Facts], Result], sight: Sight = EVERYTHING) -> Result:
        return await self._questions.ask(question, sight)

    async def export(self, caller: Caller) -> bytes:
        """Reads the source again, since the engine keeps no Kubernetes objects. One at a time, as it is costly."""
        if self._exporting.locked():
            raise Busy("a snapshot is already being made; try again shortly")
        async with self._exporting:
            taken, objects = time.time() - self.backend.age * self.backend.offline, await self.backend.objects(caller)
            return await self.ask(lambda _: b"".join(snapshot_chunks(objects, taken, caller.sight.namespaces)))
