import json

import pytest

from scheduler.sim.trace import read_trace
from tests.tools import BERTH, run
from topology.errors import InputError

ROWS = [
    "JobID|Account|Priority|Submit|Start|Elapsed|Timelimit|NNodes|AllocTRES|State",
    "7|llm|900|2026-03-01T09:00:00|2026-03-01T10:00:00|1-02:00:00|2-00:00:00|2|cpu=8,gres/gpu:h100=16,gres/gpu=16|COMPLETED",
    "7.batch|llm||2026-03-01T10:00:00|2026-03-01T10:00:00|1-02:00:00||1|cpu=4,gres/gpu=8|COMPLETED",
    "8_1|cv|5|2026-03-01T09:10:00|2026-03-01T09:10:00|05:00|UNLIMITED|1|gres/gpu:a100=2,gres/gpumem=0|CANCELLED by 501",
    "8_1.extern|cv||2026-03-01T09:10:00|2026-03-01T09:10:00|05:00||1|gres/gpu:a100=2|COMPLETED",
    "8_[2-9]|cv|5|2026-03-01T09:10:00|Unknown|00:00:00|UNLIMITED|1||PENDING",
    "9|cv|5|2026-03-01T09:20:00|None|00:00:00|01:00:00|1||CANCELLED by 501",
    "10|cv|5|2026-03-01T09:30:00|2026-03-01T09:30:00|00:10:00|Partition_Limit|1|cpu=4,mem=8G|FAILED",
]


def padded(width):
    lines = [
        " ".join((cell if len(cell) <= width else cell[: width - 1] + "+").rjust(width) for cell in row.split("|"))
        for row in ROWS
    ]
    return "\n".join([lines[0], " ".join(["-" * width] * 10), *lines[1:]])


FORMS = {
    "--parsable2": "\n".join(ROWS),
    "--parsable": "".join(f"{row}|\n" for row in ROWS),
    "under its command": "\r\n".join(["$ sacct -aP", *ROWS]),
    "padded": padded(40),
    "through a spreadsheet": "\n".join(ROWS).replace("|2|", "|2.0|"),
}


@pytest.fixture
def file(tmp_path):
    return tmp_path / "sacct.txt"


@pytest.mark.parametrize("form", FORMS)
def test_sacct_is_read_as_sites_export_it(file, form):
    file.write_text(FORMS[form])
    jobs, notes = read_trace(file)
    assert [
        (job.queue, job.gpus, job.duration, job.time_limit, job.started - job.submit, job.priority) for job in jobs
    ] == [
        ("llm", 16, 93_600, 172_800, 3600, 0),
        ("cv", 2, 300, None, 0, 0),
    ]
    assert [job.nodes for job in jobs] == [2, 1]
    assert notes[:2] == ["left out 2 jobs that never ran", "left out 1 job that used no GPUs"]
    assert "Priority is not used" in notes[2]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (padded(20), "cut .* short; export it with --parsable2"),
        ("JobID|Account|Submit|Elapsed\n1|a|0|10", "no column for gpus; export it with `sacct"),
        ("submit_time,duration\n0,1", "no column for gpus; it needs"),
    ],
)
def test_what_is_missing_is_named(file, text, said):
    file.write_text(text)
    with pytest.raises(InputError, match=said):
        read_trace(file)


def test_what_happened_is_set_beside_the_replay(file, tmp_path):
    file.write_text(FORMS["--parsable2"])
    (settings := tmp_path / "settings.yaml").write_text("queues: {llm: {namespaces: [lab]}, cv: {namespaces: [eye]}}")
    command = [BERTH, "simulate", file, "--nodes", "2", "--add", "1", "--like", "gpu-00000", "--config", settings]
    report = json.loads(run(*command, "--json").stdout)
    waits = [part["wait_seconds"]["multi-node"]["p50"] for part in (report["recorded"], *report["outcomes"])]
    assert (waits, report["outcomes"][0]["jobs"]) == ([3600, 0], 2)
    assert "what happened" in run(*command).stdout
