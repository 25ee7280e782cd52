import yaml

from scheduler.kube.kinds import WATCHED
from tests.tools import ROOT, program, run


def test_the_chart_lets_berth_list_and_watch_every_kind_that_it_watches():
    rendered = run(program("helm"), "template", ROOT / "deploy/berth", "--kube-version=v1.34.0").stdout
    (role,) = [
        found
        for found in yaml.safe_load_all(rendered)
        if found and found["kind"] == "ClusterRole" and "agent" not in found["metadata"]["name"]
    ]
    allowed = {
        (group, resource)
        for rule in role["rules"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        if {"list", "watch"} <= set(rule["verbs"])
    }
    assert [kind.resource for kind in WATCHED if (kind.group, kind.plural) not in allowed] == []
