"""Past use of GPUs, and the record in which it is saved. Time is counted in seconds of whole cards."""

from bisect import bisect_left
from collections.abc import Mapping
from typing import NamedTuple

from scheduler.model import formats
from scheduler.model.run_times import BUCKETS, JobKind, Runs, RunTimes
from scheduler.model.utilisation import UNUSED, Utilisation, summed
from topology.errors import InputError

MOST_BYTES = 900_000
"""A ConfigMap holds 1 MiB."""
_MOST_BUCKETS_SAVED = 10_000
"""Of run times, where each kind's name counts as ten. That is about a tenth of the room."""
MERGED = "(merged)"
"""In place of a namespace, on days that had to be made smaller."""


class Meter(NamedTuple):
    """What GPU time is kept by."""

    queue: str
    namespace: str
    model: str


Day = Mapping[Meter, Utilisation]


class PastUse(NamedTuple):
    at: float
    decayed: Mapping[str, float]
    """By queue."""
    days: Mapping[int, Day]
    """By UTC day, counted from 1970."""
    run_times: RunTimes = RunTimes()


def encode(past: PastUse, most_bytes: int = MOST_BYTES) -> str:
    """To fit, the oldest days lose their namespaces first, and then go."""
    days, run_times = sorted(past.days), _commonest(past.run_times)

    def text(cuts: int) -> str:
        numbers: dict[Meter, int] = {}
        rows = {
            day: {numbers.setdefault(meter, len(numbers)): used for meter, used in meters.items()}
            for age, day in enumerate(days)
            if age >= cuts - len(days)
            for meters in [_merged(past.days[day]) if age < cuts else past.days[day]]
        }
        decayed = {queue: round(seconds) for queue, seconds in past.decayed.items()}
        allocated = {day: [(at, round(used.allocated)) for at, used in own.items()] for day, own in rows.items()}
        activity = {day: measured for day, own in rows.items() if (measured := _measured(own))}
        record = formats.UsageRecord(formats.VERSION, past.at, decayed, list(numbers), allocated, run_times, activity)
        return formats.encode(record)

    if len((whole := text(0)).encode()) <= most_bytes:
        return whole
    return text(bisect_left(range(2 * len(days)), True, key=lambda cuts: len(text(cuts).encode()) <= most_bytes))


def _commonest(run_times: RunTimes) -> list[tuple[str, str, str, int, dict[int, int]]]:
    rows, room = [], _MOST_BUCKETS_SAVED
    for kind, runs in sorted(run_times, key=lambda entry: -entry[1].total):
        if (room := room - len(runs.counts) - 10) < 0:
            break
        rows.append((*kind, dict(runs.counts)))
    return rows[::-1]


def _merged(day: Day) -> Day:
    return summed((meter._replace(namespace=MERGED), used) for meter, used in day.items())


def _measured(rows: Mapping[int, Utilisation]) -> list[tuple[int, int, int, int]]:
    return [
        (at, round(used.measured), round(used.busy), round(used.idle)) for at, used in rows.items() if used.measured
    ]


def decode(text: str) -> PastUse:
    record = formats.decode(text, formats.UsageRecord)
    meters = [Meter(*names) for names in record.meters]
    try:
        days = {day: {meters[at]: Utilisation(seconds) for at, seconds in rows} for day, rows in record.days.items()}
        for day, rows in record.activity.items():
            for at, *seconds in rows:
                own = days.setdefault(day, {})
                own[meters[at]] = own.get(meters[at], UNUSED).plus(Utilisation(0, *seconds))
    except IndexError:
        raise InputError("a day names a meter that is not listed") from None
    if any(not counts or max(counts) >= BUCKETS for *_, counts in record.run_times):
        raise InputError("its run times have a bucket that does not exist")
    run_times = RunTimes().having((JobKind(*row[:-1]), Runs(row[-1])) for row in record.run_times)
    return PastUse(record.at, record.decayed, days, run_times)
