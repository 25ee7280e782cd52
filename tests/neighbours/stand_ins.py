"""What stays a stand-in beside the real programs: the kubelets, and a Ray head's dashboard."""

import json
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from scheduler.model.text import timestamp
from tests.builders import node
from tests.e2e.control_plane import PODS

_TERMINATED = 143


class Kubelets:
    """They start each pod that is bound, end each that is deleted, and boot the nodes that an autoscaler adds."""

    def __init__(self, plane):
        self._plane, self._stopping = plane, threading.Event()
        self.is_slow = lambda pod: False
        """Which pods do not start for now."""
        self.booted = set()
        self._thread = threading.Thread(target=self._run)

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._thread.join()

    def _run(self):
        while not self._stopping.wait(0.15):
            with suppress(httpx.HTTPStatusError):  # Something else has deleted the object first.
                for pod in self._plane.pods().values():
                    self._follow(pod)
                unlabelled = {"labelSelector": "pool,!nvidia.com/gpu.product"}
                for added in self._plane.api.get("/api/v1/nodes", params=unlabelled).json()["items"]:
                    self._boot(added["metadata"])

    def _follow(self, pod):
        meta, phase = pod["metadata"], pod["status"]["phase"]
        if "nodeName" not in pod["spec"]:
            return
        if "deletionTimestamp" not in meta:
            if phase == "Pending" and not self.is_slow(pod):
                self.report(pod, "Running")
        elif phase in ("Pending", "Running"):
            self.report(pod, "Failed", _TERMINATED)
        elif meta["deletionGracePeriodSeconds"]:
            options = {"gracePeriodSeconds": 0, "preconditions": {"uid": meta["uid"]}}
            self._plane.api.request("DELETE", f"{PODS}/{meta['name']}", json=options)

    def report(self, pod, phase, exit_code=0, restarts=0):
        now, running = timestamp(time.time()), phase == "Running"
        state = (
            {"running": {"startedAt": now}} if running else {"terminated": {"exitCode": exit_code, "finishedAt": now}}
        )
        common = {"ready": running, "restartCount": restarts, "state": state, "image": "any", "imageID": ""}
        status = {
            "phase": phase,
            "podIP": "192.0.2.1",
            "conditions": [{"type": "Ready", "status": str(running), "lastTransitionTime": now}],
            "containerStatuses": [{"name": one["name"], **common} for one in pod["spec"]["containers"]],
        }
        self._plane.api.patch(
            f"{PODS}/{pod['metadata']['name']}/status",
            json={"metadata": {"uid": pod["metadata"]["uid"]}, "status": status},
            headers={"Content-Type": "application/strategic-merge-patch+json"},
        ).raise_for_status()

    def _boot(self, meta):
        """Its plugin offers the GPUs, and GPU Feature Discovery labels it."""
        booted, path = node(meta["name"], leaf="cloud"), f"/api/v1/nodes/{meta['name']}"
        ready = {"type": "Ready", "status": "True", "lastTransitionTime": timestamp(time.time())}
        self.booted.add(meta["name"])
        self._plane.patch(f"{path}/status", {"status": booted["status"] | {"conditions": [ready]}})
        self._plane.patch(path, {"metadata": {"labels": booted["metadata"]["labels"] | meta["labels"]}})


@contextmanager
def ray_dashboard():
    """Every job that it is asked about has the status that is set on it."""

    class Jobs(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            ended = {"end_time": int(1000 * time.time())} if server.status == "SUCCEEDED" else {}
            self.wfile.write(json.dumps({"status": server.status, **ended}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Jobs) as server:
        server.status, server.url = "RUNNING", f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()
