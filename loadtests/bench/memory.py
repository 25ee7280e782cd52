"""Loading a large dump, and resident memory over a soak of pod churn."""

import tempfile
import time
from pathlib import Path

import psutil

from loadtests.objects import realistic, write_dump
from scheduler.kube import samples
from tests.tools import Berth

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


def main():
    for nodes in (500, 5000):
        with tempfile.TemporaryDirectory() as name:
            dump = write_dump(Path(name) / "dump.json", nodes, small_pods=nodes * 39 // 2)
            began = time.monotonic()
            with Berth(Path(name), "--snapshot", dump, "--pod-lifetime=1") as berth:
                berth.ready()
                took, process = time.monotonic() - began, psutil.Process(berth.process.popen.pid)
                names = [node["name"] for node in berth.http.get("/v1/topology").json()["nodes"] if node["free"]]
                size = f"{dump.stat().st_size / 1e6:.0f} MB"
                print(
                    f"{nodes:,} nodes and {20 * nodes:,} pods ({size}): "
                    f"ready in {took:.1f} s, {process.memory_info().rss / 1e6:.0f} MB resident",
                    flush=True,
                )
                readings, step = [], SOAK_PODS // SOAK_READINGS
                for start in range(0, SOAK_PODS, step) if nodes == 5000 else ():
                    churn(berth, range(start, start + step), names)
                    readings.append(f"{process.memory_info().rss / 1e6:.0f}")
                if readings:
                    print(f"MB resident after each {step:,} more pods came and went: {', '.join(readings)}")
