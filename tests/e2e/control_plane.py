"""Real etcd, kube-apiserver and kube-controller-manager on loopback. There is no kubelet."""

import copy
import gzip
import json
import secrets
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache

import httpx
import yaml

from tests.builders import flatten, thing
from tests.tools import SHARED_DATA, Process, eventually, free_port, program, run

_AUDIT = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {
            "level": "Metadata",
            "userGroups": ["system:serviceaccounts"],
            "verbs": ["create", "update", "patch", "delete"],
        }
    ],
}
_CLUSTER_SCOPED = {"Node", "Namespace", "PriorityClass", "PersistentVolume", "ResourceSlice", "DeviceClass"}
_CLUSTER_SCOPED |= {"CustomResourceDefinition", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"}
_CLUSTER_SCOPED |= {"Topology", "HyperNode", "StorageClass", "CSIDriver", "CSINode", "VolumeAttachment"}
_CLUSTER_SCOPED |= {"MutatingWebhookConfiguration", "ValidatingWebhookConfiguration", "ClusterTrainingRuntime"}
_CLUSTER_SCOPED |= {"ClusterQueue", "ResourceFlavor", "Queue", "NodePool", "KWOKNodeClass", "DeviceTaintRule"}
_CONTROLLERS = "job,statefulset,disruption,garbagecollector,persistentvolume-binder,resource-claim-controller"
_CONTROLLERS += ",ephemeral-volume"
_CONTROLLERS += ",deployment,replicaset"
PODS = "/api/v1/namespaces/default/pods"


def plural(kind):
    return kind.lower()[:-1] + "ies" if kind.endswith("y") else kind.lower() + ("es" if kind.endswith("ss") else "s")


def collection(document):
    version, kind = document["apiVersion"], document["kind"]
    scope = "" if kind in _CLUSTER_SCOPED else f"/namespaces/{document['metadata'].get('namespace', 'default')}"
    return f"/{'apis' if '/' in version else 'api'}/{version}{scope}/{plural(kind)}"


def _definition(group, version, kind):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Cluster" if kind in _CLUSTER_SCOPED else "Namespaced",
        "names": {"kind": kind, "plural": plural(kind)},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    return thing("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural(kind)}.{group}", spec)


@cache
def _real_definitions():
    files = (SHARED_DATA / "crds").glob("*.yaml.gz")
    documents = (yaml.load(gzip.decompress(file.read_bytes()), yaml.CSafeLoader) for file in files)
    return {document["metadata"]["name"]: document for document in documents}


class ControlPlane(ExitStack):
    def __init__(self, folder, *, audit=True, controllers=True, flags=(), standing=()):
        """`standing` objects are there before the controllers start, and outlast a reset."""
        super().__init__()
        self.folder, self.url, self.created = folder, f"https://127.0.0.1:{free_port()}", []
        self._ever_defined = set()
        try:
            self._start(audit, controllers, flags, standing)
        except BaseException:
            self.close()
            raise

    def _start(self, audit, controllers, server_flags, standing):
        self._start_api(audit, server_flags)
        self.create(*standing)
        self.created.clear()
        if controllers:
            self._start_controllers()

    def _start_api(self, audit, server_flags):
        folder, token = self.folder, secrets.token_hex(16)
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        urls = [f"--listen-client-urls={client}", f"--advertise-client-urls={client}", f"--listen-peer-urls={peer}"]
        self.etcd = self.spawn("etcd", *urls, f"--data-dir={folder}/etcd", "--unsafe-no-fsync")
        self.etcd_url = client
        run(program("openssl"), "genrsa", "-out", folder / "sa.key", "2048")
        (folder / "tokens").write_text(f"{token},admin,admin,system:masters\n")
        (folder / "audit.json").write_text(json.dumps(_AUDIT))
        self.apiserver = self.spawn(
            "kube-apiserver",
            f"--etcd-servers={client}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.url.rpartition(':')[2]}",
            f"--cert-dir={folder}/certs",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={folder}/tokens",
            "--authorization-mode=RBAC",
            "--service-account-issuer=berth-test",
            f"--service-account-key-file={folder}/sa.key",
            f"--service-account-signing-key-file={folder}/sa.key",
            "--disable-admission-plugins=ServiceAccount,TaintNodesByCondition,StorageObjectInUseProtection",
            *([f"--audit-policy-file={folder}/audit.json", f"--audit-log-path={folder}/audit.log"] if audit else []),
            *server_flags,
        )
        self.headers = {"Authorization": f"Bearer {token}"}
        self.api = self.enter_context(httpx.Client(base_url=self.url, verify=False, headers=self.headers, timeout=120))
        self.await_api()
        self.kubeconfig = self.write_kubeconfig("admin", token)

    def _start_controllers(self):
        flags = ["--secure-port=0", "--leader-elect=false", "--kube-api-qps=500", "--kube-api-burst=1000"]
        flags += [f"--kubeconfig={self.kubeconfig}", f"--controllers={_CONTROLLERS}"]
        self.controllers = self.spawn("kube-controller-manager", *flags)

    def await_api(self):
        eventually(lambda: self.api.get("/readyz").is_success and self.api.get("/api/v1/namespaces/default").is_success)

    def spawn(self, name, *arguments):
        return self.enter_context(Process([program(name), *arguments], self.folder / f"{name}.log"))

    def write_kubeconfig(self, user, token, server=None):
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "local",
            "clusters": [
                {
                    "name": "local",
                    "cluster": {
                        "server": server or self.url,
                        "certificate-authority": f"{self.folder}/certs/apiserver.crt",
                    },
                }
            ],
            "users": [{"name": user, "user": {"token": token}}],
            "contexts": [{"name": "local", "context": {"cluster": "local", "user": user}}],
        }
        (file := self.folder / f"{user}.kubeconfig").write_text(json.dumps(config))
        return file

    def token_of(self, account, namespace="berth"):
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token"
        return (
            self.api.post(path, json={"spec": {"expirationSeconds": 86400}})
            .raise_for_status()
            .json()["status"]["token"]
        )

    def trying_as(self, token):
        """Makes writes in a dry run with that token. Each returns why it is refused, or nothing if it passes."""

        def attempt(method, path, body=None, patch="merge-patch"):
            content = f"application/{patch}+json" if method == "PATCH" else "application/json"
            headers = {"Authorization": f"Bearer {token}", "Content-Type": content}
            reply = self.api.request(method, f"{path}?dryRun=All", json=body, headers=headers)
            return "" if reply.is_success else reply.json()["message"]

        return attempt

    def kubectl(self, *arguments, **options):
        return run(
            program("kubectl"),
            f"--kubeconfig={self.kubeconfig}",
            f"--cache-dir={self.folder}/kubectl",
            *arguments,
            **options,
        )

    def create(self, *documents, threads=1):
        def post(document):
            document = copy.deepcopy(document)
            document["metadata"].pop("uid", None)
            reply = self.api.post(collection(document), json=document)
            assert reply.is_success, reply.text
            self.created.append(f"{collection(document)}/{document['metadata']['name']}")

        with ThreadPoolExecutor(threads) as pool:
            list(pool.map(post, flatten(documents)))

    def define(self, document):
        """Installs the definition of a kind that the API server lacks: its project's own if at hand, or a stand-in."""
        placeholder = _definition(*document["apiVersion"].split("/"), document["kind"])
        name = placeholder["metadata"]["name"]
        path, definition = collection(document), f"{collection(placeholder)}/{name}"
        if name in self._ever_defined and definition not in self.created:
            # An earlier test's is being deleted, and the server goes on serving it for a moment after.
            eventually(lambda: all(self.api.get(one).status_code == 404 for one in (definition, path)), f"{name} goes")
        if self.api.get(path).status_code == 404:
            self.create(_real_definitions().get(name, placeholder))
            self._ever_defined.add(name)
            eventually(lambda: self.api.get(path).is_success, f"{path} is served")

    def create_custom(self, *documents):
        for document in documents:
            self.define(document)
            self.create(document)

    def patch(self, path, body):
        return self.api.patch(
            path, json=body, headers={"Content-Type": "application/merge-patch+json"}
        ).raise_for_status()

    def delete(self, *names):
        """As the kubelet would, at the end of the grace period."""
        for name in names:
            self.api.delete(f"{PODS}/{name}?gracePeriodSeconds=0").raise_for_status()

    def set_phase(self, phase, *names):
        ready = [{"type": "Ready", "status": str(phase == "Running")}]
        for name in names:
            self.patch(f"{PODS}/{name}/status", {"status": {"phase": phase, "conditions": ready}})

    def pods(self, prefix=""):
        items = self.api.get(PODS).raise_for_status().json()["items"]
        return {pod["metadata"]["name"]: pod for pod in items if pod["metadata"]["name"].startswith(prefix)}

    def terminating(self):
        return sorted(name for name, pod in self.pods().items() if "deletionTimestamp" in pod["metadata"])

    def where(self, prefix):
        pods = [pod for _, pod in sorted(self.pods(prefix).items(), key=lambda entry: (len(entry[0]), entry[0]))]
        return [
            pod["spec"]["nodeName"]
            for pod in pods
            if "nodeName" in pod["spec"] and "deletionTimestamp" not in pod["metadata"]
        ]

    def bound(self, prefix, count):
        return eventually(lambda: len(nodes := self.where(prefix)) == count and nodes, f"{count} of {prefix} bound")

    def says(self, name, text):
        def reported():
            conditions = self.pods(name).get(name, {}).get("status", {}).get("conditions", [])
            return any(text in entry.get("message", "") for entry in conditions if entry["type"] == "berth.dev/Placed")

        return eventually(reported, f"{name} says {text!r}")

    def has_event(self, name, text):
        path = f"/api/v1/namespaces/default/events?fieldSelector=involvedObject.name={name}"
        return eventually(lambda: any(text in event["message"] for event in self.api.get(path).json()["items"]), text)

    def writes(self):
        """By service accounts, which Berth and kube-scheduler both run as; leases apart."""
        entries = map(json.loads, (self.folder / "audit.log").read_text().split("\n")[:-1])
        return [entry for entry in entries if entry["objectRef"]["resource"] != "leases"]

    def denied_by_the_chart(self):
        """The writes of Berth and kube-scheduler that the chart's policies have refused. Tests' own do not count."""
        refusals = (
            entry["responseStatus"].get("message", "")
            for entry in self.writes()
            if entry.get("userAgent", "").startswith(("berth", "kube-scheduler"))
        )
        return [text for text in refusals if "ValidatingAdmissionPolicy 'berth-" in text]

    def reset(self):
        while self.created:
            if "/pods/" not in (path := self.created.pop()):
                self.api.delete(f"{path}?propagationPolicy=Background")

        def emptied():
            self.api.delete(f"{PODS}?gracePeriodSeconds=0")
            return not self.pods()

        eventually(emptied)
        self.api.delete("/api/v1/namespaces/default/events")
