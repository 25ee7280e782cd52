"""`berth serve` has another process decode its dump."""

import json
import sys

from scheduler.kube import samples
from tests.builders import flatten, gang, node
from tests.tools import BERTH, Berth, run

BROKEN = {"kind": "Pod", "metadata": {"name": "broken"}, "spec": {"priority": "high"}}


def test_a_piped_dump_is_served_as_it_is_read_directly_and_can_be_saved_again(tmp_path):
    (file := tmp_path / "dump.json").write_text(json.dumps(flatten([BROKEN, list(samples.demo()), gang("g", 600)])))
    expected = json.loads(run(BERTH, "capacity", "--json", "--snapshot", file).stdout)
    with file.open() as piped, Berth(tmp_path, "--snapshot", "-", stdin=piped) as berth:
        served = json.loads(run(BERTH, "capacity", "--json", "--server", berth.ready().url).stdout)
        saved = berth.http.get("/v1/snapshot").json()["items"]
    apart = {"age_seconds": 0, "not_checked": []}
    assert served | apart == expected | apart
    assert "skipped Pod broken" in served["warnings"][0]
    assert sum(item["metadata"]["name"].startswith("g-") for item in saved) == 600


def test_a_dump_that_is_cut_off_is_not_served(tmp_path):
    (file := tmp_path / "dump.json").write_text(json.dumps([node("a1"), *gang("g", 600)])[:-9])
    result = run(BERTH, "serve", "--snapshot", file, check=False)
    assert (result.returncode, "cut off" in result.stderr) == (2, True)


def with_reader(generate, then):
    """In a process of its own, since one with threads must not fork."""
    program = f"""
import contextlib, itertools, os
from scheduler.kube.reader import Dump, Reader, Settings
reader = Reader(Dump(generate=lambda: {generate}), Settings(), contextlib.nullcontext)
{then}"""
    return run(sys.executable, "-c", program, check=False, timeout=90).stderr


def test_a_dump_is_not_served_in_part_when_its_reader_is_killed():
    assert "was killed" in with_reader("os.kill(os.getpid(), 9)", "list(reader.values(print))")


def test_the_reader_ends_quietly_when_berth_is_killed():
    assert with_reader(f"itertools.repeat({node('a1')})", "os.kill(os.getpid(), 9)") == ""
