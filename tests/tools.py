"""Real programs for the tests, and the processes that run them."""

import fcntl
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path

import httpx

ROOT = Path(__file__).parents[1]
SHARED_DATA = ROOT.parent / "shared" / "data"
CASES = ROOT / "tests" / "cases"
BERTH = str(Path(sys.executable).with_name("berth"))
K8S_VERSION = os.environ.get("BERTH_K8S_VERSION", "1.34")
_PACKAGES = {
    "grpcurl": ["grpcurl"],
    "bwrap": ["bubblewrap"],
    "postgres": ["postgresql"],
    "kubelet": [f"kubernetes-node={K8S_VERSION}"],
    "k8s": [f"kubernetes-server={K8S_VERSION}", "kubernetes-client", "etcd", "kubernetes-helm"],
}


class Missing(Exception):
    """A program is not installed. The message says how to get it."""


@cache
def program(name):
    if name in ("prometheus", "promtool", "chromium", "openssl"):
        if found := shutil.which(name):
            return found
        raise Missing(f"{name} is not on PATH; on Debian, install the packages prometheus, chromium and openssl")
    group = name if name in _PACKAGES else "k8s"
    if group == "k8s" and "BERTH_K8S_BIN" in os.environ:
        return str(Path(os.environ["BERTH_K8S_BIN"]) / name)
    prefix = Path.home() / ".cache" / "berth" / (f"{group}-{K8S_VERSION}" if group in ("k8s", "kubelet") else group)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with (prefix.parent / "fetching.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)  # Another part of the tests may be fetching it.
        if not (prefix / "bin" / name).exists():
            if not shutil.which("micromamba"):
                raise Missing(
                    f"{name} is missing: install micromamba, or set BERTH_K8S_BIN to a folder of etcd, kube-* and helm"
                )
            subprocess.run(
                ["micromamba", "create", "-qy", "-p", prefix, "-c", "conda-forge", *_PACKAGES[group]], check=True
            )
    return str(prefix / "bin" / name)


_FIRST_PORT = int(os.environ.get("BERTH_FIRST_PORT", 22000))
"""Test runs side by side each need a range of their own."""
_handed_out = set()


def free_port():
    """From below the ephemeral range, where no outgoing connection can take it before the server binds."""
    for port in range(_FIRST_PORT + os.getpid() % 50 * 100, _FIRST_PORT + 10000):
        if port not in _handed_out:
            _handed_out.add(port)
            with socket.socket() as probe:
                try:
                    probe.bind(("127.0.0.1", port))
                except OSError:
                    continue
            return port
    raise RuntimeError("no free port")


def eventually(check, what="", timeout=90, pause=0.05):
    """The timeout only bounds a hang; nothing is timed."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := check():
                return result
        except httpx.TransportError:
            pass
        assert time.monotonic() < deadline, f"never happened: {what or check}"
        time.sleep(pause)


class Process:
    def __init__(self, command, log, **options):
        self.command, self.log, self._options = (
            [str(part) for part in command],
            log,
            {"stdin": subprocess.DEVNULL} | options,
        )
        self.start()

    def start(self):
        with self.log.open("ab") as output:
            self.popen = subprocess.Popen(self.command, stdout=output, stderr=output, **self._options)

    def stop(self, how=signal.SIGKILL):
        self.popen.send_signal(how)
        return self.popen.wait(60)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()


class Berth(ExitStack):
    """`berth serve` on free ports of 127.0.0.1."""

    def __init__(self, folder, *arguments, verify=None, command=(BERTH,), **options):
        super().__init__()
        self.port, self.extender_port, self.grpc_port = free_port(), free_port(), free_port()
        ports = ["--port", self.port, "--extender-port", self.extender_port, "--grpc-port", self.grpc_port]
        self.process = self.enter_context(
            Process([*command, "serve", *ports, *arguments], folder / f"berth-{self.port}.log", **options)
        )
        self.url = f"{'https' if verify else 'http'}://127.0.0.1:{self.port}"
        self.extender_url = f"http://127.0.0.1:{self.extender_port}"
        self.http = self.enter_context(httpx.Client(base_url=self.url, timeout=60, verify=verify or False))
        self.verbs = self.enter_context(httpx.Client(base_url=self.extender_url, timeout=60, verify=False))

    def ready(self):
        def check():
            assert self.process.popen.poll() is None, self.log
            return self.http.get("/readyz").is_success

        eventually(check, "Berth is ready", timeout=180)
        return self

    @property
    def errors(self):
        """As a list, since pytest takes many minutes to show where a text is in a long log."""
        return [line for line in self.log.splitlines() if '"level": "error"' in line]

    @property
    def log(self):
        return self.process.log.read_text()

    def metric(self, series):
        lines = self.http.get("/metrics").text.splitlines()
        return next((float(line.split()[-1]) for line in lines if line.startswith(series + " ")), None)


def run(*command, check=True, **options):
    result = subprocess.run([str(part) for part in command], capture_output=True, text=True, check=False, **options)
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


def make_certificates(folder):
    """ca.crt, and one pair tls.crt and tls.key that serves for both ends."""
    openssl, key = program("openssl"), ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes"]
    run(
        openssl,
        "req",
        "-x509",
        *key,
        "-subj",
        "/CN=ca",
        "-keyout",
        "ca.key",
        "-out",
        "ca.crt",
        "-addext",
        "keyUsage=keyCertSign",
        cwd=folder,
    )
    leaf = [
        "-addext",
        "subjectAltName=IP:127.0.0.1",
        "-addext",
        "basicConstraints=CA:FALSE",
        "-CA",
        "ca.crt",
        "-CAkey",
        "ca.key",
    ]
    run(openssl, "req", "-x509", *key, "-subj", "/CN=berth", "-keyout", "tls.key", "-out", "tls.crt", *leaf, cwd=folder)


@contextmanager
def in_background(work):
    """`work` runs in a thread, and is given an Event that is set as the block ends."""
    stopping = threading.Event()
    (thread := threading.Thread(target=work, args=[stopping])).start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
