"""Hosts the core on one event loop, which owns all mutable state. Long work goes to threads, on snapshots."""

import asyncio
import logging
import math
import time
from collections.abc import Callable, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol, TypeVar

from scheduler.gangs.scheduler import Scheduler
from scheduler.kube.dump import Raw, snapshot_chunks
from scheduler.model.actions import Action, Answer, Bind, Decision, Nominate, Note, Remove, Report, Work
from scheduler.model.objects import ClusterObject, Key
from scheduler.model.settings import Settings
from scheduler.placement.warm import warm_up
from scheduler.queries.facts import Facts
from scheduler.runtime.metrics import Metrics

log = logging.getLogger("berth")
Result = TypeVar("Result")

_COALESCE_SECONDS = 0.01
_MEASURE_SECONDS = 15
_MOST_WARNINGS = 200


class Unavailable(Exception):
    """The cluster has not been read yet."""


class Busy(Exception):
    """Too many queries at once."""


class Backend(Protocol):
    """A live cluster or a dump."""

    offline: bool

    @property
    def age(self) -> float: ...
    @property
    def leading(self) -> bool: ...
    async def run(self) -> None: ...
    def post(self, action: Nominate | Report | Note) -> None: ...
    def nominating(self, uids: Iterable[str]) -> bool: ...
    async def bind(self, action: Bind) -> str: ...
    async def remove(self, action: Remove) -> str: ...
    async def objects(self) -> Iterable[Raw]: ...


