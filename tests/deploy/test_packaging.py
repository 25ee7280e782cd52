import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
import zipfile
from pathlib import Path

import pytest

from scheduler.kube import samples
from tests.tools import ROOT, program, run

PLACE = ["place", "--demo", "--pods", "16", "--gpus", "8"]
NOBODY = {"user": 65532, "group": 65532, "extra_groups": []} if os.geteuid() == 0 else {}


def _python_for_anyone():
    """One under root's home is of no use to another user."""
    for python in (os.path.realpath(sys.executable), "/usr/local/bin/python3", "/usr/bin/python3"):
        try:
            if not subprocess.run(
                [python, "-c", "import ensurepip, sys; assert sys.version_info >= (3, 11)"], check=False, **NOBODY
            ).returncode:
                return python
        except OSError:
            continue
    raise AssertionError("found no Python 3.11 with venv that a non-root user can run")


@pytest.fixture(scope="module")
def image():
    """The Dockerfile's own steps, without a container: the files it copies, its install script and its environment."""
    dockerfile = (ROOT / "Dockerfile").read_text()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)
        for line in re.findall(r"(?m)^COPY (?!--)(.*) \S+$", dockerfile):
            for source in line.split():
                (folder / "src" / source).parent.mkdir(parents=True, exist_ok=True)
                copy = (
                    shutil.copy
                    if (ROOT / source).is_file()
                    else lambda *paths: shutil.copytree(*paths, ignore=shutil.ignore_patterns("__pycache__"))
                )
                copy(ROOT / source, folder / "src" / source)
        (step,) = re.findall(r"(?m)^RUN (.*)", dockerfile.replace("/opt", name))
        run(*step.split(), cwd=folder / "src", env=os.environ | {"PYTHON": _python_for_anyone()})
        (variables,) = re.findall(r"(?m)^ENV (.*)", dockerfile.replace("/opt", name).replace("$PATH", "/usr/bin"))
        yield (
            folder,
            dict(pair.split("=") for pair in variables.split()) | {"HOME": "/nonexistent", "NUMBA_DEBUG_CACHE": "1"},
        )


@pytest.fixture(scope="module")
def compiled(image):
    """A command that needs the kernels compiled, since its cluster is not small."""
    (dump := image[0] / "dump.json").write_text(json.dumps(list(samples.fleet(200))))
    dump.chmod(0o644)
    return ["berth", "place", f"--snapshot={dump}", "--pods", "16", "--gpus", "8"]


def test_a_first_answer_on_the_demo_compiles_nothing(image):
    environment = {name: value for name, value in image[1].items() if name != "BERTH_KERNEL_CACHE"}
    done = run("berth", *PLACE, env=environment | {"PYTHONPROFILEIMPORTTIME": "1"}, cwd="/", **NOBODY)
    assert ("Fits" in done.stdout, "numpy" in done.stderr, "numba" in done.stderr) == (True, True, False)


def test_a_non_root_user_runs_the_image_on_the_kernels_compiled_into_it(image, compiled):
    output = run(*compiled, env=image[1], cwd="/", **NOBODY).stdout
    assert ("Fits" in output, "data loaded" in output, "data saved" in output) == (True, True, False)


def compiles_and_answers(command, environment):
    """Unoptimised, which is quicker to compile."""
    done = run(*command, env=environment | {"NUMBA_OPT": "0"}, cwd="/", **NOBODY)
    return "Fits" in done.stdout and "Compiling the planner" in done.stderr


def test_it_starts_with_a_damaged_cache(image, compiled):
    folder, environment = image
    for file in shutil.copytree(folder / "berth/kernels", folder / "damaged").rglob("slots*.nb?"):
        file.write_bytes(b"not a pickle")
    assert compiles_and_answers(compiled, environment | {"BERTH_KERNEL_CACHE": str(folder / "damaged")})


def test_it_starts_with_nowhere_to_keep_a_cache(image, compiled):
    environment = {name: value for name, value in image[1].items() if name != "BERTH_KERNEL_CACHE"}
    assert compiles_and_answers(compiled, environment)


def test_it_installs_from_a_wheel_and_from_a_git_url(image, tmp_path):
    folder, environment = image
    source, python = folder / "src", folder / "berth/bin/python"
    run(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, source)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        assert {"scheduler/api/proto/placement.proto", "scheduler/api/page/index.html", "berth/py.typed"} <= set(
            archive.namelist()
        )
    for command in ("init", "add .", "-c user.name=test -c user.email=test@example.com commit -m all"):
        run("git", *command.split(), cwd=source)
    for requirement in (wheel, f"git+{source.as_uri()}"):
        run(python, "-m", "pip", "install", "--force-reinstall", "--no-deps", requirement)
        assert "Fits" in run("berth", *PLACE, env=environment, cwd="/").stdout
    assert "Fits" in run(program("kubectl"), "berth", *PLACE, env=environment, cwd="/").stdout
    script = "import berth; print(berth.demo().place(pods=16, gpus_per_pod=8).fits)"
    assert run(python, "-c", script, env=environment, cwd="/").stdout.endswith("True\n")
