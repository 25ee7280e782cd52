"""The doctor names the jobs that would behave differently under Berth."""

import json

from tests.builders import flatten, gang, nodes, pod

THEIRS = {"schedulerName": "default-scheduler"}


def test_each_difference_names_its_jobs(berth, tmp_path):
    indexed = {"batch.kubernetes.io/job-completion-index": "0"}
    documents = [
        nodes("a1 a2 a3 a4"),
        pod("within", on="a1", **THEIRS),
        pod("beyond", on="a2", **THEIRS),
        pod("own", labels={"berth.dev/queue": "nowhere"}),
        pod("lost", labels={"berth.dev/queue": "nowhere"}, **THEIRS),
        gang("whole", 2, **THEIRS),
        [pod(f"ranks-{rank}", labels=indexed, owner="Job/ranks", **THEIRS) for rank in range(2)],
    ]
    (tmp_path / "dump.json").write_text(json.dumps(flatten(documents)))
    (tmp_path / "settings.yaml").write_text("queues: {default: {limit: {H100: 8}}}")
    findings = json.loads(berth("doctor", "--snapshot=dump.json", "--config=settings.yaml", "--json")[1])["findings"]
    assert [" ".join(one["fact"].split()[:4]) for one in findings if one["check"] == "under Berth"] == [
        "default/beyond would have waited",
        "default/lost would not start:",
        "default/whole would start whole",
        "default/ranks would start pod",
    ]
