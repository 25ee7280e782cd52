"""One node: a kubelet and its containerd, in mount and process namespaces of their own."""

import json
import os
import tempfile
from contextlib import ExitStack
from pathlib import Path

from tests.agent.node import UUIDS, write_smi
from tests.nodes.device_plugin import device_plugin
from tests.nodes.images import BUSYBOX
from tests.nodes.namespaces import CONFINE
from tests.nodes.programs import debian
from tests.tools import Process, eventually, program, run

BRIDGE = "cluster"
_CONTAINERD = """
version = 2
root = "{folder}/containerd"
[grpc]
address = "{folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{sandbox}"
disable_cgroup = true
disable_apparmor = true
disable_hugetlb_controller = true
restrict_oom_score_adj = true
cni = {{bin_dir = "{plugins}", conf_dir = "{folder}/cni"}}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes]
runc = {{runtime_type = "io.containerd.runc.v2"}}
nvidia = {{runtime_type = "io.containerd.runc.v2", base_runtime_spec = "{folder}/nvidia.json"}}
"""
_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "makeIPTablesUtilChains": False,
    "localStorageCapacityIsolation": False,
    "oomScoreAdj": 0,
    "healthzPort": 0,
    "imageGCHighThresholdPercent": 100,
    "evictionHard": {"memory.available": "0%"},
    "resolvConf": "",
}
# The kubelet's sockets have fixed paths, so each node mounts its own folder there.
_BOOT = """
hostname "$1"
mkdir /var/lib/kubelet
mount --bind "$2/kubelet" /var/lib/kubelet
containerd --config "$2/containerd.toml" >"$3" 2>&1 &
shift 3
"$@"
"""


class Node(ExitStack):
    """Its address and its pods' come from `addresses`, a part of the bridge's `network`."""

    def __init__(self, name, plane, network, addresses):
        super().__init__()
        self.name, self._plane, self._address = name, plane, addresses[1]
        self._folder = folder = Path(tempfile.mkdtemp(prefix=name))
        self.kubelet_folder = folder / "kubelet"
        self._configure(network, addresses)
        kubelet = [
            program("kubelet"),
            f"--config={folder}/kubelet.json",
            f"--kubeconfig={plane.kubeconfig}",
            f"--node-ip={self._address}",
            "--node-labels=nvidia.com/gpu.present=true,nvidia.com/gpu.product=NVIDIA-H100-NVL,berth.dev/leaf=a",
        ]
        boot = ["sh", "-ec", _BOOT, "boot", name, folder, plane.folder / f"{name}-containerd.log", *kubelet]
        environment = {"PATH": f"{debian('usr/bin')}:{debian('usr/sbin')}:{os.environ['PATH']}"}
        self._process = self.enter_context(
            Process([*CONFINE, "", *boot], plane.folder / f"{name}.log", env=environment)
        )

    def _configure(self, network, addresses):
        folder = self._folder
        for part in ("cni", "kubelet"):
            (folder / part).mkdir()
        pods = {"subnet": str(network), "rangeStart": str(addresses[2]), "rangeEnd": str(addresses[-2])}
        bridge = {"type": "bridge", "bridge": BRIDGE, "ipam": {"type": "host-local", "ranges": [[pods]]}}
        (folder / "cni/pods.conflist").write_text(
            json.dumps({"cniVersion": "1.0.0", "name": "pods", "plugins": [bridge]})
        )
        (folder / "containerd.toml").write_text(
            _CONTAINERD.format(folder=folder, sandbox=BUSYBOX, plugins=debian("usr/lib/cni"))
        )
        own = {"address": str(self._address), "containerRuntimeEndpoint": f"unix://{folder}/containerd.sock"}
        (folder / "kubelet.json").write_text(json.dumps(_KUBELET | own))

        # All that is wanted of NVIDIA's runtime: a container of its class finds nvidia-smi.
        write_smi(folder / "nvidia-smi")
        mount = {"source": f"{folder}/nvidia-smi", "destination": "/usr/bin/nvidia-smi", "options": ["bind", "ro"]}
        spec = json.loads(self._ctr("oci", "spec").stdout)
        spec["mounts"] = [entry for entry in spec["mounts"] if entry["destination"] != "/run"] + [mount]
        del spec["process"]["rlimits"]
        (folder / "nvidia.json").write_text(json.dumps(spec))

    def _ctr(self, *arguments):
        return run(debian("usr/bin/ctr"), f"--address={self._folder}/containerd.sock", "--namespace=k8s.io", *arguments)

    def load(self, archives):
        eventually(lambda: self._plane.api.get(f"/api/v1/nodes/{self.name}").is_success, f"{self.name} registers")
        for archive in archives:
            self._ctr("images", "import", archive)

    def prepare(self, archives):
        """Returns once it has the images and its GPUs."""
        self.load(archives)
        self.enter_context(device_plugin(self.kubelet_folder / "device-plugins"))
        eventually(lambda: self._status()["allocatable"].get("nvidia.com/gpu") == str(len(UUIDS)), "it has GPUs")

    def lose_power(self):
        self._process.stop()

    def _status(self):
        return self._plane.api.get(f"/api/v1/nodes/{self.name}").json()["status"]
