"""Asking a running Berth, and several clusters at once."""

import csv
import json
import os
import socket
import sys
from pathlib import Path

import pytest

from tests.builders import flatten, gang, nodes, pod, template, thing
from tests.tools import BERTH, Berth, free_port, run


def dump(name, *documents):
    Path(name).write_text(json.dumps(flatten(documents)))
    return name


@pytest.fixture
def silent():
    """It accepts connections, and never answers."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield f"http://127.0.0.1:{server.getsockname()[1]}"


def test_a_server_that_is_down_slow_or_not_berth_gives_one_line(berth, silent, demo):
    for url, said in (
        (f"http://127.0.0.1:{free_port()}", "Connection refused"),
        (silent, "gave no answer in 0.2 s"),
        ("ftp://127.0.0.1", "give the server as http://"),
    ):
        status, output = berth("queue", "--server", url, "--timeout", 0.2 if url == silent else 60)
        assert (status, said in output, output.count("\n")) == (2, True, 1), output
    assert "not Berth's query port" in berth("queue", "--server", demo.extender_url)[1]


def test_the_token_comes_from_a_file(berth, tmp_path, monkeypatch):
    for name, text in (("token", "sesame\n"), ("wrong", "sésame"), ("settings.yaml", "security: {token_file: token}")):
        Path(name).write_text(text)
    with Berth(tmp_path, "--demo", "--config=settings.yaml", cwd=tmp_path) as server:
        monkeypatch.setenv("BERTH_SERVER", server.ready().url)
        assert berth("quota") == (
            2,
            f"berth: {server.url} needs a token; give its file, or --kube-token to ask as yourself\n",
        )
        assert berth("quota", "--token-file", "wrong") == (2, f"berth: {server.url} refused the token\n")
        assert berth("quota", "--token-file", "token")[0] == 0
        assert berth("capacity", "--cluster", f"x={server.url}", "--token-file", "x=token")[0] == 0


def test_the_best_cluster_is_named_though_one_is_down(berth, demo):
    clusters = {
        "down": f"http://127.0.0.1:{free_port()}",
        "small": dump("small.json", nodes("a1")),
        "split": dump("split.json", nodes("a1 b1")),
        "close": dump("close.json", nodes("a1 a2")),
    }
    options = [f"--cluster={name}={where}" for name, where in clusters.items()]
    status, output = berth("place", "--pods", 2, "--gpus", 8, *options, "--json")
    answer = json.loads(output)
    assert (status, answer["best"]) == (0, "close")
    assert [one.get("fits") for one in answer["clusters"].values()] == [None, False, True, True]
    assert "refused" in answer["clusters"]["down"]["error"]
    assert "Best: demo" in berth("capacity", *options, f"--cluster=demo={demo.url}")[1]
    assert berth("place", "--pods", 3, "--gpus", 8, *options)[0] == 1
    assert berth("capacity", options[0])[0] == 2


def test_a_priority_or_a_class_says_who_would_be_preempted(berth):
    urgent = thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", {}, namespace="") | {"value": 10}
    cluster = dump("dump.json", nodes("a1 a2"), gang("low", 2, on=["a1", "a2"], priority=5), urgent)
    job = thing("batch/v1", "Job", "j", {"template": template(priorityClassName="urgent")})
    Path("job.json").write_text(json.dumps(job))

    def victims(*question):
        status, output = berth("place", "--snapshot", cluster, "--json", *question)
        remedies = [remedy for remedy in json.loads(output)["remedies"] if remedy["action"] == "preempt"]
        assert status == 1
        return [(loss["name"], loss["gpus"]) for remedy in remedies for loss in remedy["losses"]]

    assert victims("--pods", 1, "--gpus", 8, "--priority", 6) == victims("-f", "job.json") == [("default/low", 16)]
    assert victims("--pods", 1, "--gpus", 8, "--priority", 5) == []


def test_without_a_server_the_answer_says_what_it_cannot_see(berth):
    cluster = dump("dump.json", nodes("a1"), gang("waiting", 2))
    for command in ("place --pods 1 --gpus 8", "queue", "usage"):
        assert "--server" in berth(*command.split(), "--snapshot", cluster)[1], command


def test_csv_keeps_text_as_text(berth):
    names = ["=1+1", "@sum(a1)", 'two, "words"']
    cluster = dump("dump.json", nodes("a1"), [pod(name, 1, on="a1", priority=-1) for name in names])
    rows = list(csv.DictReader(run(BERTH, "queue", "--csv", "--snapshot", cluster).stdout.splitlines()))
    assert [(row["name"], row["priority"]) for row in rows] == [("'=1+1", "-1"), ("'@sum(a1)", "-1"), (names[2], "-1")]


def test_commands_and_job_names_complete(demo):
    def completed(*words):
        helper = Path(BERTH).with_name("kubectl_complete-berth")
        return run(helper, *words, env=os.environ | {"BERTH_SERVER": demo.url}).stdout.split()

    assert completed("qu") == ["queue", "quota"]
    assert completed("hold", "research/f") == ["research/finetune"]


def test_asking_a_server_loads_none_of_the_engine(demo):
    script = f"import berth, sys; berth.connect({demo.url!r}).queue(); print(*sys.modules)"
    assert {"numba", "numpy", "kubernetes", "fastapi"}.isdisjoint(run(sys.executable, "-c", script).stdout.split())


@pytest.mark.parametrize(
    ("arguments", "refusal"),
    [
        ([], "needs the Berth to send it to"),
        (["--cluster=a=http://127.0.0.1:{port}"], "one cluster's token to the others"),
        # This reaches the test's own server, in a form that is not recognised as loopback.
        (["--server=http://127.1:{port}"], "only over https or to this machine"),
    ],
)
def test_a_kubernetes_token_goes_only_to_one_named_server_and_not_in_the_clear(demo, tmp_path, arguments, refusal):
    given = [one.format(port=demo.port) for one in arguments]
    result = run(BERTH, "capacity", "--kube-token", f"--kubeconfig={tmp_path}/none", *given, check=False)
    assert (result.returncode, refusal in result.stderr) == (2, True)
