"""Loading a large dump, and resident memory over a soak of pod churn.

With BERTH_BASELINE set to another release's `berth` program, the two take turns at loading.
"""

import os
import tempfile
import time
from pathlib import Path

import psutil

from loadtests.bench.common import summary
from loadtests.objects import realistic, write_dump
from scheduler.kube import samples
from tests.tools import BERTH, Berth

SOAK_PODS, SOAK_READINGS = 24_000, 6


def churn(berth, numbers, names):
    """Each pod is bound, and ends a second later."""
    for number in numbers:
        pod = realistic(samples.pod(f"churn-{number}", 1, gang=f"g{number}" * (number % 2), size=number % 2))
        offered = names if number % 2 else names[number % 5 :: 5]
        node = berth.verbs.post("/filter", json={"Pod": pod, "NodeNames": offered}).json()["NodeNames"][0]
        binding = {
            "PodName": f"churn-{number}",
            "PodNamespace": "default",
            "PodUID": pod["metadata"]["uid"],
            "Node": node,
        }
        assert berth.verbs.post("/bind", json=binding).json() == {"Error": ""}


def resident(berth):
    return psutil.Process(berth.process.popen.pid).memory_info().rss / 1e6


def loading(dump, rounds=5):
    readings = {program: [] for program in filter(None, (BERTH, os.environ.get("BERTH_BASELINE")))}
    for _ in range(rounds):
        for program, taken in readings.items():
            began = time.monotonic()
            with Berth(dump.parent, "--snapshot", dump, command=[program]) as berth:
                berth.ready()
                taken.append((time.monotonic() - began, resident(berth)))
    for program, taken in readings.items():
        seconds, megabytes = zip(*taken, strict=True)
        who = "this release" if program == BERTH else "the baseline"
        print(f"{who}: ready in {summary(seconds, 1)} s, {summary(megabytes)} MB resident", flush=True)


def main():
    with tempfile.TemporaryDirectory() as name:
        dump = write_dump(Path(name) / "dump.json", 5000, small_pods=97_500)
        print(f"5,000 nodes and 100,000 pods, {dump.stat().st_size / 1e6:.0f} MB")
        loading(dump)
        with Berth(Path(name), "--snapshot", dump, "--pod-lifetime=1") as berth:
            names = [node["name"] for node in berth.ready().http.get("/v1/topology").json()["nodes"] if node["free"]]
            readings, step = [], SOAK_PODS // SOAK_READINGS
            for start in range(0, SOAK_PODS, step):
                churn(berth, range(start, start + step), names)
                readings.append(f"{resident(berth):.0f}")
            print(f"MB resident after each {step:,} more pods came and went: {', '.join(readings)}")
