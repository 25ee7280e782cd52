"""The network as it was declared to another scheduler: Kueue's and KAI's Topology, and Volcano's HyperNodes."""

from collections.abc import Callable, Collection, Mapping
from functools import lru_cache

import re2
from msgspec.structs import replace

from scheduler.model.node import Node
from scheduler.model.objects import HyperNode, Key, LabelLevels, Named
from scheduler.model.selectors import matches
from scheduler.model.settings import Settings
from scheduler.model.text import listed
from scheduler.workloads.conventions import VOLCANO
from topology.errors import InputError
from topology.schemes import KEY_ALIASES, TIERS, Label, Scheme, Site, declared_scheme, read_site, scoped


@lru_cache(maxsize=4096)
def name_pattern(pattern: str) -> Callable[[str], object]:
    """RE2, as in Go, so the syntax is Volcano's and no pattern takes long."""
    options = re2.Options()
    options.log_errors = False
    try:
        search: Callable[[str], object] = re2.compile(pattern, options).search
    except re2.error:
        raise InputError(f"regexMatch {pattern[:80]!r} is not a regular expression") from None
    return search


def _selects(hypernode: HyperNode, node: Node) -> bool:
    return any(matches(term, node.labels) for term in hypernode.selectors) or any(
        name_pattern(pattern)(node.name) for pattern in hypernode.patterns
    )


class DeclaredNetwork:
    def __init__(self, settings: Settings, nodes: Mapping[str, Node]) -> None:
        self._settings, self._nodes = settings, nodes
        self._topologies: dict[Key, LabelLevels] = {}
        self._schemes: list[Scheme] = []
        self._hypernodes: dict[str, HyperNode] = {}
        self._parents: dict[str, set[str]] = {}
        self._naming: dict[str, set[str]] = {}
        self._matching: dict[str, set[str]] = {}
        """By node, as `_naming` is: the HyperNodes that select it."""
        self._matched: dict[str, set[str]] = {}
        """The reverse, for each HyperNode with patterns or selectors. Every node is tried against these."""

    def change(self, old: Named | None, new: Named | None) -> Collection[str]:
        """Returns the nodes whose site may now differ."""
        if isinstance(changed := new or old, LabelLevels):
            self._topologies.pop(changed.key, None)
            self._topologies |= {changed.key: changed} if new else {}
            self._schemes = [
                declared_scheme(f"Topology {topology.name}", topology.keys, self._settings.topology)
                for _, topology in sorted(self._topologies.items())
            ]
            return list(self._nodes)
        affected: set[str] = set()
        if isinstance(old, HyperNode):
            affected |= self._below(old)
            self._discard(old)
        if isinstance(new, HyperNode):
            self._add(new)
            affected |= self._below(new)
        return sorted(affected)

    def _add(self, hypernode: HyperNode) -> None:
        name = hypernode.name
        self._hypernodes[name] = hypernode
        for index, members in ((self._parents, hypernode.children), (self._naming, hypernode.nodes)):
            for member in members:
                index.setdefault(member, set()).add(name)
        if hypernode.patterns or hypernode.selectors:
            self._matched[name] = {node.name for node in self._nodes.values() if _selects(hypernode, node)}
            for member in self._matched[name]:
                self._matching.setdefault(member, set()).add(name)

    def _discard(self, hypernode: HyperNode) -> None:
        name = hypernode.name
        del self._hypernodes[name]
        indexed = (hypernode.children, hypernode.nodes, self._matched.pop(name, ()))
        for index, members in zip((self._parents, self._naming, self._matching), indexed, strict=True):
            for member in members:
                index[member].discard(name)
                if not index[member]:
                    del index[member]

    def node_changed(self, name: str) -> None:
        for hypernode_name in self._matching.pop(name, ()):
            self._matched[hypernode_name].discard(name)
        for hypernode_name, members in self._matched.items() if name in self._nodes else ():
            if _selects(self._hypernodes[hypernode_name], self._nodes[name]):
                members.add(name)
                self._matching.setdefault(name, set()).add(hypernode_name)

    def _below(self, top: HyperNode) -> set[str]:
        nodes, seen, unvisited = set[str](), {top.name}, [top]
        while unvisited:
            hypernode = unvisited.pop()
            nodes.update(hypernode.nodes, self._matched.get(hypernode.name, ()))
            unvisited += [self._hypernodes[name] for name in hypernode.children - seen if name in self._hypernodes]
            seen |= hypernode.children
        return nodes

    def _above(self, node: Node, warnings: list[str]) -> list[HyperNode]:
        """Nearest first. Tiers only rise, so a loop among the objects ends."""
        chain: list[HyperNode] = []
        names = self._naming.get(node.name, set()) | self._matching.get(node.name, set())
        while found := [self._hypernodes[n] for n in names if not chain or self._hypernodes[n].tier > chain[-1].tier]:
            chain.append(min(found, key=lambda hypernode: (hypernode.tier, hypernode.name)))
            if len(rivals := [other.name for other in found if other.tier == chain[-1].tier]) > 1:
                warnings.append(f"it is in the HyperNodes {listed(rivals)} of one tier, and the first is used")
            names = {other.name for other in found} | self._parents.get(chain[-1].name, set())
        return chain

    def with_site(self, node: Node) -> Node:
        if not self._topologies and not self._hypernodes:
            return node
        options, warnings = self._settings.topology, list[str]()
        site = read_site(node.labels, options, self._schemes)
        levels = KEY_ALIASES | {label.key: label.level for label in site.labels}
        aliases = [
            (scoped(topology.name, alias), levels[key])
            for _, topology in sorted(self._topologies.items())
            for alias, key in topology.aliases.items()
            if key in levels
        ]
        declared: dict[str, Label] = {}
        for hypernode in self._above(node, warnings):
            if level := self._settings.volcano_tiers.get(hypernode.tier):
                declared[level] = Label(level, f"HyperNode of tier {hypernode.tier}", hypernode.name)
                aliases += [(scoped(VOLCANO, hypernode.tier_name), level)] * bool(hypernode.tier_name)
            else:
                warnings.append(f"HyperNode tier {hypernode.tier} is ignored; add it to the setting volcano_tiers")
        # The settings win. A tree is never put together from two sources, whose tiers need not line up.
        named = {*options.levels, *(TIERS if options.names_tiers else ())}
        labels = [label for level, label in declared.items() if level not in named]
        switches = any(label.level in TIERS for label in labels)
        replaced = {label.level for label in labels}.union(TIERS if switches else ())
        labels += [label for label in site.labels if label.level not in replaced]
        site = Site("HyperNodes" if switches else site.scheme, tuple(labels), tuple(aliases))
        return replace(node, site=site, warnings=(*node.warnings, *warnings))
