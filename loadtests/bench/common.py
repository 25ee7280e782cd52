import statistics
import time

from scheduler.gangs.scheduler import Scheduler
from scheduler.model.settings import Settings
from scheduler.placement.warm import warm_up
from tests.builders import decode
from tests.tools import ROOT

TRACES = ROOT.parent / "shared" / "data" / "traces"


def has_traces():
    if not TRACES.is_dir():
        print("skipped: the traces are not at ../shared/data/traces")
    return TRACES.is_dir()


def milliseconds(work, repeats=9):
    """The median."""
    times = []
    for _ in range(repeats):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return 1000 * statistics.median(times)


def core_with(documents, **options):
    warm_up()
    settings = Settings(**options)
    core = Scheduler(settings, lambda: 1.8e9, reports=False)
    for document in documents:
        core.apply(decode(document, settings))
    core.set_active(True)
    core.advance()
    return core
