"""Commands that change a job's place in line. They write to the job itself, with the caller's Kubernetes rights."""

from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from scheduler.cli.completion import JobName
from scheduler.cli.options import Kubeconfig, KubeContext, OwnNamespace, split_name
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.kube.steering import Steering
    from scheduler.workloads.steering import Edit, Namespace


def _usual_namespace(job: str, kubeconfig: Path | None, context: str | None) -> str:
    from scheduler.client.kubeconfig import namespace_in

    return "" if "/" in job else namespace_in(kubeconfig, context)


def _steer(
    namespace: str,
    kubeconfig: Path | None,
    context: str | None,
    act: Callable[["Steering", "Namespace"], Awaitable[list[str]]],
) -> None:
    import asyncio

    from scheduler.cli import terminal
    from scheduler.kube.client import connect
    from scheduler.kube.steering import Steering
    from scheduler.model.settings import Settings

    async def main() -> list[str]:
        async with connect(kubeconfig, context) as api:
            steering = Steering(api, namespace)
            return await act(steering, await steering.read(Settings()))

    for line in asyncio.run(main()):
        terminal.say(line)


async def write_all(edits: Sequence[tuple["Steering", "Edit"]]) -> str:
    """Why not, if any is refused. All are tried dry first, so that a job is not left half done."""
    for dry in (True, False):
        for steering, edit in edits:
            if refusal := await steering.write(edit, dry):
                return refusal
    return ""


async def _write(steering: "Steering", edits: Sequence["Edit"]) -> str:
    return await write_all([(steering, edit) for edit in edits])


def hold(
    job: JobName, namespace: OwnNamespace = None, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """Keep a waiting job from starting. It keeps its age, and holds no room."""
    namespace, name = split_name(job, namespace or _usual_namespace(job, kubeconfig, context))

    async def act(steering: "Steering", jobs: "Namespace") -> list[str]:
        if refusal := await _write(steering, jobs.hold(name)):
            raise InputError(f"cannot hold {namespace}/{name}: {refusal}")
        return [f"{namespace}/{name} is held."]

    _steer(namespace, kubeconfig, context, act)


def release(
    job: JobName, namespace: OwnNamespace = None, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """Put a held job back in line, with its age."""
    namespace, name = split_name(job, namespace or _usual_namespace(job, kubeconfig, context))

    async def act(steering: "Steering", jobs: "Namespace") -> list[str]:
        if refusal := await _write(steering, edits := jobs.release(name)):
            raise InputError(f"cannot release {namespace}/{name}: {refusal}")
        return [f"{namespace}/{name} {'is released' if edits else 'was not held'}."]

    _steer(namespace, kubeconfig, context, act)


def top(
    job: JobName, namespace: OwnNamespace = None, kubeconfig: Kubeconfig = None, context: KubeContext = None
) -> None:
    """Put a job first among your own: those of its namespace, queue and priority step back behind it."""
    from itertools import groupby

    from scheduler.model.text import counted, listed

    namespace, name = split_name(job, namespace or _usual_namespace(job, kubeconfig, context))

    async def act(steering: "Steering", jobs: "Namespace") -> list[str]:
        (edits, higher), moved, refused = jobs.top(name), list[str](), dict[str, str]()
        for other, own in groupby(edits, lambda edit: edit.job):
            if refusal := await _write(steering, list(own)):
                refused[other] = refusal
            else:
                moved.append(other)
        if refused and not moved:
            raise InputError(f"cannot move {listed(refused)} back: {next(iter(refused.values()))}")
        outcome = f"is now ahead of {counted(len(moved), 'job')} ({listed(moved)})"
        lines = [f"{namespace}/{name} {outcome if moved else 'is first among its equals already'}."]
        lines += [f"Still ahead, as you may not change them: {listed(refused)}."] if refused else []
        return lines + ([f"Still ahead, by priority: {listed(higher)}. You could hold them."] if higher else [])

    _steer(namespace, kubeconfig, context, act)
