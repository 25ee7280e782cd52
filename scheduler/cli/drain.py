"""`berth drain` says what emptying some nodes would do. With `--apply` it empties them, with the caller's rights."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated

import typer

from scheduler.cli.ask import answer_to, show
from scheduler.cli.options import Json, Source, with_source
from topology.errors import InputError

if TYPE_CHECKING:
    from scheduler.queries.models import DrainAnswer, NodeAnswer, TopologyAnswer


@with_source
def drain(
    source: Source,
    nodes: Annotated[list[str] | None, typer.Argument(metavar="[NODE]...")] = None,
    domain: Annotated[str | None, typer.Option(metavar="LEVEL=NAME", help="Every node of a domain.")] = None,
    every: Annotated[bool, typer.Option("--all", help="Every node that has GPUs. It needs --by.")] = False,
    by: Annotated[
        str | None, typer.Option(metavar="LEVEL", help="In turns, each once the last has been uncordoned.")
    ] = None,
    at_once: Annotated[int, typer.Option(min=1, help="How many domains each turn takes.")] = 1,
    apply: Annotated[bool, typer.Option("--apply", help="Cordon the nodes, and move or suspend their jobs.")] = False,
    force: Annotated[bool, typer.Option("--force", help="Also stop what would fail or be lost for it.")] = False,
    wait: Annotated[
        float | None, typer.Option(min=0, metavar="SECONDS", help="Give up if a turn has not emptied by then.")
    ] = None,
    as_json: Json = False,
) -> None:
    """What draining these nodes would do. With --apply, it empties them without failing their jobs."""
    names = [name for entry in nodes or () for name in entry.split(",") if name]
    if apply and (source.snapshots or source.demo):
        raise InputError("--apply needs a live cluster")
    if every and (names or domain or not by):
        raise InputError("--all takes no nodes or domain, and needs --by, such as --by leaf")
    if at_once > 1 and not by:
        raise InputError("--at-once needs --by, such as --by leaf")
    is_remote = apply and source.server and not source.kube_token
    planner = source._replace(kubeconfig=None, context=None) if is_remote else source
    if not (by or apply):
        return show(answer_to(planner, "Drain", nodes=names, domain=domain), as_json)
    chosen = None if every else answer_to(planner, "Drain", nodes=names, domain=domain).nodes
    turns = _turns(answer_to(planner, "Topology"), chosen, by, at_once) if by else [chosen or []]
    if apply:
        return _apply(source, planner, turns, bool(by), force, math.inf if wait is None else wait, as_json)
    for turn in turns:
        show(answer_to(planner, "Drain", nodes=turn), as_json)


def _turns(topology: "TopologyAnswer", chosen: Sequence[str] | None, level: str, at_once: int) -> list[list[str]]:
    """A node that is in no domain of that level counts as one by itself."""
    if (level := level.strip().lower()) not in topology.levels:
        raise InputError(f"there is no level {level[:80]!r}; the levels are {', '.join(topology.levels)}")

    def domain_of(node: "NodeAnswer") -> int | str:
        at = node.domain
        while at >= 0 and topology.domains[at].level != level:
            at = topology.domains[at].parent
        return at if at >= 0 else node.name

    wanted, domains = set(chosen or ()), dict[int | str, list[str]]()
    for node in topology.nodes:
        if node.name in wanted or (chosen is None and (node.gpus or node.slices)):
            domains.setdefault(domain_of(node), []).append(node.name)
    groups = list(domains.values())
    return [[name for group in groups[at : at + at_once] for name in group] for at in range(0, len(groups), at_once)]


def _apply(
    source: Source, planner: Source, turns: list[list[str]], rolling: bool, force: bool, timeout: float, as_json: bool
) -> None:
    import asyncio
    from functools import partial

    from scheduler.cli import terminal
    from scheduler.client.emptying import Emptying, NotEmptied
    from scheduler.kube.client import connect
    from scheduler.kube.draining import Draining
    from scheduler.queries.blocks import printable
    from scheduler.queries.wording import drain_plan

    def plan(nodes: Sequence[str]) -> "DrainAnswer":
        answer: DrainAnswer = answer_to(planner, "Drain", nodes=nodes)
        return answer

    def show_plan(answer: "DrainAnswer") -> None:
        return show(answer, as_json) if as_json else terminal.show(drain_plan(answer))

    say = partial(typer.echo, err=as_json)

    async def main() -> None:
        async with connect(source.kubeconfig, source.context) as api:
            emptying = Emptying(Draining(api), plan, show_plan, lambda text: say(printable(text)), force, timeout)
            await (emptying.in_turns(turns) if rolling else emptying.empty(turns[0]))

    try:
        asyncio.run(main())
    except NotEmptied as why:
        terminal.warn(f"{why}. The nodes stay cordoned, and the same command goes on from here")
        raise typer.Exit(1) from None
    except KeyboardInterrupt:
        terminal.warn("interrupted. The nodes stay cordoned, and the same command goes on from here")
        raise typer.Exit(130) from None
