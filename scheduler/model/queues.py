"""Queues and bookings as the settings state them, and the tree that the queues form."""

import difflib
import math
import re
from collections.abc import Collection, Iterable, Mapping
from itertools import chain
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, AwareDatetime, BeforeValidator, Field, WithJsonSchema, model_validator

from scheduler.model.amounts import CARD, NOTHING, Amounts, plus, shown
from scheduler.model.gpu_models import is_model, model_name
from scheduler.model.limits import MAX_NAME
from scheduler.model.resources import CPU, Size, parse_amount
from topology.errors import InputError
from topology.strict import Strict

DEFAULT_QUEUE = "default"
EVERYONE = "*"
"""In a queue's namespaces, all of them. As an account, all the queues together."""
SYSTEM_CRITICAL = 2_000_000_000
"""The priority of system-cluster-critical."""

_DEEPEST = 16
_ITSELF = " itself"
_MODEL_KEY = "[A-Za-z0-9][A-Za-z0-9 ._-]{0,62}"
_YEAR = 366 * 86400
_MAX_NOTICE = 600.0


def _key(written: object) -> str:
    name = str(written).strip()
    if name.lower() in Size._fields:
        return name.lower()
    slip = not re.search(r"\d", name) and difflib.get_close_matches(name.lower(), Size._fields, 1, 0.65)
    if slip or not re.fullmatch(_MODEL_KEY, name):
        raise ValueError(f"{name[:80]!r} is not gpu, cpu, memory or a GPU model such as H100")
    return model_name(name)


def _amounts(value: Any) -> dict[str, int]:
    amounts: dict[str, int] = {}
    for written, quantity in value.items() if isinstance(value, dict) else [("gpu", value)]:
        if (key := _key(written)) in amounts:
            raise ValueError(f"{key} is given twice")
        amounts[key] = parse_amount(key, str(quantity))
        if is_model(key):  # Read in thousandths, as CPUs are, since part of a card is a quota too.
            amounts[key] = parse_amount(CPU, str(quantity)) * CARD // 1000
    return amounts


_QUANTITY = {"type": ["number", "string"]}
Quota = Annotated[
    dict[str, int],
    BeforeValidator(_amounts),
    WithJsonSchema({"type": ["number", "string", "object"], "additionalProperties": _QUANTITY}),
]
Weight = Annotated[float, Field(gt=0), AfterValidator(lambda weight: min(max(weight, 1e-9), 1e9))]
"""A file may say `.inf`. Shares are divided by it, and must stay finite and distinct."""
Duration = Annotated[float, Field(ge=0, le=_YEAR)]
TimeLimit = Annotated[float, Field(ge=1, le=_YEAR)]
_ANY_CASE = BeforeValidator(lambda word: word.strip().lower() if isinstance(word, str) else word)
WhenIdle = Literal["report", "yield", "stop"]
_IDLE_EXEMPT = ("serving", "starting")


class GpuBudget(Strict):
    gpu_hours: float = Field(ge=0, le=1e12, description="What it and the queues below may be allocated in each period.")
    period: Annotated[Literal["day", "week", "month"], _ANY_CASE] = Field(
        "month", description="`day`, `week` (from Monday) or `month`, in UTC."
    )


