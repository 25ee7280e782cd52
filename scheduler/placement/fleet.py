"""The nodes at one moment, with what is derived from them worked out once and as arrays."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from functools import cached_property, lru_cache
from typing import TypeVar

import numpy as np

from scheduler.model import hami
from scheduler.model.amounts import Cards
from scheduler.model.cancellation import checkpoint
from scheduler.model.cards import shares_in
from scheduler.model.node import ABOUT_TO_GO, Node, Unchecked
from scheduler.model.pod import Constraints, Shape
from scheduler.model.resources import CPU, MEMORY, NVIDIA_GPU, Resources
from scheduler.model.selectors import CORDON, FEATURE, NODE_NAME, NOT_READY, AnyOf, Taint, Term, Toleration
from scheduler.model.text import listed
from scheduler.placement.cards import CardTable
from scheduler.placement.jit import Flags, Ints
from scheduler.placement.memo import Memo
from topology.errors import InputError, NotFound
from topology.fabric import Fabric
from topology.layout import Layout
from topology.network import Network, Sited

Value = TypeVar("Value", bound=Hashable)
ARCHITECTURE = "kubernetes.io/arch"
UNSELECTED = "not matching the node selector, affinity or volumes"
UNSUITED = "without such cards to share"
_BARRING = ("NoSchedule", "NoExecute")


def sites_of(nodes: Iterable[Node | None]) -> list[Sited | None]:
    return [(node.name, node.site) if node else None for node in nodes]


def _fabric_of(nodes: Sequence[Node | None]) -> Fabric:
    return Fabric(Network(sites_of(nodes)))


def _value_of(node: Node, key: str) -> str | None:
    if key.startswith(FEATURE):
        return "" if key.removeprefix(FEATURE) in node.features else None
    return node.name if key == NODE_NAME else node.labels.get(key)


@lru_cache(maxsize=8192)
def _of_devices(requests: Resources) -> Resources:
    """CPU and memory rule out no node, and pods often differ in nothing else."""
    return tuple(entry for entry in requests if entry[0] not in (CPU, MEMORY))


class Fleet:
    """Immutable, so that threads can share it. A row without a node is None."""

    def __init__(self, nodes: Sequence[Node | None], fabric: Fabric | None = None) -> None:
        self.nodes = list(nodes)
        fabric = fabric or _fabric_of(nodes)
        self.fabric = fabric.with_labels([node.labels if node else {} for node in nodes])
        self._label_columns = Memo[tuple[dict[str | None, int], Ints]](256)
        self._eligible = Memo[Flags](2048)
        self._selected = Memo[Flags](256)
        self._domains = Memo[Flags](512)
        self._larger_fabrics = Memo[Fabric](2)
        self._dislike = Memo[Ints](256)
        self.holds_when_empty = Memo[bool](16384)
        """By request."""
        self.grades = Memo[tuple[Ints, Ints, Ints]](64)
        """Link grades by pod size, kept here because they last as long as the layouts do."""

    def __len__(self) -> int:
        return len(self.nodes)

    def node(self, row: int | np.integer) -> Node:
        node = self.nodes[row]
        assert node is not None
        return node

    @cached_property
    def rows(self) -> dict[str, int]:
        return {node.name: row for row, node in enumerate(self.nodes) if node}

    def rows_of(self, names: Iterable[str]) -> list[int]:
        return [self.rows[name] for name in names if name in self.rows]

    def fabric_with(self, added: Sequence[Node]) -> Fabric:
        """Kept, since it costs as much as the cluster's own, and the page asks its question again and again."""
        key = tuple((node.name, node.site) for node in added)
        return self._larger_fabrics.get(key, lambda: _fabric_of([*self.nodes, *added]))

    def domain(self, written: str) -> Flags:
        """The nodes of LEVEL=NAME. Where names repeat, NAME is a path. Shared: do not change the array."""
        return self._domains.get(written, lambda: self._find_domain(written))

    def _find_domain(self, written: str) -> Flags:
        level, equals, name = written.partition("=")
        if not equals:
            raise InputError(f"give the domain as LEVEL=NAME, as in leaf={written}")
        level, name = self.fabric.resolve(level), name.strip()
        labelled = {
            index: domain.full_name for index, domain in enumerate(self.fabric.domains[level]) if domain.labelled
        }
        found = [index for index, path in labelled.items() if f"/{path}".endswith(f"/{name}")]
        if not found:
            raise NotFound(f"there is no {level} {name}; there are {listed(labelled.values(), 5)}")
        if len(found) > 1:
            paths = listed(labelled[at] for at in found)
            raise InputError(f"{len(found)} {level} domains are called {name}; give the path: {paths}")
        nodes: Flags = (self.fabric.domain_of[level] == found[0]) & self.present
        return nodes

    def split(self, names: Iterable[str], required: str) -> str:
        """How these nodes break the required level; empty if they do not, or the level no longer exists."""
        try:
            level = self.fabric.resolve(required) if required else ""
        except InputError:
            return ""
        count = self.fabric.span(self.rows_of(names), level) if level else 0
        return f"its nodes are split across {count} {level} domains, where one is required" if count > 1 else ""

    @cached_property
    def warnings(self) -> list[str]:
        return [f"node {node.name}: {warning}" for node in self.nodes if node for warning in node.warnings]

    @cached_property
    def present(self) -> Flags:
        return self._flags(lambda node: True)

    @cached_property
    def sliced(self) -> Flags:
        return self._flags(lambda node: bool(node.sharing))

    @cached_property
    def faulty(self) -> dict[str, Flags]:
        """By what to say of them."""
        said = {fault: f"where {fault}" for fault in (hami.OFF, hami.UNCOUNTED, hami.DOWN)} | {ABOUT_TO_GO: ABOUT_TO_GO}
        faults = np.array(
            [said.get(node.fault, "with a GPU fault") if node and node.fault else "" for node in self.nodes]
        )
        return {str(text): faults == text for text in np.unique(faults) if text}

    @cached_property
    def beyond_berth(self) -> dict[Unchecked, Flags]:
        kinds, codes = self.column(lambda node: node.unchecked)
        found = sorted({one for kind in kinds for one in kind or ()})
        return {one: np.array([one in (kind or ()) for kind in kinds], np.bool_)[codes] for one in found}

    @cached_property
    def suspect(self) -> Flags:
        return self._flags(lambda node: node.suspect)

    @cached_property
    def degraded(self) -> Flags:
        return self._flags(lambda node: node.degraded)

    @cached_property
    def devices(self) -> tuple[list[str | None], Ints]:
        """The resources that count whole accelerators, and which of them each node has."""
        return self.column(lambda node: node.whole_devices[0])

    @cached_property
    def cards(self) -> tuple[list[Cards | None], Ints]:
        return self.column(Cards.of)

    @cached_property
    def card_table(self) -> CardTable | None:
        """None where no node's cards can be shared."""
        return CardTable(self.nodes) if any(node and node.cards for node in self.nodes) else None

    @cached_property
    def layouts(self) -> tuple[list[Layout | None], Ints]:
        by_identity = {id(node.layout): node.layout for node in self.nodes if node}
        identities, codes = self.column(lambda node: id(node.layout))
        return [by_identity.get(identity or 0) for identity in identities], codes

    @cached_property
    def main_device(self) -> str:
        """What "a GPU" means in a query that does not say."""
        names, codes = self.devices
        counts = Counter({name: int((codes == code).sum()) for code, name in enumerate(names) if name})
        return NVIDIA_GPU if NVIDIA_GPU in counts or not counts else counts.most_common(1)[0][0]

    @cached_property
    def _taints(self) -> tuple[list[tuple[Taint, ...] | None], Ints]:
        return self.column(lambda node: node.taints)

    @cached_property
    def _implied(self) -> dict[Taint, Flags]:
        sets, codes = self.column(lambda node: node.implied_taints)
        return {
            taint: np.array([taint in (one or ()) for one in sets], np.bool_)[codes] for taint in (CORDON, NOT_READY)
        }

    def _flags(self, test: Callable[[Node], bool]) -> Flags:
        return np.fromiter((node is not None and test(node) for node in self.nodes), np.bool_, len(self))

    def column(self, read: Callable[[Node], Value]) -> tuple[list[Value | None], Ints]:
        """The distinct values, and each row's index among them."""
        codes: dict[Value | None, int] = {}
        column = (codes.setdefault(read(node) if node else None, len(codes)) for node in self.nodes)
        indices = np.fromiter(column, np.int64, len(self))
        return list(codes), indices

    @cached_property
    def architectures(self) -> Ints:
        """Each row's CPU architecture, as a number."""
        return self.column(lambda node: node.labels.get(ARCHITECTURE, ""))[1]

    @cached_property
    def mixes_architectures(self) -> bool:
        return len({node.labels.get(ARCHITECTURE) for node in self.nodes if node} - {None, ""}) > 1

    def matching(self, term: Term) -> Flags:
        mask = self.present.copy()
        for requirement in term:
            code_of, codes = self._label_column(requirement.key)
            if requirement.operator in ("In", "NotIn"):  # Fast even where every node has its own value.
                listed = np.isin(codes, [code_of[value] for value in requirement.values if value in code_of])
                mask &= listed if requirement.operator == "In" else ~listed
            else:
                mask &= np.array([requirement.admits(value) for value in code_of], np.bool_)[codes]
        return mask

    def matching_any(self, choices: AnyOf) -> Flags:
        mask = np.zeros(len(self), np.bool_)
        for term in choices:
            checkpoint()
            mask |= self.matching(term)
        return mask

    def _label_column(self, key: str) -> tuple[dict[str | None, int], Ints]:
        def read() -> tuple[dict[str | None, int], Ints]:
            values, codes = self.column(lambda node: _value_of(node, key))
            return {value: code for code, value in enumerate(values)}, codes

        return self._label_columns.get(key, read)

    def selected(self, constraints: Constraints) -> Flags:
        """By the node selector and the required node affinity. Shared: do not change the array."""

        def select() -> Flags:
            selected = self.present.copy()
            for choices in constraints.required:
                selected &= self.matching_any(choices)
            return selected

        return self._selected.get(constraints.required, select)

    def tolerated(self, constraints: Constraints) -> Flags:
        """As a spread's nodeTaintsPolicy sees it, to which a cordon counts only once it has become a taint."""
        tolerated = self.present.copy()
        for taint, nodes in self._untolerated(constraints.tolerations, _BARRING).items():
            tolerated &= ~nodes | self._implied.get(taint, False)
        return tolerated

    def _untolerated(self, tolerations: Sequence[Toleration], effects: tuple[str, ...]) -> dict[Taint, Flags]:
        taint_sets, codes = self._taints
        carriers: dict[Taint, list[int]] = {}
        for code, taints in enumerate(taint_sets):
            for taint in taints or ():
                if taint.effect in effects and not any(toleration.tolerates(taint) for toleration in tolerations):
                    carriers.setdefault(Taint(taint.key, "NoSchedule"), []).append(code)
        return {taint: np.isin(codes, carrying) for taint, carrying in carriers.items()}

    def exclusions(self, shape: Shape) -> dict[str, Flags]:
        """Each cause that keeps this shape off nodes, whatever is free, with the nodes it applies to."""
        causes = {UNSELECTED: self.present & ~self.selected(shape.constraints)}
        for mask in shape.constraints.masks:
            causes[mask.text] = causes.get(mask.text, False) | (self.present & ~self.matching_any(mask.nodes))
        if dict(shape.requests).get(NVIDIA_GPU, 0) > 1:
            causes["offering slices, not whole GPUs"] = self.sliced
        for share, _ in shares_in(shape.requests):
            suited = self.card_table.with_room(self.card_table.size, share)[1] if self.card_table else 0
            causes[UNSUITED] = causes.get(UNSUITED, False) | (self.present & (suited < share.cards))
        if shape.accelerated:
            causes |= self.faulty
            causes["suspect"] = self.suspect
        for taint, nodes in self._untolerated(shape.constraints.tolerations, _BARRING).items():
            causes[{CORDON: "cordoned", NOT_READY: "not ready"}.get(taint, f"tainted {taint.key}")] = nodes
        return causes

    def eligible(self, shape: Shape) -> Flags:
        """Shared: do not change the array."""
        return self._eligible.get(
            (_of_devices(shape.requests), shape.constraints),
            lambda: self.present & ~np.any(list(self.exclusions(shape).values()), axis=0),
        )

    def dislike(self, shape: Shape) -> Ints:
        """The weight of the soft preferences that each node misses."""

        def weigh() -> Ints:
            missed = np.zeros(len(self), np.int64)
            for weight, term in shape.constraints.preferred:
                missed += min(max(weight, 0), 100) * ~self.matching(term)
            for nodes in self._untolerated(shape.constraints.tolerations, ("PreferNoSchedule",)).values():
                missed += 100 * nodes
            return missed

        return self._dislike.get(shape.constraints, weigh)
