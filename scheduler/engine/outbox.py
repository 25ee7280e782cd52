"""The actions that the host has yet to collect."""

from collections.abc import Iterable

from scheduler.gangs.gang import Gang
from scheduler.model.actions import Action, Decision


class Outbox:
    def __init__(self) -> None:
        self._actions: list[Action] = []

    def __bool__(self) -> bool:
        return bool(self._actions)

    def add(self, action: Action) -> None:
        self._actions.append(action)

    def extend(self, actions: Iterable[Action]) -> None:
        self._actions += actions

    def decided(self, what: str, gang: Gang, **details: object) -> None:
        self._actions.append(Decision(what, gang.full_name, details))

    def take(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions
