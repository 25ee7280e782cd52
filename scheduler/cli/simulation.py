"""`berth simulate`."""

import json
from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from scheduler.cli import terminal
from scheduler.cli.options import Source
from scheduler.cli.sources import facts_of, settings_of
from scheduler.kube import samples
from scheduler.kube.dump import Dump, to_model
from scheduler.model.node import Node
from scheduler.model.settings import Settings
from scheduler.sim.outages import Outages
from scheduler.sim.replay import POLICIES, REQUEUE, Outcome, Scenario, replay
from scheduler.sim.trace import read_trace
from topology.errors import InputError


def run_simulation(
    source: Source,
    trace: Path,
    size: int | None,
    policies: Sequence[str],
    slowdown: float,
    deadlines: bool,
    outages: Outages | None,
    plot: Path | None,
    as_json: bool,
) -> None:
    known = (*POLICIES, REQUEUE)
    if "all" in policies:
        policies = known if outages else POLICIES
    if unknown := [name for name in policies if name not in known]:
        raise InputError(f"unknown policy {unknown[0]!r}; the valid ones are all, {', '.join(known)}")
    if plot and (plot.suffix.lower() not in (".png", ".svg", ".pdf") or not plot.parent.is_dir()):
        raise InputError("--plot takes a .png, .svg or .pdf file in a folder that exists")
    if plot and not find_spec("matplotlib"):
        raise InputError("--plot needs matplotlib; install Berth with its extra, as in pip install '.[plot]'")
    jobs, settings = read_trace(trace), settings_of(source)
    scenario = Scenario(_nodes(source, size, settings), jobs, settings, slowdown, deadlines, outages)
    with terminal.progress() as bars:
        outcomes = [
            replay(scenario, name, partial(bars.advance, bars.add_task(name, total=len(jobs)))) for name in policies
        ]
    if as_json:
        print(json.dumps({"outcomes": [outcome.model_dump() for outcome in outcomes]}, indent=2))
    else:
        show_outcomes(outcomes)
    if plot:
        from scheduler.sim.plot import draw

        draw({trace.name: outcomes}, plot)


def _nodes(source: Source, size: int | None, settings: Settings) -> list[Node]:
    if size is None:
        return [node for node in facts_of(source).snapshot.view.fleet.nodes if node]
    if source.snapshots or source.demo or source.kubeconfig or source.context:
        raise InputError("give either --nodes or a cluster")
    fleet = Dump(generate=partial(samples.fleet, size)).objects(lambda warning: None)
    return [node for node in to_model(fleet, settings, terminal.warn) if isinstance(node, Node)]


def show_outcomes(outcomes: Sequence[Outcome]) -> None:
    def name(outcome: Outcome) -> str:
        return f"{outcome.policy}*" if outcome.reimplementation else outcome.policy

    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.2%}"

    def span(seconds: float) -> str:
        return (
            f"{seconds:.0f} s"
            if seconds < 120
            else f"{seconds / 60:.0f} min"
            if seconds < 7200
            else f"{seconds / 3600:.1f} h"
        )

    terminal.table(
        ["Policy", "Jobs", "Not run", "Allocation", "Fewest leaves", "Stranded GPUs", "Preemptions"],
        [
            (
                name(o),
                o.jobs,
                o.not_run,
                percent(o.allocation),
                percent(o.fewest_domains),
                f"{o.stranded_gpus:.1f}",
                o.preemptions,
            )
            for o in outcomes
        ],
    )
    terminal.table(
        ["Job size", "Policy", "Jobs", "Wait p50", "p90", "p99"],
        sorted(
            (
                (size, name(outcome), waits.jobs, span(waits.p50), span(waits.p90), span(waits.p99))
                for outcome in outcomes
                for size, waits in outcome.wait_seconds.items()
            ),
            key=lambda row: row[0],
        ),
    )
    if any(len(outcome.gpu_hours) > 1 for outcome in outcomes):
        rows = [(queue, name(one), round(hours)) for one in outcomes for queue, hours in one.gpu_hours.items()]
        terminal.table(["Queue", "Policy", "GPU-hours"], sorted(rows))
    if any(outcome.node_failures for outcome in outcomes):
        terminal.table(
            ["Policy", "Node failures", "Goodput"], [(name(o), o.node_failures, percent(o.goodput)) for o in outcomes]
        )
        terminal.table(
            ["Job size", "Policy", "Interruptions", "Mean time lost"],
            sorted(
                (size, name(outcome), lost.interruptions, span(lost.seconds / lost.interruptions))
                for outcome in outcomes
                for size, lost in outcome.lost_to_failures.items()
            ),
        )
    if any(outcome.reimplementation for outcome in outcomes):
        terminal.say("* A re-implementation of the rule for choosing nodes, not that scheduler itself.", "dim")
