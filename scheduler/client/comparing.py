"""One question, asked of several clusters."""

from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from pydantic import BaseModel

from scheduler.client.asking import Asker
from scheduler.model.text import counted
from scheduler.queries.blocks import Block, Line, Table, spans
from scheduler.queries.models import UNKNOWN_FIT, Answer, CapacityAnswer, PlacementAnswer
from topology.errors import InputError

_NO_NETWORK = 1 << 30


class Comparison(NamedTuple):
    answers: dict[str, Answer | InputError]

    @property
    def best(self) -> str | None:
        """The closest placement, or the most room. Of equals, the one named first."""
        ranked = {name: rank for name, answer in self.answers.items() if (rank := _rank(answer))}
        return min(ranked, key=ranked.__getitem__, default=None)

    def as_json(self) -> dict[str, object]:
        clusters = {
            name: {"error": str(answer)} if isinstance(answer, InputError) else answer.model_dump(mode="json")
            for name, answer in self.answers.items()
        }
        return {"best": self.best, "clusters": clusters}

    def blocks(self) -> list[Block]:
        answered = {name: one for name, one in self.answers.items() if isinstance(one, Answer)}
        unseen = sorted({what for one in answered.values() for what in one.not_checked})
        return [
            Table(["Cluster", "Answer"], [(name, _in_brief(answer)) for name, answer in self.answers.items()]),
            Line(f"Best: {self.best}", "good") if self.best else Line("None has room.", "bad"),
            *([Line(f"Not checked: {'; '.join(unseen)}.", "faint")] if unseen else []),
            *(Line(f"{name}: {text}", "warning") for name, one in answered.items() for text in one.warnings),
        ]


def compare(clusters: Mapping[str, Callable[[], Asker]], method: str, question: BaseModel) -> Comparison:
    """All at once, so that one that is down keeps no other waiting."""

    def ask(name: str) -> Answer | InputError:
        try:
            return clusters[name]().ask(method, question)
        except InputError as error:
            return error

    with ThreadPoolExecutor(len(clusters)) as threads:
        return Comparison(dict(zip(clusters, threads.map(ask, clusters), strict=True)))


def _rank(answer: Answer | InputError) -> tuple[int, ...] | None:
    """Clusters differ in their levels, so those that most have decide. A cluster with no labels promises nothing."""
    if isinstance(answer, CapacityAnswer):
        return (-answer.slots, -answer.largest_gang.get("leaf", 0)) if answer.slots else None
    if not isinstance(answer, PlacementAnswer) or not answer.fits:
        return None
    known = {level: count for level, count in answer.spans.items() if level not in answer.missing_levels}
    nodes = answer.spans["node"]
    islands = known.get("nvlink", nodes)
    leaves = 1 if islands == 1 else known.get("leaf", _NO_NETWORK)
    return (
        known.get("zone", 1),
        known.get("core", 1),
        known.get("spine", 1) if leaves < _NO_NETWORK else leaves,
        leaves,
        islands,
        nodes,
    )


def _in_brief(answer: Answer | InputError) -> str:
    if isinstance(answer, CapacityAnswer):
        free = sum(devices.free for devices in answer.devices if devices.kind == "whole")
        room = f"room for {counted(answer.slots, 'pod')} of {counted(answer.gpus_per_pod, 'GPU')}"
        return f"{room}; {counted(free, 'GPU')} free"
    if not isinstance(answer, PlacementAnswer):
        return f"no answer: {answer}"
    if answer.fits:
        return f"fits, in {spans(answer.spans, answer.missing_levels)}"
    if answer.cause == UNKNOWN_FIT:
        return f"cannot tell: {answer.reason}"
    return f"does not fit ({answer.cause}): {answer.reason}"
