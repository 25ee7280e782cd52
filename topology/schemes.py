"""Reads a node's place in the network from its labels. A new provider is one entry in SCHEMES."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from topology.options import TopologyOptions

NODE, NVLINK, LEAF, ZONE = "node", "nvlink", "leaf", "zone"
TIERS = (LEAF, "spine", "core", *(f"tier-{depth}" for depth in range(3, 10)))
"""Switch tiers, nearest the node first."""

GFD_CLIQUE = "nvidia.com/gpu.clique"
_ZONE_KEYS = ("topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone", "topology.k8s.aws/zone-id")
_REGION_KEYS = ("topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region")
_PLACEHOLDERS = frozenset({"", "no-imds-data", "none", "null", "unknown", "n-a"})


class Scheme(NamedTuple):
    name: str
    tiers: tuple[str, ...]
    """Label keys, nearest the node first."""
    marker: str = ""
    """A key that must be present, where two schemes share keys."""


def _keys(prefix: str, *names: str) -> tuple[str, ...]:
    return tuple(prefix + name for name in names)


_NVIDIA, _KUBERNETES = "network.topology.nvidia.com/", "network.topology.kubernetes.io/"
_AWS = "topology.k8s.aws/network-node-layer-"
_DEPTHS = tuple(str(depth) for depth in range(len(TIERS)))

SCHEMES = (
    Scheme("topograph", _keys("fabric.topograph.run/tier-", *_DEPTHS)),
    Scheme("topograph-tiers", _keys(_NVIDIA + "tier-", *_DEPTHS)),
    Scheme("topograph-0.1", _keys(_NVIDIA, "block", "spine", "datacenter"), marker=_NVIDIA + "block"),
    Scheme("topograph-0.1", _keys(_NVIDIA, "block", "spine", "datacenter"), marker=_NVIDIA + "datacenter"),
    Scheme("topograph-0.5", _keys(_NVIDIA, "leaf", "spine", "core")),
    Scheme("topograph-2024", _keys(_KUBERNETES, "block", "spine", "datacenter")),
    Scheme("gke", _keys("cloud.google.com/gce-topology-", "subblock", "block", "cluster")),
    Scheme("aws", _keys(_AWS, "4", "3", "2", "1"), marker=_AWS + "4"),
    Scheme("aws", _keys(_AWS, "3", "2", "1")),
    Scheme("oci", _keys("oci.oraclecloud.com/rdma.", "local_block_id", "network_block_id", "hpc_island_id")),
    Scheme("coreweave", _keys("backend.coreweave.cloud/", "leafgroup", "superpod", "fabric")),
    Scheme("coreweave", _keys("ib.coreweave.cloud/", "leafgroup", "superpod", "fabric")),
    Scheme("nebius", _keys("topology.nebius.com/", "tier-1", "tier-2", "gpu-cluster-id")),
)

_GKE_SUBBLOCK = "cloud.google.com/gce-topology-subblock"
_CLIQUE_KEYS = (
    GFD_CLIQUE,
    "accelerator.topograph.run/domain",
    _NVIDIA + "accelerator",
    _KUBERNETES + "accelerator",
    "topology.k8s.aws/ultraserver-id",
    "oci.oraclecloud.com/host.gpu_memory_fabric_id",
    "ds.coreweave.com/nvlink.domain",
    "topology.nebius.com/tier-0",
    _GKE_SUBBLOCK,
)

KEY_ALIASES = {
    "kubernetes.io/hostname": NODE,
    "cloud.google.com/gce-topology-host": NODE,
    "oci.oraclecloud.com/rdma.host_id": NODE,
}
"""Keys that name a level without being read for it."""


class Label(NamedTuple):
    level: str
    key: str
    value: str


class Site(NamedTuple):
    """Where a node is. Levels that its labels do not give are left out."""

    scheme: str = ""
    labels: tuple[Label, ...] = ()
    aliases: tuple[tuple[str, str], ...] = ()
    """Another scheduler's `scoped` names, each with its level."""


def scoped(scope: str, name: str) -> str:
    """A level as another scheduler names it, kept apart because its "leaf" need not be Berth's."""
    return f"{scope}:{name}" if scope and name else name


def declared_scheme(name: str, keys: Sequence[str], options: TopologyOptions) -> Scheme:
    """From any label keys, nearest the node first. Those that are known to be no switch are left out."""
    others = {*KEY_ALIASES, *_ZONE_KEYS, *_REGION_KEYS, *_CLIQUE_KEYS, *options.levels.values()} - {_GKE_SUBBLOCK}
    return Scheme(name, tuple(key for key in keys if key not in others))


def read_site(labels: Mapping[str, str], options: TopologyOptions, declared: Sequence[Scheme] = ()) -> Site:
    """A declared scheme counts where it has all the keys that were recognised, and more."""

    def value(key: str) -> str:
        found = labels.get(key, "")
        return "" if found.lower() in _PLACEHOLDERS else found

    def tiers(scheme: Scheme) -> list[Label]:
        return [Label(tier, key, value(key)) for tier, key in zip(TIERS, scheme.tiers, strict=False) if value(key)]

    named = options.levels
    schemes: tuple[Scheme, ...] = SCHEMES
    if options.names_tiers:
        schemes, declared = (Scheme("settings", tuple(named.get(tier, "") for tier in TIERS)),), ()

    found: list[Label] = []
    scheme_name = ""
    for scheme in schemes:
        if (scheme.marker and not value(scheme.marker)) or labels.keys().isdisjoint(scheme.tiers):
            continue
        if found := tiers(scheme):
            scheme_name = scheme.name
            break
    for scheme in declared:
        if {label.key for label in found} < {label.key for label in tiers(scheme)}:
            scheme_name, found = scheme.name, tiers(scheme)

    for key in (named[ZONE],) if ZONE in named else _ZONE_KEYS:
        # AKS writes zone 0 on nodes that are in no availability zone.
        if value(key) not in ("", "0"):
            found.append(Label(ZONE, key, value(key)))
            break

    for key in (named[NVLINK],) if NVLINK in named else _CLIQUE_KEYS:
        if value(key) and not _is_zero_uuid(value(key)) and (NVLINK in named or _names_nvlink(key, labels)):
            found.append(Label(NVLINK, key, value(key)))
            break
    return Site(scheme_name, tuple(found))


def _is_zero_uuid(clique: str) -> bool:
    return clique.startswith("00000000-0000-0000-0000-000000000000")


def _names_nvlink(key: str, labels: Mapping[str, str]) -> bool:
    """A GKE subblock or an AWS capacity block is an NVLink domain only on rack-scale machines."""
    if key != _GKE_SUBBLOCK and labels[key] != labels.get("topology.k8s.aws/capacity-block-id"):
        return True
    machine_keys = ("nvidia.com/gpu.product", "cloud.google.com/gke-accelerator", "node.kubernetes.io/instance-type")
    machine = " ".join(labels.get(name, "") for name in machine_keys).lower()
    return any(mark in machine for mark in ("gb200", "gb300", "trn2u"))
