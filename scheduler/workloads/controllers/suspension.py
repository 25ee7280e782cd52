"""What the file of a controller that can be suspended provides for that."""

from collections.abc import Callable, Container, Iterable, Iterator
from typing import Any, NamedTuple

from scheduler.model import wire
from scheduler.model.objects import Workload, WorkloadRole
from scheduler.model.pod import Pod
from scheduler.model.suspension import Switch

_SUCCESSES = frozenset({"Complete", "Completed", "Succeeded"})
_ENDS = _SUCCESSES | {"SuccessCriteriaMet", "Failed", "FailureTarget"}
_FAILURES = frozenset({"Failed", "FailureTarget"})


class Suspension(NamedTuple):
    read: Callable[[Any], Switch]
    pods_to_come: Callable[[Workload], Iterable[Pod]] = lambda _: ()
    """What it would start with, were it resumed now."""
    path: tuple[str, ...] = ("spec", "suspend")
    through: str = ""
    """The kind of its child of the same name, where that has the templates and stays while it is suspended."""


class Outcome(wire.Wire, frozen=True):
    type: str = ""
    status: str = ""


class Status(wire.Wire, frozen=True):
    conditions: tuple[Outcome, ...] | None = None

    def _is_any(self, types: Container[str]) -> bool:
        return any(outcome.type in types and outcome.status == "True" for outcome in self.conditions or ())

    def switch(self, suspended: bool | None, **rest: Any) -> Switch:
        outcome = self._is_any(_ENDS), self._is_any(_SUCCESSES), self._is_any(_FAILURES)
        return Switch(bool(suspended), *outcome, **rest)


def every_pod(make_pod: Callable[[WorkloadRole, int], Pod], workload: Workload) -> Iterator[Pod]:
    return (make_pod(role, index) for role in workload.roles for index in range(role.count))
