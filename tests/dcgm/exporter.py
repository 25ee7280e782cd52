"""A stand-in for dcgm-exporter, and a real Prometheus on loopback.

The series have the labels that the exporter's source gives them, as of May 2026. No real one has been read.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import httpx

from tests.tools import Process, eventually, free_port, program, run

ENGINE, PERCENT, MEMORY = "DCGM_FI_PROF_GR_ENGINE_ACTIVE", "DCGM_FI_DEV_GPU_UTIL", "DCGM_FI_DEV_FB_USED"
OWN_POD = {"namespace": "gpu-operator", "pod": "dcgm-exporter-x7k2p", "container": "exporter"}
"""What the exporter's ServiceMonitor adds to every series."""


class Gpu(NamedTuple):
    node: str
    index: int
    activity: float
    labels: dict = {}
    """Of its pod, and of its MIG instance."""
    mebibytes: int = 70_000
    metrics: tuple = (ENGINE, PERCENT, MEMORY)
    host_label: str = "hostname"

    def lines(self):
        own = {"gpu": str(self.index), "UUID": uuid_of(self.node, self.index), "device": f"nvidia{self.index}"}
        own |= {"pci_bus_id": f"00000000:{self.index:02X}:00.0", "modelName": "NVIDIA H100 80GB HBM3"}
        labels = ",".join(f'{key}="{text}"' for key, text in (own | {self.host_label: self.node} | self.labels).items())
        values = {ENGINE: self.activity, PERCENT: 100 * self.activity, MEMORY: self.mebibytes}
        return [(name, f"{name}{{{labels}}} {values[name]}") for name in self.metrics]


def uuid_of(node, index):
    return f"GPU-{node:0>16}-0000-0000-0000-{index:04}"


def of_pod(name, namespace="default", **more):
    return {"pod": name, "namespace": namespace, "container": "main", **more}


def _page(lines):
    """From (metric, line) pairs."""
    by_metric = {}
    for name, line in lines:
        by_metric.setdefault(name, [f"# TYPE {name} gauge"]).append(line)
    return "".join(f"{line}\n" for own in by_metric.values() for line in own)


@contextmanager
def http_server(answer):
    """`answer` is given each request's handler. Yields the address."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            answer(self)

        do_POST = do_GET

        def reply(self, body, status=200, **headers):
            self.send_response(status)
            for name, value in ({"Content-Type": "text/plain; version=0.0.4"} | headers).items():
                self.send_header(name, value)
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client that has given up.
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def exporter(gpus):
    """`gpus` is called for each scrape."""
    return http_server(lambda request: request.reply(_page(line for gpu in gpus() for line in gpu.lines()).encode()))


class Prometheus(Process):
    def __init__(self, folder, target=None, *, every="500ms", past=(), web=None):
        """`past` has times, each with its GPUs."""
        self.address, data = f"127.0.0.1:{free_port()}", folder / "tsdb"
        self.url = f"http://{self.address}"
        job = {
            "job_name": "dcgm",
            "scrape_interval": every,
            "static_configs": [{"targets": [target], "labels": OWN_POD}],
        }
        (folder / "prometheus.yml").write_text(json.dumps({"scrape_configs": [job] if target else []}))
        (folder / "web.yml").write_text(json.dumps(web or {}))
        if past:
            lines = ((name, f"{line} {at}") for at, gpus in past for gpu in gpus for name, line in gpu.lines())
            (folder / "past.txt").write_text(_page(lines) + "# EOF\n")
            run(program("promtool"), "tsdb", "create-blocks-from", "openmetrics", folder / "past.txt", data)
        flags = [f"--config.file={folder}/prometheus.yml", f"--web.config.file={folder}/web.yml"]
        flags += [f"--web.listen-address={self.address}", f"--storage.tsdb.path={data}"]
        super().__init__(
            [program("prometheus"), *flags, "--storage.tsdb.retention.time=50y"], folder / "prometheus.log"
        )

    def start(self):
        before = self.log.read_text().count("Server is ready") if self.log.exists() else 0
        super().start()
        eventually(lambda: self.log.read_text().count("Server is ready") > before, "Prometheus is ready")

    def queries_answered(self):
        lines = httpx.get(f"{self.url}/metrics").text.splitlines()
        counts = (line for line in lines if line.startswith("prometheus_http_requests_total") and "/query" in line)
        return sum(int(line.split()[-1]) for line in counts)
