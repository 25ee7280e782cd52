"""What a node needs beyond Kubernetes, from Debian."""

import shutil
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.tools import Missing, program, run

CACHE = Path.home() / ".cache" / "berth" / "nodes"
_UNPACKED = CACHE / "debian"
_PACKAGES = ["containerd", "runc", "containernetworking-plugins", "busybox-static"]


def debian(path):
    return _UNPACKED / path


def fetch():
    if not all(map(shutil.which, ("apt-get", "buildah", "mmdebstrap", "ip"))):
        raise Missing("it needs Debian 12 with the packages buildah, mmdebstrap and iproute2")
    for name in ("kubelet", "kube-scheduler"):  # The tests themselves have no network.
        program(name)
    if not _UNPACKED.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        # Unpacked and not installed, since containerd's package would start it on this machine.
        with TemporaryDirectory(dir=CACHE) as folder:
            run("apt-get", "download", *_PACKAGES, cwd=folder)
            for package in Path(folder).glob("*.deb"):
                run("dpkg", "--extract", package, f"{folder}/all")
            Path(folder, "all").rename(_UNPACKED)