class Service:
    backend: Backend

    def __init__(self, settings: Settings, read_only: bool = False) -> None:
        self.settings, self.read_only = settings, read_only
        self.core = Scheduler(settings, time.time)
        self.metrics = Metrics()
        self.metrics.read_only.set(read_only)
        self.metrics.leader.set_function(lambda: self.core.context.active)
        self.metrics.staleness.set_function(lambda: 0 if self.backend.offline else self.backend.age)
        self.core.line.timer = self.metrics.plan_seconds.time
        self.problems: dict[str, str] = {"kernels": "compiling"}
        """By source: what keeps Berth from being ready."""
        self._loaded = self._stopping = False
        self._warnings: dict[str, None] = {}
        self._waiters: dict[str, list[asyncio.Future[str]]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._pump: asyncio.TimerHandle | None = None
        self._pump_at, self._rest_until = math.inf, 0.0
        # One thread for queries: more would only take turns at the GIL, and away from the verbs.
        self._query_thread, self._work_threads = ThreadPoolExecutor(1, "query"), ThreadPoolExecutor(2, "work")
        self._queries = 0
        self._measuring, self._exporting = asyncio.Lock(), asyncio.Lock()

    async def run(self) -> None:
        async def warm() -> None:
            await asyncio.get_running_loop().run_in_executor(self._work_threads, warm_up)
            self.status("kernels", "")
            while True:
                await self.measure()
                await asyncio.sleep(_MEASURE_SECONDS)

        await asyncio.gather(warm(), self.backend.run())

    async def stop(self) -> None:
        """Lets go of plans with nothing bound, and lets binds that are under way finish."""
        self._stopping = True
        self.refresh()
        self.flush()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=self.settings.timing.bind_retry)
        self.flush()
        for threads in (self._query_thread, self._work_threads):
            threads.shutdown(wait=False, cancel_futures=True)

    def apply(self, value: ClusterObject) -> None:
        self.core.apply(value)
        self.poke()

    def remove(self, key: Key) -> None:
        self.core.remove(key)
        self.poke()

    def warn(self, message: str) -> None:
        if message not in self._warnings:
            log.warning(message)
            self._warnings[message] = None
            if len(self._warnings) > _MOST_WARNINGS:
                del self._warnings[next(iter(self._warnings))]

    def status(self, source: str, problem: str) -> None:
        if problem and self.problems.get(source) != problem:
            log.warning("not deciding", extra={"fields": {"source": source, "problem": problem}})
            self.problems[source] = problem
        elif not problem:
            self.problems.pop(source, None)
        self.refresh()

    def refresh(self) -> None:
        self._loaded |= not self.problems
        active = not (self.problems or self.read_only or self._stopping) and self.backend.leading
        if active != self.core.context.active:
            log.info("deciding" if active else "standing by")
            self.core.set_active(active)
        self.poke()

    def poke(self, delay: float = _COALESCE_SECONDS) -> None:
        """Events are coalesced, and passes take at most half of the loop's time."""
        when = max(time.monotonic() + delay, self._rest_until)
        if when < self._pump_at and self._loaded:
            if self._pump:
                self._pump.cancel()
            self._pump_at = when
            self._pump = asyncio.get_running_loop().call_later(when - time.monotonic(), self._advance)

    def _advance(self) -> None:
        began = time.monotonic()
        self._pump, self._pump_at = None, math.inf
        try:
            self._carry_out(self.core.advance())
            self._rest_until = 2 * time.monotonic() - began
        except Exception:
            log.exception("a pass failed")
            self._rest_until = time.monotonic() + 1
        if (due := self.core.next_due) < math.inf:
            self.poke(max(due - time.time(), _COALESCE_SECONDS))

    def flush(self) -> None:
        """After a call into the core from outside a pass."""
        self._carry_out(self.core.take_actions())
        self.poke()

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
                case Bind():
                    self._spawn(self._bind(action))
                case Remove():
                    self._spawn(self._remove(action))
                case Work():
                    self._spawn(self._work(action))
                case _:
                    self.backend.post(action)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _bind(self, action: Bind) -> None:
        if action.delay:
            await asyncio.sleep(action.delay)
        self.core.attempts.bind_finished(action.pod.uid, await self.backend.bind(action))
        self.flush()

    async def _remove(self, action: Remove) -> None:
        self.core.removal_finished(action, await self.backend.remove(action))
        self.flush()

    async def _work(self, work: Work[Any]) -> None:
        result = None
        try:
            result = await asyncio.get_running_loop().run_in_executor(self._work_threads, work.run)
        except Exception:
            log.exception("a search failed")
        work.finish(result)
        self.flush()

    async def bind(self, uid: str, namespace: str, name: str, node: str) -> str:
        """Waits for the rest of the gang. Cancelling the last caller withdraws the member's arrival."""
        error = self.core.verbs.bind(uid, namespace, name, node)
        if error is not None:
            self.flush()
            return error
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
                    self.core.attempts.withdraw(uid)
                    self.flush()

    def facts(self) -> Facts:
        if not self._loaded:
            raise Unavailable("; ".join(f"{source}: {problem}" for source, problem in list(self.problems.items())[:3]))
        if self.core.context.cache.dirty:
            self._carry_out(self.core.advance())
        stale = [f"the data may be stale, and Berth is not deciding: {problem}" for problem in self.problems.values()]
        return Facts(self.core.snapshot(), self.backend.age, (*stale[:1], *self._warnings))

    async def ask(self, question: Callable[[Facts], Result]) -> Result:
        if self._queries >= self.settings.max_concurrent_queries:
            raise Busy(f"{self._queries} queries are already under way; try again shortly")
        loop, running = asyncio.get_running_loop(), self._query_thread.submit(question, self.facts())
        self._queries += 1
        # Counted until the thread is done with it, even if the caller goes away first.
        running.add_done_callback(lambda _: loop.is_closed() or loop.call_soon_threadsafe(self._query_ended))
        return await asyncio.wrap_future(running)

    async def export(self) -> bytes:
        """Reads the source again, since the core keeps no Kubernetes objects. One at a time, as it is costly."""
        if self._exporting.locked():
            raise Busy("a snapshot is already being made; try again shortly")
        async with self._exporting:
            taken, objects = time.time() - self.backend.age * self.backend.offline, await self.backend.objects()
            return await self.ask(lambda _: b"".join(snapshot_chunks(objects, taken)))

    def _query_ended(self) -> None:
        self._queries -= 1

    async def measure(self) -> None:
        async with self._measuring:
            if self._loaded and not self._stopping and time.time() - self.metrics.measured_at >= 1:
                try:
                    await asyncio.get_running_loop().run_in_executor(
                        self._query_thread, self.metrics.measure, self.facts()
                    )
                except Exception:
                    log.exception("measuring failed")
