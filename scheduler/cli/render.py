"""Answers, for people."""

from collections import Counter
from collections.abc import Mapping
from itertools import groupby

from rich.tree import Tree

from scheduler.cli.terminal import console, say, table, text, warn
from scheduler.model.text import counted, listed
from scheduler.queries import models

_NODES_LISTED = 200


def _spans(spans: Mapping[str, int]) -> str:
    return ", ".join(f"{level} {count}" for level, count in spans.items())


def provenance(answer: models.Answer) -> None:
    age = answer.age_seconds
    old = f"{age:.0f} s" if age < 120 else f"{age / 60:.0f} min" if age < 7200 else f"{age / 3600:.0f} h"
    checked = f" Not checked: {'; '.join(answer.not_checked)}." if answer.not_checked else ""
    if not checked and isinstance(answer, models.Explanation) and answer.state == "waiting":
        checked = " Every scheduling rule that applies was checked."
    say(f"Data is {old} old.{checked}", "dim")
    for warning in answer.warnings:
        warn(warning)


def _where(answer: models.PlacementAnswer) -> None:
    say(f"Spans: {_spans(answer.spans)}")
    if slowest := answer.bottleneck:
        line = f"Slowest link: {slowest.link}"
        if slowest.inside_node != "none":
            line += f"; inside a pod: {slowest.inside_node} (predicted from: {', '.join(slowest.sources)})"
        say(line)
        if slowest.caveat:
            say(f"Note: {slowest.caveat}")
    runs = [
        (node, [seat.rank for seat in seats]) for node, seats in groupby(answer.assignments, lambda seat: seat.node)
    ]
    table(["Ranks", "Node"], [(_rank_range(ranks), node) for node, ranks in runs])


def _rank_range(ranks: list[int]) -> str:
    return f"{ranks[0]}-{ranks[-1]}" if len(ranks) > 1 else str(ranks[0])


def _remedies(answer: models.PlacementAnswer) -> None:
    if answer.remedies:
        say("Any one of these makes it fit:")
    for remedy in answer.remedies:
        say(f"  - {remedy.summary}")


def placement(answer: models.PlacementAnswer) -> None:
    if answer.fits:
        say(
            "Fits, and no placement is closer." if answer.exact else "Fits (the best found, not proved the best).",
            "bold green",
        )
        _where(answer)
    else:
        say(f"Does not fit ({answer.cause}): {answer.reason}", "bold red")
        _remedies(answer)


def explanation(answer: models.Explanation) -> None:
    cause = f" ({answer.cause})" if answer.cause else ""
    members = f"{answer.members} of {counted(answer.minimum, 'member')}"
    if answer.members > answer.minimum > 0:
        members = f"{counted(answer.members, 'member')}, with a minimum of {answer.minimum:,}"
    say(f"{answer.name}: {answer.state}{cause}, {members}", "bold")
    if answer.reason:
        say(answer.reason)
    if answer.best_spans:
        say(f"Best now possible: {_spans(answer.best_spans)}")
    if answer.assignments:
        _where(answer)
    _remedies(answer)


def capacity(answer: models.CapacityAnswer) -> None:
    table(
        ["Model", "Resource", "Kind", "Nodes", "Total", "Free", "Held", "Unavailable"],
        [devices.model_dump().values() for devices in answer.devices],
    )
    say(f"Room for {counted(answer.slots, 'pod')} of {counted(answer.gpus_per_pod, 'GPU')}.", "bold")
    say(f"Largest such gang within one: {_spans(answer.largest_gang)}")
    say(f"Free GPUs that such pods cannot use: {answer.fragmented_gpus:,}")
    say(f"Free GPUs stranded for lack of CPU or memory: {answer.stranded_gpus:,}")
    table(
        ["Queue", "GPUs", "Guaranteed", "Limit", "Waiting", "Parent"],
        [queue.model_dump().values() for queue in answer.queues],
    )
    table(
        ["Spread wider than it need be", "Now", "Best now possible"],
        [(gang.name, _spans(gang.spans), _spans(gang.best_spans)) for gang in answer.spread_gangs],
    )
    table(
        ["Suspect node", "Avoided by", "Until", "Why"],
        [(one.name, "everyone" if one.closed else "one job", one.until, one.reason) for one in answer.suspect_nodes],
    )


def drain(answer: models.DrainAnswer) -> None:
    broken = sum(gang.outcome != "shrinks" for gang in answer.gangs)
    say(
        f"Draining {listed(answer.nodes)} breaks {counted(broken, 'gang')} "
        f"and idles {counted(answer.idle_gpus, 'GPU')} elsewhere.",
        "bold",
    )
    table(
        ["Gang", "Loses", "Idle GPUs", "Then", "On"],
        [
            (
                gang.name,
                f"{gang.members_lost} of {gang.members}",
                gang.idle_gpus,
                gang.outcome,
                listed(set(gang.moves.values())),
            )
            for gang in answer.gangs
        ],
    )
    table(["Pod", "GPUs", "Goes to"], [(pod.name, pod.gpus, pod.to or "no room") for pod in answer.pods])
    if answer.blocking_budgets:
        say(f"These PodDisruptionBudgets would hold it up: {', '.join(answer.blocking_budgets)}")


def topology(answer: models.TopologyAnswer, all_nodes: bool) -> None:
    free, total = sum(node.free for node in answer.nodes), sum(node.gpus for node in answer.nodes)
    root = Tree(text(f"{counted(len(answer.nodes), 'node')}, {free:,} of {counted(total, 'GPU')} free", "bold"))
    branches: list[Tree] = []
    for domain in answer.domains:
        label = (
            text(f"{domain.level} ", "dim")
            + text(domain.name, "bold")
            + text(f"  {domain.free:,}/{domain.gpus:,} free")
        )
        branches.append((branches[domain.parent] if domain.parent >= 0 else root).add(label))
    with_nodes = all_nodes or len(answer.nodes) <= _NODES_LISTED
    for node in answer.nodes if with_nodes else ():
        slices = [f"{count} {resource} free" for resource, count in node.slices.items()]
        owners = listed({f"{use.owner} (held)" if use.held else use.owner for use in node.uses})
        details = [f"{node.free}/{node.gpus}" if node.gpus else "", node.product, *slices, node.state, owners]
        (branches[node.domain] if node.domain >= 0 else root).add(text("  ".join(filter(None, [node.name, *details]))))
    console.print(root)
    if not with_nodes:
        say("Add --nodes to list the nodes.", "dim")

    schemes = ", ".join(f"{name} ({counted(count, 'node')})" for name, count in answer.schemes.items())
    say(f"Label scheme: {schemes or 'none found; name your labels in the setting topology.levels'}")
    links = Counter(node.links for node in answer.nodes if node.gpus)
    if links:
        say("Links inside nodes from: " + ", ".join(f"{source} ({count:,})" for source, count in links.items()))
    for level in answer.levels:
        if unplaced := [node.name for node in answer.nodes if level in node.missing_levels]:
            say(f"Without a {level} label: {listed(unplaced, 10)}")
