"""The commands of docs/switching.md, as they are written there, while Kueue or Volcano places the jobs."""

import json
import os
import re
import time
from contextlib import contextmanager
from pathlib import Path

import pytest
import yaml

from loadtests.bench.contenders import stock
from tests.builders import merged, nodes, template, thing
from tests.e2e.workloads import job
from tests.neighbours import operators
from tests.neighbours.jobs import runs
from tests.neighbours.programs import Neighbour, standing
from tests.neighbours.stand_ins import Kubelets
from tests.tools import BERTH, ROOT, Process, eventually, run

PAGE = (ROOT / "docs/switching.md").read_text()
RECORD, *COMMANDS = "".join(re.findall(r"(?s)```sh\n(.*?)```", PAGE)).splitlines()


@contextmanager
def kueue(plane):
    """It gives what makes a job, the queue that those are in, and whom it names for a preemption."""

    def make(name, priority):
        made = job(name, 2, schedulerName="default-scheduler", priorityClassName=priority)
        made["spec"]["template"]["metadata"]["labels"] = {}
        return merged(made, {"metadata": {"labels": {"kueue.x-k8s.io/queue-name": "team"}}})

    flavor, queue, local = operators.kueue_queues(gpus=16)
    queue = merged(queue, {"spec": {"preemption": {"withinClusterQueue": "LowerPriority"}}})
    with stock(plane, None), operators.kueue(plane), standing(plane, flavor, queue, local):
        yield make, "all", "default/urgent"
        plane.reset()  # While it can still take its finalizers off.
        eventually(lambda: not plane.api.get("/apis/kueue.x-k8s.io/v1beta2/workloads").json()["items"])


@contextmanager
def volcano(plane):
    def make(name, priority):
        task = {"name": "w", "replicas": 2, "minAvailable": 2, "template": template(priorityClassName=priority)}
        del task["template"]["spec"]["schedulerName"]
        spec = {"schedulerName": "volcano", "queue": "team", "priorityClassName": priority, "minAvailable": 2}
        return thing("batch.volcano.sh/v1alpha1", "Job", name, spec | {"maxRetry": 3, "tasks": [task]})

    spec = {"weight": 1, "parent": "root", "capability": {"nvidia.com/gpu": 16}}
    queue = thing("scheduling.volcano.sh/v1beta1", "Queue", "team", spec, namespace="", uid=None)
    scheduler = Neighbour(plane, "volcano-scheduler")
    tiers = [{"plugins": [{"name": "priority"}, {"name": "gang", "enablePreemptable": False}, {"name": "predicates"}]}]
    config = scheduler.file("scheduler.conf", {"actions": "enqueue, allocate, preempt", "tiers": tiers})
    flags = f"--kubeconfig={plane.kubeconfig}", "--leader-elect=false", f"--scheduler-conf={config}"
    with (
        standing(plane, *operators.volcano_queues(), queue),
        operators.volcano_controllers(plane),
        scheduler.run(*flags, "--cache-dumper=false"),
    ):
        yield make, "team", "volcano"
        plane.reset()


@pytest.mark.parametrize("placing", [kueue, volcano])
def test_import_record_and_report(control_plane, tmp_path, placing):
    plane, path = control_plane, f"{Path(BERTH).parent}:{os.environ['PATH']}"
    terminal = {"cwd": tmp_path, "env": os.environ | {"KUBECONFIG": str(plane.kubeconfig), "PATH": path}}

    def history():
        printed = run("berth", "history", "--json", check=False, **terminal).stdout
        return printed and {one["name"]: one for one in json.loads(printed)["jobs"]}

    def finish(pods):
        time.sleep(2)  # Kubernetes gives times in whole seconds.
        for pod in pods:
            kubelets.report(pod, "Succeeded")

    with placing(plane) as (make, queue, preemptor), Kubelets(plane) as kubelets:
        plane.create(nodes("a1 a2"))
        with Process(RECORD.split(), tmp_path / "recorder.log", **terminal):
            eventually(lambda: history() == {}, "the recorder begins")
            plane.create(make("train", "low"))
            first = runs(plane, "train", 2)
            doctor = run("berth", "doctor", "--read-only", **terminal).stdout
            time.sleep(2)
            plane.create(make("urgent", "high"))
            finish(runs(plane, "urgent", 2))
            finish(runs(plane, "train", 2, but=first))
            jobs = eventually(lambda: (found := history())["train"]["ended"] and found, "both have ended")
            printed = [run("sh", "-c", command, **terminal).stdout for command in COMMANDS]

    train = jobs["train"]
    assert [(one["queue"], one["gpus"], one["outcome"]) for one in jobs.values()] == [(queue, 16, "succeeded")] * 2
    assert [(one["outcome"], one["stopped_by"]) for one in train["runs"]] == [
        ("preempted", preemptor),
        ("succeeded", ""),
    ]
    assert train["waits"][1]["cause"] in ("not-admitted", "unschedulable")
    assert yaml.safe_load((tmp_path / "settings.yaml").read_text())["queues"][queue]["limit"]["gpu"] == 16
    assert "under Berth" in doctor
    assert "2 jobs on 16 GPUs" in printed[-1]
    assert "2 jobs on 16 GPUs" in (tmp_path / "report.html").read_text()
