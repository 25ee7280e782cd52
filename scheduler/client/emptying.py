"""Carries a drain out, and says how far it has come.

It asks the running Berth to stop its own jobs, by an annotation on their pods, and evicts the other pods itself. The
annotation lapses unless it is renewed, so a command that was killed leaves nothing behind but the cordon.
"""

import asyncio
import math
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from scheduler.analysis.movable import CONSENT_SECONDS, consent_ends
from scheduler.kube.client import ApiError
from scheduler.kube.draining import Draining
from scheduler.model import keys
from scheduler.model.pod import Pod
from scheduler.model.text import counted, listed, roughly, timestamp
from scheduler.queries.models import DrainAnswer, DrainedJob
from topology.errors import InputError

_LOOK_SECONDS, _BETWEEN_PLANS = 2.0, 10.0
_BERTH_ANSWERS_WITHIN = 60.0


class NotEmptied(Exception):
    """The nodes stay cordoned. The message says what is left."""


def _harm(job: DrainedJob, pod: Pod) -> str:
    if pod.binding and not job.by_berth:
        return f"Berth placed it, and these settings do not serve {pod.scheduler}; give --server, or Berth's --config"
    return job.why if job.action == "stays" else ""


@dataclass(eq=False)
class Emptying:
    _draining: Draining
    _plan: Callable[[Sequence[str]], DrainAnswer]
    _on_plan: Callable[[DrainAnswer], None]
    _say: Callable[[str], None]
    _force: bool
    _timeout: float = math.inf
    """For each set of nodes."""
    _job_of: dict[str, DrainedJob] = field(default_factory=dict, init=False)
    """By the name of each pod."""
    _planned_at: float = field(default=-math.inf, init=False)
    _asked: dict[str, tuple[Pod, float]] = field(default_factory=dict, init=False)
    """By UID, with when it first was."""
    _said: dict[str, str] = field(default_factory=dict, init=False)
    """By job."""

    async def in_turns(self, turns: Sequence[Sequence[str]]) -> None:
        """Each waits until those before it are back in service. Nodes that were cordoned already are not waited for."""
        for number, turn in enumerate(turns, 1):
            nodes = await self._draining.nodes()
            due = [name for name in turn if name in nodes and nodes[name] != (False, True)]
            self._say(f"Turn {number:,} of {len(turns):,}: {listed(turn)}{'' if due else ' had it already'}.")
            if due:
                await self.empty(due, in_service=[name for name in due if not nodes[name][0]])
            if due and number < len(turns):
                await self._await_return(due)
        nodes = await self._draining.nodes()
        for name in (name for turn in turns for name in turn if name in nodes and nodes[name][1]):
            await self._draining.forget_turn(name)

    async def _await_return(self, names: Collection[str]) -> None:
        self._say("The next turn begins once these have been uncordoned or deleted.")
        while True:
            with suppress(ApiError):
                if (True, True) not in map((await self._draining.nodes()).get, names):
                    return
            await asyncio.sleep(_LOOK_SECONDS)

    async def empty(self, nodes: Sequence[str], in_service: Collection[str] = ()) -> None:
        """Raises NotEmptied. Those `in_service` are marked as having had their turn."""
        await self._cordon(nodes, in_service)
        self._on_plan(await self._plan_again(nodes))
        try:
            await self._see_out(frozenset(nodes), time.monotonic() + self._timeout)
        finally:
            await self._call_off()
        self._say(f"{listed(nodes)} {'is' if len(nodes) == 1 else 'are'} empty, and cordoned.")

    async def _cordon(self, nodes: Sequence[str], in_service: Collection[str]) -> None:
        """All is tried dry first, so that a caller who lacks a right changes nothing."""
        try:
            for pod in {pod.namespace: pod for pod in await self._draining.pods_on(nodes)}.values():
                await self._draining.ask_to_leave(pod, time.time(), dry=True)
            for dry in (True, False):
                for node in nodes:
                    notes = {keys.DRAIN_TURN: timestamp(time.time())} if node in in_service else {}
                    await self._draining.cordon(node, notes, dry=dry)
        except ApiError as error:
            raise InputError(f"cannot drain {listed(nodes)}: {error}") from error

    async def _plan_again(self, nodes: Collection[str]) -> DrainAnswer:
        answer = await asyncio.to_thread(self._plan, sorted(nodes))
        self._job_of |= {name: job for job in answer.jobs for name in job.pods}
        self._planned_at = time.monotonic()
        return answer

    async def _see_out(self, nodes: Collection[str], deadline: float) -> None:
        while True:
            try:
                if not await self._look(nodes):
                    return
            except ApiError as error:
                if not error.passing:
                    raise InputError(f"cannot go on with the drain: {error}") from error
                self._tell("The API server", str(error))
            if time.monotonic() >= deadline:
                raise NotEmptied(f"{listed(nodes)} did not empty within {roughly(self._timeout)}")
            await asyncio.sleep(_LOOK_SECONDS)

    async def _look(self, nodes: Collection[str]) -> bool:
        """False once they are empty."""
        pods = await self._draining.pods_on(nodes)
        unplanned = any(pod.full_name not in self._job_of and not pod.terminating for pod in pods)
        if unplanned and time.monotonic() >= self._planned_at + _BETWEEN_PLANS:
            await self._plan_again(nodes)
        jobs: dict[str, list[Pod]] = {}
        for pod in pods:
            jobs.setdefault(job.name if (job := self._job_of.get(pod.full_name)) else pod.full_name, []).append(pod)
        for name in sorted(self._said.keys() - jobs.keys()):
            if self._said.pop(name) and "/" in name:
                self._say(f"{name}: has left; {counted(len(jobs), 'job')} to go")
        staying = []
        for name, own in sorted(jobs.items()):
            job, running = self._job_of.get(own[0].full_name), [pod for pod in own if not pod.terminating]
            if job and running and not self._force and (harm := _harm(job, running[0])):
                staying.append(f"{name} ({harm})")
            elif job and running:
                self._tell(name, await self._send_away(job, running))
            else:
                self._tell(name, "is not in the plan, as when its node has failed" if running else "is stopping")
        if staying and len(staying) == len(jobs):
            raise NotEmptied(f"what is left cannot be stopped unharmed: {listed(staying)}; let it end, or add --force")
        return bool(jobs)

    async def _send_away(self, job: DrainedJob, pods: Sequence[Pod]) -> str:
        """Returns how it stands."""
        now = time.time()
        try:
            for pod in pods:
                if not job.by_berth:
                    await self._draining.evict(pod)
                elif consent_ends(pod, now, keys.DRAIN) < now + CONSENT_SECONDS / 2:
                    self._asked.setdefault(pod.uid, (pod, now))
                    await self._draining.ask_to_leave(pod, now)
        except ApiError as error:
            if not error.passing:
                raise
            return f"waits: {error}"
        if not job.by_berth:
            return "is stopping"
        if stop_at := min(filter(None, (pod.stop_at for pod in pods)), default=None):
            return f"has until {timestamp(stop_at)} to save"
        since = self._asked.setdefault(pods[0].uid, (pods[0], now))[1]
        if job.action != "stays" and job.why:
            return job.why
        is_late = now > since + _BERTH_ANSWERS_WITHIN
        return "has not been stopped; see its Events, and that Berth runs" if is_late else "is asked to leave"

    def _tell(self, name: str, state: str) -> None:
        if self._said.get(name) != state:
            self._said[name] = state
            self._say(f"{name}: {state}")

    async def _call_off(self) -> None:
        """For those that still run. Berth then withdraws their notices."""
        asked, self._asked = self._asked, {}
        with suppress(ApiError):
            for pod in await self._draining.pods_on({pod.node for pod, _ in asked.values()}):
                if pod.uid in asked:
                    await self._draining.ask_to_leave(pod, None)
