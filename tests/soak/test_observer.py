"""Made-up histories: one for each violation, and beside each excuse one that it must not cover."""

import io
import json

import pytest

from loadtests.soak.observer import Observer
from loadtests.soak.timeline import Timeline
from tests.builders import merged, nodes, pod
from tests.e2e.workloads import job

QUEUES = {"red": {"limit": 8}, "green": {"guaranteed": 8}}


class History:
    def __init__(self):
        self.observer = Observer(nodes("a1 a2 b1 b2"), QUEUES, Timeline(io.StringIO()))
        self.state, self.now = self.observer.state, 0
        self.observer.check_lasting(0)

    def submit(self, name, on, queue="default", one_leaf=False, priority=""):
        """`on` has a node for each member, and `-` for one that is pending."""
        notes = {"berth.dev/required-topology": "leaf"} if one_leaf else {}
        more = {
            "template": {"metadata": {"labels": {"berth.dev/queue": queue}}, "spec": {"priorityClassName": priority}}
        }
        self.observer.see_job("ADDED", merged(job(name, len(on.split()), notes=notes), {"spec": more}), self.now)
        for index, node in enumerate(on.split()):
            self.add_pod(name, index, node.strip("-"))

    def add_pod(self, name, index, node="", suffix=""):
        template = self.state.jobs[name]["spec"]["template"]
        meta, priority = template["metadata"], template["spec"]["priorityClassName"]
        labels = meta["labels"] | {"job-name": name, "batch.kubernetes.io/job-completion-index": str(index)}
        made = pod(
            f"{name}-{index}{suffix}", on=node, labels=labels, notes=meta["annotations"], priorityClassName=priority
        )
        self.observer.see_pod("ADDED", made, self.now)

    def bind(self, name, node):
        self.change_pod(name, spec={"nodeName": node})

    def change_pod(self, name, **parts):
        self.observer.see_pod("MODIFIED", merged(self.state.pods[name], parts), self.now)

    def delete(self, name):
        self.observer.see_pod("DELETED", self.state.pods[name], self.now)

    def change_job(self, name, **parts):
        self.observer.see_job("MODIFIED", merged(self.state.jobs[name], parts), self.now)

    def suspend(self, name, why):
        record = {"annotations": {"berth.dev/suspension": json.dumps({"why": why})}}
        self.change_job(name, spec={"suspend": True}, metadata=record)
        for member in self.state.members(name):
            self.delete(member["metadata"]["name"])

    def wait(self, seconds, disturbed=False):
        for _ in range(seconds):
            self.now += 1
            self.observer.check_lasting(self.now, disturbed)

    def after(self, seconds=0):
        self.wait(seconds)
        return self.observer.violations


@pytest.fixture
def history():
    return History()


@pytest.fixture
def full(history):
    history.submit("low", "b1 b2")
    history.submit("high", "a1 a2")
    history.wait(10)
    return history


@pytest.fixture
def preempted(history):
    history.submit("low", "a1 a2 b1 b2")
    history.submit("high", "-")
    history.suspend("low", "preempted by default/high (priority 1000, queue default)")
    return history


@pytest.mark.parametrize(
    ("on", "options", "violations"),
    [
        ("a1 a2", {"one_leaf": True}, []),
        ("a1 a1", {}, ["g-1 overfills a1: 16 GPUs of 8"]),
        ("a1 b1", {"one_leaf": True}, ["g-1 left its gang's leaf"]),
        ("a1 a2", {"queue": "red"}, ["g-1 takes queue red past its limit"]),
        ("a1 - - - -", {}, ["g is left in part"]),
        ("- -", {}, ["g fits, and is left waiting"]),
        ("- - - - -", {}, []),
        ("- - -", {"one_leaf": True}, []),
        ("- -", {"queue": "red"}, []),
    ],
)
def test_one_gang(history, on, options, violations):
    history.submit("g", on, **options)
    assert history.after(100) == violations


def test_a_pod_that_is_terminating_still_takes_its_room(history):
    history.submit("old", "a1")
    history.change_pod("old-0", metadata={"deletionTimestamp": "now"})
    history.submit("new", "a1")
    assert history.after() == ["new-0 overfills a1: 16 GPUs of 8"]


def test_a_bind_to_a_node_that_has_long_been_down(history):
    history.observer.node_down("a1")
    history.observer.node_down("a2")
    history.submit("early", "a1")
    history.wait(11)
    history.submit("late", "a2")
    assert history.after() == ["late-0 went to the dead node a2"]


def test_a_bound_pod_that_stays_marked_as_not_scheduled(full):
    full.change_pod("low-0", status={"conditions": [{"type": "PodScheduled", "status": "False"}]})
    assert full.after(100) == ["low-0 is bound, and marked as not scheduled"]


def test_time_passes_only_while_it_is_calm_and_a_fault_does_not_start_it_afresh(history):
    history.submit("g", "-")
    history.wait(30)
    history.wait(500, disturbed=True)
    assert history.after() == []
    assert history.after(20) == ["g fits, and is left waiting"]


