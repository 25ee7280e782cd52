"""Answers, for people."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import singledispatch

from scheduler.model.gpu_models import is_model
from scheduler.model.text import counted, listed, roughly
from scheduler.queries import models, use_wording
from scheduler.queries.blocks import Block, Line, Table, first_of, footer, spans
from scheduler.queries.history_wording import history_blocks, story
from scheduler.queries.parts import POD_HAS_NO_ROOM, POD_MOVES, OtherJobs, OtherNodes
from scheduler.queries.past_jobs import HistoryAnswer

_NODES_LISTED = 200
_UNNAMED_QUEUE = "(your namespace's)"
_UNITS = {"gpu": "GPUs", "cpu": "CPUs"}


def in_full(answer: models.Answer, own: Iterable[Block] | None = None) -> Iterator[Block]:
    yield from blocks(answer) if own is None else own
    waits = isinstance(answer, models.Explanation) and answer.state == "waiting"
    yield from footer(answer, " Every scheduling rule that applies was checked." if waits else "")


@singledispatch
def blocks(answer: models.Answer) -> Iterator[Block]:
    raise TypeError(f"no wording for {type(answer).__name__}")


def host_list(assignments: Sequence[models.Assignment]) -> Iterator[tuple[str, str]]:
    """Ranks and their nodes, with runs that count up together written as Slurm does: gpu-[001-064]."""
    groups: list[list[models.Assignment]] = []
    for seat in assignments:
        if groups and groups[-1][-1].node == seat.node:
            groups[-1].append(seat)
        else:
            groups.append([seat])
    runs: list[list[list[models.Assignment]]] = []
    for group in groups:
        last = runs[-1][-1] if runs else []
        if len(last) == len(group) and group[0].rank == last[-1].rank + 1 and group[0].node == _next(last[0].node):
            runs[-1].append(group)
        else:
            runs.append([group])
    for run in runs:
        first, end = run[0][0], run[-1][-1]
        ranks = f"{first.rank}-{end.rank}" if first is not end else str(first.rank)
        stem = first.node.rstrip("0123456789")
        yield ranks, f"{stem}[{first.node[len(stem) :]}-{end.node[len(stem) :]}]" if len(run) > 1 else first.node


def _next(name: str) -> str:
    following = re.sub(r"(?<![0-9])[0-9]{1,18}$", lambda digits: str(int(digits[0]) + 1).zfill(len(digits[0])), name)
    return "" if following == name else following


def _where(answer: models.PlacementAnswer) -> Iterator[Block]:
    if answer.spans:
        yield Line(f"Spans {spans(answer.spans, answer.missing_levels)}.")
    if slowest := answer.bottleneck:
        line = f"Slowest link: {slowest.link}"
        if slowest.inside_node != "none":
            how = "Berth chooses the cards, by" if slowest.cards == "chosen" else "predicted from"
            line += f"; inside a pod: {slowest.inside_node} ({how}: {', '.join(slowest.sources)})"
        yield Line(line)
        if slowest.caveat:
            yield Line(f"Note: {slowest.caveat}")
    yield Table(["Ranks", "Nodes"], list(host_list(answer.assignments)))


def _remedies(answer: models.PlacementAnswer) -> Iterator[Block]:
    if answer.remedies:
        yield Line("Any one of these makes it fit:")
    yield from (Line(f"  - {remedy.summary}") for remedy in answer.remedies)
    for remedy in answer.remedies:
        if remedy.action == "preempt":
            yield _losses("Would be preempted", remedy.losses)


def _others(others: Sequence[OtherJobs]) -> Iterator[Block]:
    def one(jobs: OtherJobs) -> str:
        return f"{jobs.jobs:,} {jobs.state}" + (f" ({counted(jobs.gpus, 'GPU')})" if jobs.gpus else "")

    if others:
        ahead = sum(jobs.ahead for jobs in others)
        yield Line(f"Other teams: {', '.join(map(one, others))}{f'; {ahead:,} ahead of you' if ahead else ''}.")


def _losses(heading: str, losses: Sequence[models.Loss]) -> Table:
    rows = [(one.name, one.pods, one.gpus, f"{one.gpu_hours:,.10g}") for one in losses]
    return Table([heading, "Pods", "GPUs", "GPU-hours lost"], rows)


@blocks.register
def _placement(answer: models.PlacementAnswer) -> Iterator[Block]:
    if answer.fits:
        proof = ", and no placement is closer" if answer.exact else " (the best found, not proved the best)"
        yield Line(f"Fits{proof}.", "good")
        yield from _where(answer)
    elif answer.cause == models.UNKNOWN_FIT:
        yield Line(f"Cannot tell: {answer.reason}", "strong")
    else:
        yield Line(f"Does not fit ({answer.cause}): {answer.reason}", "bad")
        yield from _remedies(answer)


@blocks.register
def _explanation(answer: models.Explanation) -> Iterator[Block]:
    cause = f" ({answer.cause})" if answer.cause else ""
    members = f"{answer.members} of {counted(answer.minimum, 'member')}"
    if answer.members > answer.minimum > 0:
        members = f"{counted(answer.members, 'member')}, with a minimum of {answer.minimum:,}"
    if answer.members > answer.minimum == 1:
        members = counted(answer.members, "pod")
    yield Line(f"{answer.name}: {answer.state}{cause}, {members}", "strong")
    if answer.reason:
        yield Line(answer.reason)
    if answer.place_in_line and "in line" not in answer.reason:
        yield Line(f"It is number {answer.place_in_line:,} in line.")
    if answer.blocked_by:
        yield Line(f"It waits for {', '.join(answer.blocked_by)}.")
    if answer.latest_start_seconds is not None:
        yield Line(f"Estimated start: {_starts(answer)}.")
    if answer.best_spans == answer.spans != {}:
        yield Line("No closer placement is free now.")
    elif answer.best_spans:
        yield Line(f"Best now possible: {spans(answer.best_spans, answer.missing_levels)}.")
    yield from use_wording.job_use(answer)
    if answer.assignments:
        yield from _where(answer)
    yield from _remedies(answer)
    for job in reversed(answer.past):
        yield from story(job)


blocks.register(HistoryAnswer, history_blocks)


@blocks.register
def _capacity(answer: models.CapacityAnswer) -> Iterator[Block]:
    yield Table(
        ["Model", "Resource", "Kind", "Nodes", "Total", "Free", "Held", "Unavailable", "Booked"],
        [devices.model_dump(exclude={"partly_used", "free_mebibytes"}).values() for devices in answer.devices],
    )
    for one in filter(lambda devices: devices.partly_used, answer.devices):
        yield Line(
            f"{one.model}: {one.free_mebibytes:,} MiB more are free on {counted(one.partly_used, 'shared card')}"
        )
    part = f"{answer.gpu_memory:,} MiB on " if answer.gpu_memory else ""
    yield Line(f"Room for {counted(answer.slots, 'pod')} of {part}{counted(answer.gpus_per_pod, 'GPU')}.", "strong")
    largest = ", ".join(f"{pods:,} in one {level}" for level, pods in answer.largest_gang.items())
    yield Line(f"Largest such gang: {largest}")
    yield Line(f"Free GPUs that such pods cannot use: {answer.fragmented_gpus:,}")
    yield Line(f"Free GPUs stranded for lack of CPU or memory: {answer.stranded_gpus:,}")
    yield Table(
        ["Queue", "GPUs", "Guaranteed", "Limit", "Waiting", "Parent"],
        [queue.model_dump().values() for queue in answer.queues],
    )
    yield Table(
        ["Spread wider than it need be", "Now", "Best now possible"],
        [(gang.name, spans(gang.spans), spans(gang.best_spans)) for gang in answer.spread_gangs],
    )
    yield from _others(answer.others)
    yield Table(
        ["Suspect node", "Avoided by", "Until", "Why"],
        [(one.name, "everyone" if one.closed else "one job", one.until, one.reason) for one in answer.suspect_nodes],
    )


@blocks.register
def _drain(answer: models.DrainAnswer) -> Iterator[Block]:
    yield from drain_plan(answer)
    broken = sum(gang.outcome != "shrinks" for gang in answer.gangs)
    broken += sum(one.jobs for one in answer.others if one.state not in ("shrinks", POD_MOVES, POD_HAS_NO_ROOM))
    cost = f"would break {counted(broken, 'gang')} and idle {counted(answer.idle_gpus, 'GPU')} elsewhere"
    yield Line(f"With kubectl, a drain of {listed(answer.nodes)} {cost}. Nothing was drained.", "strong")
    yield Table(
        ["Gang", "Loses", "Idle GPUs", "Then", "On"],
        [
            (
                one.name,
                f"{one.members_lost} of {one.members}",
                one.idle_gpus,
                one.outcome,
                listed({*one.moves.values()}),
            )
            for one in answer.gangs
        ],
    )
    pods = [(pod.name, pod.gpus, "its job fails" if pod.fails else pod.to or "no room") for pod in answer.pods]
    yield Table(["Pod", "GPUs", "Goes to"], pods)
    yield from _others(answer.others)
    if answer.blocking_budgets:
        yield Line(f"These PodDisruptionBudgets would hold it up: {', '.join(answer.blocking_budgets)}")


def drain_plan(answer: models.DrainAnswer) -> Iterator[Block]:
    def then(job: models.DrainedJob) -> str:
        if job.action == "stays":
            return f"{job.why}, so only --force stops it"
        return "; ".join(filter(None, [f"starts on {listed(job.to)}" if job.to else "waits for room", job.why]))

    actions = Counter(job.action for job in answer.jobs)
    tally = ", ".join(f"{count:,} {action}" for action, count in actions.items()) or "none"
    yield Line(f"With --apply, of the jobs that a drain of {listed(answer.nodes)} concerns: {tally}.", "strong")
    yield Table(
        ["Job", "GPUs", "Action", "Notice", "GPU-hours lost", "Then"],
        [
            (
                job.name,
                job.gpus,
                job.action,
                roughly(job.notice_seconds) if job.notice_seconds else None,
                f"{job.gpu_hours_lost:,g}",
                then(job),
            )
            for job in answer.jobs
        ],
    )


@blocks.register
def _defrag(answer: models.DefragAnswer) -> Iterator[Block]:
    yield Line(answer.summary, "strong")
    yield Table(["Pod", "From", "To"], [(move.name, move.source, move.to) for move in answer.moves])
    yield _losses("Restarts", answer.losses)


def _node_line(node: models.NodeAnswer) -> str:
    slices = [f"{count} {resource} free" for resource, count in node.slices.items()]
    if any(0 < card.used < 1 or card.state for card in node.cards):
        slices.append("cards used: " + " ".join(card.state or f"{card.used:.0%}" for card in node.cards))
    owners = listed({f"{use.owner} (held)" if use.held else use.owner for use in node.uses})
    details = [f"{node.free}/{node.gpus}" if node.gpus else "", node.product, *slices, node.state, owners]
    return "  ".join(filter(None, [node.name, *details]))


@blocks.register(models.TopologyAnswer)
def topology(answer: models.TopologyAnswer, all_nodes: bool = False) -> Iterator[Block]:
    with_nodes, inside = all_nodes or len(answer.nodes) <= _NODES_LISTED, dict[int, list[tuple[str, int | None]]]()
    for index, domain in enumerate(answer.domains):
        label = f"{domain.level} {domain.name}  {domain.free:,}/{domain.gpus:,} free"
        inside.setdefault(domain.parent, []).append((label, index))
    for node in answer.nodes if with_nodes else ():
        inside.setdefault(node.domain, []).append((_node_line(node), None))

    def below(index: int, indent: str) -> Iterator[Line]:
        for label, child in inside.get(index, ()):
            yield Line(indent + label, "" if child is None else "strong")
            yield from () if child is None else below(child, indent + "  ")

    rest = answer.other_nodes or OtherNodes(nodes=0, gpus=0, free=0)
    free, total = rest.free + sum(one.free for one in answer.nodes), rest.gpus + sum(one.gpus for one in answer.nodes)
    yield Line(f"{counted(rest.nodes + len(answer.nodes), 'node')}, {free:,} of {counted(total, 'GPU')} free", "strong")
    yield from below(-1, "  ")
    if rest.nodes:
        yield Line("You may not list nodes, so only those with your pods are named.", "faint")
    if not with_nodes:
        yield Line("Add --nodes to list the nodes.", "faint")
    schemes = ", ".join(f"{name} ({counted(count, 'node')})" for name, count in answer.schemes.items())
    yield Line(f"Label scheme: {schemes or 'none found; name your labels in the setting topology.levels'}")
    if links := Counter(node.links for node in answer.nodes if node.gpus):
        yield Line("Links inside nodes from: " + ", ".join(f"{source} ({count:,})" for source, count in links.items()))
    for level in answer.levels:
        if unplaced := [node.name for node in answer.nodes if level in node.missing_levels]:
            yield Line(f"Without a {level} label: {listed(unplaced, 10)}")


def _starts(job: models.QueuedJob | models.Explanation) -> str:
    if job.earliest_start_seconds is None or job.latest_start_seconds is None:
        return "unknown"
    earliest, latest = roughly(job.earliest_start_seconds), roughly(job.latest_start_seconds)
    if not job.earliest_start_seconds:
        return f"within {latest}" if job.latest_start_seconds else "now"
    return f"in {latest}" if earliest == latest else f"in {earliest} to {latest}"


@blocks.register
def _queue(answer: models.QueueAnswer) -> Iterator[Block]:
    measured = any(job.activity is not None for job in answer.jobs)
    yield Table(
        [
            "#",
            "Job",
            "State",
            "Queue",
            "Priority",
            "GPUs",
            *["Busy"] * measured,
            "Age",
            "Elapsed",
            "Nodes",
            "Starts",
            "Waits for",
            "Why",
        ],
        [
            (
                job.position,
                f"{job.namespace}/{job.name}",
                f"{job.state} ({job.running_pods:,} of {job.pods:,} run)"
                if 0 < job.running_pods < job.pods
                else job.state,
                job.queue or None,
                job.priority,
                job.gpus,
                *[use_wording.activity(job)] * measured,
                roughly(job.age_seconds),
                None if job.elapsed_seconds is None else roughly(job.elapsed_seconds),
                first_of(job.nodes),
                _starts(job) if job.position else None,
                first_of(job.blocked_by),
                job.reason or job.advice,
            )
            for job in answer.jobs
        ],
    )
    states = Counter(job.state for job in answer.jobs)
    yield Line(", ".join(f"{count:,} {state}" for state, count in states.items()) + "." if states else "No jobs.")
    yield from _others(answer.others)


def _amounts(amounts: Mapping[str, float]) -> str | None:
    def one(key: str, amount: float) -> str:
        return f"{amount / 2**30:,g}Gi" if key == "memory" else f"{amount:,g} {_UNITS.get(key, key)}"

    within = [key for key in amounts if is_model(key) and "gpu" in amounts]
    texts = {key: one(key, amount) for key, amount in amounts.items() if key not in within}
    if within:  # Side by side, they would read as a sum.
        texts["gpu"] += f" ({', '.join(one(key, amounts[key]) for key in within)})"
    return ", ".join(texts.values()) or None


def _if_known(number: float | None, form: str) -> str | None:
    return None if number is None else format(number, form)


@blocks.register
def _quota(answer: models.QuotaAnswer) -> Iterator[Block]:
    yield Table(
        ["Queue", "Guaranteed", "Limit", "Used", "Borrowed", "Past use", "Share", "Fair share", "Waiting"],
        [
            (
                "  " * one.depth + (one.name or _UNNAMED_QUEUE),
                *map(_amounts, (one.guaranteed, one.limit, one.used)),
                _amounts({key: amount for key, amount in one.borrowed.items() if amount}),
                _if_known(one.decayed_usage, ",.1f"),
                _if_known(one.share, ".1%"),
                _if_known(one.fair_share, ".1%"),
                one.waiting_jobs,
            )
            for one in answer.queues
        ],
    )
    for one in filter(lambda queue: queue.lenders, answer.queues):
        lent = (f"{_amounts({lent.resource: lent.amount})} from {lent.queue}" for lent in one.lenders)
        yield Line(f"Queue {one.name or _UNNAMED_QUEUE} borrows {listed(list(lent))}.")
    yield from use_wording.queue_use(answer.queues)
    for one in filter(lambda queue: queue.below_guarantee_seconds, answer.queues):
        causes = ", ".join(f"{cause} {roughly(seconds)}" for cause, seconds in one.below_guarantee_seconds.items())
        in_all = roughly(sum(one.below_guarantee_seconds.values()))
        yield Line(f"In the last 7 days, queue {one.name} had jobs waiting below its guarantee for {in_all}: {causes}.")
    for one in filter(lambda queue: queue.owed_gpus, answer.queues):
        yield Line(f"Queue {one.name} waits for {counted(one.owed_gpus, 'GPU')} within its guarantee.", "warning")
        yield Table(
            ["Borrower", "Has borrowed", "Jobs", "Why it is not back"],
            [(lent.queue, _amounts({lent.resource: lent.amount}), listed(lent.jobs), lent.why) for lent in one.loans],
        )
    yield Table(
        ["Booking", "State", "Domain", "Nodes", "From", "Until", "For"],
        [
            (one.name, one.state, one.domain, one.nodes, one.start, one.until, ", ".join(one.queues) or "maintenance")
            for one in answer.bookings
        ],
    )


@blocks.register
def _idle(answer: models.IdleAnswer) -> Iterator[Block]:
    yield from use_wording.idle_blocks(answer)
    yield from _others(answer.others)


blocks.register(models.UsageAnswer, use_wording.usage_blocks)
