import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from scheduler.kube.samples import H100
from scheduler.model.settings import Settings
from scheduler.recorder.recorder import Recorder
from tests.builders import gang
from tests.tools import ROOT, Berth, eventually, program, run

FILES = ROOT / "deploy/berth/files"
RULES = yaml.safe_load((FILES / "alerts.yaml").read_text())["groups"][0]["rules"]
PANELS = [
    target["expr"]
    for panel in json.loads((FILES / "dashboard.json").read_text())["panels"]
    for target in panel["targets"]
]


@pytest.fixture(scope="module")
def berth(tmp_path_factory):
    """After one gang has been bound, so that every series exists."""
    folder = tmp_path_factory.mktemp("metrics")
    (folder / "settings.yaml").write_text("queues: {default: {budget: {gpu_hours: 5000}}}")
    with Berth(folder, "--demo", "--config", folder / "settings.yaml") as server:
        (member,) = gang("g", 1)
        server.ready().verbs.post("/filter", json={"Pod": member, "NodeNames": []})
        (seat,) = server.http.get("/v1/explain/default/g").json()["assignments"]
        server.verbs.post("/filter", json={"Pod": member, "NodeNames": [seat["node"]]})
        server.verbs.post(
            "/bind",
            json={
                "PodName": "g-0",
                "PodNamespace": "default",
                "PodUID": member["metadata"]["uid"],
                "Node": seat["node"],
            },
        )
        eventually(lambda: server.metric('berth_gangs{state="running"}') == 5)
        eventually(lambda: server.metric(f'berth_gpu_use{{kind="idle",model="{H100}",queue="default"}}') == 3)
        yield server


def test_alerts_fire_when_they_should_and_not_otherwise():
    assert "SUCCESS" in run(program("promtool"), "test", "rules", ROOT / "tests/deploy/alerts_test.yaml").stdout


def test_each_alert_has_a_runbook_entry():
    assert re.findall(r"(?m)^### (Berth\w+)", (ROOT / "docs/operations.md").read_text()) == [
        rule["alert"] for rule in RULES
    ]


def test_queries_parse_and_use_real_metrics_and_labels(berth, tmp_path):
    families = (
        *text_string_to_metric_families(berth.http.get("/metrics").text),
        *Recorder(None, Settings()).registry.collect(),
    )
    labels = {sample.name: set(sample.labels) for family in families for sample in family.samples}
    queries = PANELS + [rule["expr"] for rule in RULES]
    for query in queries:
        known = set().union(*(labels[name] for name in re.findall(r"berth_\w+", query)), {"job"})
        grouped = {label for group in re.findall(r"by \((.*?)\)", query) for label in group.split(", ")}
        assert grouped | set(re.findall(r'(\w+)(?:=|!=|=~)"', query)) <= known, query
    rules = [{"record": f"query{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "rules.yaml").write_text(yaml.safe_dump({"groups": [{"name": "all", "rules": rules}]}))
    run(program("promtool"), "check", "rules", tmp_path / "rules.yaml")


def test_the_metrics_and_the_log_tell_what_happened(berth):
    assert berth.metric('berth_gpus{state="allocated"}') == 193 + 8
    assert berth.metric('berth_gang_excess_span{level="leaf"}') == 2
    assert berth.metric('berth_gang_wait_seconds_count{priority="0",queue="default"}') == 1
    eventually(lambda: berth.metric('berth_gpu_seconds_total{namespace="research",queue="default"}') > 0)
    decisions = [line for line in map(json.loads, berth.log.splitlines()) if line.get("gang") == "default/g"]
    assert [line["message"] for line in decisions] == ["reserved", "bound"]
