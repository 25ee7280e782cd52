"""What a node that comes or goes costs, and what HyperNodes with patterns add to a start."""

import time

from loadtests.bench.common import engine_with, milliseconds
from scheduler.kube import samples
from scheduler.placement.fleet import Fleet
from tests.builders import decode, hypernode

NODES, PATTERNS = 5000, 500


def main():
    fleet = list(samples.fleet(NODES))
    engine, node = engine_with(fleet), decode(fleet[NODES // 2])
    ledger = engine._parts.ledger

    def come_and_go():
        for change, value in ((engine.remove, node.key), (engine.apply, node)):
            change(value)
            ledger.fleet.fabric.tree()

    afresh = milliseconds(lambda: Fleet(ledger.fleet.nodes).fabric.tree())
    each = milliseconds(come_and_go) / 2
    print(f"{NODES:,} nodes: one comes or goes in {each:.1f} ms; a new build takes {afresh:.0f} ms")
    patterns = [hypernode(f"h{index}", 1, pattern=f"^gpu-{index:04}[0-9]$") for index in range(PATTERNS)]
    for label, documents in (("none", fleet), ("listed first", patterns + fleet), ("listed last", fleet + patterns)):
        began = time.perf_counter()
        started = engine_with(documents)
        while not started.up_to_date:
            started.advance()
        print(f"a start with {PATTERNS} patterns, {label}: {time.perf_counter() - began:.2f} s")
