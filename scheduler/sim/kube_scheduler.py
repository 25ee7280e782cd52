"""One scheduling cycle as kube-scheduler runs it against an extender, for replays and for tests."""

from collections.abc import Sequence
from typing import NamedTuple

from scheduler.engine import BindReply, Engine
from scheduler.model.pod import Pod


class Chosen(NamedTuple):
    node: str
    reply: BindReply


def schedule(engine: Engine, pod: Pod, feasible: Sequence[str]) -> Chosen | None:
    """`feasible` are the nodes that pass kube-scheduler's own filters. It tries the nominated one alone first."""
    passed = engine.filter(pod, [pod.nominated]).passed if pod.nominated and pod.nominated in feasible else ()
    if not passed and feasible:
        passed = engine.filter(pod, feasible).passed
    if not passed:
        return None
    scores = engine.prioritize(pod, passed) if len(passed) > 1 else [0]
    node = passed[scores.index(max(scores))]
    return Chosen(node, engine.bind(pod.uid, pod.namespace, pod.name, node))
