"""Decodes the objects in which other schedulers describe the network."""

from scheduler.cluster.selection import check_pattern
from scheduler.kube.common import label_term
from scheduler.model import wire
from scheduler.model.objects import HyperNode, LabelLevels
from scheduler.model.settings import Settings


class Level(wire.Wire, frozen=True):
    node_label: str = ""
    alias: str = ""
    key: str = ""
    domain: str = ""
    """Grove's names for the two above."""


class Pattern(wire.Wire, frozen=True):
    pattern: str = ""


class Selector(wire.Wire, frozen=True):
    exact_match: wire.Name | None = None
    regex_match: Pattern | None = None
    label_match: wire.LabelSelector | None = None


class Member(wire.Wire, frozen=True):
    type: str = "Node"
    selector: Selector = Selector()


class Spec(wire.Wire, frozen=True):
    levels: tuple[Level, ...] = ()
    tier: wire.Int32 = 0
    tier_name: str = ""
    members: tuple[Member, ...] = ()


class Description(wire.Object, frozen=True):
    spec: Spec = Spec()


def decode_topology(kind: str, topology: Description, _: Settings) -> LabelLevels:
    levels = [(level.alias or level.domain, level.node_label or level.key) for level in topology.spec.levels]
    aliases = {alias: key for alias, key in levels if alias}
    return LabelLevels(kind, "", topology.metadata.name, tuple(key for _, key in reversed(levels)), aliases)


def decode_hypernode(kind: str, hypernode: Description, _: Settings) -> HyperNode:
    spec = hypernode.spec
    nodes = [member.selector for member in spec.members if member.type.lower() == "node"]
    inner = [member.selector for member in spec.members if member.type.lower() == "hypernode"]
    patterns = tuple(found.regex_match.pattern for found in nodes if found.regex_match)
    for pattern in patterns:
        check_pattern(pattern)  # Refuses a broken one now, while the object can be named.
    return HyperNode(
        kind,
        "",
        hypernode.metadata.name,
        spec.tier,
        spec.tier_name,
        children=frozenset(found.exact_match.name for found in inner if found.exact_match),
        nodes=frozenset(found.exact_match.name for found in nodes if found.exact_match),
        patterns=patterns,
        selectors=tuple(term for found in nodes if (term := label_term(found.label_match)) is not None),
    )
