"""The pods on each node, as selectors see them.

Pods are appended to pages, and never changed there. A copy shares the pages, and has its own record of which entries
are current, so it costs one array. A page reads a label into a column when it is first asked for, once for all copies.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from scheduler.model.cancellation import checkpoint
from scheduler.model.pod import Pod, Shape
from scheduler.model.rules import Identity, NamespaceLabels, PodTerm
from scheduler.model.selectors import Requirement
from scheduler.placement.jit import Flags, Ints

PAGE = 1024
_COLUMNS_KEPT = 16
_VACANT = -1
_ABSENT = hash(None)
_NAMESPACE = " namespace"
"""The name of a column. No label key has a space."""

Anchor = tuple[str, ...]
"""What a pod must have for a term to select it: a label's key and value, only a key, or nothing."""


class Presence(IntEnum):
    RUNNING = 0
    TERMINATING = 1
    PLANNED = 2
    """Only room is held for it, so kube-scheduler does not see it yet."""
    KEPT = 3
    """The same, for a member of the gang being planned. It comes after, so it must not hold up the rest's spread."""


class Resident(NamedTuple):
    name: str
    namespace: str
    labels: Mapping[str, str]
    repels: tuple[PodTerm, ...]
    presence: Presence

    @staticmethod
    def of_pod(pod: Pod) -> "Resident":
        presence = Presence.TERMINATING if pod.terminating else Presence.RUNNING
        return Resident(pod.name, pod.namespace, pod.shape.marked(pod.labels), pod.shape.rules.repelling, presence)

    @staticmethod
    def of_shape(shape: Shape, presence: Presence, name: str = "") -> "Resident":
        return Resident(name, shape.seen.namespace, shape.seen.labels, shape.rules.repelling, presence)


def mentions(term: PodTerm) -> Iterator[Anchor]:
    """The keys and labels that the term looks for. It cannot tell other values apart."""
    for requirement in term.selector:
        yield (requirement.key,)
        yield from ((requirement.key, value) for value in requirement.values)


def _anchors(term: PodTerm) -> list[Anchor]:
    for requirement in term.selector:
        if requirement.operator == "In":
            return [(requirement.key, value) for value in set(requirement.values)]
    return [next(((requirement.key,) for requirement in term.selector if requirement.operator == "Exists"), ())]


class _Page:
    """Only the loop appends, while threads read: so containers are looked into or copied, never iterated."""

    def __init__(self) -> None:
        self.residents: list[Resident] = []
        self.presence = np.zeros(PAGE, np.int64)
        self.label_keys = {_NAMESPACE}
        self.terms: dict[Anchor, list[tuple[PodTerm, int]]] = {}
        self.mentioned: set[Anchor] = set()
        self._columns: dict[str, tuple[int, Ints]] = {}

    def append(self, resident: Resident) -> int:
        offset = len(self.residents)
        self.residents.append(resident)
        self.presence[offset] = resident.presence
        self.label_keys.update(resident.labels)
        for term in resident.repels:
            self.mentioned.update(mentions(term))
            for anchor in _anchors(term):
                self.terms.setdefault(anchor, []).append((term, offset))
        return offset

    def column(self, key: str) -> Ints:
        """The hash of each pod's value. With 64 bits, and a secret seed, equal hashes are equal values."""
        if key not in self.label_keys:
            return _NOBODY_HAS_IT
        length, column = self._columns.get(key, (0, _NOBODY_HAS_IT))
        if added := self.residents[length:]:
            column = column.copy()
            column[length : length + len(added)] = [
                hash(pod.namespace if key == _NAMESPACE else pod.labels.get(key)) for pod in added
            ]
            kept = list(self._columns.items())[1 - _COLUMNS_KEPT :]
            self._columns = dict([*kept, (key, (length + len(added), column))])
        return column


_NOBODY_HAS_IT = np.full(PAGE, _ABSENT, np.int64)


