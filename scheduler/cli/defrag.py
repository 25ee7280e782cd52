"""`berth defrag` shows a plan of moves. With `--apply` it asks for them on the pods, with the caller's rights."""

import time
from typing import TYPE_CHECKING, Annotated, Any

import typer

from scheduler.cli.ask import show
from scheduler.cli.options import Json, OwnNamespace, Source, split_name, with_source
from scheduler.cli.steer import write_all
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.queries.models import MovedPod


@with_source
def defrag(
    source: Source,
    job: Annotated[str | None, typer.Option("--for", metavar="NAMESPACE/NAME", help="A job that waits.")] = None,
    namespace: OwnNamespace = None,
    apply: Annotated[bool, typer.Option("--apply", help="Have Berth move these jobs.")] = False,
    as_json: Json = False,
) -> None:
    """Which movable jobs to restart elsewhere, so that a waiting job starts or part-used nodes are emptied."""
    from scheduler.cli import terminal
    from scheduler.cli.sources import asker_of
    from scheduler.client.asking import question_for

    if apply and (source.snapshots or source.demo):
        raise InputError("--apply needs a live cluster")
    planner = (
        source._replace(kubeconfig=None, context=None) if apply and source.server and not source.kube_token else source
    )
    asker = asker_of(planner)
    namespace, name = split_name(job or "", namespace or (asker.namespace if job and "/" not in job else ""))
    answer: Any = asker.ask("Defrag", question_for("Defrag", namespace=namespace, name=name))
    if apply and any("/" not in loss.name for loss in answer.losses):
        raise InputError("the plan also moves other teams' jobs, so only someone who may patch those can apply it")
    if apply and answer.moves:
        _consent(source, answer.moves)
    show(answer, as_json)
    if answer.moves and not as_json:
        terminal.say("Berth is asked to move them, if that still helps." if apply else "Nothing moves without --apply.")


def _consent(source: Source, moves: "list[MovedPod]") -> None:
    import asyncio

    from scheduler.kube.client import connect
    from scheduler.kube.steering import Steering
    from scheduler.model.settings import Settings

    by_namespace: dict[str, dict[str, str]] = {}
    for move in moves:
        namespace, name = split_name(move.name, None)
        by_namespace.setdefault(namespace, {})[name] = move.source

    async def main() -> str:
        async with connect(source.kubeconfig, source.context) as api:
            edits = []
            for namespace, nodes in by_namespace.items():
                jobs = await (steering := Steering(api, namespace)).read(Settings())
                edits += [(steering, edit) for edit in jobs.consent_to_moves(nodes, time.time())]
            return await write_all(edits)

    if refusal := asyncio.run(main()):
        raise InputError(f"cannot ask for the moves: {refusal}")
