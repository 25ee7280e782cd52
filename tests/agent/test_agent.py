import json
import os

from tests.agent.node import UUIDS, gpu_node
from tests.tools import BERTH, run
from tests.topology.matrices import PAIRS
from topology.smi import parse_matrix


def test_the_report_has_the_links_and_the_free_healthy_gpus():
    with gpu_node() as machine:
        machine.used, machine.healthy = [UUIDS[1]], UUIDS[:3]
        result = run(BERTH, *machine.arguments, "--dry-run", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    report = json.loads(result.stdout)
    assert (report["free"], report["uuids"], parse_matrix(report["matrix"])) == ([0, 2], UUIDS, parse_matrix(PAIRS))
    assert (" grpc\n" in result.stderr, "numba" in result.stderr) == (True, False)


def test_gkes_device_names_are_matched_by_minor_number_and_not_by_index():
    with gpu_node() as machine:
        machine.used, machine.healthy = ["nvidia0"], ["nvidia0", "nvidia1", "nvidia2"]
        assert json.loads(run(BERTH, *machine.arguments, "--dry-run").stdout)["free"] == [0, 3]
        machine.used, machine.healthy = [], ["nvidia0/vgpu0", "nvidia1/gi1"]
        assert "free" not in json.loads(run(BERTH, *machine.arguments, "--dry-run").stdout)


def test_with_slices_or_without_the_kubelet_only_the_links_are_reported():
    with gpu_node() as machine:
        machine.healthy = [f"{uuid}::0" for uuid in UUIDS]
        assert "free" not in json.loads(run(BERTH, *machine.arguments, "--dry-run").stdout)
        machine.server.stop(0).wait()
        result = run(BERTH, *machine.arguments, "--dry-run")
    assert ("free" in json.loads(result.stdout), "does not answer" in result.stderr) == (False, True)


def test_without_nvidia_smi_it_says_so(tmp_path):
    result = run(
        BERTH, "agent", "--dry-run", "--nvidia-smi", tmp_path / "absent", "--socket", tmp_path / "none", check=False
    )
    assert (result.returncode, "cannot run" in result.stderr) == (2, True)
