"""`berth simulate`."""

import csv
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from scheduler.cli import terminal
from scheduler.cli.options import Source
from scheduler.cli.sources import load_kernels, local_of, remote_of
from scheduler.kube import samples
from scheduler.kube.dump import Dump, to_model
from scheduler.kube.files import text_documents
from scheduler.model.node import Node
from scheduler.model.settings import Settings
from scheduler.model.text import counted, listed, roughly
from scheduler.placement.fleet import Fleet
from scheduler.placement.purchases import copies
from scheduler.queries.models import WhatIf
from scheduler.runtime.config import checked_settings
from scheduler.sim.outages import Outages
from scheduler.sim.outcome import Course, Outcome, Recorded
from scheduler.sim.replay import BASELINES, POLICIES, REQUEUE, Scenario, needs_cards, recorded, replay_each
from scheduler.sim.trace import read_trace
from topology.errors import InputError

_RECORDED = "what happened"
_JOB_COLUMNS = ("submit", "start", "end", "gpus", "restarts", "leaves")


def run_simulation(
    source: Source,
    trace: Path,
    size: int | None,
    bought: WhatIf,
    policies: Sequence[str],
    slowdown: float,
    deadlines: bool,
    saves: bool,
    outages: Outages | None,
    plot: Path | None,
    jobs_out: Path | None,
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
    if jobs_out and len(policies) > 1:
        raise InputError("--jobs-out takes the jobs of one policy; run it once for each")
    if jobs_out and (jobs_out.is_dir() or not jobs_out.parent.is_dir() or jobs_out.resolve() == trace.resolve()):
        raise InputError("--jobs-out takes a file in a folder that exists, other than the trace")
    (jobs, notes), settings = read_trace(trace), checked_settings(source.config)
    jobs = [job._replace(saves=True) for job in jobs] if saves else jobs
    nodes = _nodes(source, size, settings)
    added = [node for _, node in copies(Fleet(nodes), bought.like, bought.add)] if bought.add else []
    scenario = Scenario([*nodes, *added], jobs, settings, slowdown, deadlines, outages)
    happened = recorded(replace(scenario, nodes=nodes))
    if added:
        notes.append(f"the replay has {counted(len(added), 'node')} added, as {bought.add:,} more like {bought.like}")
    if needs_cards(nodes, jobs):
        notes.append("some jobs ask for part of a GPU, so every node is replayed as if it ran HAMi's device plugin")
    if settings.queues and (unknown_queues := {job.queue for job in jobs} - {"", *settings.queues}):
        notes.append(f"the settings have no queue {listed(unknown_queues)}, so those jobs are in the default one")
    if (settings.queues or settings.bookings) and (blind := [name for name in policies if name in BASELINES]):
        notes.append(f"the baselines ({listed(blind)}) ignore the queues and bookings, which only Berth keeps to")
    load_kernels()
    with terminal.progress() as bars:
        played = [
            replay_each(scenario, name, partial(bars.advance, bars.add_task(name, total=len(jobs))))
            for name in policies
        ]
    outcomes = [outcome for outcome, _ in played]
    if cut_short := max(outcome.cut_short for outcome in outcomes):
        notes.append(f"{counted(cut_short, 'job')} reached a queue's time limit, and count in no delay")
    for one in filter(lambda outcome: outcome.idle_gpu_hours, outcomes):
        stopped = counted(one.stopped_as_idle, "job")
        notes.append(
            f"under {one.policy}, idle jobs held {one.idle_gpu_hours:,.0f} GPU-hours, and it stopped {stopped}"
        )
    if not any(outcome.jobs for outcome in outcomes):
        raise InputError(f"no job of {trace} can run: each has no GPUs, or exceeds the cluster or its queue's limit")
    if as_json:
        report = {"outcomes": [one.model_dump() for one in outcomes], "recorded": happened and happened.model_dump()}
        print(json.dumps(report | {"warnings": notes}, indent=2))
    else:
        show_outcomes(outcomes, happened)
        for note in notes:
            terminal.warn(note)
    if jobs_out:
        _write_jobs(played[0][1], jobs_out)
    if plot:
        from scheduler.sim.plot import draw

        draw({trace.name: outcomes}, plot)


def _write_jobs(courses: Sequence[Course], file: Path) -> None:
    def plain(number: float | None) -> str:
        return "" if number is None else f"{number:.3f}".rstrip("0").removesuffix(".")

    rows = (
        map(plain, (one.job.submit, one.start, one.end, one.job.gpus * one.job.part, one.restarts, one.leaves))
        for one in sorted(courses, key=lambda one: one.job.line)
    )
    try:
        with file.open("w", newline="") as stream:
            csv.writer(stream, lineterminator="\n").writerows([_JOB_COLUMNS, *rows])
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error


def _nodes(source: Source, size: int | None, settings: Settings) -> list[Node]:
    if size is not None:
        if source.is_local or source.server:
            raise InputError("give either --nodes or a cluster")
        dump = Dump(generate=partial(samples.fleet, size))
    elif remote := remote_of(source._replace(config=None)):
        dump = Dump(generate=partial(text_documents, remote.call("/v1/snapshot").decode(errors="replace")))
    else:
        return [node for node in local_of(source).facts().snapshot.view.fleet.nodes if node]
    values = to_model(dump.objects(lambda warning: None), settings, terminal.warn)
    return [node for node in values if isinstance(node, Node)]


def show_outcomes(outcomes: Sequence[Outcome], happened: Recorded | None = None) -> None:
    def name(outcome: Outcome) -> str:
        return f"{outcome.policy}*" if outcome.reimplementation else outcome.policy

    def percent(share: float | None) -> str | None:
        return None if share is None else f"{share:.2%}"

    past = [(_RECORDED, happened)] if happened else []
    waited: list[tuple[str, Outcome | Recorded]] = [*past, *((name(outcome), outcome) for outcome in outcomes)]
    terminal.table(
        ["Policy", "Mean delay", "By GPU", "Longest", "Done twice", "Take-backs"],
        [
            (name(o), *map(roughly, (delay.mean, delay.by_gpu, delay.longest)), percent(o.done_twice), o.take_backs)
            for o in outcomes
            if (delay := o.delay_seconds)
        ],
    )
    terminal.table(
        ["Policy", "Jobs", "Not run", "Allocation", "Fewest leaves", "Stranded GPUs", "Preemptions"],
        [(label, one.jobs, None, percent(one.allocation), None, None, None) for label, one in past]
        + [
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
                (size, label, waits.jobs, roughly(waits.p50), roughly(waits.p90), roughly(waits.p99))
                for label, outcome in waited
                for size, waits in outcome.wait_seconds.items()
            ),
            key=lambda row: row[0],
        ),
    )
    if any(len(outcome.gpu_hours) > 1 for outcome in outcomes):
        rows = [(queue, name(one), round(hours)) for one in outcomes for queue, hours in one.gpu_hours.items()]
        terminal.table(["Queue", "Policy", "GPU-hours"], sorted(rows))
    rows_of_moves = [(name(one), one.moves, percent(one.lost_to_moves)) for one in outcomes if one.moves]
    terminal.table(["Policy", "Moves", "GPU time lost to them"], rows_of_moves)
    if any(outcome.node_failures for outcome in outcomes):
        terminal.table(
            ["Policy", "Node failures", "Goodput"], [(name(o), o.node_failures, percent(o.goodput)) for o in outcomes]
        )
        terminal.table(
            ["Job size", "Policy", "Interruptions", "Mean time lost"],
            sorted(
                (size, name(outcome), lost.interruptions, roughly(lost.seconds / lost.interruptions))
                for outcome in outcomes
                for size, lost in outcome.lost_to_failures.items()
            ),
        )
    if any(outcome.reimplementation for outcome in outcomes):
        terminal.say("* A re-implementation of its rule, not that scheduler itself.", "faint")
