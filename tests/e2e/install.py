"""Installs the chart for real, then runs what its pod would: as its service account, with its arguments."""

import base64
import json
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import yaml

from tests.tools import BERTH, ROOT, Berth, Missing, Process, eventually, program, run

CHART = ROOT / "deploy" / "berth"
_WITH_HOSTNAME = "import os, socket, sys; socket.sethostname(sys.argv[1]); os.execv(sys.argv[2], sys.argv[2:])"


def berths_own(rendered):
    """The chart's objects by kind, without the recorder's."""
    documents = filter(None, yaml.safe_load_all(rendered))
    return {one["kind"]: one for one in documents if not one["metadata"]["name"].endswith("-recorder")}


class Release:
    def __init__(self, plane, folder, name="berth", *, checkout=None, **values):
        """With `checkout`, the chart and Berth's source are that folder's."""
        self.plane, self.folder, self.name = plane, folder, name
        self.command = ["/usr/bin/env", f"PYTHONPATH={checkout}", BERTH] if checkout else [BERTH]
        chart = checkout / CHART.relative_to(ROOT) if checkout else CHART
        labels = {f"pod-security.kubernetes.io/{mode}": "restricted" for mode in ("enforce", "warn")}
        plane.api.post("/api/v1/namespaces", json={"metadata": {"name": "berth", "labels": labels}})
        (folder / "values.json").write_text(json.dumps(values))
        self.helm("upgrade", "--install", "--reset-values", name, chart, "--values", folder / "values.json")
        self.pod = plane.api.get(f"/apis/apps/v1/namespaces/berth/deployments/{name}").json()["spec"]["template"]
        self.kubeconfig = plane.write_kubeconfig(name, plane.token_of(name))

        self.token = base64.b64decode(
            plane.api.get(f"/api/v1/namespaces/berth/secrets/{name}").json()["data"]["token"]
        ).decode()
        settings = plane.api.get(f"/api/v1/namespaces/berth/configmaps/{name}").json()["data"]["settings.yaml"]
        for path, text in (("berth/config/settings.yaml", self.localised(settings)), ("berth/token/token", self.token)):
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        (folder / "kube-scheduler").mkdir(exist_ok=True)
        self.settings = folder / "berth/config/settings.yaml"
        self.lease = f"/apis/coordination.k8s.io/v1/namespaces/berth/leases/{name}"
        plane.api.delete(self.lease)

    def helm(self, *arguments):
        return run(program("helm"), *arguments, "--kubeconfig", self.plane.kubeconfig, "--namespace", "berth")

    def uninstall(self, meanwhile=None):
        """Returns what its hook printed. That runs here, with its own account, in place of a kubelet's container."""
        pods, hook = "/api/v1/namespaces/berth/pods", f"{self.name}-resume"
        pending = f"{pods}?labelSelector=job-name={hook}&fieldSelector=status.phase=Pending"
        with ThreadPoolExecutor(1) as pool:
            done = pool.submit(self.helm, "uninstall", self.name)
            (pod,) = eventually(lambda: self.plane.api.get(pending).json()["items"])
            try:
                token = self.plane.token_of(pod["spec"]["serviceAccountName"])
                if meanwhile:
                    meanwhile(token)
                kubeconfig = self.plane.write_kubeconfig(hook, token)
                result = run(
                    *self.command, *pod["spec"]["containers"][0]["args"], "--kubeconfig", kubeconfig, check=False
                )
            finally:
                self.plane.patch(f"{pods}/{pod['metadata']['name']}/status", {"status": {"phase": "Succeeded"}})
            done.result()
        self.plane.api.delete(f"{pods}/{pod['metadata']['name']}?gracePeriodSeconds=0")  # Other tests count pods.
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def localised(self, text):
        return text.replace("/etc/", f"{self.folder}/").replace("::", "127.0.0.1")

    def arguments(self, container):
        spec = self.pod["spec"]
        found = next(
            entry for entry in spec["containers"] + spec.get("initContainers", []) if entry["name"] == container
        )
        return [self.localised(argument) for argument in found.get("args") or found["command"]]

    def berth(self, kubeconfig=None, **options):
        arguments = *self.arguments("berth")[1:], "--kubeconfig", kubeconfig or self.kubeconfig
        server = Berth(self.folder, *arguments, **{"command": self.command} | options)
        server.http.headers["Authorization"] = f"Bearer {self.token}"
        return server


class Replica(ExitStack):
    """One pod of the Deployment. With a host name, it is told apart from others on this machine."""

    def __init__(self, release, hostname=None, tune=None, kubeconfig=None):
        super().__init__()
        self.release, self.kubeconfig, named = release, kubeconfig or release.kubeconfig, []
        if hostname:
            named = ["unshare", "--map-root-user", "--uts", sys.executable, "-c", _WITH_HOSTNAME, hostname]
            if not shutil.which("unshare") or run(*named, "/bin/true", check=False).returncode:
                raise Missing("two replicas need `unshare --map-root-user --uts`, to give each a host name")
        try:
            self.berth = self.enter_context(release.berth(self.kubeconfig, command=[*named, *release.command]))
            self.scheduler = (
                self._kube_scheduler(release, named, tune) if "initContainers" in release.pod["spec"] else None
            )
            self.berth.ready()
        except BaseException:
            self.close()
            raise

    def _kube_scheduler(self, release, named, tune):
        reaching = "--url", self.berth.extender_url, "--kubeconfig", self.kubeconfig
        run(*release.command, *release.arguments("scheduler-config"), *reaching)
        config = yaml.safe_load((release.folder / "kube-scheduler/config.yaml").read_text()) | (tune or {})
        (file := release.folder / f"kube-scheduler-{self.berth.port}.yaml").write_text(yaml.safe_dump(config))
        self.berth.ready()
        arguments = *release.arguments("kube-scheduler")[1:], f"--config={file}", "--secure-port=0"
        return self.enter_context(Process([*named, program("kube-scheduler"), *arguments], file.with_suffix(".log")))

    def revive(self):
        """Starts Berth again. A Lease that it held itself is removed, which spares the wait for that to run out."""
        if not self.scheduler:
            self.release.plane.api.delete(self.release.lease)
        self.berth.process.start()
        self.berth.ready()

    def leading(self):
        eventually(lambda: self.berth.metric("berth_leader") == 1, "it leads")
        return self
