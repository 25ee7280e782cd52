"""Runs Berth beside the real operators, autoscalers and HAMi's plugin. Arguments go to pytest."""

import os
import signal
import sys
from tempfile import TemporaryDirectory

from tests.neighbours.programs import folder_of_all
from tests.nodes import programs
from tests.nodes.namespaces import check_namespaces, confined
from tests.tools import ROOT, Missing, program


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    try:
        folder_of_all()
        check_namespaces()
        # There is no network inside.
        programs.fetch()
        for name in ("etcd", "bwrap"):
            program(name)
    except Missing as reason:
        print(f"Skipped the tests beside the real programs: {reason}.")
        return 0
    files = sorted(str(file) for file in (ROOT / "tests/neighbours").glob("test_*.py"))
    with TemporaryDirectory(prefix="berth-neighbours-") as scratch:
        pytest = [sys.executable, "-m", "pytest", *files, *sys.argv[1:]]
        return confined(*pytest, cwd=ROOT, env=os.environ | {"TMPDIR": scratch})


if __name__ == "__main__":
    sys.exit(main())
