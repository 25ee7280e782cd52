import json
import re
import sys

import pytest

from loadtests.soak.observer import Observer
from tests.builders import gang, merged, nodes
from tests.tools import ROOT, run


def test_a_short_locust_run_gets_only_right_replies():
    result = run(sys.executable, "-m", "loadtests.run", "--nodes=600", "--seconds=6", cwd=ROOT)
    served = set(re.findall(r"(?m)^(?:POST|gRPC) +(\w+)", result.stdout + result.stderr))
    assert {"filter", "prioritize", "bind", "direct", "placements", "Place"} <= served


def members(name, on, size=None, **options):
    pods = gang(name, len(on), on=on, **options)
    for rank, member in enumerate(pods):
        member["metadata"]["annotations"]["berth.dev/plan"] = json.dumps(
            {"run": name, "rank": rank, "size": size or len(on)}
        )
    return pods


UNSCHEDULED = {"status": {"conditions": [{"type": "PodScheduled", "status": "False"}]}}


@pytest.mark.parametrize(
    ("pods", "complaint"),
    [
        (members("g", ["a1", "a2"], required="leaf"), ""),
        (members("g", ["a1", "a1"]), "g-1 overfills a1"),
        (members("g", ["a1", "b1"], required="leaf"), "g-1 left its gang's leaf"),
        (members("g", ["a1", "a2"], labels={"berth.dev/queue": "red"}), "g-1 takes queue red past its limit"),
        (members("g", ["a1"], size=2), "the gang of g-0 started in part"),
        (members("g", ["b2"]), "g-0 went to the dead node b2"),
        ([merged(members("g", ["a1"])[0], UNSCHEDULED)], "g-0 is bound, and marked as not scheduled"),
    ],
)
def test_the_soak_notices_what_it_looks_for(pods, complaint):
    observer = Observer(nodes("a1 a2 b1 b2"), {"red": 8})
    observer.dead_since["b2"] = 0
    for member in pods:
        observer.see("ADDED", member, 100)
    for now in (100, 1000):
        observer.check_lasting(now)
    assert "".join(observer.violations) == complaint
