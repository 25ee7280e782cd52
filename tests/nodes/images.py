"""The nodes' images, made with no registry. Berth's come from the Dockerfile, on a base of Debian's Python."""

import hashlib
import re
import shutil
import sys
import tempfile
import tomllib
from pathlib import Path

from tests.nodes.programs import CACHE, debian
from tests.tools import ROOT, Missing, program, run

RELEASE = "a14410c"
BUSYBOX = "localhost/busybox:test"
_BASE, _WHEELS = CACHE / "base.tar", CACHE / "wheels"


def unpack_release(folder):
    if run("git", "archive", "--output", folder / "release.tar", RELEASE, cwd=ROOT, check=False).returncode:
        raise Missing(f"the upgrade starts from commit {RELEASE}, which this checkout lacks; use a full clone")
    shutil.unpack_archive(folder / "release.tar", folder / "release", filter="data")
    return folder / "release"


def download(sources):
    """All that the builds need from the network, which they do not have."""
    if not _BASE.exists():
        options = ["--variant=essential", "--include=python3-venv,libstdc++6", "--skip=output/dev", "--format=tar"]
        run("mmdebstrap", *options, "bookworm", partial := _BASE.with_suffix(".partial"))
        partial.rename(_BASE)
    for tag, source in sources.items():
        if not _archive(f"localhost/berth:{tag}", _inputs(source)).exists():
            project = tomllib.loads((source / "pyproject.toml").read_text())
            needed = project["project"]["dependencies"] + project["build-system"]["requires"]
            options = ["--python-version=3.11", "--only-binary=:all:", "--constraint", source / "constraints.txt"]
            run(sys.executable, "-m", "pip", "download", "--dest", _WHEELS, *options, *needed)


def berth(source, tag):
    """The Dockerfile as it stands. Only the name in its FROM leads elsewhere."""
    base = re.search(r"(?m)^FROM (\S+)", (source / "Dockerfile").read_text())[1]

    def make(buildah):
        offline = ["--env=PIP_NO_INDEX=1", "--env=PIP_FIND_LINKS=/mnt", "--env=PATH=/usr/local/bin:/usr/bin:/bin"]
        _assemble(buildah, f"docker.io/library/{base}", {_BASE: "/"}, *offline)
        options = ["--pull-never", "--isolation=chroot", f"--volume={_WHEELS}:/mnt:ro"]
        buildah("build", *options, f"--tag=localhost/berth:{tag}", source)

    return _cached(f"localhost/berth:{tag}", _inputs(source), make)


def kube_scheduler():
    """Under the name that the chart gives it by default."""
    binary = Path(program("kube-scheduler"))
    name = f"registry.k8s.io/kube-scheduler:{run(binary, '--version').stdout.split()[-1]}"
    files = {_BASE: "/", binary: "/usr/local/bin/"}
    return _cached(name, [binary], lambda buildah: _assemble(buildah, name, files))


def busybox():
    """For the jobs, and for each pod's sandbox."""
    binary = debian("bin/busybox")
    options = ['--entrypoint=["/bin/busybox", "sleep", "inf"]', "--user=65535"]
    return _cached(BUSYBOX, [binary], lambda buildah: _assemble(buildah, BUSYBOX, {binary: "/bin/"}, *options))


def _assemble(buildah, name, files, *options):
    container = buildah("from", "scratch").stdout.strip()
    for source, target in files.items():
        buildah("add", container, source, target)
    buildah("config", *options, container)
    buildah("commit", "--rm", "--timestamp=0", container, name)


def _inputs(source):
    admitted = re.findall(r"(?m)^!(.*)", (source / ".dockerignore").read_text())
    paths = [path for name in ("Dockerfile", *admitted) for path in (source / name, *(source / name).rglob("*"))]
    return sorted(path for path in paths if path.is_file() and "__pycache__" not in path.parts)


def _archive(name, inputs):
    digest = hashlib.sha256()
    for file in inputs:
        digest.update(file.name.encode() + file.read_bytes())
    return CACHE / "images" / re.sub(r"\W", "-", name) / f"{digest.hexdigest()[:16]}.tar"


def _cached(name, inputs, make):
    """The image's archive, made again only when its inputs have changed."""
    if not (archive := _archive(name, inputs)).exists():
        print(f"Building {name}", flush=True)
        shutil.rmtree(archive.parent, ignore_errors=True)
        archive.parent.mkdir(parents=True)
        store = tempfile.mkdtemp()

        def buildah(*arguments):
            return run(
                "buildah", f"--root={store}/root", f"--runroot={store}/run", "--storage-driver=overlay", *arguments
            )

        make(buildah)
        buildah("push", name, f"docker-archive:{archive}.partial:{name}")
        Path(f"{archive}.partial").rename(archive)
    return archive
