"""Runs the tests on real kubelets, in namespaces that end with them. Arguments go to pytest."""

import os
import signal
import socket
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.nodes import images, programs
from tests.nodes.node import CONFINE
from tests.tools import ROOT, Missing

_IDS = "0 0 70000"
"""With root alone mapped, runc cannot mount /dev/pts, and no container can be another user."""


def confined(*command, **options):
    """Runs it with a network that leads nowhere, and returns its exit status."""
    once_mapped = ["unshare", "--user", "sh", "-c", 'echo >&0 && read -r _ && exec "$@" </dev/null', "sh"]
    ours, theirs = socket.socketpair()
    with ours, subprocess.Popen([*once_mapped, *CONFINE, "--net", *command], stdin=theirs, **options) as child:
        theirs.close()
        try:
            if ours.recv(1):
                for file in ("uid_map", "gid_map"):
                    Path(f"/proc/{child.pid}/{file}").write_text(_IDS)
                ours.send(b"\n")
            return child.wait()
        finally:
            child.kill()


def _check_namespaces():
    if sys.platform != "linux" or os.geteuid():
        raise Missing("it needs root on Linux, to map a range of users into a namespace")
    try:
        if status := confined("true"):
            raise Missing(f"this machine does not allow the namespaces (exit status {status})")
    except OSError as error:
        raise Missing(f"this machine does not allow the namespaces ({error})") from error


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with TemporaryDirectory(prefix="berth-nodes-") as scratch:
        try:
            _check_namespaces()
            programs.fetch()
            release = images.unpack_release(Path(scratch))
        except Missing as reason:
            print(f"Skipped the tests on real kubelets: {reason}.")
            return 0
        images.download({"released": release, "current": ROOT})
        environment = os.environ | {"BERTH_NODES_RELEASE": str(release), "TMPDIR": scratch}
        pytest = [sys.executable, "-m", "pytest", "tests/nodes/test_cluster.py", "--exitfirst", *sys.argv[1:]]
        return confined(*pytest, cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