class Roll:
    """Pods by entry number. Everything that a selector is asked is answered in entries."""

    def __init__(self, pages: list[_Page], rows: Ints) -> None:
        self._pages = pages
        self.rows = rows
        """[entries] The row of each pod's node; negative for an entry that is not current."""

    @staticmethod
    def of(placed: Iterable[tuple[int, Resident]]) -> "Roll":
        """The entries are numbered in order."""
        pages: list[_Page] = []
        rows: list[int] = []
        for row, resident in placed:
            if not len(rows) % PAGE:
                checkpoint()
                pages.append(_Page())
            pages[-1].append(resident)
            rows.append(row)
        return Roll(pages, np.array(rows + [_VACANT] * (-len(rows) % PAGE), np.int64))

    def copy(self) -> "Roll":
        return Roll(list(self._pages), self.rows.copy())

    def resident(self, entry: int | np.integer) -> Resident:
        return self._pages[entry // PAGE].residents[entry % PAGE]

    def presence(self, entries: Ints) -> Ints:
        return np.concatenate([page.presence for page in self._pages])[entries] if len(entries) else entries

    def _column(self, key: str) -> Ints:
        return np.concatenate([page.column(key) for page in self._pages])

    def _admitted(self, requirement: Requirement) -> Flags:
        column = self._column(requirement.key)
        if requirement.operator in ("In", "NotIn"):
            listed = np.isin(column, [hash(value) for value in requirement.values])
            return listed if requirement.operator == "In" else ~listed
        return np.where(column == _ABSENT, requirement.admits(None), requirement.admits(""))

    def selected(self, terms: Iterable[PodTerm], namespaces: NamespaceLabels) -> Ints:
        """The entries that all of these terms select."""
        chosen = self.rows >= 0
        for term in terms:
            checkpoint()
            for requirement in term.selector:
                if chosen.any():
                    chosen &= self._admitted(requirement)
            if term.namespace_selector != () and chosen.any():
                entries = np.flatnonzero(chosen)
                _, first, which = np.unique(self._column(_NAMESPACE)[entries], return_index=True, return_inverse=True)
                covered = [term.covers(self.resident(entry).namespace, namespaces) for entry in entries[first]]
                chosen[entries] = np.array(covered)[which]
        return np.flatnonzero(chosen)

    def mentioned(self, among: set[Anchor]) -> set[Anchor]:
        """Those that some pod's anti-affinity looks for, or lately did."""
        return set[Anchor]().union(*(page.mentioned & among for page in self._pages))

    @property
    def repels(self) -> bool:
        return any(page.terms for page in self._pages)

    def repelling(self, pod: Identity, namespaces: NamespaceLabels) -> Iterator[tuple[PodTerm, int]]:
        """Each anti-affinity term that selects the pod, with the entry that carries it."""
        anchors = {(), *pod.labels.items(), *((key,) for key in pod.labels)}
        verdicts: dict[PodTerm, bool] = {}
        checkpoint()
        for number, page in enumerate(self._pages):
            for anchor in page.terms.keys() & anchors:
                for term, offset in page.terms[anchor][:]:
                    if term not in verdicts:
                        verdicts[term] = term.selects(pod, namespaces)
                    if verdicts[term] and self.rows[number * PAGE + offset] >= 0:
                        yield term, number * PAGE + offset

    def conflicts(self, shape: Shape, namespaces: NamespaceLabels) -> dict[str, Ints]:
        """By topology key: the entries that may not share a domain with such a pod, by its anti-affinity or theirs."""
        found: dict[str, list[int]] = {}
        for term, entry in self.repelling(shape.seen, namespaces):
            found.setdefault(term.topology_key, []).append(entry)
        entries = {key: np.unique(numbers) for key, numbers in found.items()}
        for term in shape.rules.anti_affinity:
            if len(selected := self.selected([term], namespaces)):
                entries[term.topology_key] = np.union1d(entries.get(term.topology_key, selected), selected)
        return entries


class Census:
    """Keeps the roll of a changing cluster. No change costs more than half a page."""

    def __init__(self) -> None:
        self._pages = [_Page()]
        self._rows = np.full(PAGE, _VACANT, np.int64)
        self._keys: list[dict[Hashable, None]] = [{}]
        """By page: whose entries are current."""
        self._entries: dict[Hashable, int] = {}
        self._open = 0
        self._empty: list[int] = []

    @property
    def roll(self) -> Roll:
        """Copy it before the next change, or before handing it to a thread."""
        return Roll(self._pages, self._rows)

    def enter(self, key: Hashable, row: int, resident: Resident) -> bool:
        """Whether anything changed."""
        entry = self._entries.get(key)
        if entry is not None and self._rows[entry] == row and self.roll.resident(entry) == resident:
            return False
        self.remove(key)
        self._append(key, row, resident)
        return True

    def remove(self, key: Hashable) -> None:
        entry = self._entries.pop(key, None)
        if entry is not None:
            self._rows[entry] = _VACANT
            del self._keys[entry // PAGE][key]
            if entry // PAGE != self._open:
                self._retire_if_sparse(entry // PAGE)

    def _append(self, key: Hashable, row: int, resident: Resident) -> None:
        if len(self._pages[self._open].residents) == PAGE:
            if not self._empty:
                self._empty.append(len(self._pages))
                self._pages.append(_Page())
                self._keys.append({})
                self._rows = np.pad(self._rows, (0, PAGE), constant_values=_VACANT)
            full, self._open = self._open, self._empty.pop()
            self._retire_if_sparse(full)
        entry = self._open * PAGE + self._pages[self._open].append(resident)
        self._entries[key], self._rows[entry], self._keys[self._open][key] = entry, row, None

    def _retire_if_sparse(self, number: int) -> None:
        if len(self._keys[number]) >= PAGE // 2:
            return
        roll = self.roll
        left = [
            (key, int(roll.rows[self._entries[key]]), roll.resident(self._entries[key])) for key in self._keys[number]
        ]
        self._pages[number], self._keys[number] = _Page(), {}
        self._rows[number * PAGE : (number + 1) * PAGE] = _VACANT
        self._empty.append(number)
        for key, row, resident in left:
            self._append(key, row, resident)