class Queue(Strict):
    parent: str = Field("", description="The queue above it.")
    guaranteed: Quota = Field(
        {}, description="GPUs, or a map of `gpu`, `cpu`, `memory` and GPU models. Reclaimed by preemption."
    )
    limit: Quota = Field({}, description="The most that it and the queues below may use, in the same form.")
    lend: Quota = Field({}, description="The most of its guarantee that others may use. A key left out lends all.")
    urgent: bool | None = Field(None, description="Its jobs may use `urgent_priority`. Inherited.")
    weight: Weight = Field(1, description="Its share of contended capacity, relative to its siblings.")
    min_runtime: Duration | None = Field(
        None, description="Its jobs are not preempted or reclaimed until they have run this long. Inherited."
    )
    movable: bool | None = Field(
        None, description="Berth may restart its jobs elsewhere, unless they say not. Inherited."
    )
    patience: Duration | None = Field(
        None, description="The longest that its gangs wait for the fewest leaves. Inherited."
    )
    default_time_limit: TimeLimit | None = Field(None, description="For its jobs that state none. Inherited.")
    max_time_limit: TimeLimit | None = Field(
        None, description="The longest that its jobs may state, and the default if there is no other. Inherited."
    )
    max_notice: Duration | None = Field(
        None, description="The longest that a stop waits for its jobs to save. By default 600. Inherited."
    )
    when_idle: Annotated[WhenIdle, _ANY_CASE] | None = Field(
        None, description="What becomes of its idle jobs: `report` (the default), `yield` or `stop`. Inherited."
    )
    idle_exempt: list[Annotated[Literal["serving", "starting"], _ANY_CASE]] | None = Field(
        None, description="What is never taken for idle. By default `[serving, starting]`. Inherited."
    )
    budget: GpuBudget | None = Field(
        None, description="Once it is spent, its jobs start only on what nobody else wants."
    )
    namespaces: list[str] = Field(
        [], description="The namespaces that may use it, and then no queue that leaves them out. `*` admits all."
    )

    @model_validator(mode="after")
    def _guarantee_within_limit(self) -> Self:
        for name, amount in self.guaranteed.items():
            if amount > self.limit.get(name, amount):
                raise ValueError(f"the guaranteed {name} is above the limit")
        return self

    @model_validator(mode="after")
    def _default_within_maximum(self) -> Self:
        if (self.default_time_limit or 0) > (self.max_time_limit or math.inf):
            raise ValueError("default_time_limit is above max_time_limit")
        return self


class Booking(Strict):
    name: str = Field(min_length=1, max_length=63, description="What reasons and Events call it.")
    domain: str = Field(pattern="^[^=]+=.+$", description="LEVEL=NAME, where the level may be any node label.")
    start: AwareDatetime = Field(alias="from", description="With its zone, as in `2027-01-05T09:00:00Z`.")
    until: AwareDatetime = Field(description="When it ends.")
    queues: list[str] = Field([], description="Kept for these and the queues below them. With none, for maintenance.")
    lead: Duration = Field(
        86400, description="For this long before, other work starts there only if it will end in time."
    )

    @model_validator(mode="after")
    def _in_order(self) -> Self:
        if self.start.year < 1970:
            raise ValueError(f"booking {self.name} starts before 1970")
        if self.until <= self.start:
            raise ValueError(f"booking {self.name} ends before it starts")
        return self

    @property
    def times(self) -> tuple[float, float, float]:
        """When its lead time begins, when it starts, and when it ends."""
        return self.start.timestamp() - self.lead, self.start.timestamp(), self.until.timestamp()


class Account(NamedTuple):
    """A place in the tree. The pods of a queue that has children are an account of their own below it."""

    name: str
    guaranteed: Amounts = NOTHING
    limit: Amounts = NOTHING
    weight: float = 1


def _check_name(name: str) -> None:
    """The tree has accounts of its own, whose names no queue may take."""
    if (
        not (name.strip() and name.isprintable() and len(name) <= MAX_NAME)
        or name == EVERYONE
        or name.endswith(_ITSELF)
    ):
        raise ValueError(f"{name[:80]!r} cannot be a queue's name; give up to {MAX_NAME} letters, digits and dashes")


def _inherited(option: str, lineage: Iterable[Queue]) -> Any:
    return next((value for queue in lineage if (value := getattr(queue, option)) is not None), None)


