"""Cuts an answer to what its caller may list. Other teams' jobs, and nodes that it may not list, become counts.

Every field that holds text needs a rule in `_RULES`. An answer with a field that has none is not given.
"""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache, cached_property
from itertools import takewhile
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

from pydantic import BaseModel

from scheduler.model.privacy import concealed, of_other_teams
from scheduler.model.selectors import HOSTNAME
from scheduler.queries import models, past_jobs
from scheduler.queries.facts import Facts
from scheduler.queries.parts import POD_HAS_NO_ROOM, POD_MOVES, GpuHours, Loan, OtherJobs, OtherNodes

Part = TypeVar("Part", bound=BaseModel)
Rule = Callable[["Cut", Any], Any]

OTHER_TEAMS = "(other teams)"
_WORD = re.compile(r"\w(?:[\w./-]*\w)?")


class Cut:
    """For one answer, within which a hidden node has one number."""

    def __init__(self, facts: Facts) -> None:
        self._facts, self._sight = facts, facts.sight
        self._aliases: dict[str, str] = {}
        self._others: dict[str, OtherJobs] = {}
        self._other_nodes: OtherNodes | None = None

    def answer(self, whole: models.Answer) -> models.Answer:
        cut = self.part(whole)
        counts = {"others": list(self._others.values()), "other_nodes": self._other_nodes}
        return cut.model_copy(update={name: value for name, value in counts.items() if value})

    def part(self, part: Part) -> Part:
        rules = rules_of(type(part))
        return part.model_copy(update={name: rule(self, getattr(part, name)) for name, rule in rules.items()})

    def parts(self, value: Any) -> Any:
        return [self.part(one) for one in value] if isinstance(value, list) else value and self.part(value)

    # Words.

    def public(self, value: Any) -> Any:
        """Berth's own words, and the cluster's layout: levels, GPU models and queues."""
        return value

    def text(self, text: str) -> str:
        text = concealed(text, self._facts.hides)
        if self._sight.nodes:
            return text
        return _WORD.sub(lambda word: self.node(word[0]) if word[0] in self._node_words else word[0], text)

    def past_text(self, text: str) -> str:
        """It may name a namespace that has since gone. A count, as in 0/5 nodes, is none."""
        return self.text(concealed(text, lambda word: not (word.isdecimal() or self._sight.sees(word))))

    def stopper(self, name: str) -> str:
        """A job, or a program."""
        return self.job(name) if "/" in name else name

    def texts(self, texts: Iterable[str]) -> list[str]:
        return [self.text(text) for text in texts]

    # Nodes.

    @cached_property
    def _node_words(self) -> set[str]:
        nodes = filter(None, self._facts.snapshot.view.fleet.nodes)
        return {word for node in nodes if not self._shows(node.name) for word in (node.name, *_hostname(node.labels))}

    @cached_property
    def _own_nodes(self) -> set[str]:
        return {pod.node for pod in self._facts.snapshot.pods.values() if self._sight.sees(pod.namespace)}

    def _shows(self, node: str) -> bool:
        """A caller's own pods name their nodes."""
        return self._sight.nodes or not node or node in self._own_nodes

    def node(self, name: str) -> str:
        return name if self._shows(name) else self._aliases.setdefault(name, f"hidden-{len(self._aliases) + 1}")

    def nodes(self, names: Iterable[str]) -> list[str]:
        return [self.node(name) for name in names]

    def node_rows(self, nodes: Sequence[models.NodeAnswer]) -> list[models.NodeAnswer]:
        if hidden := [node for node in nodes if not self._shows(node.name)]:
            gpus, free = sum(node.gpus for node in hidden), sum(node.free for node in hidden)
            self._other_nodes = OtherNodes(nodes=len(hidden), gpus=gpus, free=free)
        return [self.part(node) for node in nodes if self._shows(node.name)]

    # Names of jobs and pods, as NAMESPACE/NAME.

    def job(self, name: str) -> str:
        return name if not name or self._sight.sees_job(name) else of_other_teams(1)

    def own_jobs(self, names: Iterable[str]) -> list[str]:
        return list(filter(self._sight.sees_job, names))

    def jobs(self, names: Sequence[str]) -> list[str]:
        own = self.own_jobs(names)
        return own if len(own) == len(names) else [*own, of_other_teams(len(names) - len(own))]

    def moves(self, nodes: Mapping[str, str]) -> dict[str, str]:
        return {pod: self.node(nodes[pod]) for pod in self.own_jobs(nodes)}

    def namespace(self, name: str) -> str:
        return name if not name or self._sight.sees(name) else OTHER_TEAMS

    # Rows, each of which belongs to one namespace.

    def _split(self, rows: Iterable[Part], owner: str = "name") -> tuple[list[Part], list[Part]]:
        own, hidden = list[Part](), list[Part]()
        for row in rows:
            if self._sight.sees_job(getattr(row, owner)):
                own.append(self.part(row))
            else:
                hidden.append(row)
        return own, hidden

    def _count(self, state: str, gpus: int, ahead: bool = False) -> None:
        others = self._others.setdefault(state, OtherJobs(state=state))
        others.jobs, others.gpus, others.ahead = others.jobs + 1, others.gpus + gpus, others.ahead + ahead

    def _counted(
        self, rows: Iterable[Part], count: Callable[[Part], tuple[str, int]], owner: str = "name"
    ) -> list[Part]:
        own, hidden = self._split(rows, owner)
        for row in hidden:
            self._count(*count(row))
        return own

    def gangs(self, rows: Iterable[models.GangAnswer]) -> list[models.GangAnswer]:
        return self._counted(rows, lambda gang: (gang.state, gang.gpus))

    def spread_gangs(self, rows: Iterable[models.SpreadGang]) -> list[models.SpreadGang]:
        return self._counted(rows, lambda _: ("spread", 0))

    def broken_gangs(self, rows: Iterable[models.BrokenGang]) -> list[models.BrokenGang]:
        return self._counted(rows, lambda gang: (gang.outcome, gang.idle_gpus))

    def drained_pods(self, rows: Iterable[models.DrainedPod]) -> list[models.DrainedPod]:
        return self._counted(rows, lambda pod: (POD_MOVES if pod.to else POD_HAS_NO_ROOM, pod.gpus))

    def drained_jobs(self, rows: Iterable[models.DrainedJob]) -> list[models.DrainedJob]:
        """The answer's gangs and pods count the rest."""
        return self._split(rows)[0]

    def queued_jobs(self, rows: Sequence[models.QueuedJob]) -> list[models.QueuedJob]:
        own, hidden = self._split(rows, "namespace")
        # Those in line come first, so these are the ones ahead of the caller's first, or of one that it would submit.
        ahead = len(list(takewhile(lambda job: job.position and not self._sight.sees(job.namespace), rows)))
        for at, job in enumerate(hidden):
            self._count(job.state, job.gpus, at < ahead)
        return own

    def moved_pods(self, rows: Iterable[models.MovedPod]) -> list[models.MovedPod]:
        """The answer's losses count the rest."""
        return self._split(rows)[0]

    def losses(self, rows: Iterable[models.Loss]) -> list[models.Loss]:
        own, hidden = self._split(rows)
        name = of_other_teams(len(hidden))
        return own + _summed([row.model_copy(update={"name": name}) for row in hidden], "pods", "gpus", "gpu_hours")

    def uses(self, rows: Iterable[models.Use]) -> list[models.Use]:
        own, hidden = self._split(rows, "owner")
        nameless = [row.model_copy(update={"owner": OTHER_TEAMS, "gang": False, "pods": []}) for row in hidden]
        return own + _summed(nameless, "gpus", "cards")

    def usage_rows(self, rows: Iterable[models.UsageRow]) -> list[models.UsageRow]:
        return _summed(map(self.part, rows), "gpu_hours", *GpuHours.model_fields)

    def idle_jobs(self, rows: Iterable[models.IdleJobAnswer]) -> list[models.IdleJobAnswer]:
        return self._counted(rows, lambda job: ("idle", job.gpus), "namespace")

    def underused_jobs(self, rows: Iterable[models.UnderusedJob]) -> list[models.UnderusedJob]:
        return self._counted(rows, lambda job: ("underused", job.gpus), "namespace")


