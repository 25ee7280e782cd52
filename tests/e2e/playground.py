"""`make cluster`: a real control plane with the demo's GPU fleet, Berth and kube-scheduler, for up to two hours."""

import signal
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from scheduler.kube import samples
from tests.e2e.control_plane import ControlPlane
from tests.e2e.install import Release, Replica
from tests.tools import Missing, program

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with (
            suppress(KeyboardInterrupt),
            tempfile.TemporaryDirectory(prefix="berth-") as name,
            ControlPlane(Path(name), audit=False) as plane,
        ):
            plane.create([document for document in samples.demo() if document["kind"] == "Node"])
            release = Release(plane, Path(name))
            with Replica(release) as replica:
                print(
                    f"Ready. The page is at {replica.leading().berth.url}, with the token {release.token}\n"
                    "In another terminal:\n\n"
                    f"  export KUBECONFIG={plane.kubeconfig} PATH={Path(program('kubectl')).parent}:$PATH\n"
                    "  kubectl create -f deploy/examples/job.yaml\n"
                    "  kubectl get pods -o wide\n"
                    "  .venv/bin/berth explain train\n"
                    "  kubectl create -f deploy/examples/direct.yaml  # bound with no kube-scheduler\n\n"
                    "There is no kubelet, so pods get a node and stay Pending. Ctrl-C stops it all.",
                    flush=True,
                )
                time.sleep(7200)
    except Missing as error:
        sys.exit(str(error))
