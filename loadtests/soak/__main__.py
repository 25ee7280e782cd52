import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from loadtests.soak.cluster import FEWEST_NODES
from loadtests.soak.faults import KINDS
from loadtests.soak.run import PATHS, soak


def parse():
    parser = argparse.ArgumentParser("python -m loadtests.soak")
    length = parser.add_mutually_exclusive_group()
    length.add_argument("--seconds", type=int, default=1800, help="no fault begins after this long")
    length.add_argument("--minutes", type=int)
    parser.add_argument("--once", action="store_true", help="end when each fault has been injected once")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--path", choices=PATHS, default="extender")
    parser.add_argument("--faults", type=lambda text: text.split(","), default=list(KINDS), help=", ".join(KINDS))
    parser.add_argument("--nodes", type=int, default=24)
    parser.add_argument("--checkout", type=lambda text: Path(text).resolve(), help="run this folder's Berth and chart")
    parser.add_argument("--logs", type=Path, help="an empty folder; by default they are kept only if the run fails")
    options = parser.parse_args()
    if options.minutes:
        options.seconds = 60 * options.minutes
    if unknown := set(options.faults) - KINDS.keys():
        parser.error(f"unknown fault {unknown.pop()!r}; the valid ones are {', '.join(KINDS)}")
    if options.nodes < FEWEST_NODES:
        parser.error(f"the jobs need at least {FEWEST_NODES} nodes")
    if options.checkout and not all((options.checkout / part).is_dir() for part in ("scheduler", "deploy/berth")):
        parser.error(f"{options.checkout} is not a checkout of Berth")
    if options.logs and options.logs.exists() and any(options.logs.iterdir()):
        parser.error(f"{options.logs} is not empty")
    return options


if __name__ == "__main__":
    options = parse()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    folder = (options.logs or Path(tempfile.mkdtemp(prefix="berth-soak-"))).resolve()
    folder.mkdir(parents=True, exist_ok=True)
    print(f"The logs and timeline.log are in {folder}", flush=True)
    violations = soak(options, folder)
    print(f"{len(violations)} violations")
    if not violations and not options.logs:
        shutil.rmtree(folder)
    sys.exit(bool(violations))
