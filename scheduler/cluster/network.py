"""The network as it was declared to another scheduler: Kueue's and KAI's Topology, and Volcano's HyperNodes."""

from collections.abc import Collection, Mapping

from msgspec.structs import replace

from scheduler.cluster.effects import Buckets
from scheduler.cluster.selection import Selection
from scheduler.model.node import Node
from scheduler.model.objects import HyperNode, Key, LabelLevels, Named
from scheduler.model.settings import Settings
from scheduler.model.text import listed
from scheduler.workloads.conventions import VOLCANO
from topology.schemes import KEY_ALIASES, TIERS, Label, Scheme, Site, declared_scheme, read_site, scoped


class DeclaredNetwork:
    def __init__(self, settings: Settings, nodes: Mapping[str, Node]) -> None:
        self._settings, self._nodes = settings, nodes
        self._topologies: dict[Key, LabelLevels] = {}
        self._schemes: list[Scheme] = []
        self._hypernodes: dict[str, HyperNode] = {}
        self._parents = Buckets[str, str]()
        self._naming = Buckets[str, str]()
        self._matching = Buckets[str, str]()
        """By node, as `_naming` is: the HyperNodes that select it."""
        self._matched = Buckets[str, str]()
        """The reverse."""
        self._selection = Selection()
        self.outdated = False
        """Patterns or selectors have changed. `refresh` tries the nodes against them, once for a run of changes."""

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
        selecting = [(one.patterns, one.selectors) if isinstance(one, HyperNode) else ((), ()) for one in (old, new)]
        self.outdated |= selecting[0] != selecting[1]
        if isinstance(old, HyperNode):
            affected |= self._below(old)
            self._discard(old)
        if isinstance(new, HyperNode):
            self._add(new)
            affected |= self._below(new)
        return sorted(affected)

    def refresh(self) -> list[str]:
        """Returns the nodes whose site may now differ."""
        self._selection, self.outdated = Selection(list(self._hypernodes.values())), False
        return [name for name in self._nodes if self.node_changed(name)]

    def _add(self, hypernode: HyperNode) -> None:
        self._hypernodes[hypernode.name] = hypernode
        for index, members in ((self._parents, hypernode.children), (self._naming, hypernode.nodes)):
            for member in members:
                index.set(member, hypernode.name, True)

    def _discard(self, hypernode: HyperNode) -> None:
        del self._hypernodes[hypernode.name]
        for index, members in ((self._parents, hypernode.children), (self._naming, hypernode.nodes)):
            for member in members:
                index.set(member, hypernode.name, False)

    def node_changed(self, name: str) -> bool:
        """Whether other HyperNodes select it now."""
        selecting = self._selection.of(self._nodes[name]) if name in self._nodes else set()
        changed = selecting.symmetric_difference(self._matching[name])
        for hypernode in changed:
            self._matching.set(name, hypernode, hypernode in selecting)
            self._matched.set(hypernode, name, hypernode in selecting)
        return bool(changed)

    def _below(self, top: HyperNode) -> set[str]:
        nodes, seen, unvisited = set[str](), {top.name}, [top]
        while unvisited:
            hypernode = unvisited.pop()
            nodes.update(hypernode.nodes, self._matched[hypernode.name])
            unvisited += [self._hypernodes[name] for name in hypernode.children - seen if name in self._hypernodes]
            seen |= hypernode.children
        return nodes

    def _above(self, node: Node, warnings: list[str]) -> list[HyperNode]:
        """Nearest first. Tiers only rise, so a loop among the objects ends."""
        chain: list[HyperNode] = []
        names = self._naming[node.name] | {name for name in self._matching[node.name] if name in self._hypernodes}
        while found := [self._hypernodes[n] for n in names if not chain or self._hypernodes[n].tier > chain[-1].tier]:
            chain.append(min(found, key=lambda hypernode: (hypernode.tier, hypernode.name)))
            if len(rivals := [other.name for other in found if other.tier == chain[-1].tier]) > 1:
                warnings.append(f"it is in the HyperNodes {listed(rivals)} of one tier, and the first is used")
            names = {other.name for other in found} | self._parents[chain[-1].name]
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
                if hypernode.tier_name:
                    aliases.append((scoped(VOLCANO, hypernode.tier_name), level))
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
