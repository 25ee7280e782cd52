"""Other projects' programs, from the folder that BERTH_NEIGHBOURS names. docs/neighbours.md says what it holds."""

import base64
import json
import os
from contextlib import contextmanager
from pathlib import Path

import httpx
import psutil
import yaml

from tests.builders import merged
from tests.e2e.control_plane import collection
from tests.tools import Missing, Process, eventually, free_port, make_certificates, program, run

_WEBHOOK_KINDS = ("MutatingWebhookConfiguration", "ValidatingWebhookConfiguration")


def folder_of_all():
    if not (named := os.environ.get("BERTH_NEIGHBOURS")):
        raise Missing("set BERTH_NEIGHBOURS to a folder of the programs, as docs/neighbours.md describes")
    if not Path(named).is_dir():
        raise Missing(f"BERTH_NEIGHBOURS names {named}, which is no folder")
    return Path(named).resolve()


def folder_of(name):
    if not os.access(folder_of_all() / name / name, os.X_OK):
        raise Missing(f"there is no program {name}/{name} in BERTH_NEIGHBOURS")
    return folder_of_all() / name


def _documents(folder, *kinds):
    files = sorted(folder.glob("*.yaml"))
    every = (one for file in files for one in yaml.load_all(file.read_text(), yaml.CSafeLoader))
    return [one for one in every if one and one.get("kind") in kinds]


def definitions(*names):
    """The CRDs of these programs, or else of all that are there."""
    folders = map(folder_of, names) if names else sorted(one for one in folder_of_all().iterdir() if one.is_dir())
    found = (one for folder in folders for one in _documents(folder, "CustomResourceDefinition"))
    return list({one["metadata"]["name"]: one for one in found}.values())


def webhooks(name):
    return _documents(folder_of(name), *_WEBHOOK_KINDS)


def bring_up_loopback():
    """Some of the programs listen on every interface, and have no setting against that."""
    if others := [name for name, one in psutil.net_if_stats().items() if one.isup and name != "lo"]:
        raise Missing(f"this network has {others[0]} beside loopback; use `make test-neighbours`")
    run("ip", "link", "set", "lo", "up")


def _with_own_root(mounts):
    """For a program whose paths are fixed. It sees the system's libraries and `mounts`, and nothing else."""
    options = ["--die-with-parent", "--dev", "/dev", "--bind", "/proc", "/proc", "--tmpfs", "/tmp"]
    for path in ("/usr", "/lib", "/lib64", "/bin", "/sys", "/etc/hosts", "/etc/ld.so.cache"):
        options += ["--ro-bind-try", path, path]
    for target, source in mounts.items():
        options += ["--bind", source, target]
    return [program("bwrap"), *options]


class Neighbour(Process):
    """It has a folder of its own, with a certificate for 127.0.0.1 where its webhook server looks for one."""

    def __init__(self, plane, name):
        self.plane, self.name, self.webhook_port = plane, name, free_port()
        self.home = plane.folder / f"{name}-{self.webhook_port}"
        self.certificates = self.home / "k8s-webhook-server/serving-certs"
        self.certificates.mkdir(parents=True)
        make_certificates(self.certificates)

    def file(self, name, document):
        (path := self.home / name).write_text(document if isinstance(document, str) else json.dumps(document))
        return path

    def run(self, *arguments, mounts=None, **variables):
        folder, home = folder_of(self.name), self.plane.folder
        root = _with_own_root({folder: folder, home: home} | mounts) if mounts else []
        environment = {"KUBECONFIG": self.plane.kubeconfig, "TMPDIR": self.home, "HOME": self.home} | variables
        environment = {name: str(value) for name, value in environment.items()}
        super().__init__([*root, folder / self.name, *arguments], self.home / "log", env=environment, cwd=self.home)
        return self

    def await_port(self, port):
        def answers():
            assert self.popen.poll() is None, self.log.read_text()[-3000:]
            return httpx.get(f"https://127.0.0.1:{port}", verify=False)

        eventually(answers, f"{self.name} listens")

    @contextmanager
    def admitting(self):
        """Its webhooks are in force, as its project configures them, but at its address."""
        self.await_port(self.webhook_port)
        authority = base64.b64encode((self.certificates / "ca.crt").read_bytes()).decode()
        configurations = [
            merged(one, {"metadata": {"name": f"{self.name}-{one['metadata']['name']}"}}) for one in webhooks(self.name)
        ]
        for hook in (hook for one in configurations for hook in one["webhooks"]):
            path = hook["clientConfig"]["service"]["path"]
            hook["clientConfig"] = {"url": f"https://127.0.0.1:{self.webhook_port}{path}", "caBundle": authority}
        with standing(self.plane, *configurations):
            yield self


@contextmanager
def standing(plane, *documents):
    """Objects that outlast each test's reset."""
    for document in documents:
        eventually(lambda one=document: plane.api.post(collection(one), json=one).is_success, document["kind"])
    try:
        yield
    finally:
        for document in reversed(documents):
            plane.api.delete(f"{collection(document)}/{document['metadata']['name']}")
