import re
import sys

from tests.tools import ROOT, run


def test_a_short_locust_run_gets_only_right_replies():
    result = run(sys.executable, "-m", "loadtests.run", "--nodes=600", "--seconds=6", cwd=ROOT)
    served = set(re.findall(r"(?m)^(?:POST|gRPC) +(\w+)", result.stdout + result.stderr))
    assert {"filter", "prioritize", "bind", "direct", "placements", "Place"} <= served
