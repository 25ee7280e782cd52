"""Who used what: from the recorder where there is one, and otherwise as Berth has counted it."""

from collections.abc import Iterable, Mapping, Sequence

from scheduler.model.history import DAY, FOREVER, HistoryAway, Reading
from scheduler.model.past_use import Day
from scheduler.model.prices import about_unpriced
from scheduler.model.text import timestamp
from scheduler.model.utilisation import Utilisation, summed
from scheduler.queries.gpu_hours import figures
from scheduler.queries.history import NO_RECORDER, Archive
from scheduler.queries.models import UsageAnswer, UsageQuery, UsageRow
from scheduler.queries.periods import is_finer_than_days, period
from topology.errors import InputError

_ONLY_RECORDED = ("job", "user")
ByDay = dict[str, dict[tuple[str, ...], Utilisation]]
"""GPU-seconds by date, and by the values of the fields that are kept apart."""


def usage(archive: Archive, counted: Mapping[int, Day], kept_days: int, query: UsageQuery) -> UsageAnswer:
    """`counted` is Berth's own count, which has the days from before the recorder began. Use is by whole UTC days."""
    _check_whole_days(query)
    since, until = period(query.since, query.until, archive.now)
    first, last = int(since // DAY), int((until - 1) // DAY)
    needs_recorder = any(name in query.by for name in _ONLY_RECORDED)
    if needs_recorder and archive.past is None:
        raise InputError(f"use by job and by user comes from the recorder, and {NO_RECORDER}")
    apart = [*query.by, "model"] if archive.prices else [*query.by]
    days = {} if needs_recorder else _as_counted(archive, counted, range(first, last + 1), query, apart)
    warnings, age, recorded_from = list[str](), 0.0, FOREVER
    try:
        if archive.past:
            namespaces = archive.namespaces(query.namespace) if needs_recorder or query.namespace else None
            by = list(dict.fromkeys(apart if needs_recorder else ["day", *apart]))
            reading = Reading(
                "usage", first * DAY, (last + 1) * DAY, namespaces, None, archive.queues(query.queue), by=by
            )
            found = archive.read(reading)
            days = _joined(days, _as_recorded(found.usage, by, apart), _date(int(found.began // DAY)))
            warnings, age, recorded_from = list(archive.caveats(found)), archive.now - found.heard, found.began
    except HistoryAway as error:
        if needs_recorder or not counted:
            raise
        warnings.append(f"this is Berth's own count, as {error}")
    if since < recorded_from < FOREVER and (needs_recorder or not counted):
        warnings.append(
            f"the recorder began at {timestamp(recorded_from)}, and knows earlier use only of pods that were left"
        )
    elif since < recorded_from and first <= archive.now // DAY - kept_days:
        warnings.append(f"use is kept for {kept_days:,} days (the setting usage.days)")
    totals, rows = (
        summed(entry for own in days.values() for entry in own.items()),
        dict[tuple[str, ...], list[tuple[str, Utilisation]]](),
    )
    by_model = [(key[-1] if archive.prices else "", used) for key, used in totals.items()]
    for key, entry in zip(totals, by_model, strict=True):
        rows.setdefault(key[: len(query.by)], []).append(entry)
    return UsageAnswer(
        since=_date(first),
        until=_date(last) if query.until else "",
        by=list(query.by),
        rows=[
            UsageRow(**dict(zip(query.by, key, strict=True)), **figures(rows[key], archive.prices, 3))
            for key in sorted(rows)
        ],
        **figures(by_model, archive.prices, 3),
        age_seconds=round(max(age, 0), 1),
        not_checked=[],
        warnings=[*warnings, *about_unpriced((model for model, _ in by_model), archive.prices)],
    )


def _check_whole_days(query: UsageQuery) -> None:
    for field, text in (("since", query.since), ("until", query.until)):
        if is_finer_than_days(text):
            raise InputError(
                f"{field} is {text!r}, but use is counted in whole UTC days; give a date or a span such as 1d, "
                "or ask `berth history` for the jobs of a shorter time"
            )


def _as_counted(
    archive: Archive, counted: Mapping[int, Day], days: range, query: UsageQuery, by: Sequence[str]
) -> ByDay:
    had_use = any(meter.queue == query.queue for day in counted.values() for meter in day)
    if query.queue and archive.tree and not (had_use or archive.past):
        archive.tree.within(query.queue)  # It names the queues that there are.
    queues = archive.queues(query.queue)
    return {
        _date(day): summed(
            (tuple(_date(day) if name == "day" else getattr(meter, name) for name in by), used)
            for meter, used in meters.items()
            if query.namespace in ("", meter.namespace) and (queues is None or meter.queue in queues)
        )
        for day, meters in counted.items()
        if day in days
    }


def _as_recorded(rows: Iterable[tuple[list[str], Utilisation]], read_by: Sequence[str], by: Sequence[str]) -> ByDay:
    days: ByDay = {}
    for values, seconds in rows:
        named = dict(zip(read_by, values, strict=True))
        days.setdefault(named.get("day", ""), {})[tuple(named[name] for name in by)] = seconds
    return days


def _joined(counted: ByDay, recorded: ByDay, first_recorded: str) -> ByDay:
    """Up to the day on which the recorder began, each has only part of the truth, and the larger part counts."""
    earlier = {day: rows for day, rows in counted.items() if day <= first_recorded}
    return recorded | {
        day: rows for day, rows in earlier.items() if _allocated(rows) > _allocated(recorded.get(day, {}))
    }


def _allocated(rows: Mapping[tuple[str, ...], Utilisation]) -> float:
    return sum(used.allocated for used in rows.values())


def _date(day: int) -> str:
    return timestamp(day * DAY)[:10]
