"""Runs the benchmarks named on the command line, or all of them."""

import os
import platform
import sys
from importlib import import_module

BENCHMARKS = (
    "planner",
    "rules",
    "network",
    "delay",
    "idle",
    "saving",
    "moves",
    "packing",
    "sharing",
    "failures",
    "queues",
    "waking",
    "estimates",
    "listing",
    "verbs",
    "stalls",
    "memory",
    "use",
    "cluster",
    "binds",
    "history",
    "rivals",
)

if __name__ == "__main__":
    if unknown := set(sys.argv[1:]) - set(BENCHMARKS):
        sys.exit(f"unknown benchmark {unknown.pop()}; the valid ones are {', '.join(BENCHMARKS)}")
    print(f"{os.cpu_count()} cores, {platform.machine()}, Python {platform.python_version()}")
    for name in sys.argv[1:] or BENCHMARKS:
        print(f"\n== {name}", flush=True)
        import_module(f"loadtests.bench.{name}").main()
