"""Runs the tests on real kubelets, in namespaces that end with them. With `training` first, those of the docs' recipes.

The other arguments go to pytest.
"""

import os
import signal
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.nodes import images, programs, training
from tests.nodes.namespaces import check_namespaces, confined
from tests.tools import ROOT, Missing


def main():
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
    with TemporaryDirectory(prefix="berth-nodes-") as scratch:
        try:
            check_namespaces()
            programs.fetch()
            release = images.unpack_release(Path(scratch))
        except Missing as reason:
            print(f"Skipped the tests on real kubelets: {reason}.")
            return 0
        suite, *options = sys.argv[1:] if sys.argv[1:2] == ["training"] else ["cluster", *sys.argv[1:]]
        images.download({"released": release, "current": ROOT})
        if suite == "training":
            training.fetch()
        environment = os.environ | {"BERTH_NODES_RELEASE": str(release), "TMPDIR": scratch}
        pytest = [sys.executable, "-m", "pytest", f"tests/nodes/test_{suite}.py", "--exitfirst", *options]
        return confined(*pytest, cwd=ROOT, env=environment)


if __name__ == "__main__":
    sys.exit(main())
