"""Starts Berth on a generated cluster on loopback, and runs locust against it for a bounded time."""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

from loadtests.objects import write_dump
from tests.tools import ROOT, Berth

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--seconds", type=int, default=30)
    parser.add_argument("--users", type=int, default=5)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        dump = write_dump(Path(name) / "dump.json", options.nodes)
        with Berth(Path(name), "--snapshot", dump, "--pod-lifetime", options.nodes / 2000) as berth:
            target = [
                f"--host={berth.ready().url}",
                f"--extender-port={berth.extender_port}",
                f"--grpc-port={berth.grpc_port}",
            ]
            load = [
                f"--users={options.users}",
                "--spawn-rate=100",
                f"--run-time={options.seconds}s",
                "--stop-timeout=30",
            ]
            command = [sys.executable, "-m", "locust", "-f", "loadtests/locustfile.py", "--headless", "--only-summary"]
            sys.exit(subprocess.run([*command, *target, *load], cwd=ROOT, check=False).returncode)