def _hostname(labels: Mapping[str, str]) -> list[str]:
    return [labels[HOSTNAME]] if HOSTNAME in labels else []


def _summed(rows: Iterable[Part], *amounts: str) -> list[Part]:
    """Rows that differ only in their amounts become one."""
    merged: dict[tuple[str, ...], Part] = {}
    for row in rows:
        key = tuple(repr(value) for name, value in row if name not in amounts)
        if before := merged.get(key):
            row = row.model_copy(update={one: _sum(getattr(before, one), getattr(row, one)) for one in amounts})
        merged[key] = row
    return list(merged.values())


def _sum(one: float | None, other: float | None) -> float | None:
    return None if one is other is None else round((one or 0) + (other or 0), 3)


def _public(*fields: str) -> dict[str, Rule]:
    return dict.fromkeys(fields, Cut.public)


_RULES: dict[type[BaseModel], dict[str, Rule]] = {
    models.Answer: {"not_checked": Cut.texts, "warnings": Cut.texts},
    OtherJobs: _public("state"),
    models.Assignment: {"node": Cut.node},
    models.Loss: {"name": Cut.job},
    models.RemedyAnswer: {
        "nodes": Cut.nodes,
        "pods": Cut.own_jobs,
        "summary": Cut.text,
        "moves": Cut.moves,
        "like": Cut.text,
        "losses": Cut.losses,
        **_public("required"),
    },
    models.Bottleneck: {"caveat": Cut.text, **_public("link", "inside_node", "sources")},
    models.PlacementAnswer: {"reason": Cut.text, **_public("spans", "cause", "missing_levels")},
    models.Explanation: {"name": Cut.job, "blocked_by": Cut.jobs, **_public("state", "best_spans", "advice")},
    models.Devices: _public("model", "resource"),
    models.QueueUse: _public("name", "parent"),
    models.SpreadGang: {"name": Cut.job, **_public("spans", "best_spans")},
    models.SuspectNode: {"name": Cut.node, "reason": Cut.text, **_public("until")},
    models.CapacityAnswer: {"spread_gangs": Cut.spread_gangs, **_public("largest_gang")},
    models.BrokenGang: {"name": Cut.job, "moves": Cut.moves},
    models.DrainedPod: {"name": Cut.job, "to": Cut.node},
    models.DrainedJob: {"name": Cut.job, "to": Cut.nodes, "why": Cut.text, "pods": Cut.own_jobs},
    models.DrainAnswer: {
        "jobs": Cut.drained_jobs,
        "nodes": Cut.nodes,
        "gangs": Cut.broken_gangs,
        "pods": Cut.drained_pods,
        "blocking_budgets": Cut.jobs,
    },
    models.MovedPod: {"name": Cut.job, "source": Cut.node, "to": Cut.node, "job": Cut.job},
    models.DefragAnswer: {
        "job": Cut.job,
        "summary": Cut.text,
        "moves": Cut.moved_pods,
        "losses": Cut.losses,
        "freed": Cut.nodes,
    },
    models.DomainAnswer: {"name": Cut.text, **_public("level")},
    models.Use: {"owner": Cut.job, "pods": Cut.own_jobs},
    models.CardAnswer: _public("id"),
    models.NodeAnswer: {
        "name": Cut.node,
        "state": Cut.text,
        "uses": Cut.uses,
        **_public("product", "slices", "links", "missing_levels", "taints"),
    },
    models.TopologyAnswer: {"nodes": Cut.node_rows, **_public("levels", "schemes")},
    models.GangAnswer: {"name": Cut.job, "reason": Cut.text, **_public("state")},
    models.GangsAnswer: {"gangs": Cut.gangs},
    # A job's bare name is safe only because `queued_jobs` leaves out the rows of other namespaces.
    models.QueuedJob: {
        "namespace": Cut.namespace,
        "reason": Cut.text,
        "blocked_by": Cut.jobs,
        **_public("name", "state", "queue", "since", "cause", "nodes", "advice"),
    },
    models.QueueAnswer: {"jobs": Cut.queued_jobs},
    Loan: {"jobs": Cut.jobs, **_public("queue", "resource", "why")},
    models.Lender: _public("queue", "resource"),
    models.QueueQuota: _public("name", "parent", "guaranteed", "limit", "used", "borrowed", "below_guarantee_seconds"),
    models.ModelUse: _public("model"),
    models.BudgetAnswer: _public("period", "renews"),
    # These rows too are left out for other namespaces.
    models.IdleJobAnswer: {"namespace": Cut.namespace, **_public("name", "queue", "user", "kind", "nodes")},
    models.UnderusedJob: {"namespace": Cut.namespace, **_public("name", "queue", "user", "advice")},
    models.IdleAnswer: {"jobs": Cut.idle_jobs, "underused": Cut.underused_jobs},
    models.BookingAnswer: {"domain": Cut.text, **_public("name", "start", "until", "queues")},
    # Jobs and users are read only from the caller's own namespaces, and nodes only if it may list them.
    models.UsageRow: {"namespace": Cut.namespace, "job": Cut.job, **_public("day", "queue", "model", "user")},
    models.UsageAnswer: {"rows": Cut.usage_rows, **_public("since", "until", "by")},
    past_jobs.RecordedWait: {"reason": Cut.past_text, **_public("started", "ended", "cause")},
    past_jobs.RecordedStop: {"stopped_by": Cut.stopper, "why": Cut.past_text, **_public("at", "kind")},
    past_jobs.RecordedRun: {
        "stopped_by": Cut.stopper,
        "why": Cut.past_text,
        **_public("started", "ended", "nodes", "outcome", "spans"),
    },
    past_jobs.RecordedJob: {
        "namespace": Cut.namespace,
        **_public("name", "user", "queue", "submitted", "ended", "outcome", "kind", "scheduler", "gpu_hours_by_model"),
    },
    past_jobs.RecordedGap: _public("since", "until"),
    past_jobs.RecordedNode: {"name": Cut.node, **_public("model", "domains")},
    past_jobs.FailingNode: {"name": Cut.node, "jobs": Cut.jobs, **_public("last_failed")},
    past_jobs.HistoryAnswer: _public("since", "until", "recorded_since"),
}


def types_in(annotation: Any) -> set[Any]:
    """The types of its innermost values. A fixed set of words counts as none."""
    if get_origin(annotation) is Literal:
        return set()
    if get_origin(annotation) is Annotated:
        return types_in(get_args(annotation)[0])
    return set().union(*map(types_in, get_args(annotation))) if get_args(annotation) else {annotation}


@cache
def rules_of(model: type[BaseModel]) -> dict[str, Rule]:
    """Raises LookupError for a field that could carry a name, and has no rule."""
    rules = {name: rule for base in reversed(model.__mro__) for name, rule in _RULES.get(base, {}).items()}
    for name, field in model.model_fields.items():
        inner = types_in(field.annotation) - {int, float, bool, type(None)}
        if name in rules or not inner:
            continue
        if models.QueuedJob in inner or not all(isinstance(one, type) and issubclass(one, BaseModel) for one in inner):
            raise LookupError(f"{model.__name__}.{name} could carry a name; give it a rule in {__name__}")
        rules[name] = Cut.parts
    return rules
