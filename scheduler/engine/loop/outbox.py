"""The actions that the host has yet to collect."""

from collections.abc import Iterable
from dataclasses import replace

from scheduler.cluster.store import Store
from scheduler.gangs.gang import Gang
from scheduler.model.actions import Action, Announcement, Answer, Decision, Note, Report
from scheduler.model.decisions import Decided
from scheduler.model.privacy import concealed
from scheduler.model.text import as_text


class Outbox:
    """A message that lands in a namespace names no other namespace's jobs. The log keeps every name."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._actions: list[Action] = []

    def __bool__(self) -> bool:
        return bool(self._actions)

    def as_shown_in(self, namespace: str, text: str) -> str:
        return as_text(concealed(text, lambda other: other != namespace and other in self._store.namespaces))

    def add(self, action: Action) -> None:
        if isinstance(action, Note | Report | Announcement):
            subject = action.subject if isinstance(action, Announcement) else action.pod
            namespace = subject.namespace or "default"  # A node's Events are kept there.
            action = replace(action, message=self.as_shown_in(namespace, action.message))
        elif isinstance(action, Answer) and action.error:  # kube-scheduler puts it on the pod.
            pod = self._store.pods.get(action.uid)
            action = replace(action, error=self.as_shown_in(pod.namespace if pod else "", action.error))
        self._actions.append(action)

    def extend(self, actions: Iterable[Action]) -> None:
        for action in actions:
            self.add(action)

    def decided(self, what: Decided, gang: Gang, **details: object) -> None:
        self._actions.append(Decision(what, gang.full_name, details))

    def take(self) -> list[Action]:
        actions, self._actions = self._actions, []
        return actions
