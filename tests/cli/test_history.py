import csv
import json

from tests.history.tape import Tape


def test_the_demo_needs_no_cluster(berth, tmp_path):
    status, printed = berth("report", "--demo", "--html", "report.html")
    assert (status, "are made up" in printed, "The replay assumes" in printed) == (0, True, True)
    assert "are made up" in (tmp_path / "report.html").read_text()
    assert "preempted for serving/evaluate" in berth("history", "--demo", "--stopped", "--since=30d")[1]


def test_with_no_flags_it_reads_the_file_that_the_recorder_keeps(berth, tmp_path):
    assert berth("history") == (
        2,
        "berth: there is no berth-history.db here; run `berth record`, or give --database, --server or --demo\n",
    )
    tape = Tape(tmp_path / "berth-history.db")
    tape.run("train", "a1 a2", 2, annotations={"berth.dev/user": "=cmd()"})
    tape.save()
    tape.close()
    period = "--since=2027-01-16", "--until=2027-01-16"
    (job,) = json.loads(berth("history", "train", "--json")[1])["jobs"]
    assert (job["namespace"], job["gpu_hours"], job["runs"][0]["nodes"]) == ("default", 32, ["a1", "a2"])
    row = next(csv.DictReader(berth("history", *period, "--csv")[1].splitlines()))
    assert (row["name"], row["user"]) == ("train", "'=cmd()")
    assert "default/train,'=cmd(),32.0" in berth("usage", *period, "--by=job,user", "--csv")[1]
    assert json.loads(berth("report", *period, "--json")[1])["jobs"] == 1
    assert berth("history", "other/train")[0] == 2