class QueueTree:
    def __init__(self, queues: Mapping[str, Queue], spent: frozenset[str] = frozenset()) -> None:
        """Raises ValueError, naming the queue, for a tree that does not hold together."""
        for name in queues:
            _check_name(name)
        self._queues, self.children = queues, dict[str, list[str]]()
        lineages = {name: self._lineage(name) for name in queues}
        for name, queue in queues.items():
            self.children.setdefault(queue.parent, []).append(name)
        self.accounts: dict[str, Account] = {}
        own: dict[str, Account] = {}
        for name in sorted(queues, key=lambda name: -len(lineages[name])):
            guaranteed, left = self._divide(name)
            self.accounts[name] = Account(name, guaranteed, queues[name].limit, queues[name].weight)
            if name in self.children:
                own[name] = Account(name + _ITSELF, left)
        self._paths = {
            name: (*filter(None, [own.get(name)]), *(self.accounts[above] for above in lineage))
            for name, lineage in lineages.items()
        }

        def inherited(option: str) -> dict[str, Any]:
            return {name: _inherited(option, map(queues.__getitem__, lineage)) for name, lineage in lineages.items()}

        self._min_runtimes, self._patiences = inherited("min_runtime"), inherited("patience")
        self._movables, self._urgents = inherited("movable"), inherited("urgent")
        self._defaults, self._maxima = inherited("default_time_limit"), inherited("max_time_limit")
        self._when_idle, self._idle_exempt = inherited("when_idle"), inherited("idle_exempt")
        self._max_notices = inherited("max_notice")
        self.spent = spent
        """The queues whose own budget of GPU-hours is spent."""
        self.over_budget = frozenset(name for name, lineage in lineages.items() if not spent.isdisjoint(lineage))
        """Those, and the queues below them."""
        self.unlent = {name: self._unlent(name) for name, queue in queues.items() if queue.lend}
        """By queue: the part of its guarantee that is kept for it even while idle."""
        self._homes = {
            namespace: name
            for name, queue in reversed(list(queues.items()))
            for namespace in queue.namespaces
            if namespace != EVERYONE
        }
        above_members = {above for name, queue in queues.items() if queue.namespaces for above in lineages[name]}
        self._open = {name for name in queues if self._is_open(name, above_members)}
        unlent = [key for amounts in self.unlent.values() for key in amounts]
        self._model_keys = {
            name: tuple(
                sorted(
                    set(filter(is_model, chain(unlent, *(chain(one.guaranteed, one.limit) for one in self.path(name)))))
                )
            )
            for name in (*queues, DEFAULT_QUEUE)
        }

    def _lineage(self, name: str) -> list[str]:
        lineage = [name]
        while parent := self._queues[lineage[-1]].parent:
            if parent not in self._queues:
                near = difflib.get_close_matches(parent, self._queues, 1)
                hint = f"; did you mean {near[0]}?" if near else ""
                raise ValueError(f"queue {lineage[-1]} has the unknown parent {parent[:80]!r}{hint}")
            if parent in lineage:
                raise ValueError(f"queues form a cycle: {' -> '.join([*lineage[lineage.index(parent) :], parent])}")
            if len(lineage) == _DEEPEST:
                raise ValueError(f"queue {name} is more than {_DEEPEST} deep")
            lineage.append(parent)
        return lineage

    def _divide(self, name: str) -> tuple[Amounts, Amounts]:
        """Its guarantee, with its children's for the keys that it leaves out; and what is left for its own pods."""
        queue, promised = self._queues[name], NOTHING
        for child in self.children.get(name, ()):
            guaranteed = self.accounts[child].guaranteed
            promised = plus(promised, guaranteed)
            if "gpu" in queue.guaranteed and "gpu" not in guaranteed:
                cards = sum(parts for key, parts in guaranteed.items() if is_model(key))
                promised = plus(promised, {"gpu": math.ceil(cards / CARD)})
        for what, stated in (("guarantee", queue.guaranteed), ("limit", queue.limit)):
            for key, amount in stated.items():
                if promised.get(key, 0) > amount:
                    raise ValueError(
                        f"the children of queue {name} are guaranteed {shown(key, promised[key])} in all, "
                        f"above its {what} of {shown(key, amount)}"
                    )
        inferred = {
            key: amount for key, amount in promised.items() if not (is_model(key) and "gpu" in queue.guaranteed)
        }
        return inferred | queue.guaranteed, {
            key: amount - promised.get(key, 0) for key, amount in queue.guaranteed.items()
        }

    def _unlent(self, name: str) -> Amounts:
        guaranteed, lend = self.accounts[name].guaranteed, self._queues[name].lend
        for key, amount in lend.items():
            if amount > guaranteed.get(key, -1):
                raise ValueError(f"queue {name} would lend {shown(key, amount)}, which it is not guaranteed")
        return {key: guaranteed[key] - amount for key, amount in lend.items()}

    def _is_open(self, name: str, above_members: set[str]) -> bool:
        """Whether it takes the namespaces that no queue names. It does not where that would get round a setting."""
        if name == DEFAULT_QUEUE:
            return not self._queues[name].namespaces
        if name in above_members:
            return False
        closed_default = DEFAULT_QUEUE in self._queues and self._queues[DEFAULT_QUEUE].namespaces
        limited = (account.name for account in self.path(DEFAULT_QUEUE) if account.limit and not closed_default)
        return all(self.is_below(name, account) for account in limited if account in self._queues)

    @property
    def membership(self) -> object:
        """Equal for trees that put every pod in the same queue, with the same time limit and notice."""
        members = [(name, queue.namespaces) for name, queue in self._queues.items()]
        return members, self._open, self._defaults, self._maxima, self._max_notices

    def names(self, namespace: str) -> bool:
        return namespace in self._homes

    def home_of(self, namespace: str) -> str:
        """The first queue that names it."""
        return self._homes.get(namespace, DEFAULT_QUEUE)

    def admits(self, queue: str, namespace: str) -> bool:
        if queue not in self._queues:
            return queue == DEFAULT_QUEUE and not self.names(namespace)
        listed = self._queues[queue].namespaces
        return namespace in listed or EVERYONE in listed or (queue in self._open and not self.names(namespace))

    def path(self, queue: str) -> tuple[Account, ...]:
        """From the account that its pods are in, up to the top."""
        return self._paths.get(queue) or (Account(queue),)

    def is_below(self, queue: str, above: str) -> bool:
        """Or is the same."""
        return above == EVERYONE or any(account.name == above for account in self.path(queue))

    def within(self, queue: str) -> set[str]:
        """It and the queues below it. Raises InputError for one that does not exist."""
        if queue not in (known := dict.fromkeys([*self._queues, DEFAULT_QUEUE])):
            raise InputError(f"unknown queue {queue!r}; the queues are {', '.join(known)}")
        return {name for name in known if self.is_below(name, queue)}

    def apart(self, queue: str, other: str) -> list[Account]:
        """The first one's path, up to where the two meet."""
        shared = {account.name for account in self.path(other)}
        return [account for account in self.path(queue) if account.name not in shared]

    def min_runtime(self, queue: str) -> float:
        return self._min_runtimes.get(queue) or 0

    def patience(self, queue: str) -> float | None:
        return self._patiences.get(queue)

    def time_limits(self, queue: str) -> tuple[float | None, float | None]:
        """The default and the maximum."""
        return self._defaults.get(queue), self._maxima.get(queue)

    def max_notice(self, queue: str) -> float:
        return _MAX_NOTICE if (stated := self._max_notices.get(queue)) is None else stated

    def movable(self, queue: str) -> bool:
        return bool(self._movables.get(queue))

    def urgent(self, queue: str) -> bool:
        return bool(self._urgents.get(queue)) and queue not in self.over_budget

    def when_idle(self, queue: str) -> WhenIdle:
        return self._when_idle.get(queue) or "report"

    def idle_exempt(self, queue: str) -> Collection[str]:
        return _IDLE_EXEMPT if (stated := self._idle_exempt.get(queue)) is None else stated

    def model_keys(self, queue: str) -> tuple[str, ...]:
        """Of every guarantee and limit on its path, and of what any queue does not lend."""
        return self._model_keys.get(queue, ())
