import statistics
import time

from scheduler.engine import Engine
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


def summary(values, digits=0):
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def engine_with(documents, **options):
    warm_up()
    settings = Settings(**options)
    engine = Engine(settings, lambda: 1.8e9, reports=False)
    for document in documents:
        engine.apply(decode(document, settings))
    engine.set_deciding(True)
    engine.advance()
    return engine
