"""Lending, time limits and `after`, under the real Job controller and the chart's own rights."""

from functools import partial

import pytest

from scheduler.model import keys
from tests.builders import merged, nodes, pod
from tests.e2e.conftest import PATHS
from tests.e2e.test_suspension import exit_on_sigterm, fragile, has_record, reach, read
from tests.tools import eventually


@pytest.fixture(scope="module", params=PATHS)
def path_values(request):
    return merged(PATHS[request.param], {"settings": {"timing": {"earmark_after": 0.5}}})


def noted(document, notes):
    return merged(document, {"metadata": {"annotations": notes}})


def complete(cluster, name):
    cluster.set_phase("Succeeded", *cluster.pods(name))
    return eventually(lambda: "completionTime" in (found := read(cluster, name)["status"]) and found)


@pytest.mark.parametrize("killed", [False, True], ids=["undisturbed", "killed at each step"])
def test_a_borrower_with_no_retries_is_taken_back_and_completes_with_no_failure(cluster, replica, killed):
    step = partial(reach, replica, killed)
    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(pod("old", restartPolicy="Never"))
    cluster.bound("old", 1)
    cluster.create(fragile("large", 3))
    eventually(lambda: len(cluster.pods("large")) == 3)
    for name in cluster.pods("large"):  # A new leader knows from these for how long it has waited.
        cluster.says(name, "3 nodes reserved for it")
    step(lambda: True, "its nodes are reserved")
    cluster.create(fragile("small", 2))
    step(lambda: len(cluster.where("small")) == 2, "the borrower is bound")
    cluster.set_phase("Running", *cluster.pods("small"))
    cluster.says(min(cluster.pods("small")), "it borrows reserved nodes")
    cluster.set_phase("Succeeded", "old")
    step(lambda: read(cluster, "small")["spec"]["suspend"], "it is suspended")
    exit_on_sigterm(cluster, 2)
    step(lambda: not cluster.pods("small"), "its pods have gone")
    step(lambda: len(cluster.where("large")) == 3, "the gang is bound")
    cluster.has_event("small", "the nodes that it borrowed were taken back for default/large")
    assert complete(cluster, "large").get("failed", 0) == 0
    step(lambda: not read(cluster, "small")["spec"]["suspend"], "it is resumed")
    step(lambda: len(cluster.where("small")) == 2, "it is bound again")
    eventually(lambda: not has_record(cluster, "small"))
    status = complete(cluster, "small")
    assert (status["succeeded"], status.get("failed", 0)) == (2, 0)


def test_a_job_is_ended_at_its_limit_and_one_that_comes_after_it_says_so(cluster, replica):
    cluster.with_nodes(nodes("a1 a2 a3"))
    cluster.create(noted(fragile("slow", 1), {keys.TIME_LIMIT: "3s"}), fragile("quick", 1))
    cluster.create(pod("next", notes={keys.AFTER: "quick"}), pod("stuck", notes={keys.AFTER: "slow"}))
    cluster.says("next", "it waits for quick to succeed")
    cluster.has_event("slow", "it reached its time limit")
    cluster.says("stuck", "it comes after slow, which failed")
    assert (read(cluster, "slow")["spec"]["suspend"], cluster.where("next")) == (True, [])
    complete(cluster, "quick")
    cluster.bound("next", 1)
    assert replica.berth.metric("berth_time_limits_reached_total") == 1
