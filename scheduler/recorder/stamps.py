"""The fields of any object that history needs and scheduling does not read, most of which say when things happened."""

from collections.abc import Iterable

from scheduler.kube.common import seconds
from scheduler.model import wire
from scheduler.model.limits import MAX_NAME
from scheduler.model.text import as_text
from scheduler.workloads.users import stated_user

_LONGEST_MESSAGE = 600


class _Change(wire.Wire, frozen=True):
    time: str | None = None


class _Meta(wire.Wire, frozen=True):
    managed_fields: tuple[_Change, ...] | None = None


class Condition(wire.Wire, frozen=True):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None

    @property
    def at(self) -> float | None:
        return seconds(self.last_transition_time)


class _Terminated(wire.Wire, frozen=True):
    finished_at: str | None = None


class _ContainerState(wire.Wire, frozen=True):
    terminated: _Terminated = _Terminated()


class _Container(wire.Wire, frozen=True):
    state: _ContainerState = _ContainerState()


class _Phase(wire.Wire, frozen=True):
    phase: str = ""
    last_transition_time: str | None = None


class _Status(wire.Wire, frozen=True):
    conditions: tuple[Condition, ...] | None = None
    container_statuses: tuple[_Container, ...] | None = None
    state: _Phase | str = ""
    """A Volcano Job's is a phase, and a RayCluster's a word."""


class _Spec(wire.Wire, frozen=True):
    subdomain: str = ""


class Stamps(wire.Wire, frozen=True):
    metadata: _Meta = _Meta()
    spec: _Spec = _Spec()
    status: _Status = _Status()

    def changed(self, otherwise: float) -> float:
        """The API server notes when each writer last changed it."""
        return _latest(change.time for change in self.metadata.managed_fields or ()) or otherwise

    def condition(self, kind: str, status: str = "True") -> Condition | None:
        return next((one for one in self.status.conditions or () if (one.type, one.status) == (kind, status)), None)

    @property
    def latest_condition(self) -> float | None:
        return _latest(one.last_transition_time for one in self.status.conditions or () if one.status == "True")

    @property
    def containers_finished(self) -> float | None:
        return _latest(one.state.terminated.finished_at for one in self.status.container_statuses or ())


def _latest(times: Iterable[str | None]) -> float | None:
    return max(filter(None, map(seconds, times)), default=None)


def user_in(*metas: wire.Meta) -> str:
    return as_name(stated_user(*(place for meta in metas for place in (meta.annotations, meta.labels))))


def as_name(text: str) -> str:
    """PostgreSQL takes no zero byte, and no long value in an index."""
    return as_text(text.strip()).encode()[:MAX_NAME].decode(errors="ignore")


def as_message(text: str) -> str:
    return as_text(text[:_LONGEST_MESSAGE])