def test_a_member_that_died_with_its_node_excuses_only_itself(full):
    full.observer.node_down("a1")
    full.delete("high-0")
    full.change_job("high", status={"failed": 1})
    full.delete("low-0")
    assert full.after(100) == ["low is left in part"]
    full.change_job("high", status={"failed": 2})
    assert full.after()[1:] == ["high had more failures counted than it lost pods with their nodes"]


def test_a_job_that_fails(full):
    full.change_job("low", status={"conditions": [{"type": "Failed", "status": "True"}]})
    assert full.after() == ["low failed"]


def test_a_lost_member_excuses_one_idle_node_and_no_more(history):
    history.submit("hurt", "a1")
    history.observer.node_down("a1")
    history.delete("hurt-0")
    history.submit("three", "- - -")
    history.submit("two", "- -")
    assert history.after(100) == ["two fits, and is left waiting"]


def test_a_job_that_is_old_enough_for_an_earmark_excuses_idle_nodes(history):
    history.submit("runs", "a1")
    history.submit("large", "- - - -")
    history.wait(610)
    history.submit("small", "-")
    assert history.after(100) == []


def test_a_preemption_whose_newcomer_starts(preempted):
    preempted.bind("high-0", "a1")
    assert (preempted.after(100), preempted.observer.checked["starts after a stop"]) == ([], 1)


@pytest.mark.parametrize(
    ("queue", "priority", "excused"), [("default", "", False), ("blue", "high", False), ("default", "high", True)]
)
def test_a_preemption_whose_room_goes_to_another(preempted, queue, priority, excused):
    preempted.submit("other", "a1 a2 b1 b2", queue, priority=priority)
    assert preempted.after(100) == ([] if excused else ["low was stopped for high, which did not start"])


def test_a_withdrawn_newcomer_is_excused_but_not_a_victim_left_suspended(preempted):
    preempted.observer.see_job("DELETED", preempted.state.jobs["high"], 0)
    assert preempted.after(100) == ["low fits, and is left suspended"]


def test_a_suspension_that_nobody_would_undo(full):
    full.suspend("low", "moved to gather the free room")
    full.state.jobs["low"]["metadata"]["annotations"].clear()
    assert "low is left suspended with no record" in full.after(100)


@pytest.mark.parametrize(
    ("why", "violation"),
    [
        ("preempted by default/high", "low was stopped for high, which was running already"),
        ("gang low is rolled back: cut off", "low was rolled back though it was whole"),
        ("no reason", "low was suspended for nobody: 'no reason'"),
        ("moved to gather the free room", "low was stopped for low, which did not start"),
    ],
)
def test_a_suspension_in_vain(full, why, violation):
    full.suspend("low", why)
    assert full.after(35) == [violation]


def test_a_preemption_for_a_member_whose_node_only_blinked(full):
    full.observer.node_down("a1")
    full.suspend("low", "preempted by default/high")
    full.wait(15)
    full.observer.node_back("a1")
    assert full.after() == ["low was stopped for high, whose node only blinked"]


def test_a_preemption_for_a_member_whose_node_died(full):
    full.observer.node_down("a1")
    full.suspend("low", "preempted by default/high")
    full.delete("high-0")
    full.wait(60)
    full.observer.node_back("a1")
    full.add_pod("high", 0, "b1", suffix="-again")
    full.change_job("low", spec={"suspend": False})
    assert (full.after(100), full.observer.checked["starts after a stop"]) == ([], 1)


def test_a_list_is_judged_as_a_whole(full):
    pods, jobs = full.state.pods, list(full.state.jobs.values())
    successor = merged(pods["low-0"], {"metadata": {"name": "successor"}})
    full.observer.see_lists([successor, pods["low-1"], pods["high-0"], pods["high-1"]], jobs, full.now)
    assert full.after() == []
    full.observer.see_lists([*pods.values(), merged(successor, {"metadata": {"name": "extra"}})], jobs, full.now)
    assert full.after() == ["extra overfills b1: 16 GPUs of 8"]


def test_after_a_restore_what_is_undone_is_forgotten_and_what_is_pending_must_start(history):
    history.submit("low", "a1 a2")
    history.submit("g", "- -")
    saved, pods, jobs = history.observer.save(), list(history.state.pods.values()), list(history.state.jobs.values())
    history.bind("g-0", "b1")
    history.bind("g-1", "b2")
    history.submit("high", "-")
    history.suspend("low", "preempted by default/high")
    history.observer.restore(saved)
    history.observer.see_lists(pods, jobs, history.now)
    assert history.after(100) == ["g fits, and is left waiting"]


@pytest.mark.parametrize(("takers", "excused"), [("-", True), ("b1 -", False)])
def test_room_that_another_queue_takes_is_excused_only_within_its_guarantee(history, takers, excused):
    history.submit("victim", "a1")
    history.submit("newcomer", "- - - -")
    history.submit("owed", takers, queue="green")
    history.suspend("victim", "preempted by default/newcomer")
    history.bind(f"owed-{len(takers.split()) - 1}", "a1")
    history.wait(40)
    assert ("victim was stopped for newcomer, which did not start" not in history.observer.violations) == excused
