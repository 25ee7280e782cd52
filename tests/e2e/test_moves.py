"""A Job is moved under the real Job controller."""

from functools import partial

import pytest

from tests.builders import merged, nodes, pod
from tests.e2e.test_suspension import exit_on_sigterm, has_record, reach, read
from tests.e2e.workloads import job
from tests.tools import BERTH, eventually, run


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed at each step"])
def test_a_movable_job_makes_room_when_asked_and_no_failure_is_counted(cluster, replica, killed):
    step = partial(reach, replica, killed)
    cluster.with_nodes(nodes("a1"))
    cluster.create(merged(job("small", 1, 2, notes={"berth.dev/movable": "true"}), {"spec": {"backoffLimit": 0}}))
    cluster.bound("small", 1)
    cluster.set_phase("Running", *cluster.pods("small"))
    cluster.with_nodes(nodes("a2"), pod("fixed", 4, on="a2"))
    cluster.create(pod("big"))
    cluster.says("big", "move default/small")
    asked = "--server", replica.berth.url, "--token-file", "-", "--kubeconfig", cluster.kubeconfig
    said = run(BERTH, "defrag", "--for", "big", "--apply", *asked, input=replica.release.token).stdout
    assert said.startswith("Moving 1 job lets default/big start.")
    step(lambda: has_record(cluster, "small"), "it is suspended")
    exit_on_sigterm(cluster, 1)
    step(lambda: cluster.where("big"), "the newcomer is bound")
    step(lambda: cluster.where("small"), "it is bound again")
    eventually(lambda: not has_record(cluster, "small"))
    assert (cluster.where("big"), cluster.where("small")) == (["a1"], ["a2"])
    assert read(cluster, "small")["status"].get("failed", 0) == 0
