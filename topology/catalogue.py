"""Likely links inside a node, from GFD's product name and GPU count. GFD itself publishes none."""

import re
from collections.abc import Callable
from functools import lru_cache

from topology.layout import MAX_GPUS, Layout

_ALL_TO_ALL = {"GB300", "GB200", "B300", "B200", "GH200", "H200", "H100", "H800", "H20", "A100", "A800"}
_BRIDGED = {"A30", "A40", "A6000", "A5000", "3090", "2080", "TITAN", "QUADRO"}
_PCIE = {"V100", "V100S", "P100", "P40", "P4", "T4", "K80", "A10", "A10G", "A16", "A2", "L4", "L20", "L40", "L40S"}
_PCIE |= {"ADA", "PRO", "4090", "5090"}


@lru_cache(maxsize=1024)
def catalogue_layout(product: str, gpus: int) -> Layout | None:
    """None for a product that is not known; such a node is scheduled all the same."""
    if not 0 < gpus <= MAX_GPUS:
        return None
    words = set(re.split(r"[-_ ]", product.upper().partition("-MIG-")[0]))
    card = bool(words & {"PCIE", "NVL"})
    if (words & _ALL_TO_ALL and not card) or "SXM3" in words:
        return _layout(gpus, lambda a, b: True)
    if "SXM2" in words:
        # The hybrid cube mesh: two full quads, and a link from each GPU to its twin in the other quad.
        return _layout(gpus, lambda a, b: a // 4 == b // 4 or a % 4 == b % 4)
    if words & (_ALL_TO_ALL | _BRIDGED):
        caveat = "an NVLink pair is not guaranteed: labels show neither the bridges nor which GPUs are free"
        return _layout(gpus, lambda a, b: a // 2 == b // 2, caveat)
    return _layout(gpus, lambda a, b: False) if words & _PCIE else None


def _layout(gpus: int, nvlinked: Callable[[int, int], bool], caveat: str = "") -> Layout:
    def cell(a: int, b: int) -> str:
        if a == b:
            return "X"
        # Two sockets, four GPUs or more to each, is how nearly all such servers are built.
        return "NV" if nvlinked(a, b) else "NODE" if a // per_socket == b // per_socket else "SYS"

    per_socket = max(4, (gpus + 1) // 2)
    cells = tuple(tuple(cell(a, b) for b in range(gpus)) for a in range(gpus))
    return Layout(cells, (None,) * gpus, source="catalogue", caveat=caveat)
