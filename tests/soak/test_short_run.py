import sys

from tests.tools import ROOT, program, run

FAULTS = "freeze-at-bind,handover,blink-third,restore,compact,throttle,lose"


def test_a_short_soak_finds_no_violation(tmp_path):
    program("etcd")  # If it is missing, this says so as other tests do.
    options = "--once", "--seed=1", "--path=direct", f"--faults={FAULTS}", f"--logs={tmp_path}"
    assert run(sys.executable, "-m", "loadtests.soak", *options, cwd=ROOT).stdout.endswith("\n0 violations\n")
