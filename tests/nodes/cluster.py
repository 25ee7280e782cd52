"""A whole cluster on one bridge: the control plane with all its controllers, nodes, and the chart as pods."""

import base64
from concurrent.futures import ThreadPoolExecutor
from ipaddress import ip_network

import httpx

from tests.e2e.control_plane import ControlPlane
from tests.nodes.node import BRIDGE, Node
from tests.tools import eventually, program, run

IPV4, IPV6 = ip_network("192.0.2.0/24"), ip_network("2001:db8::/120")
BERTH_PODS = "/api/v1/namespaces/berth/pods"


def _url(scheme, address, port):
    return f"{scheme}://[{address}]:{port}" if ":" in str(address) else f"{scheme}://{address}:{port}"


def is_ready(pod):
    conditions = {entry["type"]: entry["status"] for entry in pod["status"].get("conditions", [])}
    return conditions.get("Ready") == "True" and "deletionTimestamp" not in pod["metadata"]


class Cluster(ControlPlane):
    """With no kube-proxy, the API server listens on its Service's own address."""

    def __init__(self, folder, network, names, archives):
        self._network, self._names, self._archives = network, names, archives
        self._services, *self._ranges = network.subnets(prefixlen_diff=3)
        super().__init__(folder)

    def _start(self, *options):
        run("ip", "link", "set", "lo", "up")
        # A bridge otherwise takes the lowest address of its ports, which changes as pods come and go.
        run("ip", "link", "add", "name", BRIDGE, "address", "02:00:00:00:00:01", "up", "type", "bridge")
        self.callback(run, "ip", "link", "delete", BRIDGE)
        for addresses in (self._services, *self._ranges):
            at_once = ["nodad"] if self._network.version == 6 else []
            run("ip", "address", "add", f"{addresses[1]}/{self._network.prefixlen}", "dev", BRIDGE, *at_once)
        self.url = _url("https", self._services[1], 443)
        super()._start(*options)
        self.spawn("kube-scheduler", f"--kubeconfig={self.kubeconfig}", "--secure-port=0", "--leader-elect=false")
        self.nodes = {
            name: self.enter_context(Node(name, self, self._network, addresses))
            for name, addresses in zip(self._names, self._ranges, strict=False)
        }
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda node: node.prepare(self._archives), self.nodes.values()))

        self.kubectl("create", "priorityclass", "high", "--value=1000")
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        self.api.post("/apis/node.k8s.io/v1/runtimeclasses", json=runtime).raise_for_status()
        restricted = {"pod-security.kubernetes.io/enforce": "restricted"}
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "berth", "labels": restricted}})

    def spawn(self, name, *arguments):
        """With the options that differ once there are kubelets."""
        ours = {
            "kube-apiserver": {
                "--bind-address": self._services[1],
                "--advertise-address": self._services[1],
                "--service-cluster-ip-range": self._services,
                "--disable-admission-plugins": "",
                "--kubelet-preferred-address-types": "InternalIP",
            },
            "kube-controller-manager": {
                "--controllers": "*",
                "--root-ca-file": self.folder / "certs/apiserver.crt",
                "--flex-volume-plugin-dir": self.folder / "volume-plugins",
            },
        }.get(name, {})
        kept = [argument for argument in arguments if argument.partition("=")[0] not in ours]
        return super().spawn(name, *kept, *(f"{option}={value}" for option, value in ours.items()))

    def helm(self, *arguments):
        return run(program("helm"), *arguments, "--kubeconfig", self.kubeconfig, "--namespace=berth", "--timeout=4m")

    def berth_pods(self):
        found = self.api.get(BERTH_PODS, params={"labelSelector": "app.kubernetes.io/name=berth"}).json()["items"]
        return {pod["metadata"]["name"]: pod for pod in found}

    def token(self):
        return base64.b64decode(self.api.get("/api/v1/namespaces/berth/secrets/berth").json()["data"]["token"]).decode()

    def leader(self):
        def holder():
            lease = self.api.get("/apis/coordination.k8s.io/v1/namespaces/berth/leases/berth").json()
            pod = self.berth_pods().get(lease.get("spec", {}).get("holderIdentity", "").rpartition("_")[0])
            return pod and is_ready(pod) and pod

        return eventually(holder, "a pod that is ready leads")

    def ask(self, path):
        """The leader, at its pod's address."""
        url = _url("http", self.leader()["status"]["podIP"], 8080) + path
        return httpx.get(url, headers={"Authorization": f"Bearer {self.token()}"}, timeout=10, trust_env=False)

    def describe(self):
        """For the report of a test that failed."""
        return "".join(
            self.kubectl(*command.split(), check=False).stdout
            for command in (
                "get nodes,jobs,pods --all-namespaces --output=wide",
                "events --all-namespaces --types=Warning",
                "logs --namespace=berth -l app.kubernetes.io/name --all-containers --prefix --tail=40 --ignore-errors",
                "logs --namespace=kube-system --selector=app.kubernetes.io/name --prefix --ignore-errors",
            )
        )
