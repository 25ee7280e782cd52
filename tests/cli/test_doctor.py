import json

import pytest

from scheduler.cli.doctor import examine
from scheduler.cli.options import Source
from scheduler.cli.tenancy import open_queues
from scheduler.model.settings import Settings
from tests.builders import nodes, pod

UNNAMED = "and is open to any namespace that no queue names"
QUEUES = {
    "an open guarantee": ({"a": {"guaranteed": 8}}, [f"queue a has a guarantee, {UNNAMED}"]),
    "a star": (
        {"a": {"guaranteed": 8, "urgent": True, "namespaces": ["*"]}},
        ["queue a has a guarantee and is urgent, and is open to every namespace"],
    ),
    "inherited urgency": (
        {"top": {"urgent": True, "namespaces": ["x"]}, "a": {"parent": "top"}, "b": {"parent": "top", "urgent": False}},
        [f"queue a is urgent, {UNNAMED}"],
    ),
    "a parent that its child closes": ({"top": {"guaranteed": 8}, "a": {"parent": "top", "namespaces": ["x"]}}, []),
    "nothing to gain": ({"default": {"limit": 8, "guaranteed": 0}}, []),
}


@pytest.mark.parametrize(("queues", "facts"), QUEUES.values(), ids=QUEUES)
def test_an_open_queue_is_reported_if_it_gives_something(queues, facts):
    assert [finding.fact for finding in open_queues(Settings(queues=queues))] == facts


def test_another_schedulers_gpu_pods_are_reported_unless_berth_only_watches(tmp_path):
    theirs = {"schedulerName": "default-scheduler"}
    pods = pod("ours", on="a1"), pod("theirs", on="a2", **theirs), pod("web", 0, on="a1", **theirs)
    (dump := tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": [*nodes("a1 a2"), *pods]}))

    def said(read_only):
        return [finding.fact for finding in examine(Source([dump]), None, read_only) if finding.check == "GPU pool"]

    assert said(False) == ["default-scheduler has placed 1 GPU pod, under no limit of Berth's: default/theirs"]
    assert said(True) == []
